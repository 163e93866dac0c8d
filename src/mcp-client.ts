import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import type { Tool } from "@modelcontextprotocol/sdk/types.js";
import type { McpServerEntry } from "./config-file";
import { Failure } from "./errors";
import type { Json } from "./json";
import { PRODUCT } from "./product";

// The extra MCP servers in our config file, for agents that only have a shell.

const CONNECT_MS = 20_000;
const MOST_PAGES = 100;

export function listToolsOf(entry: McpServerEntry): Promise<Tool[]> {
  return withClient(entry, async (client) => {
    let page = await client.listTools();
    const { tools } = page;
    for (let pages = 1; page.nextCursor; pages++) {
      if (pages === MOST_PAGES) throw new Error("Its list of tools does not end.");
      page = await client.listTools({ cursor: page.nextCursor });
      tools.push(...page.tools);
    }
    return tools;
  });
}

export function callToolOf(entry: McpServerEntry, name: string, input: Json, timeoutMs: number): Promise<Json> {
  return withClient(entry, async (client) => {
    const { isError, ...output } = await client.callTool({ name, arguments: input }, undefined, { timeout: timeoutMs });
    if (isError) throw new Failure("action_failed", "The tool reported an error.", output);
    return output;
  });
}

async function withClient<T>(entry: McpServerEntry, work: (client: Client) => Promise<T>): Promise<T> {
  const client = new Client(PRODUCT);
  // The SDK passes on only a few harmless variables, so the account secret stays with us.
  const transport =
    "url" in entry
      ? new StreamableHTTPClientTransport(new URL(entry.url), { requestInit: { headers: entry.headers } })
      : new StdioClientTransport({ ...entry, stderr: "ignore" });
  try {
    await client.connect(transport, { timeout: CONNECT_MS });
    return await work(client);
  } catch (error) {
    if (error instanceof Failure) throw error;
    throw new Failure("action_failed", "The MCP server failed.", { reason: (error as Error).message });
  } finally {
    await client.close();
  }
}
