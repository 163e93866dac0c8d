import { homedir, hostname } from "node:os";
import { join, resolve } from "node:path";
import * as z from "zod";
import { type McpServerEntry, type Policy, readConfigFile } from "./config-file";
import { Failure } from "./errors";
import { localPath } from "./files";
import { LIMITS } from "./limits";
import { LOG_LEVELS, type LogLevel } from "./log";
import { isLooser, modeSchema } from "./modes";
import { suggest } from "./text";

export const TOOL_LISTS = ["default", "minimal", "happier", "all"] as const;
export type ToolList = (typeof TOOL_LISTS)[number];

/** `*` in either list allows everything. */
export interface ScopeRules {
  computers: string[];
  paths: string[];
}

export interface RelayChoice {
  /** Unset when nobody chose one: the stored credentials decide then, or else it is Happy's own. */
  url?: string;
  webappUrl?: string;
  credentialsPath: string;
  secret?: string;
  /** HAPPY_SERVER_URL names a relay, but this command may not follow it. */
  ignoredUrl?: boolean;
}

export interface Config {
  home: string;
  configPath: string;
  relay: RelayChoice;
  profiles: Record<string, { serverUrl: string }>;
  scope: ScopeRules;
  policy: Policy;
  tools: ToolList;
  defaultSession?: string;
  waitSeconds: number;
  stallSeconds: number;
  cacheSeconds: number;
  logLevel: LogLevel;
  httpToken?: string;
  httpIdleSeconds: number;
  mcpServers: Record<string, McpServerEntry>;
}

export interface Flags {
  server?: string;
  "server-url"?: string;
  "webapp-url"?: string;
  session?: string;
  tools?: string;
}

/** Under Happier's `mcp serve`, the tools are Happier's and no variable chooses the relay. */
export function loadConfig(flags: Flags, asHappier = false): Config {
  const home = join(homedir(), ".happy-mcp");
  const chosenPath = pathVariable("HAPPY_MCP_CONFIG_PATH");
  const configPath = chosenPath ?? join(home, "config.json");
  const { $schema, v, servers, defaultServer, mcpServers, ...policy } = readConfigFile(configPath, !!chosenPath);
  const toolList = z.enum(TOOL_LISTS);
  const seconds = z.coerce.number().positive().max(1e6);

  return {
    home,
    configPath,
    relay: chooseRelay(flags, { home, servers, defaultServer, asHappier }),
    profiles: servers,
    scope: {
      computers: listVariable("HAPPY_MCP_COMPUTERS") ?? [hostname()],
      paths: listVariable("HAPPY_MCP_PROJECT_PATHS")?.map(anchor) ?? [process.cwd()],
    },
    policy: tightenByVariables(policy),
    tools:
      parse("--tools", flags.tools, toolList) ??
      setting("HAPPY_MCP_TOOLS", toolList) ??
      (asHappier ? "happier" : "default"),
    defaultSession: flags.session,
    waitSeconds: setting("HAPPY_MCP_WAIT_SECONDS", seconds.max(LIMITS.waitSeconds)) ?? 50,
    stallSeconds: setting("HAPPY_MCP_STALL_SECONDS", seconds) ?? 600,
    cacheSeconds: Math.max(1, setting("HAPPY_MCP_SESSION_CACHE_TTL", z.coerce.number().min(0)) ?? 300),
    logLevel: setting("HAPPY_MCP_LOG_LEVEL", z.enum(LOG_LEVELS)) ?? "warn",
    httpToken: variable("HAPPY_MCP_HTTP_TOKEN"),
    httpIdleSeconds: setting("HAPPY_MCP_HTTP_IDLE_SECONDS", seconds) ?? 1800,
    mcpServers,
  };
}

/** Variables can only add to the file's limits. */
function tightenByVariables(policy: Policy): Policy {
  const ceiling = setting("HAPPY_MCP_MAX_PERMISSION_MODE", modeSchema);
  if (ceiling && !isLooser(ceiling, policy.maxPermissionMode ?? "yolo")) policy.maxPermissionMode = ceiling;
  if (setting("HAPPY_MCP_READ_ONLY", z.stringbool())) policy.readOnly = true;
  if (setting("HAPPY_MCP_ENABLE_START", z.stringbool()) === false) {
    policy.actions = { ...policy.actions, "session.spawn_new": { enabled: false } };
  }
  return policy;
}

interface Profiles {
  home: string;
  servers: Record<string, { serverUrl: string; webappUrl?: string }>;
  defaultServer?: string;
  asHappier: boolean;
}

function chooseRelay(flags: Flags, { home, servers, defaultServer, asHappier }: Profiles): RelayChoice {
  if (flags.server && flags["server-url"]) {
    throw new Failure("invalid_config", "Give --server or --server-url, not both.");
  }
  const flagUrl = baseUrl("--server-url", flags["server-url"]);
  const variableUrl = baseUrl("HAPPY_SERVER_URL", variable("HAPPY_SERVER_URL"));
  const directUrl = flagUrl ?? (asHappier ? undefined : variableUrl);
  const name = flags.server ?? (directUrl ? undefined : defaultServer);
  const profile = name ? servers[name] : undefined;
  if (name && !profile?.serverUrl) {
    const advice = suggest(name, Object.keys(servers)) || ' Add it under "servers" in the config file.';
    throw new Failure("invalid_config", `There is no server profile "${name}".${advice}`);
  }
  const folder = name ?? (flagUrl && encodeURIComponent(flagUrl));
  return {
    url: baseUrl(`servers.${name}.serverUrl`, profile?.serverUrl) ?? directUrl,
    webappUrl: baseUrl("The web app's URL", flags["webapp-url"] ?? profile?.webappUrl ?? variable("HAPPY_WEBAPP_URL")),
    credentialsPath:
      pathVariable("HAPPY_MCP_CREDENTIALS_PATH") ??
      join(home, ...(folder ? ["servers", folder] : []), "credentials.json"),
    secret: variable("HAPPY_MCP_ACCOUNT_SECRET"),
    ignoredUrl: asHappier && variableUrl !== undefined,
  };
}

/** One spelling for each relay: a lower-case origin and a path prefix with no trailing slash. */
export function baseUrl(name: string, text: string | undefined): string | undefined {
  if (text === undefined) return undefined;
  const url = URL.parse(text.trim());
  if (!url || !/^https?:$/.test(url.protocol) || url.username || url.search) {
    throw new Failure("invalid_config", `${name} must be an http:// or https:// address with no login or query in it.`);
  }
  return url.origin + url.pathname.replace(/\/+$/, "");
}

const variable = (name: string): string | undefined => process.env[name]?.trim() || undefined;

const setting = <T>(name: string, schema: z.ZodType<T>): T | undefined => parse(name, variable(name), schema);

function parse<T>(name: string, text: string | undefined, schema: z.ZodType<T>): T | undefined {
  if (text === undefined) return undefined;
  const { data, error } = schema.safeParse(text.toLowerCase());
  if (error) throw new Failure("invalid_config", `${name} cannot be "${text}": ${error.issues[0]?.message}.`);
  return data;
}

function listVariable(name: string): string[] | undefined {
  const items = variable(name)?.split(",");
  return items?.map((item) => item.trim()).filter(Boolean);
}

function pathVariable(name: string): string | undefined {
  const path = variable(name);
  return path && localPath(path);
}

/** A relative path means one on this computer; `~` and other systems' paths are read per computer. */
export const anchor = (path: string): string => (/^([*~\\/]|[a-z]:)/i.test(path) ? path : resolve(path));
