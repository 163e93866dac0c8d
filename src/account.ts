import { Computer } from "./computer";
import { Failure } from "./errors";
import { inBackground, log } from "./log";
import type { HostRecord, Relay, Update } from "./relay";
import { HIDDEN_RESUME_MS, type Mirror, Session } from "./session";
import { Changes, Queue, shared } from "./waiting";

const TICK_MS = 1_000;
/** How long a first snapshot passes for fresh while the socket connects. */
const CONNECT_GRACE_MS = 5_000;

/** A live copy of one account's computers and running sessions, fed by one socket. */
export class Account implements Mirror {
  readonly computers = new Map<string, Computer>();
  readonly changes = new Changes();
  live = false;
  closed = false;

  private readonly sessionsById = new Map<string, Session>();
  private readonly fetching = new Map<string, Promise<Session | undefined>>();
  private readonly syncs = new Queue();
  private readonly ticker = setInterval(() => this.tick(), TICK_MS).unref();
  private pendingSyncs = 0;
  private syncedAt: number | undefined;
  private wasCutOff = false;
  private resumedSessions: Promise<unknown> | undefined;

  constructor(
    readonly relay: Relay,
    private readonly cacheMs: number,
    readonly stallMs: number,
  ) {
    relay.updates.listen((update) => this.apply(update));
    relay.socket.connectionChanged.listen(() => this.onConnectionChange());
    relay.socket.open();
  }

  /** Whether what we hold may be out of date. */
  get stale(): boolean {
    return !this.live && (this.wasCutOff || performance.now() - (this.syncedAt ?? 0) > CONNECT_GRACE_MS);
  }

  /** The sessions that run, and those that stopped or were asked for lately. */
  get sessions(): Session[] {
    return [...this.sessionsById.values()].filter(isAgentSession);
  }

  async ready(): Promise<this> {
    if (this.syncedAt === undefined) await this.firstSync();
    return this;
  }

  /** The relay's list of active sessions leaves out those that were resumed within a minute of stopping. */
  async findResumedSessions(): Promise<void> {
    this.resumedSessions ??= this.adoptRecentlyChanged().catch((error) => log("info", `listing failed: ${error}`));
    await this.resumedSessions;
  }

  async session(id: string): Promise<Session | undefined> {
    const session = this.sessionsById.get(id) ?? (await this.fetch(id));
    return session && isAgentSession(session) ? session : undefined;
  }

  /** Every session, newest first. The stopped ones are not kept, nor kept up to date. */
  async *everySession(before?: string): AsyncGenerator<Session> {
    for await (const record of this.relay.sessions(before)) {
      const session = this.sessionsById.get(record.channel.id) ?? new Session(record, this);
      if (isAgentSession(session)) yield session;
    }
  }

  /** Throws once the user has signed out, to end the waits that are open. */
  requireOpen(): void {
    if (this.closed) throw new Failure("not_authenticated", "The server was signed out. Call authentication_status.");
  }

  close(): void {
    this.closed = true;
    clearInterval(this.ticker);
    this.relay.socket.close();
  }

  private readonly firstSync = shared(async (): Promise<void> => {
    const [checked, synced] = await Promise.allSettled([this.relay.http.refuseHappier(), this.sync()]);
    if (checked.status === "rejected") this.close();
    for (const result of [checked, synced]) if (result.status === "rejected") throw result.reason;
    this.syncedAt = performance.now();
  });

  /** Checks everything against the relay, which replays nothing that we missed. */
  private sync(): Promise<void> {
    this.pendingSyncs++;
    const done = this.syncs.add(async () => {
      const { socket } = this.relay;
      const connection = socket.connected ? socket.connections : undefined;
      await this.refresh();
      if (this.syncedAt !== undefined) this.syncedAt = performance.now();
      if (socket.connected && socket.connections === connection && !this.live) this.setLive(true);
    });
    return done.finally(() => this.pendingSyncs--);
  }

  private async refresh(): Promise<void> {
    const askedAt = performance.now();
    const unlisted = new Set(this.sessionsById.values());
    const formerComputers = new Set(this.computers.keys());
    const [computers, active] = await Promise.all([this.relay.computers(), this.relay.activeSessions()]);
    for (const record of computers) formerComputers.delete(this.adoptComputer(record, askedAt).id);
    for (const id of formerComputers) this.computers.delete(id);
    for (const record of active) unlisted.delete(this.adopt(record, askedAt));

    for (const session of unlisted) if (session.life === "stopped" && !session.history.held) this.forget(session);
    await Promise.all([...unlisted].filter(({ id }) => this.sessionsById.has(id)).map(({ id }) => this.fetch(id)));
    await Promise.all([...this.sessionsById.values()].map(({ history }) => history.catchUp()));
  }

  private async adoptRecentlyChanged(): Promise<void> {
    const askedAt = performance.now();
    for (const record of await this.relay.sessionsChangedSince(this.relay.http.now() - HIDDEN_RESUME_MS)) {
      if (!record.active && new Session(record, this).metadata.running) this.adopt(record, askedAt);
    }
  }

  private fetch(id: string): Promise<Session | undefined> {
    const askedAt = performance.now();
    const fetching =
      this.fetching.get(id) ??
      this.relay
        .session(id)
        .then((record) => (record ? this.adopt(record, askedAt) : this.onDeleted(id)))
        .finally(() => this.fetching.delete(id));
    this.fetching.set(id, fetching);
    return fetching;
  }

  private adopt(record: HostRecord, askedAt: number): Session {
    const session = this.sessionsById.get(record.channel.id) ?? new Session(record, this);
    this.sessionsById.set(session.id, session);
    session.onRecord(record, askedAt);
    return session;
  }

  private adoptComputer(record: HostRecord, askedAt: number): Computer {
    const computer = this.computers.get(record.channel.id) ?? new Computer(record, this.relay);
    this.computers.set(computer.id, computer);
    computer.onRecord(record, askedAt);
    return computer;
  }

  private forget(session: Session): void {
    this.sessionsById.delete(session.id);
  }

  private onDeleted(id: string): undefined {
    this.sessionsById.get(id)?.onDeleted();
    this.sessionsById.delete(id);
  }

  private apply(update: Update): unknown {
    const session = this.sessionsById.get(update.id);
    const computer = this.computers.get(update.id);
    const discover = (): void => inBackground("fetching a session", this.fetch(update.id));
    switch (update.type) {
      case "session-beat":
        if (!update.active) return session?.onEnd();
        return session ? session.onBeat(update.thinking, update.hostTime) : this.live && discover();
      case "message":
        return session?.history.receive(session.channel.readMessage(update.row));
      case "session":
        return session ? session.onUpdate(update) : discover();
      case "queue-empty":
        return session?.onQueueEmpty();
      case "new-session":
        this.adopt(update.record, performance.now());
        return this.changes.emit();
      case "session-deleted":
        return this.onDeleted(update.id);
      case "computer-beat":
        return computer?.onBeat(update.active);
      case "computer":
        return computer?.onMetadata(update.metadata);
      case "new-computer":
        return this.adoptComputer(update.record, performance.now());
      case "computer-deleted":
        return this.computers.delete(update.id);
      default:
        return undefined;
    }
  }

  private onConnectionChange(): void {
    if (this.relay.socket.connected) {
      inBackground("syncing", this.sync());
    } else {
      this.wasCutOff = true;
      this.resumedSessions = undefined;
      this.setLive(false);
    }
  }

  private setLive(live: boolean): void {
    this.live = live;
    for (const session of this.sessionsById.values()) session.onLinkChange();
    this.changes.emit();
  }

  private tick(): void {
    const now = performance.now();
    const { connected } = this.relay.socket;
    const due = !this.live || now - (this.syncedAt ?? now) > this.cacheMs;
    if (connected && due && this.pendingSyncs === 0) inBackground("syncing", this.sync());
    for (const session of this.sessionsById.values()) {
      if (this.live && isAgentSession(session)) session.checkPulse();
      if (this.live && session.history.loaded && !session.history.current)
        inBackground("catching up", session.history.catchUp());
      if (now - session.history.usedAt > this.cacheMs) session.history.trim();
    }
  }
}

/** Our own tools never see an approval inbox, so no assistant can answer one. */
const isAgentSession = ({ metadata }: Session): boolean => metadata.readable && !metadata.notes.inbox;
