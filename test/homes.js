// Homes with the files that a user would have put there.
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";

export const ownFile = ({ HOME }, name) => join(HOME, ".happy-mcp", name);

/** The variables of a new home whose `.happy-mcp` holds these files. Objects are written as JSON. */
export function homeWith(rig, files, variables) {
  const env = { HOME: rig.tmp("home"), ...variables };
  mkdirSync(ownFile(env, ""), { mode: 0o700 });
  for (const [name, content] of Object.entries(files)) {
    const isRaw = typeof content === "string" || Buffer.isBuffer(content);
    writeFileSync(ownFile(env, name), isRaw ? content : JSON.stringify(content), { mode: 0o600 });
  }
  return env;
}

export const configured = (rig, config, variables) => homeWith(rig, { "config.json": config }, variables);

/** The `actions` of a config in which these need approval on every surface. */
export function gating(...ids) {
  return Object.fromEntries(ids.map((id) => [id, { approvalRequiredSurfaces: ["mcp", "cli", "session_agent"] }]));
}

export function auditLog(env) {
  return readFileSync(ownFile(env, "audit.log"), "utf8").trim().split("\n").map(JSON.parse);
}

/** `ok`, or the code with which an action failed. */
export async function verdict(mcp, actionId, input) {
  const { isError, structuredContent } = await mcp.result("action_execute", { actionId, input });
  return isError ? structuredContent.errorCode : (structuredContent.kind ?? "ok");
}

export const toolNames = async (mcp) => (await mcp.client.listTools()).tools.map(({ name }) => name);
