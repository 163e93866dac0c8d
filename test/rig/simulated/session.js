// A simulated session's dealings with the relay. What it does with a prompt is up to its Agent.
import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { sealMessage } from "../account.js";
import { agentEvent } from "../messages.js";
import { Agent, isBypass } from "./agent.js";
import { Host } from "./host.js";

const HEARTBEAT_MS = 2_000;
const THREAD_OPEN_MS = 800;
const PUSH_TITLES = { done: "It's ready!", permission: "Permission request", question: "Clarification needed" };

// Above any real process id, so that none can be mistaken for a process on this machine.
let lastPid = 2 ** 23;

export class SimulatedSession extends Host {
  /** The text of each user message that the agent has taken from its queue. */
  prompts = [];
  /** The same, but joined into the prompts of whole turns. */
  turns = [];
  /** Each user message as it arrived, with its `meta`. */
  received = [];
  /** The params of each `permission` RPC. */
  answers = [];
  /** `(prompt, session)`. Replaces the whole turn, thinking edges included. The next prompt waits for it. */
  onPrompt;
  /** From a prompt's arrival to the start of its turn. */
  startDelayMs;
  /** How far the agent's messages trail its heartbeats. */
  uploadDelayMs;
  /** This many more times, Codex connects, finds its conversation locked and exits. */
  failingResumes = 0;
  pid = ++lastPid;
  thinking = false;
  agentState = null;
  agentStateVersion = 0;
  metadataVersion = 0;
  #computer;
  #newAgent;
  #agent;
  #lastSeq = 0;
  #inbox = Promise.resolve();
  #outbox = Promise.resolve();

  constructor(computer, gates, options) {
    super(computer.account, options.encryption ?? computer.encryption);
    const {
      flavor = "claude",
      path = `${computer.home}/project`,
      onPrompt,
      startDelayMs = 10,
      uploadDelayMs = 10,
    } = options;
    Object.assign(this, { flavor, path, onPrompt, startDelayMs, uploadDelayMs });
    this.metadata = initialMetadata(computer, { ...options, flavor, path, pid: this.pid });
    this.clockAheadMs = computer.clockAheadMs;
    this.#computer = computer;
    this.#newAgent = () => new Agent(this, gates, options.permissionMode);

    this.handle("abort", () => this.#agent.abort());
    this.handle("permission", (answer) => {
      this.answers.push(answer);
      this.#agent.answer(answer);
    });
    this.handle("killSession", () => {
      // The real CLI answers first and shuts down afterwards.
      setImmediate(() => this.end());
      return { success: true, message: "Killing happy-cli process" };
    });
  }

  async start({ history = [], agentState, live = true }) {
    const { cipher } = this;
    const record = { tag: randomUUID(), metadata: cipher.encrypt(this.metadata), dataEncryptionKey: cipher.wrappedKey };
    this.id = (await this.account.http("POST", "/v1/sessions", record)).session.id;
    await this.post(history);
    this.#lastSeq = history.length;
    if (live) await this.#attach();
    if (live || agentState) await this.setState(() => agentState ?? { controlledByUser: false });
    if (!live) await this.account.http("POST", `/v1/sessions/${this.id}/archive`);
  }

  /** Comes back as a new process, which never runs what was sent while the session was down. */
  async resume() {
    if (this.isLive) return;
    this.pid = ++lastPid;
    this.#lastSeq = (await this.account.messagesAfter(this.id, this.#lastSeq)).at(-1)?.seq ?? this.#lastSeq;
    await this.#attach();
    await this.setMetadata(({ archivedBy, archiveReason, ...rest }) => ({ ...rest, ...lifecycle("running") }));
    await this.setState((state) => ({ ...state, controlledByUser: false }));
    await this.#agent.cancelRequests("Previous CLI process exited before responding");
    if (this.flavor !== "codex") return;
    if (this.failingResumes-- > 0) setTimeout(() => this.end({ archive: false }), THREAD_OPEN_MS);
    else
      await this.post(agentEvent({ type: "message", message: `Resumed Codex thread ${this.metadata.codexThreadId}` }));
  }

  async end({ archive = true } = {}) {
    if (!this.isLive) return;
    this.#agent.stop();
    if (archive) await this.setMetadata((metadata) => ({ ...metadata, ...lifecycle("archived") }));
    this.emitIfConnected("session-end", { sid: this.id, time: this.now() });
    await this.settled();
    this.crash();
  }

  crash() {
    this.#agent?.stop();
    super.crash();
  }

  outputOf(script) {
    if (script.includes("echo $PPID")) return `${this.pid}\n`;
  }

  beat() {
    this.emitIfConnected("session-alive", { sid: this.id, time: this.now(), thinking: this.thinking, mode: "remote" });
  }

  /** Takes effect at once, and resolves when the relay has forwarded it. */
  setThinking(thinking) {
    this.thinking = thinking;
    this.beat();
    return this.settled();
  }

  setState(change) {
    return this.#write("update-state", "agentState", change);
  }

  setMetadata(change) {
    return this.#write("update-metadata", "metadata", change);
  }

  /** Stores message bodies, after any that are still on their way, and returns the relay's receipts. */
  post(...bodies) {
    return this.#upload(bodies.flat());
  }

  /** Heartbeats go by socket and messages by HTTP, so what a real agent says arrives after its thinking edge. */
  postTrailing(...bodies) {
    return this.#upload(bodies, Promise.all([this.settled(), sleep(this.uploadDelayMs)]));
  }

  push(kind) {
    const event = { kind, title: PUSH_TITLES[kind], body: this.metadata.summary?.text || "project" };
    return this.outlastingOutages(() => this.account.http("POST", `/v1/sessions/${this.id}/push-event`, event));
  }

  #upload(bodies, readiness) {
    const items = bodies.map((body) => sealMessage(this.cipher, body));
    const send = () => this.outlastingOutages(() => this.account.postMessages(this.id, items));
    const done = Promise.all([this.#outbox, readiness]).then(send);
    this.#outbox = done.catch(() => {});
    return done;
  }

  /** A stopped session has no socket, so it borrows its daemon's. */
  #write(event, field, change) {
    const socket = this.isLive ? this.socket : this.#computer.socket;
    if (!socket) throw new Error("A stopped session can be changed only while its computer is online");
    return this.write({ socket, event, field, address: { sid: this.id } }, change);
  }

  #attach() {
    this.#agent = this.#newAgent();
    this.thinking = false;
    return this.goOnline({ clientType: "session-scoped", sessionId: this.id }, HEARTBEAT_MS, {
      connect: () => this.#read(),
      update: ({ body }) => body.t === "new-message" && this.#read(body.message),
    });
  }

  /** Takes a pushed message if it is the next one. After a gap or a reconnect, fetches what was missed. */
  #read(pushed) {
    this.#inbox = this.#inbox.then(async () => {
      if (pushed?.seq <= this.#lastSeq) return;
      const fetchMissed = () => this.account.messagesAfter(this.id, this.#lastSeq);
      const messages = pushed?.seq === this.#lastSeq + 1 ? [pushed] : await this.outlastingOutages(fetchMissed);
      for (const { seq, content } of messages ?? []) {
        this.#lastSeq = seq;
        const prompt = this.#promptIn(content.c);
        if (!prompt) continue;
        this.received.push(prompt);
        this.#agent.enqueue(prompt);
      }
    });
  }

  /** The real CLI silently drops what it cannot decrypt, and any message whose `permissionMode` is null. */
  #promptIn(ciphertext) {
    try {
      const body = this.cipher.decrypt(ciphertext);
      return body.role === "user" && body.content.type === "text" && body.meta?.permissionMode !== null && body;
    } catch {
      return false;
    }
  }
}

function lifecycle(lifecycleState) {
  const why = lifecycleState === "archived" && { archivedBy: "cli", archiveReason: "User terminated" };
  return { lifecycleState, lifecycleStateSince: Date.now(), ...why };
}

function initialMetadata(computer, { flavor, path, pid, title, permissionMode, live = true, metadata }) {
  const { host, platform, happyCliVersion, homeDir, happyHomeDir, happyLibDir } = computer.metadata;
  return {
    path,
    host,
    flavor,
    homeDir,
    happyHomeDir,
    happyLibDir,
    os: platform,
    version: happyCliVersion,
    machineId: computer.id,
    hostPid: pid,
    startedBy: "daemon",
    startedFromDaemon: true,
    sandbox: null,
    dangerouslySkipPermissions: isBypass(permissionMode),
    ...lifecycle(live ? "running" : "archived"),
    ...(flavor === "claude" && { claudeSessionId: randomUUID() }),
    ...(flavor === "codex" && { codexThreadId: randomUUID() }),
    ...(title && { summary: { text: title, updatedAt: Date.now() } }),
    ...metadata,
  };
}
