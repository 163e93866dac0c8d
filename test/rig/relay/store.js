// Everything the relay remembers, one Account at a time, and the fan-out of its changes to that account's sockets.
import { randomUUID } from "node:crypto";

export const accounts = new Map();
const tokens = new Map();
let idCounter = 0;

const base36 = (number, width) => Math.floor(number).toString(36).padStart(width, "0").slice(-width);
const random36 = (width) => base36(Math.random() * 36 ** width, width);

/** Shaped like a cuid and ascending like one, which cursor paging relies on. */
export const newId = () => `c${base36(Date.now(), 8)}${base36(idCounter++, 4)}rig0${random36(8)}`;

export const pick = (record, fields) => Object.fromEntries(fields.map((field) => [field, record[field]]));

export function accountForKey(publicKey) {
  if (!accounts.has(publicKey)) accounts.set(publicKey, new Account());
  return accounts.get(publicKey);
}

export function issueToken(account) {
  const token = randomUUID();
  tokens.set(token, account);
  return token;
}

export const accountForToken = (token) => tokens.get(token);

class Account {
  id = newId();
  sessions = new Map();
  sessionsByTag = new Map();
  machines = new Map();
  artifacts = new Map();
  kv = new Map();
  pushTokens = new Map();
  vendorTokens = new Map();
  usageReports = new Map();
  settings = { value: null, version: 0 };
  uploadWindow = { startedAt: 0, count: 0 };
  rpcHosts = new Map();
  #audiences = new Map();
  #updateSeq = 0;

  /** The sockets scoped to one session or machine id or, without an id, to the whole account. */
  audience(scopeId = "") {
    if (!this.#audiences.has(scopeId)) this.#audiences.set(scopeId, new Set());
    return this.#audiences.get(scopeId);
  }

  update(body, recipients) {
    const id = random36(6) + random36(6);
    this.#emit("update", { id, seq: ++this.#updateSeq, body, createdAt: Date.now() }, recipients);
  }

  ephemeral(event, recipients) {
    this.#emit("ephemeral", event, recipients);
  }

  #emit(name, payload, { alsoTo, except } = {}) {
    for (const socket of [...this.audience(), ...(alsoTo ? this.audience(alsoTo) : [])]) {
      if (socket !== except) socket.emit(name, payload);
    }
  }
}
