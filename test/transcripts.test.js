// Every message format that Happy has used, read back through the tools and as MCP resources.
import { afterAll, beforeAll, describe, expect, setDefaultTimeout, test } from "bun:test";
import { ResourceUpdatedNotificationSchema } from "@modelcontextprotocol/sdk/types.js";
import { ask, next, pending } from "./drive.js";
import { acpMessage, agentEvent, envelope, exchange, startRig, userMessage } from "./rig/index.js";

setDefaultTimeout(60_000);

let rig;
let mcp;
let computer;

beforeAll(async () => {
  rig = await startRig();
  computer = await rig.simulatedComputer({ host: "box" });
  mcp = await rig.mcp();
});
afterAll(() => rig.close());

const stopped = async (history, options) => (await computer.session({ history, live: false, ...options })).id;
const brief = ({ messages }) => messages.map(({ role, text, tool, file }) => `${role}: ${text ?? tool ?? file}`);
const old = (type, data) => ({ role: "agent", content: { type, data } });
const claudeLine = (type, content, more) => old("output", { type, message: { content }, ...more });
const wrapped = (role, body) => ({ role, content: { type: "session", data: body.content } });

describe("formats", () => {
  test.each([
    [
      "envelopes, bare and wrapped",
      "claude",
      [
        envelope({ t: "turn-start" }),
        envelope({ t: "text", text: "hidden", thinking: true }),
        wrapped("session", envelope({ t: "file", ref: "r", name: "shot.png" }, { role: "user" })),
        wrapped("agent", envelope({ t: "tool-call-start", call: "c", name: "Read", args: { path: "a" } })),
        envelope({ t: "text", text: "hidden" }, { subagent: "s" }),
        envelope({ t: "tool-call-end", call: "c" }),
        envelope({ t: "service", text: "" }),
        envelope({ t: "something-new" }),
        envelope({ t: "text", text: "done" }),
        envelope({ t: "turn-end", status: "completed" }),
      ],
      ["user: shot.png", "agent: Read"],
    ],
    [
      "Gemini's",
      "gemini",
      [
        { type: "task_started" },
        { type: "thinking", text: "hidden" },
        { type: "reasoning", message: "hidden" },
        { type: "tool-call", callId: "c", name: "shell", input: {} },
        { type: "permission-request", toolName: "shell" },
        { type: "terminal-output", callId: "c", data: "printed" },
        { type: "tool-result", callId: "c", output: "out" },
        { type: "file-edit", filePath: "a", id: "e" },
        { type: "token_count" },
        { type: "message", message: "done" },
        { type: "task_complete" },
      ].map(acpMessage),
      ["agent: shell", "tool: printed", "tool: out", "agent: Edit"],
    ],
    [
      "old Codex history",
      "codex",
      [
        old("codex", { type: "reasoning", message: "hidden" }),
        old("codex", { type: "tool-call", callId: "c", name: "CodexBash", input: {} }),
        old("codex", { type: "tool-call-result", callId: "c", output: "out" }),
        old("codex", { type: "message", message: "done" }),
        agentEvent({ type: "ready" }),
      ],
      ["agent: CodexBash", "tool: out"],
    ],
    [
      "old Claude history",
      "claude",
      [
        claudeLine("system"),
        claudeLine("user", "hidden", { isMeta: true }),
        claudeLine("assistant", [
          { type: "thinking", thinking: "hidden" },
          { type: "text", text: "first" },
          { type: "tool_use", id: "c", name: "Bash" },
        ]),
        claudeLine("assistant", "hidden", { isSidechain: true }),
        claudeLine("user", [{ type: "tool_result", tool_use_id: "c", content: "out" }]),
        claudeLine("assistant", "hidden", { isCompactSummary: true }),
        claudeLine("assistant", "done"),
        claudeLine("result"),
        claudeLine("summary"),
      ],
      ["agent: first", "agent: Bash", "tool: out"],
    ],
  ])("%s", async (_name, flavor, output, between) => {
    const read = await mcp.call("get_session", {
      sessionId: await stopped([userMessage("go"), ...output], { flavor }),
    });
    expect(brief(read)).toEqual(["user: go", ...between, "agent: done"]);
    expect(read).toMatchObject({ status: "stopped", outcome: "completed", reply: "done" });
  });

  test.each([
    [
      "a usage limit",
      [
        envelope({ t: "text", text: "You've hit your limit · resets 3pm" }),
        envelope({ t: "turn-end", status: "completed" }),
      ],
    ],
    ["an old usage limit", [agentEvent({ type: "limit-reached", endsAt: 1 })]],
    ["an expired login", [agentEvent({ type: "message", message: "Claude Code login expired on the host." })]],
    [
      "Gemini's quota",
      [{ type: "task_started" }, { type: "message", message: "Gemini quota exceeded." }, { type: "task_complete" }].map(
        acpMessage,
      ),
    ],
  ])("%s gives failed", async (_name, output) => {
    expect((await mcp.call("get_session", { sessionId: await stopped([userMessage("go"), ...output]) })).outcome).toBe(
      "failed",
    );
  });

  test("a reply that only talks about an error does not", async () => {
    const reply = envelope({ t: "text", text: "API Error handling is done." }, { usage: { output_tokens: 9 } });
    expect((await mcp.call("get_session", { sessionId: await stopped([userMessage("go"), reply]) })).outcome).toBe(
      "completed",
    );
  });

  test("a Gemini session is started in its mode, answered and read", async () => {
    const input = { computer: "box", projectPath: "/work", agent: "gemini", initialMessage: "[[bash ls]]", wait: true };
    const asked = await mcp.call("start_session", input);
    await mcp.call("approve_permission", pending(asked));
    expect((await next(mcp, asked)).reply).toBe("RESULT ran ls");
    expect(computer.sessions.at(-1).received[0].meta.permissionMode).toBe("default");
  });
});

describe("a long transcript", () => {
  const TURNS = 700;
  let sessionId;
  beforeAll(async () => {
    const history = Array.from({ length: TURNS }, (_, turn) => exchange(`question ${turn}`, `answer ${turn}`)).flat();
    sessionId = await stopped(history, { title: "long" });
    // The first server may still be taking in the pushes of all those messages.
    mcp = await rig.mcp();
  });

  test("is paged from its end, each message once", async () => {
    const pages = [];
    for (let cursor; pages.length === 0 || cursor; ) {
      const page = await mcp.call("get_session", { sessionId: "long", lastN: 250, cursor });
      pages.unshift(brief(page));
      cursor = page.cursor;
    }
    expect(pages.at(-1)).toHaveLength(250);
    expect(pages.flat()).toEqual(
      Array.from({ length: TURNS }, (_, turn) => [`user: question ${turn}`, `agent: answer ${turn}`]).flat(),
    );
  });

  test("is read from a time on", async () => {
    const { messages } = await mcp.call("get_session", { sessionId, lastN: 250 });
    const after = messages[100].at;
    const later = await mcp.call("get_session", { sessionId, lastN: 250, after: after.replace("T", " ") });
    expect(later.messages ?? []).toEqual(messages.filter(({ at }) => at > after));
    expect((await mcp.fail("get_session", { sessionId, after: "01/02/2027" })).error).toContain("2027-01-31T09:30:00Z");
    expect((await mcp.call("get_session", { sessionId, includeMessages: false })).messages).toBeUndefined();
  });

  test("is searched, and the search can be continued", async () => {
    const found = [];
    for (let input = { includeStopped: true }; input; ) {
      const { matches, unfinished } = await mcp.act("transcript.search", { query: "ANSWER 6", limit: 50, ...input });
      found.push(...matches.map(({ excerpt }) => excerpt));
      input = unfinished?.[0];
    }
    expect([found.length, new Set(found).size, found[0], found.at(-1)]).toEqual([111, 111, "answer 699", "answer 6"]);
  });

  test("stopped sessions are listed in pages", async () => {
    await computer.seed(230);
    const ids = [];
    for (let cursor; ids.length === 0 || cursor; ) {
      const page = await mcp.call("list_sessions", { includeStopped: true, limit: 100, cursor });
      ids.push(...page.sessions.map((session) => session.sessionId));
      cursor = page.cursor;
    }
    expect(ids.sort()).toEqual(computer.sessions.map(({ id }) => id).sort());
  });
});

test("tokens are totalled once for each model call, with the usage-limit windows", async () => {
  const usage = (input_tokens) => ({ usage: { input_tokens, output_tokens: 5, cache_read_input_tokens: 2 } });
  const history = [
    userMessage("go"),
    envelope({ t: "text", text: "first" }, usage(100)),
    envelope({ t: "tool-call-start", call: "c", name: "Read" }, usage(100)),
    envelope({ t: "tool-call-end", call: "c" }),
    envelope({ t: "text", text: "done" }, usage(100)),
  ];
  const agentState = { usageLimits: { windows: [{ id: "five_hour", utilization: 40, resetsAt: 0 }] } };
  const { sessions } = await mcp.act("session.usage.get", { sessionId: await stopped(history, { agentState }) });
  expect(sessions[0]).toMatchObject({
    tokens: { input: 200, output: 10, cacheRead: 4 },
    usageWindows: [{ id: "five_hour", utilization: 40, resetsAt: "1970-01-01T00:00:00.000Z" }],
  });
});

describe("MCP conventions", () => {
  test("sessions and transcripts are resources that tell their subscribers of changes", async () => {
    const { id: sessionId } = await computer.session({ title: "watched one" });
    const uris = ["happy://sessions", `happy://sessions/${sessionId}`, "happy://sessions/watched%20one/transcript"];
    const updates = new Map(uris.map((uri) => [uri, Promise.withResolvers()]));
    mcp.client.setNotificationHandler(ResourceUpdatedNotificationSchema, ({ params }) =>
      updates.get(params.uri).resolve(),
    );
    for (const uri of uris) await mcp.client.subscribeResource({ uri });
    await ask(mcp, { sessionId }, "[[say news]]");
    await Promise.all([...updates.values()].map(({ promise }) => promise));

    const read = async (uri) => JSON.parse((await mcp.client.readResource({ uri })).contents[0].text);
    expect((await read(uris[1])).reply).toBe("news");
    expect(brief(await read(uris[2]))).toEqual(["user: [[say news]]", "agent: news"]);
    await expect(read("happy://sessions/nobody")).rejects.toThrow("No session");
  });

  test("prompts take their arguments, and names are completed", async () => {
    const { prompts } = await mcp.client.listPrompts();
    expect(prompts.map(({ name }) => name)).toEqual(["what_needs_me", "split_across_workers", "review_session"]);
    const { messages } = await mcp.client.getPrompt({ name: "review_session", arguments: { session: "watched one" } });
    expect(messages[0].content.text).toContain('session: "watched one"');
    await expect(mcp.client.getPrompt({ name: "review_session" })).rejects.toThrow("session is required");

    const complete = async (prompt, name, value) =>
      (await mcp.client.complete({ ref: { type: "ref/prompt", name: prompt }, argument: { name, value } })).completion
        .values;
    expect(await complete("review_session", "session", "WATCH")).toEqual(["watched one"]);
    expect(await complete("split_across_workers", "computer", "b")).toEqual(["box"]);
  });
});
