// Diffs, files and checkpoints, through a real daemon's shell.
import { afterAll, beforeAll, describe, expect, setDefaultTimeout, test } from "bun:test";
import {
  existsSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  rmSync,
  statSync,
  symlinkSync,
  writeFileSync,
} from "node:fs";
import { join } from "node:path";
import { ask, git, refusal, start } from "./drive.js";
import { startRig } from "./rig/index.js";

setDefaultTimeout(120_000);

/** Anything in it that a shell took for a command would leave a file called `pwned`. */
const HOSTILE = 'it\'s $(touch pwned) `touch pwned`; "é" *';
const BRANCH = "work;$(>pwned)";

let rig;
let mcp;
let computer;

beforeAll(async () => {
  rig = await startRig();
  computer = await rig.computer();
  mcp = await rig.mcp();
});
afterAll(() => rig.close());

function put(folder, files) {
  for (const [name, content] of Object.entries(files)) {
    mkdirSync(join(folder, name, ".."), { recursive: true });
    writeFileSync(join(folder, name), content);
  }
}

const everyFileIn = (folder) =>
  readdirSync(folder, { recursive: true })
    .map((name) => `${name} ${statSync(join(folder, name)).mtimeMs}`)
    .sort();

describe("in a folder with a hostile name", () => {
  let project;
  let sessionId;
  let first;

  beforeAll(async () => {
    project = computer.project(HOSTILE);
    first = git(project, "rev-parse", "HEAD");
    put(project, { "a.txt": "one\n", ".gitignore": "ignored\n" });
    git(project, "checkout", "-b", BRANCH);
    git(project, "add", ".");
    git(project, "commit", "-m", HOSTILE);
    put(project, { "a.txt": "two\n", [HOSTILE]: "Needle\n", ignored: "needle\n" });
    ({ sessionId } = await start(mcp, computer, project, { title: HOSTILE, tag: HOSTILE }));
  });

  test("get_changes shows new files and commits against a base, and writes nothing", async () => {
    const before = everyFileIn(project);
    const changes = await mcp.call("get_changes", { sessionId: HOSTILE });
    expect(changes).toMatchObject({ branch: BRANCH, fileCount: 2 });
    expect(changes.diff).toContain("-one\n+two\n");
    expect(changes.diff).toContain("+Needle\n");
    expect(changes.diff).not.toContain("ignored");

    const since = await mcp.call("get_changes", { sessionId, base: first, path: "a.txt" });
    expect(since.files).toEqual(["A a.txt"]);
    expect(since.commits[0]).toEndWith(HOSTILE);
    for (const base of [HOSTILE, "--output=pwned"]) {
      expect((await mcp.fail("get_changes", { sessionId, base })).errorCode).toBe("invalid_arguments");
    }
    expect(everyFileIn(project)).toEqual(before);
  });

  test("files are read and searched inside the folder only", async () => {
    expect((await mcp.act("session.file.read", { sessionId, path: HOSTILE })).text).toBe("Needle\n");
    const { matches } = await mcp.act("session.files.search", { sessionId, query: "needle", ignoreCase: true });
    expect(matches).toEqual([expect.stringContaining(":1:Needle")]);
    expect((await mcp.act("session.files.search", { sessionId, query: HOSTILE })).matches).toEqual([
      `README.md:1:# ${HOSTILE}`,
    ]);
    expect(await refusal(mcp, "session.files.search", { sessionId, query: "(", regex: true })).toBe(
      "invalid_arguments",
    );

    symlinkSync(computer.home, join(project, "link"));
    for (const path of ["../.happy/access.key", join(computer.home, ".happy/access.key"), "link/.happy/access.key"]) {
      expect(await refusal(mcp, "session.file.read", { sessionId, path })).toBe("out_of_scope");
      expect(await refusal(mcp, "session.files.search", { sessionId, path, query: "token" })).toBe("out_of_scope");
    }
    rmSync(join(project, "link"));
    expect(await refusal(mcp, "session.file.read", { sessionId, path: "missing" })).toBe("not_found");
  });

  test("a 5 MB diff of awkward bytes comes in pages, and the daemon stays connected", async () => {
    put(project, { "big.txt": `${"\u0001世界".repeat(20_000)}\n`.repeat(36) });
    const page = await mcp.call("get_changes", { sessionId, path: "big.txt" });
    expect(page.totalBytes).toBeGreaterThan(5_000_000);
    expect(page.diff.length).toBeLessThan(8_001);

    put(project, { "big.txt": `${"世界🙂".repeat(9_000)}\n`.repeat(3) });
    const stale = await mcp.fail("get_changes", { sessionId, path: "big.txt", cursor: page.cursor });
    expect(stale.errorCode).toBe("conflict");
    for (const [actionId, field] of [
      ["session.changes.get", "diff"],
      ["session.file.read", "text"],
    ]) {
      let [whole, cursor] = ["", undefined];
      do {
        const part = await mcp.act(actionId, { sessionId, path: "big.txt", maxBytes: 50_001, cursor });
        [whole, cursor] = [whole + part[field], part.cursor];
      } while (cursor);
      expect(whole.replaceAll("\n+世", "\n世")).toEndWith(readFileSync(join(project, "big.txt"), "utf8"));
    }
    rmSync(join(project, "big.txt"));
  });

  test("checkpoints rewind files, can be undone, and leave the index, branches and stash alone", async () => {
    git(project, "add", "a.txt");
    const gitState = () =>
      ["ls-files --stage", "branch -v", "stash list"].map((command) => git(project, ...command.split(" ")));
    const before = gitState();
    const { checkpointId } = await mcp.act("session.checkpoint.create", { sessionId, label: HOSTILE });
    put(project, { "a.txt": "three\n", "deep/new.txt": "new\n", ignored: "changed\n" });
    rmSync(join(project, HOSTILE));
    const read = (name) => existsSync(join(project, name)) && readFileSync(join(project, name), "utf8");
    const files = () => ["a.txt", "deep/new.txt", HOSTILE, "ignored"].map(read);

    const preview = await mcp.act("session.checkpoint.rewind", { sessionId });
    expect(preview).toMatchObject({ preview: true, checkpointId });
    expect(preview.files).toHaveLength(3);
    expect(read("a.txt")).toBe("three\n");

    const { undoCheckpointId } = await mcp.act("session.checkpoint.rewind", { sessionId, confirm: true });
    expect(files()).toEqual(["two\n", false, "Needle\n", "changed\n"]);
    await mcp.act("session.checkpoint.rewind", { sessionId, checkpointId: undoCheckpointId, confirm: true });
    expect(files()).toEqual(["three\n", "new\n", false, "changed\n"]);
    expect(gitState()).toEqual(before);
    expect((await mcp.act("session.checkpoint.list", { sessionId })).checkpoints.at(-1).label).toBe(HOSTILE);
    expect(await refusal(mcp, "session.checkpoint.rewind", { sessionId, checkpointId: "99" })).toBe("not_found");
  });

  test("a send can take a checkpoint, and no rewind happens while the agent works", async () => {
    const sent = await mcp.call("send_message", { sessionId, message: "[[hold rewind]]", checkpoint: true });
    expect((await mcp.act("session.checkpoint.list", { sessionId })).checkpoints[0].checkpointId).toBe(
      sent.checkpointId,
    );
    expect(await refusal(mcp, "session.checkpoint.rewind", { sessionId, confirm: true })).toBe("session_active");
    rig.model.release("rewind");
  });

  test("old checkpoints are pruned, and parallel ones do not collide", async () => {
    const made = await Promise.all(
      Array.from({ length: 21 }, () => mcp.act("session.checkpoint.create", { sessionId })),
    );
    expect(new Set(made.map(({ checkpointId }) => checkpointId)).size).toBe(21);
    await mcp.act("session.checkpoint.create", { sessionId });
    expect((await mcp.act("session.checkpoint.list", { sessionId })).checkpoints).toHaveLength(20);
  });

  test("a stopped session's changes can still be seen, and nothing was ever run", async () => {
    await mcp.call("stop_session", { sessionId });
    expect((await mcp.call("get_changes", { sessionId })).diff).toContain("+three");
    expect(
      readdirSync(computer.home, { recursive: true }).filter((name) => name.endsWith("/pwned") || name === "pwned"),
    ).toEqual([]);
  });
});

test("a session in a subfolder sees and rewinds only that folder", async () => {
  const project = computer.project("mono");
  put(project, { "inner/mine.txt": "1\n", "other.txt": "1\n" });
  const session = await start(mcp, computer, join(project, "inner"), { initialMessage: "[[say hi]]" });
  const { sessionId } = session;
  await ask(mcp, session, "[[say hi]]", { checkpoint: true });
  put(project, { "inner/mine.txt": "2\n", "other.txt": "2\n" });
  expect((await mcp.call("get_changes", { sessionId })).files).toEqual(["A mine.txt"]);
  await mcp.act("session.checkpoint.rewind", { sessionId, confirm: true });
  expect(["inner/mine.txt", "other.txt"].map((name) => readFileSync(join(project, name), "utf8"))).toEqual([
    "1\n",
    "2\n",
  ]);
});

test("outside a repository, git's actions say why not and the others work", async () => {
  const folder = rig.tmp("plain");
  put(folder, { "notes.txt": "plain text\n" });
  const { sessionId } = await start(mcp, computer, folder);
  for (const actionId of ["session.changes.get", "session.checkpoint.create", "session.checkpoint.list"]) {
    expect(await refusal(mcp, actionId, { sessionId })).toBe("not_a_git_repository");
  }
  expect(await refusal(mcp, "session.spawn_new", { computer: computer.id, projectPath: folder, worktree: "x" })).toBe(
    "not_a_git_repository",
  );
  expect((await mcp.act("session.files.search", { sessionId, query: "plain" })).matches).toEqual([
    "notes.txt:1:plain text",
  ]);
});

test("a link out of the scope starts nothing that stays, and images come only from inside it", async () => {
  const [inside, outside] = [rig.tmp("inside"), rig.tmp("outside")];
  symlinkSync(outside, join(inside, "door"));
  put(outside, { "secret.png": "\x89PNG" });
  const scoped = await rig.mcp({ env: { HAPPY_MCP_PROJECT_PATHS: inside } });
  expect(await refusal(scoped, "session.spawn_new", { computer: computer.id, projectPath: join(inside, "door") })).toBe(
    "out_of_scope",
  );
  expect((await mcp.call("list_sessions", { filter: { projectPath: outside } })).sessions).toEqual([]);

  const { sessionId } = await start(scoped, computer, inside);
  for (const image of [join(outside, "secret.png"), join(inside, "door/secret.png")]) {
    expect(await refusal(scoped, "session.message.send", { sessionId, message: "look", images: [image] })).toBe(
      "out_of_scope",
    );
  }
});

test("a Windows computer gets a clear refusal", async () => {
  const windows = await rig.simulatedComputer({ host: "pc", platform: "win32", homeDir: "C:\\Users\\dev" });
  const { id } = await windows.session({ path: "C:\\Users\\dev\\app" });
  expect(await mcp.fail("get_changes", { sessionId: id })).toMatchObject({
    errorCode: "unsupported",
    error: expect.stringContaining("Windows"),
  });
});
