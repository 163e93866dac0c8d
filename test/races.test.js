// Others act on the account at the same moment as we do.
import { afterEach, describe, expect, setDefaultTimeout, test } from "bun:test";
import { ask, next, pending } from "./drive.js";
import { eventually } from "./faults/polling.js";
import { seeded } from "./faults/random.js";
import { openScenes, promptsIn } from "./faults/scenes.js";
import { agentEvent, exchange } from "./rig/index.js";

setDefaultTimeout(120_000);

const scene = openScenes(afterEach);
const failureIn = ({ isError, content }) => (isError ? JSON.parse(content[0].text) : undefined);

describe("the phone and the assistant answer one request", () => {
  /** The phone's answer reaches the agent just before ours does. */
  async function overtaken(prompt, phoneAnswer, tool, input) {
    const world = await scene();
    const asked = await ask(world.mcp, world, prompt);
    const { requestId: id } = pending(asked);
    world.proxy.setPaused(true);
    await world.rig.phone.rpc(world.sessionId, "permission", { id, ...phoneAnswer });
    const ours = world.mcp.result(tool, { ...pending(asked), ...input });
    await world.mcp.call("list_computers");
    world.proxy.setPaused(false);
    return { ...world, asked, result: await ours };
  }
  const LOST = ["conflict", "permission_request_not_found"];

  test.each([
    ["approve_permission", false, "denied"],
    ["deny_permission", true, "approved"],
  ])("%s after the opposite answer fails, and says which stands", async (tool, approved, answered) => {
    const { errorCode, details } = failureIn((await overtaken("[[bash ls]]", { approved }, tool)).result);
    expect(LOST).toContain(errorCode);
    expect(details.answered).toBe(answered);
  });

  test("an approval after the phone's does not claim to have set the mode", async () => {
    const input = { mode: "acceptEdits" };
    const { rig, sessionId, result } = await overtaken("[[bash ls]]", { approved: true }, "approve_permission", input);
    expect(result.isError || result.structuredContent.answeredElsewhere).toBe(true);
    expect((await rig.phone.session(sessionId)).metadata.permissionMode).toBeUndefined();
  });

  test("answers after the phone's are not reported as delivered", async () => {
    const theirs = { approved: true, updatedInput: { answers: { "Which database should we use?": "Postgres" } } };
    const answers = { Database: "SQLite", Checks: "Lint" };
    const { mcp, asked, result } = await overtaken("[[ask]]", theirs, "answer_question", { answers });
    expect(LOST).toContain(failureIn(result).errorCode);
    expect((await next(mcp, asked)).reply).toContain("Postgres");
  });

  test.each(["claude", "codex"])("in a free race on %s, what we report is what happened", async (flavor) => {
    const { rig, mcp, sessionId } = await scene({ flavor });
    const random = seeded(flavor);
    for (let round = 0; round < 15; round++) {
      const asked = await ask(mcp, { sessionId }, `[[bash touch ${round}]]`);
      const refusal = { id: pending(asked).requestId, approved: false, decision: "denied" };
      const [ours] = await Promise.all([
        mcp.result("approve_permission", pending(asked)),
        Bun.sleep(random.below(6)).then(() => rig.phone.rpc(sessionId, "permission", refusal)),
      ]);
      expect((await next(mcp, asked)).reply === `RESULT ran touch ${round}`).toBe(!ours.isError);
    }
  });
});

describe("many other requests are settled straight after ours", () => {
  async function crowded() {
    const world = await scene();
    const request = pending(await ask(world.mcp, world, "[[bash ls]]"));
    const others = Object.fromEntries(Array.from({ length: 50 }, (_, n) => [`other-${n}`, { status: "canceled" }]));
    world.session.handle("permission", ({ id, reason }) =>
      world.session.setState(() => ({ completedRequests: { [id]: { status: "approved", reason }, ...others } })),
    );
    return { ...world, request };
  }

  test("our approval is still confirmed, and a later denial is told of it", async () => {
    const { mcp, request } = await crowded();
    expect((await mcp.call("approve_permission", request)).answeredElsewhere).toBeUndefined();
    expect((await mcp.fail("deny_permission", request)).details.answered).toBe("approved");
  });

  test("if the relay will not show its record, the outcome is unknown", async () => {
    const { mcp, proxy, request } = await crowded();
    proxy.fault(({ path }) => path.startsWith("/v2/sessions?") && { status: 400, body: { error: "no" } });
    expect((await mcp.fail("approve_permission", request)).errorCode).toBe("outcome_unknown");
  });
});

test("two servers rename and tag one session at once, and no write undoes another", async () => {
  const { rig, mcp, session, sessionId } = await scene();
  const servers = [mcp, await rig.mcp()];
  for (let round = 0; round < 10; round++) {
    const titles = [`left ${round}`, `right ${round}`];
    await Promise.all([
      ...servers.map((server, index) => server.act("session.title.set", { sessionId, title: titles[index] })),
      servers[round % 2].act("session.tag.set", { sessionId, tag: `tag-${round}` }),
      session.setMetadata((metadata) => ({ ...metadata, agentsOwn: round })),
    ]);
    const { summary, happyMcp, agentsOwn } = (await rig.phone.session(sessionId)).metadata;
    expect(titles).toContain(summary.text);
    expect([happyMcp.tag, agentsOwn]).toEqual([`tag-${round}`, round]);
    for (const server of servers) {
      await eventually(async () => (await server.call("get_session", { sessionId })).title === summary.text);
    }
  }
});

describe("a session is resumed straight after it was stopped", () => {
  test("before Happy has stored the id of its conversation", async () => {
    const { mcp, session, sessionId } = await scene({ metadata: { claudeSessionId: undefined } });
    await ask(mcp, { sessionId }, "[[say first]]");
    const stopped = mcp.call("stop_session", { sessionId });
    await Bun.sleep(300);
    expect(session.isLive).toBe(true);
    await session.setMetadata((metadata) => ({ ...metadata, claudeSessionId: "late" }));
    await stopped;
    expect((await ask(mcp, { sessionId }, "[[say second]]", { resume: true })).reply).toBe("second");
  });

  test("while the old Codex still holds the conversation", async () => {
    const { mcp, session, sessionId } = await scene({ flavor: "codex" });
    await mcp.call("stop_session", { sessionId });
    session.failingResumes = 2;
    expect((await ask(mcp, { sessionId }, "[[say heard]]", { resume: true })).reply).toBe("heard");
    expect(session.prompts).toEqual(["[[say heard]]"]);
  });

  test("and never gets its conversation back, so no message is stored", async () => {
    const { rig, mcp, session, sessionId } = await scene({ flavor: "codex" });
    await mcp.call("stop_session", { sessionId });
    session.failingResumes = Infinity;
    const failure = await mcp.fail("send_message", { sessionId, message: "Unheard", resume: true });
    expect(failure).toMatchObject({ errorCode: "action_failed", error: expect.stringContaining("exits as soon as") });
    expect(await rig.phone.messages(sessionId)).toEqual([]);
  });
});

test("sends that overlap are stored in the order of their calls", async () => {
  const { rig, mcp, proxy, sessionId } = await scene();
  const random = seeded("overlap");
  proxy.fault(() => random.pick([{ delayMs: 30 }, { status: 500 }, undefined, undefined]));
  const messages = Array.from({ length: 20 }, (_, index) => `message ${index}`);
  await Promise.all(messages.map((message) => mcp.call("send_message", { sessionId, message })));
  expect(await promptsIn(rig, sessionId)).toEqual(messages);
});

describe("a session is deleted", () => {
  test.each(["online", "cut off"])("mid-wait while we are %s, and every wait ends", async (link) => {
    const { rig, mcp, proxy, sessionId } = await scene();
    const sending = mcp.fail("send_message", { sessionId, message: "[[hold doomed]]", wait: true });
    await rig.model.holding("doomed");
    const { cursor } = await eventually(async () => {
      const page = await mcp.act("transcript.follow", { sessionId });
      return page.messages.length > 0 && page;
    });
    const following = mcp.act("transcript.follow", { sessionId, cursor });
    const watching = mcp.call("watch_session", { sessionIds: [sessionId] });
    await mcp.call("get_session", { sessionId });

    proxy.setDown(link === "cut off");
    await rig.phone.deleteSession(sessionId);
    proxy.setDown(false);
    expect((await sending).errorCode).toBe("session_not_found");
    expect(await watching).toMatchObject({ timedOut: false, sessions: [{ status: "stopped", deleted: true }] });
    expect((await following).status).toBe("stopped");
    expect((await mcp.call("list_sessions")).sessions).toEqual([]);
  });

  test("between a list and the read of its history, and the list still works", async () => {
    const { rig, proxy, computer, sessionId } = await scene();
    const doomed = await computer.session({ history: exchange("hello", "hi") });
    proxy.fault(async ({ path }) => {
      if (path.includes(`${doomed.id}/messages`)) await rig.phone.deleteSession(doomed.id).catch(() => {});
    });
    const cold = await rig.mcp({ env: { HAPPY_SERVER_URL: proxy.url } });
    expect((await cold.call("list_sessions")).sessions).toMatchObject([{ sessionId }]);
  });

  test("while the relay's list that still has it is on its way, and it does not come back", async () => {
    const { rig, mcp, proxy, sessionId } = await scene();
    const outdated = await rig.phone.http("GET", "/v2/sessions/active");
    const deleted = Promise.withResolvers();
    proxy.fault(async ({ path }) => {
      if (!path.startsWith("/v2/sessions/active")) return;
      await rig.phone.deleteSession(sessionId);
      await eventually(async () => (await mcp.result("get_session", { sessionId })).isError);
      deleted.resolve();
      return { status: 200, body: outdated };
    });
    proxy.cut();
    await deleted.promise;
    await eventually(async () => !(await mcp.call("list_computers")).stale);
    expect((await mcp.call("list_sessions")).sessions).toEqual([]);
  });
});

describe("messages", () => {
  const notice = (message) => agentEvent({ type: "message", message });
  const texts = async (mcp, sessionId) =>
    (await mcp.call("get_session", { sessionId, lastN: 100 })).messages?.map(({ text }) => text) ?? [];

  test.each([1, 2, 3])(
    "that arrive shuffled, doubled or not at all are shown once, in order (seed %d)",
    async (seed) => {
      const { rig, mcp, proxy, session, sessionId } = await scene();
      const random = seeded(seed);
      const written = Array.from({ length: 40 }, (_, index) => `line ${index}`);
      proxy.deafen({ socketsOnly: true });
      await session.post(written.map(notice));
      const { messages: rows } = await rig.phone.http("GET", `/v3/sessions/${sessionId}/messages`);
      const delivered = [
        ...rows.filter(() => random.chance(0.7)),
        ...rows.filter(() => random.chance(0.3)),
        rows.at(-1),
      ];
      for (const message of random.shuffled(delivered)) {
        proxy.inject(`42${JSON.stringify(["update", { body: { t: "new-message", sid: sessionId, message } }])}`);
      }
      await eventually(async () => (await texts(mcp, sessionId)).includes(written.at(-1)));
      expect(await texts(mcp, sessionId)).toEqual(written);
    },
  );

  test("with a hole in their numbers hold up no wait", async () => {
    const { rig, mcp, session, sessionId } = await scene();
    const waiting = ask(mcp, { sessionId }, "[[hold hole]]");
    await rig.model.holding("hole");
    // The relay spends a number on a repeated localId.
    const repeated = { sid: sessionId, localId: "twice", message: session.cipher.encrypt(notice("once")) };
    for (const _ of [1, 2, 3]) session.socket.emit("message", repeated);
    await eventually(async () => (await rig.phone.session(sessionId)).seq > 3);
    rig.model.release("hole");

    expect((await waiting).reply).toBe("released hole");
    expect((await rig.phone.messages(sessionId)).some(({ seq }, index) => seq !== index + 1)).toBe(true);
    expect(await texts(await rig.mcp(), sessionId)).toEqual(["[[hold hole]]", "once", "released hole"]);
  });
});
