// Tool lists, discovery, the forms that arguments may take, and Happier's tools.
import { afterAll, beforeAll, describe, expect, setDefaultTimeout, test } from "bun:test";
import { toolNames, verdict } from "./homes.js";
import { startRig } from "./rig/index.js";

setDefaultTimeout(60_000);

let rig;
let computer;
let mcp;

beforeAll(async () => {
  rig = await startRig();
  computer = await rig.simulatedComputer({ name: "desk" });
  mcp = await rig.mcp();
});
afterAll(() => rig.close());

const words = (text) => text.trim().split(/\s+/);

const CORE = {
  authentication_status: "",
  list_computers: "",
  list_sessions: "filter.status filter.computer filter.projectPath",
  get_session: "sessionId includeMessages lastN after",
  watch_session: "sessionIds timeoutSeconds",
  send_message: "sessionId message meta.permissionMode meta.allowedTools meta.disallowedTools",
  start_session: "computer projectPath initialMessage permissionMode agent",
  stop_session: "sessionId",
  interrupt_session: "sessionId",
  approve_permission: "sessionId requestId mode allowTools decision",
  deny_permission: "sessionId requestId reason decision",
  answer_question: "sessionId requestId answers",
  action_spec_search: "query limit",
  action_spec_get: "id",
  action_options_resolve: "actionId fieldPath optionsSourceId sessionId query limit",
  action_execute: "actionId input",
};

describe("tool lists", () => {
  test("the default one has the core tools with all their parameters, and few more, within 16 KB", async () => {
    const { tools } = await mcp.client.listTools();
    expect(Buffer.byteLength(JSON.stringify({ tools }))).toBeLessThanOrEqual(16_000);
    expect(tools.length).toBeLessThanOrEqual(Object.keys(CORE).length + 3);
    for (const [name, paths] of Object.entries(CORE)) {
      const { inputSchema } = tools.find((tool) => tool.name === name);
      for (const path of paths.match(/\S+/g) ?? []) {
        expect(inputSchema).toHaveProperty(path.split(".").flatMap((key) => ["properties", key]));
      }
    }
    expect(mcp.client.getInstructions()).toMatch(/start_session.*answerWith.*watch_session/s);
  });

  test("hints say what only reads and what destroys", async () => {
    const { tools } = await mcp.client.listTools();
    const hinted = (hint) => tools.filter(({ annotations }) => annotations[hint]).map(({ name }) => name);
    expect(hinted("destructiveHint")).toContainValues(words("stop_session interrupt_session action_execute"));
    expect(hinted("readOnlyHint")).toContainValues(words("list_sessions get_session watch_session"));
    expect(hinted("readOnlyHint")).not.toContainAnyValues([
      ...hinted("destructiveHint"),
      "send_message",
      "start_session",
    ]);
  });

  test("--tools wins over HAPPY_MCP_TOOLS, and all has a tool for each action", async () => {
    const env = { HAPPY_MCP_TOOLS: "minimal" };
    expect((await toolNames(await rig.mcp({ env }))).sort()).toEqual(Object.keys(CORE).sort());
    const { actionSpecs } = await mcp.call("action_spec_search");
    expect(await toolNames(await rig.mcp({ env, args: ["--tools", "all"] }))).toHaveLength(actionSpecs.length);
  });

  test.each(["all", "happier"])("every schema in %s is one that hosts take", async (list) => {
    const { tools } = await (await rig.mcp({ args: ["--tools", list] })).client.listTools();
    expect(new Set(tools.map(({ name }) => name)).size).toBe(tools.length);
    for (const { name, inputSchema } of tools) {
      expect(name).toMatch(/^[a-z_]{1,40}$/);
      expect(inputSchema.type).toBe("object");
      expect(inputSchema).not.toContainAnyKeys(["anyOf", "oneOf", "allOf"]);
      JSON.stringify(inputSchema, (key, value) => {
        expect(key).not.toStartWith("$");
        if (value?.type === "array") expect(value).toHaveProperty("items");
        return value;
      });
    }
  });
});

describe("arguments", () => {
  test("null is absent, and stringified values are parsed", async () => {
    const session = await computer.session({ title: "42", path: "/lenient" });
    const meta = JSON.stringify({ permissionMode: "Accept Edits", model: null, disallowedTools: '["WebFetch"]' });
    const input = { sessionId: "42", message: '{"a": 1}', wait: "true", timeoutSeconds: "30", meta, images: null };
    expect((await mcp.call("send_message", input)).reply).toBe('HEARD {"a": 1}');
    expect(session.received[0].meta).toMatchObject({ permissionMode: "acceptEdits", disallowedTools: ["WebFetch"] });

    const filter = '{"projectPath": "/lenient", "status": "IDLE"}';
    expect((await mcp.call("list_sessions", { filter, cursor: null })).sessions).toHaveLength(1);
    for (const sessionIds of ['["42"]', "42"])
      expect((await mcp.call("watch_session", { sessionIds })).timedOut).toBe(false);
    expect((await mcp.act("session.get", '{"sessionId": "42", "lastN": "1"}')).messages).toHaveLength(1);
    expect(await mcp.call("get_session", { sessionId: "42", includeMessages: "False" })).not.toHaveProperty("messages");
  });

  test.each([
    ["send_message", { sessionId: "42" }, "message is required"],
    ["send_message", { mesage: "hello" }, 'Did you mean "message"'],
    ["send_message", { message: "hello", meta: { permisionMode: "plan" } }, 'Did you mean "permissionMode"'],
    ["send_message", { message: "hello", meta: { permissionMode: "careful" } }, "acceptEdits"],
    ["send_message", { message: "hello", wait: "maybe" }, "wait"],
    ["list_sessions", { filter: "{broken" }, "filter"],
    ["get_session", { lastN: -1 }, "lastN"],
  ])("%s %j says what is wrong", async (tool, input, advice) => {
    const { isError, content, structuredContent } = await mcp.result(tool, input);
    expect(structuredContent).toEqual({ errorCode: "invalid_arguments", error: expect.stringContaining(advice) });
    expect([isError, JSON.parse(content[0].text)]).toEqual([true, structuredContent]);
  });

  test("nesting is limited inside a string too, and a mistyped name gets a suggestion", async () => {
    const sessionIds = "[".repeat(2_000) + "]".repeat(2_000);
    expect((await mcp.fail("watch_session", { sessionIds })).errorCode).toBe("limit_exceeded");
    expect((await mcp.fail("list_session")).error).toContain('"list_sessions"');
    expect((await mcp.fail("action_execute", { actionId: "session.titel.set" })).error).toContain(
      '"session.title.set"',
    );
  });
});

describe("discovery", () => {
  test.each([
    ["rename a session", "session.title.set"],
    ["change the model", "session.model.set"],
    ["switch to plan mode", "session.mode.set"],
    ["make it read-only", "session.permission_mode.set"],
    ["kill a session", "session.stop"],
    ["stop all idle sessions", "sessions.stop"],
    ["archive", "session.archive"],
    ["restart a crashed session", "session.resume"],
    ["undo the file edits", "session.checkpoint.rewind"],
    ["move a session to my desktop machine", "session.handoff"],
    ["how many tokens did it use", "session.usage.get"],
    ["which machines are online", "machines.list"],
    ["show me the git diff", "session.changes.get"],
    ["get a code review", "review.start"],
    ["broadcast to every worker", "sessions.send"],
    ["answer a plan", "session.user_action.answer"],
    ["pending approvals", "approval.request.list"],
    ["send_message", "session.message.send"],
  ])('"%s" finds %s first', async (query, id) => {
    expect((await mcp.call("action_spec_search", { query })).actionSpecs[0].id).toBe(id);
  });

  test("the catalog resource has every action, and each has a spec", async () => {
    const { contents } = await mcp.client.readResource({ uri: "happy://action-specs/catalog" });
    const { actionSpecs } = JSON.parse(contents[0].text);
    expect(actionSpecs).toMatchObject((await mcp.call("action_spec_search")).actionSpecs);
    for (const spec of actionSpecs) {
      expect((await mcp.call("action_spec_get", { id: spec.id })).actionSpec).toMatchObject({
        ...spec,
        inputSchema: { type: "object" },
      });
    }
  });

  test("options come from the live account", async () => {
    const { id: sessionId } = await computer.session({ title: "optional", flavor: "codex", path: "/fresh" });
    await mcp.act("session.model.set", { sessionId, modelId: "gpt-next" });
    await rig.phone.send(sessionId, "[[bash make]]");
    const [request] = await rig.phone.untilRequests(sessionId);
    await mcp.call("watch_session", { sessionIds: [sessionId] });
    async function options(actionId, fieldPath, query) {
      const found = await mcp.call("action_options_resolve", { actionId, fieldPath, sessionId, query });
      return found.options.map(({ value }) => value);
    }
    expect(await options("session.stop", "sessionId", "OPTIONAL")).toEqual([sessionId]);
    expect(await options("session.spawn_new", "host")).toEqual([computer.id]);
    expect(await options("session.spawn_new", "projectPath")).toContain("/fresh");
    expect(await options("session.spawn_new", "agent")).toEqual(["claude", "codex", "gemini"]);
    expect(await options("review.start", "engineIds")).toEqual(["claude", "codex"]);
    expect(await options("session.model.set", "modelId")).toContain("gpt-next");
    expect(await options("session.message.send", "meta.permissionMode")).toContain("read-only");
    expect(await options("session.permission.approve", "requestId")).toEqual([request.id]);
    expect(await options("session.permission.deny", "decision")).toEqual(["denied", "abort"]);
    expect(await verdict(mcp, "action.options.resolve", { optionsSourceId: "weather" })).toBe(
      "options_source_not_supported",
    );
  });
});

describe("Happier's tools", () => {
  let happier;
  const serve = (...flags) => rig.mcp({ args: ["--server-url", rig.relayUrl, "mcp", "serve", ...flags] });
  beforeAll(async () => {
    happier = await serve();
  });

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
    expect((await call("session_message_send", { message: "[[bash b]]", wait: true })).status).toBe(
      "waiting_permission",
    );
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
});
