// The limits in the config file, tried by every way in.
import { afterAll, beforeAll, describe, expect, setDefaultTimeout, test } from "bun:test";
import { mkdirSync, readdirSync, statSync } from "node:fs";
import { join } from "node:path";
import { ask, pending } from "./drive.js";
import { auditLog, configured, gating, homeWith, ownFile, toolNames, verdict } from "./homes.js";
import { startRig } from "./rig/index.js";

setDefaultTimeout(60_000);

let rig;
let computer;

beforeAll(async () => {
  rig = await startRig();
  computer = await rig.simulatedComputer();
});
afterAll(() => rig.close());

const serve = (config, variables) => rig.mcp({ env: configured(rig, config, variables) });
const disabling = (...ids) => ({ actions: Object.fromEntries(ids.map((id) => [id, { enabled: false }])) });
const projectPath = "~/app";
const message = "hello";
/** The calls that find out whether a process is there. */
const PROBES = ["readFile", "bash"];
const delegate = { intent: "delegate", instructions: message };

/** Expects one verdict from each `[actionId, input]`, and that none of them reached an agent or a daemon. */
async function expectAll(mcp, expected, calls) {
  const reached = () =>
    [computer, ...computer.sessions].map(({ calls, received = [] }) => [
      calls.filter(({ method }) => !PROBES.includes(method)).length,
      received.length,
    ]);
  const before = reached();
  for (const [id, input] of calls) expect([id, input, await verdict(mcp, id, input)]).toEqual([id, input, expected]);
  expect(reached()).toEqual(before);
}

async function asking(prompt = "[[bash make]]", options) {
  const session = await computer.session(options);
  await rig.phone.send(session.id, prompt);
  const [{ id }] = await rig.phone.untilRequests(session.id);
  return { sessionId: session.id, requestId: id };
}

function launches(sessionId, stoppedId) {
  return [
    ["session.spawn_new", { projectPath }],
    ["session.resume", { sessionId: stoppedId }],
    ["session.message.send", { sessionId: stoppedId, message, resume: true }],
    ["execution.run.start", { sessionId, ...delegate }],
  ];
}

describe("the config file", () => {
  const start = (env) => rig.cli([], { env });

  test.each([
    [{ readonly: true }, 'Unknown key "readonly". Did you mean "readOnly"?'],
    [{ actions: { "session.stop": { enable: false } } }, '"enable" in actions.session.stop. Did you mean "enabled"?'],
    [disabling("session.stp"), 'no action "session.stp". Did you mean "session.stop"?'],
    [disabling("change_title"), 'Did you mean "session.title.set"?'],
    [{ actions: { "session.stop": { disabledSurfaces: ["mpc"] } } }, "actions.session.stop.disabledSurfaces.0"],
    [{ actions: gating("approval.request.decide") }, "cannot need approval itself"],
    [{ maxPermissionMode: "careful" }, "maxPermissionMode"],
    [{ readOnly: "false" }, "readOnly"],
    ['{"readOnly": true', "JSON"],
    ["", "empty"],
    [
      '{"actions": {}}, "readOnly": true}',
      '"readOnly" is given twice in one object, or stands after the closing brace',
    ],
    ['{"actions": {"session.stop": {"enabled": false}, "session.stop": {}}}', '"session.stop" is given twice'],
    [Buffer.from('\ufeff{"readOnly": true}', "utf16le"), "UTF-8"],
  ])("mistake %# stops the start, and is named", async (config, words) => {
    const { code, stdout, stderr } = await start(configured(rig, config));
    expect({ code, stdout }).toEqual({ code: 1, stdout: "" });
    expect(stderr).toContain("config.json");
    expect(stderr).toContain(words);
  });

  test.each([
    ["HAPPY_MCP_READ_ONLY", "ture"],
    ["HAPPY_MCP_ENABLE_START", "never"],
    ["HAPPY_MCP_MAX_PERMISSION_MODE", "careful"],
    ["HAPPY_MCP_LOG_LEVEL", "loud"],
    ["HAPPY_MCP_TOOLS", "most"],
    ["HAPPY_SERVER_URL", "relay"],
  ])("%s=%s stops the start, and is named", async (name, value) => {
    expect(await start({ [name]: value })).toMatchObject({ code: 1, stderr: expect.stringContaining(name) });
  });

  test("works with a byte order mark, CRLF, comments and a trailing comma", async () => {
    const mcp = await serve('\ufeff{\r\n  /* for now */\r\n  "readOnly": true, // really\r\n}\r\n');
    expect(await verdict(mcp, "session.spawn_new", { projectPath })).toBe("action_disabled");
  });

  test("HAPPY_MCP_CONFIG_PATH names another file, which has to exist", async () => {
    const env = homeWith(
      rig,
      { "strict.json": { readOnly: true } },
      { HAPPY_MCP_CONFIG_PATH: "~/.happy-mcp/strict.json" },
    );
    expect(await toolNames(await rig.mcp({ env }))).not.toContain("send_message");
    const missing = await start({ HAPPY_MCP_CONFIG_PATH: join(env.HOME, "lax.json") });
    expect(missing).toMatchObject({ code: 1, stderr: expect.stringContaining("no such file") });
  });

  test("a variable tightens the file's limits and never loosens them", async () => {
    const start = (mcp, permissionMode) => verdict(mcp, "session.spawn_new", { projectPath, permissionMode });
    const ceiling = (file, variable) => serve({ maxPermissionMode: file }, { HAPPY_MCP_MAX_PERMISSION_MODE: variable });
    expect(await start(await ceiling("default", "yolo"), "acceptEdits")).toBe("permission_denied");
    expect(await start(await ceiling("yolo", "read_only"), "default")).toBe("permission_denied");
    expect(await start(await serve({ readOnly: true }, { HAPPY_MCP_READ_ONLY: "false" }))).toBe("action_disabled");
    expect(await start(await serve({}, { HAPPY_MCP_READ_ONLY: "1" }))).toBe("action_disabled");
  });

  test("HAPPY_MCP_LOG_LEVEL chooses what goes to stderr", async () => {
    expect((await rig.cli(["auth", "status"])).stderr).toBe("");
    const { stderr } = await rig.cli(["auth", "status"], { env: { HAPPY_MCP_LOG_LEVEL: "DEBUG" } });
    expect(stderr).toContain("debug GET /v1/machines");
  });
});

describe("an action's settings", () => {
  test("a disabled one is not listed, found or run, under any of its names", async () => {
    const session = await computer.session();
    const env = configured(rig, disabling("session.title.set"));
    const mcp = await rig.mcp({ env, args: ["--tools", "happier", "--session", session.id] });
    expect((await toolNames(mcp)).filter((name) => name.includes("title"))).toEqual([]);
    expect(JSON.stringify(await mcp.call("action_spec_search", { query: "rename" }))).not.toContain("title.set");
    expect(await verdict(mcp, "action.spec.get", { id: "session.title.set" })).toBe("action_disabled");
    for (const name of ["change_title", "session_title_set", "session.title.set"]) {
      expect((await mcp.fail(name, { title: "new" })).errorCode).toBe("action_disabled");
      expect(await verdict(mcp, name, { title: "new" })).toBe("action_disabled");
    }
  });

  test("surfaces are set apart, and Happier's other surfaces are accepted", async () => {
    const { id } = await computer.session();
    const env = configured(rig, { v: 1, actions: { "session.stop": { disabledSurfaces: ["mcp", "voice"] } } });
    expect(await verdict(await rig.mcp({ env }), "session.stop", { sessionId: id })).toBe("action_disabled");
    expect(
      (await rig.cli(["tools", "call", "--tool", "stop_session", "--args-json", `{"sessionId":"${id}"}`], { env }))
        .code,
    ).toBe(0);
  });

  test("direct adds a tool, and discoverable-only leaves one to action_execute", async () => {
    const exposed = (mcp) => ({ toolExposureModes: { mcp } });
    const mcp = await serve({
      actions: { "session.fork": exposed("direct"), "machines.list": exposed("discoverable-only") },
    });
    expect(await toolNames(mcp)).toContain("session_fork");
    expect(await toolNames(mcp)).not.toContain("list_computers");
    expect((await mcp.fail("list_computers")).errorCode).toBe("unknown_tool");
    expect(await verdict(mcp, "machines.list")).toBe("ok");
  });

  test("HAPPY_MCP_ENABLE_START=false covers everything that launches an agent", async () => {
    const [{ id: sessionId }, stopped] = [await computer.session(), await computer.session({ live: false })];
    const mcp = await serve(
      { actions: { "session.spawn_new": { enabled: true } } },
      { HAPPY_MCP_ENABLE_START: "False" },
    );
    const fanOut = { sessionId, backendTargetKeys: ["agent:codex"], instructions: message };
    await expectAll(mcp, "action_disabled", [
      ...launches(sessionId, stopped.id),
      ["session.fork", { sessionId }],
      ["session.rollback", { sessionId }],
      ["session.handoff", { sessionId, targetMachineId: computer.id }],
      ["execution.run.send", { runId: stopped.id, message, resume: true }],
      ["review.start", { sessionId, engineIds: ["codex"] }],
      ["subagents.plan.start", fanOut],
      ["subagents.delegate.start", fanOut],
      ["approval.request.create", { actionId: "session.fork", actionArgs: { sessionId } }],
    ]);
    expect((await toolNames(mcp)).filter((name) => name.includes("start"))).toEqual([]);
    expect(await verdict(mcp, "session.message.send", { sessionId, message })).toBe("ok");
  });

  const WAYS_AROUND = {
    "session.message.send": ({ sessionId, requestId }) => [
      ["sessions.send", { sessionIds: [sessionId], message, confirm: true }],
      ["session.spawn_new", { projectPath, initialMessage: message }],
      ["session.permission.deny", { sessionId, requestId, reason: message }],
      ["session.team.send", { sessionId, message }],
      ["execution.run.start", { sessionId, ...delegate }],
      ["execution.run.send", { runId: sessionId, message }],
    ],
    "session.permission_mode.set": ({ sessionId, requestId }) => [
      ["session.message.send", { sessionId, message, meta: { permissionMode: "yolo", once: true } }],
      ["session.message.send", { sessionId, message, permissionModeOverride: "yolo" }],
      ["session.message.send", { sessionId, message, meta: { allowedTools: ["Edit"] } }],
      ["session.permission.approve", { sessionId, requestId, mode: "yolo" }],
      ["session.permission.approve", { sessionId, requestId, allowTools: ["Edit"] }],
      ["session.permission.approve", { sessionId, requestId, decision: "approved_for_session" }],
      ["session.mode.set", { sessionId, modeId: "default" }],
      ["session.spawn_new", { projectPath, permissionMode: "yolo" }],
      ["session.spawn_new", { projectPath, env: { NODE_OPTIONS: "--trace-warnings" } }],
      ["session.resume", { sessionId, permissionMode: "yolo" }],
      ["session.fork", { sessionId, permissionMode: "yolo" }],
      ["session.rollback", { sessionId, permissionMode: "yolo" }],
      ["execution.run.start", { sessionId, ...delegate }],
      ["subagents.delegate.start", { sessionId, backendTargetKeys: ["codex"], instructions: message }],
    ],
    "session.permission.respond": ({ sessionId, requestId }) => [
      ["session.permission.approve", { sessionId, requestId }],
      ["session.permission.approve", { sessionId, requestId: "all_pending" }],
      ["session.permission.approve", { sessionId, requestId: `${requestId},${requestId}` }],
      ["session.permission.deny", { sessionId, requestId }],
    ],
    "session.permission.approve": ({ sessionId }) => [["session.permission.respond", { sessionId, decision: "allow" }]],
    "session.interrupt": ({ sessionId, requestId }) => [
      ["sessions.interrupt", { sessionIds: [sessionId], confirm: true }],
      ["sessions.send", { sessionIds: [sessionId], message, interrupt: true, confirm: true }],
      ["session.message.send", { sessionId, message, interrupt: true }],
      ["session.permission.deny", { sessionId, requestId, decision: "abort" }],
    ],
    "session.stop": ({ sessionId }) => [
      ["sessions.stop", { sessionIds: [sessionId], confirm: true }],
      ["execution.run.stop", { runId: sessionId }],
      ["session.handoff", { sessionId, targetMachineId: computer.id }],
    ],
    "session.history.get": ({ sessionId }) => [
      ["session.get", { sessionId }],
      ["session.messages.recent.get", { sessionId }],
      ["transcript.search", { sessionId, query: "make" }],
      ["transcript.follow", { sessionId }],
    ],
    "session.file.read": ({ sessionId }) => [["session.files.search", { sessionId, query: "." }]],
  };

  test.each(Object.keys(WAYS_AROUND))("whatever does the work of %s is disabled or gated with it", async (id) => {
    const calls = WAYS_AROUND[id](await asking());
    await expectAll(await serve(disabling(id)), "action_disabled", calls);
    await expectAll(await serve({ actions: gating(id) }), "approval_request_created", calls);
  });

  test("a gated list is refused where an approval could not stand in for it", async () => {
    const mcp = await serve({ actions: gating("session.list") });
    expect(await verdict(mcp, "action.options.resolve", { optionsSourceId: "sessions" })).toBe("permission_denied");
    await expect(mcp.client.readResource({ uri: "happy://sessions" })).rejects.toThrow("approval");
  });
});

describe("maxPermissionMode", () => {
  test("holds by every way in", async () => {
    const request = await asking();
    const { sessionId } = request;
    const loose = await computer.session({ permissionMode: "bypassPermissions" });
    const inAuto = await computer.session({ metadata: { permissionMode: "auto" } });
    const stopped = await computer.session({ live: false });
    const stoppedLoose = await computer.session({ live: false, metadata: { permissionMode: "yolo" } });
    const permissionMode = "acceptEdits";
    await expectAll(await serve({ maxPermissionMode: "default" }), "permission_denied", [
      ["session.message.send", { sessionId, message, meta: { permissionMode } }],
      ["session.message.send", { sessionId, message, permissionModeOverride: "danger-full-access" }],
      ["session.message.send", { sessionId, message, meta: { allowedTools: ["Bash(make:*)"] } }],
      ["session.message.send", { sessionId: loose.id, message }],
      ["session.message.send", { sessionId: inAuto.id, message }],
      ["session.message.send", { sessionId: stopped.id, message, resume: true, meta: { permissionMode } }],
      ["session.permission_mode.set", { sessionId, permissionMode }],
      ["session.spawn_new", { projectPath, permissionMode }],
      ["session.spawn_new", { projectPath, env: { NODE_OPTIONS: "--trace-warnings" } }],
      ["session.permission.approve", { ...request, mode: permissionMode }],
      ["session.permission.approve", { ...request, allowTools: ["Edit"] }],
      ["session.permission.approve", { ...request, decision: "approved_for_session" }],
      ["session.resume", { sessionId: stopped.id, permissionMode }],
      ["session.resume", { sessionId: stoppedLoose.id }],
      ["session.fork", { sessionId, permissionMode }],
      ["session.fork", { sessionId: loose.id }],
      ["execution.run.start", { sessionId, ...delegate, permissionMode }],
    ]);
  });

  test("work that names no mode gets the ceiling's, and a looser session can be brought under it", async () => {
    const mcp = await serve({ maxPermissionMode: "read-only" });
    const modeSentTo = ({ sessionId }) =>
      computer.sessions.find(({ id }) => id === sessionId).received[0].meta.permissionMode;
    const started = await mcp.call("start_session", {
      projectPath,
      agent: "codex",
      initialMessage: message,
      wait: true,
    });
    const unknown = await ask(mcp, { sessionId: (await computer.session({ flavor: "codex" })).id }, message);
    const loose = await computer.session({ flavor: "codex", permissionMode: "yolo" });
    const tightened = await ask(mcp, { sessionId: loose.id }, message, { meta: { permissionMode: "read-only" } });
    const { runId } = await mcp.call("execution_run_start", { sessionId: loose.id, ...delegate });
    await mcp.act("execution.run.wait", { runId });
    expect([started, unknown, tightened, { sessionId: runId }].map(modeSentTo)).toEqual(Array(4).fill("read-only"));
  });

  test("under read-only a command cannot be approved, but can be denied", async () => {
    const mcp = await serve({ maxPermissionMode: "read-only" });
    const request = pending(await mcp.call("get_session", { sessionId: (await asking()).sessionId }));
    expect(await verdict(mcp, "session.permission.approve", request)).toBe("permission_denied");
    expect(await verdict(mcp, "session.permission.deny", request)).toBe("ok");
  });

  test("a model's name cannot carry a flag to the agent", async () => {
    await expectAll(await rig.mcp(), "invalid_arguments", [["session.spawn_new", { projectPath, model: "--yolo" }]]);
  });
});

test("maxSessions holds for calls that race and for every launch, and a stop makes room", async () => {
  const mcp = await serve({ maxSessions: 2 }, { HAPPY_MCP_PROJECT_PATHS: "~/few" });
  const stopped = await computer.session({ path: `${computer.home}/few`, live: false });
  const start = () => verdict(mcp, "session.spawn_new", { projectPath: "~/few" });
  const verdicts = await Promise.all(Array.from({ length: 6 }, start));
  expect(verdicts.sort()).toEqual([...Array(4).fill("limit_exceeded"), "ok", "ok"]);

  const [{ sessionId }] = (await mcp.call("list_sessions")).sessions;
  await expectAll(mcp, "limit_exceeded", launches(sessionId, stopped.id).slice(1));
  await mcp.call("stop_session", { sessionId });
  expect(await verdict(mcp, "session.resume", { sessionId: stopped.id })).toBe("ok");
  expect(await start()).toBe("limit_exceeded");
});

describe("the audit log", () => {
  test("has each write with its decision and outcome, and no read or message", async () => {
    const { id: sessionId } = await computer.session();
    const env = configured(rig, { actions: { ...disabling("session.stop").actions, ...gating("session.tag.set") } });
    const mcp = await rig.mcp({ env });
    await mcp.call("get_session", { sessionId });
    await mcp.call("send_message", { sessionId, message: "for your eyes only" });
    await mcp.fail("stop_session", { sessionId });
    await mcp.fail("approve_permission", { sessionId, requestId: "none" });
    const { artifactId } = await mcp.act("session.tag.set", { sessionId, tag: "audited" });
    await rig.cli(["approvals", "approve", artifactId], { env });

    const log = auditLog(env);
    expect(
      log.map(({ surface, action, target, decision, outcome }) => [surface, action, target, decision, outcome]),
    ).toEqual([
      ["mcp", "session.message.send", sessionId, "allowed", "ok"],
      ["mcp", "session.stop", sessionId, "refused", "action_disabled"],
      ["mcp", "session.permission.approve", sessionId, "allowed", "permission_request_not_found"],
      ["mcp", "session.tag.set", sessionId, "approval_required", "ok"],
      ["cli", "session.tag.set", undefined, "approved", "decided"],
      ["mcp", "session.tag.set", sessionId, "approved", "ok"],
      ["cli", "approval.request.decide", artifactId, "allowed", "ok"],
    ]);
    expect(log.slice(3).map(({ approval }) => approval)).toEqual(Array(4).fill(artifactId));
    expect(log.every(({ at }) => new Date(at).toISOString() === at)).toBe(true);
    expect(JSON.stringify(log)).not.toContain("your eyes");
    expect(statSync(ownFile(env, "audit.log")).mode & 0o777).toBe(0o600);
  });

  test("is bounded: a full log replaces its one predecessor", async () => {
    const full = "{}\n".repeat(400_000);
    const env = homeWith(rig, { "audit.log": full, "audit.log.1": "oldest" });
    await (await rig.mcp({ env })).fail("stop_session", { sessionId: "x".repeat(5_000) });
    expect(readdirSync(ownFile(env, "")).sort()).toEqual(["audit.log", "audit.log.1"]);
    expect(statSync(ownFile(env, "audit.log.1")).size).toBe(full.length);
    expect(statSync(ownFile(env, "audit.log")).size).toBeLessThan(500);
  });

  test("one that cannot be written costs a warning and not the work", async () => {
    const env = homeWith(rig, {});
    mkdirSync(ownFile(env, "audit.log"));
    const input = JSON.stringify({ sessionId: (await computer.session()).id, title: "still works" });
    const result = await rig.cli(["tools", "call", "--tool", "session.title.set", "--args-json", input], { env });
    expect(result).toMatchObject({ code: 0, stderr: expect.stringContaining("audit log cannot be written") });
  });
});
