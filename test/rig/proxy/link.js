// One client connection and its own connection to the relay.
import { connect } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { delayLine } from "./delay-line.js";
import { afterHead, readRequest, statusOf, writeRequest, writeResponse, writeTextFrame } from "./wire.js";

export class Link {
  isWebSocket = false;
  #proxy;
  #client;
  #relay;
  #upstream;
  #downstream;
  #unread = Buffer.alloc(0);
  /** The request whose response has not begun. Clients do not pipeline, so there is at most one. */
  #awaited;
  #transcript = { client: [], relay: [] };
  /** A stream with a gap cannot recover, so an end whose bytes were swallowed stays unheard for good. */
  #unheard = new Set();

  constructor(client, proxy) {
    this.#proxy = proxy;
    this.#client = client;
    this.#relay = connect(proxy.target);
    this.#upstream = delayLine(proxy.roundTripMs / 2);
    this.#downstream = delayLine(proxy.roundTripMs / 2);
    this.#carry(client, this.#relay, this.#upstream, (bytes) => this.#fromClient(bytes));
    this.#carry(this.#relay, client, this.#downstream, (bytes) => this.#fromRelay(bytes));
  }

  get isOpen() {
    return !this.#client.destroyed;
  }

  cut() {
    this.#client.destroy();
    this.#relay.destroy();
  }

  /** Hands the client a frame that the relay never sent. */
  inject(text) {
    if (this.isWebSocket) this.#toClient(writeTextFrame(text));
  }

  /** The client still reaches the relay, but hears nothing more from it. */
  deafen() {
    this.#unheard.add(this.#relay);
  }

  setPaused(isPaused) {
    for (const end of [this.#client, this.#relay]) end[isPaused ? "pause" : "resume"]();
  }

  #carry(source, destination, line, receive) {
    source.setNoDelay(true);
    source.on("data", (bytes) => this.#swallows(source) || receive(bytes));
    // An error is followed by a close, and that is what the other end learns of.
    source.on("error", () => {});
    source.on("close", () => {
      if (!this.#swallows(source)) line(() => destination.end());
      if (this.#client.destroyed && this.#relay.destroyed) this.#proxy.links.delete(this);
    });
  }

  #swallows(source) {
    if (this.#proxy.isBlackhole) this.#unheard.add(this.#client).add(this.#relay);
    return this.#unheard.has(source);
  }

  #toRelay(bytes) {
    this.#upstream(() => this.#relay.writable && this.#relay.write(bytes));
  }

  #toClient(bytes) {
    this.#proxy.bytes.down += bytes.length;
    this.#downstream(() => this.#client.writable && this.#client.write(bytes));
  }

  #fromClient(bytes) {
    this.#proxy.bytes.up += bytes.length;
    if (this.isWebSocket) {
      this.#record("client", bytes);
      return this.#toRelay(bytes);
    }
    this.#unread = Buffer.concat([this.#unread, bytes]);
    const request = readRequest(this.#unread);
    if (!request) return;
    this.#unread = this.#unread.subarray(request.length);
    this.#forward(request);
  }

  async #forward(request) {
    const { prefix, requests, chooseFault } = this.#proxy;
    const { method, headers, body } = request;
    const isUnderPrefix = request.path.startsWith(`${prefix}/`);
    const path = isUnderPrefix ? request.path.slice(prefix.length) : request.path;
    const entry = { method, path, headers, body: body.toString(), startedAt: performance.now() };
    if (this.#proxy.records) requests.push(entry);

    const fault = isUnderPrefix ? await chooseFault?.(entry) : { status: 404, body: "Not found" };
    this.#awaited = { entry, losesResponse: fault === "lose-response" };
    if (fault?.delayMs) await sleep(fault.delayMs);
    if (fault?.status) this.#upstream(() => this.#fromRelay(writeResponse(fault)));
    else this.#toRelay(writeRequest({ ...request, path }));
  }

  #fromRelay(bytes) {
    const awaited = this.#awaited;
    this.#awaited = undefined;
    if (awaited) {
      const status = statusOf(bytes);
      Object.assign(awaited.entry, { status, answeredAt: performance.now() + this.#proxy.roundTripMs / 2 });
      if (awaited.losesResponse) return this.cut();
      this.isWebSocket = status === 101;
      if (this.isWebSocket) this.#proxy.transcripts.push(this.#transcript);
    }
    if (this.isWebSocket) this.#record("relay", awaited ? afterHead(bytes) : bytes);
    this.#toClient(bytes);
  }

  #record(from, bytes) {
    if (this.#proxy.records) this.#transcript[from].push({ at: performance.now(), bytes });
  }
}
