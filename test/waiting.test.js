// Waits, cursors and bulk actions, on simulated agents that can be slow, silent or many.
import { afterAll, beforeAll, describe, expect, setDefaultTimeout, test } from "bun:test";
import { ask, next, pending, refusal, start } from "./drive.js";
import { envelope, exchange, startRig } from "./rig/index.js";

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

const session = async (options) => {
  const agent = await computer.session(options);
  return Object.assign(agent, { sessionId: agent.id });
};
const send = ({ sessionId }, message, input) => mcp.call("send_message", { sessionId, message, ...input });
const watch = (input, options) => mcp.call("watch_session", input, options);

describe("a wait", () => {
  test("does not call an agent idle that starts five seconds late", async () => {
    const slow = await session({ history: exchange("earlier", "old reply"), startDelayMs: 5_000 });
    expect(await send(slow, "[[say new reply]]")).toMatchObject({ status: "active", delivery: "sent" });
    expect((await mcp.call("get_session", { sessionId: slow.id })).reply).toBeUndefined();
    const another = await rig.mcp();
    const results = await Promise.all([mcp, another].map((server) => next(server, slow)));
    expect(results.map(({ reply }) => reply)).toEqual(["new reply", "new reply"]);
  });

  test("returns a turn that ended before we looked, and only once", async () => {
    const done = await session({ history: exchange("question", "answer") });
    const first = await next(mcp, done);
    expect(first).toMatchObject({ status: "idle", outcome: "completed", reply: "answer" });
    const again = await watch({ cursor: first.cursor, timeoutSeconds: 0.2 });
    expect(again).toMatchObject({ timedOut: true, sessions: [{ sessionId: done.id, status: "idle" }] });
    expect(again.sessions[0].reply).toBeUndefined();
  });

  test("is woken by a request once, and still shows it afterwards", async () => {
    const asking = await session();
    const asked = await ask(mcp, asking, "[[bash rm -rf build]]");
    const again = await watch({ sessionIds: [asking.id], cursor: asked.cursor, timeoutSeconds: 0.2 });
    expect(again.timedOut).toBe(true);
    expect(pending(again.sessions[0])).toEqual(pending(asked));
    expect((await mcp.call("list_sessions")).sessions[0].sessionId).toBe(asking.id);
    await mcp.call("stop_session", { sessionId: asking.id });
  });

  test("flags an agent that never starts, or has long been silent, as stalled", async () => {
    const impatient = await rig.mcp({ env: { HAPPY_MCP_STALL_SECONDS: "1" } });
    const mute = await session({ onPrompt: () => {} });
    const sent = await impatient.call("send_message", { sessionId: mute.id, message: "hello?" });
    const stalled = await next(impatient, sent);
    expect(stalled).toMatchObject({ status: "active", stalled: true, silentSeconds: expect.any(Number) });
    expect((await impatient.call("watch_session", { cursor: stalled.cursor, timeoutSeconds: 1.5 })).timedOut).toBe(
      true,
    );
    await mute.end();
  });

  test("reports progress, and ends when it is cancelled", async () => {
    const busy = await session();
    const sent = await send(busy, "[[hold progress]]");
    const cancel = new AbortController();
    const progress = [];
    const onprogress = (notice) => cancel.abort(progress.push(notice));
    await expect(watch({ cursor: sent.cursor }, { signal: cancel.signal, onprogress })).rejects.toThrow();
    expect(progress[0].progress).toBeGreaterThan(0);
    rig.model.release("progress");
    expect((await next(mcp, sent)).reply).toBe("released progress");
  });

  test("can be taken up again by repeating the send with its key", async () => {
    const busy = await session();
    const input = { idempotencyKey: "k1", timeoutSeconds: 0.1 };
    expect((await ask(mcp, busy, "[[hold repeat]]", input)).timedOut).toBe(true);
    await rig.model.holding("repeat");
    expect((await ask(mcp, busy, "[[hold repeat]]", { ...input, interrupt: true })).timedOut).toBe(true);
    rig.model.release("repeat");
    expect((await ask(await rig.mcp(), busy, "[[hold repeat]]", { idempotencyKey: "k1" })).reply).toBe(
      "released repeat",
    );
    expect(busy.prompts).toHaveLength(1);
  });

  test("cuts a long reply, and the rest can be read to the last character", async () => {
    const whole = "🙂 line\n".repeat(5_000).trim();
    const talker = await session({ history: exchange("talk", whole) });
    let { reply, more } = await next(mcp, talker);
    expect(reply.length).toBeLessThanOrEqual(8_000);
    while (more) {
      const rest = await mcp.call("get_session", { sessionId: talker.id, cursor: more });
      [reply, more] = [reply + rest.text, rest.more];
    }
    expect(reply).toBe(whole);
  });

  test("keeps hold of its turn through a thousand tool calls", async () => {
    const call = (index) => [
      envelope({ t: "tool-call-start", call: `c${index}`, name: "Read", args: {} }),
      envelope({ t: "tool-call-end", call: `c${index}` }),
    ];
    const worker = await session({
      async onPrompt(_, self) {
        await self.setThinking(true);
        for (let batch = 0; batch < 25; batch++)
          await self.post(Array.from({ length: 50 }, (_, index) => call(batch * 50 + index)).flat());
        await self.post(envelope({ t: "text", text: "at last" }), envelope({ t: "turn-end", status: "completed" }));
        await self.setThinking(false);
      },
    });
    expect((await ask(mcp, worker, "work hard")).reply).toBe("at last");
  });
});

describe("a watch over many", () => {
  test("a loop with its cursor sees every turn and request exactly once, also of sessions that join or stop", async () => {
    const flavors = ["claude", "codex", "gemini"];
    const tagged = (index) => session({ flavor: flavors[index % 3], metadata: { happyMcp: { tag: "loop" } } });
    const workers = await Promise.all([0, 1, 2, 3, 4].map(tagged));
    const filter = { tag: "loop" };
    let { cursor } = await watch({ filter, timeoutSeconds: 0 });
    workers.push(await tagged(5));

    const driver = await rig.mcp();
    const work = workers.map(async (worker, index) => {
      for (let turn = 0; turn < 8; turn++) {
        const result = await ask(
          driver,
          worker,
          turn % 4 === 1 ? `[[bash job ${index}.${turn}]]` : `[[say job ${index}.${turn}]]`,
        );
        if (result.pendingPermissions) await next(driver, result);
      }
      await driver.call("stop_session", { sessionId: worker.id });
    });

    const [replies, requests, stopped] = [[], [], []];
    while (stopped.length < workers.length) {
      const result = await watch({ filter, cursor });
      expect(result.timedOut).toBe(false);
      for (const seen of result.sessions) {
        replies.push(...[...(seen.earlierTurns ?? []), seen].flatMap(({ reply }) => reply?.match(/job [\d.]+/) ?? []));
        if (seen.pendingPermissions) requests.push(...(await mcp.call("approve_permission", pending(seen))).approved);
        if (seen.status === "stopped") stopped.push(seen.sessionId);
      }
      cursor = result.cursor;
    }
    await Promise.all(work);
    expect([replies.length, new Set(replies).size]).toEqual([48, 48]);
    expect([requests.length, new Set(requests).size, new Set(stopped).size]).toEqual([12, 12, 6]);
  });

  test("until all waits for the last, and the tracked set stands in for ids", async () => {
    const [quick, slow] = await Promise.all([session(), session()]);
    await mcp.act("session.target.tracked.set", { sessionIds: [quick.id, slow.id] });
    await Promise.all([ask(mcp, quick, "[[say quick]]"), send(slow, "[[hold all]]")]);
    expect(await watch({})).toMatchObject({ timedOut: false, working: 1 });
    expect((await watch({ until: "all", timeoutSeconds: 0.2 })).timedOut).toBe(true);
    const all = watch({ until: "all" });
    rig.model.release("all");
    expect((await all).sessions.map(({ reply }) => reply)).toEqual(["quick", "released all"]);

    const { cursor } = await send(await session(), "[[say untracked]]");
    expect((await watch({ cursor })).sessions.map(({ reply }) => reply)).toEqual(["untracked"]);
  });
});

describe("acting on many", () => {
  test("previews, then gives a result for each session", async () => {
    const options = { metadata: { happyMcp: { tag: "bulk" } } };
    const [busy, idle, typing] = await Promise.all([
      session(options),
      session(options),
      session({ ...options, agentState: { controlledByUser: true } }),
    ]);
    await typing.setThinking(true);
    await send(busy, "[[hold bulk]]");
    await rig.model.holding("bulk");
    const outcomes = ({ sessions }, field) =>
      [busy, idle, typing].map(({ id }) => sessions.find((s) => s.sessionId === id)?.[field]);

    const input = { tag: "bulk", message: "[[say all]]" };
    expect(outcomes(await mcp.act("sessions.send", input), "status")).toEqual(["active", "idle", "active"]);
    expect(idle.received).toEqual([]);
    const sent = await mcp.act("sessions.send", { ...input, confirm: true });
    expect(outcomes(sent, "errorCode")).toEqual([undefined, undefined, "session_in_terminal"]);
    expect(outcomes(sent, "delivery")[0]).toBe("queued");
    await next(mcp, idle);

    const interrupted = await mcp.act("sessions.interrupt", { sessionIds: [busy.id, idle.id], confirm: true });
    expect(outcomes(interrupted, "interrupted")).toEqual([true, false, undefined]);
    expect((await mcp.act("sessions.stop", { tag: "bulk", filter: { idleSeconds: 3_600 } })).sessions).toEqual([]);
    const stopped = await mcp.act("sessions.stop", { tag: "bulk", filter: { idleSeconds: 0 }, confirm: true });
    expect(outcomes(stopped, "stopped").slice(1)).toEqual([true, undefined]);
    expect(await refusal(mcp, "sessions.stop", { confirm: true })).toBe("invalid_arguments");
  });
});

describe("sending", () => {
  test("a session that works in a terminal needs takeOver, and an idle one is taken over", async () => {
    const local = await session({ agentState: { controlledByUser: true } });
    await local.post(
      envelope({ t: "text", text: "typed" }, { role: "user" }),
      envelope({ t: "tool-call-start", call: "c", name: "Bash", args: {} }),
    );
    expect(await (await rig.mcp()).call("get_session", { sessionId: local.id })).toMatchObject({
      status: "active",
      controlledBy: "terminal",
    });
    expect((await mcp.fail("send_message", { sessionId: local.id, message: "hi" })).errorCode).toBe(
      "session_in_terminal",
    );
    expect(local.received).toEqual([]);
    expect((await send(local, "hi", { takeOver: true })).tookOver).toBe(true);

    const resting = await session({ agentState: { controlledByUser: true } });
    expect(await ask(mcp, resting, "[[say mine]]")).toMatchObject({ tookOver: true, reply: "mine" });
  });

  test("text is sent as it is, with no mode unless one was chosen, and modes in the agent's own words", async () => {
    const [claude, codex, gemini] = await Promise.all(
      ["claude", "codex", "gemini"].map((flavor) => session({ flavor })),
    );
    await ask(mcp, claude, "/review  now\r\n");
    expect(claude.received[0].content.text).toBe("/review  now\r\n");
    expect(claude.received[0].meta.permissionMode).toBeUndefined();

    for (const [agent, asked, sent] of [
      [claude, "safe-yolo", "acceptEdits"],
      [claude, "Workspace Write", "acceptEdits"],
      [codex, "bypassPermissions", "yolo"],
      [codex, "plan", "read-only"],
      [gemini, "acceptEdits", "safe-yolo"],
    ]) {
      await ask(mcp, agent, "first", { meta: { permissionMode: asked } });
      await ask(mcp, agent, "later");
      expect(agent.received.slice(-2).map(({ meta }) => meta.permissionMode)).toEqual([sent, sent]);
    }
  });

  test("a mode that another client chose and we do not know is neither sent nor taken for a loose one", async () => {
    const claude = await session({ metadata: { permissionMode: "dontAsk" } });
    await ask(mcp, claude, "first");
    await ask(mcp, claude, "second", { meta: { permissionMode: "yolo", once: true } });
    await ask(mcp, claude, "third");
    expect(claude.received.map(({ meta }) => meta.permissionMode)).toEqual([
      undefined,
      "bypassPermissions",
      "safe-yolo",
    ]);
  });

  test("what an agent cannot honour is refused", async () => {
    const [gemini, codex, boxed] = await Promise.all(
      [{ flavor: "gemini" }, { flavor: "codex" }, { metadata: { sandbox: { enabled: true } } }].map(session),
    );
    for (const [agent, meta] of [
      [gemini, { permissionMode: "read-only" }],
      [codex, { disallowedTools: ["Bash"] }],
      [boxed, { permissionMode: "default" }],
    ]) {
      expect((await mcp.fail("send_message", { sessionId: agent.id, message: "hi", meta })).errorCode).toBe(
        "unsupported",
      );
      expect(agent.received).toEqual([]);
    }
  });

  test("a stricter message is not queued where it would run in a looser mode", async () => {
    const claude = await session();
    await send(claude, "[[hold loose]]", { meta: { permissionMode: "yolo" } });
    await rig.model.holding("loose");
    await send(claude, "queued in yolo");
    expect(
      await refusal(mcp, "session.message.send", {
        sessionId: claude.id,
        message: "careful",
        meta: { permissionMode: "default" },
      }),
    ).toBe("conflict");
    rig.model.release("loose");
  });

  test("an ambiguous name fails with candidates", async () => {
    const twins = await Promise.all([session({ title: "twin" }), session({ title: "twin" })]);
    const { errorCode, details } = await mcp.fail("send_message", { sessionId: "twin", message: "hi" });
    expect(errorCode).toBe("session_id_ambiguous");
    expect(details.candidates.map(({ sessionId }) => sessionId).sort()).toEqual(twins.map(({ id }) => id).sort());
  });
});

describe("starting", () => {
  test.each(["claude", "gemini"])(
    "a %s that arrives after the daemon gave up is adopted, not doubled",
    async (agent) => {
      const late = Promise.withResolvers();
      const slow = await rig.simulatedComputer({
        host: `slow-${agent}`,
        onSpawn({ directory, forkedFromMessageId }) {
          late.resolve({ flavor: agent, path: directory, metadata: agent === "claude" && { forkedFromMessageId } });
          return { error: "Session webhook timeout for PID 7" };
        },
      });
      const input = { agent, initialMessage: "[[say made it]]", idempotencyKey: agent };
      const starting = start(mcp, slow, "/work", input);
      const arrived = await slow.session(await late.promise);
      expect(await starting).toMatchObject({ sessionId: arrived.id, reply: "made it" });
      expect((await start(await rig.mcp(), slow, "/work", input)).sessionId).toBe(arrived.id);
      expect([slow.spawns.length, arrived.prompts.length]).toEqual([1, 1]);
    },
  );

  test("a key whose start failed can be used again, but not for another place", async () => {
    const results = [{ error: "Session process 9 exited before connecting." }];
    const flaky = await rig.simulatedComputer({ host: "flaky", onSpawn: () => results.pop() });
    const input = { computer: "flaky", projectPath: "/work", idempotencyKey: "again" };
    expect((await mcp.fail("start_session", input)).details.reason).toContain("exited");
    expect((await start(mcp, flaky, "/work", input)).created).toBe(true);
    expect((await mcp.fail("start_session", { ...input, projectPath: "/other" })).errorCode).toBe("conflict");
  });

  test("a daemon that is online but takes no call is named as the thing to restart", async () => {
    const deaf = await rig.simulatedComputer({ host: "deaf" });
    deaf.socket.emit("rpc-unregister", { method: `${deaf.id}:spawn-happy-session` });
    await deaf.settled();
    const { errorCode, error } = await mcp.fail("start_session", { computer: "deaf", projectPath: "/work" });
    expect([errorCode, deaf.spawns]).toEqual(["unsupported", []]);
    expect(error).toMatch(/nothing was done.*happy daemon start/);
  });

  test("an offline computer is named at once", async () => {
    await rig.simulatedComputer({ host: "asleep", online: false });
    expect((await mcp.fail("start_session", { computer: "ASLEEP.local", projectPath: "/work" })).errorCode).toBe(
      "computer_offline",
    );
  });
});
