import { deserializeMessage, serializeMessage } from "@modelcontextprotocol/sdk/shared/stdio.js";
import type { Transport } from "@modelcontextprotocol/sdk/shared/transport.js";
import type { Dispatcher } from "./dispatch";
import { parseJson } from "./json";
import { LIMITS } from "./limits";
import { log } from "./log";
import { createMcpServer } from "./mcp-server";
import { writeOut } from "./stdout";

/** Long enough for the host's first requests to be answered before we turn to the network. */
const WARM_UP_AFTER_MS = 100;
/** How long calls that are under way may take to finish once stdin has closed. */
const DRAIN_MS = 1_500;
const END_CHARS = 200;
const INVALID_REQUEST = -32_600;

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
  const decoder = new TextDecoder();
  let line = "";
  let isCut = false;
  for await (const chunk of Bun.stdin.stream()) {
    for (const piece of decoder.decode(chunk, { stream: true }).split(/(?<=\n)/)) {
      line += piece;
      // A request's id is near one of its ends.
      if (line.length > LIMITS.lineChars) [line, isCut] = [line.slice(0, END_CHARS) + line.slice(-END_CHARS), true];
      if (!piece.endsWith("\n")) continue;
      if (isCut) refuse(line, transport);
      else deliver(line, transport);
      [line, isCut] = ["", false];
    }
  }
}

function deliver(line: string, transport: Transport): void {
  try {
    transport.onmessage?.(deserializeMessage(line));
  } catch {
    log("warn", "Ignored a line on stdin that is not a JSON-RPC message.");
  }
}

function refuse(ends: string, transport: Transport): void {
  const [, spelt = ""] = /"id"\s*:\s*(\d+|"[^"]*")/.exec(ends.slice(0, END_CHARS) + ends.slice(-END_CHARS)) ?? [];
  const error = { code: INVALID_REQUEST, message: "A request can be 10 MB at most." };
  void transport.send({ jsonrpc: "2.0", id: parseJson(spelt) as string | number | undefined, error });
}
