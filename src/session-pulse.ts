import { inBackground } from "./log";
import type { Channel } from "./relay-channel";
import type { RelaySocket } from "./relay-socket";
import { Changes, shared, until } from "./waiting";

// The relay says nothing when a session's socket closes, so silence is the only sign of a crash.

/** Heartbeats come every two seconds. */
export const BEAT_DUE_MS = 3_000;
const SILENT_MS = 5_000;
const PROBE_MS = 3_000;
/** After the relay restarts, hosts take this long to come back. */
const RETURN_MS = 8_000;

interface Owner {
  /** The process has answered a call. */
  onResponse(): void;
  /** It has not, though our own link was sound all along. */
  onSilence(): void;
}

/** Our first-hand word on whether a session's process runs. Times are on the monotonic clock. */
export class Pulse {
  readonly noticedAt = performance.now();
  heardAt = -Infinity;
  endedAt = -Infinity;
  private readonly word = new Changes();

  constructor(
    private readonly channel: Channel,
    private readonly socket: RelaySocket,
    private readonly owner: Owner,
  ) {}

  get lastWordAt(): number {
    return Math.max(this.heardAt, this.endedAt);
  }

  get isOverdue(): boolean {
    return performance.now() - this.heardAt > BEAT_DUE_MS;
  }

  /** A heartbeat can cross the news of its session's end. */
  get hasJustEnded(): boolean {
    return performance.now() - this.endedAt < BEAT_DUE_MS / 3;
  }

  markHeard(): void {
    this.heardAt = performance.now();
    this.word.emit();
  }

  markEnded(): void {
    this.endedAt = performance.now();
    this.word.emit();
  }

  probeIfSilent(): void {
    const since = Math.max(this.heardAt, this.noticedAt, this.socket.connectedAt);
    if (performance.now() - since > SILENT_MS) inBackground("probing", this.probe());
  }

  /** Finds out whether the process is there. Only silence on a link that works counts against it. */
  readonly probe = shared(async (): Promise<void> => {
    const { socket } = this;
    await socket.ready();
    const { connections } = socket;
    const startedAt = performance.now();
    const ms = Math.max(PROBE_MS, connections > 1 ? socket.connectedAt + RETURN_MS - startedAt : 0);
    if (await this.hearWithin(ms)) return;
    const linkHeld = (await socket.works()) && socket.connections === connections;
    if (linkHeld && this.heardAt < startedAt) this.owner.onSilence();
  });

  /** Asks the process for a sign of life, which may also be a heartbeat. */
  async hearWithin(ms: number): Promise<boolean> {
    const startedAt = performance.now();
    void this.channel.responds(ms).then((responded) => {
      if (responded && this.endedAt < startedAt) this.owner.onResponse();
    });
    await until([this.word], () => this.lastWordAt >= startedAt, { ms });
    return this.heardAt >= startedAt;
  }
}
