// A host that was set up for Happier, with only the command changed.
import { afterAll, beforeAll, expect, setDefaultTimeout, test } from "bun:test";
import { toolNames, verdict } from "./homes.js";
import { startRig } from "./rig/index.js";

setDefaultTimeout(60_000);

let rig;
let computer;
let mcp;
let happier;

const serve = (...flags) => rig.mcp({ args: ["--server-url", rig.relayUrl, "mcp", "serve", ...flags] });

beforeAll(async () => {
  rig = await startRig();
  computer = await rig.simulatedComputer({ name: "desk" });
  mcp = await rig.mcp();
  happier = await serve();
});
afterAll(() => rig.close());

const sessionId = "no-such-session";
const runId = sessionId;
const backendTarget = { kind: "builtInAgent", agentId: "codex" };
const run = {
  sessionId,
  instructions: "Do it",
  permissionMode: "read_only",
  retentionPolicy: "resumable",
  runClass: "long_lived",
  ioMode: "streaming",
};
const fanOut = { ...run, backendTargetKeys: ["agent:codex"] };

/** Each with every input that Happier documents. */
const LISTED = {
  session_list: {
    limit: 200,
    cursor: "r0",
    activeOnly: true,
    archivedOnly: false,
    includeSystem: true,
    resumableOnly: true,
    includeLastMessagePreview: true,
  },
  session_status_get: { sessionId, live: true },
  session_message_send: {
    sessionId,
    message: "ping",
    wait: true,
    timeoutSeconds: 3600,
    permissionModeOverride: "workspace_write",
    modelOverride: null,
  },
  session_wait_idle: { sessionId, timeoutSeconds: 1 },
  session_stop: { sessionId },
  session_archive: { sessionId },
  session_unarchive: { sessionId },
  session_title_set: { sessionId, title: "New" },
  change_title: { title: "New" },
  session_permission_mode_set: { sessionId, permissionMode: "Danger Full Access" },
  session_model_set: { sessionId, modelId: "default" },
  action_spec_search: { query: "title", limit: 100 },
  action_spec_get: { id: "session.title.set" },
  action_options_resolve: { optionsSourceId: "execution.backends.enabled", query: "c", limit: 200 },
  action_execute: { actionId: "session.title.set", input: { sessionId, title: "New" } },
  execution_run_start: {
    ...run,
    intent: "plan",
    backendTarget,
    display: { title: "Plan", participantLabel: "a", groupId: "b" },
    intentInput: { more: 1 },
    initialContextMode: "bootstrap",
    resumeHandle: {},
    replay: {},
  },
  execution_run_list: {
    sessionId,
    backendTarget: { kind: "backend", backendId: "codex", sourceKind: "built_in" },
    status: "timeout",
    limit: 5,
  },
  execution_run_get: { sessionId, runId, includeStructured: true },
  execution_run_send: { sessionId, runId, message: "More", resume: true },
  execution_run_stop: { sessionId, runId },
  execution_run_wait: { sessionId, runId, timeoutSeconds: 1, pollIntervalMs: 100 },
  review_start: {
    sessionId,
    engineIds: ["claude"],
    instructions: "Look",
    changeType: "committed",
    base: { kind: "branch", baseBranch: "main" },
    permissionMode: "read_only",
  },
  subagents_plan_start: fanOut,
  subagents_delegate_start: fanOut,
  session_spawn_new: {
    path: "~/app",
    host: "no-such-computer",
    agentId: "codex",
    backendTargetKey: "agent:codex",
    modelId: "m",
    title: "New",
    tag: "t",
    initialMessage: "Go",
  },
  session_history_get: { sessionId, limit: 250, format: "raw", includeMeta: true, includeStructuredPayload: true },
  session_messages_recent_get: {
    sessionId,
    limit: 50,
    cursor: "m1",
    includeUser: true,
    includeAssistant: false,
    maxCharsPerMessage: 10,
  },
  session_activity_get: { sessionId, windowSeconds: 60 },
  session_permission_respond: { sessionId, decision: "deny", requestId: "r" },
  session_user_action_answer: {
    sessionId,
    requestId: "r",
    decision: "request_changes",
    reason: "No",
    answers: [{ question: "q", answer: "a" }],
    updatedPermissions: [{ type: "setMode", mode: "default" }],
  },
  session_mode_set: { sessionId, modeId: "plan" },
  session_target_primary_set: { sessionId: null, sessionTitle: sessionId },
  session_target_tracked_set: { sessionIds: [sessionId] },
  agents_backends_list: { includeDisabled: true, limit: 5 },
  agents_models_list: { agentId: "codex", backendTargetKey: "agent:codex", machineId: "desk", limit: 5 },
  paths_list_recent: { machineId: "desk", limit: 50 },
};
const artifactId = crypto.randomUUID();
const BY_ID = {
  "voice_agent.start": fanOut,
  "machines.list": { limit: 200 },
  "servers.list": { limit: 200 },
  "review.engines.list": { sessionId, includeDisabled: true },
  "session.fork": { sessionId },
  "session.rollback": { sessionId, target: { type: "before_user_message", userMessageSeq: 3 } },
  "session.handoff": {
    sessionId,
    targetMachineId: "desk",
    targetSessionStorageMode: "direct",
    workspaceTransfer: { enabled: true },
  },
  "approval.request.create": {
    actionId: "session.stop",
    actionArgs: { sessionId },
    summary: "Stop",
    createdBy: { surface: "mcp" },
    preview: {},
  },
  "approval.request.decide": { artifactId, decision: "reject" },
  "approval.request.list": { status: "open", limit: 100 },
  "approval.request.get": { artifactId },
};
const GOT_PAST_ITS_INPUT = /^ok$|_not_found$|^session_not_selected$/;

test("mcp serve lists them, with Happier's resource", async () => {
  expect((await toolNames(happier)).sort()).toEqual([...Object.keys(LISTED), "authentication_status"].sort());
  expect((await happier.client.listResources()).resources[0].uri).toBe("happier://action-specs/catalog");
  expect(happier.client.getInstructions()).not.toContain("watch_session");
});

test.each(Object.keys(LISTED))("%s takes Happier's input, as a tool and by its action's id", async (tool) => {
  const { structuredContent } = await happier.result(tool, LISTED[tool]);
  expect(structuredContent.errorCode ?? "ok").toMatch(GOT_PAST_ITS_INPUT);
  const { actionSpec } = await happier.call("action_spec_get", { id: tool });
  if (tool !== "change_title") expect(actionSpec.id.replaceAll(".", "_")).toBe(tool);
  expect(await verdict(mcp, actionSpec.id, LISTED[tool])).toBe(structuredContent.errorCode ?? "ok");
});

test.each(Object.keys(BY_ID))("%s takes Happier's input", async (id) => {
  expect(await verdict(happier, id, BY_ID[id])).toMatch(GOT_PAST_ITS_INPUT);
});

test("a whole job runs on them, with the default session from --session and then from the primary target", async () => {
  const spawned = await happier.call("session_spawn_new", {
    path: "~/job",
    host: "desk",
    backendTargetKey: "agent:codex",
    tag: "job",
  });
  const session = computer.sessions.at(-1);
  expect(spawned).toMatchObject({ sessionId: session.id, agent: "codex", projectPath: "/home/dev/job" });
  const { call, fail } = await serve("--session", "job");
  await call("change_title", { title: "Fix flaky tests" });
  expect((await rig.phone.session(session.id)).metadata.summary.text).toBe("Fix flaky tests");

  expect((await call("session_permission_mode_set", { permissionMode: "ask" })).applies).toBe("next_message");
  await call("session_message_send", { message: "[[bash a]]", wait: true, permissionModeOverride: "full-access" });
  expect((await call("session_message_send", { message: "[[bash b]]", wait: true })).status).toBe("waiting_permission");
  expect(session.received.map(({ meta }) => meta.permissionMode)).toEqual(["yolo", "default"]);
  expect((await call("session_activity_get")).pendingPermissionRequestCount).toBe(1);
  await call("session_permission_respond", { decision: "allow" });
  expect(await call("session_wait_idle")).toMatchObject({ idle: true, reply: "RESULT ran b" });
  expect((await call("session_history_get")).messages.at(-1).text).toBe("RESULT ran b");
  expect((await call("session_messages_recent_get", { includeAssistant: false })).messages).toHaveLength(2);

  const target = { sessionId: session.id };
  expect((await fail("session_archive", target)).errorCode).toBe("session_active");
  expect((await call("session_stop", target)).stopped).toBe(true);
  expect((await call("session_list", { archivedOnly: true })).sessions).toMatchObject([target]);
  for (const [tool, lifecycleState] of [["session_unarchive"], ["session_archive", "archived"]]) {
    await call(tool, target);
    expect((await rig.phone.session(session.id)).metadata.lifecycleState).toBe(lifecycleState);
  }

  const other = await computer.session({ title: "the other" });
  await call("session_target_primary_set", { sessionTitle: "the other" });
  await call("session_message_send", { message: "[[ask]]", wait: true });
  const answers = [
    { question: "Database", answer: "SQLite" },
    { question: "Checks", answer: "Lint" },
  ];
  await call("session_user_action_answer", { answers });
  expect(await call("session_wait_idle")).toMatchObject({
    sessionId: other.id,
    reply: expect.stringContaining("SQLite"),
  });
  await call("session_target_primary_set", { sessionId: null });
  expect((await fail("session_status_get")).errorCode).toBe("session_not_selected");
  await call("session_target_tracked_set", { sessionIds: ["the other", "job"] });
  expect((await call("watch_session")).sessions).toHaveLength(2);
});
