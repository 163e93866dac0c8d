import { Failure } from "./errors";
import { asNumber, asObject, asText, isObject, type Json } from "./json";
import type { RelayHttp } from "./relay-http";
import type { RelaySocket } from "./relay-socket";
import type { Sealed, Vault } from "./relay-vault";
import { Queue } from "./waiting";

/** The relay waits 15 s for a handler to appear, then 30 s for its answer. */
const CALL_MS = 50_000;
const WRITE_MS = 5_000;
const WRITE_ATTEMPTS = 12;
const NEWEST_SEQ = 2 ** 31 - 1;

/** One at a time, since each holds several copies of its file and takes the uplink that the socket needs. */
const uploads = new Queue();

export interface Versioned {
  value: Sealed | null;
  version: number;
}

export interface StoredMessage {
  seq: number;
  storedAt: number;
  localId?: string;
  open(): unknown;
}

export interface MessagePage {
  /** Oldest first. */
  messages: StoredMessage[];
  hasMore: boolean;
}

/** The encrypted line to one session or computer. */
export class Channel {
  constructor(
    readonly id: string,
    readonly vault: Vault,
    private readonly http: RelayHttp,
    private readonly socket: RelaySocket,
  ) {}

  /** Calls a method on the host. A handler's own failure comes back as `{error}`, like any other result. */
  async call(method: string, params: Json = {}, timeoutMs = CALL_MS): Promise<Json> {
    const request = { method: `${this.id}:${method}`, params: this.vault.seal(params) };
    const ack = asObject(await this.socket.ask(["rpc-call", request], timeoutMs));
    if (ack.ok) return asObject(this.vault.open(ack.result as Sealed));
    if (ack.error === "RPC method not available") {
      throw new Failure(
        "unsupported",
        `Nothing took the ${method} call, so nothing was done. Happy on that computer is down or too old for it: update it there, then run \`happy daemon stop\` and \`happy daemon start\`.`,
      );
    }
    throw new Failure("outcome_unknown", `The ${method} call got no answer, and may or may not have taken effect.`, {
      reason: ack.error,
    });
  }

  /** Whether the host is there, by a call that every Happy process takes and that does nothing. */
  responds(timeoutMs: number): Promise<boolean> {
    return this.call("readFile", { path: "." }, timeoutMs).then(Boolean, () => false);
  }

  /** Applies `change` to the newest metadata, again if another writer got there first. */
  writeMetadata(known: Versioned, change: (metadata: Json) => Json): Promise<Versioned> {
    return this.write("update-metadata", "metadata", known, (metadata) => {
      if (!isObject(metadata)) throw new Failure("action_failed", "The session's metadata cannot be decrypted.");
      return change(metadata);
    });
  }

  /** Only for a session that we host ourselves. */
  writeState(known: Versioned, state: Json): Promise<Versioned> {
    return this.write("update-state", "agentState", known, () => state);
  }

  messagesAfter(seq: number): Promise<MessagePage> {
    return this.page(`after_seq=${seq}&limit=500`);
  }

  messagesBefore(seq: number, limit: number): Promise<MessagePage> {
    return this.page(`before_seq=${Math.min(seq, NEWEST_SEQ)}&limit=${Math.min(limit, 500)}`);
  }

  /** Stores messages in one transaction. The relay keeps one message for each `localId`. */
  async post(drafts: { localId: string; body: Json }[]): Promise<StoredMessage[]> {
    const messages = drafts.map(({ localId, body }) => ({ localId, content: this.vault.seal(body) }));
    const { rows } = await this.http.list("POST", this.route("v3", "messages"), "messages", { messages });
    return rows.map((row) => {
      const c = messages.find(({ localId }) => localId === asObject(row).localId)?.content;
      return this.readMessage({ ...asObject(row), content: { c } });
    });
  }

  readMessage(row: unknown): StoredMessage {
    const { seq, createdAt, localId, content } = asObject(row);
    return {
      seq: Number.isInteger(seq) && Number(seq) <= NEWEST_SEQ ? Number(seq) : 0,
      storedAt: asNumber(createdAt) ?? 0,
      localId: asText(localId),
      open: () => this.vault.open(asObject(content).c as Sealed),
    };
  }

  /** Marks the record inactive. It stops no process. */
  async markInactive(): Promise<void> {
    await this.http.json("POST", this.route("v1", "archive"), {});
  }

  async delete(): Promise<void> {
    await this.http.send("DELETE", `/v1/sessions/${this.id}`);
  }

  async push(title: string, body: string): Promise<void> {
    const data = { sessionId: this.id };
    await this.http.json("POST", this.route("v1", "push-event"), { kind: "permission", title, body, data });
  }

  /** Stores a file and returns its reference. */
  upload(filename: string, bytes: Uint8Array): Promise<string> {
    return uploads.add(() => this.store(filename, bytes));
  }

  async download(ref: string): Promise<Buffer> {
    const route = this.route("v1", "attachments/request-download");
    const { downloadUrl } = await this.http.json<{ downloadUrl: string }>("POST", route, { ref });
    return this.vault.blobCipher().open(await this.http.transfer(downloadUrl));
  }

  private async store(filename: string, bytes: Uint8Array): Promise<string> {
    const blob = new Blob([this.vault.blobCipher().seal(bytes)], { type: "application/octet-stream" });
    const slot = await this.http.json<{ ref: string; uploadUrl: string; method: string; formFields?: Json }>(
      "POST",
      this.route("v1", "attachments/request-upload"),
      { filename, size: blob.size },
    );
    const body = slot.method === "POST" ? asForm(slot.formFields, blob, filename) : blob;
    await this.http.transfer(slot.uploadUrl, slot.method, body);
    return slot.ref;
  }

  private async write(
    event: string,
    field: string,
    known: Versioned,
    next: (old: unknown) => Json,
  ): Promise<Versioned> {
    let current = known;
    for (let attempt = 0; attempt < WRITE_ATTEMPTS; attempt++) {
      const value = this.vault.seal(next(this.vault.open(current.value)));
      const request = { sid: this.id, [field]: value, expectedVersion: current.version };
      const ack = asObject(await this.socket.ask([event, request], WRITE_MS));
      if (typeof ack.version === "number") current = { value: ack[field] as Sealed, version: ack.version };
      // The relay never answers for a deleted session, but its message route says so.
      else await this.messagesBefore(1, 1);
      if (ack.result === "success") return current;
    }
    throw new Failure("conflict", "Other writers kept changing the session. Try again.");
  }

  private async page(query: string): Promise<MessagePage> {
    const { rows, hasMore } = await this.http.list("GET", `${this.route("v3", "messages")}?${query}`, "messages");
    const messages = rows.map((row) => this.readMessage(row));
    return { messages: messages.sort((a, b) => a.seq - b.seq), hasMore: hasMore === true };
  }

  private route(version: string, tail: string): string {
    return `/${version}/sessions/${encodeURIComponent(this.id)}/${tail}`;
  }
}

/** An object store wants its own fields first, and the file last. */
function asForm(fields: Json | undefined, blob: Blob, filename: string): FormData {
  const form = new FormData();
  for (const [name, value] of Object.entries(fields ?? {})) form.append(name, String(value));
  form.append("file", blob, filename);
  return form;
}
