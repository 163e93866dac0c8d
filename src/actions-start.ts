import * as z from "zod";
import { action, alias, type Context } from "./actions";
import * as field from "./actions-fields";
import { awaitPickUp, reportOn } from "./actions-send";
import { type Agent, agentNamed, cannot } from "./agents";
import { Failure } from "./errors";
import { asObject, isObject, type Json, parseJson } from "./json";
import { addWorktree, removeWorktree, worktreePath } from "./remote-git";
import { Shell, sh } from "./remote-shell";
import { isWithin } from "./scope-places";
import { launch } from "./session-launch";
import type { Notes } from "./session-metadata";
import { requireUnderCeiling } from "./session-rights";
import { checkMessageSize, send } from "./session-send";
import { describeSession } from "./session-view";

const worktreeName = z
  .string()
  .trim()
  .max(100)
  .regex(/^\w([\w-]|\.(?!\.|$|lock$))*$/, "must be letters, digits, _, - and inner dots");

const env = z.record(
  z.string().regex(/^[A-Za-z_]\w*$/),
  z
    .string()
    .refine((value) => !/\$\{/.test(value), "cannot hold a dollar sign before a brace, which Happy would expand"),
);

export const startSession = action({
  id: "session.spawn_new",
  tool: "start_session",
  title: "Start a session",
  description:
    "Starts an agent in a folder on a computer and gives it its first message. It asks before acting unless permissionMode says otherwise.",
  keywords: "spawn launch create new worker worktree",
  effect: "write",
  lists: ["default", "minimal", "happier"],
  does: {
    "session.message.send": ({ initialMessage }) => initialMessage,
    "session.permission_mode.set": ({ permissionMode = "default", env }) => permissionMode !== "default" || env,
    "session.mode.set": ({ permissionMode }) => permissionMode === "plan",
    "session.tag.set": ({ tag }) => tag,
    "session.model.set": ({ model, effort }) => model ?? effort,
    "session.title.set": ({ title }) => title,
  },
  input: () => ({
    computer: field.optionalName.describe("Id, hostname or name; not needed if there is one"),
    projectPath: field.name.describe("Absolute, or from ~"),
    initialMessage: field.message.optional(),
    permissionMode: field.mode,
    agent: field.agent.default("claude"),
    wait: field.wait,
    timeoutSeconds: field.timeoutSeconds,
    title: field.title.optional(),
    tag: field.title.optional().describe("Sessions can share one"),
    model: field.optionalName,
    effort: field.optionalName,
    worktree: worktreeName.optional().describe("Work in a git worktree and branch of this name"),
    createDirectory: field.flag,
    env: env.optional(),
    teams: field.flag.describe("Turn Claude's agent teams on"),
    tmux: z
      .string()
      .regex(/^\w[\w-]*$/)
      .optional()
      .describe("Run in this tmux session, to attach to"),
    connectedService: field.flag.describe("Use the account's vendor login"),
    idempotencyKey: field.idempotencyKey,
  }),
  example: { projectPath: "~/app", initialMessage: "Fix the login test.", worktree: "fix-login", wait: true },
  aliases: [
    alias(
      "session_spawn_new",
      () => ({
        path: field.optionalName,
        host: field.optionalName,
        agentId: field.agent.optional(),
        backendTargetKey: field.agentKey.optional(),
        modelId: field.optionalName,
        title: field.title.optional(),
        tag: field.title.optional(),
        initialMessage: field.message.optional(),
      }),
      ({ path, host, agentId, backendTargetKey, modelId, ...rest }) => ({
        ...rest,
        projectPath: path ?? process.cwd(),
        computer: host,
        agent: agentId ?? backendTargetKey,
        model: modelId,
      }),
    ),
  ],
  pin: pinPlace,
  async run(input, context) {
    const { initialMessage: text, worktree, tmux, idempotencyKey: key } = input;
    const patience = input.wait ? context.patience(input.timeoutSeconds) : undefined;
    const { policy } = context;
    const scope = await context.scope();
    const computer = await scope.computer(input.computer);
    const project = scope.folder(computer, input.projectPath);
    const agent = agentNamed(input.agent);
    checkMessageSize(text ?? "");
    // A variable such as NODE_OPTIONS runs any code that it likes.
    if (Object.keys(input.env ?? {}).length > 0) requireUnderCeiling(policy, "yolo", "Setting env");
    if (input.teams && !agent.teamsVariable) throw cannot(agent, "lead a team");
    const environmentVariables = {
      ...input.env,
      ...(input.teams && { [agent.teamsVariable ?? ""]: "1" }),
      ...(tmux && { TMUX_SESSION_NAME: tmux }),
    };

    async function prepare(): Promise<Notes> {
      // Without tmux, the daemon would quietly start the session outside it.
      const noTmux = new Failure("unsupported", "tmux is not installed on that computer.");
      if (tmux) await new Shell(computer, computer.os, "/").run(sh`command -v tmux || ${noTmux}`);
      if (!worktree) return {};
      return {
        worktree: { branch: worktree, base: await addWorktree(new Shell(computer, computer.os, project), worktree) },
      };
    }

    const request = {
      computer,
      agent,
      key,
      prepare,
      folder: worktree ? worktreePath(project, worktree) : project,
      mode: input.permissionMode,
      model: input.model,
      effort: input.effort,
      title: input.title,
      notes: { tag: input.tag, tmux },
      createFolder: input.createDirectory,
      spawn: { environmentVariables, token: input.connectedService ? await serviceToken(context, agent) : undefined },
    };
    const { session, created } = await launch(scope, request, policy);
    const extras = { created, branch: worktree, attachCommand: tmux && attachCommand(tmux) };
    if (!text || (!created && session.life === "stopped")) return { ...describeSession(scope, session), ...extras };

    const { seq } = await send(session, { text, key: key && `start:${key}` }, policy).catch((error) => {
      throw Failure.from(error).adding("The session itself has started.", { sessionId: session.id });
    });
    if (!patience) await awaitPickUp(session, seq);
    return { ...(await reportOn(context, session, seq, patience)), ...extras };
  },
});

async function pinPlace(input: { computer?: string; projectPath: string }, context: Context): Promise<Json> {
  const scope = await context.scope();
  const computer = await scope.computer(input.computer);
  return { computer: computer.id, projectPath: scope.folder(computer, input.projectPath) };
}

export const attachCommand = (tmux: string): string => `tmux attach -t ${tmux}`;

async function serviceToken({ login }: Context, agent: Agent): Promise<string> {
  if (!agent.service) throw cannot(agent, "use a connected service");
  const stored = await (await login.account()).relay.serviceToken(agent.service.vendor);
  const { oauth } = asObject(parseJson(stored ?? ""));
  const token = isObject(oauth) ? agent.service.tokenFrom(oauth) : stored;
  if (token) return token;
  throw new Failure(
    "not_found",
    `The account has no ${agent.service.vendor} login. Run \`happy connect ${agent.id}\`.`,
  );
}

export const removeWorktreeAction = action({
  id: "worktree.remove",
  title: "Remove a worktree",
  description:
    "Removes a worktree that start_session made, and its branch. Refuses while a session runs there, or if work would be lost.",
  keywords: "delete clean up branch",
  effect: "destructive",
  input: () => ({
    computer: field.optionalName,
    projectPath: field.name,
    worktree: worktreeName,
    discardWork: field.flag.describe("Even if it has uncommitted or unmerged work"),
  }),
  example: { projectPath: "~/app", worktree: "fix-login" },
  pin: pinPlace,
  async run({ computer: name, projectPath, worktree, discardWork = false }, context) {
    const scope = await context.scope();
    const computer = await scope.computer(name);
    const project = scope.folder(computer, projectPath);
    const path = worktreePath(project, worktree);
    const { sessions } = await scope.running(
      (session) => scope.computerOf(session) === computer && isWithin(session.metadata.path, path, computer),
    );
    const [user] = sessions;
    if (user)
      throw new Failure("session_active", "A session runs in that worktree. Stop it first.", { sessionId: user.id });
    await removeWorktree(new Shell(computer, computer.os, project), worktree, discardWork);
    return { removed: path };
  },
});
