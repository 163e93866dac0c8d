import type { Action } from "./actions";
import type { Options, Values } from "./cli-command";
import { asList, asObject, asText, type Json } from "./json";
import { jsonSchemaOf } from "./json-schema";

const SHORTER: Record<string, string> = { timeoutSeconds: "timeout", permissionMode: "mode" };

/** Tool schemas leave out what a model can guess, to stay small. */
const UNDESCRIBED: Record<string, string> = { timeout: "Seconds to wait; 300 by default" };

interface Field {
  flag: string;
  /** The object that holds it, if it is not at the top. */
  owner?: string;
  name: string;
  schema: Json;
}

/** An action's fields, with those of `filter` and `meta` brought up to the top. */
function fieldsOf(action: Action, except: string[]): Field[] {
  const under = (properties: unknown, owner?: string): Field[] =>
    Object.entries(asObject(properties)).flatMap(([name, anySchema]) => {
      const schema = asObject(anySchema);
      const flag = SHORTER[name] ?? name.replace(/[A-Z]/g, (letter) => `-${letter.toLowerCase()}`);
      return schema.properties ? under(schema.properties, name) : [{ flag, owner, name, schema }];
    });
  return under(jsonSchemaOf(action.schema()).properties).filter(({ name, owner }) => owner || !except.includes(name));
}

export function flagsOf(action: Action, except: string[]): Options {
  const options = fieldsOf(action, except).map(({ flag, schema }) => {
    const kind = { object: "JSON", array: "repeatable" }[String(schema.type)];
    const help = [asText(schema.description) ?? UNDESCRIBED[flag], asList(schema.enum).join(" | "), kind];
    const type = schema.type === "boolean" ? "boolean" : "string";
    return [flag, { type, multiple: schema.type === "array", help: help.filter(Boolean).join(": ") }];
  });
  return Object.fromEntries(options);
}

/** The dispatcher turns the strings into numbers and objects where the action wants those. */
export function inputFrom(action: Action, values: Values, except: string[]): Json {
  const input: Json = {};
  for (const { flag, owner, name } of fieldsOf(action, except)) {
    if (values[flag] === undefined) continue;
    if (owner) input[owner] = { ...asObject(input[owner]), [name]: values[flag] };
    else input[name] = values[flag];
  }
  return input;
}
