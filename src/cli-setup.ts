import { accessSync, chmodSync, constants, lstatSync, readFileSync, realpathSync, statSync } from "node:fs";
import { homedir } from "node:os";
import { join, resolve } from "node:path";
import { type Command, complain, EXIT, type Terminal } from "./cli-command";
import { type Format, json, SERVER_NAME, toml } from "./cli-setup-formats";
import { Failure } from "./errors";
import { writeAtomically } from "./files";
import { asObject, type Json } from "./json";
import { squash, suggest } from "./text";

/** Settings are carried into the host's config. Secrets are not, nor a proxy's URL, which may hold one. */
const CARRIED = /^(HAPPY_(SERVER_URL|WEBAPP_URL|MCP_(?!ACCOUNT_SECRET|HTTP_)\w+)|NODE_EXTRA_CA_CERTS)$/;
const CARRIED_FLAGS = ["server", "server-url", "webapp-url", "tools", "session"];

interface Host {
  path: string;
  key?: string;
  format?: Format;
  extra?: Json;
}

function knownHosts(): Record<string, Host> {
  const home = homedir();
  const appData = { darwin: join(home, "Library", "Application Support"), win32: process.env.APPDATA }[
    process.platform as string
  ];
  return {
    "claude-code": { path: join(process.env.CLAUDE_CONFIG_DIR || home, ".claude.json"), extra: { type: "stdio" } },
    "claude-desktop": { path: join(appData ?? join(home, ".config"), "Claude", "claude_desktop_config.json") },
    cursor: { path: join(home, ".cursor", "mcp.json") },
    windsurf: { path: join(home, ".codeium", "windsurf", "mcp_config.json") },
    vscode: { path: resolve(".vscode", "mcp.json"), key: "servers", extra: { type: "stdio" } },
    codex: {
      path: join(process.env.CODEX_HOME || join(home, ".codex"), "config.toml"),
      key: "mcp_servers",
      format: toml,
    },
    "gemini-cli": { path: join(home, ".gemini", "settings.json") },
    continue: { path: resolve(".continue", "mcpServers", `${SERVER_NAME}.json`) },
  };
}

/** Adds the entry only if the file then says all that it said before, and that. False if it was there already. */
function install({ path, key, format }: Required<Omit<Host, "extra">>, entry: Json): boolean {
  const exists = lstatSync(path, { throwIfNoEntry: false }) !== undefined;
  const bytes = exists ? readFileSync(path) : Buffer.alloc(0);
  const text = bytes.toString();
  const read = (candidate: string): Json | undefined => {
    try {
      return asObject(format.parse(candidate.replace(/^\ufeff/, "")));
    } catch {
      return undefined;
    }
  };
  const before = bytes.equals(Buffer.from(text)) ? read(text) : undefined;
  if (!before) throw new Error("it cannot be parsed");
  const present = asObject(before[key])[SERVER_NAME];
  if (Bun.deepEquals(present, entry)) return false;
  if (present) throw new Error(`it has a different "${SERVER_NAME}" entry`);

  const changed = format.add(text, key, entry);
  const expected = { ...before, [key]: { ...asObject(before[key]), [SERVER_NAME]: entry } };
  if (!Bun.deepEquals(read(changed), expected)) throw new Error("adding to it would change what it says");
  if (exists) replaceKeepingMode(realpathSync(path), changed);
  else writeAtomically(path, changed);
  return true;
}

function replaceKeepingMode(path: string, text: string): void {
  accessSync(path, constants.W_OK);
  const { mode } = statSync(path);
  writeAtomically(path, text);
  chmodSync(path, mode);
}

function hostNamed(typed: string): Host {
  const hosts = knownHosts();
  const names = Object.keys(hosts);
  const name = names.find((known) => [known, known.replace("-cli", "")].map(squash).includes(squash(typed)));
  const host = hosts[name ?? ""];
  if (host) return host;
  throw new Failure(
    "invalid_arguments",
    `Unknown host "${typed}".${suggest(typed, names)} Known: ${names.join(", ")}.`,
  );
}

/** How a host is to launch this program, with the settings that it has now. */
function launchEntry(terminal: Terminal): Json {
  const args = CARRIED_FLAGS.flatMap((flag) => {
    const value = terminal.option(flag);
    return value ? [`--${flag}`, value] : [];
  });
  const env = Object.entries(process.env).filter(([name, value]) => CARRIED.test(name) && value);
  return { command: process.execPath, args, ...(env.length > 0 && { env: Object.fromEntries(env) }) };
}

export const setup: Command = {
  name: "setup",
  operands: "<host...>",
  summary: "Print the config for an MCP host, such as claude-code or codex",
  options: () => ({ write: { type: "boolean", help: "Add it to the host's file, if that loses nothing" } }),
  async run(terminal) {
    const host = hostNamed(terminal.operands.join(" "));
    const { path, key = "mcpServers", format = json } = host;
    const entry = { ...host.extra, ...launchEntry(terminal) };
    const config = format.add("", key, entry).trimEnd();
    if (terminal.dispatcher.login.store.fromEnvironment) {
      complain("HAPPY_MCP_ACCOUNT_SECRET is left out of the config. The host needs that variable too, or a pairing.");
    }
    if (!terminal.values.write) {
      if (!terminal.values.json) complain(`Add this to ${path}, or run again with --write:`);
      terminal.show({ path, config, written: false }, config);
      return EXIT.done;
    }
    try {
      const written = install({ path, key, format }, entry);
      const text = written ? `Added to ${path}. Restart the host.` : `${path} has it already.`;
      terminal.show({ path, config, written }, text);
      return EXIT.done;
    } catch (error) {
      const reason = (error as Error).message;
      throw new Failure("conflict", `${path} was left alone: ${reason}. Add this by hand:\n${config}`);
    }
  },
};
