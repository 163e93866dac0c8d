// Resuming, forking, rolling back, handing off and attaching, on real daemons.
import { afterAll, beforeAll, describe, expect, setDefaultTimeout, test } from "bun:test";
import { randomBytes } from "node:crypto";
import { appendFileSync, existsSync, mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { ask, git, next, pending, refusal, start } from "./drive.js";
import { startRig } from "./rig/index.js";
import { NODE } from "./rig/processes/workspace.js";

setDefaultTimeout(180_000);

let rig;
let mcp;
let laptop;
let desktop;

beforeAll(async () => {
  rig = await startRig();
  // Happy looks for Claude's terminal interface only where its installers put it.
  const claude = `agents/node_modules/@anthropic-ai/claude-agent-sdk-${process.platform}-${process.arch}/claude`;
  // That interface has start-up checks of its own, which must not leave this computer.
  const offline = { DISABLE_AUTOUPDATER: "1", HTTPS_PROXY: rig.model.url, NO_PROXY: "127.0.0.1,localhost" };
  const env = { ...offline, HAPPY_CLAUDE_PATH: join(import.meta.dirname, claude) };
  [laptop, desktop] = await Promise.all([rig.computer({ name: "laptop", env }), rig.computer({ name: "desktop" })]);
  mcp = await rig.mcp();
});
afterAll(() => rig.close());

const metadataOf = async ({ sessionId }) => (await rig.phone.session(sessionId)).metadata;
const remembers = async (session, text, input) =>
  (await ask(mcp, session, `[[history ${text}]]`, input)).reply === "history yes";

function processesOf({ sessionId }) {
  const environmentOf = (pid) =>
    Bun.file(`/proc/${pid}/environ`)
      .text()
      .catch(() => "");
  const commandOf = (pid) =>
    Bun.file(`/proc/${pid}/cmdline`)
      .text()
      .catch(() => "");
  const isHost = async (pid) =>
    (await environmentOf(pid)).includes(`RECONNECT_SESSION_ID=${sessionId}`) &&
    (await commandOf(pid)).includes("--started-by");
  return Promise.all(readdirSync("/proc").map(isHost)).then((found) => found.filter(Boolean).length);
}

function transcriptOn({ home }, { claudeSessionId, codexThreadId }) {
  const pattern = `.{claude,codex}/**/*${claudeSessionId ?? codexThreadId}.jsonl`;
  return [...new Bun.Glob(pattern).scanSync({ cwd: home, dot: true, absolute: true })][0];
}

describe.each([
  ["claude", "claude-haiku-4-5"],
  ["codex", "gpt-5.4"],
])("%s", (agent, model) => {
  let session;
  let project;

  test("resumes with its id, title, mode and model, and loses no message", async () => {
    project = laptop.project(agent);
    const options = {
      agent,
      model,
      title: `walrus ${agent}`,
      permissionMode: "yolo",
      initialMessage: "[[say walrus]]",
    };
    session = await start(mcp, laptop, project, options);
    await mcp.call("stop_session", { sessionId: session.sessionId });

    const result = await ask(mcp, session, "[[model]]", { resume: true });
    expect(result).toMatchObject({
      sessionId: session.sessionId,
      resumed: true,
      title: options.title,
      reply: `model ${model}`,
    });
    expect(await remembers(session, "walrus")).toBe(true);
    expect((await ask(mcp, session, "[[bash git init -q unasked]]")).outcome).toBe("completed");
    rmSync(join(project, "unasked"), { recursive: true });
    expect((await mcp.act("session.resume", { sessionId: session.sessionId })).resumed).toBe(false);
  });

  test("has a true status while the relay hides its heartbeats, also for a new server", async () => {
    const { sessionId } = session;
    expect((await rig.phone.session(sessionId)).active).toBe(false);
    const statusSeenBy = async (server) =>
      (await server.call("list_sessions")).sessions.find((s) => s.sessionId === sessionId)?.status;
    const sent = await mcp.call("send_message", { sessionId, message: `[[hold muted-${agent}]]` });
    await rig.model.holding(`muted-${agent}`);
    const fresh = await rig.mcp();
    expect([await statusSeenBy(mcp), await statusSeenBy(fresh)]).toEqual(["active", "active"]);
    rig.model.release(`muted-${agent}`);
    for (const server of [mcp, fresh])
      expect(await next(server, sent)).toMatchObject({ status: "idle", reply: `released muted-${agent}` });
    await fresh.close();
  });

  test("is revived after a crash with a request pending", async () => {
    const asked = await ask(mcp, session, "[[bash touch crashed]]", { meta: { permissionMode: "default" } });
    pending(asked);
    process.kill((await metadataOf(session)).hostPid, "SIGKILL");
    expect(await remembers(session, "walrus", { resume: true })).toBe(true);
    expect(await processesOf(session)).toBe(1);
  });

  test("is revived by a daemon that has forgotten it", async () => {
    await mcp.call("stop_session", { sessionId: session.sessionId });
    await laptop.stopDaemon();
    rmSync(join(laptop.home, ".happy/sessions.json"));
    await laptop.startDaemon();
    expect((await mcp.act("session.resume", { sessionId: session.sessionId })).title).toBe(`walrus ${agent}`);
    expect(await remembers(session, "walrus")).toBe(true);
  });

  test("forks, and no replayed reply passes for a new one", async () => {
    const { sessionId } = session;
    await ask(mcp, session, "[[say penguin]]");
    const fork = await mcp.act("session.fork", { sessionId });
    expect(fork).toMatchObject({ status: "idle", parentSessionId: sessionId });
    expect((await next(mcp, fork)).reply).toBeUndefined();
    expect(await remembers(fork, "penguin")).toBe(true);
    await mcp.call("stop_session", { sessionId: fork.sessionId });
  });

  test(agent === "claude" ? "rolls back to a listed prompt" : "says that this Codex cannot roll back", async () => {
    const { sessionId } = session;
    const { points } = await mcp.act("session.rollback.points.list", { sessionId });
    expect(points.at(-1).text).toContain("penguin");
    const { seq } = (await mcp.call("get_session", { sessionId, lastN: 2 })).messages[0];
    for (const input of [
      { pointId: points[0].pointId },
      { target: { type: "before_user_message", userMessageSeq: seq } },
    ]) {
      if (agent === "codex")
        return expect(await refusal(mcp, "session.rollback", { sessionId, ...input })).toBe("unsupported");
      const earlier = await mcp.act("session.rollback", { sessionId, ...input });
      expect([await remembers(earlier, "walrus"), await remembers(earlier, "penguin")]).toEqual([true, false]);
      await mcp.call("stop_session", { sessionId: earlier.sessionId });
    }
  });

  test("checks the target of a handoff before it stops anything", async () => {
    const { hostPid } = await metadataOf(session);
    const clone = join(desktop.home, agent);
    const move = { sessionId: session.sessionId, targetMachineId: "desktop", projectPath: clone, carryChanges: true };
    expect(await refusal(mcp, "session.handoff", move)).toBe("directory_not_found");
    git(desktop.home, "clone", project, clone);
    writeFileSync(join(clone, "theirs.txt"), "the target's own\n");
    expect(await refusal(mcp, "session.handoff", move)).toBe("conflict");
    rmSync(join(clone, "theirs.txt"));
    expect(existsSync(`/proc/${hostPid}`)).toBe(true);
  });

  test("runs in exactly one place after a handoff fails half way", async () => {
    // A file where the agent's folder should be lets every check pass, and then the copy fail.
    const obstacle = join(desktop.home, agent === "claude" ? ".claude/projects" : ".codex/sessions");
    mkdirSync(join(obstacle, ".."), { recursive: true });
    writeFileSync(obstacle, "");
    const input = { sessionId: session.sessionId, targetMachineId: "desktop", projectPath: `~/${agent}` };
    const failure = await mcp.fail("action_execute", { actionId: "session.handoff", input });
    rmSync(obstacle);
    expect(failure.details.runsOn).toBe(laptop.id);
    expect(await processesOf(session)).toBe(1);
    expect(await remembers(session, "penguin")).toBe(true);
  });

  test("is handed off with its history and changes, and back again", async () => {
    const { sessionId } = session;
    const clone = join(desktop.home, agent);
    writeFileSync(join(project, "draft.bin"), Buffer.of(0, 1, 255));
    const moved = await mcp.act("session.handoff", {
      sessionId,
      targetMachineId: "desktop",
      projectPath: clone,
      carryChanges: true,
    });
    expect(moved).toMatchObject({
      sessionId,
      computer: "desktop",
      projectPath: clone,
      title: `walrus ${agent}`,
      status: "idle",
    });
    expect([...readFileSync(join(clone, "draft.bin"))]).toEqual([0, 1, 255]);
    expect(await remembers(session, "penguin")).toBe(true);
    await ask(mcp, session, "[[bash echo otter > there.txt]]", { meta: { permissionMode: "yolo" } });
    expect([existsSync(join(clone, "there.txt")), existsSync(join(project, "there.txt"))]).toEqual([true, false]);

    const back = await mcp.act("session.handoff", { sessionId, targetMachineId: "laptop", carryChanges: true });
    expect(back).toMatchObject({ computer: "laptop", projectPath: project });
    expect(readFileSync(join(project, "there.txt"), "utf8")).toBe("otter\n");
    expect(await remembers(session, "otter")).toBe(true);
    expect(await processesOf(session)).toBe(1);
    await mcp.call("stop_session", { sessionId });
  });
});

test("a process has not ended until its parent has collected it, since the daemon would not resume it", async () => {
  const { sessionId } = await start(mcp, laptop, laptop.project("lingering"), { initialMessage: "[[say hello]]" });
  const slowToCollect = `
    console.log(child_process.spawn("/bin/sh", ["-c", ":"]).pid);
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 2000);`;
  const parent = Bun.spawn([NODE, "-e", slowToCollect], { env: {} });
  const hostPid = Number(Buffer.from((await parent.stdout.getReader().read()).value));
  await rig.phone.updateMetadata(sessionId, (metadata) => ({ ...metadata, hostPid }));

  await mcp.call("stop_session", { sessionId });
  expect(() => process.kill(hostPid, 0)).toThrow("ESRCH");
});

test("a 50 MB transcript arrives whole", async () => {
  const session = await start(mcp, laptop, laptop.project("large"), { initialMessage: "[[say narwhal]]" });
  await mcp.call("stop_session", { sessionId: session.sessionId });
  const metadata = await metadataOf(session);
  const padding = () => `${JSON.stringify({ type: "padding", data: randomBytes(750_000).toString("base64") })}\n`;
  appendFileSync(transcriptOn(laptop, metadata), Array.from({ length: 50 }, padding).join(""));

  await mcp.act("session.handoff", {
    sessionId: session.sessionId,
    targetMachineId: "desktop",
    projectPath: desktop.project("large"),
  });
  const [sent, received] = [laptop, desktop].map((computer) => readFileSync(transcriptOn(computer, metadata)));
  expect(received.length).toBeGreaterThan(50_000_000);
  expect(received.equals(sent)).toBe(true);
  expect(await remembers(session, "narwhal")).toBe(true);
});

test("the first message after resuming a long session is not lost", async () => {
  const session = await start(mcp, laptop, laptop.project("long"), { initialMessage: "[[say hello]]" });
  await mcp.call("stop_session", { sessionId: session.sessionId });
  const filler = Array.from({ length: 100 }, () => ({
    role: "agent",
    content: { type: "event", data: { type: "ready" } },
  }));
  for (let batch = 0; batch < 30; batch++) await rig.phone.post(session.sessionId, ...filler);
  expect((await ask(mcp, session, "[[say heard]]", { resume: true })).reply).toBe("heard");
});

test("a session in tmux can be handed to its terminal and taken back", async () => {
  const session = await start(mcp, laptop, laptop.project("tmux"), {
    tmux: "agents",
    initialMessage: "[[say in tmux]]",
  });
  const { sessionId } = session;
  expect(session).toMatchObject({ reply: "in tmux", attachCommand: "tmux attach -t agents" });
  expect(Bun.spawnSync(["tmux", "has-session", "-t", "agents"], { env: laptop.env }).exitCode).toBe(0);
  expect((await mcp.act("session.attach", { sessionId })).attachCommand).toBe(session.attachCommand);

  for (const to of ["terminal", "terminal", "remote", "terminal"]) {
    await mcp.act("session.control.set", { sessionId, to });
    expect((await rig.phone.session(sessionId)).agentState.controlledByUser).toBe(to === "terminal");
  }
  expect(await ask(mcp, session, "[[say mine again]]")).toMatchObject({ tookOver: true, reply: "mine again" });
});

test("a connected service signs the agent in, and its token is never shown", async () => {
  const token = `sk-ant-oat01-${randomBytes(12).toString("hex")}`;
  const projectPath = laptop.project("service");
  expect(await refusal(mcp, "session.spawn_new", { computer: laptop.id, projectPath, connectedService: true })).toBe(
    "not_found",
  );
  await rig.phone.http("POST", "/v1/connect/anthropic/register", { token: JSON.stringify({ oauth: { token } }) });
  await rig.phone.http("POST", "/v1/connect/openai/register", {
    token: JSON.stringify({ oauth: { access_token: token } }),
  });

  const server = await rig.mcp({ env: { HAPPY_MCP_LOG_LEVEL: "debug" } });
  const listed = await server.act("services.list");
  expect(listed.services).toContainEqual({ vendor: "anthropic", agent: "claude" });
  const sessions = await Promise.all(
    ["claude", "codex"].map((agent) => start(server, laptop, projectPath, { agent, connectedService: true })),
  );
  const [claude, codex] = await Promise.all(
    sessions.map(async (s) => readFileSync(`/proc/${(await metadataOf(s)).hostPid}/environ`, "utf8")),
  );
  expect(claude).toContain(`CLAUDE_CODE_OAUTH_TOKEN=${token}`);
  expect(readFileSync(join(/CODEX_HOME=([^\0]+)/.exec(codex)[1], "auth.json"), "utf8")).toContain(token);
  expect(JSON.stringify([listed, sessions, server.stderr()])).not.toContain(token);
});
