// Writes the reference page and the config file's JSON Schema, here or into the folder that is given.
import { join } from "node:path";
import * as z from "zod";
import type { Action } from "../src/actions";
import { CATALOG, FAMILIES, toolsFor } from "../src/catalog";
import type { ToolList } from "../src/config";
import { configFileSchema } from "../src/config-file";
import { asList, asObject, type Json } from "../src/json";
import { jsonSchemaOf } from "../src/json-schema";

const code = (text: unknown): string => `\`${text}\``;
const codes = (texts: unknown[]): string => texts.map(code).join(", ");
const link = (id: string): string => `[${code(id)}](#${id.replaceAll(".", "")})`;

function table(head: string[], rows: string[][]): string {
  const line = (cells: string[]): string => `| ${cells.map((cell) => cell.replaceAll("|", "\\|")).join(" | ")} |`;
  return [head, head.map(() => "---"), ...rows].map(line).join("\n");
}

function typeOf(schema: Json): string {
  if (schema.enum) return codes(asList(schema.enum));
  if (schema.anyOf) return asList(schema.anyOf).map(asObject).map(typeOf).join(" or ");
  if (schema.type === "array") return `list of ${typeOf(asObject(schema.items))}`;
  const range = schema.maximum === undefined ? "" : `, ${schema.minimum ?? 0} to ${schema.maximum}`;
  return `${schema.type ?? "anything"}${range}`;
}

function fieldRows(schema: Json, prefix = ""): string[][] {
  return Object.entries(asObject(schema.properties)).flatMap(([name, value]) => {
    const field = asObject(value);
    const usual = field.default === undefined ? "" : code(field.default);
    const absent = asList(schema.required).includes(name) ? "required" : usual;
    return [
      [code(prefix + name), typeOf(field), absent, String(field.description ?? "")],
      ...fieldRows(field, `${prefix}${name}.`),
      ...fieldRows(asObject(field.items), `${prefix}${name}[].`),
    ];
  });
}

function describe(action: Action): string[] {
  const fields = fieldRows(jsonSchemaOf(action.schema()));
  const bound = Object.entries(action.does ?? {}).map(([id, when]) => link(id) + (when === true ? "" : "\\*"));
  const aliases = action.aliases?.map(
    ({ tool, schema }) => `Happier's ${code(tool)} takes ${codes(Object.keys(schema().shape))}.`,
  );
  const facts = [`Tool ${code(action.tool)}, effect ${code(action.effect)}.`, ...(aliases ?? [])];
  if (bound.length > 0) facts.push(`Restricted with ${bound.join(", ")}.`);
  return [
    `### ${action.id}`,
    action.description,
    facts.join(" "),
    ...(fields.length > 0 ? [table(["Field", "Type", "Default", "Notes"], fields)] : []),
    `Example: ${code(JSON.stringify(action.example))}`,
  ];
}

function listRow(list: ToolList): string[] {
  const tools = CATALOG.filter(({ lists }) => lists?.includes(list)).flatMap((action) => toolsFor(action, list));
  return [code(list), codes(tools.map(({ name }) => name))];
}

const reference = [
  "# Action reference",
  "<!-- Generated from the catalog by `npm run docs`. Edit src/actions-*.ts instead. -->",
  "Every action runs by its id through `action_execute` or `happy-mcp-server tools call --tool <id>`, whichever tools are listed. Where `sessionId` is not required, leaving it out means the [default session](configuration.md#the-default-session).",
  '"Restricted with" names the actions whose work this one does, so that [their policy](security.md#settings-by-action) binds it too. A star means that this depends on the input.',
  table(
    ["Family", "Actions"],
    Object.entries(FAMILIES).map(([family, actions]) => [family, actions.map(({ id }) => link(id)).join(", ")]),
  ),
  table(
    ["Tool list", "Tools"],
    [...(["default", "minimal", "happier"] as const).map(listRow), ["`all`", "One for each action"]],
  ),
  ...Object.entries(FAMILIES).flatMap(([family, actions]) => [`## ${family}`, ...actions.flatMap(describe)]),
];

const schema = { title: "happy-mcp-server config file", ...z.toJSONSchema(configFileSchema, { io: "input" }) };
const actions = asObject(schema.properties?.actions);
actions.propertyNames = { enum: CATALOG.map(({ id }) => id).sort() };

const folder = process.argv[2] ?? import.meta.dir;
await Bun.write(join(folder, "reference.md"), `${reference.join("\n\n")}\n`);
await Bun.write(join(folder, "config.schema.json"), `${JSON.stringify(schema, null, 2)}\n`);
