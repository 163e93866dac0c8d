import * as z from "zod";
import { Failure } from "./errors";
import { readText } from "./files";
import { modeSchema } from "./modes";

const surface = z.enum(["mcp", "cli", "session_agent"]);
export type Surface = z.infer<typeof surface>;

// Happier's settings also name surfaces that we do not have. They are accepted, so that its file works here.
const anySurface = z.enum([...surface.options, "ui", "voice", "rpc", "sdk"]);

const actionSettings = z.strictObject({
  enabled: z.boolean().optional(),
  disabledSurfaces: z.array(anySurface).optional(),
  approvalRequiredSurfaces: z.array(anySurface).optional(),
  toolExposureModes: z.partialRecord(anySurface, z.enum(["direct", "discoverable-only"])).optional(),
});

const policyFields = {
  actions: z.record(z.string(), actionSettings).default({}).describe("Settings by action id"),
  readOnly: z.boolean().default(false).describe("Refuse every action that changes anything"),
  maxPermissionMode: modeSchema.optional().describe("The loosest mode that any action may grant"),
  maxSessions: z.int().min(0).optional().describe("Launch nothing while this many sessions run in the scope"),
  selfApprovalSurfaces: z.array(surface).default([]).describe("Surfaces that may decide their own approvals"),
  approvalTtlSeconds: z.number().positive().default(3600).describe("How long an approval stays open"),
};

export type Policy = z.infer<z.ZodObject<typeof policyFields>>;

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
    .record(z.string().regex(/^\w[\w-]*$/), z.strictObject({ serverUrl: z.string(), webappUrl: z.string().optional() }))
    .default({})
    .describe("Relay profiles by name"),
  defaultServer: z.string().optional().describe("The profile to use without --server"),
  mcpServers: z.record(z.string(), mcpServer).default({}).describe("Extra servers for `tools list` and `tools call`"),
});

export function readConfigFile(path: string, required: boolean): z.infer<typeof configFileSchema> {
  const invalid = (problem: string): Failure => new Failure("invalid_config", `${path}: ${problem}`);
  let settings: unknown;
  try {
    const text = readText(path);
    if (text === undefined && required) throw new Error("there is no such file");
    settings = text?.trim() ? Bun.JSONC.parse(text) : {};
  } catch (error) {
    throw invalid(`cannot be read as UTF-8 JSON: ${(error as Error).message}.`);
  }
  const { data, error } = configFileSchema.safeParse(settings);
  if (error) throw invalid(error.issues.map(({ path, message }) => `${path.join(".")} ${message}`.trim()).join("; "));
  return data;
}
