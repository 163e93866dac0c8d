import { type Command, EXIT, type Terminal } from "./cli-command";
import { Failure } from "./errors";

// The SDK is loaded only by the commands that need it.

async function runStdio(terminal: Terminal): Promise<number> {
  const { serveStdio } = await import("./mcp-stdio");
  await serveStdio(terminal.dispatcher, terminal.untilStopped());
  return EXIT.done;
}

export const SERVE_COMMANDS: Command[] = [
  { name: "", summary: "Serve MCP on stdio", run: runStdio },
  {
    name: "serve",
    summary: "Serve MCP over HTTP, on this computer only unless --host is given",
    options: () => ({
      port: { type: "string", help: "By default any free one" },
      host: { type: "string", help: "The address to listen on, for containers. Every caller then needs the token" },
    }),
    async run(terminal) {
      const given = terminal.option("port");
      const port = Number(given ?? 0);
      if (given !== undefined && !(Number.isInteger(port) && port >= 1 && port <= 65_535)) {
        throw new Failure("invalid_arguments", `--port must be a number from 1 to 65535, not "${given}".`);
      }
      const { serveHttp } = await import("./mcp-http");
      await serveHttp(
        terminal.dispatcher,
        { port, host: terminal.option("host") || undefined },
        terminal.untilStopped(),
      );
      return EXIT.done;
    },
  },
  { name: "mcp serve", summary: "Serve MCP on stdio, with Happier's tool names", run: runStdio },
  { name: "mcp start", summary: "The same as mcp serve", run: runStdio },
];
