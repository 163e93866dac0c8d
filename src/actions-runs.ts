import * as z from "zod";
import { type Action, action, alias, type Context } from "./actions";
import * as field from "./actions-fields";
import { agentNamed } from "./agents";
import { Failure } from "./errors";
import { isoTime } from "./json";
import { RESULT_CHARS } from "./limits";
import type { Scope } from "./scope";
import type { Session } from "./session";
import { resume } from "./session-resume";
import { awaitRun, RUN_STATUSES, type Run, retire, runStatus, sendToRun, startRun } from "./session-runs";
import { stop } from "./session-stop";
import { describeSession } from "./session-view";

const NO_VOICE = "A voice run needs the app's audio stack, which Happy does not offer. Use a long_lived delegate run.";

const backendTarget = z
  .object({ kind: field.text, agentId: field.agent.optional(), backendId: field.agent.optional() })
  .transform(({ agentId, backendId }) => agentId ?? backendId)
  .optional();

const runOptions = () => ({
  sessionId: field.optionalSessionId,
  instructions: field.message,
  permissionMode: field.mode,
  runClass: z.enum(["bounded", "long_lived"]).default("bounded").describe("bounded stops when done"),
  retentionPolicy: z.enum(["ephemeral", "resumable"]).optional(),
  ioMode: z.enum(["request_response", "streaming"]).optional(),
});

const changeType = z.enum(["uncommitted", "committed", "all"]);
const base = z
  .object({ kind: field.text, baseBranch: field.optionalName, baseCommit: field.optionalName })
  .transform(({ baseBranch, baseCommit }) => baseBranch ?? baseCommit)
  .optional();

const startInput = () => ({
  ...runOptions(),
  intent: z.enum(["review", "plan", "delegate", "voice_agent"]),
  instructions: field.message.optional(),
  backendTarget: backendTarget.describe("By default the session's own agent"),
  backendId: field.agent.optional(),
  display: z.object({ title: field.title.optional() }).optional(),
  intentInput: z.object({ changeType: changeType.optional(), base }).optional().describe("What a review covers"),
});

const noEffect = z.unknown().optional().describe("Has no effect: a run starts afresh");

function describeRun(scope: Scope, session: Session, chars = RESULT_CHARS) {
  const status = runStatus(session);
  const turn = status === "running" ? undefined : session.state.turns.at(-1);
  const { sessionId, status: sessionStatus, runOf, ...view } = describeSession(scope, session, turn, chars);
  const { intent, runClass } = session.metadata.notes.run ?? {};
  return {
    runId: sessionId,
    status,
    ...view,
    sessionStatus,
    intent,
    runClass,
    parentSessionId: runOf,
    startedAt: isoTime(session.createdAt),
  };
}

async function findRun(context: Context, runId: string): Promise<{ scope: Scope; run: Session }> {
  const notFound = new Failure("execution_run_not_found", "There is no such run. See execution.run.list.");
  const run = await context.session(runId).catch((error: Failure) => {
    throw error.code === "session_not_found" ? notFound : error;
  });
  if (!run.metadata.notes.run) throw notFound;
  return { scope: await context.scope(), run };
}

export const startExecutionRun = action({
  id: "execution.run.start",
  title: "Start a review, plan or delegated task",
  description:
    "Starts a side agent in a session's folder. Reviews and plans are read-only and see its diff. The runId is a session id: watch_session gives the answer.",
  effect: "write",
  lists: ["default", "happier"],
  does: {
    "session.spawn_new": true,
    "session.message.send": true,
    "review.start": ({ intent }) => intent === "review",
    "subagents.plan.start": ({ intent }) => intent === "plan",
    "subagents.delegate.start": ({ intent }) => intent === "delegate",
    "session.changes.get": ({ intent }) => intent !== "delegate",
    "session.permission_mode.set": ({ intent, permissionMode }) =>
      intent === "delegate" && permissionMode !== "default",
  },
  input: startInput,
  aliases: [
    alias(
      "execution_run_start",
      () => ({ ...startInput(), initialContextMode: noEffect, resumeHandle: noEffect, replay: noEffect }),
      ({ initialContextMode, resumeHandle, replay, backendTarget, intentInput, ...input }) => ({
        ...input,
        backendId: backendTarget ?? input.backendId,
        intentInput: { ...intentInput, base: { baseCommit: intentInput?.base } },
      }),
    ),
  ],
  example: { sessionId: "fix-login", intent: "review", backendTarget: { kind: "builtInAgent", agentId: "codex" } },
  async run({ intent, instructions, intentInput, ...input }, context) {
    const scope = await context.scope();
    const parent = await context.locate(input.sessionId);
    if (intent === "voice_agent") throw new Failure("unsupported", NO_VOICE);
    if (!instructions && intent !== "review")
      throw new Failure("invalid_arguments", `A ${intent} run needs instructions.`);
    const run: Run = {
      intent,
      instructions: instructions ?? "",
      agent: agentNamed(input.backendTarget ?? input.backendId ?? parent.agent.id),
      mode: input.permissionMode,
      runClass: input.runClass,
      title: input.display?.title,
      changes: { type: intentInput?.changeType ?? "all", base: intentInput?.base },
    };
    return describeRun(scope, await startRun(scope, parent, run, context.policy));
  },
});

/** Starts one run for each agent, side by side. */
async function fanOut(context: Context, intent: Run["intent"], agents: string[], input: { sessionId?: string }) {
  const { id: sessionId } = await context.locate(input.sessionId);
  const results = [...new Set(agents)].map((backendId) =>
    context.run(startExecutionRun, { ...input, sessionId, intent, backendId }).then(
      (result) => ({ key: backendId, ok: true, result }),
      (error) => ({ key: backendId, ok: false, ...Failure.from(error).toJSON() }),
    ),
  );
  return { intent, sessionId, results: await Promise.all(results) };
}

const agentKeys = z.array(field.agentKey).min(1);

export const startReview = action({
  id: "review.start",
  title: "Review a session's changes",
  description: "Has one or several agents review the diff of a session's folder, read-only, each in a run of its own.",
  keywords: "code second opinion critique",
  effect: "write",
  lists: ["happier"],
  does: { "execution.run.start": true, "session.changes.get": true },
  input: () => ({
    sessionId: field.optionalSessionId,
    engineIds: agentKeys,
    instructions: field.message.optional(),
    changeType: changeType.default("uncommitted"),
    base,
    permissionMode: field.mode,
  }),
  example: { sessionId: "fix-login", engineIds: ["claude", "codex"], instructions: "Look for security problems." },
  run({ engineIds, changeType, base, ...rest }, context) {
    const input = { ...rest, intentInput: { changeType, base: { baseCommit: base } } };
    return fanOut(context, "review", engineIds, input);
  },
});

function subagentsAction(intent: "plan" | "delegate", title: string, description: string): Action {
  return action({
    id: `subagents.${intent}.start`,
    title,
    description,
    effect: "write",
    lists: ["happier"],
    does: {
      "execution.run.start": true,
      "session.changes.get": () => intent === "plan",
      "session.permission_mode.set": ({ permissionMode }) => intent === "delegate" && permissionMode !== "default",
    },
    input: () => ({ ...runOptions(), backendTargetKeys: agentKeys }),
    example: { sessionId: "fix-login", backendTargetKeys: ["agent:codex"], instructions: "Split the login module." },
    run: ({ backendTargetKeys, ...input }, context) => fanOut(context, intent, backendTargetKeys, input),
  });
}

export const startPlans = subagentsAction(
  "plan",
  "Have agents plan",
  "Has one or several agents each write a plan, read-only, in a run.",
);

export const startDelegates = subagentsAction(
  "delegate",
  "Delegate a task",
  "Has one or several agents each do a task in a session's folder, in a run. Edits pass unless permissionMode says otherwise.",
);

export const startVoiceAgent = action({
  id: "voice_agent.start",
  title: "Start a voice agent",
  description: `Always refused. ${NO_VOICE}`,
  effect: "write",
  input: () => ({ ...runOptions(), instructions: field.text, backendTargetKeys: field.names }),
  example: { sessionId: "fix-login" },
  run: ({ sessionId }, context) => context.run(startExecutionRun, { sessionId, intent: "voice_agent" }),
});

export const listRuns = action({
  id: "execution.run.list",
  title: "List runs",
  description: "Lists the reviews, plans and delegated runs of a session, newest first.",
  effect: "read",
  lists: ["happier"],
  input: () => ({
    sessionId: field.optionalSessionId,
    backendTarget,
    status: z.enum(RUN_STATUSES).optional(),
    limit: field.limit(20, 200),
  }),
  example: { sessionId: "fix-login" },
  async run({ sessionId, backendTarget, status, limit }, context) {
    const scope = await context.scope();
    const parent = await context.locate(sessionId);
    const found: Promise<Session>[] = [];
    for await (const session of scope.everySession()) {
      if (session.createdAt < parent.createdAt || (!status && found.length === limit)) break;
      const isWanted =
        session.metadata.notes.run?.parentId === parent.id && (!backendTarget || backendTarget === session.agent.id);
      if (isWanted) found.push(session.ready());
    }
    const runs = (await Promise.all(found)).filter((run) => !status || status === runStatus(run)).slice(0, limit);
    await Promise.all(runs.map((run) => retire(scope, run, context.policy)));
    return { sessionId: parent.id, runs: runs.map((run) => describeRun(scope, run, 200)) };
  },
});

const runInput = () => ({ runId: field.name, sessionId: field.text.describe("Not needed") });

export const getRun = action({
  id: "execution.run.get",
  title: "Read a run",
  description: "Gives a run's status, and its answer or its pending requests.",
  keywords: "result",
  effect: "read",
  lists: ["happier"],
  input: () => ({ ...runInput(), includeStructured: field.flag.describe("Has no effect: answers are text") }),
  example: { runId: "cmf3" },
  async run({ runId }, context) {
    const { scope, run } = await findRun(context, runId);
    await retire(scope, run, context.policy);
    return describeRun(scope, run);
  },
});

export const waitForRun = action({
  id: "execution.run.wait",
  title: "Wait for a run",
  description: "Waits until a run finishes or needs an answer, and gives its answer or its pending requests.",
  effect: "read",
  lists: ["happier"],
  input: () => ({
    ...runInput(),
    timeoutSeconds: field.timeoutSeconds,
    pollIntervalMs: z.number().optional().describe("Not needed"),
  }),
  example: { runId: "cmf3" },
  async run({ runId, timeoutSeconds }, context) {
    const patience = context.patience(timeoutSeconds);
    const { scope, run } = await findRun(context, runId);
    const timedOut = !(await awaitRun(run, patience));
    await retire(scope, run, context.policy);
    return { ...describeRun(scope, run), timedOut };
  },
});

export const sendToExecutionRun = action({
  id: "execution.run.send",
  title: "Send to a run",
  description: "Sends a run another message. One that has finished and stopped needs resume.",
  effect: "write",
  lists: ["happier"],
  does: { "session.message.send": true, "session.resume": (input) => input.resume },
  input: () => ({ ...runInput(), message: field.message, resume: field.flag }),
  example: { runId: "cmf3", message: "And the tests?", resume: true },
  async run(input, context) {
    const { scope, run } = await findRun(context, input.runId);
    if (input.resume) await resume(scope, run, context.policy);
    await sendToRun(scope, run, input.message, context.policy);
    await markCancelled(run, undefined);
    return describeRun(scope, run);
  },
});

export const stopRun = action({
  id: "execution.run.stop",
  title: "Stop a run",
  description: "Stops a run's process. One that had not finished counts as cancelled.",
  effect: "destructive",
  lists: ["happier"],
  does: { "session.stop": true },
  input: runInput,
  example: { runId: "cmf3" },
  async run({ runId }, context) {
    const { scope, run } = await findRun(context, runId);
    if (runStatus(run) === "running") await markCancelled(run, true);
    const stopped = await stop(scope, run);
    return { ...describeRun(scope, run), stopped };
  },
});

async function markCancelled(session: Session, cancelled: true | undefined): Promise<void> {
  const { run } = session.metadata.notes;
  await session.update({ notes: { run: run && { ...run, cancelled } } });
}
