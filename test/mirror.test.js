// The server's copy of the account: complete, quiet, and right again after every gap.
import { afterEach, expect, setDefaultTimeout, test } from "bun:test";
import { setTimeout as sleep } from "node:timers/promises";
import { ask } from "./drive.js";
import { eventually } from "./faults/polling.js";
import { openScenes } from "./faults/scenes.js";
import { exchange } from "./rig/index.js";

setDefaultTimeout(180_000);

const scene = openScenes(afterEach);
const isFullCheck = ({ path }) => path.startsWith("/v2/sessions/active");
const isRead = ({ path }) => path.includes("/messages?");
const exchanges = (count) => Array.from({ length: count }, (_, index) => exchange(`q${index}`, `a${index}`)).flat();

async function listAll(mcp) {
  const all = [];
  for (let cursor = "r0"; cursor; ) {
    const page = await mcp.call("list_sessions", { limit: 200, cursor });
    all.push(...page.sessions);
    cursor = page.cursor;
  }
  return all;
}

test("catches up with everything that it missed, after every reconnect", async () => {
  const { rig, mcp, proxy, computer, session: talker } = await scene();
  for (const round of [1, 2, 3]) {
    const [ended, deleted, asking, resumed] = await computer.seed(4, () => ({ live: true }));
    await resumed.end();
    await listAll(mcp);
    proxy.setDown(true);
    await eventually(async () => (await mcp.call("get_session", { sessionId: talker.id })).stale);
    await mcp.call("list_sessions");

    const born = await computer.session();
    await Promise.all([ended.end(), resumed.resume(), rig.phone.deleteSession(deleted.id)]);
    deleted.crash();
    await rig.phone.send(asking.id, "[[bash ls]]");
    const [request] = await rig.phone.untilRequests(asking.id);
    await talker.setMetadata((metadata) => ({ ...metadata, summary: { text: `round ${round}` } }));
    await rig.phone.post(talker.id, ...exchanges(150).filter(({ role }) => role !== "user"));
    await rig.phone.send(talker.id, `[[say reply ${round}]]`);
    await rig.phone.untilText(talker.id, `reply ${round}`);
    await rig.simulatedComputer({ host: `joined-${round}` });

    proxy.setDown(false);
    await eventually(async () => {
      const { stale, status } = await mcp.call("get_session", { sessionId: talker.id });
      return !stale && status === "idle";
    });
    const { sessions } = await mcp.call("list_sessions", { includeReply: true });
    const seen = ({ id }) => sessions.find(({ sessionId }) => sessionId === id);
    expect(seen(talker)).toMatchObject({ title: `round ${round}`, reply: `reply ${round}` });
    expect(seen(asking).pendingPermissions).toMatchObject([{ requestId: request.id }]);
    expect([born, resumed, ended, deleted].map((session) => seen(session)?.status)).toEqual([
      "idle",
      "idle",
      undefined,
      undefined,
    ]);
    expect((await mcp.call("list_computers")).computers).toHaveLength(round + 1);
  }
});

test("a warm list and a warm read ask the relay nothing", async () => {
  const { mcp, proxy, sessionId } = await scene({ history: exchanges(30) });
  await mcp.call("get_session", { sessionId });
  await ask(mcp, { sessionId }, "[[say warm]]");
  const from = proxy.requests.length;
  await mcp.call("list_sessions");
  expect((await mcp.call("get_session", { sessionId })).reply).toBe("warm");
  expect(proxy.requests.slice(from)).toEqual([]);
});

test("HAPPY_MCP_SESSION_CACHE_TTL bounds how long a false belief lasts", async () => {
  const { mcp, proxy, sessionId, computer } = await scene({}, { env: { HAPPY_MCP_SESSION_CACHE_TTL: "1" } });
  const checks = proxy.requests.filter(isFullCheck).length;
  proxy.inject(`42${JSON.stringify(["update", { body: { t: "delete-machine", machineId: computer.id } }])}`);
  await ask(mcp, { sessionId }, "[[say after the false news]]");
  await eventually(() => proxy.requests.filter(isFullCheck).length > checks + 2);
  expect((await mcp.call("list_computers")).computers).toMatchObject([{ computerId: computer.id }]);
  expect(proxy.sockets).toBe(1);
});

test("a stopped session that a call is about to resume outlasts a check of the account", async () => {
  const { mcp, proxy, computer } = await scene({}, { env: { HAPPY_MCP_SESSION_CACHE_TTL: "1" } });
  const { id: sessionId } = await computer.session({ history: exchanges(1), live: false });
  computer.handle("bash", async ({ command }) => {
    const checks = proxy.requests.filter(isFullCheck).length;
    await eventually(() => proxy.requests.filter(isFullCheck).length > checks + 1);
    return computer.runScript(command);
  });
  expect((await ask(mcp, { sessionId }, "[[say back]]", { resume: true })).reply).toBe("back");
});

test.each([
  ["1", true],
  ["300", false],
])("with HAPPY_MCP_SESSION_CACHE_TTL=%s, an unused transcript is let go: %p", async (seconds, isLetGo) => {
  const env = { HAPPY_MCP_SESSION_CACHE_TTL: seconds };
  const { mcp, proxy, sessionId } = await scene({ history: exchanges(150) }, { env });
  const read = () => mcp.call("get_session", { sessionId, lastN: 40 });
  const { messages } = await read();
  const reads = proxy.requests.filter(isRead).length;
  await sleep(4_000);
  expect((await read()).messages).toEqual(messages);
  expect(proxy.requests.filter(isRead).length > reads).toBe(isLetGo);
});

test("finds every live session, past the relay's 500 and behind hundreds of newer ones", async () => {
  const { rig, mcp, computer, session: oldest } = await scene();
  await mcp.close();
  await computer.seed(250);
  const live = await computer.seed(520, () => ({ live: true }));
  const listed = await listAll(await rig.mcp());
  expect(listed.map(({ sessionId }) => sessionId).sort()).toEqual([oldest, ...live].map(({ id }) => id).sort());
});

test("finds an old live session behind more stopped ones than a page holds, which stay readable", async () => {
  const { rig, computer, sessionId } = await scene();
  const stopped = await computer.session({ live: false, title: "long ago", history: exchange("hello", "hi") });
  await computer.seed(250);
  const cold = await rig.mcp();
  expect(await listAll(cold)).toMatchObject([{ sessionId, status: "idle" }]);
  const read = await cold.call("get_session", { sessionId: "long ago" });
  expect(read).toMatchObject({ sessionId: stopped.id, status: "stopped", reply: "hi" });
});

test("connects as background every time, so that the phone still rings", async () => {
  const { proxy, session } = await scene();
  const handshakes = () => proxy.frames.filter(({ from, text }) => from === "client" && text.startsWith("40"));
  proxy.cut();
  await eventually(() => handshakes().length > 1);
  for (const { text } of handshakes()) expect(JSON.parse(text.slice(2)).appState).toBe("background");
  expect((await session.push("done")).result).not.toBe("suppressed");
});
