import * as z from "zod";
import { action, alias } from "./actions";
import * as field from "./actions-fields";
import { agentNamed, STARTABLE_AGENTS } from "./agents";
import { asList, asObject, asText, isoTime, unlessEmpty } from "./json";
import { PAIRING_WARNING } from "./pairing";
import { drawQrCode } from "./qr-code";
import type { Scope } from "./scope";

export const EMPTY_ACCOUNT =
  "The account has no computers. The secret may be mistyped, since any secret opens some account; otherwise run `happy` on a computer.";

/** How many of the newest sessions are looked at for their folders. */
const RECENT_SESSIONS = 199;

export const authenticationStatus = action({
  id: "auth.status",
  tool: "authentication_status",
  title: "Check or start pairing",
  description:
    "Says whether this server is paired with a Happy account. If not, gives a QR code and a link for the user.",
  keywords: "login sign in authenticate",
  effect: "read",
  lists: ["default", "minimal", "happier"],
  input: () => ({}),
  example: {},
  aliases: [
    alias(
      "authentication_status",
      () => ({}),
      (input) => input,
    ),
  ],
  async run(_input, { login, show }) {
    if (login.signedIn) {
      const { relay, computers } = await login.account();
      const warning = computers.size === 0 ? EMPTY_ACCOUNT : undefined;
      return {
        authenticated: true,
        warning,
        serverUrl: relay.http.url,
        source: login.store.source,
        computers: computers.size,
      };
    }
    const { qrText, webLink } = await login.pair();
    const { text, png } = await drawQrCode(qrText);
    show({ mimeType: "image/png", bytes: png });
    return {
      authenticated: false,
      next: "Show the user the warning, the link and the QR code (in a code block). They open the link, or scan the code in the Happy app under Settings → Account → Link New Device. Every tool works as soon as they have.",
      warning: PAIRING_WARNING,
      webLink,
      qrText,
      qrCode: text,
    };
  },
});

export const listComputers = action({
  id: "machines.list",
  tool: "list_computers",
  title: "List computers",
  description: "Lists the computers in scope: whether each is online, its running sessions and its agents.",
  keywords: "machines hosts daemons",
  effect: "read",
  lists: ["default", "minimal"],
  input: () => ({ limit: field.limit(200, 200) }),
  example: {},
  async run({ limit }, context) {
    const scope = await context.scope();
    const running = scope.account.sessions.filter((session) => session.life === "alive" && scope.allows(session));
    const computers = await Promise.all(
      scope.computers.slice(0, limit).map(async (computer) => ({
        computerId: computer.id,
        hostname: computer.host,
        displayName: computer.displayName,
        online: await computer.isOnline(),
        activeSessions: running.filter((session) => scope.computerOf(session) === computer).length,
        agents: unlessEmpty(computer.agents),
        os: computer.os,
        cliVersion: computer.cliVersion,
      })),
    );
    return { computers, ...aboutScope(scope, scope.account.computers.size - scope.computers.length, computers.length) };
  },
});

/** What a list says about itself: what the scope hides, or why it is empty. */
export function aboutScope(scope: Scope, hidden: number, shown: number) {
  const empty = scope.account.computers.size === 0 ? EMPTY_ACCOUNT : scope.advice;
  return {
    hidden: hidden > 0 ? { count: hidden, advice: scope.advice } : undefined,
    note: shown === 0 && hidden === 0 ? empty : undefined,
  };
}

export const listRecentPaths = action({
  id: "paths.list_recent",
  title: "List recent folders",
  description: "Lists the folders in which sessions were started lately, newest first.",
  keywords: "projects directories paths",
  effect: "read",
  lists: ["happier"],
  does: { "session.list": true },
  input: () => ({ machineId: field.optionalName, limit: field.limit(20, 50) }),
  example: {},
  async run({ machineId, limit }, context) {
    const scope = await context.scope();
    const only = machineId && (await scope.computer(machineId)).id;
    const paths = new Map<string, { projectPath: string; computer?: string; lastUsedAt?: string }>();
    let seen = 0;
    for await (const session of scope.everySession()) {
      const { path, computerId } = session.metadata;
      const key = `${computerId} ${path}`;
      if (!paths.has(key) && (!only || only === computerId)) {
        paths.set(key, {
          projectPath: path,
          computer: scope.namesOf(session)[0],
          lastUsedAt: isoTime(session.createdAt),
        });
      }
      if (paths.size === limit || ++seen === RECENT_SESSIONS) break;
    }
    return { paths: [...paths.values()] };
  },
});

export const listAgents = action({
  id: "agents.backends.list",
  title: "List agents",
  description: "Lists the agents that can be started, the computers that have each, and the modes that it honours.",
  keywords: "backends providers engines claude codex gemini",
  effect: "read",
  lists: ["happier"],
  input: () => ({
    includeDisabled: field.flag.describe("Also those that no computer has"),
    limit: field.limit(200, 200),
  }),
  example: {},
  async run({ includeDisabled, limit }, context) {
    const { computers } = await context.scope();
    const agents = STARTABLE_AGENTS.map((id) => ({
      agentId: id,
      computers: computers
        .filter(({ agents }) => agents.includes(id))
        .map(({ displayName, host }) => displayName ?? host),
      modes: Object.keys(agentNamed(id).modes),
      efforts: agentNamed(id).efforts,
    }));
    return { agents: agents.filter(({ computers }) => includeDisabled || computers.length > 0).slice(0, limit) };
  },
});

export const listReviewEngines = action({
  id: "review.engines.list",
  title: "List review engines",
  description: "Lists the agents that can review a session's changes: those on its computer that can be read-only.",
  effect: "read",
  input: () => ({ sessionId: field.optionalSessionId, includeDisabled: field.flag.describe("Also those that cannot") }),
  example: { sessionId: "fix-login" },
  async run({ sessionId, includeDisabled }, context) {
    const session = await context.locate(sessionId);
    const installed = (await context.scope()).computerOf(session)?.agents ?? [];
    const engines = STARTABLE_AGENTS.map((engineId) => ({
      engineId,
      enabled: installed.includes(engineId) && "read-only" in agentNamed(engineId).modes,
    }));
    return { sessionId: session.id, engines: engines.filter(({ enabled }) => enabled || includeDisabled) };
  },
});

export const listModels = action({
  id: "agents.models.list",
  title: "List models",
  description: "Lists an agent's usual models and those that running sessions use or offer. Other names work too.",
  effect: "read",
  lists: ["happier"],
  input: () => ({
    agentId: field.optionalName,
    backendTargetKey: field.agentKey.optional(),
    machineId: field.optionalName,
    limit: field.limit(50, 200),
  }),
  example: { agentId: "claude" },
  async run({ agentId, backendTargetKey, machineId, limit }, context) {
    const agent = agentNamed(agentId?.toLowerCase() ?? backendTargetKey);
    const scope = await context.scope();
    const computer = machineId && (await scope.computer(machineId)).id;
    const seen = scope.account.sessions
      .filter((session) => scope.allows(session) && field.matches(scope, session, { agent: agent.id, computer }))
      .flatMap(({ metadata }) => [
        metadata.picks.model,
        ...asList(metadata.raw.models).map((m) => asText(asObject(m).code)),
      ]);
    const models = new Set(["default", ...(agent.models ?? []), ...seen.filter((model) => model !== undefined)]);
    return { agentId: agent.id, models: [...models].slice(0, limit) };
  },
});

export const listServices = action({
  id: "services.list",
  title: "List connected services",
  description: "Lists the model vendors whose logins the account holds. start_session uses one with connectedService.",
  keywords: "vendors subscription anthropic openai",
  effect: "read",
  input: () => ({}),
  example: {},
  async run(_input, { login }) {
    const vendors = await (await login.account()).relay.connectedServices();
    const agentFor = (vendor: string) => STARTABLE_AGENTS.find((id) => agentNamed(id).service?.vendor === vendor);
    return { services: vendors.map((vendor) => ({ vendor, agent: agentFor(vendor) })) };
  },
});

export const listServers = action({
  id: "servers.list",
  title: "List relay profiles",
  description: "Lists the relay profiles in the config file. The --server flag picks one.",
  effect: "read",
  input: () => ({ limit: field.limit(200, 200) }),
  example: {},
  async run({ limit }, { config }) {
    return {
      servers: Object.entries(config.profiles)
        .map(([name, { serverUrl }]) => ({ name, serverUrl }))
        .slice(0, limit),
    };
  },
});

export const setPrimaryTarget = action({
  id: "session.target.primary.set",
  title: "Set the default session",
  description:
    "Chooses the session that is meant when a call names none, until this client disconnects. null clears it.",
  keywords: "current select focus",
  effect: "read",
  lists: ["happier"],
  input: () => ({ sessionId: field.sessionId.nullish(), sessionTitle: field.optionalName }),
  example: { sessionId: "fix-login" },
  async run({ sessionId, sessionTitle }, { caller, locate }) {
    const name = sessionId ?? sessionTitle;
    caller.targets.primary = name && (await locate(name)).id;
    return { sessionId: caller.targets.primary ?? null };
  },
});

export const setTrackedTargets = action({
  id: "session.target.tracked.set",
  title: "Set the tracked sessions",
  description: "Chooses the sessions that watch_session follows when it is given none, until this client disconnects.",
  effect: "read",
  lists: ["happier"],
  input: () => ({ sessionIds: z.array(field.name).max(50) }),
  example: { sessionIds: ["fix-login", "write-docs"] },
  async run({ sessionIds }, { caller, locate }) {
    const sessions = await Promise.all(sessionIds.map((name) => locate(name)));
    caller.targets.tracked = [...new Set(sessions.map(({ id }) => id))];
    return { sessionIds: caller.targets.tracked };
  },
});
