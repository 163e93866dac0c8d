import { inBackground } from "./log";
import type { Channel, StoredMessage } from "./relay-channel";
import { type Entry, readEntries } from "./transcript";
import { Queue, shared } from "./waiting";

/** Enough messages to tell a session's status. */
const TAIL = 16;
/** The most messages that the relay gives at once. */
export const PAGE = 500;
/** Enough entries for a read of the usual length. Older turns are let go, unless reads have gone further back. */
const KEPT = 80;
/** Past this many, so is the start of a turn that still runs. */
const KEPT_AT_MOST = 2_000;
/** Waits that overlap can hold a history for ever, though none of them needs this many. */
const HELD_AT_MOST = 10_000;
const TRIM_EVERY = 16;

interface Owner {
  relayNow(): number;
  /** Called with a prompt that has just arrived live, before it is added. */
  onPrompt(prompt: Entry): void;
  onChange(): void;
}

/** The newest stretch of a session's transcript, in order and without gaps. */
export class History {
  entries: Entry[] = [];
  /** We hold every message with a seq above `floor`, up to `lastSeq`. */
  floor = 0;
  lastSeq = 0;
  loaded: boolean;
  usedAt = performance.now();
  /** The last attempt to load it failed. */
  isFailing = false;

  private holders = 0;
  /** How many entries reads have needed lately. */
  private depth = KEPT;
  /** Messages that came before their turn. */
  private readonly early = new Map<number, StoredMessage>();
  private readonly olderPages = new Queue();
  private loading: Promise<void> | undefined;

  constructor(
    private readonly channel: Channel,
    public knownSeq: number,
    private readonly owner: Owner,
  ) {
    this.loaded = knownSeq === 0;
  }

  get current(): boolean {
    return this.loaded && this.lastSeq >= this.knownSeq;
  }

  receive(message: StoredMessage): void {
    if (!(message.seq > this.lastSeq)) return;
    this.knownSeq = Math.max(this.knownSeq, message.seq);
    if (!this.loaded) return;
    this.early.set(message.seq, message);
    this.takeEarly();
    if (!this.current) inBackground("catching up", this.catchUp());
  }

  /** Makes sure of the tail. A first load fetches `count` messages. */
  async load(count = TAIL): Promise<void> {
    if (!this.loaded) {
      this.loading ??= this.loadTail(count).finally(() => {
        this.loading = undefined;
        this.isFailing = !this.loaded;
      });
      await this.loading;
    }
    if (!this.current) await this.catchUp();
  }

  /** Pages back until `enough` says so, or the transcript begins. */
  async reach(enough: () => boolean, pageSize = PAGE): Promise<void> {
    this.usedAt = performance.now();
    await this.load(pageSize);
    for (let size = pageSize; this.floor > 0 && !enough(); size *= 4) {
      await this.olderPages.add(async () => {
        const floor = this.floor;
        const { messages, hasMore } = await this.channel.messagesBefore(floor + 1, size);
        if (floor !== this.floor) return;
        this.entries = [...messages.flatMap((message) => this.read(message)), ...this.entries];
        this.floor = hasMore ? (messages[0]?.seq ?? 1) - 1 : 0;
        this.depth = Math.max(this.depth, this.entries.length);
        this.owner.onChange();
      });
    }
  }

  /** Pages back to a point before `seq` where the agent was at rest, from which turns can be told apart. */
  reachRestBefore(seq: number): Promise<void> {
    const found = (): boolean => this.entries.some((entry) => entry.seq <= seq && entry.queued === false);
    return this.reach(() => found() || seq - this.floor >= PAGE, TAIL * 4);
  }

  /** Keeps everything that is loaded until disposed of. */
  hold(): Disposable {
    this.trimToDepth();
    this.holders++;
    return {
      [Symbol.dispose]: () => {
        this.holders--;
        this.usedAt = performance.now();
      },
    };
  }

  get held(): boolean {
    return this.holders > 0;
  }

  /** The entries of at most a page of messages, however old: those with a seq above `after`, up to `upTo`. */
  async between(after: number, upTo: number): Promise<Entry[]> {
    const isAmong = ({ seq }: { seq: number }): boolean => after < seq && seq <= upTo;
    if (this.loaded && this.floor <= after && upTo <= this.lastSeq) return this.entries.filter(isAmong);
    const { messages } = await this.channel.messagesBefore(upTo + 1, upTo - after);
    return messages.filter(isAmong).flatMap((message) => this.read(message));
  }

  entriesAt(seq: number): Promise<Entry[]> {
    return this.between(seq - 1, seq);
  }

  /** Keeps only the tail, and of a session that is working the turn in hand. */
  letGo(isWorking: boolean): void {
    if (this.held) return;
    this.depth = KEPT;
    this.trim(TAIL, isWorking ? KEPT_AT_MOST : TAIL * 2);
  }

  readonly catchUp = shared(async (): Promise<void> => {
    while (this.loaded && !this.current) {
      const target = this.knownSeq;
      const { messages, hasMore } = await this.channel.messagesAfter(this.lastSeq);
      for (const message of messages) if (message.seq > this.lastSeq) this.append(message, this.read(message));
      // A seq that the relay handed out but has no message for is a real hole.
      if (!hasMore) this.lastSeq = Math.max(this.lastSeq, target);
      for (const seq of this.early.keys()) if (seq <= this.lastSeq) this.early.delete(seq);
      this.takeEarly();
    }
  });

  private async loadTail(count: number): Promise<void> {
    const target = this.knownSeq;
    const { messages, hasMore } = await this.channel.messagesBefore(Infinity, count);
    this.entries = messages.flatMap((message) => this.read(message));
    this.floor = hasMore ? (messages[0]?.seq ?? 1) - 1 : 0;
    this.lastSeq = Math.max(target, messages.at(-1)?.seq ?? 0);
    this.knownSeq = Math.max(this.knownSeq, this.lastSeq);
    this.depth = Math.max(this.depth, this.entries.length);
    this.loaded = true;
    this.owner.onChange();
  }

  private trimToDepth(): void {
    const keep = this.held ? HELD_AT_MOST : Math.min(this.depth, KEPT_AT_MOST);
    if (this.entries.length > keep + TRIM_EVERY) this.trim(keep, Math.max(keep, KEPT_AT_MOST));
  }

  /** Lets go of old entries, cutting where the agent was at rest if that keeps no more than `atMost`. */
  private trim(keep: number, atMost: number): void {
    const excess = this.entries.length - keep;
    if (excess <= 0) return;
    const atRest = this.entries.findLastIndex((entry, index) => index <= excess && entry.queued === false);
    const cut = this.entries.length - Math.max(atRest, 0) <= atMost ? atRest : excess;
    const first = this.entries[cut];
    if (!first || cut === 0) return;
    this.floor = first.seq - 1;
    this.entries = this.entries.filter(({ seq }) => seq > this.floor);
  }

  private takeEarly(): void {
    for (let next = this.early.get(this.lastSeq + 1); next; next = this.early.get(this.lastSeq + 1)) {
      this.early.delete(next.seq);
      const entries = this.read(next, performance.now());
      if (entries[0]?.kind === "prompt" && next.seq === this.knownSeq) this.owner.onPrompt(entries[0]);
      this.append(next, entries);
    }
    this.owner.onChange();
  }

  private append(message: StoredMessage, entries: Entry[]): void {
    this.entries.push(...entries);
    this.lastSeq = message.seq;
    this.knownSeq = Math.max(this.knownSeq, message.seq);
    if (message.seq % TRIM_EVERY === 0) this.trimToDepth();
  }

  private read(message: StoredMessage, seenAt?: number): Entry[] {
    const { seq, localId, storedAt } = message;
    const age = Math.max(0, this.owner.relayNow() - storedAt);
    return readEntries(message.open(), { seq, localId, storedAt, seenAt: seenAt ?? performance.now() - age });
  }
}
