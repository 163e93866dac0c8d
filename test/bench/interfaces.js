// The three ways in, behind one shape: `call(tool, input)` gives the result, or the error as a result.
import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

/** The environment of a user who has paired, so that a token is stored. */
export function pairedEnv(rig, proxy) {
  const HOME = rig.tmp("home");
  const write = (name, content) =>
    writeFileSync(join(HOME, ".happy-mcp", name), JSON.stringify(content), { mode: 0o600 });
  mkdirSync(join(HOME, ".happy-mcp"));
  write("credentials.json", { secret: rig.secret, token: rig.phone.token, serverUrl: proxy.url });
  write("config.json", { selfApprovalSurfaces: ["mcp", "cli"] });
  return { HOME, HAPPY_SERVER_URL: proxy.url, HAPPY_MCP_ACCOUNT_SECRET: undefined };
}

const callOn = (client) => async (name, input) =>
  (await client.callTool({ name, arguments: input }, undefined, { timeout: 600_000 })).structuredContent;

export async function stdio(rig, env) {
  const { client, pid, close } = await rig.mcp({ env });
  return { call: callOn(client), pid, close };
}

export async function http(rig, env) {
  const token = crypto.randomUUID();
  const server = rig.spawnCli(["serve"], { env: { ...env, HAPPY_MCP_HTTP_TOKEN: token } });
  const requestInit = { headers: { authorization: `Bearer ${token}` } };
  const [url] = await server.untilOutput(/http:\S+\/mcp/);
  const clients = [];
  async function connect() {
    const client = new Client({ name: "bench", version: "1.0.0" });
    await client.connect(new StreamableHTTPClientTransport(new URL(url), { requestInit }));
    clients.push(client);
    return callOn(client);
  }
  async function close() {
    await Promise.all(clients.map((client) => client.close()));
    server.kill();
    await server.exited;
  }
  return { call: await connect(), connect, pid: server.pid, close };
}

export function commandLine(rig, env) {
  async function call(tool, input = {}) {
    const { stdout } = await rig.cli(
      ["tools", "call", "--json", "--tool", tool, "--args-json", JSON.stringify(input)],
      { env },
    );
    const { data, error } = JSON.parse(stdout);
    return data?.output ?? { errorCode: error.code, error: error.message };
  }
  return { call, close: () => {} };
}
