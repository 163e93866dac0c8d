// What a call asks of the relay. Requests are counted and held back here; the benchmark times them.
import { afterEach, expect, setDefaultTimeout, test } from "bun:test";
import { eventually } from "./faults/polling.js";
import { seeded } from "./faults/random.js";
import { openScenes } from "./faults/scenes.js";
import { envelope, exchange, userMessage } from "./rig/index.js";

setDefaultTimeout(60_000);

const scene = openScenes(afterEach);
const isRead = ({ path }) => path.includes("/messages?");
const exchanges = (count) => Array.from({ length: count }, (_, index) => exchange(`q${index}`, `a${index}`)).flat();
const spending = (input_tokens, output_tokens) => ({ usage: { input_tokens, output_tokens } });

test("the pages of a long transcript are asked for together", async () => {
  const { mcp, proxy, sessionId } = await scene({ history: exchanges(600) });
  const gate = Promise.withResolvers();
  const from = proxy.requests.length;
  proxy.fault((request) => isRead(request) && gate.promise);
  const listing = mcp.act("sessions.subagents.list", { sessionId });
  await eventually(() => proxy.requests.slice(from).filter(isRead).length === 5);
  gate.resolve();
  expect((await listing).total).toBe(0);
});

test.each([1, 2])("totals are read once, and stay right however the transcript grows (seed %d)", async (seed) => {
  const random = seeded(seed);
  const bodies = [];
  const expected = { input: 0, output: 0 };
  for (let call = 1; call <= 400; call++) {
    const blocks = 1 + random.below(3);
    // The last block of a call has its final figures.
    for (let block = 1; block <= blocks; block++) bodies.push(envelope({ t: "text", text: "…" }, spending(7, block)));
    bodies.push(random.below(2) ? userMessage("go on") : envelope({ t: "tool-call-end", call: "c" }));
    expected.input += 7;
    expected.output += blocks;
  }
  const { mcp, proxy, session, sessionId } = await scene({ history: bodies.splice(0, 900), onPrompt() {} });
  const total = async () => (await mcp.act("session.usage.get", { sessionId })).tokens;
  await Promise.all([total(), total()]);

  const from = proxy.requests.length;
  while (bodies.length > 0) {
    await session.post(bodies.splice(0, 1 + random.below(20)));
    await total();
  }
  await eventually(async () => (await total()).output === expected.output);
  expect(await total()).toMatchObject(expected);
  expect(proxy.requests.slice(from).filter(isRead)).toEqual([]);
});

test("a total that failed half way carries on from there", async () => {
  const call = () => [userMessage("go"), envelope({ t: "text", text: "done" }, spending(1, 1))];
  const { mcp, proxy, sessionId } = await scene({ history: Array.from({ length: 800 }, call).flat() });
  proxy.fault(({ path }) => path.includes("before_seq=1001") && { status: 400, body: { error: "no" } });
  expect((await mcp.fail("session_usage_get", { sessionId })).errorCode).toBe("action_failed");
  proxy.fault(undefined);
  expect((await mcp.act("session.usage.get", { sessionId })).tokens).toMatchObject({ input: 800, output: 800 });
});

test("an old subagent's messages are read without what lies around them", async () => {
  const own = ["one", "two"].map((text) => envelope({ t: "text", text }, { subagent: "scout" }));
  const { mcp, proxy, sessionId } = await scene({ history: [...exchanges(200), ...own, ...exchanges(200)] });
  expect((await mcp.act("sessions.subagents.list", { sessionId })).subagents).toMatchObject([{ messageCount: 2 }]);
  const from = proxy.requests.length;
  const { messages } = await mcp.act("sessions.subagents.list", { sessionId, subagentId: "scout" });
  expect(messages.map(({ text }) => text)).toEqual(["one", "two"]);
  expect(proxy.requests.slice(from).filter(isRead)).toHaveLength(1);
});

test("a command reads only the transcripts that it needs", async () => {
  const { rig, computer, sessionId } = await scene({ history: exchanges(2) });
  const proxy = await rig.proxy();
  const tagged = await computer.session({ history: exchanges(2), metadata: { happyMcp: { tag: "mine" } } });
  async function readBy(tool, input) {
    const from = proxy.requests.length;
    const args = ["tools", "call", "--json", "--tool", tool, "--args-json", JSON.stringify(input)];
    expect(JSON.parse((await rig.cli(args, { env: { HAPPY_SERVER_URL: proxy.url } })).stdout).ok).toBe(true);
    return proxy.requests
      .slice(from)
      .filter(isRead)
      .map(({ path }) => path.split("/")[3]);
  }
  expect(await readBy("session.title.set", { sessionId, title: "renamed" })).toEqual([]);
  expect(await readBy("session.list", { filter: { tag: "mine" } })).toEqual([tagged.id]);
});
