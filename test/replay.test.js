// Replays what real agents sent through the session state, whole and then with events lost and out of order.
import { describe, expect, setDefaultTimeout, test } from "bun:test";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { agentNamed } from "../src/agents";
import { readAgentState } from "../src/session-requests";
import { SessionState } from "../src/session-state";
import { outcomeOf } from "../src/session-turns";
import { readEntries } from "../src/transcript";

setDefaultTimeout(120_000);

const FOLDER = join(import.meta.dirname, "recordings/traces");
const RAN = "completed: RESULT (Bash completed";

/** For each scene, how each of its prompts must end: `outcome: start of the reply`. */
const SCENES = {
  "01": ["completed: hello"],
  "02": [RAN],
  "03": ["denied: "],
  "04": ["completed: again"],
  "05": ["completed: RESULT Your questions have been answered"],
  "06": ["completed: RESULT The user did not answer"],
  "07": ["completed: RESULT The user did not answer"],
  "08": [],
  "09": [RAN, RAN, RAN],
  10: ["completed: slept 3", "completed: three", "completed: three"],
  11: ["interrupted: "],
  12: ["interrupted: "],
  13: ["failed: API Error: 400"],
  14: ["completed: Context was reset"],
  15: ["completed: RESULT User has approved", "completed: RESULT File created"],
  16: ["denied: "],
  17: ["completed: model ", "completed: model "],
  18: ["completed: model ", RAN],
  19: [RAN],
  20: ["completed: RESULT [Subagent hand-back]"],
  21: [],
  22: ["completed: forked"],
  23: [],
  24: ["interrupted: ", "completed: sent later"],
  25: ["interrupted: "],
  26: [],
  27: [RAN, "interrupted: ", RAN],
  28: ["completed: remember the walrus", RAN],
  30: ["completed: hello"],
  31: ["completed: RESULT Chunk ID"],
  32: ["completed: RESULT exec_command failed"],
  33: ["denied: "],
  34: ["completed: 3", "completed: three", "completed: three"],
  35: ["interrupted: "],
};

/** Every scene as `{ms, ...}` events on one clock, by session, since a scene can continue an earlier one. */
function readSessions() {
  const sessions = new Map();
  let sceneStart = 0;
  for (const file of readdirSync(FOLDER).sort()) {
    const lines = readFileSync(join(FOLDER, file), "utf8").trim().split("\n").map(JSON.parse);
    const scene = file.slice(0, 2);
    for (const { ms, what, data } of lines) {
      const body = what === "update" ? data.body : data;
      const id = body?.sid ?? body?.sessionId ?? body?.id;
      if ((what !== "update" && what !== "ephemeral") || !id) continue;
      if (!sessions.has(id)) sessions.set(id, { agent: agentNamed(scene < "30" ? "claude" : "codex"), events: [] });
      sessions.get(id).events.push({ ...body, scene, ms: sceneStart + ms });
    }
    sceneStart += lines.at(-1).ms + 20_000;
  }
  return [...sessions.values()];
}

/** Adds the heartbeats that went on between the scenes, which is what lets a turn without markers settle. */
function withRestingBeats(events) {
  return events.flatMap((event, index) => {
    const last = events.findLast((other, at) => at <= index && other.type === "activity");
    if (events[index + 1]?.scene === event.scene || !last?.active) return [event];
    const beat = (after) => ({ ...last, ms: event.ms + after, activeAt: last.activeAt + event.ms - last.ms + after });
    return [event, ...[2_000, 4_000, 6_000, 12_000].map(beat)];
  });
}

/** Plays one session, and notes for each prompt the first ending that a waiting caller would have been given. */
function play({ agent, events }) {
  const state = new SessionState();
  const facts = { agent, entries: [], agentState: readAgentState(), restartSeq: 0, current: true };
  const prompts = [];
  const look = (now) => {
    const seen = state.at(now, facts);
    for (const prompt of prompts.filter(({ ending }) => !ending)) {
      const turn = seen.turns.find((candidate) => candidate.prompts.includes(prompt.entry));
      const outcome = turn && outcomeOf(turn);
      if (turn) prompt.ending = `${outcome}: ${(outcome !== "interrupted" && turn.reply?.text) || ""}`;
      else if (seen.status === "idle") prompt.ending = "reported idle while the turn was owed";
    }
    return seen;
  };

  let seen = look(0);
  for (const event of events) {
    while (seen.expiresAt <= event.ms) seen = look(seen.expiresAt);
    if (event.type === "activity" && event.active) state.beat(event.thinking, event.activeAt, event.ms);
    if (event.type === "activity" && !event.active) state.stopped(facts.entries.at(-1)?.seq ?? 0);
    if (event.kind === "done") state.queueEmptied(event.ms);
    if (event.agentState?.value) {
      facts.agentState = readAgentState(event.agentState.value);
      state.responded(event.ms);
    }
    if (event.message) {
      const { content, seq, createdAt } = event.message;
      for (const entry of readEntries(content, { seq, storedAt: createdAt, seenAt: event.ms })) {
        if (entry.kind === "prompt") {
          state.observePrompt(entry, state.at(event.ms, facts));
          prompts.push({ scene: event.scene, entry });
        }
        facts.entries.push(entry);
      }
    }
    seen = look(event.ms);
  }
  const end = (events.at(-1)?.ms ?? 0) + 60_000;
  look(end);
  state.stopped(facts.entries.at(-1)?.seq ?? 0);
  look(end);
  return prompts;
}

function wrongEndings(sessions) {
  const prompts = sessions.flatMap(play);
  return Object.entries(SCENES).flatMap(([scene, expected]) => {
    const endings = prompts.filter((prompt) => prompt.scene === scene).map(({ ending }) => ending);
    const right =
      endings.length === expected.length && endings.every((ending, index) => ending?.startsWith(expected[index]));
    return right ? [] : [{ scene, endings }];
  });
}

function seededRandom(seed) {
  let count = 0;
  return () => Bun.hash.xxHash32(String(count++), seed) / 2 ** 32;
}

const SESSIONS = readSessions().map((session) => ({ ...session, events: withRestingBeats(session.events) }));
const changed = (change) => SESSIONS.map((session) => ({ ...session, events: change(session.events) }));

test("an agent that works for ten minutes without a word still gets to give its reply", () => {
  const stretch = (event) => event.scene === "04" && !(event.thinking || event.message?.content.role === "user");
  const slow = changed((events) => {
    const from = events.findIndex(stretch);
    return structuredClone(events).map((event, index) => {
      const delay = from >= 0 && index >= from ? 600_000 : 0;
      for (const timed of [event, event.message, event.message?.content.content].filter(Boolean)) {
        for (const field of ["ms", "activeAt", "createdAt", "time"]) if (timed[field]) timed[field] += delay;
      }
      return event;
    });
  });
  expect(wrongEndings(slow)).toEqual([]);
});

describe("every prompt gets the ending of its own turn", () => {
  test("as recorded", () => {
    expect(wrongEndings(SESSIONS)).toEqual([]);
  });

  test.each([-240_000, 240_000])("when the agent's clock is off by %d ms", (offset) => {
    // The relay caps a heartbeat's time at its own.
    const skewed = changed((events) =>
      structuredClone(events).map((event) => {
        if (event.type === "activity") event.activeAt += Math.min(offset, 0);
        if (event.message?.content.content.time) event.message.content.content.time += offset;
        return event;
      }),
    );
    expect(wrongEndings(skewed)).toEqual([]);
  });

  test("when heartbeats and pushes are lost", () => {
    for (let seed = 1; seed <= 100; seed++) {
      const random = seededRandom(seed);
      const lossy = changed((events) =>
        events.filter((event) => !((event.active && event.type) || event.kind) || random() > 0.3),
      );
      expect({ seed, wrong: wrongEndings(lossy) }).toEqual({ seed, wrong: [] });
    }
  });

  test("when messages, state and heartbeats overtake each other", () => {
    for (let seed = 1; seed <= 100; seed++) {
      const random = seededRandom(seed);
      // Each of the three keeps its own order on the wire, and lags the others by a varying amount.
      const shuffled = changed((events) => {
        const latest = {};
        const lag = (event) => {
          const lane = event.message ? "message" : event.agentState ? "state" : event.type;
          latest[lane] = Math.max(latest[lane] ?? 0, event.ms + random() * 100);
          return { ...event, ms: latest[lane] };
        };
        return events.map(lag).sort((a, b) => a.ms - b.ms);
      });
      expect({ seed, wrong: wrongEndings(shuffled) }).toEqual({ seed, wrong: [] });
    }
  });
});
