import { hostname } from "node:os";
import type { Json } from "./json";
import { inBackground } from "./log";
import { PRODUCT } from "./product";
import type { HostRecord, Relay } from "./relay";
import { hostSession } from "./relay-hosting";
import { changeMetadata } from "./session-metadata";
import { Queue } from "./waiting";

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
    readonly relay: Relay,
    private readonly onDecision: (id: string, approved: boolean) => void,
  ) {}

  has(id: string): boolean {
    return this.items.has(id);
  }

  get ids(): string[] {
    return [...this.items.keys()];
  }

  async add(id: string, tool: string, input: Json, expiresInMs: number): Promise<void> {
    if (this.has(id)) return;
    const timer = setTimeout(
      () => inBackground("updating the inbox", this.remove(id)),
      Math.min(expiresInMs, 2 ** 31 - 1),
    );
    this.items.set(id, { request: { tool, arguments: input, createdAt: Date.now() }, timer });
    await this.publish();
    // A push is not encrypted, so it names the action and nothing else.
    await this.hosted?.record.channel.push("Approval needed", tool);
  }

  async remove(...ids: string[]): Promise<void> {
    for (const id of ids) clearTimeout(this.items.get(id)?.timer);
    if (ids.filter((id) => this.items.delete(id)).length > 0) await this.publish();
  }

  /** Resolves when all changes so far have reached the relay. */
  publish(): Promise<void> {
    return this.writes.add(async () => {
      if (this.items.size === 0) return this.close();
      const { record } = this.hosted ?? (await this.open());
      const requests = Object.fromEntries([...this.items].map(([id, { request }]) => [id, request]));
      record.state = await record.channel.writeState(record.state, { requests });
    });
  }

  private async open(): Promise<{ record: HostRecord }> {
    const basics = { path: PRODUCT.name, host: hostname(), lifecycleState: "running" };
    const record = await this.relay.createSession(
      changeMetadata(basics, { title: "Approvals", notes: { inbox: true } }),
    );
    await this.relay.socket.ready();
    const permission = ({ id, approved }: Json): void => {
      if (this.has(String(id))) this.onDecision(String(id), approved === true);
    };
    this.hosted = { record, stop: hostSession(this.relay, record.channel, { permission }) };
    return this.hosted;
  }

  private async close(): Promise<void> {
    const { hosted } = this;
    this.hosted = undefined;
    hosted?.stop();
    await hosted?.record.channel.delete();
  }
}
