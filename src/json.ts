// Tolerant readers for data that other programs wrote: a value of the wrong type reads as absent.

export type Json = Record<string, unknown>;

export const isObject = (value: unknown): value is Json =>
  typeof value === "object" && value !== null && !Array.isArray(value);

export const asObject = (value: unknown): Json => (isObject(value) ? value : {});

export const asList = (value: unknown): unknown[] => (Array.isArray(value) ? value : []);

export const asText = (value: unknown): string | undefined =>
  typeof value === "string" && value !== "" ? value : undefined;

export const asNumber = (value: unknown): number | undefined => (typeof value === "number" ? value : undefined);

export function parseJson(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

/** JSON can be parsed at a depth at which writing it out again would overflow the stack. */
export function pruned(value: unknown, levels = 100): unknown {
  if (typeof value !== "object" || value === null) return value;
  if (levels === 0) return "(nested too deeply)";
  const fields = value as Json;
  for (const key of Object.keys(fields)) fields[key] = pruned(fields[key], levels - 1);
  return fields;
}

/** Results leave out empty lists. */
export const unlessEmpty = <T>(items: T[]): T[] | undefined => (items.length > 0 ? items : undefined);

export function isoTime(epochMs: number | undefined): string | undefined {
  return new Date(epochMs ?? Number.NaN).toJSON() ?? undefined;
}
