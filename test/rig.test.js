// The other tests are only as good as the rig, so it is checked against recordings of the real stack.
import { afterEach, beforeEach, expect, test } from "bun:test";
import { randomBytes, randomUUID } from "node:crypto";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { accountKeys, base64, fromBase64 } from "./rig/crypto.js";
import { agentText, startRig } from "./rig/index.js";
import { Watchers } from "./rig/waiting.js";

const recording = (name) => readFileSync(new URL(`recordings/${name}`, import.meta.url), "utf8");

let rig;
beforeEach(async () => {
  rig = await startRig();
});
afterEach(() => rig.close());

/** A WebSocket without Socket.IO on top, which answers pings and keeps every other frame. */
function rawSocket(baseUrl) {
  const socket = new WebSocket(`${baseUrl.replace("http", "ws")}/v1/updates/?EIO=4&transport=websocket`);
  const frames = [];
  const watchers = new Watchers();
  socket.addEventListener("message", ({ data }) => {
    if (data === "2") return socket.send("3");
    frames.push(data);
    watchers.changed();
  });
  return {
    send: (frame) => socket.send(frame),
    closed: once(socket, "close").then(([{ code }]) => code),
    next: () =>
      watchers.until(
        () => frames.shift(),
        () => "a frame",
      ),
  };
}

const CUID = /\bc[a-z0-9]{24}/g;
const UUID = /[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}/g;

/** Blanks what differs from run to run: ids, times and the port. Everything else has to be equal. */
function shapeOf(text) {
  const blanked = text
    .replace(CUID, "CUID")
    .replace(/(?<=cursor_v1_)\w+/g, "CUID")
    .replace(UUID, "UUID")
    .replace(/(?<=:)\d{13}\b/g, '"TIME"')
    .replace(/(?<="s?id":")([\w-]{12}|[\w-]{20})(?=")/g, "RANDOM")
    .replace(/http:\/\/[^/]+/g, "ORIGIN");
  const [, packetType, json] = /^(\d*)(.*)$/s.exec(blanked);
  return { packetType, json: JSON.parse(json) };
}

test("the relay agrees with the recorded exchanges", async () => {
  const steps = recording("relay-exchanges.jsonl").trim().split("\n").map(JSON.parse);
  // Maps what the recording holds to its counterpart in this run. Fresh values keep a shared relay from objecting.
  const counterparts = new Map([["TOKEN", rig.phone.token]]);
  for (const { request } of steps) {
    if (request?.id) counterparts.set(request.id, randomUUID());
    if (request?.publicKey) counterparts.set(request.publicKey, base64(randomBytes(32)));
  }
  const translate = (text) => [...counterparts].reduce((result, [from, to]) => result.replaceAll(from, to), text);

  // The recorded socket was listening before each request, so its frames are read after the request that caused them.
  const socket = rawSocket(rig.relayUrl);
  const framesDue = [];
  async function expectFrames() {
    for (const frame of framesDue.splice(0)) expect(shapeOf(await socket.next())).toEqual(shapeOf(frame));
  }

  async function replayHttp({ http, request, status, response: recorded }) {
    const [method, path] = translate(http).split(" ");
    const headers = { authorization: `Bearer ${status === 401 ? "bad" : rig.phone.token}` };
    if (request) headers["content-type"] = "application/json";
    const body = request ? translate(JSON.stringify(request)) : undefined;
    const response = await fetch(rig.relayUrl + path, { method, headers, body });
    const text = await response.text();
    expect([http, response.status, shapeOf(text)]).toEqual([http, status, shapeOf(JSON.stringify(recorded))]);
    if (recorded.session) counterparts.set(recorded.session.id, JSON.parse(text).session.id);
  }

  let second;
  for (const step of steps.filter(({ frame }) => frame !== "2" && frame !== "3")) {
    if (step.http) {
      await replayHttp(step);
      await expectFrames();
    } else if (step.closed) {
      expect(await socket.closed).toBe(step.closed);
    } else if (step.socket === "relay") {
      framesDue.push(step.frame);
      if (!step.frame.startsWith("42")) await expectFrames();
    } else if (step.socket === "client") {
      await expectFrames();
      const frame = translate(step.frame).replace(/(?<="time":)\d+/, Date.now());
      socket.send(frame.startsWith("(") ? "4".repeat(1_000_100) : frame);
      if (frame.includes("session-alive")) await rig.phone.until(({ thinking }) => thinking);
    } else if (step.socket === "client, second connection") {
      second = rawSocket(rig.relayUrl);
      await second.next();
      second.send(step.frame);
    } else {
      expect(await second.next()).toBe(step.frame);
    }
  }
}, 40_000);

test("the rig's keys open what the real CLI encrypted", () => {
  const vectors = JSON.parse(recording("crypto-vectors.json"));
  const keys = accountKeys(fromBase64(vectors.secret));
  expect(keys.loginProof().publicKey).toBe(vectors.signingPublicKey);
  expect(base64(keys.contentPublicKey)).toBe(vectors.contentPublicKey);
  for (const { wrappedKey, message } of vectors.sessions) {
    expect(keys.cipherFor(wrappedKey).decrypt(message.ciphertext)).toEqual(message.plaintext);
  }
});

test.each(["claude", "codex", "gemini"])(
  "a simulated %s asks, merges its queue and outlives a restart",
  async (flavor) => {
    const { phone } = rig;
    const session = await (await rig.simulatedComputer()).session({ flavor });
    await phone.send(session.id, "[[bash make]]");
    const [request] = await phone.untilRequests(session.id);
    await phone.send(session.id, "[[say two]]");
    await phone.send(session.id, "[[say three]]");
    await phone.rpc(session.id, "permission", { id: request.id, approved: true });

    const reply = await phone.until(({ message }) => message && agentText(message) === "three");
    const heartbeatsBefore = phone.events
      .slice(0, phone.events.indexOf(reply))
      .filter(({ type }) => type === "activity");
    expect(heartbeatsBefore.at(-1).thinking).toBe(false);
    expect(session.turns).toEqual(["[[bash make]]", "[[say two]]\n[[say three]]"]);

    if (rig.hasPrivateRelay) await rig.restartRelay();
    await phone.send(session.id, "again");
    expect(await phone.untilText(session.id, "again")).toBe("HEARD again");
  },
);

test("the proxy delays, fails and cuts traffic", async () => {
  const proxy = await rig.proxy({ roundTripMs: 40, prefix: "/happy" });
  const health = () => fetch(`${proxy.url}/health`, { keepalive: false });

  const startedAt = performance.now();
  expect((await health()).status).toBe(200);
  expect(performance.now() - startedAt).toBeGreaterThanOrEqual(40);

  proxy.fault(() => ({ status: 503 }));
  expect((await health()).status).toBe(503);
  proxy.fault(() => "lose-response");
  await expect(health()).rejects.toThrow();
  expect(proxy.requests.at(-1)).toMatchObject({ method: "GET", path: "/health", status: 200 });
  proxy.fault();

  const socket = rawSocket(proxy.url);
  await socket.next();
  socket.send("40{}");
  const refusal = await socket.next();
  expect(proxy.frames.slice(1).map(({ text }) => text)).toEqual(["40{}", refusal]);
  expect(proxy.sockets).toBe(1);
  proxy.cut();
  expect(await socket.closed).toBe(1006);
  expect(proxy.sockets).toBe(0);
});
