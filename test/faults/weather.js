// Everything that goes wrong around the server during a fault run.
import { setTimeout as sleep } from "node:timers/promises";
import { agentEvent } from "../rig/index.js";
import { eventually } from "./polling.js";
import { seeded } from "./random.js";

const SPOILT_SHARE = 0.04;
const LOGIN_PAGE = "<html><body>Sign in to the hotel's network</body></html>";

const REQUEST_FAULTS = {
  "lost response": "lose-response",
  "slow request": { delayMs: 400 },
  "HTTP 401": { status: 401, body: { error: "Invalid token" } },
  "HTTP 429": { status: 429, body: { error: "Too many requests" } },
  "HTTP 500": { status: 500, body: { error: "Internal Server Error" } },
  "HTML 200": { status: 200, body: LOGIN_PAGE },
  "HTML 502": { status: 502, body: LOGIN_PAGE },
};

const switched = (set) => async (lasting) => {
  set(true);
  await lasting().finally(() => set(false));
};

/** Each outage takes a function that resolves when it should end. Those that are over at once ignore its length. */
function outagesOf({ rig, proxy, mcp }) {
  return {
    cut: (lasting) => lasting(0).then(proxy.cut),
    down: switched(proxy.setDown),
    blackhole: switched(proxy.setBlackhole),
    delay: switched(proxy.setPaused),
    "one-way loss": switched((isOn) => isOn && proxy.deafen()),
    freeze: switched((isOn) => process.kill(mcp.pid, isOn ? "SIGSTOP" : "SIGCONT")),
    ...(rig.hasPrivateRelay && { "relay restart": (lasting) => lasting(0).then(rig.restartRelay) }),
  };
}

export class Weather {
  /** How often each fault struck. */
  counts = {};
  /** For each outage, how long the mirror took to be right once it was over. */
  recoveries = [];
  /** Every kind of outage has struck. */
  isThorough = false;
  #world;
  #isCalm = false;

  /** `world.witness` is a session that nobody else touches. */
  constructor(world) {
    this.#world = world;
  }

  async rage({ seed, longestOutageMs, longestLullMs }, signal) {
    const random = seeded(`${seed} outages`);
    this.#spoilRequests(seeded(`${seed} requests`));
    while (!signal.aborted) {
      for (const [kind, outage] of random.shuffled(Object.entries(outagesOf(this.#world)))) {
        await sleep(random.between(longestLullMs / 4, longestLullMs));
        if (signal.aborted) break;
        await this.#strike(kind, outage, random.between(100, longestOutageMs));
      }
      this.isThorough = true;
    }
    this.#isCalm = true;
  }

  #spoilRequests(random) {
    this.#world.proxy.fault(() => {
      if (this.#isCalm || !random.chance(SPOILT_SHARE)) return;
      const kind = random.pick(Object.keys(REQUEST_FAULTS));
      this.#count(kind);
      return REQUEST_FAULTS[kind];
    });
  }

  async #strike(kind, outage, lengthMs) {
    const { rig, mcp, witness } = this.#world;
    const news = `${kind} ${this.#count(kind)}`;
    await outage(async (ms = lengthMs) => {
      await witness.post(agentEvent({ type: "message", message: news }));
      await rig.phone.updateMetadata(witness.id, (metadata) => ({ ...metadata, summary: { text: news } }));
      await sleep(ms);
    });

    this.#isCalm = true;
    const endedAt = performance.now();
    await eventually(async () => {
      const seen = (await mcp.result("get_session", { sessionId: witness.id, lastN: 1 })).structuredContent;
      return !seen?.stale && seen?.title === news && seen.messages[0].text === news;
    });
    this.recoveries.push({ kind, ms: performance.now() - endedAt });
    this.#isCalm = false;
  }

  #count(kind) {
    this.counts[kind] = (this.counts[kind] ?? 0) + 1;
    return this.counts[kind];
  }
}
