import { ReadBuffer, serializeMessage } from "@modelcontextprotocol/sdk/shared/stdio.js";
import type { Transport } from "@modelcontextprotocol/sdk/shared/transport.js";
import type { Dispatcher } from "./dispatch";
import { log } from "./log";
import { createMcpServer } from "./mcp-server";
import { writeOut } from "./stdout";

/** Long enough for the host's first requests to be answered before we turn to the network. */
const WARM_UP_AFTER_MS = 100;
/** How long calls that are under way may take to finish once stdin has closed. */
const DRAIN_MS = 1_500;

/** Serves until stdin closes. The SDK's own transport needs Node's streams, which are slow to load. */
export async function serveStdio(dispatcher: Dispatcher, stopped: Promise<unknown>): Promise<void> {
  const server = createMcpServer(dispatcher);
  const { promise: readerGone, resolve: onReaderGone } = Promise.withResolvers<void>();
  let lastWrite: Promise<void> | undefined;
  const transport: Transport = {
    start: async () => {},
    close: async () => {},
    send(message) {
      lastWrite = writeOut(serializeMessage(message)).catch(onReaderGone);
      return lastWrite;
    },
  };
  server.oninitialized = () => setTimeout(() => dispatcher.warmUp(), WARM_UP_AFTER_MS);
  await server.connect(transport);
  await Promise.race([readStdin(transport), readerGone, stopped]);
  await dispatcher.drain(DRAIN_MS);
  // A script may read its answers long after it has sent its last request.
  await Promise.race([lastWrite, stopped]);
}

async function readStdin(transport: Transport): Promise<void> {
  const lines = new ReadBuffer();
  for await (const chunk of Bun.stdin.stream()) {
    lines.append(Buffer.from(chunk));
    for (let more = true; more; ) {
      try {
        const message = lines.readMessage();
        if (message) transport.onmessage?.(message);
        else more = false;
      } catch {
        log("warn", "Ignored a line on stdin that is not a JSON-RPC message.");
      }
    }
  }
}
