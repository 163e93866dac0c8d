import { asObject, type Json } from "./json";

// Hosts' config files are edited as text, since parsing and rewriting them would lose comments and layout.

/** Happy puts a server called `happy` into its own sessions. */
export const SERVER_NAME = "happy-sessions";

export interface Format {
  parse(text: string): unknown;
  /** The file's text with an entry added and nothing else touched. */
  add(text: string, key: string, entry: Json): string;
}

export const json: Format = {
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

export const toml: Format = {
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
