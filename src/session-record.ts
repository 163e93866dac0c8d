import type { HostRecord } from "./relay";
import type { Channel, Versioned } from "./relay-channel";
import { changeMetadata, type Metadata, type MetadataChange, readMetadata } from "./session-metadata";
import { type AgentState, readAgentState } from "./session-requests";

export interface RecordUpdate {
  metadata?: Versioned;
  state?: Versioned;
}

/** The newest metadata and agent state that we have seen of a session. Each is decrypted when first needed. */
export class SessionRecord {
  private readonly channel: Channel;
  private readonly sealed: Required<RecordUpdate>;
  private readonly opened: { metadata?: Metadata; state?: AgentState } = {};

  constructor({ channel, metadata, state }: HostRecord) {
    this.channel = channel;
    this.sealed = { metadata, state };
  }

  get metadata(): Metadata {
    this.opened.metadata ??= readMetadata(this.channel.vault.open(this.sealed.metadata.value));
    return this.opened.metadata;
  }

  get agentState(): AgentState {
    if (!this.opened.state) {
      const { value, version } = this.sealed.state;
      this.opened.state = readAgentState(this.channel.vault.openUnpruned(value));
      // It lists every request that was ever answered, and can run to megabytes.
      this.sealed.state = { value: null, version };
    }
    return this.opened.state;
  }

  get stateVersion(): number {
    return this.sealed.state.version;
  }

  /** Returns whether any of it was news. */
  take(update: RecordUpdate): boolean {
    let isNews = false;
    for (const part of ["metadata", "state"] as const) {
      const given = update[part];
      if (!given || given.version <= this.sealed[part].version) continue;
      this.sealed[part] = given;
      this.opened[part] = undefined;
      isNews = true;
    }
    return isNews;
  }

  /** Stores a change on the relay, unless it changes nothing. */
  async write(change: MetadataChange): Promise<RecordUpdate | undefined> {
    const { raw } = this.metadata;
    if (Bun.deepEquals(changeMetadata(raw, change), raw)) return undefined;
    const metadata = await this.channel.writeMetadata(this.sealed.metadata, (newest) => changeMetadata(newest, change));
    return { metadata };
  }
}
