// What simulated daemons and sessions have in common: a scoped socket, a heartbeat, RPC methods and versioned fields.
import { setTimeout as sleep } from "node:timers/promises";
import { connected, writeVersioned } from "../account.js";

const RECONNECT_POLL_MS = 50;

export class Host {
  /** Every RPC received, as `{method, params}`. */
  calls = [];
  socket;
  clockAheadMs = 0;
  #methods = new Map();
  #heartbeat;
  #writes = Promise.resolve();

  constructor(account, encryption) {
    this.account = account;
    this.cipher = account.keys.newCipher(encryption);
    this.handle("readFile", () => ({ success: false, error: "EISDIR: illegal operation on a directory, read" }));
    this.handle("bash", ({ command }) => this.runScript(command));
  }

  get isLive() {
    return Boolean(this.socket?.active);
  }

  now() {
    return Date.now() + this.clockAheadMs;
  }

  /** Adds or replaces an RPC method. What the handler throws reaches the caller as `{error}`. */
  handle(method, handler) {
    this.#methods.set(method, handler);
    if (this.socket?.connected) this.#register(method);
  }

  /** Nothing is executed. A host knows a few scripts by sight, and the product reads the exit code from stderr. */
  async runScript(script) {
    const stdout = await this.outputOf(script);
    const stderr = stdout === undefined ? "A simulated host has no shell 127\n" : " 0\n";
    return { success: true, stdout: stdout ?? "", stderr, exitCode: 0 };
  }

  /** Goes silent, without a word to the relay. */
  crash() {
    clearInterval(this.#heartbeat);
    this.socket?.close();
  }

  async goOnline(auth, heartbeatMs, listeners = {}) {
    this.socket = this.account.socket(auth);
    this.socket.on("rpc-request", async (request, ack) => ack(this.cipher.encrypt(await this.#answer(request))));
    this.socket.on("connect", () => {
      for (const method of this.#methods.keys()) this.#register(method);
      this.beat();
    });
    for (const [name, listener] of Object.entries(listeners)) this.socket.on(name, listener);
    this.#heartbeat = setInterval(() => this.beat(), heartbeatMs);
    await connected(this.socket);
    await this.settled();
  }

  /** Missed heartbeats are not made up for. */
  emitIfConnected(name, payload) {
    if (this.socket?.connected) this.socket.emit(name, payload);
  }

  /** Resolves once the relay has handled everything emitted so far. */
  async settled() {
    if (this.socket?.connected) await this.socket.emitWithAck("ping").catch(() => {});
  }

  /** Changes one versioned field of this host's record. Writes take turns. */
  write(target, change) {
    const attempt = () => writeVersioned({ socket: this.socket, ...target, cipher: this.cipher, record: this }, change);
    const done = this.#writes.then(() => this.outlastingOutages(attempt));
    this.#writes = done.catch(() => {});
    return done;
  }

  /** Like the real CLI, a live host keeps trying while the relay is away. It gives up if it dies or is deleted. */
  async outlastingOutages(attempt) {
    const wasLive = this.isLive;
    for (;;) {
      try {
        return await attempt();
      } catch (error) {
        if (error.status === 404 || (this.socket && !this.isLive)) return;
        const isOutage = error.code || /disconnected|timed out|fetch failed/.test(error.message);
        if (!wasLive || !isOutage) throw error;
        await sleep(RECONNECT_POLL_MS);
      }
    }
  }

  #register(method) {
    this.socket.emit("rpc-register", { method: `${this.id}:${method}` });
  }

  async #answer(request) {
    try {
      const method = request.method.slice(`${this.id}:`.length);
      const params = this.cipher.decrypt(request.params);
      this.calls.push({ method, params });
      return await this.#methods.get(method)(params);
    } catch (error) {
      return { error: error.message };
    }
  }
}
