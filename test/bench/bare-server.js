// The least that an MCP server on Node can be, to compare launch time and memory with.
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StdioServerTransport } from "@modelcontextprotocol/sdk/server/stdio.js";

const server = new McpServer({ name: "bare", version: "1.0.0" });
server.registerTool("nothing", { description: "Does nothing" }, () => ({ content: [] }));
await server.connect(new StdioServerTransport());
