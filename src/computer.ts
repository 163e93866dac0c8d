import { Failure } from "./errors";
import { asObject, asText, type Json } from "./json";
import type { HostRecord, Relay } from "./relay";
import type { Channel, Versioned } from "./relay-channel";
import { shared } from "./waiting";

/** Daemons beat every 20 s, and the stored time lags by up to 35 s more. */
const TRUSTED_MS = 70_000;
const PROBE_MS = 3_000;

/** One computer's Happy daemon. */
export class Computer {
  readonly id: string;
  private readonly channel: Channel;
  private metadata: Json = {};
  private metadataVersion = -1;
  /** The last word on whether it is online, and until when that holds. */
  private word = { online: false, heardAt: -Infinity, trustedUntil: -Infinity };

  constructor(
    record: HostRecord,
    private readonly relay: Relay,
  ) {
    this.channel = record.channel;
    this.id = record.channel.id;
    this.onRecord(record, 0);
  }

  get host(): string {
    return asText(this.metadata.host) ?? "";
  }

  get displayName(): string | undefined {
    return asText(this.metadata.displayName);
  }

  get os(): string | undefined {
    return asText(this.metadata.platform);
  }

  get homeDir(): string | undefined {
    return asText(this.metadata.homeDir);
  }

  get cliVersion(): string | undefined {
    return asText(this.metadata.happyCliVersion);
  }

  /** The agents that its daemon found. */
  get agents(): string[] {
    const found = asObject(this.metadata.cliAvailability);
    return Object.keys(found).filter((agent) => found[agent] === true);
  }

  async isOnline(): Promise<boolean> {
    if (performance.now() > this.word.trustedUntil) await this.probe();
    return this.word.online;
  }

  async requireOnline(): Promise<void> {
    if (await this.isOnline()) return;
    throw new Failure("computer_offline", "The computer's daemon is offline. Run `happy daemon start` on it.", {
      computerId: this.id,
    });
  }

  async call(method: string, params: Json): Promise<Json> {
    await this.requireOnline();
    return this.channel.call(method, params);
  }

  onRecord({ metadata, active, activeAt, updatedAt }: HostRecord, askedAt: number): void {
    this.onMetadata(metadata);
    if (this.word.heardAt > askedAt) return;
    const ageMs = this.relay.http.now() - Math.max(activeAt, updatedAt);
    const trustedMs = active ? TRUSTED_MS - ageMs : ageMs > TRUSTED_MS ? Infinity : -1;
    // The stored flag lags both ways, so it cannot overrule what we saw for ourselves: only asking can.
    const contradicted = this.word.heardAt > -Infinity && this.word.online !== active;
    this.word = {
      ...this.word,
      online: active,
      trustedUntil: contradicted ? -Infinity : performance.now() + trustedMs,
    };
  }

  onMetadata(metadata: Versioned | undefined): void {
    if (!metadata || metadata.version <= this.metadataVersion) return;
    this.metadataVersion = metadata.version;
    this.metadata = asObject(this.channel.vault.open(metadata.value));
  }

  /** A daemon announces its return at once, so word that it is offline holds. */
  onBeat(online: boolean): void {
    const heardAt = performance.now();
    this.word = { online, heardAt, trustedUntil: heardAt + (online ? TRUSTED_MS : Infinity) };
  }

  private readonly probe = shared(async (): Promise<void> => {
    const { socket } = this.relay;
    await socket.ready();
    const startedAt = performance.now();
    const responded = await this.channel.responds(PROBE_MS);
    if (this.word.heardAt < startedAt && (responded || (await socket.works()))) this.onBeat(responded);
  });
}
