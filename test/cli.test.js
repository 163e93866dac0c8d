// The command line, as a person or a CI job uses it.
import { afterAll, beforeAll, describe, expect, setDefaultTimeout, test } from "bun:test";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { version } from "../package.json";
import { BINARY, envelope, startRig } from "./rig/index.js";
import { lacks, run } from "./tools.js";

setDefaultTimeout(60_000);

const HOSTILE = "a\x1b]0;title\x07\x1b[2J\r\x9b31m\u202eb\x7f\x08";
const CONTROL = /(?![\n\t])[\p{Cc}\u202a-\u202e]/u;
const agentText = (text) => envelope({ t: "text", text });

let rig;
let computer;
const cli = (...args) => rig.cli(args);

/** The one line that `--json` prints. */
async function json(...args) {
  const { code, stdout } = await cli(...args, "--json");
  expect(stdout).toMatch(/^[^\n]+\n$/);
  return { code, ...JSON.parse(stdout) };
}

async function asking(prompt, options) {
  const session = await computer.session(options);
  const { code, stdout } = await cli("send", session.id, prompt, "--wait");
  expect(code).toBe(4);
  return { session, id: session.id, stdout };
}

beforeAll(async () => {
  rig = await startRig();
  computer = await rig.simulatedComputer();
});
afterAll(() => rig.close());

describe("finding one's way", () => {
  test("--version and help need no credentials, and every command has its own help", async () => {
    const env = { HAPPY_MCP_ACCOUNT_SECRET: undefined };
    expect((await rig.cli(["--version"], { env })).stdout).toBe(`happy-mcp-server ${version}\n`);
    const { stdout } = await rig.cli(["help"], { env });
    const names = stdout.match(/(?<=^ {2})[a-z]+( [a-z]+)?/gm);
    expect(names).toEqual(expect.arrayContaining(["serve", "auth login", "sessions", "tools call"]));
    for (const name of names) {
      expect((await rig.cli([...name.split(" "), "-h"], { env })).stdout).toStartWith(`happy-mcp-server ${name}`);
    }
    expect((await cli("help", "send")).stdout).toMatch(/--mode VALUE .*acceptEdits/);
  });

  test.each([
    ["sesions", 'Did you mean "sessions"?'],
    ["tool list", 'Did you mean "tools"?'],
    ["tools lst", 'Did you mean "tools list"?'],
    ["tools", "There are: tools list, tools call."],
    ["frobnicate", "See `happy-mcp-server help`."],
    ["send x hi --wiat", 'Did you mean "--wait"?'],
    ["send x grep -v y", "Put -- before text"],
    ["send x", "<message...> is missing."],
    ["stop x", "See `happy-mcp-server sessions`."],
    ["stop x y", "Too many arguments."],
    ["wait x --timeout soon", "timeoutSeconds"],
  ])("`%s` says %s", async (line, advice) => {
    expect(await cli(...line.split(" "))).toMatchObject({
      code: 1,
      stdout: "",
      stderr: expect.stringContaining(advice),
    });
  });
});

describe("a CI job", () => {
  test("starts a session, takes its reply from stdout, and stops it", async () => {
    const started = await cli("start", "/home/dev/job", "[[say done]]", "--wait", "--tag", "job", "--agent", "codex");
    expect(started).toMatchObject({ code: 0, stdout: "done\n", stderr: expect.stringContaining("idle, completed") });
    expect(computer.spawns.at(-1)).toMatchObject({ directory: "/home/dev/job", agent: "codex" });
    expect(await json("stop", "job")).toMatchObject({ code: 0, kind: "session_stop", data: { status: "stopped" } });
    expect(computer.sessions.at(-1).isLive).toBe(false);
  });

  test("sends text from stdin or after --, and gets a long reply whole", async () => {
    const session = await computer.session();
    const long = "100%% é世界 %s\n".repeat(20_000).trim();
    expect((await rig.cli(["send", session.id, "-", "--wait"], { stdin: long })).stdout).toBe(`HEARD ${long}\n`);
    expect((await cli("send", session.id, "--wait", "--", "ls", "-h")).stdout).toBe("HEARD ls -h\n");
  });

  test("a slow reader gets all of a long output", async () => {
    const { id } = await computer.session({ history: [agentText("x".repeat(500_000))] });
    const { stdout } = await run(rig, ["sh", "-c", '"$0" logs "$1" | (sleep 2; tr -cd x)', BINARY, id]);
    expect(stdout).toHaveLength(500_000);
  });

  test("a script that pipes MCP requests in gets every answer, however slowly it reads", async () => {
    const requests = [1, 2, 3, 4, 5, 6, 7, 8].map((id) => JSON.stringify({ jsonrpc: "2.0", id, method: "tools/list" }));
    const line = 'echo "$1" | "$0" --tools all | (sleep 2; wc -l)';
    expect(Number((await run(rig, ["sh", "-c", line, BINARY, requests.join("\n")])).stdout)).toBe(8);
  });

  test("5 means still running, and a later wait has the reply", async () => {
    const { id } = await computer.session();
    expect((await cli("send", id, "[[hold job]]", "--wait", "--timeout", "1")).code).toBe(5);
    expect(await json("wait", id, "--timeout", "1")).toMatchObject({ code: 5, ok: true, data: { timedOut: true } });
    rig.model.release("job");
    expect(await cli("wait", id)).toMatchObject({
      code: 0,
      stdout: "released job\n",
      stderr: expect.not.stringMatching(CONTROL),
    });
  });

  test("4 means that it needs an answer, and approve gives it", async () => {
    const { id, stdout } = await asking("[[bash make]]");
    expect(stdout).toMatch(/waiting_permission.*\n {2}\S+ {2}Bash .*make/);
    expect((await cli("wait", id)).code).toBe(4);
    expect(await json("approve", id)).toMatchObject({ code: 0, ok: true, kind: "approve" });
    expect(await cli("wait", id)).toMatchObject({ code: 0, stdout: "RESULT ran make\n" });
    expect(await cli("approve", id)).toMatchObject({ code: 1, stderr: "Nothing is pending.\n" });
  });

  test("3 means that the turn was denied, or that its session ended", async () => {
    const { id } = await asking("[[bash rm]]");
    expect((await cli("deny", id)).code).toBe(0);
    expect(await cli("wait", id)).toMatchObject({ code: 3, stdout: expect.stringContaining("denied") });

    const session = await computer.session();
    const sending = cli("send", session.id, "[[hold doomed]]", "--wait");
    await rig.model.holding("doomed");
    await session.end();
    expect((await sending).code).toBe(3);
  });

  test("answers a question, and interrupts a turn", async () => {
    const { id } = await asking("[[ask]]");
    expect((await cli("answer", id, "SQLite")).stderr).toContain("header=answer");
    expect((await cli("answer", id, "Database=SQLite", "Checks=Lint")).code).toBe(0);
    expect((await cli("wait", id)).stdout).toContain('"Which database should we use?"="SQLite"');

    expect((await cli("send", id, "[[hold long]]")).code).toBe(0);
    await rig.model.holding("long");
    expect((await cli("interrupt", id)).code).toBe(0);
    expect(await json("wait", id)).toMatchObject({ code: 3, data: { sessions: [{ outcome: "interrupted" }] } });
  });

  test("waits for several sessions, and fails if one of them did", async () => {
    const [good, bad] = [await computer.session(), (await asking("[[bash rm]]")).session];
    await Promise.all([cli("send", good.id, "[[say fine]]"), cli("deny", bad.id)]);
    const { code, stdout } = await cli("wait", good.id, bad.id);
    expect(code).toBe(3);
    expect(stdout).toContain(`${good.id}  idle, completed\nfine\n`);
  });

  test("4 also means that the policy holds the call", async () => {
    const session = await computer.session();
    const path = join(rig.tmp(), "config.json");
    writeFileSync(path, JSON.stringify({ actions: { "session.stop": { approvalRequiredSurfaces: ["cli"] } } }));
    const held = await rig.cli(["stop", session.id], { env: { HAPPY_MCP_CONFIG_PATH: path } });
    expect(held).toMatchObject({ code: 4, stdout: expect.stringContaining("approvals approve") });
    expect(session.isLive).toBe(true);
  });
});

describe("tools", () => {
  test("list gives Happier's envelope, with every tool's schema", async () => {
    const listed = await json("tools", "list", "--session-id", "x", "--directory", "/");
    expect(listed).toMatchObject({ code: 0, v: 1, ok: true, kind: "tools_list", data: { warnings: [] } });
    const { tools } = await (await rig.mcp({ args: ["--tools", "all"] })).client.listTools();
    expect(listed.data.sources.happier).toEqual(tools.map(({ annotations, _meta, ...tool }) => tool));
    expect((await cli("tools", "list")).stdout).toMatch(/^happier +send_message +Sends/m);
  });

  test("call takes Happier's flags, and prints the bare result without --json", async () => {
    const session = await computer.session();
    const flags = ["--session-id", session.id, "--source", "happier", "--tool", "session_message_send"];
    expect(await json("tools", "call", ...flags, "--args-json", '{"message":"hi","wait":true}')).toMatchObject({
      code: 0,
      kind: "tools_call",
      data: { source: "happier", tool: "session_message_send", isError: false, output: { reply: "HEARD hi" } },
    });
    const stdin = JSON.stringify({ sessionId: session.id });
    const { stdout } = await rig.cli(["tools", "call", "--tool", "get_session", "--args-json", "-"], { stdin });
    expect(JSON.parse(stdout).sessionId).toBe(session.id);
  });

  test.each([
    [[], "invalid_arguments"],
    [["--tool", "get_sesion"], "unknown_tool"],
    [["--tool", "get_session", "--args-json", "{"], "invalid_arguments"],
    [["--tool", "get_session", "--args-json", '{"sessionId":"none"}'], "session_not_found"],
  ])("call %j fails with %s", async (flags, code) => {
    const failed = await json("tools", "call", ...flags);
    expect(failed).toMatchObject({ code: 1, v: 1, ok: false, kind: "tools_call", error: { code } });
  });

  test("an ambiguous name comes with candidates", async () => {
    await Promise.all([1, 2].map(() => computer.session({ title: "twin" })));
    const { error } = await json("stop", "twin");
    expect([error.code, error.candidates.length]).toEqual(["session_id_ambiguous", 2]);
  });
});

describe("looking on", () => {
  test("sessions is an aligned table with what needs an answer first", async () => {
    const { id } = await asking("[[bash make]]", { path: "/table/one", title: "修复登录 🙂" });
    await computer.session({ path: "/table/two", title: "two\nlines" });
    const [heading, first, asked, second] = (await cli("sessions", "--project-path", "/table")).stdout.split("\n");
    expect(first).toMatch(new RegExp(`^${id} +waiting_permission +\\d+[sm] +修复登录`));
    expect(asked).toMatch(/^ {2}└ Bash .*make/);
    for (const row of [first, second]) expect(Bun.stringWidth(row.split("/table")[0])).toBe(heading.indexOf("FOLDER"));
    expect((await json("sessions", "--project-path", "/table")).data.sessions).toHaveLength(2);
    await asking("[[ask]]", { path: "/table/three" });
    expect((await cli("sessions", "--project-path", "/table")).stdout).toContain("└ Which database should we use?");
  });

  test("sessions --watch prints each change until it is stopped", async () => {
    const watching = rig.spawnCli(["sessions", "--watch", "--json", "--project-path", "/watched"]);
    await watching.untilOutput(/"sessions":\[\]/);
    await asking("[[bash make]]", { path: "/watched" });
    await watching.untilOutput(/waiting_permission/);
    watching.kill("SIGINT");
    expect((await watching.exited).code).toBe(0);
  });

  test("logs --follow prints each message once, and ends with the session", async () => {
    const session = await computer.session({ history: [agentText("old"), agentText("recent")] });
    const following = rig.spawnCli(["logs", session.id, "--follow", "-n", "1"]);
    await following.untilOutput(/recent/);
    await cli("send", session.id, "[[say new]]", "--wait");
    await session.end();
    const { code, stdout } = await following.exited;
    expect([code, stdout.replace(/^[\d:]{8} \w+ +/gm, "")]).toEqual([0, "recent\n[[say new]]\nnew\n"]);
    expect((await json("logs", session.id)).data.messages).toHaveLength(4);
  });

  test("a follower ends when its reader has gone", async () => {
    const session = await computer.session({ history: [agentText("more")] });
    const chatter = setInterval(() => session.post(agentText("more")), 100);
    const piped = await run(rig, ["sh", "-c", '"$0" logs "$1" -f | head -n 1', BINARY, session.id]);
    clearInterval(chatter);
    expect(piped).toMatchObject({ stdout: expect.stringContaining("more"), stderr: "" });
  });

  test("hostile text puts no control character on the terminal, and survives in JSON", async () => {
    await rig.simulatedComputer({ host: HOSTILE, version: HOSTILE });
    const options = { title: HOSTILE, path: `/${HOSTILE}` };
    const { id, stdout } = await asking(`[[bash ${HOSTILE}]]`, options);
    const twin = await computer.session(options);
    const lines = [
      ["send", twin.id, HOSTILE, "--wait"],
      ["sessions", "--include-reply"],
      ["wait", id, twin.id],
    ];
    lines.push(["logs", id], ["stop", HOSTILE], ["doctor"], ["tools", "call", "--tool", "list_computers"], [HOSTILE]);
    expect(stdout).not.toMatch(CONTROL);
    for (const line of lines) {
      for (const printed of await Promise.all([cli(...line), cli(...line, "--json")])) {
        expect(printed.stdout + printed.stderr).toContain("u202e");
        expect(printed.stdout + printed.stderr).not.toMatch(CONTROL);
      }
    }
    expect((await json("wait", twin.id)).data.sessions[0].reply).toBe(`HEARD ${HOSTILE}`);
  });
});

describe.skipIf(lacks("tmux"))("in a terminal", () => {
  /** Runs a command in a window of 80 by 6. */
  async function openWindow(...args) {
    const socket = join(rig.tmp(), "socket");
    const tmux = (...words) => run(rig, ["tmux", "-u", "-S", socket, ...words]);
    await tmux("new-session", "-d", "-x80", "-y6", "sh", "-c", '"$@"; echo "exit $?"; read x', "sh", BINARY, ...args);
    async function showing(pattern) {
      const deadline = Date.now() + 30_000;
      let screen = "";
      while (!pattern.test(screen) && Date.now() < deadline) screen = (await tmux("capture-pane", "-p")).stdout;
      expect(screen).toMatch(pattern);
      return screen.trimEnd();
    }
    return { showing, [Symbol.asyncDispose]: () => tmux("kill-server") };
  }

  test("a long wait shows a clock, and wipes it", async () => {
    const { id } = await computer.session();
    await using window = await openWindow("send", id, "[[hold clock]]", "--wait");
    await window.showing(/^Waiting… \d+ s\n/);
    rig.model.release("clock");
    expect(await window.showing(/exit 0/)).toMatch(new RegExp(`^${id}  idle, completed.*\nreleased clock\nexit 0$`));
  });

  test("a live table fits the window, and what needs an answer rises to the top", async () => {
    const path = `/window/${"long".repeat(30)}`;
    const [oldest] = await computer.seed(8, () => ({ live: true, path }));
    await using window = await openWindow("sessions", "--watch", "--project-path", "/window");
    await window.showing(/^SESSION/);
    await cli("send", oldest.id, "[[bash make]]");
    await window.showing(new RegExp(`^SESSION.*\n${oldest.id} +waiting_permission.*…\n {2}└ Bash.*\n\\w+ +idle`));
  });
});
