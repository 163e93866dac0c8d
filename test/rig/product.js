// Runs the compiled binary, as an MCP host or as a shell would.
import { join } from "node:path";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { startChild } from "./processes/child.js";
import { record } from "./processes/ledger.js";

export const BINARY = join(import.meta.dirname, "../../dist/happy-mcp-server");

const CALL_TIMEOUT_MS = 15 * 60_000;

// The SDK's transport passes these on from the test process unless they are overridden.
const NOT_INHERITED = Object.fromEntries(["HOME", "LOGNAME", "PATH", "SHELL", "TERM", "USER"].map((name) => [name]));

export function spawnCli(args, { stdin, ...options }) {
  const child = startChild(BINARY, args, options);
  if (stdin !== undefined) child.stdin.end(stdin);
  return child;
}

/** `under` is a command that runs the binary in turn, such as one that caps its memory. */
export async function startMcp({ ledger, env, cwd, args = [], under = [], capabilities = {}, beforeConnect }) {
  const [command, ...words] = [...under, BINARY, ...args];
  const transport = new StdioClientTransport({
    command,
    args: words,
    cwd,
    env: { ...NOT_INHERITED, ...env },
    stderr: "pipe",
  });
  let stderr = "";
  transport.stderr.setEncoding("utf8").on("data", (text) => {
    stderr += text;
  });

  const client = new Client({ name: "test-rig", version: "1.0.0" }, { capabilities });
  beforeConnect?.(client);
  const connecting = client.connect(transport);
  const { pid } = transport;
  if (pid) record(ledger, pid);
  await connecting.catch((cause) => {
    throw new Error(`The server did not start: ${cause.message}\n${stderr}`, { cause });
  });

  const result = (name, input = {}, requestOptions = {}) =>
    client.callTool({ name, arguments: input }, undefined, { timeout: CALL_TIMEOUT_MS, ...requestOptions });
  const textOf = ({ content }) => content.find(({ type }) => type === "text")?.text;

  async function call(tool, input, requestOptions) {
    const outcome = await result(tool, input, requestOptions);
    if (outcome.isError) throw new Error(`${tool} failed: ${textOf(outcome)}`);
    return outcome.structuredContent;
  }

  async function fail(tool, input, requestOptions) {
    const outcome = await result(tool, input, requestOptions);
    if (!outcome.isError) throw new Error(`${tool} should have failed, but gave ${textOf(outcome)}`);
    try {
      return JSON.parse(textOf(outcome));
    } catch {
      throw new Error(`${tool} failed with text that is not JSON: ${textOf(outcome)}`);
    }
  }

  return {
    client,
    pid,
    home: env.HOME,
    stderr: () => stderr,
    result,
    call,
    fail,
    act: (actionId, input, requestOptions) => call("action_execute", { actionId, input }, requestOptions),
    close: () => client.close(),
  };
}
