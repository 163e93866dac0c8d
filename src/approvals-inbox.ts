import { hostname } from "node:os";
import type { ApprovalStore } from "./approvals-store";
import { hasCode } from "./errors";
import type { Json } from "./json";
import { inBackground } from "./log";
import { PRODUCT } from "./product";
import type { HostRecord } from "./relay";
import { hostSession } from "./relay-hosting";
import { changeMetadata, readMetadata } from "./session-metadata";
import { Queue } from "./waiting";

/** How many of the newest sessions are searched for abandoned inboxes. */
const SWEPT_SESSIONS = 199;

interface Item {
  /** As the app shows a tool call. */
  request: { tool: string; arguments: Json; createdAt: number };
  timer: Timer;
}

/**
 * The stock app has no screen for approvals, but shows Approve and Deny for any session's pending request.
 * So while approvals are open we host a session of our own, with one request for each.
 */
export class Inbox {
  private readonly items = new Map<string, Item>();
  private readonly writes = new Queue();
  private hosted: { record: HostRecord; stop(): void } | undefined;

  constructor(
    readonly store: ApprovalStore,
    private readonly onDecision: (id: string, approved: boolean) => void,
  ) {
    const { account } = store;
    store.listen((id) => inBackground("updating the inbox", id ? this.dropIfDecided(id) : this.catchUp()));
    account.changes.listen(() => account.closed && inBackground("closing the inbox", this.clear()));
  }

  async add(id: string, tool: string, input: Json, expiresInMs: number): Promise<void> {
    if (this.items.has(id)) return;
    const timer = setTimeout(() => inBackground("updating the inbox", this.remove(id)), expiresInMs);
    this.items.set(id, { request: { tool, arguments: input, createdAt: Date.now() }, timer });
    await this.publish();
    // A push is not encrypted, so it names the action and nothing else.
    await this.hosted?.record.channel.push("Approval needed", tool);
  }

  clear(): Promise<void> {
    return this.remove(...this.items.keys());
  }

  private remove(...ids: string[]): Promise<void> {
    for (const id of ids) {
      clearTimeout(this.items.get(id)?.timer);
      this.items.delete(id);
    }
    return this.publish();
  }

  private async dropIfDecided(id: string): Promise<void> {
    if (!this.items.has(id)) return;
    const approval = await this.store.read(id).catch((error) => {
      if (!hasCode(error, "approval_not_found")) throw error;
    });
    if (approval?.status !== "open") await this.remove(id);
  }

  /** While we were cut off, any approval may have been decided, and any write of ours may have failed. */
  private async catchUp(): Promise<void> {
    await Promise.all([...this.items.keys()].map((id) => this.dropIfDecided(id)));
    await this.publish();
  }

  private publish(): Promise<void> {
    return this.writes.add(() =>
      this.write().catch((error) => {
        if (!hasCode(error, "session_not_found")) throw error;
        // The user has deleted it in the app.
        return this.close().then(() => this.write());
      }),
    );
  }

  private async write(): Promise<void> {
    if (this.items.size === 0) return this.close();
    const { record } = this.hosted ?? (await this.open());
    const requests = Object.fromEntries([...this.items].map(([id, { request }]) => [id, request]));
    record.state = await record.channel.writeState(record.state, { requests });
  }

  private async open(): Promise<{ record: HostRecord }> {
    const { relay } = this.store;
    const basics = { path: PRODUCT.name, host: hostname(), lifecycleState: "running" };
    await relay.socket.ready();
    const record = await relay.createSession(changeMetadata(basics, { title: "Approvals", notes: { inbox: true } }));
    const permission = ({ id, approved }: Json): void => {
      if (this.items.has(String(id))) this.onDecision(String(id), approved === true);
    };
    this.hosted = { record, stop: hostSession(relay, record.channel, { permission }) };
    inBackground("deleting abandoned inboxes", this.deleteAbandoned());
    return this.hosted;
  }

  private async close(): Promise<void> {
    const { hosted } = this;
    this.hosted = undefined;
    hosted?.stop();
    await hosted?.record.channel.delete();
  }

  /** A server that was killed leaves its inbox behind, with buttons that do nothing. */
  private async deleteAbandoned(): Promise<void> {
    let seen = 0;
    for await (const { active, channel, metadata } of this.store.relay.sessions()) {
      const isAbandoned = !active && channel.id !== this.hosted?.record.channel.id;
      if (isAbandoned && readMetadata(channel.vault.open(metadata.value)).notes.inbox) await channel.delete();
      if (++seen === SWEPT_SESSIONS) return;
    }
  }
}
