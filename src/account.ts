import { Computer } from "./computer";
import { Failure, hasCode } from "./errors";
import { inBackground, log } from "./log";
import type { HostRecord, Relay, Update } from "./relay";
import { changedAfterItsEnd, HIDDEN_RESUME_MS, type Mirror, Session } from "./session";
import { Changes, Queue, shared } from "./waiting";

const TICK_MS = 1_000;
/** How long a first snapshot passes for fresh while the socket connects. */
const CONNECT_GRACE_MS = 5_000;
/** A call that has just been handed a stopped session may be about to resume it, and needs its updates. */
const IN_USE_MS = 60_000;

/** A live copy of one account's computers and running sessions, fed by one socket. */
export class Account implements Mirror {
  readonly computers = new Map<string, Computer>();
  readonly changes = new Changes();
  live = false;
  closed = false;

  private readonly sessionsById = new Map<string, Session>();
  private readonly fetching = new Map<string, Promise<Session | undefined>>();
  /** A list that was already on its way may still hold these. */
  private readonly justDeleted = new Set<string>();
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
    if (this.relay.socket.isSuspect) return true;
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
    if (this.stale) return;
    this.resumedSessions ??= this.adoptRecentlyChanged().catch((error) => {
      this.resumedSessions = undefined;
      log("info", `listing failed: ${error}`);
    });
    await this.resumedSessions;
  }

  /** Readies sessions for a list. One whose history cannot be read is shown by its record and its heartbeats. */
  async prepare(sessions: Session[]): Promise<void> {
    if (this.stale) return;
    const attempts = sessions.map(async (session) => {
      const ready = session.ready().catch((error) => {
        if (hasCode(error, "session_not_found")) this.onDeleted(session.id);
        log("info", `reading ${session.id} failed: ${error}`);
      });
      if (!session.history.isFailing) await ready;
    });
    await Promise.all(attempts);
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
    this.justDeleted.clear();
    const unlisted = new Set(this.sessionsById.values());
    const formerComputers = new Set(this.computers.keys());
    const [computers, active] = await Promise.all([this.relay.computers(), this.relay.activeSessions()]);
    const exists = ({ channel }: HostRecord): boolean => !this.justDeleted.has(channel.id);
    for (const record of computers.filter(exists)) formerComputers.delete(this.adoptComputer(record, askedAt).id);
    for (const id of formerComputers) this.computers.delete(id);
    for (const record of active.filter(exists)) unlisted.delete(this.adopt(record, askedAt));

    for (const { id, life, history } of unlisted) {
      if (life === "stopped" && !history.held && askedAt - history.usedAt > IN_USE_MS) this.sessionsById.delete(id);
    }
    await Promise.all([...unlisted].filter(({ id }) => this.sessionsById.has(id)).map(({ id }) => this.fetch(id)));
    // One history that cannot be read must not hold up the rest. The ticker tries it again.
    await Promise.allSettled([...this.sessionsById.values()].map(({ history }) => history.catchUp()));
  }

  private async adoptRecentlyChanged(): Promise<void> {
    const askedAt = performance.now();
    for (const record of await this.relay.sessionsChangedSince(this.relay.http.now() - HIDDEN_RESUME_MS)) {
      if (changedAfterItsEnd(record) && new Session(record, this).metadata.running) this.adopt(record, askedAt);
    }
  }

  private fetch(id: string): Promise<Session | undefined> {
    const askedAt = performance.now();
    const fetching =
      this.fetching.get(id) ??
      this.relay
        .session(id)
        .then((record) => (record && !this.justDeleted.has(id) ? this.adopt(record, askedAt) : this.onDeleted(id)))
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

  private onDeleted(id: string): undefined {
    this.justDeleted.add(id);
    this.computers.delete(id);
    this.sessionsById.get(id)?.onDeleted();
    this.sessionsById.delete(id);
  }

  private apply(update: Update): unknown {
    const session = this.sessionsById.get(update.id);
    const computer = this.computers.get(update.id);
    switch (update.type) {
      case "session-beat":
        // Until we have caught up, the list that is on its way will bring every session that beats.
        if (!session) return (this.live || !update.active) && this.discover(update);
        return update.active ? session.onBeat(update.thinking, update.hostTime) : session.onGoodbye();
      case "message":
        return session ? session.history.receive(session.channel.readMessage(update.row)) : this.discover(update);
      case "session":
        return session ? session.onUpdate(update) : this.discover(update);
      case "queue-empty":
        return session?.onQueueEmpty();
      case "new-session":
        this.adopt(update.record, performance.now());
        return this.changes.emit();
      case "session-deleted":
      case "computer-deleted":
        return this.onDeleted(update.id);
      case "computer-beat":
        return computer?.onBeat(update.active);
      case "computer":
        return computer?.onMetadata(update.metadata);
      case "new-computer":
        return this.adoptComputer(update.record, performance.now());
      default:
        return undefined;
    }
  }

  /** News of a session that we do not hold is applied afterwards, since the record that we get may be older. */
  private discover(update: Update): void {
    const applied = this.fetch(update.id).then((session) => session && this.apply(update));
    inBackground("fetching a session", applied);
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
      if (this.live && isAgentSession(session)) session.onTick();
      if (this.live && session.history.loaded && !session.history.current)
        inBackground("catching up", session.history.catchUp());
      if (now - session.history.usedAt > this.cacheMs) session.history.letGo(session.isWorking);
    }
  }
}

/** Our own tools never see an approval inbox, so no assistant can answer one. */
const isAgentSession = ({ metadata }: Session): boolean => metadata.readable && !metadata.notes.inbox;
