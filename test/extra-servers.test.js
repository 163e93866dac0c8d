// The MCP servers in our config file, through `tools list` and `tools call --source`.
import { afterAll, beforeAll, expect, setDefaultTimeout, test } from "bun:test";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { startRig } from "./rig/index.js";
import { serve } from "./tools.js";

setDefaultTimeout(60_000);

let rig;
let path;

async function tools(args, env) {
  const { code, stdout } = await rig.cli(["tools", ...args, "--json"], {
    env: { HAPPY_MCP_CONFIG_PATH: path, ...env },
  });
  return { code, ...JSON.parse(stdout) };
}
const call = (source, tool, env) => tools(["call", "--source", source, "--tool", tool, "--args-json", "{}"], env);

beforeAll(async () => {
  rig = await startRig();
  await rig.simulatedComputer({ host: "far" });
  const { url } = await serve(rig, ["--host", "127.0.0.1"], { env: { HAPPY_MCP_HTTP_TOKEN: "token" } });
  const local = { command: process.execPath, args: [join(import.meta.dirname, "extra-server.js")], env: { MINE: "1" } };
  const mcpServers = {
    local,
    remote: { url, headers: { authorization: "Bearer token" } },
    locked: { url },
    missing: { command: join(rig.tmp(), "missing") },
    endless: { ...local, env: { ENDLESS: "1" } },
    happier: local,
  };
  path = join(rig.tmp(), "config.json");
  writeFileSync(path, JSON.stringify({ mcpServers }));
});
afterAll(() => rig.close());

test("each server is listed whole, and one that fails is only a warning", async () => {
  const { code, data } = await tools(["list"]);
  const namesIn = (source) => data.sources[source].map(({ name }) => name);
  expect([code, Object.keys(data.sources)]).toEqual([0, ["happier", "local", "remote"]]);
  expect(namesIn("local")).toEqual(["echo", "fail"]);
  for (const source of ["happier", "remote"]) expect(namesIn(source)).toContain("list_sessions");
  expect(data.warnings).toEqual([
    { source: "locked", error: expect.stringContaining("token") },
    { source: "missing", error: expect.stringContaining("ENOENT") },
    { source: "endless", error: expect.stringContaining("does not end") },
    { source: "happier", error: expect.stringContaining("our own tools") },
  ]);
});

test("a server on stdio gets the arguments and its own variables, not our secret, and is ended", async () => {
  const { data } = await tools(["call", "--source", "local", "--tool", "echo", "--args-json", '{"a":[1],"b":null}']);
  const { input, env, pid } = JSON.parse(data.output.content[0].text);
  expect([data.source, input, env.MINE]).toEqual(["local", { a: [1], b: null }, "1"]);
  expect(JSON.stringify(env)).not.toContain(rig.secret);
  expect(() => process.kill(pid, 0)).toThrow();
});

test("a server on HTTP gets its headers, and no Happy account is needed", async () => {
  const { data } = await call("remote", "list_computers", { HAPPY_MCP_ACCOUNT_SECRET: undefined });
  expect(data.output.structuredContent.computers).toMatchObject([{ hostname: "far" }]);
});

test("failures exit 1", async () => {
  expect(await call("local", "fail")).toMatchObject({ code: 1, error: { details: { content: [{ type: "text" }] } } });
  expect(await call("missing", "echo")).toMatchObject({ code: 1, error: { code: "action_failed" } });
  expect((await call("locl", "echo")).error.message).toContain('Did you mean "local"?');
  expect((await call("local", "echo", { HAPPY_MCP_READ_ONLY: "true" })).error.code).toBe("action_disabled");
});
