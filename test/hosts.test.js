// Real MCP clients: Claude Code and Codex on the scripted model, and the protocol's conformance suite.
import { afterAll, beforeAll, describe, expect, setDefaultTimeout, test } from "bun:test";
import { join } from "node:path";
import { startRig } from "./rig/index.js";
import { run, serve } from "./tools.js";

setDefaultTimeout(120_000);

const TOKEN = "a-token-of-our-own";

let rig;
let server;

beforeAll(async () => {
  rig = await startRig();
  server = await serve(rig);
});
afterAll(() => rig.close());

const HOSTS = {
  "claude-code": {
    prompt: (text) => ["claude", "-p", text, "--allowedTools", "mcp__happy-sessions mcp__over-http"],
    prefix: (name) => `mcp__${name}`,
    addHttp: (url) =>
      `claude mcp add --scope user --transport http over-http ${url} --header`
        .split(" ")
        .concat(`Authorization: Bearer ${TOKEN}`),
  },
  codex: {
    prompt: (text) => ["codex", "exec", "--dangerously-bypass-approvals-and-sandbox", text],
    prefix: (name) => `mcp__${name.replace("-", "_")}`,
    addHttp: (url) => `codex mcp add over-http --url ${url} --bearer-token-env-var TOKEN`.split(" "),
  },
};

describe("a host drives a real worker", () => {
  let computer;
  let guarded;

  beforeAll(async () => {
    computer = await rig.computer();
    guarded = await serve(rig, ["--host", "127.0.0.1"], { env: { HAPPY_MCP_HTTP_TOKEN: TOKEN } });
    // The hosts share the computer's home, which has their settings for the scripted model.
    const pairing = rig.spawnCli(["auth"], { env: { HOME: computer.home, HAPPY_MCP_ACCOUNT_SECRET: undefined } });
    await rig.phone.approvePairing((await pairing.untilOutput(/(happy:\S+)\n/))[1]);
    expect((await pairing.exited).code).toBe(0);
  });

  describe.each(Object.entries(HOSTS))("%s", (host, { prompt, prefix, addHttp }) => {
    const inHome = (command, cwd) =>
      run(rig, command, { cwd, env: { ...computer.env, TOKEN, HAPPY_MCP_ACCOUNT_SECRET: undefined } });

    async function expectToDrive(name) {
      const projectPath = computer.project(`${host}-${name}`);
      const call = (tool, input) => `[[tool ${prefix(name)}__${tool} ${JSON.stringify(input)}]]`;
      const sessionId = `${host}-${name}`;
      const steps = [
        call("start_session", { projectPath, tag: sessionId, initialMessage: "[[bash touch made]]", wait: true }),
        call("approve_permission", { sessionId, requestId: "all_pending" }),
        call("watch_session", { sessionIds: [sessionId] }),
        call("stop_session", { sessionId }),
      ];
      const { stdout, stderr } = await inHome(prompt(steps.join(" ")), projectPath);
      expect(stdout, stderr).toMatch(/waiting_permission.*"outcome":"completed".*"status":"stopped"/s);
      expect(await Bun.file(join(projectPath, "made")).exists()).toBe(true);
    }

    test("on stdio, as `setup --write` left it", async () => {
      expect((await rig.cli(["setup", host, "--write"], { env: { HOME: computer.home } })).code).toBe(0);
      await expectToDrive("happy-sessions");
    });

    test("over HTTP, with the token", async () => {
      expect((await inHome(addHttp(guarded.url))).code).toBe(0);
      await expectToDrive("over-http");
    });
  });
});

// The suite's other scenarios call tools, prompts and resources that only its own sample server has.
test
  .skipIf(process.platform !== "linux")
  .each([
    "server-initialize",
    "logging-set-level",
    "ping",
    "completion-complete",
    "tools-list",
    "server-sse-multiple-streams",
    "resources-list",
    "resources-subscribe",
    "resources-unsubscribe",
    "prompts-list",
    "dns-rebinding-protection",
  ])("conformance: %s", async (scenario) => {
  const suite = join(import.meta.dirname, "agents/node_modules/.bin/conformance");
  const { code, stdout } = await run(rig, [
    process.execPath,
    suite,
    "server",
    "--url",
    server.url,
    "--scenario",
    scenario,
  ]);
  expect(stdout).toMatch(/Passed: ([1-9]\d*)\/\1, 0 failed, 0 warnings/);
  expect(code).toBe(0);
});
