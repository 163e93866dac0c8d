import type { Server } from "@modelcontextprotocol/sdk/server/index.js";
import { WebStandardStreamableHTTPServerTransport as Transport } from "@modelcontextprotocol/sdk/server/webStandardStreamableHttp.js";
import type { Dispatcher } from "./dispatch";
import { Failure } from "./errors";
import { asObject, parseJson } from "./json";
import { LIMITS } from "./limits";
import { Gate, refusal } from "./mcp-http-gate";
import { relayEvents } from "./mcp-http-stream";
import { createMcpServer } from "./mcp-server";

const DRAIN_MS = 1_500;

interface Client {
  server: Server;
  transport: Transport;
  usedAt: number;
  openStreams: number;
}

/** Serves MCP on /mcp until `stopped`. Every client shares the dispatcher's one relay connection. */
export async function serveHttp(
  dispatcher: Dispatcher,
  place: { host?: string; port: number },
  stopped: Promise<unknown>,
): Promise<void> {
  const { config, login } = dispatcher;
  // Fails here if there are no credentials, and not on the first call.
  if (!login.signedIn) await login.account();
  const gate = new Gate(config, place.host);
  const clients = new Map<string, Client>();

  async function handle(request: Request): Promise<Response> {
    const body = request.method === "POST" ? parseJson(await request.text()) : undefined;
    if (request.method === "POST" && body === undefined) return refusal(400, "The body is not JSON.", -32700);
    const id = request.headers.get("mcp-session-id");
    const client = id ? clients.get(id) : asObject(body).method === "initialize" ? await admit() : undefined;
    if (client instanceof Response) return client;
    if (!client)
      return id
        ? refusal(404, "The MCP session has ended. Initialize again.")
        : refusal(400, "Initialize first, then send Mcp-Session-Id.");

    // The SDK insists on an Accept header that curl does not send.
    const wantsStream =
      request.method === "GET" || (request.headers.get("accept")?.includes("text/event-stream") ?? false);
    request.headers.set("accept", "application/json, text/event-stream");
    client.usedAt = performance.now();
    const response = await client.transport.handleRequest(request, { parsedBody: body });
    if (response.headers.get("content-type") !== "text/event-stream" || !response.body) return response;

    const reader = response.body.getReader();
    client.openStreams++;
    const onEnd = (abandoned: boolean): void => {
      client.openStreams--;
      client.usedAt = performance.now();
      const { id: requestId } = asObject(body);
      // Nobody can receive the answer any more.
      if (abandoned && requestId !== undefined)
        client.transport.onmessage?.({ jsonrpc: "2.0", method: "notifications/cancelled", params: { requestId } });
    };
    return relayEvents(reader, response.headers, wantsStream, onEnd);
  }

  async function admit(): Promise<Client | Response> {
    // Many clients never say goodbye, so at the limit the one that has been quiet longest makes room.
    const [quietest] = [...clients.values()]
      .filter(({ openStreams }) => openStreams === 0)
      .sort((a, b) => a.usedAt - b.usedAt);
    if (clients.size >= LIMITS.mcpSessions) {
      if (!quietest) return refusal(503, `${LIMITS.mcpSessions} MCP sessions are in use already.`);
      await quietest.server.close();
    }
    const transport = new Transport({
      sessionIdGenerator: () => crypto.randomUUID(),
      onsessioninitialized: (id) => void clients.set(id, client),
    });
    const client = { server: createMcpServer(dispatcher), transport, usedAt: performance.now(), openStreams: 0 };
    transport.onclose = () => clients.delete(transport.sessionId ?? "");
    await client.server.connect(transport);
    return client;
  }

  const listener = listen(place, async (request, server) => {
    const { pathname } = new URL(request.url, "http://host");
    if (pathname === "/health") return Response.json({ ok: true, relayConnected: login.connected });
    const inSession = clients.has(request.headers.get("mcp-session-id") ?? "");
    const refused = gate.checkOrigin(request) ?? (await gate.checkCaller(request, server, inSession));
    if (refused) return refused;
    if (pathname.replace(/\/$/, "") !== "/mcp") return refusal(404, "MCP is served at /mcp.");
    // Bun would close a quiet wait after ten seconds.
    server.timeout(request, 0);
    return handle(request);
  });
  const idleMs = config.httpIdleSeconds * 1000;
  const closeAll = (which: (client: Client) => boolean): Promise<unknown> =>
    Promise.all([...clients.values()].filter(which).map(({ server }) => server.close()));
  const reaper = setInterval(
    () => closeAll(({ openStreams, usedAt }) => openStreams === 0 && performance.now() - usedAt > idleMs),
    idleMs / 4,
  );
  dispatcher.warmUp();
  process.stderr.write(`Serving MCP at ${listener.url}mcp\n${gate.advice}\n`);

  await stopped;
  clearInterval(reaper);
  void listener.stop();
  await dispatcher.drain(DRAIN_MS);
  await closeAll(() => true);
  await listener.stop(true);
}

function listen(
  { host = "127.0.0.1", port }: { host?: string; port: number },
  fetch: (request: Request, server: Bun.Server<undefined>) => Promise<Response>,
): Bun.Server<undefined> {
  try {
    return Bun.serve({
      hostname: host,
      port,
      fetch,
      development: false,
      reusePort: false,
      maxRequestBodySize: LIMITS.requestBytes,
    });
  } catch (error) {
    const taken = (error as { code?: string }).code === "EADDRINUSE";
    const problem = taken ? "the port is taken, or that is not this computer's address" : (error as Error).message;
    throw new Failure("invalid_config", `Cannot listen on ${host}:${port}: ${problem}. Choose another with --port.`);
  }
}
