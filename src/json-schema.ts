import * as z from "zod";
import type { Json } from "./json";

const converted = new WeakMap<z.ZodType, Json>();

/** Flat and inlined, without the keywords that hosts trip over or that tell a model nothing. */
export function jsonSchemaOf(schema: z.ZodType): Json {
  const known = converted.get(schema);
  if (known) return known;
  const { $schema, ...json } = z.toJSONSchema(schema, {
    io: "input",
    override({ jsonSchema }) {
      for (const keyword of ["minLength", "maxLength", "pattern", "propertyNames"]) delete jsonSchema[keyword];
      if (jsonSchema.additionalProperties === false) delete jsonSchema.additionalProperties;
      if (jsonSchema.maximum === Number.MAX_SAFE_INTEGER) delete jsonSchema.maximum;
    },
  });
  converted.set(schema, json);
  return json;
}
