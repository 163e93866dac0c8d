import type * as z from "zod";
import type { Action, Alias, Form } from "./actions";
import { Failure } from "./errors";
import { asList, asObject, isObject, type Json, parseJson } from "./json";
import { jsonSchemaOf } from "./json-schema";
import { LIMITS } from "./limits";
import { clip, squash, suggest } from "./text";

export interface Input {
  /** In the action's own terms, as plain JSON that can be stored and read again. */
  given: Json;
  parsed: Json;
}

/** Reads a call's arguments, in the action's own form or in Happier's. */
export function readInput(action: Action, raw: unknown, form?: Form): Input {
  const object = typeof raw === "string" ? (parseJson(raw) ?? raw) : (raw ?? {});
  if (!isObject(object)) throw new Failure("invalid_arguments", "The arguments must be a JSON object.");
  refuseDeepNesting(object);
  const fits = (candidate: Form): boolean =>
    Object.keys(object).every((key) => Object.hasOwn(candidate.schema().shape, key));
  const chosen = form && form !== action ? form : ([action, ...(action.aliases ?? [])].find(fits) ?? action);
  const input = parse(chosen, object);
  return chosen === action ? input : parse(action, (chosen as Alias).toInput(input.parsed));
}

function parse(form: Form, object: Json): Input {
  const schema = jsonSchemaOf(form.schema());
  const given = asObject(mend(object, schema));
  const { data, error } = form.schema().safeParse(given, { reportInput: true });
  if (error)
    throw new Failure(
      "invalid_arguments",
      error.issues
        .slice(0, 5)
        .map((issue) => explain(issue, schema))
        .join(" "),
    );
  return { given, parsed: data };
}

/** Undoes what hosts and people do to arguments: null for absent, JSON inside a string, another letter case. */
function mend(value: unknown, schema: Json): unknown {
  if (typeof value === "string") {
    if (schema.enum) return asList(schema.enum).find((option) => squash(String(option)) === squash(value)) ?? value;
    if (!schema.type || schema.type === "string") return value;
    const parsed = parseJson(schema.type === "boolean" ? value.toLowerCase() : value);
    refuseDeepNesting(parsed);
    if (schema.type === "array" && !Array.isArray(parsed)) return [mend(value, asObject(schema.items))];
    return parsed === undefined || typeof parsed === "string" ? value : mend(parsed, schema);
  }
  if (Array.isArray(value)) return value.map((item) => mend(item, asObject(schema.items)));
  const properties = asObject(schema.properties);
  // An object with no declared fields is some other action's input.
  if (!isObject(value) || Object.keys(properties).length === 0) return value;
  const mended = Object.entries(value).map(([key, item]) => [key, mend(item, asObject(properties[key]))] as const);
  const takesNull = (key: string): boolean =>
    asList(asObject(properties[key]).anyOf).some((option) => asObject(option).type === "null");
  return Object.fromEntries(mended.filter(([key, item]) => item !== undefined && (item !== null || takesNull(key))));
}

function explain(issue: z.core.$ZodIssue, schema: Json): string {
  const path = issue.path.join(".");
  if (issue.code === "unrecognized_keys") {
    const owner = issue.path.reduce<Json>(
      (inner, key) => asObject(asObject(inner.properties)[String(key)] ?? inner.items),
      schema,
    );
    const valid = Object.keys(asObject(owner.properties));
    const key = clip(issue.keys[0] ?? "", 80);
    return `Unknown argument "${path && `${path}.`}${key}".${suggest(key, valid)} Valid: ${valid.join(", ") || "none"}.`;
  }
  return issue.input === undefined && issue.code !== "custom"
    ? `${path} is required.`
    : `${clip(path, 80)}: ${issue.message}.`;
}

function refuseDeepNesting(value: unknown, levelsLeft: number = LIMITS.nesting): void {
  if (typeof value !== "object" || value === null) return;
  if (levelsLeft === 0)
    throw new Failure("limit_exceeded", `Arguments can nest ${LIMITS.nesting} levels deep at most.`);
  for (const item of Object.values(value)) refuseDeepNesting(item, levelsLeft - 1);
}
