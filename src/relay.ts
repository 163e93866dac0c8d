import type { Credentials } from "./credentials";
import { AccountKeys, newKey } from "./crypto";
import { asList, asNumber, asObject, asText, isObject, type Json } from "./json";
import { Channel, type Versioned } from "./relay-channel";
import { RelayHttp } from "./relay-http";
import { RelaySocket, type SocketEvent } from "./relay-socket";
import { type Sealed, Vault } from "./relay-vault";
import { Changes } from "./waiting";

const ACTIVE_LIMIT = 500;
const PAGE_LIMIT = 200;

/** A session or a computer as the relay stores it. Times are on the relay's clock. */
export interface HostRecord {
  channel: Channel;
  seq: number;
  active: boolean;
  activeAt: number;
  createdAt: number;
  updatedAt: number;
  metadata: Versioned;
  state: Versioned;
}

export type Update =
  | { type: "new-session" | "new-computer"; id: string; record: HostRecord }
  | { type: "session" | "computer"; id: string; metadata?: Versioned; state?: Versioned }
  | { type: "message"; id: string; row: unknown }
  | { type: "session-beat" | "computer-beat"; id: string; active: boolean; thinking: boolean; hostTime: number }
  | { type: "queue-empty" | "session-deleted" | "computer-deleted" | "artifact"; id: string };

/** One signed-in account on a relay: its lists, and its live updates. */
export class Relay {
  readonly keys: AccountKeys;
  readonly http: RelayHttp;
  readonly socket: RelaySocket;
  readonly updates = new Changes<Update>();

  constructor({ secret, serverUrl, token }: Credentials, onToken: (token: string) => void) {
    this.keys = new AccountKeys(secret);
    this.http = new RelayHttp(serverUrl, { token, onToken, prove: () => this.keys.proveOwnership() });
    this.socket = new RelaySocket(this.http);
    this.socket.events.listen((event) => {
      const update = this.readUpdate(event);
      if (update) this.updates.emit(update);
    });
  }

  computers(): Promise<HostRecord[]> {
    return this.records("/v1/machines");
  }

  async activeSessions(): Promise<HostRecord[]> {
    const listed = await this.records(`/v2/sessions/active?limit=${ACTIVE_LIMIT}`, "sessions");
    if (listed.length < ACTIVE_LIMIT) return listed;
    const active: HostRecord[] = [];
    for await (const record of this.sessions()) if (record.active) active.push(record);
    return active;
  }

  /** Every session, newest first, from below the id `before`. */
  async *sessions(before?: string): AsyncGenerator<HostRecord> {
    for (let page = await this.page({ before }); ; page = await this.page({ before: page.at(-1)?.channel.id })) {
      yield* page;
      if (page.length < PAGE_LIMIT) return;
    }
  }

  sessionsChangedSince(changedSince: number): Promise<HostRecord[]> {
    return this.page({ changedSince });
  }

  /** There is no route for one session: ask for the first id below one that sorts just above it. */
  async session(id: string): Promise<HostRecord | undefined> {
    const [record] = await this.page({ before: `${id}0`, limit: 1 });
    return record?.channel.id === id ? record : undefined;
  }

  /** Makes a session record with no process behind it. */
  async createSession(metadata: Json): Promise<HostRecord> {
    const dataEncryptionKey = this.keys.wrap(newKey());
    const sealed = new Vault(this.keys, dataEncryptionKey).seal(metadata);
    const body = { tag: crypto.randomUUID(), metadata: sealed, dataEncryptionKey };
    return this.readRecord(asObject((await this.http.json<Json>("POST", "/v1/sessions", body)).session));
  }

  async connectedServices(): Promise<string[]> {
    return asList((await this.http.json<Json>("GET", "/v1/account/profile")).connectedServices).map(String);
  }

  async serviceToken(vendor: string): Promise<string | undefined> {
    return asText((await this.http.json<Json>("GET", `/v1/connect/${encodeURIComponent(vendor)}/token`)).token);
  }

  private page(query: { before?: string; changedSince?: number; limit?: number }): Promise<HostRecord[]> {
    const search = new URLSearchParams({ limit: String(query.limit ?? PAGE_LIMIT) });
    if (query.before) search.set("cursor", `cursor_v1_${query.before}`);
    if (query.changedSince) search.set("changedSince", query.changedSince.toFixed());
    return this.records(`/v2/sessions?${search}`, "sessions");
  }

  private async records(path: string, field?: string): Promise<HostRecord[]> {
    const { rows } = await this.http.list("GET", path, field);
    return rows.map((row) => this.readRecord(asObject(row)));
  }

  private readRecord(row: Json): HostRecord {
    const vault = new Vault(this.keys, asText(row.dataEncryptionKey));
    const number = (field: string): number => asNumber(row[field]) ?? 0;
    return {
      channel: new Channel(String(row.id ?? row.machineId), vault, this.http, this.socket),
      seq: number("seq"),
      active: row.active === true,
      activeAt: number("activeAt"),
      createdAt: number("createdAt"),
      updatedAt: number("updatedAt"),
      metadata: { value: row.metadata as Sealed, version: number("metadataVersion") },
      state: { value: row.agentState as Sealed, version: number("agentStateVersion") },
    };
  }

  private readUpdate({ name, argument }: SocketEvent): Update | undefined {
    const event = asObject(name === "update" ? asObject(argument).body : argument);
    const id = asText(event.sid ?? event.sessionId ?? event.machineId ?? event.artifactId ?? event.id);
    if (!id) return undefined;
    const beat = (type: "session-beat" | "computer-beat"): Update => {
      const hostTime = asNumber(event.activeAt) ?? 0;
      return { type, id, active: event.active === true, thinking: event.thinking === true, hostTime };
    };
    switch (event.t ?? event.type) {
      case "activity":
        return beat("session-beat");
      case "machine-activity":
        return beat("computer-beat");
      case "new-message":
        return { type: "message", id, row: event.message };
      case "update-session":
        return { type: "session", id, metadata: versioned(event.metadata), state: versioned(event.agentState) };
      case "update-machine":
        return { type: "computer", id, metadata: versioned(event.metadata) };
      case "new-session":
        return { type: "new-session", id, record: this.readRecord(event) };
      case "new-machine":
        return { type: "new-computer", id, record: this.readRecord(event) };
      case "delete-session":
        return { type: "session-deleted", id };
      case "delete-machine":
        return { type: "computer-deleted", id };
      case "session-event":
        return event.kind === "done" ? { type: "queue-empty", id } : undefined;
      case "update-artifact":
      case "delete-artifact":
        return { type: "artifact", id };
      default:
        return undefined;
    }
  }
}

function versioned(field: unknown): Versioned | undefined {
  return isObject(field) ? { value: field.value as Sealed, version: asNumber(field.version) ?? 0 } : undefined;
}
