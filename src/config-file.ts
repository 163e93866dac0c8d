import * as z from "zod";
import { Failure } from "./errors";
import { readText } from "./files";
import { modeSchema } from "./modes";
import { suggest } from "./text";

// Compiling a parser for each schema costs more than our few calls win back.
z.config({ jitless: true });

const surface = z.enum(["mcp", "cli", "session_agent"]);
export type Surface = z.infer<typeof surface>;

// Happier's settings also name surfaces that we do not have. They are accepted, so that its file works here.
const anySurface = z.enum([...surface.options, "ui", "voice", "rpc", "sdk"]);

const actionSettings = z.strictObject({
  enabled: z.boolean().optional().describe("false refuses the action on every surface"),
  disabledSurfaces: z.array(anySurface).optional().describe("Where it is refused"),
  approvalRequiredSurfaces: z.array(anySurface).optional().describe("Where it waits for the user's approval"),
  toolExposureModes: z
    .partialRecord(anySurface, z.enum(["direct", "discoverable-only"]))
    .optional()
    .describe("Whether it is a tool of its own, by surface"),
});

const policyFields = {
  actions: z.record(z.string(), actionSettings).default({}).describe("Settings by action id"),
  readOnly: z.boolean().default(false).describe("Refuse every action that changes anything"),
  maxPermissionMode: modeSchema.optional().describe("The loosest mode that any action may grant"),
  maxSessions: z.int().min(0).optional().describe("Launch nothing while this many sessions run in the scope"),
  selfApprovalSurfaces: z.array(surface).default([]).describe("Surfaces that may decide their own approvals"),
  approvalTtlSeconds: z.number().positive().max(2_000_000).default(3600).describe("How long an approval stays open"),
};

export type Policy = z.infer<z.ZodObject<typeof policyFields>>;

const profile = z.strictObject({ serverUrl: z.string(), webappUrl: z.string().optional() });

const mcpServer = z.union([
  z.strictObject({
    type: z.literal("stdio").optional(),
    command: z.string(),
    args: z.array(z.string()).optional(),
    env: z.record(z.string(), z.string()).optional(),
  }),
  z.strictObject({
    type: z.literal("http").optional(),
    url: z.url(),
    headers: z.record(z.string(), z.string()).optional(),
  }),
]);

export type McpServerEntry = z.infer<typeof mcpServer>;

export const configFileSchema = z.strictObject({
  $schema: z.string().optional(),
  v: z.literal(1).optional().describe("The version of this format"),
  ...policyFields,
  servers: z
    .record(z.string().regex(/^\w[\w-]*$/), profile)
    .default({})
    .describe("Relay profiles by name"),
  defaultServer: z.string().optional().describe("The profile to use without --server"),
  mcpServers: z.record(z.string(), mcpServer).default({}).describe("Extra servers for `tools list` and `tools call`"),
});

export function readConfigFile(path: string, required: boolean): z.infer<typeof configFileSchema> {
  const invalid = (problem: string): Failure => new Failure("invalid_config", `${path}: ${problem}`);
  let text: string | undefined;
  let settings: unknown;
  try {
    text = readText(path);
    if (text === undefined && required) throw new Error("there is no such file");
    // A save that failed half way must not pass for a policy that allows everything.
    if (text?.trim() === "") throw new Error("it is empty; write {} for no settings");
    settings = Bun.JSONC.parse(text ?? "{}");
  } catch (error) {
    throw invalid(`cannot be read as UTF-8 JSON: ${(error as Error).message}.`);
  }
  const lost = lostKey(text ?? "", settings);
  if (lost) throw invalid(`${lost} is given twice in one object, or stands after the closing brace.`);
  const { data, error } = configFileSchema.safeParse(settings);
  if (error) throw invalid(error.issues.map(explain).join(" "));
  return data;
}

/** The parser lets both of those mistakes pass, and either would drop a limit without a word. */
function lostKey(text: string, settings: unknown): string | undefined {
  const commentOrString = /\/\/.*|\/\*[\s\S]*?\*\/|("(?:\\.|[^"\\])*")(\s*:)?/g;
  const keysIn = (json: string): string[] =>
    [...json.matchAll(commentOrString)].flatMap(([, key = "", colon]) => (colon ? key : []));
  const count = (keys: string[], key: string): number => keys.filter((other) => other === key).length;
  const [written, kept] = [keysIn(text), keysIn(JSON.stringify(settings))];
  return written.length > kept.length ? written.find((key) => count(written, key) > count(kept, key)) : undefined;
}

function explain(issue: z.core.$ZodIssue): string {
  const place = issue.path.join(".");
  if (issue.code !== "unrecognized_keys") return `${place || "the file"}: ${issue.message}.`;
  const known = Object.keys(place ? { ...actionSettings.shape, ...profile.shape } : configFileSchema.shape);
  return issue.keys.map((key) => `Unknown key "${key}"${place && ` in ${place}`}.${suggest(key, known)}`).join(" ");
}
