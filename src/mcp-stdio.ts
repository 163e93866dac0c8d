import { StdioServerTransport } from "@modelcontextprotocol/sdk/server/stdio.js";
import type { Dispatcher } from "./dispatch";
import { log } from "./log";
import { createMcpServer } from "./mcp-server";

/** Long enough for the host's first requests to be answered before we turn to the network. */
const WARM_UP_AFTER_MS = 100;
/** How long calls that are under way may take to finish once stdin has closed. */
const DRAIN_MS = 1_500;

/** Serves until stdin closes. */
export async function serveStdio(dispatcher: Dispatcher, stopped: Promise<unknown>): Promise<void> {
  const server = createMcpServer(dispatcher);
  const transport = new StdioServerTransport();
  const { promise: ended, resolve: end } = Promise.withResolvers<void>();
  server.oninitialized = () => setTimeout(() => dispatcher.warmUp(), WARM_UP_AFTER_MS);
  server.onerror = (error) =>
    log("warn", `stdio: ${error instanceof SyntaxError ? "a line is not JSON" : error.message.slice(0, 200)}`);
  transport.onclose = end;
  process.stdin.on("end", end);
  // The SDK adds a listener for each answer that a slow reader has yet to take.
  process.stdout.setMaxListeners(0).on("error", () => end());
  await server.connect(transport);
  await Promise.race([ended, stopped]);
  await dispatcher.drain(DRAIN_MS);
  // A script may read its answers long after it has sent its last request.
  await Promise.race([new Promise<void>((resolve) => process.stdout.end(resolve)), stopped]);
}
