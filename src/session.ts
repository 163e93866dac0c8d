import type { Agent } from "./agents";
import { Failure } from "./errors";
import type { Json } from "./json";
import { inBackground } from "./log";
import type { HostRecord, Relay } from "./relay";
import type { Channel } from "./relay-channel";
import { History } from "./session-history";
import type { Metadata, MetadataChange } from "./session-metadata";
import { BEAT_DUE_MS, Pulse } from "./session-pulse";
import { type RecordUpdate, SessionRecord } from "./session-record";
import type { AgentState } from "./session-requests";
import { SessionState, type State } from "./session-state";
import { Changes, Queue, until } from "./waiting";

/** An agent that has a message and is not even thinking stalls sooner. */
const UNSTARTED_MS = 30_000;
const UNCHECKED_SILENCE_MS = 500;
/** The stored time of the last heartbeat lags by up to 35 s. */
const STORED_BEAT_LAG_MS = 45_000;
/** The minute in which the relay hides a resumed session, plus that lag. */
export const HIDDEN_RESUME_MS = 100_000;

/** Whether an inactive record may have been resumed, as far as can be told without decrypting it. */
export const changedAfterItsEnd = ({ active, activeAt, updatedAt }: HostRecord): boolean =>
  !active && updatedAt > activeAt;

/** What a session needs of the account that mirrors it. */
export interface Mirror {
  relay: Relay;
  /** Connected, and caught up since. */
  live: boolean;
  stale: boolean;
  changes: Changes;
  stallMs: number;
  requireOpen(): void;
}

/** One session, kept up to date. */
export class Session {
  readonly id: string;
  readonly channel: Channel;
  readonly createdAt: number;
  readonly record: SessionRecord;
  readonly history: History;
  readonly changes = new Changes();
  /** Keeps our own messages in the order in which they were sent. */
  readonly outbox = new Queue();
  deleted = false;
  /** When it last came back from being stopped or offline. */
  revivedAt = -Infinity;
  /** How often one of its processes has told us that it ends. */
  goodbyes = 0;

  private readonly pulse: Pulse;
  private readonly tracker = new SessionState();
  /** When the relay last stored a heartbeat, on its own clock. */
  private activeAt: number;
  private cached: State | undefined;
  private timer: Timer | undefined;
  private wasStalled = false;
  private doubt: Promise<unknown> | undefined;

  constructor(
    record: HostRecord,
    readonly mirror: Mirror,
  ) {
    this.channel = record.channel;
    this.id = record.channel.id;
    this.createdAt = record.createdAt;
    this.record = new SessionRecord(record);
    this.activeAt = record.activeAt;
    this.history = new History(this.channel, record.seq, {
      relayNow: () => mirror.relay.http.now(),
      onPrompt: (prompt) => this.tracker.observePrompt(prompt, this.state),
      onChange: () => this.changed(),
    });
    this.pulse = new Pulse(this.channel, mirror.relay.socket, {
      onResponse: () => this.onResponse(),
      onSilence: () => this.onSilence(),
    });
    if (!record.active) this.tracker.life = "stopped";
  }

  get metadata(): Metadata {
    return this.record.metadata;
  }

  get agent(): Agent {
    return this.metadata.agent;
  }

  get agentState(): AgentState {
    return this.record.agentState;
  }

  get life(): SessionState["life"] {
    return this.tracker.life;
  }

  /** On the relay's clock. */
  get lastActivityAt(): number {
    const unread = this.life === "stopped" && !this.history.loaded;
    return this.history.entries.at(-1)?.storedAt ?? (unread ? this.activeAt : this.createdAt);
  }

  get quietMs(): number {
    return Math.max(0, this.mirror.relay.http.now() - this.lastActivityAt);
  }

  get isWorking(): boolean {
    return this.state.status === "active" || this.state.status === "waiting_permission";
  }

  /** It should be working, but has shown nothing for a long time. */
  get stalled(): boolean {
    const limitMs = this.tracker.thinking === false ? Math.min(UNSTARTED_MS, this.mirror.stallMs) : this.mirror.stallMs;
    return this.mirror.live && this.state.status === "active" && this.quietMs > limitMs;
  }

  /** Only `changed` renews it, also when time runs out, so that no change can pass a waiter by. */
  get state(): State {
    if (this.cached) return this.cached;
    const now = performance.now();
    const { replayedSeq = 0, restartSeq = 0 } = this.metadata.notes;
    const { entries, floor } = this.history;
    this.cached = this.tracker.at(now, {
      entries: replayedSeq > floor ? entries.filter(({ seq }) => seq > replayedSeq) : entries,
      agent: this.agent,
      agentState: this.agentState,
      restartSeq,
      current: this.mirror.live && !this.mirror.stale && this.history.current,
    });
    clearTimeout(this.timer);
    const ms = this.cached.expiresAt - now;
    if (ms < Infinity) this.timer = setTimeout(() => this.onTimeUp(ms), ms).unref();
    return this.cached;
  }

  /** Resolves once `life` can be trusted. */
  async checked(): Promise<this> {
    await this.doubt;
    return this;
  }

  /** Resolves once `history` can be trusted too. */
  async loaded(firstLoad?: number): Promise<this> {
    await Promise.all([this.history.loaded || this.history.load(firstLoad), this.doubt]);
    return this;
  }

  /** Resolves once `state` can be trusted too. */
  async ready(firstLoad?: number): Promise<this> {
    await this.loaded(firstLoad);
    // A silent session has had its chance, and one that the relay hides will send no heartbeat.
    const patience = { ms: this.pulse.noticedAt + BEAT_DUE_MS - performance.now() };
    const isClear = (): boolean => !this.state.unsure && !this.state.settling;
    if (patience.ms > 0 && !isClear()) await until([this.changes], isClear, patience);
    return this;
  }

  /** Fails at once for a session that is gone, where the relay would take 15 s to. */
  async requireAlive(): Promise<void> {
    await this.mirror.relay.socket.ready();
    if (this.life === "alive" && this.pulse.isOverdue) await this.probe();
    const gone = this.goneFailure();
    if (gone) throw gone;
  }

  /** Calls the session's process, and gives up as soon as it is found dead. */
  async call(method: string, params?: Json): Promise<Json> {
    await this.requireAlive();
    const { promise: died, reject } = Promise.withResolvers<never>();
    const stopListening = this.changes.listen(() => this.life === "offline" && reject(this.goneFailure()));
    return Promise.race([this.channel.call(method, params), died]).finally(stopListening);
  }

  async update(change: MetadataChange): Promise<void> {
    const written = await this.record.write(change);
    if (written) this.onUpdate(written);
  }

  /** Brings `life` up to date by asking the process. */
  probe(): Promise<void> {
    return this.pulse.probe();
  }

  hearWithin(ms: number): Promise<boolean> {
    return this.pulse.hearWithin(ms);
  }

  /** Takes in the relay's record, which was asked for at `askedAt` and may be older than what we have heard since. */
  onRecord(record: HostRecord, askedAt: number): void {
    this.activeAt = record.activeAt;
    this.history.knownSeq = Math.max(this.history.knownSeq, record.seq);
    this.onUpdate(record);
    const { pulse } = this;
    if (pulse.lastWordAt > askedAt) return;

    const ageMs = this.mirror.relay.http.now() - Math.max(record.activeAt, record.updatedAt);
    if (record.active) {
      if (this.life === "stopped") this.tracker.life = "alive";
      if (ageMs > STORED_BEAT_LAG_MS && this.life === "alive" && pulse.heardAt === -Infinity) this.resolveDoubt();
    } else if (changedAfterItsEnd(record) && this.metadata.running && ageMs < HIDDEN_RESUME_MS) {
      this.resolveDoubt(() => pulse.heardAt < askedAt && this.mirror.relay.socket.connected && this.onEnd());
    } else {
      this.onEnd();
    }
  }

  onUpdate(update: RecordUpdate): void {
    // A resumed process writes its state long before the relay lets its heartbeats through.
    if (this.record.take(update) && this.life !== "alive" && this.metadata.running) {
      inBackground("probing", this.probe());
    }
    this.changed();
  }

  onBeat(thinking: boolean, hostTime: number): void {
    if (this.pulse.hasJustEnded) return;
    const isNews = thinking !== this.tracker.thinking || this.life !== "alive";
    this.markHeard();
    this.tracker.beat(thinking, hostTime, this.pulse.heardAt);
    if (isNews || (!thinking && this.cached?.status !== "idle")) this.changed();
  }

  onQueueEmpty(): void {
    this.tracker.queueEmptied(performance.now());
    this.changed();
  }

  onGoodbye(): void {
    this.goodbyes++;
    this.onEnd();
  }

  onEnd(): void {
    if (this.life !== "stopped") this.pulse.markEnded();
    this.tracker.stopped(this.history.knownSeq);
    this.changed();
  }

  onDeleted(): void {
    this.deleted = true;
    this.onEnd();
  }

  onLinkChange(): void {
    if (!this.mirror.relay.socket.connected) this.tracker.lostTrack();
    this.changed();
  }

  onInterrupt(): void {
    this.tracker.interrupted(this.history.knownSeq);
  }

  /** Notices what only the passing of time can show. */
  onTick(): void {
    if (this.life === "alive") this.pulse.probeIfSilent();
    if (!this.history.held || this.stalled === this.wasStalled) return;
    this.wasStalled = this.stalled;
    this.changed();
  }

  private goneFailure(): Failure | undefined {
    const details = { sessionId: this.id };
    if (this.deleted) return new Failure("session_not_found", "The session has been deleted.", details);
    if (this.life === "stopped") {
      return new Failure(
        "session_stopped",
        "The session has stopped. Resume it (session.resume) or start another.",
        details,
      );
    }
    if (this.life === "alive") return undefined;
    const advice =
      "The session has gone silent: its computer is asleep or its process died. Wait, or resume it (session.resume).";
    return new Failure("session_offline", advice, details);
  }

  /** The agent's silence counts only if we could have heard it. The relay's answer comes after all that it has sent. */
  private async onTimeUp(waitedMs: number): Promise<void> {
    if (waitedMs > UNCHECKED_SILENCE_MS) await this.mirror.relay.socket.works().catch(() => {});
    this.changed();
  }

  private onResponse(): void {
    this.markHeard();
    this.tracker.responded(this.pulse.heardAt);
    this.changed();
  }

  private onSilence(): void {
    if (this.life !== "alive") return;
    this.tracker.life = "offline";
    this.changed();
  }

  private markHeard(): void {
    if (this.life !== "alive") this.revivedAt = performance.now();
    this.pulse.markHeard();
  }

  private resolveDoubt(then?: () => void): void {
    this.doubt = this.probe().then(then, () => {});
  }

  private changed(): void {
    this.cached = undefined;
    this.changes.emit();
    this.mirror.changes.emit();
  }
}
