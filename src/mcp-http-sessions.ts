import { WebStandardStreamableHTTPServerTransport as Transport } from "@modelcontextprotocol/sdk/server/webStandardStreamableHttp.js";
import { ErrorCode, isJSONRPCRequest, type RequestId } from "@modelcontextprotocol/sdk/types.js";
import type { Dispatcher } from "./dispatch";
import { asObject, parseJson } from "./json";
import { LIMITS } from "./limits";
import { log } from "./log";
import { refusal } from "./mcp-http-gate";
import { relayEvents } from "./mcp-http-stream";
import { createMcpServer } from "./mcp-server";

const CANCELLED = "notifications/cancelled";

/** The MCP sessions of one HTTP server. Many clients never say goodbye, so the quiet ones are ended. */
export class HttpSessions {
  private readonly byId = new Map<string, HttpSession>();
  private readonly reaper: Timer;

  constructor(private readonly dispatcher: Dispatcher) {
    const idleMs = dispatcher.config.httpIdleSeconds * 1000;
    this.reaper = setInterval(() => {
      for (const session of this.byId.values().filter(({ quietMs }) => quietMs > idleMs)) {
        log("info", "ended an idle MCP session");
        void session.close();
      }
    }, idleMs / 4);
  }

  async handle(request: Request): Promise<Response> {
    const body = request.method === "POST" ? parseJson(await request.text()) : undefined;
    if (request.method === "POST" && body === undefined) {
      return refusal(400, "The body is not JSON.", ErrorCode.ParseError);
    }
    const id = request.headers.get("mcp-session-id");
    if (id) {
      return this.byId.get(id)?.handle(request, body) ?? refusal(404, "The MCP session has ended. Initialize again.");
    }
    if (asObject(body).method !== "initialize") return refusal(400, "Initialize first, then send Mcp-Session-Id.");
    if (!this.makeRoom()) return refusal(503, `${LIMITS.mcpSessions} MCP sessions are in use already.`);
    return (await this.open()).handle(request, body);
  }

  async close(): Promise<void> {
    clearInterval(this.reaper);
    await Promise.all([...this.byId.values()].map((session) => session.close()));
  }

  private makeRoom(): boolean {
    if (this.byId.size < LIMITS.mcpSessions) return true;
    const [quietest] = [...this.byId.values()].sort((a, b) => b.quietMs - a.quietMs);
    if (quietest?.quietMs) void quietest.close();
    return this.byId.size < LIMITS.mcpSessions;
  }

  private async open(): Promise<HttpSession> {
    const id = crypto.randomUUID();
    const transport = new Transport({
      sessionIdGenerator: () => id,
      onsessioninitialized: () => void this.byId.set(id, session),
      onsessionclosed: () => session.close(),
    });
    const session: HttpSession = new HttpSession(transport, () => this.byId.delete(id));
    await createMcpServer(this.dispatcher).connect(transport);
    return session;
  }
}

class HttpSession {
  /** For each response that is still streaming, the requests that it is to answer. */
  private readonly streams = new Set<RequestId[]>();
  private usedAt = performance.now();

  constructor(
    private readonly transport: Transport,
    private readonly forget: () => void,
  ) {}

  get quietMs(): number {
    return this.streams.size > 0 ? 0 : performance.now() - this.usedAt;
  }

  async handle(request: Request, body: unknown): Promise<Response> {
    this.usedAt = performance.now();
    const asEvents = !body || Array.isArray(body) || /text\/event-stream/.test(request.headers.get("accept") ?? "");
    // The SDK insists on an Accept header that curl does not send.
    request.headers.set("accept", "application/json, text/event-stream");
    const response = await this.transport.handleRequest(request, { parsedBody: body });
    const { method, params } = asObject(body);
    // A cancelled call gets no answer, so the SDK would leave its stream open for good.
    if (method === CANCELLED) this.transport.closeSSEStream(asObject(params).requestId as RequestId);
    if (response.headers.get("content-type") !== "text/event-stream") return response;

    const ids = [body].flat().flatMap((message) => (isJSONRPCRequest(message) ? [message.id] : []));
    this.streams.add(ids);
    return relayEvents(response, asEvents, request.signal, (abandoned) => {
      this.streams.delete(ids);
      this.usedAt = performance.now();
      if (abandoned) for (const id of ids) this.cancel(id);
    });
  }

  /** Open calls get an error, since clients go on waiting for an answer even after its stream has ended. */
  async close(): Promise<void> {
    this.forget();
    const error = { code: ErrorCode.ConnectionClosed, message: "The MCP session has ended. Agents work on." };
    await Promise.allSettled([...this.streams].flat().map((id) => this.transport.send({ jsonrpc: "2.0", id, error })));
    await this.transport.close();
  }

  private cancel(requestId: RequestId): void {
    this.transport.onmessage?.({ jsonrpc: "2.0", method: CANCELLED, params: { requestId } });
  }
}
