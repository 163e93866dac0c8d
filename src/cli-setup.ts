import { existsSync, readFileSync, realpathSync, statSync } from "node:fs";
import { homedir } from "node:os";
import { join, resolve } from "node:path";
import { type Command, complain, EXIT } from "./cli-command";
import { Failure } from "./errors";
import { writeAtomically } from "./files";
import { asObject, type Json } from "./json";
import { squash, suggest } from "./text";

/** Happy puts a server called `happy` into its own sessions. */
const SERVER_NAME = "happy-sessions";
/** Settings are carried into the host's config. Secrets are not, nor a proxy's URL, which may hold one. */
const CARRIED = /^(HAPPY_(SERVER_URL|WEBAPP_URL|MCP_(?!ACCOUNT_SECRET|HTTP_)\w+)|NODE_EXTRA_CA_CERTS)$/;

interface Format {
  parse(text: string): unknown;
  /** The file's text with an entry added and nothing else touched. */
  add(text: string, key: string, entry: Json): string;
}

const json: Format = {
  parse: (text) => (text.trim() ? Bun.JSONC.parse(text) : {}),
  add(text, key, entry) {
    if (!text.trim()) return `${JSON.stringify({ [key]: { [SERVER_NAME]: entry } }, null, 2)}\n`;
    const { root, servers } = findObjects(text, key);
    const member = servers ? { [SERVER_NAME]: entry } : { [key]: { [SERVER_NAME]: entry } };
    const lines = JSON.stringify(member, null, 2)
      .slice(1, -2)
      .replaceAll("\n", servers ? "\n  " : "\n");
    const siblings = asObject(servers ? asObject(json.parse(text))[key] : json.parse(text));
    const at = servers ?? root;
    return (
      text.slice(0, at) +
      withLineEndsOf(text, Object.keys(siblings).length > 0 ? `${lines},` : `${lines}\n`) +
      text.slice(at)
    );
  },
};

/** Where the root object's members begin, and where those of its member `key` do. */
function findObjects(text: string, key: string): { root: number; servers?: number } {
  let [depth, root, lastString] = [0, 0, ""];
  for (const { 0: token, index } of text.matchAll(/"(?:[^"\\]|\\.)*"|\/\/.*|\/\*[\s\S]*?\*\/|[{}[\]]/g)) {
    if (token === "{" && depth === 0) root = index + 1;
    if (token === "{" && depth === 1 && lastString === JSON.stringify(key)) return { root, servers: index + 1 };
    if (token.startsWith('"')) lastString = token;
    depth += Number("{[".includes(token)) - Number("}]".includes(token));
  }
  return { root };
}

const toml: Format = {
  parse: (text) => Bun.TOML.parse(text),
  add(text, key, { env, ...fields }) {
    const section = (name: string, values: Json): string =>
      [`[${name}]`, ...Object.entries(values).map(([field, value]) => `${field} = ${JSON.stringify(value)}`), ""].join(
        "\n",
      );
    const sections = [
      section(`${key}.${SERVER_NAME}`, fields),
      ...(env ? [section(`${key}.${SERVER_NAME}.env`, asObject(env))] : []),
    ];
    return text + withLineEndsOf(text, (text ? "\n" : "") + sections.join("\n"));
  },
};

const withLineEndsOf = (text: string, added: string): string =>
  text.includes("\r\n") ? added.replaceAll("\n", "\r\n") : added;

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
function install({ path, key = "mcpServers", format = json }: Host, entry: Json): boolean {
  const refuse = (reason: string): Failure =>
    new Failure("conflict", `${path} was left alone: ${reason}. Add the entry by hand.`);
  const exists = existsSync(path);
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
  if (!before) throw refuse("it cannot be parsed");
  const present = asObject(before[key])[SERVER_NAME];
  if (Bun.deepEquals(present, entry)) return false;
  if (present) throw refuse(`it has a different "${SERVER_NAME}" entry`);

  const changed = format.add(text, key, entry);
  const expected = { ...before, [key]: { ...asObject(before[key]), [SERVER_NAME]: entry } };
  if (!Bun.deepEquals(read(changed), expected)) throw refuse("adding to it would change what it says");
  writeAtomically(exists ? realpathSync(path) : path, changed, exists ? statSync(path).mode : undefined);
  return true;
}

export const setup: Command = {
  name: "setup",
  operands: "<host...>",
  summary: "Print the config for claude-code, claude-desktop, cursor, windsurf, vscode, codex, gemini-cli or continue",
  options: () => ({ write: { type: "boolean", help: "Add it to the host's file, if that loses nothing" } }),
  async run(terminal) {
    const hosts = knownHosts();
    const typed = terminal.operands.join(" ");
    const [, host] =
      Object.entries(hosts).find(([name]) => [name, name.replace("-cli", "")].map(squash).includes(squash(typed))) ??
      [];
    if (!host) {
      const names = Object.keys(hosts);
      throw new Failure(
        "invalid_arguments",
        `Unknown host "${typed}".${suggest(typed, names)} Known: ${names.join(", ")}.`,
      );
    }
    const args = ["server", "server-url", "webapp-url", "tools", "session"].flatMap((flag) => {
      const value = terminal.option(flag);
      return value ? [`--${flag}`, value] : [];
    });
    const env = Object.entries(process.env).filter(([name, value]) => CARRIED.test(name) && value);
    const entry = {
      ...host.extra,
      command: process.execPath,
      args,
      ...(env.length > 0 && { env: Object.fromEntries(env) }),
    };
    const config = (host.format ?? json).add("", host.key ?? "mcpServers", entry).trimEnd();

    if (!terminal.values.write) {
      if (!terminal.values.json) complain(`Add this to ${host.path}, or run again with --write:`);
      terminal.show({ path: host.path, config, written: false }, config);
      return EXIT.done;
    }
    try {
      const written = install(host, entry);
      terminal.show(
        { path: host.path, config, written },
        written ? `Added to ${host.path}. Restart the host.` : `${host.path} has it already.`,
      );
    } catch (error) {
      if (!terminal.values.json) terminal.show({}, config);
      throw error;
    }
    return EXIT.done;
  },
};
