// A daemon that exists only on the wire, for tests that need many sessions, odd ones or exact timing.
import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { Host } from "./host.js";
import { SimulatedSession } from "./session.js";

const HEARTBEAT_MS = 20_000;
const SEEDING_LANES = 16;

export class SimulatedComputer extends Host {
  sessions = [];
  /** Runs before each spawn. It can delay it, fail it by throwing, or answer in its place by returning a result. */
  onSpawn;
  #gates;
  #isOnline;

  constructor({ account, model }, options = {}) {
    super(account, options.encryption);
    const { host = "simulated", platform = "linux", homeDir = "/home/dev", version = "1.2.5", name } = options;
    const detectedAt = Date.now();
    this.id = options.id ?? randomUUID();
    this.encryption = options.encryption;
    this.home = homeDir;
    this.clockAheadMs = options.clockAheadMs ?? 0;
    this.onSpawn = options.onSpawn;
    this.#gates = model.gates;
    this.#isOnline = options.online ?? true;
    this.metadata = {
      host,
      platform,
      homeDir,
      displayName: name,
      happyCliVersion: version,
      happyHomeDir: `${homeDir}/.happy`,
      happyLibDir: "/opt/happy",
      cliAvailability: { claude: true, codex: true, gemini: true, openclaw: false, agy: false, detectedAt },
      resumeSupport: { rpcAvailable: true, requiresSameMachine: true, detectedAt },
      ...options.metadata,
    };

    this.handle("spawn-happy-session", (params) => this.#spawn(params));
    this.handle("resume-happy-session", async ({ sessionId }) => {
      await this.#sessionById(sessionId).resume();
      return { type: "success", sessionId };
    });
    this.handle("stop-session", async ({ sessionId }) => {
      await this.#sessionById(sessionId).end({ archive: false });
      return { message: "Session stopped" };
    });
  }

  /** The params of each spawn request so far. */
  get spawns() {
    return this.calls.filter(({ method }) => method === "spawn-happy-session").map(({ params }) => params);
  }

  async start() {
    const { id, cipher } = this;
    const record = { id, metadata: cipher.encrypt(this.metadata), dataEncryptionKey: cipher.wrappedKey };
    this.daemonStateVersion = (await this.account.http("POST", "/v1/machines", record)).machine.daemonStateVersion;
    if (this.#isOnline) await this.connect();
    return this;
  }

  /** Brings the daemon online, at first or after `crash()`. */
  async connect() {
    await this.goOnline({ clientType: "machine-scoped", machineId: this.id }, HEARTBEAT_MS);
    const target = { event: "machine-update-state", address: { machineId: this.id }, field: "daemonState" };
    await this.write(target, () => ({ status: "running", pid: 1, httpPort: 0, startedAt: Date.now() }));
  }

  beat() {
    this.emitIfConnected("machine-alive", { machineId: this.id, time: this.now() });
  }

  /** Answers whether a process is gone, after giving it a moment to end. */
  async outputOf(script) {
    const pid = /\/proc\/'(\d+)'\/cmdline/.exec(script)?.[1];
    if (!pid) return;
    const runs = () => this.sessions.some((session) => session.pid === Number(pid) && session.isLive);
    for (let tries = 0; runs() && tries < 200; tries++) await sleep(20);
    return runs() ? "" : "gone\n";
  }

  async session(options = {}) {
    const session = new SimulatedSession(this, this.#gates, options);
    this.sessions.push(session);
    await session.start(options);
    return session;
  }

  /** Makes many sessions quickly. They are stopped, unless `optionsFor(index)` says otherwise. */
  async seed(count, optionsFor = () => ({})) {
    const sessions = [];
    let next = 0;
    const lane = async () => {
      for (let index = next++; index < count; index = next++) {
        sessions[index] = await this.session({ live: false, ...optionsFor(index) });
      }
    };
    await Promise.all(Array.from({ length: SEEDING_LANES }, lane));
    return sessions;
  }

  /** The daemon and its sessions all go silent. `crash()` takes only the daemon. */
  close() {
    for (const host of [this, ...this.sessions]) host.crash();
  }

  async #spawn(params) {
    const answer = await this.onSpawn?.(params);
    if (answer?.type || answer?.error) return answer;
    const { directory: path, agent: flavor, permissionMode, parentSessionId, forkedFromMessageId, isSideChat } = params;
    const metadata = flavor === "gemini" ? {} : { parentSessionId, forkedFromMessageId, isSideChat };
    return { type: "success", sessionId: (await this.session({ path, flavor, permissionMode, metadata })).id };
  }

  #sessionById(id) {
    const session = this.sessions.find((candidate) => candidate.id === id);
    if (!session) throw new Error(`Session ${id} is not known to this daemon`);
    return session;
  }
}
