// `setup HOST` prints a host's config, and writes it only where that loses nothing.
import { afterAll, beforeAll, expect, setDefaultTimeout, test } from "bun:test";
import {
  chmodSync,
  lstatSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  realpathSync,
  symlinkSync,
  writeFileSync,
} from "node:fs";
import { dirname, join } from "node:path";
import { BINARY, startRig } from "./rig/index.js";

setDefaultTimeout(60_000);

const APP_DATA = process.platform === "darwin" ? "Library/Application Support" : ".config";
const HOSTS = {
  "claude-code": [".claude.json", "mcpServers"],
  "Claude Desktop": [`${APP_DATA}/Claude/claude_desktop_config.json`, "mcpServers"],
  cursor: [".cursor/mcp.json", "mcpServers"],
  windsurf: [".codeium/windsurf/mcp_config.json", "mcpServers"],
  "vs-code": [".vscode/mcp.json", "servers"],
  codex: [".codex/config.toml", "mcp_servers"],
  gemini: [".gemini/settings.json", "mcpServers"],
  continue: [".continue/mcpServers/happy-sessions.json", "mcpServers"],
};

let rig;
beforeAll(async () => {
  rig = await startRig();
});
afterAll(() => rig.close());

/** A new home, in which the host's file has these contents. */
function homeFor(host, contents) {
  const [home, [file, key]] = [rig.tmp(), HOSTS[host]];
  const path = join(home, file);
  if (contents !== undefined) {
    mkdirSync(dirname(path), { recursive: true });
    writeFileSync(path, contents);
  }
  const env = { HOME: home, HAPPY_MCP_HTTP_TOKEN: "private" };
  return {
    home,
    path,
    setup: (...flags) => rig.cli(["setup", ...host.split(" "), ...flags], { env, cwd: home }),
    entryIn: (text) => (host === "codex" ? Bun.TOML : Bun.JSONC).parse(text.trimStart())[key]["happy-sessions"],
  };
}

test.each(Object.keys(HOSTS))("%s gets the absolute path and the settings, but no secret", async (host) => {
  const { home, path, setup, entryIn } = homeFor(host);
  const { stdout, stderr } = await setup("--tools", "minimal");
  expect(stderr).toContain(path);
  expect(stderr).toContain("HAPPY_MCP_ACCOUNT_SECRET is left out");
  expect(readdirSync(home)).toEqual([]);
  const { command, args, env } = entryIn(stdout);
  expect([command, args]).toEqual([realpathSync(BINARY), ["--tools", "minimal"]]);
  expect(env).toEqual({ HAPPY_SERVER_URL: rig.relayUrl, HAPPY_MCP_COMPUTERS: "*", HAPPY_MCP_PROJECT_PATHS: "*" });

  expect((await setup("--tools", "minimal", "--write")).stdout).toStartWith("Added");
  const again = await setup("--tools", "minimal", "--write", "--json");
  expect(JSON.parse(again.stdout).data).toMatchObject({ path, written: false });
  expect(readFileSync(path, "utf8")).toBe(stdout);
});

test.each([
  ["cursor", "{}"],
  ["cursor", '{"mcpServers":{}}'],
  ["cursor", '\ufeff{\r\n\t"mcpServers": {\r\n\t\t"other": {"command": "x"}\r\n\t}\r\n}\r\n'],
  ["vs-code", '// {"servers": {\n{\n  /* mine */ "servers": { "a": {}, }, // why\n}\n'],
  ["claude-code", '{"projects":{"/a":{"mcpServers":{}}},"id":12345678901234567890,"note":"mcpServers"}'],
  ["codex", '# mine\nmodel = "x"\n\n[mcp_servers.other]\ncommand = "y" # no newline follows'],
])("--write only inserts into %s's %j", async (host, before) => {
  const { path, setup, entryIn } = homeFor(host, before);
  expect((await setup("--write")).code).toBe(0);
  const after = readFileSync(path, "utf8");
  expect(entryIn(after).command).toBe(realpathSync(BINARY));
  const at = [...after].findIndex((character, index) => character !== before[index]);
  expect(after.slice(0, at) + after.slice(at + after.length - before.length)).toBe(before);
});

test.each([
  ["cursor", '{"mcpServers": {'],
  ["cursor", "[]"],
  ["cursor", '{"mcpServers": ["x"]}'],
  ["cursor", '{"mcpServers": {"happy-sessions": {"command": "mine"}}}'],
  ["cursor", '{"name": "caf\xe9"}'],
  ["codex", 'mcp_servers = { other = { command = "y" } }\n'],
])("--write leaves %s's %j alone, and says what to add", async (host, text) => {
  const before = Buffer.from(text, "latin1");
  const { path, setup } = homeFor(host, before);
  expect(await setup("--write")).toMatchObject({
    code: 1,
    stderr: expect.stringMatching(/left alone.*happy-sessions/s),
  });
  expect(readFileSync(path)).toEqual(before);
});

test("--write keeps a link a link, and the file's mode", async () => {
  const { path, setup } = homeFor("claude-code");
  const target = join(rig.tmp(), "dotfile.json");
  symlinkSync(target, path);
  expect((await setup("--write")).code).toBe(1);
  writeFileSync(target, "{}");
  chmodSync(target, 0o664);
  expect((await setup("--write")).code).toBe(0);
  expect([lstatSync(path).isSymbolicLink(), lstatSync(target).mode & 0o777]).toEqual([true, 0o664]);
  expect(readFileSync(target, "utf8")).toContain("happy-sessions");
});

test("a mistyped host gets a suggestion", async () => {
  expect((await rig.cli(["setup", "curser"])).stderr).toContain('Did you mean "cursor"?');
});
