// Our outage is not their death: what the server says and does while it cannot reach the relay, and afterwards.
import { afterAll, describe, expect, setDefaultTimeout, test } from "bun:test";
import { setTimeout as sleep } from "node:timers/promises";
import { ask, next, pending, start } from "./drive.js";
import { eventually } from "./faults/polling.js";
import { openScenes, promptsIn } from "./faults/scenes.js";
import { envelope, exchange } from "./rig/index.js";

setDefaultTimeout(120_000);

const MINUTES = 60_000;
/** Longer than it takes to declare a silent session offline. */
const LONG_SILENCE_MS = 12_000;

const scene = openScenes(afterAll);
const isUpgrade = ({ headers }) => headers.upgrade === "websocket";
const isSend = ({ method, path }) => method === "POST" && path.endsWith("/messages");

const OUTAGES = {
  "a refused connection": ({ proxy }, isOn) => proxy.setDown(isOn),
  "a network that swallows everything": ({ proxy }, isOn) => proxy.setBlackhole(isOn),
  "a login page"({ proxy }, isOn) {
    proxy.fault(() => isOn && { status: 200, body: "<html>Sign in</html>" });
    proxy.cut();
  },
};

describe.concurrent("cut off", () => {
  test.each(Object.keys(OUTAGES))("behind %s, reads are stale and nobody is offline", async (kind) => {
    const world = await scene({ history: exchange("hello", "hi") });
    const { mcp, sessionId } = world;
    const waiting = ask(mcp, world, "[[hold outage]]", { timeoutSeconds: 100 });
    await world.rig.model.holding("outage");
    await eventually(async () => (await mcp.call("get_session", { sessionId })).status === "active");

    OUTAGES[kind](world, true);
    await eventually(async () => (await mcp.call("get_session", { sessionId })).stale);
    const [refused] = await Promise.all([mcp.fail("list_sessions", { includeStopped: true }), sleep(LONG_SILENCE_MS)]);
    expect(refused.errorCode).toBe("server_unreachable");
    expect(await mcp.call("list_sessions")).toMatchObject({ stale: true, sessions: [{ sessionId, status: "active" }] });
    expect(await mcp.call("list_computers")).toMatchObject({ stale: true, computers: [{ online: true }] });
    const watch = { sessionIds: [sessionId], timeoutSeconds: 0 };
    expect(await mcp.call("watch_session", watch)).toMatchObject({ stale: true, timedOut: true });
    expect((await mcp.act("transcript.follow", { sessionId })).stale).toBe(true);

    world.rig.model.release("outage");
    OUTAGES[kind](world, false);
    expect(await waiting).toMatchObject({ status: "idle", outcome: "completed", reply: "released outage" });
    await eventually(async () => !(await mcp.call("list_sessions")).stale);
  });

  test("a list is served from the mirror without waiting for the relay", async () => {
    const { mcp, proxy, sessionId, computer } = await scene();
    const unread = await computer.session({ history: exchange("hello", "hi") });
    await mcp.call("list_sessions");
    proxy.fault(() => ({ status: 502 }));
    proxy.cut();
    await eventually(async () => (await mcp.call("get_session", { sessionId })).stale);

    const from = proxy.requests.length;
    const { sessions } = await mcp.call("list_sessions");
    expect(sessions.map((session) => session.sessionId).sort()).toEqual([sessionId, unread.id]);
    expect(proxy.requests.slice(from).filter((request) => !isUpgrade(request))).toEqual([]);
  });

  test("a server that starts without a network says so, and works once there is one", async () => {
    const { rig, proxy, sessionId } = await scene();
    proxy.setDown(true);
    const mcp = await rig.mcp({ env: { HAPPY_SERVER_URL: proxy.url } });
    expect((await mcp.fail("list_sessions")).errorCode).toBe("server_unreachable");
    proxy.setDown(false);
    expect((await ask(mcp, { sessionId }, "[[say back]]")).reply).toBe("back");
  });

  test("a half-open socket is noticed and replaced", async () => {
    const world = await scene();
    world.proxy.deafen();
    await world.rig.phone.send(world.sessionId, "[[say unheard]]");
    await eventually(async () => (await world.mcp.call("get_session", { sessionId: world.sessionId })).reply);
    expect(world.proxy.requests.filter(isUpgrade).length).toBeGreaterThan(1);
    expect((await ask(world.mcp, world, "[[say heard]]")).reply).toBe("heard");
  });

  test("after a freeze, the first read is right or marked stale", async () => {
    const { rig, mcp, sessionId } = await scene({ title: "before" });
    process.kill(mcp.pid, "SIGSTOP");
    await rig.phone.updateMetadata(sessionId, (metadata) => ({ ...metadata, summary: { text: "after" } }));
    const reading = mcp.call("get_session", { sessionId });
    await sleep(LONG_SILENCE_MS);
    process.kill(mcp.pid, "SIGCONT");

    const { status, stale, title } = await reading;
    expect([status, stale ? "after" : title]).toEqual(["idle", "after"]);
    expect((await ask(mcp, { sessionId }, "[[say awake]]")).reply).toBe("awake");
  });

  test.each([
    ["freeze", ({ mcp }, isOn) => process.kill(mcp.pid, isOn ? "SIGSTOP" : "SIGCONT")],
    ["silent link", ({ proxy }, isOn) => proxy.setBlackhole(isOn)],
  ])("a %s between a turn's end and its reply does not end the turn without one", async (_kind, setCutOff) => {
    const world = await scene();
    const { mcp, session, sessionId } = world;
    const inTurn = (ev) => envelope(ev, { turn: "one" });
    const [call, end] = [
      { t: "tool-call-start", call: "a", name: "Bash" },
      { t: "turn-end", status: "completed" },
    ];
    session.onPrompt = () => {};
    const { cursor } = await mcp.call("send_message", { sessionId, message: "work" });
    await session.setThinking(true);
    await session.post(inTurn({ t: "turn-start" }), inTurn(call));
    const watching = next(mcp, { sessionId, cursor });
    await mcp.call("get_session", { sessionId });

    // Claude may mark the end of a turn before it flushes the turn's text.
    const [marker, reply] = [inTurn(end), inTurn({ t: "text", text: "done" })];
    await session.setThinking(false);
    await session.post(marker);
    await mcp.call("get_session", { sessionId });
    setCutOff(world, true);
    await session.post(reply);
    await sleep(LONG_SILENCE_MS);
    setCutOff(world, false);
    expect(await watching).toMatchObject({ outcome: "completed", reply: "done" });
  });

  test("reconnects back off, each by its own measure", async () => {
    const { proxy } = await scene();
    proxy.fault(() => ({ status: 503 }));
    proxy.cut();
    const attempts = () => proxy.requests.filter((request) => isUpgrade(request) && request.status === 503);
    await eventually(() => attempts().length > 11);

    const times = attempts().map(({ startedAt }) => startedAt);
    const pauses = times.slice(1).map((time, index) => time - times[index]);
    const capped = pauses.slice(3);
    expect(times.at(-1) - times[3]).toBeGreaterThan(capped.length * 900);
    expect(Math.max(...capped) - Math.min(...capped)).toBeGreaterThan(100);
  });

  test("a send whose answers are all lost says how to repeat it, and is stored once", async () => {
    const { rig, mcp, proxy, sessionId } = await scene();
    proxy.fault((request) => isSend(request) && "lose-response");
    const message = "[[say once]]";
    const { errorCode, error, details } = await mcp.fail("send_message", { sessionId, message });
    expect([errorCode, details.mayHaveBeenStored]).toEqual(["server_unreachable", true]);
    expect(error).toContain("idempotencyKey");
    expect(proxy.requests.filter(isSend).length).toBeGreaterThan(1);

    proxy.fault(undefined);
    expect((await ask(mcp, { sessionId }, message, { idempotencyKey: details.idempotencyKey })).reply).toBe("once");
    expect(await promptsIn(rig, sessionId)).toEqual([message]);
  });

  test("a send that never left does not claim that it may have been stored", async () => {
    const { rig, mcp, proxy, sessionId } = await scene();
    proxy.setDown(true);
    await eventually(async () => (await mcp.call("get_session", { sessionId })).stale);
    const { errorCode, details } = await mcp.fail("send_message", { sessionId, message: "hello" });
    expect([errorCode, details?.mayHaveBeenStored]).toEqual(["server_unreachable", undefined]);
    expect(await promptsIn(rig, sessionId)).toEqual([]);
  });

  test("an answer whose acknowledgement is lost is given once, and reported as ours", async () => {
    const world = await scene();
    const asked = await ask(world.mcp, world, "[[bash ls]]");
    world.proxy.deafen();
    const approved = await world.mcp.call("approve_permission", pending(asked));
    expect([approved.approved, approved.answeredElsewhere]).toEqual([[pending(asked).requestId], undefined]);
    expect(world.session.answers).toHaveLength(1);
  });

  test("a session that really died meanwhile is found out afterwards", async () => {
    const { mcp, proxy, session, sessionId } = await scene();
    proxy.setDown(true);
    session.crash();
    await eventually(async () => (await mcp.call("get_session", { sessionId })).stale);
    proxy.setDown(false);
    await eventually(async () => (await mcp.call("get_session", { sessionId })).status === "offline");
    expect((await mcp.fail("send_message", { sessionId, message: "hello" })).errorCode).toBe("session_offline");
  });
});

// Our own clock is off when the other two agree with each other.
describe.skipIf(process.env.HAPPY_TEST_RELAY_URL).each([
  ["the computer's", 0, 5],
  ["the computer's", 0, -5],
  ["the relay's", 5, 0],
  ["the relay's", -5, 0],
  ["our", 5, 5],
  ["our", -5, -5],
])("%s clock is off (relay %d, computer %d minutes)", (_whose, relayAhead, computerAhead) => {
  test("nothing changes", async () => {
    const clocks = { relayClockAheadMs: relayAhead * MINUTES, clockAheadMs: computerAhead * MINUTES };
    const { rig, mcp, computer } = await scene({}, clocks);
    expect((await mcp.call("list_computers")).computers).toMatchObject([{ online: true }]);

    for (const agent of ["claude", "codex", "gemini"]) {
      const session = await start(mcp, computer, "~/project", { agent, initialMessage: "[[say first]]" });
      expect(session.reply).toBe("first");
      const denied = await ask(mcp, session, "[[bash rm a]]");
      await mcp.call("deny_permission", { ...pending(denied), decision: "abort" });
      const approved = await ask(mcp, session, "[[bash ls]]");
      await mcp.call("approve_permission", pending(approved));
      expect((await next(mcp, approved)).reply).toBe("RESULT ran ls");

      const held = ask(mcp, session, `[[hold ${agent}]]`);
      await rig.model.holding(agent);
      await mcp.call("send_message", { sessionId: session.sessionId, message: "[[say queued]]" });
      for (const server of [mcp, await rig.mcp()]) {
        const { status, stalled } = await server.call("get_session", { sessionId: session.sessionId });
        expect([status, stalled]).toEqual(["active", undefined]);
      }
      rig.model.release(agent);
      expect((await held).reply).toBe(`released ${agent}`);
      expect((await ask(mcp, session, "[[say last]]")).reply).toBe("last");
    }

    const cold = await rig.mcp();
    expect((await cold.call("list_computers")).computers).toMatchObject([{ online: true }]);
    expect((await cold.call("list_sessions")).sessions.map(({ status }) => status)).toEqual(Array(4).fill("idle"));
  });
});
