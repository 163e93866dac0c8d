// A network between a client and the relay that can be slow, broken or watched. It works on raw TCP, so that it adds
// no buffering of its own. Opening a connection is free: only data is delayed.
import { createServer } from "node:net";
import { listenOnLoopback } from "../loopback.js";
import { Link } from "./link.js";
import { textFrames } from "./wire.js";

export async function startProxy(relayUrl, { roundTripMs = 0, prefix = "", records = true } = {}) {
  const { hostname, port } = new URL(relayUrl);
  const shared = {
    target: { host: hostname.replace(/[[\]]/g, ""), port: Number(port || 80) },
    roundTripMs,
    records,
    prefix: prefix.replace(/^\/*/, "/").replace(/\/$/, ""),
    links: new Set(),
    requests: [],
    transcripts: [],
    bytes: { up: 0, down: 0 },
    isDown: false,
    isBlackhole: false,
    chooseFault: undefined,
  };

  const server = createServer((client) =>
    shared.isDown ? client.destroy() : shared.links.add(new Link(client, shared)),
  );

  function cut() {
    for (const link of shared.links) link.cut();
  }

  return {
    url: (await listenOnLoopback(server)) + shared.prefix,
    /** `{method, path, headers, body, status, startedAt, answeredAt}`. The path has its query but not the prefix. */
    requests: shared.requests,
    cut,

    get bytes() {
      return shared.bytes.up + shared.bytes.down;
    },

    get sockets() {
      return [...shared.links].filter((link) => link.isWebSocket && link.isOpen).length;
    },

    /** WebSocket text frames as `{at, from: "client" | "relay", text}`, decoded only when asked for. */
    get frames() {
      return shared.transcripts
        .flatMap((transcript) => Object.entries(transcript))
        .flatMap(([from, chunks]) => textFrames(chunks).map((frame) => ({ ...frame, from })))
        .sort((a, b) => a.at - b.at);
    },

    setDown(isDown) {
      shared.isDown = isDown;
      if (isDown) cut();
    },

    setBlackhole(isBlackhole) {
      shared.isBlackhole = isBlackhole;
    },

    /** The connections that are open now go on reaching the relay, but nothing comes back on them. */
    deafen({ socketsOnly = false } = {}) {
      for (const link of shared.links) if (link.isWebSocket || !socketsOnly) link.deafen();
    },

    /** The connections that are open now hold their data back, and lose none. */
    setPaused(isPaused) {
      for (const link of shared.links) link.setPaused(isPaused);
    },

    /** Puts a text frame on each open WebSocket, as if from the relay. */
    inject(text) {
      for (const link of shared.links) link.inject(text);
    },

    /**
     * `choose(request)` sees each request, WebSocket upgrades included, and may be async. It returns
     * `{status, body?, headers?}`, `{delayMs}`, `"lose-response"`, or nothing to let the request pass.
     */
    fault(choose) {
      shared.chooseFault = choose;
    },

    close() {
      cut();
      server.close();
    },
  };
}
