// The account's owner, as the phone app acts for them. Tests use it to set scenes and to see what really happened.
import { connected, sealMessage, writeVersioned } from "./account.js";
import { base64, boxFor, fromBase64 } from "./crypto.js";
import { agentText, userMessage } from "./messages.js";
import { Watchers } from "./waiting.js";

const RPC_TIMEOUT_MS = 50_000;
const ENCRYPTED_FIELDS = ["metadata", "agentState", "daemonState"];

export class Phone {
  /** Every socket event as `{at, type, id, ...fields}`, decrypted. `id` names the session, machine or artifact. */
  events = [];
  #account;
  #socket;
  #ciphers = new Map();
  #watchers = new Watchers();
  #inbox = Promise.resolve();

  constructor(account) {
    this.#account = account;
    this.keys = account.keys;
    this.token = account.token;
    this.#socket = account.socket({ clientType: "user-scoped", appState: "background" });
    this.#socket.on("update", ({ body: { t, ...fields } }) => this.#receive({ type: t, ...fields }));
    this.#socket.on("ephemeral", (event) => this.#receive(event));
  }

  connected() {
    return connected(this.#socket);
  }

  reconnected() {
    return new Promise((resolve) => this.#socket.once("connect", resolve));
  }

  close() {
    this.#socket.close();
  }

  http(method, path, body) {
    return this.#account.http(method, path, body);
  }

  async sessions() {
    const sessions = [];
    for (let cursor = ""; cursor !== null; ) {
      const page = await this.http("GET", `/v2/sessions?limit=200${cursor && `&cursor=${cursor}`}`);
      sessions.push(...page.sessions.map((record) => this.#openRecord(record)));
      cursor = page.nextCursor;
    }
    return sessions;
  }

  /** The relay has no route for one session, but a cursor just above its id finds it. */
  async session(id) {
    const [record] = (await this.http("GET", `/v2/sessions?limit=1&cursor=cursor_v1_${id}0`)).sessions;
    return record?.id === id ? this.#openRecord(record) : undefined;
  }

  async machines() {
    return (await this.http("GET", "/v1/machines")).map((record) => this.#openRecord(record));
  }

  async machine(id) {
    return (await this.machines()).find((machine) => machine.id === id);
  }

  async cipher(id) {
    if (!this.#ciphers.has(id) && !(await this.session(id)) && !(await this.machine(id))) {
      throw new Error(`The account has no session or machine ${id}`);
    }
    return this.#ciphers.get(id);
  }

  /** The whole history as `{seq, localId, createdAt, role, content, meta}`. */
  async messages(id) {
    const cipher = await this.cipher(id);
    return (await this.#account.messagesAfter(id, 0)).map((message) => openMessage(cipher, message));
  }

  async send(id, text, meta) {
    const [receipt] = await this.post(id, userMessage(text, meta));
    return receipt;
  }

  async post(id, ...bodies) {
    const cipher = await this.cipher(id);
    const items = bodies.map((body) => sealMessage(cipher, body));
    return this.#account.postMessages(id, items);
  }

  /** Returns the host's decrypted result, even if that is `{error}`. Throws if the relay could not get one. */
  async rpc(targetId, method, params = {}) {
    const cipher = await this.cipher(targetId);
    const call = { method: `${targetId}:${method}`, params: cipher.encrypt(params) };
    const reply = await this.#socket.timeout(RPC_TIMEOUT_MS).emitWithAck("rpc-call", call);
    if (!reply.ok) throw new Error(reply.error);
    return cipher.decrypt(reply.result);
  }

  /** Starts a session and returns its id. */
  async spawn(machineId, directory, params) {
    const request = { type: "spawn-in-directory", directory, agent: "claude", ...params };
    const result = await this.rpc(machineId, "spawn-happy-session", request);
    if (result.type !== "success") throw new Error(`Spawn failed: ${JSON.stringify(result)}`);
    return result.sessionId;
  }

  async updateMetadata(id, change) {
    const session = await this.session(id);
    const target = session
      ? { event: "update-metadata", address: { sid: id }, record: session }
      : { event: "machine-update-metadata", address: { machineId: id }, record: await this.machine(id) };
    return writeVersioned(
      { ...target, socket: this.#socket, cipher: await this.cipher(id), field: "metadata" },
      change,
    );
  }

  deleteSession(id) {
    return this.http("DELETE", `/v1/sessions/${id}`);
  }

  /** Takes the text of an account QR code, of a terminal QR code, or a terminal's web link. */
  async approvePairing(link) {
    const accountKey = /^happy:\/\/\/account\?([\w-]+)$/.exec(link)?.[1];
    const terminalKey = /(?:^happy:\/\/terminal\?|\/terminal\/connect#key=)([\w-]+)$/.exec(link)?.[1];
    if (!accountKey && !terminalKey) throw new Error(`The app would not recognise ${link}`);

    const recipient = fromBase64(accountKey ?? terminalKey);
    const publicKey = base64(recipient);
    const answer = (path, grant) => this.http("POST", path, { publicKey, response: base64(boxFor(recipient, grant)) });
    if (accountKey) return answer("/v1/auth/account/response", this.keys.secret);

    const { supportsV2 } = await this.http("GET", `/v1/auth/request/status?publicKey=${encodeURIComponent(publicKey)}`);
    const wrapOnlyGrant = Buffer.concat([Buffer.of(0), this.keys.contentPublicKey]);
    return answer("/v1/auth/response", supportsV2 ? wrapOnlyGrant : this.keys.secret);
  }

  /** The first matching event, past or future. Pass an earlier `events.length` as `from` to skip the older ones. */
  until(predicate, { from = 0, timeoutMs, what = `an event matching ${predicate}` } = {}) {
    let next = from;
    const scan = () => {
      for (; next < this.events.length; next++) if (predicate(this.events[next])) return this.events[next];
    };
    return this.#watchers.until(scan, () => what, timeoutMs);
  }

  /** The first words of the session's agent that contain a string or match a pattern. */
  async untilText(id, expected, options) {
    const matches = (text) => text && (typeof expected === "string" ? text.includes(expected) : expected.test(text));
    const isMatch = (event) => event.id === id && event.message && matches(agentText(event.message));
    return agentText((await this.until(isMatch, { what: `${id} to say ${expected}`, ...options })).message);
  }

  /** The session's pending requests as `{id, tool, arguments}`, once there are at least `count`. */
  async untilRequests(id, count = 1, options) {
    const pendingIn = ({ agentState }) => Object.entries(agentState?.requests ?? {});
    const from = this.events.length;
    let latest = await this.session(id);
    if (pendingIn(latest).length < count) {
      const { agentStateVersion: seen } = latest;
      const isEnough = (event) => event.id === id && event.agentStateVersion > seen && pendingIn(event).length >= count;
      latest = await this.until(isEnough, { from, what: `${count} pending request(s) in ${id}`, ...options });
    }
    return pendingIn(latest).map(([requestId, request]) => ({ id: requestId, ...request }));
  }

  /** Events queue up, because the key for one may have to be fetched first. */
  #receive(raw) {
    const event = {
      ...raw,
      at: performance.now(),
      id: raw.sid ?? raw.sessionId ?? raw.machineId ?? raw.artifactId ?? raw.id,
    };
    this.#inbox = this.#inbox.then(async () => {
      // Some tests store garbage on purpose.
      this.events.push(await this.#openEvent(event).catch((error) => ({ ...event, unreadable: error.message })));
      this.#watchers.changed();
    });
  }

  async #openEvent(event) {
    if (event.type === "new-session" || event.type === "new-machine") return this.#openRecord(event);
    if (event.type === "new-message")
      return { ...event, message: openMessage(await this.cipher(event.id), event.message) };
    if (event.type !== "update-session" && event.type !== "update-machine") return event;

    const cipher = await this.cipher(event.id);
    const opened = { ...event };
    for (const field of ENCRYPTED_FIELDS.filter((name) => event[name])) {
      Object.assign(opened, { [field]: cipher.decrypt(event[field].value), [`${field}Version`]: event[field].version });
    }
    return opened;
  }

  #openRecord(record) {
    try {
      if (!this.#ciphers.has(record.id)) this.#ciphers.set(record.id, this.keys.cipherFor(record.dataEncryptionKey));
      const { decrypt } = this.#ciphers.get(record.id);
      const fields = ENCRYPTED_FIELDS.filter((field) => field in record);
      return { ...record, ...Object.fromEntries(fields.map((field) => [field, decrypt(record[field])])) };
    } catch (error) {
      return { ...record, unreadable: error.message };
    }
  }
}

function openMessage(cipher, { seq, localId, createdAt, content }) {
  try {
    return { seq, localId, createdAt, ...cipher.decrypt(content.c) };
  } catch (error) {
    return { seq, localId, createdAt, unreadable: error.message };
  }
}
