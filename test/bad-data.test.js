// Whatever the relay or a session sends, lists and waits go on working.
import { afterEach, expect, setDefaultTimeout, test } from "bun:test";
import { randomUUID } from "node:crypto";
import { ask } from "./drive.js";
import { MESSAGE_BODIES, mutated, RECORDED_EVENTS } from "./faults/mutations.js";
import { eventually } from "./faults/polling.js";
import { seeded } from "./faults/random.js";
import { openScenes } from "./faults/scenes.js";
import { envelope, exchange } from "./rig/index.js";

setDefaultTimeout(120_000);

const GARBAGE = Buffer.from("not a ciphertext, whichever key is tried on it").toString("base64");

const scene = openScenes(afterEach);

const storeRaw = (rig, sessionId, content) =>
  rig.phone.http("POST", `/v3/sessions/${sessionId}/messages`, { messages: [{ localId: randomUUID(), content }] });

/** Runs `disturb` in the middle of a wait, and checks the wait, a list, and a second server's view. */
async function survives(disturb) {
  const world = await scene();
  const { rig, mcp, sessionId } = world;
  const waiting = ask(mcp, world, "[[hold calm]]");
  await rig.model.holding("calm");
  await disturb(world);
  rig.model.release("calm");

  expect(await waiting).toMatchObject({ outcome: "completed", reply: "released calm" });
  for (const server of [mcp, await rig.mcp()]) {
    const { sessions } = await server.call("list_sessions", { includeStopped: true, includeReply: true, limit: 200 });
    expect(sessions).toContainEqual(expect.objectContaining({ sessionId, status: "idle", reply: "released calm" }));
    for (const session of sessions) await server.call("get_session", { sessionId: session.sessionId });
    await server.call("list_computers");
    await server.call("watch_session", { filter: { tag: "any" }, timeoutSeconds: 0 });
    expect(server.stderr()).toBe("");
  }
  return world;
}

test("sessions and computers that cannot be decrypted", async () => {
  const { mcp } = await survives(async ({ rig }) => {
    for (const dataEncryptionKey of [null, GARBAGE, "AA=="]) {
      await rig.phone.http("POST", "/v1/sessions", { tag: randomUUID(), metadata: GARBAGE, dataEncryptionKey });
      await rig.phone.http("POST", "/v1/machines", { id: randomUUID(), metadata: GARBAGE, dataEncryptionKey });
    }
  });
  expect((await mcp.call("list_sessions")).sessions).toHaveLength(1);
});

test("a message that cannot be decrypted is shown as such", async () => {
  const { mcp, sessionId } = await survives(({ rig, sessionId }) => storeRaw(rig, sessionId, GARBAGE));
  const { messages } = await mcp.call("get_session", { sessionId });
  expect(messages[1]).toMatchObject({ role: "system", text: expect.stringContaining("cannot be decrypted") });
});

test("agent state that cannot be decrypted", () =>
  survives(({ session }) => {
    const write = { sid: session.id, agentState: GARBAGE, expectedVersion: session.agentStateVersion };
    return session.socket.emitWithAck("update-state", write);
  }));

test("a tool call nested 100,000 deep", () =>
  survives(({ rig, session }) => {
    const call = JSON.stringify(envelope({ t: "tool-call-start", call: "deep", name: "Deep", args: "ARGS" }));
    const json = call.replace('"ARGS"', "[".repeat(100_000) + "]".repeat(100_000));
    return storeRaw(rig, session.id, session.cipher.encryptText(json));
  }));

test("a request nested 100,000 deep", () =>
  survives(async ({ computer }) => {
    const { id: sid, cipher, socket, agentStateVersion: expectedVersion } = await computer.session();
    const deep = "[".repeat(100_000) + "]".repeat(100_000);
    const agentState = cipher.encryptText(`{"requests":{"deep":{"tool":"Deep","arguments":{"deep":${deep}}}}}`);
    await socket.emitWithAck("update-state", { sid, agentState, expectedVersion });
  }));

test("a 5 MB tool call", () =>
  survives(({ session }) =>
    session.post(envelope({ t: "tool-call-start", call: "big", name: "Write", args: { text: "x".repeat(5e6) } })),
  ));

test("a 5 MB reply is cut, and can be read on", async () => {
  const { mcp, session, sessionId } = await scene({ flavor: "codex" });
  const reply = Array.from({ length: 500_000 }, (_, line) => String(line).padStart(9)).join("\n");
  session.onPrompt = () => session.post(exchange("", reply).slice(1));
  const done = await ask(mcp, { sessionId }, "say a lot");
  expect(JSON.stringify(done).length).toBeLessThan(12_000);
  const rest = await mcp.call("get_session", { sessionId, cursor: done.more });
  expect(rest.text.length).toBeGreaterThan(0);
  expect(reply).toStartWith(done.reply + rest.text);
  expect(JSON.stringify(await mcp.call("list_sessions", { includeReply: true })).length).toBeLessThan(2_000);
});

test("a session whose history the relay cannot serve spoils neither the list nor the others", async () => {
  const { rig, mcp, proxy, computer, sessionId } = await scene();
  const broken = await computer.session({ history: exchange("hello", "hi") });
  await mcp.call("list_sessions");
  proxy.fault(({ path }) => path.includes(`${broken.id}/messages`) && { status: 500 });
  proxy.setDown(true);
  await broken.post(exchange("missed", "missed").slice(1));
  proxy.setDown(false);

  expect((await ask(mcp, { sessionId }, "[[say fine]]")).reply).toBe("fine");
  await eventually(async () => !(await mcp.call("get_session", { sessionId })).stale);
  const cold = await rig.mcp({ env: { HAPPY_SERVER_URL: proxy.url } });
  for (const server of [mcp, cold]) expect((await server.call("list_sessions")).sessions).toHaveLength(2);
  expect((await cold.fail("get_session", { sessionId: broken.id })).errorCode).toBe("server_unreachable");
});

test.each(["null", "[]", "{}", '{"message":"Sign in to the network"}'])(
  "an answer of %s from something that is not the relay is not taken for an empty account",
  async (json) => {
    const { rig, proxy, sessionId } = await scene({ history: exchange("hello", "hi") });
    const spoilt = new Set();
    proxy.fault(({ method, path }) => {
      const route = method + path.replace(/\?.*/, "");
      if (spoilt.has(route) || /features|updates|auth/.test(route) || (json === "[]" && /machines/.test(route))) return;
      spoilt.add(route);
      return { status: 200, body: json, headers: { "content-type": "application/json" } };
    });
    const cold = await rig.mcp({ env: { HAPPY_SERVER_URL: proxy.url } });
    expect((await cold.call("list_sessions", { includeReply: true })).sessions).toMatchObject([{ reply: "hi" }]);
    expect((await cold.call("list_computers")).computers).toHaveLength(1);
    expect((await ask(cold, { sessionId }, "[[say stored]]")).reply).toBe("stored");
  },
);

test("events of kinds that do not exist yet, and frames that are not events", () =>
  survives(({ proxy, sessionId: sid }) => {
    const events = [
      ["update", { body: { t: "teleport-session", sid } }],
      ["ephemeral", { type: "mood", id: sid }],
      ["weather", 1, 2],
      ["update", null],
      ["update", { body: { t: "new-session" } }],
      ["update", { body: { t: "new-machine" } }],
      ["update", { body: { t: "update-session", id: sid, metadata: 7, agentState: {} } }],
      ...[null, { seq: "one" }, { seq: 1e300 }, { seq: 1.5 }].map((message) => [
        "update",
        { body: { t: "new-message", sid, message } },
      ]),
    ];
    const frames = ["", "4", "42", "42{", "43[]", "4399999[1]", "451-[]", "6", "<html>"];
    for (const text of [...frames, ...events.map((event) => `42${JSON.stringify(event)}`)]) proxy.inject(text);
  }));

test.each([1, 2, 3])("damaged copies of recorded frames (seed %d)", (seed) =>
  survives(({ proxy }) => {
    const random = seeded(seed);
    for (let count = 0; count < 500; count++) {
      proxy.inject(`42${JSON.stringify(mutated(random.pick(RECORDED_EVENTS), random))}`);
    }
  }),
);

test.each([1, 2, 3])("other sessions with damaged metadata, state and messages (seed %d)", (seed) =>
  survives(async ({ computer }) => {
    const random = seeded(seed);
    const notes = { tag: "t", restartSeq: 1, replayedSeq: 1, run: { parentId: "p" }, worktree: {}, tmux: "t" };
    const request = { tool: "AskUserQuestion", arguments: { questions: [{ options: [{}] }] }, createdAt: 1 };
    const state = { requests: { a: request }, completedRequests: { b: { status: "denied" } }, controlledByUser: true };
    const sessions = await computer.seed(30, () => ({
      live: true,
      agentState: mutated(state, random) ?? {},
      history: Array.from({ length: 20 }, () => mutated(random.pick(MESSAGE_BODIES), random) ?? {}),
    }));
    for (const session of sessions) {
      await session.setMetadata((metadata) => ({
        ...mutated({ ...metadata, summary: { text: "title" } }, random),
        happyMcp: mutated(notes, random),
      }));
    }
  }),
);
