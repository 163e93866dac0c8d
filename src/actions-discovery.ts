import * as z from "zod";
import { type Action, action, type Context } from "./actions";
import { listAgents, listComputers, listModels, listRecentPaths, listReviewEngines } from "./actions-account";
import { listRollbackPoints } from "./actions-continue";
import * as field from "./actions-fields";
import { getStatus, listSessions } from "./actions-read";
import { listRuns } from "./actions-runs";
import { listCheckpoints } from "./actions-workspace";
import { agentNamed } from "./agents";
import { Failure } from "./errors";
import { asList, asObject, type Json, unlessEmpty } from "./json";
import { jsonSchemaOf } from "./json-schema";
import { isLooser, levelOf } from "./modes";
import { rank } from "./ranking";

const DISCOVERY = ["default", "minimal", "happier"] as const;

export function describeAction({ id, tool, title, description, effect }: Action) {
  return { id, tool, title, description, effect };
}

export const searchActions = action({
  id: "action.spec.search",
  title: "Find an action",
  description:
    "Finds actions in plain words. Beyond the listed tools: rename, modes, resume, fork, checkpoints, handoff, files, search, usage, bulk, approvals.",
  effect: "read",
  lists: [...DISCOVERY],
  input: () => ({ query: z.string().max(1_000).optional(), limit: z.int().min(1).max(100).optional() }),
  example: { query: "rename a session" },
  async run({ query = "", limit }, context) {
    if (!query.trim())
      return {
        actionSpecs: context
          .available()
          .slice(0, limit)
          .map(({ id, title }) => ({ id, title })),
      };
    const found = rank(context.available(), query, (action) => [
      `${action.id} ${action.tool} ${action.title}`,
      action.keywords ?? "",
      action.description,
    ]);
    const named = context.available().filter(({ id, tool }) => [id, tool].includes(query.trim()));
    return { actionSpecs: [...new Set([...named, ...found])].slice(0, limit ?? 8).map(describeAction) };
  },
});

export const getActionSpec = action({
  id: "action.spec.get",
  title: "Read an action's spec",
  description: "Gives an action's input schema and an example.",
  effect: "read",
  lists: [...DISCOVERY],
  input: () => ({ id: field.name }),
  example: { id: "session.title.set" },
  async run({ id }, context) {
    const found = context.find(id);
    if (!context.available().includes(found))
      throw new Failure("action_disabled", `The user's policy disables ${found.id}.`);
    const inputSchema = jsonSchemaOf(found.schema());
    const fieldsWithOptions = unlessEmpty(Object.keys(asObject(inputSchema.properties)).filter(sourceOfField));
    const needsApproval = context.needsApproval(found) || undefined;
    return {
      actionSpec: { ...describeAction(found), needsApproval, inputSchema, example: found.example, fieldsWithOptions },
    };
  },
});

interface Option {
  value: string;
  label?: string;
}

interface Source {
  fields: string[];
  options(context: Context, sessionId: string | undefined): Promise<Option[]>;
}

const plain = (values: string[] = []): Option[] => values.map((value) => ({ value }));

/** The agent of the session in question, if there is one. */
async function agentOf(context: Context, sessionId: string | undefined): Promise<string | undefined> {
  const meant = sessionId ?? context.caller.targets.primary;
  return meant && (await context.locate(meant)).agent.id;
}

/** Each asks the action that lists such things, so that scope and policy hold here too. */
const SOURCES: Record<string, Source> = {
  sessions: {
    fields: ["sessionId", "sessionIds"],
    options: async ({ lookUp }) =>
      (await lookUp(listSessions, { limit: 200 })).sessions.map((s) => ({
        value: s.sessionId,
        label: s.title ?? s.projectPath,
      })),
  },
  computers: {
    fields: ["computer", "machineId", "targetMachineId", "host"],
    options: async ({ lookUp }) =>
      (await lookUp(listComputers, {})).computers.map((c) => ({
        value: c.computerId,
        label: c.displayName ?? c.hostname,
      })),
  },
  paths: {
    fields: ["projectPath"],
    options: async ({ lookUp }) =>
      (await lookUp(listRecentPaths, { limit: 50 })).paths.map((path) => ({
        value: path.projectPath,
        label: path.computer,
      })),
  },
  "execution.backends.enabled": {
    fields: ["agent", "agentId", "backendId", "backendTarget", "backendTargetKey", "backendTargetKeys"],
    options: async ({ lookUp }) => plain((await lookUp(listAgents, {})).agents.map(({ agentId }) => agentId)),
  },
  "review.engines.available": {
    fields: ["engineIds"],
    options: async ({ lookUp }, sessionId) =>
      plain((await lookUp(listReviewEngines, { sessionId })).engines.map(({ engineId }) => engineId)),
  },
  models: {
    fields: ["model", "modelId", "modelOverride"],
    options: async (context, id) =>
      plain((await context.lookUp(listModels, { agentId: await agentOf(context, id) })).models),
  },
  efforts: {
    fields: ["effort"],
    options: async (context, id) => plain(agentNamed(await agentOf(context, id)).efforts),
  },
  "session.modes.available": {
    fields: ["permissionMode", "permissionModeOverride", "mode"],
    async options(context, id) {
      const modes = Object.keys(agentNamed(await agentOf(context, id)).modes);
      return plain(modes.filter((mode) => !isLooser(levelOf(mode), context.policy.maxPermissionMode ?? "yolo")));
    },
  },
  requests: {
    fields: ["requestId"],
    options: async ({ lookUp }, sessionId) =>
      (await lookUp(getStatus, { sessionId })).pendingPermissions?.map(({ requestId, tool }) => ({
        value: requestId,
        label: tool,
      })) ?? [],
  },
  checkpoints: {
    fields: ["checkpointId"],
    options: async ({ lookUp }, sessionId) =>
      (await lookUp(listCheckpoints, { sessionId })).checkpoints.map((c) => ({
        value: c.checkpointId,
        label: c.label,
      })),
  },
  prompts: {
    fields: ["pointId"],
    options: async ({ lookUp }, sessionId) =>
      (await lookUp(listRollbackPoints, { sessionId })).points.map(({ pointId, text }) => ({
        value: pointId,
        label: text,
      })),
  },
  runs: {
    fields: ["runId"],
    options: async ({ lookUp }, sessionId) =>
      (await lookUp(listRuns, { sessionId })).runs.map(({ runId, title }) => ({ value: runId, label: title })),
  },
};

const sourceOfField = (name: string): string | undefined =>
  Object.keys(SOURCES).find((id) => SOURCES[id]?.fields.includes(name));

export const resolveOptions = action({
  id: "action.options.resolve",
  title: "List a field's options",
  description: "Lists the values that a field of an action can take now: sessions, computers, models, modes and more.",
  effect: "read",
  lists: [...DISCOVERY],
  input: () => ({
    actionId: field.optionalName,
    fieldPath: field.optionalName,
    optionsSourceId: field.optionalName,
    sessionId: field.optionalName,
    query: field.text,
    limit: field.limit(50, 200),
  }),
  example: { actionId: "session.model.set", fieldPath: "modelId", sessionId: "fix-login" },
  async run({ actionId, fieldPath = "", sessionId, query = "", limit, ...input }, context) {
    if (sessionId) await context.locate(sessionId);
    const schema = actionId ? fieldSchema(context.find(actionId), fieldPath) : undefined;
    const optionsSourceId = input.optionsSourceId ?? (schema && sourceOfField(fieldPath.split(".").at(-1) ?? ""));
    const source = Object.hasOwn(SOURCES, optionsSourceId ?? "") ? SOURCES[optionsSourceId ?? ""] : undefined;
    if (!source && !schema?.enum) {
      const advice = "There are no options for that. Give actionId and fieldPath, or one of these as optionsSourceId.";
      throw new Failure("options_source_not_supported", advice, { sources: Object.keys(SOURCES) });
    }
    const all = source ? await source.options(context, sessionId) : plain(asList(schema?.enum).map(String));
    const options = all
      .map(({ value, label = value }) => ({ value, label }))
      .filter(({ value, label }) => `${value} ${label}`.toLowerCase().includes(query.toLowerCase()));
    return { actionId, fieldPath: fieldPath || undefined, optionsSourceId, options: options.slice(0, limit) };
  },
});

function fieldSchema(found: Action, path: string): Json | undefined {
  const descend = (schema: unknown, key: string): unknown => asObject(asObject(schema).properties)[key];
  const forms = [found, ...(found.aliases ?? [])];
  return forms.map((form) => path.split(".").reduce(descend, jsonSchemaOf(form.schema()))).find(Boolean) as
    | Json
    | undefined;
}

export const executeAction = action({
  id: "action.execute",
  title: "Run any action",
  description: "Runs an action by its id, such as one that action_spec_search found.",
  effect: "destructive",
  lists: [...DISCOVERY],
  forwards: true,
  input: () => ({ actionId: field.name, input: z.looseObject({}).optional() }),
  example: { actionId: "session.title.set", input: { sessionId: "cmf3", title: "fix-login" } },
  run: async ({ actionId, input }, context) => context.run(context.find(actionId), input),
});
