// Tool lists, discovery, and the forms that arguments may take.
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
