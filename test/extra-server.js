// Somebody else's MCP server, on stdio. It lists one tool a page.
import { Server } from "@modelcontextprotocol/sdk/server/index.js";
import { StdioServerTransport } from "@modelcontextprotocol/sdk/server/stdio.js";
import { CallToolRequestSchema, ListToolsRequestSchema } from "@modelcontextprotocol/sdk/types.js";

const server = new Server({ name: "extra", version: "1.0.0" }, { capabilities: { tools: {} } });
server.setRequestHandler(ListToolsRequestSchema, ({ params }) => ({
  tools: [{ name: params?.cursor ?? "echo", description: "Made for a test", inputSchema: { type: "object" } }],
  nextCursor: params?.cursor && !process.env.ENDLESS ? undefined : "fail",
}));
server.setRequestHandler(CallToolRequestSchema, ({ params }) => ({
  content: [{ type: "text", text: JSON.stringify({ input: params.arguments, env: process.env, pid: process.pid }) }],
  isError: params.name === "fail",
}));
await server.connect(new StdioServerTransport());
