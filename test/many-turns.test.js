// With an instant model, a quarter of Claude's turns have a missing or early end marker. None may give a wrong reply.
import { afterAll, beforeAll, expect, setDefaultTimeout, test } from "bun:test";
import { ask, start } from "./drive.js";
import { startRig } from "./rig/index.js";

setDefaultTimeout(600_000);

let rig;
beforeAll(async () => {
  rig = await startRig();
});
afterAll(() => rig.close());

/** Plain replies, and replies that follow a first text and a tool call. */
const promptFor = (index) => (index % 2 ? `[[say reply ${index}.]]` : `[[bash echo reply ${index}.]]`);

async function session(agent, roundTripMs) {
  const env = { HAPPY_SERVER_URL: (await rig.proxy({ roundTripMs })).url };
  const computer = await rig.computer({ env });
  const mcp = await rig.mcp({ env });
  return { mcp, started: await start(mcp, computer, computer.project(), { agent, permissionMode: "yolo" }) };
}

test.each([
  ["claude", 200, 0],
  ["claude", 60, 50],
  ["codex", 60, 0],
])(
  "%s: %d turns at a round trip of %d ms each get their own reply, and a watcher sees each once",
  async (agent, count, roundTripMs) => {
    const { mcp, started } = await session(agent, roundTripMs);
    const sessionIds = [started.sessionId];
    const watcher = await rig.mcp();
    let { cursor } = await watcher.call("watch_session", { sessionIds });

    const replies = [];
    for (let index = 0; index < count; index++) {
      const { outcome, reply } = await ask(mcp, started, promptFor(index));
      expect([outcome, reply]).toEqual(["completed", expect.stringContaining(`reply ${index}.`)]);
      replies.push(reply);
    }
    const watched = [];
    while (watched.length < count) {
      const result = await watcher.call("watch_session", { sessionIds, cursor });
      const [{ earlierTurns = [], reply }] = result.sessions;
      expect(result.timedOut).toBe(false);
      watched.push(...earlierTurns.map((turn) => turn.reply), ...(reply ? [reply] : []));
      cursor = result.cursor;
    }
    expect(watched).toEqual(replies);
  },
);

test.each(["claude", "codex"])(
  "%s: a message that is queued behind a turn gets the next turn's reply",
  async (agent) => {
    const { mcp, started } = await session(agent, 0);
    for (let index = 0; index < 30; index++) {
      const gate = `${agent}-${index}`;
      const first = ask(mcp, started, `[[hold ${gate}]]`);
      await rig.model.holding(gate);
      const from = rig.phone.events.length;
      const second = ask(mcp, started, promptFor(index));
      await rig.phone.until((event) => JSON.stringify(event).includes(`reply ${index}.`), { from });
      rig.model.release(gate);
      expect([(await first).reply, (await second).reply]).toEqual([
        `released ${gate}`,
        expect.stringContaining(`reply ${index}.`),
      ]);
    }
  },
);
