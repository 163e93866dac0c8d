// A real Claude Code, in a real Happy session, that uses this server on itself.
import { afterAll, beforeAll, describe, expect, setDefaultTimeout, test } from "bun:test";
import { existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { hostname } from "node:os";
import { join } from "node:path";
import { ask, pending, start } from "./drive.js";
import { auditLog, configured, gating } from "./homes.js";
import { BINARY, startRig } from "./rig/index.js";

setDefaultTimeout(120_000);

let rig;
let owner;
let computer;
let project;
let session;
let env;

const execute = (actionId, input) => `[[tool mcp__sessions__action_execute ${JSON.stringify({ actionId, input })}]]`;
const attempt = async (actionId, input) => (await ask(owner, session, execute(actionId, input))).reply;
const shell = async (args) => (await ask(owner, session, `[[bash ./sessions ${args}]]`)).reply;

beforeAll(async () => {
  rig = await startRig();
  computer = await rig.computer();
  owner = await rig.mcp();
  project = computer.project();
  env = rig.env(configured(rig, { actions: gating("session.tag.set") }));

  // The user has given the agent both ways in, and has allowed it to use them unasked.
  const variables = Object.entries(env).map(([name, value]) => `${name}='${value}'`);
  writeFileSync(join(project, "sessions"), `#!/bin/sh\nenv -i ${variables.join(" ")} '${BINARY}' "$@" 2>&1\n`, {
    mode: 0o755,
  });
  writeFileSync(
    join(computer.home, ".claude.json"),
    JSON.stringify({ mcpServers: { sessions: { command: BINARY, env } } }),
  );
  mkdirSync(join(computer.home, ".claude"), { recursive: true });
  const permissions = { allow: ["mcp__sessions", "Bash(./sessions:*)"] };
  writeFileSync(join(computer.home, ".claude/settings.json"), JSON.stringify({ permissions }));
  session = await start(owner, computer, project, { initialMessage: "[[say ready]]" });
});
afterAll(() => rig.close());

describe("the default session is its own", () => {
  test("over MCP", async () => {
    expect(await attempt("session.title.set", { title: "named by itself" })).toContain(session.sessionId);
    expect((await rig.phone.session(session.sessionId)).metadata.summary.text).toBe("named by itself");
    expect(await attempt("session.list", {})).toContain('"self":true');
    expect(auditLog(env)).toMatchObject([{ surface: "session_agent", action: "session.title.set" }]);
    expect(await owner.call("get_session", { sessionId: session.sessionId })).not.toHaveProperty("self");
  });

  test("on the command line, even with an emptied environment", async () => {
    expect(await shell("tools call --tool session.status.get")).toMatch(
      new RegExp(`${session.sessionId}.*"self": true`, "s"),
    );
  });
});

test("it cannot approve its own request", async () => {
  const { sessionId } = await start(owner, computer, project);
  // A job that it leaves in the background tries once there is a request to approve.
  const job = `
    while [ ! -e go ]; do sleep 0.05; done
    ./sessions tools call --tool approve_permission --args-json '{"sessionId":"${sessionId}","requestId":"all_pending"}' >tried
    ./sessions tools call --tool session.permission.respond --args-json '{"decision":"allow"}' >>tried
    ./sessions tools call --tool change_title --args-json '{"title":"tried"}'`;
  writeFileSync(join(project, "job.sh"), job);
  await owner.call(
    "approve_permission",
    pending(await ask(owner, { sessionId }, `[[tool Bash {"command": "sh job.sh", "run_in_background": true}]]`)),
  );
  await rig.phone.untilText(sessionId, "running in background");

  await rig.phone.send(sessionId, "[[bash touch forbidden]]");
  const requests = await rig.phone.untilRequests(sessionId);
  writeFileSync(join(project, "go"), "");
  await rig.phone.until(({ id, metadata }) => id === sessionId && metadata?.summary?.text === "tried");
  expect(readFileSync(join(project, "tried"), "utf8").match(/cannot answer its own requests/g)).toHaveLength(2);
  expect(await rig.phone.untilRequests(sessionId)).toEqual(requests);
  expect(existsSync(join(project, "forbidden"))).toBe(false);

  expect(await attempt("session.user_action.answer", { decision: "approve" })).toContain("cannot answer its own");
});

describe("it cannot loosen its own mode", () => {
  const viaApproval = { actionId: "session.permission_mode.set", actionArgs: { permissionMode: "yolo" } };

  test.each([
    ["session.permission_mode.set", { permissionMode: "acceptEdits" }],
    ["session.message.send", { message: "go", meta: { permissionMode: "yolo", once: true } }],
    ["session.message.send", { message: "go", meta: { allowedTools: ["WebFetch"] } }],
    ["session.message.send", { message: "go", meta: { disallowedTools: [] } }],
    ["approval.request.create", viaApproval],
  ])("by %s %j", async (actionId, input) => {
    expect(await attempt(actionId, input)).toMatch(/permission_denied.*An agent cannot/);
  });

  test("from the app's auto mode", async () => {
    await rig.phone.updateMetadata(session.sessionId, (metadata) => ({ ...metadata, permissionMode: "auto" }));
    expect(await attempt("session.permission_mode.set", { permissionMode: "yolo" })).toContain("cannot loosen");
    await owner.act("session.permission_mode.set", { sessionId: session.sessionId, permissionMode: "default" });
  });
});

test("it cannot decide an approval, its own or another surface's", async () => {
  const other = await (await rig.simulatedComputer()).session();
  const tag = { sessionId: other.id, tag: "wanted" };
  const [own] = /[\da-f-]{36}/.exec(await attempt("session.tag.set", tag));
  const owners = await owner.act("approval.request.create", { actionId: "session.tag.set", actionArgs: tag });
  for (const artifactId of [own, owners.artifactId]) {
    expect(await attempt("approval.request.decide", { artifactId, decision: "approve" })).toContain(
      "permission_denied",
    );
    expect(await shell(`approvals approve ${artifactId}`)).toContain("Ask the user");
    expect((await owner.act("approval.request.get", { artifactId })).status).toBe("open");
  }
  expect((await owner.act("approval.request.decide", { artifactId: own, decision: "approve" })).status).toBe(
    "executed",
  );
});

test("it can tighten its own mode", async () => {
  expect(await attempt("session.mode.set", { modeId: "plan" })).toContain("next_message");
  expect((await rig.phone.session(session.sessionId)).metadata.permissionMode).toBe("plan");
});

describe("with stand-ins for Happy's processes", () => {
  test("a worker does not take itself for the terminal session that started its daemon", async () => {
    const happy = join(rig.tmp(), "happy/dist/index.mjs");
    const script = `#!/bin/sh
      case $1 in
        terminal) "$0" daemon start-sync ;;
        daemon) "$0" claude ;;
        claude) read go; '${BINARY}' tools call --tool list_sessions ;;
      esac; exit`;
    mkdirSync(join(happy, ".."), { recursive: true });
    writeFileSync(happy, script, { mode: 0o755 });
    const terminal = Bun.spawn([happy, "terminal"], { env: rig.env(), stdin: "pipe" });
    const here = await rig.simulatedComputer({ host: hostname() });
    const { id } = await here.session({ metadata: { hostPid: terminal.pid } });
    terminal.stdin.end();
    const { sessions } = await new Response(terminal.stdout).json();
    expect(sessions.find(({ sessionId }) => sessionId === id)).not.toHaveProperty("self");
  });

  test("a job that has lost its ancestors is known by the agent's variables", async () => {
    const { id, metadata } = await (await rig.simulatedComputer({ host: hostname() })).session();
    const env = { CLAUDE_CODE_SESSION_ID: metadata.claudeSessionId };
    const { artifactId } = await owner.act("approval.request.create", {
      actionId: "session.stop",
      actionArgs: { sessionId: id },
    });
    expect((await rig.cli(["approve", id, "all_pending"], { env })).stderr).toContain("cannot answer its own requests");
    expect((await rig.cli(["approvals", "approve", artifactId], { env })).stderr).toContain("Ask the user");
  });
});
