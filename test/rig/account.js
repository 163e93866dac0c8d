// A logged-in account: the transport that the phone and the simulated hosts share.
import { randomBytes, randomUUID } from "node:crypto";
import { io } from "socket.io-client";
import { accountKeys } from "./crypto.js";

const ACK_TIMEOUT_MS = 10_000;
const BATCH_SIZE = 100;

export class Account {
  keys = accountKeys(randomBytes(32));

  static async create(relayUrl) {
    const account = Object.assign(new Account(), { relayUrl });
    account.token = (await account.http("POST", "/v1/auth", account.keys.loginProof())).token;
    return account;
  }

  /** Returns the response body. Any status but 200 throws an error that has `status` and `body`. */
  async http(method, path, body) {
    const headers = this.token ? { authorization: `Bearer ${this.token}` } : {};
    const isBlob = body instanceof Uint8Array;
    if (body !== undefined) headers["content-type"] = isBlob ? "application/octet-stream" : "application/json";
    const response = await fetch(this.relayUrl + path, { method, headers, body: isBlob ? body : JSON.stringify(body) });

    const bytes = Buffer.from(await response.arrayBuffer());
    const answer = response.headers.get("content-type")?.includes("json") ? JSON.parse(bytes) : bytes;
    if (response.ok) return answer;
    const { status } = response;
    throw Object.assign(new Error(`${method} ${path} gave ${status}: ${bytes}`), { status, body: answer });
  }

  socket(auth) {
    return io(this.relayUrl, {
      path: "/v1/updates",
      transports: ["websocket"],
      auth: { token: this.token, ...auth },
      forceNew: true,
      reconnectionDelay: 50,
      reconnectionDelayMax: 500,
    });
  }

  /** Stores `{localId, content}` items in order and returns the relay's receipts. */
  async postMessages(sessionId, items) {
    const receipts = [];
    for (let start = 0; start < items.length; start += BATCH_SIZE) {
      const messages = items.slice(start, start + BATCH_SIZE);
      receipts.push(...(await this.http("POST", `/v3/sessions/${sessionId}/messages`, { messages })).messages);
    }
    return receipts;
  }

  async messagesAfter(sessionId, seq) {
    const messages = [];
    for (let hasMore = true; hasMore; ) {
      const after = messages.at(-1)?.seq ?? seq;
      const page = await this.http("GET", `/v3/sessions/${sessionId}/messages?after_seq=${after}&limit=500`);
      messages.push(...page.messages);
      hasMore = page.hasMore;
    }
    return messages;
  }
}

export const sealMessage = (cipher, body) => ({ localId: randomUUID(), content: cipher.encrypt(body) });

export function connected(socket) {
  if (socket.connected) return Promise.resolve();
  return new Promise((resolve, reject) => {
    socket.once("connect", resolve);
    // A socket that is still active tries again by itself; otherwise the relay has refused it.
    socket.on("connect_error", (error) => socket.active || reject(error));
  });
}

/**
 * Writes `record[field]` as every Happy client does, starting over from the relay's value if another writer got in first.
 * `change` may return the new value or edit its argument.
 */
export async function writeVersioned({ socket, event, address, cipher, record, field }, change) {
  for (;;) {
    const draft = structuredClone(record[field] ?? {});
    const edited = change(draft);
    const value = typeof edited === "object" ? edited : draft;
    const request = { ...address, [field]: cipher.encrypt(value), expectedVersion: record[`${field}Version`] };
    const reply = await socket.timeout(ACK_TIMEOUT_MS).emitWithAck(event, request);
    if (reply.result === "error") throw Object.assign(new Error(`The relay refused ${event}`), { status: 404 });
    Object.assign(record, { [field]: cipher.decrypt(reply[field]), [`${field}Version`]: reply.version });
    if (reply.result === "success") return record[field];
  }
}
