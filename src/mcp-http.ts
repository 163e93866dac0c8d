import type { Dispatcher } from "./dispatch";
import { Failure } from "./errors";
import { LIMITS } from "./limits";
import { Gate, refusal } from "./mcp-http-gate";
import { HttpSessions } from "./mcp-http-sessions";

/** Without a host, it listens on this computer only. Port 0 is any free one. */
interface Place {
  host?: string;
  port: number;
}

/** How long calls that are under way may take to finish, and then their answers to go out. */
const DRAIN_MS = 1_500;

/** Serves MCP on /mcp until `stopped`. Every client shares the dispatcher's one relay connection. */
export async function serveHttp(dispatcher: Dispatcher, place: Place, stopped: Promise<unknown>): Promise<void> {
  const { config, login } = dispatcher;
  // Fails here if there are no credentials, and not on the first call.
  if (!login.signedIn) await login.account();
  const gate = new Gate(config, place.host);
  const sessions = new HttpSessions(dispatcher);

  const listener = listen(place, async (request, server) => {
    const path = new URL(request.url, "http://host").pathname.replace(/\/$/, "");
    const foreign = gate.checkOrigin(request);
    // A container's health is probed under any name, and with no token.
    if (path === "/health" && (place.host || !foreign)) {
      return Response.json({ ok: true, relayConnected: login.connected });
    }
    const refused = foreign ?? (await gate.checkCaller(request, server));
    if (refused) return refused;
    if (path !== "/mcp") return refusal(404, "MCP is served at /mcp.");
    // Bun would close a quiet wait after ten seconds.
    server.timeout(request, 0);
    return sessions.handle(request);
  });
  dispatcher.warmUp();
  process.stderr.write(`Serving MCP at ${listener.url}mcp\n${gate.advice}\n`);

  await stopped;
  const answered = listener.stop();
  await dispatcher.drain(DRAIN_MS);
  await sessions.close();
  await Promise.race([answered, Bun.sleep(DRAIN_MS)]);
}

function listen(
  { host = "127.0.0.1", port }: Place,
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
