// `serve`: MCP over HTTP, and who may use it.
import { afterAll, beforeAll, describe, expect, setDefaultTimeout, test } from "bun:test";
import { chmodSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { LIMITS } from "../src/limits.ts";
import { startRig } from "./rig/index.js";
import { lacks, run, serve } from "./tools.js";

setDefaultTimeout(60_000);

const TOKEN = "a-token-of-our-own";
const BEARER = { authorization: `Bearer ${TOKEN}` };
const INITIALIZE = {
  jsonrpc: "2.0",
  method: "initialize",
  params: { protocolVersion: "2024-11-05", capabilities: {}, clientInfo: { name: "test", version: "1.0.0" } },
  id: 1,
};
const PING = { jsonrpc: "2.0", method: "ping", id: 2 };
const onLinux = process.platform === "linux";

let rig;
let computer;
let server;

const start = (args, env) => serve(rig, args, { env: { HAPPY_MCP_HTTP_TOKEN: TOKEN, ...env } });

function post(url, message, headers = BEARER, options = {}) {
  const body = typeof message === "string" ? message : JSON.stringify(message);
  return fetch(url, { method: "POST", body, headers: { "content-type": "application/json", ...headers }, ...options });
}

/** An MCP session, spoken to as curl would. */
async function open({ url }) {
  const response = await post(url, INITIALIZE);
  expect((await response.json()).result.serverInfo.name).toBe("happy-mcp-server");
  const headers = { ...BEARER, "mcp-session-id": response.headers.get("mcp-session-id") };
  const send = (message, more, options) => post(url, message, { ...headers, ...more }, options);
  return { send, ping: async () => (await send(PING)).status, request: (method) => fetch(url, { method, headers }) };
}

/** A call that stays open until the model's gate of this name is released. */
async function heldCall(gate, timeoutSeconds = 50) {
  const input = { sessionId: (await computer.session()).id, message: `[[hold ${gate}]]`, wait: true, timeoutSeconds };
  return { jsonrpc: "2.0", id: gate, method: "tools/call", params: { name: "send_message", arguments: input } };
}

function curl(url, more = [], prefix = []) {
  const line = ["curl", "-X", "POST", url, "-H", "Content-Type: application/json", "-d", JSON.stringify(INITIALIZE)];
  return run(rig, [...prefix, ...line, ...more], { cwd: "/" });
}

beforeAll(async () => {
  rig = await startRig();
  computer = await rig.simulatedComputer();
  server = await start();
});
afterAll(() => rig.close());

describe("the protocol", () => {
  test.skipIf(!onLinux || lacks("curl"))("plain curl, with no Accept and no token, gets JSON", async () => {
    expect(server.url).toMatch(/^http:\/\/127\.0\.0\.1:\d+\/mcp$/);
    const { stdout } = await curl(server.url);
    expect(JSON.parse(stdout)).toMatchObject({ id: 1, result: { protocolVersion: "2024-11-05" } });
  });

  test("many clients share one relay connection, and each gets its own reply", async () => {
    const proxy = await rig.proxy();
    const { url } = await start([], { HAPPY_SERVER_URL: proxy.url });
    const converse = async (_, index) => {
      const client = new Client({ name: "test", version: "1.0.0" });
      await client.connect(new StreamableHTTPClientTransport(new URL(url), { requestInit: { headers: BEARER } }));
      const input = { sessionId: (await computer.session()).id, message: `[[say ${index}]]`, wait: true };
      const { structuredContent } = await client.callTool({ name: "send_message", arguments: input });
      await client.close();
      expect(structuredContent.reply).toBe(String(index));
    };
    await Promise.all(Array.from({ length: 12 }, converse));
    expect(proxy.sockets).toBe(1);
  });

  test("GET streams notifications, and DELETE ends the stream and the session", async () => {
    const [client, session] = await Promise.all([open(server), computer.session()]);
    const stream = await client.request("GET");
    expect(stream.headers.get("content-type")).toBe("text/event-stream");
    const uri = `happy://sessions/${session.id}`;
    await (await client.send({ ...PING, method: "resources/subscribe", params: { uri } })).json();
    await session.setMetadata((metadata) => ({ ...metadata, summary: { text: "renamed", updatedAt: Date.now() } }));

    let events = "";
    for await (const chunk of stream.body) {
      const isFirst = !events.includes("resources/updated");
      events += Buffer.from(chunk);
      if (isFirst && events.includes("resources/updated")) expect((await client.request("DELETE")).status).toBe(200);
    }
    expect(events).toContain(uri);
    expect(await client.ping()).toBe(404);
  });

  test("a quiet wait starts its stream at once and outlasts Bun's idle limit", async () => {
    const client = await open(server);
    const call = await heldCall("quiet", 14);
    const json = await client.send(call);
    const events = await client.send(await heldCall("events"), { accept: "application/json, text/event-stream" });
    expect((await json.json()).result.structuredContent).toMatchObject({ timedOut: true, status: "active" });
    rig.model.release("events");
    expect(await events.text()).toMatch(/^data: .*released events/m);
  });

  test("cancelling a call ends its stream", async () => {
    const client = await open(server);
    const response = await client.send(await heldCall("cancelled", 3_600));
    await client.send({ jsonrpc: "2.0", method: "notifications/cancelled", params: { requestId: "cancelled" } });
    expect((await response.text()).trim()).toBe("");
  });

  test("mistakes are told apart", async () => {
    const client = await open(server);
    const statusOf = async (response) => (await response).status;
    expect((await (await post(server.url, "{")).json()).error.code).toBe(-32700);
    expect(await statusOf(post(server.url, PING))).toBe(400);
    expect(await statusOf(client.send({ hello: 1 }))).toBe(400);
    expect(await statusOf(client.send(PING, { "mcp-session-id": "unknown" }))).toBe(404);
    expect(await statusOf(client.send(PING, { "content-type": "text/plain" }))).toBe(415);
    expect(await statusOf(client.request("PUT"))).toBe(405);
    expect(await statusOf(post(new URL("/sse", server.url), INITIALIZE))).toBe(404);
    expect(await client.ping()).toBe(200);
  });

  test("the health route needs no token, and tells whether the relay is connected", async () => {
    const proxy = await rig.proxy();
    proxy.setDown(true);
    const cutOff = await start(["--host", "127.0.0.1"], { HAPPY_SERVER_URL: proxy.url });
    const health = async ({ url }, headers) => (await fetch(new URL("/health", url), { headers })).json();
    expect(await health(cutOff, { host: "container" })).toEqual({ ok: true, relayConnected: false });
    expect(await health(server)).toEqual({ ok: true, relayConnected: true });
  });
});

describe("limits", () => {
  test("a body may be as large as the limit and no larger", async () => {
    const client = await open(server);
    const padded = (length) => JSON.stringify(PING).padEnd(length);
    expect((await client.send(padded(LIMITS.requestBytes))).status).toBe(200);
    expect((await client.send(padded(LIMITS.requestBytes + 1))).status).toBe(413);
    const chunked = new Blob([padded(LIMITS.requestBytes + 1)]).stream().pipeThrough(new TransformStream());
    expect((await client.send("", {}, { body: chunked, keepalive: false })).status).toBe(413);
    expect(await client.ping()).toBe(200);
  });

  test("at the session limit the quietest makes room, and none that is listening does", async () => {
    const full = await start();
    const clients = [];
    while (clients.length <= LIMITS.mcpSessions) clients.push(await open(full));
    expect(await clients.shift().ping()).toBe(404);
    const streams = await Promise.all(clients.map((client) => client.request("GET")));
    expect(new Set(streams.map(({ status }) => status))).toEqual(new Set([200]));
    expect((await post(full.url, INITIALIZE)).status).toBe(503);
    full.kill();
    await Promise.all(streams.map((stream) => stream.text()));
  });

  test("an idle session is ended, also one whose caller hung up, but not one with a call open", async () => {
    const hasty = await start([], { HAPPY_MCP_HTTP_IDLE_SECONDS: "2", HAPPY_MCP_LOG_LEVEL: "info" });
    const [kept, dropped] = [await heldCall("kept"), await heldCall("dropped")];
    const waiting = await open(hasty);
    const answer = await waiting.send(kept);
    const [gone, hangUp] = [await open(hasty), new AbortController()];
    await gone.send(dropped, {}, { signal: hangUp.signal });
    hangUp.abort();
    const idle = await open(hasty);

    await hasty.untilOutput(/(ended an idle MCP session.*){2}/s);
    expect([await idle.ping(), await gone.ping()]).toEqual([404, 404]);
    rig.model.release("kept");
    expect((await answer.json()).result.structuredContent.reply).toBe("released kept");
  });
});

describe("who may call", () => {
  test.each([
    [{ host: "elsewhere.invalid" }, 403],
    [{ host: "localhost.elsewhere.invalid" }, 403],
    [{ origin: "https://elsewhere.invalid" }, 403],
    [{ origin: "null" }, 403],
    [{ host: "localhost:3000", origin: "http://localhost:3000" }, 200],
  ])("%j gets %d, even with the token", async (headers, status) => {
    expect((await post(server.url, INITIALIZE, { ...BEARER, ...headers })).status).toBe(status);
    expect((await fetch(new URL("/health", server.url), { headers })).status).toBe(status);
  });

  test.skipIf(process.getuid() !== 0 || lacks("curl", "setpriv"))("another user always needs the token", async () => {
    const asNobody = async (...headers) => {
      const flags = ["-i", ...headers.flatMap((header) => ["-H", header])];
      return (await curl(server.url, flags, ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"])).stdout;
    };
    expect(await asNobody()).toMatch(/^HTTP\/1.1 401.*Authorization: Bearer TOKEN.*HAPPY_MCP_HTTP_TOKEN/s);
    expect(await asNobody("Authorization: Bearer wrong")).toStartWith("HTTP/1.1 401");
    const admitted = await asNobody(`Authorization: Bearer ${TOKEN}`);
    expect(admitted).toStartWith("HTTP/1.1 200");
    expect(await asNobody(/^mcp-session-id: \S+/im.exec(admitted)[0])).toStartWith("HTTP/1.1 401");
  });

  test.skipIf(!onLinux)("the same user is recognised on many connections that come and go", async () => {
    const requests = Array.from({ length: 100 }, () => post(server.url, INITIALIZE, {}, { keepalive: false }));
    expect(new Set((await Promise.all(requests)).map(({ status }) => status))).toEqual(new Set([200]));
  });

  test("with --host everyone needs the token, which is made once and kept private", async () => {
    const env = { HOME: rig.tmp(), HAPPY_MCP_HTTP_TOKEN: undefined };
    const servers = await Promise.all([1, 2, 3].map(() => start(["--host", "127.0.0.1"], env)));
    const path = join(env.HOME, ".happy-mcp/http-token");
    const token = readFileSync(path, "utf8").trim();
    expect(statSync(path).mode & 0o777).toBe(0o600);

    for (const { url, output, kill } of servers) {
      const refused = await post(url, INITIALIZE, {});
      expect([refused.status, refused.headers.get("www-authenticate")]).toEqual([401, "Bearer"]);
      expect((await refused.json()).error.message).toContain("~/.happy-mcp/http-token");
      expect((await post(url, INITIALIZE, { authorization: `Bearer ${token}`, host: "container" })).status).toBe(200);
      expect((await post(url, INITIALIZE, { host: "container" })).status).toBe(403);
      expect(output()).not.toContain(token);
      kill();
    }
    chmodSync(path, 0o644);
    expect(await rig.cli(["serve"], { env })).toMatchObject({ code: 1, stderr: expect.stringContaining("chmod 600") });
  });
});

describe("starting and stopping", () => {
  test("it refuses to start without credentials, or on a port that it cannot have", async () => {
    const refusal = async (args, env) => {
      const { code, stderr } = await rig.cli(["serve", ...args], { env });
      expect(code).toBe(1);
      return stderr;
    };
    expect(await refusal([], { HAPPY_MCP_ACCOUNT_SECRET: undefined })).toContain("happy-mcp-server auth");
    expect(await refusal(["--port", new URL(server.url).port])).toContain("the port is taken");
    for (const port of ["0", "65536", "http"]) expect(await refusal(["--port", port])).toContain("from 1 to 65535");
  });

  test("SIGTERM answers the open calls, exits 0 and frees the port", async () => {
    const stopping = await start();
    const response = await (await open(stopping)).send(await heldCall("stopping"));
    await rig.model.holding("stopping");
    stopping.kill("SIGTERM");
    expect(await response.json()).toMatchObject({ id: "stopping", error: { code: -32000 } });
    expect(await stopping.exited).toMatchObject({ code: 0, stdout: "" });
    expect((await start(["--port", new URL(stopping.url).port])).url).toBe(stopping.url);
  });
});
