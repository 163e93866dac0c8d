import * as z from "zod";
import { action, type Context } from "./actions";
import * as field from "./actions-fields";
import { reportOn } from "./actions-send";
import { Failure } from "./errors";
import type { Json } from "./json";
import type { Session } from "./session";
import { answerable, answerQuestions, approve, deny, findRequest } from "./session-answer";
import type { Request } from "./session-requests";
import { describeSession } from "./session-view";

const ALL = "all_pending";

interface Target {
  sessionId?: string;
  requestId?: string;
}

/** Happier answers permissions with one action, and questions and plans with another. Their policies bind ours. */
function answering(isPermission: boolean) {
  return async ({ sessionId, requestId }: Target, context: Context): Promise<boolean> => {
    const { requests } = (await context.session(sessionId)).state;
    const request = requests.find(({ id }) => id === requestId);
    // An id that is not pending yet could turn out to be either.
    return requestId === ALL ? isPermission : !request || (request.kind === "permission") === isPermission;
  };
}

/** An approval for "whatever is pending" must cover only what was pending when it was asked for. */
async function pinRequest(
  { sessionId, requestId }: Target,
  context: Context,
  ...kinds: Request["kind"][]
): Promise<Json> {
  const requests = await chooseRequests(await context.session(sessionId), requestId, ...kinds);
  return { requestId: requests.map(({ id }) => id).join(",") };
}

async function chooseRequests(
  session: Session,
  requestId: string | undefined,
  ...kinds: Request["kind"][]
): Promise<Request[]> {
  if (requestId !== ALL)
    return Promise.all((requestId?.split(",") ?? [undefined]).map((id) => findRequest(session, id, ...kinds)));
  const permissions = (await answerable(session)).filter(({ kind }) => kind === "permission");
  if (permissions.length > 0) return permissions;
  throw new Failure(
    "permission_request_not_found",
    "No permission is pending. Questions and plans are answered by their id.",
  );
}

export const approvePermission = action({
  id: "session.permission.approve",
  tool: "approve_permission",
  title: "Approve a request",
  description: "Approves a pending permission or plan, and confirms that the agent took it. Then call watch_session.",
  keywords: "allow accept grant",
  effect: "destructive",
  lists: ["default", "minimal"],
  does: {
    "session.permission.respond": answering(true),
    "session.user_action.answer": answering(false),
    "session.permission_mode.set": ({ mode, allowTools, decision }) =>
      mode ?? allowTools ?? decision === "approved_for_session",
  },
  input: () => ({
    sessionId: field.sessionId,
    requestId: z.string().trim().describe('Or "all_pending": every permission, but no question or plan'),
    mode: field.mode.describe("The mode from here on"),
    allowTools: field.names.describe('Claude only, like "Edit" or "Bash(npm test:*)"'),
    decision: z.enum(["approved", "approved_for_session"]).default("approved"),
  }),
  example: { sessionId: "fix-login", requestId: ALL },
  pin: (input, context) => pinRequest(input, context, "permission", "plan"),
  async run({ sessionId, requestId, mode, allowTools, decision }, context) {
    const session = await context.session(sessionId);
    const requests = await chooseRequests(session, requestId, "permission", "plan");
    const approval = { mode, allowTools, forSession: decision === "approved_for_session" };
    const results = await Promise.allSettled(
      requests.map((request) => approve(session, request, approval, context.policy)),
    );
    const approved = requests.filter((_, index) => results[index]?.status === "fulfilled").map(({ id }) => id);
    const effects = results.map((result) => {
      if (result.status === "fulfilled") return result.value;
      throw approved.length > 0
        ? Failure.from(result.reason).adding("The others were approved.", { approved })
        : result.reason;
    });
    return {
      approved,
      answeredElsewhere: effects.some((effect) => effect.answeredElsewhere) || undefined,
      modeApplies: effects.find((effect) => effect.modeApplies)?.modeApplies,
      ...describeSession(await context.scope(), session),
    };
  },
});

export const denyPermission = action({
  id: "session.permission.deny",
  tool: "deny_permission",
  title: "Deny a request",
  description:
    "Denies a pending request. With a reason, the agent is told it and carries on (or revises its plan). abort ends its turn.",
  keywords: "reject refuse changes",
  effect: "write",
  lists: ["default", "minimal"],
  does: {
    "session.permission.respond": answering(true),
    "session.user_action.answer": answering(false),
    "session.message.send": ({ reason, decision }) => reason && decision !== "abort",
    "session.interrupt": ({ decision }) => decision === "abort",
  },
  input: () => ({
    sessionId: field.sessionId,
    requestId: field.name,
    reason: z.string().trim().max(100_000).optional(),
    decision: z.enum(["denied", "abort"]).default("denied"),
  }),
  example: { sessionId: "fix-login", requestId: "toolu_01", reason: "Use the staging database." },
  async run({ sessionId, requestId, reason, decision }, context) {
    const session = await context.session(sessionId);
    const request = await findRequest(session, requestId, "permission", "plan", "question");
    const seq = await deny(
      session,
      request,
      { reason: reason || undefined, abort: decision === "abort" },
      context.policy,
    );
    const { status, turns } = session.state;
    const turn = status === "idle" ? turns.at(-1) : undefined;
    const view = seq
      ? await reportOn(context, session, seq, undefined)
      : describeSession(await context.scope(), session, turn);
    return { denied: request.id, ...view };
  },
});

export const answerQuestion = action({
  id: "session.question.answer",
  tool: "answer_question",
  title: "Answer a question",
  description: "Answers every question of a pending question request. Then call watch_session.",
  keywords: "choose option reply",
  effect: "write",
  lists: ["default", "minimal"],
  does: { "session.user_action.answer": true },
  input: () => ({
    sessionId: field.sessionId,
    requestId: field.name,
    answers: z
      .record(z.string(), z.union([z.string(), z.array(z.string())]))
      .describe("Header or question text → an option's label, free text, or a list for multiSelect"),
  }),
  example: {
    sessionId: "fix-login",
    requestId: "toolu_01",
    answers: { Database: "SQLite", Checks: ["Lint", "Tests"] },
  },
  async run({ sessionId, requestId, answers }, context) {
    const session = await context.session(sessionId);
    const answered = await answerQuestions(session, await findRequest(session, requestId, "question"), answers);
    return { answered, ...describeSession(await context.scope(), session) };
  },
});

export const respondToPermission = action({
  id: "session.permission.respond",
  title: "Allow or deny a permission",
  description: "Allows or denies a pending permission. requestId can be left out if only one is pending.",
  effect: "destructive",
  lists: ["happier"],
  input: () => ({
    sessionId: field.optionalSessionId,
    decision: z.enum(["allow", "deny"]),
    requestId: field.optionalName,
  }),
  example: { sessionId: "fix-login", decision: "allow" },
  pin: (input, context) => pinRequest(input, context, "permission"),
  async run({ sessionId, decision, requestId }, context): Promise<object> {
    const session = await context.session(sessionId);
    const request = await findRequest(session, requestId, "permission");
    const answer = decision === "allow" ? approvePermission : denyPermission;
    return context.run<object>(answer, { sessionId: session.id, requestId: request.id });
  },
});

export const answerUserAction = action({
  id: "session.user_action.answer",
  title: "Answer a question or a plan",
  description:
    "Approves or rejects a plan, asks for changes to it, or answers a question. mode is the one to build the plan in.",
  effect: "destructive",
  lists: ["happier"],
  input: () => ({
    sessionId: field.optionalSessionId,
    requestId: field.optionalName,
    decision: z.enum(["approve", "reject", "request_changes"]).optional(),
    reason: field.text,
    answers: z.array(z.strictObject({ question: z.string(), answer: z.string() })).optional(),
    mode: field.mode,
    updatedPermissions: z.array(z.looseObject({})).optional().describe("Only a setMode entry is honoured"),
  }),
  example: { sessionId: "fix-login", decision: "approve", mode: "acceptEdits" },
  pin: (input, context) => pinRequest(input, context, "plan", "question"),
  async run({ sessionId, requestId, decision, reason, answers, mode, updatedPermissions }, context): Promise<object> {
    const session = await context.session(sessionId);
    const target = { sessionId: session.id, requestId: (await findRequest(session, requestId, "plan", "question")).id };
    if (decision === "request_changes" && !reason)
      throw new Failure("invalid_arguments", "request_changes needs a reason.");
    if (decision && decision !== "approve") return context.run(denyPermission, { ...target, reason });
    if (answers?.length) {
      const byQuestion = Object.fromEntries(answers.map(({ question, answer }) => [question, answer]));
      return context.run(answerQuestion, { ...target, answers: byQuestion });
    }
    if (!decision) throw new Failure("invalid_arguments", "Give a decision or answers.");
    const setMode = updatedPermissions?.find(({ type }) => type === "setMode");
    return context.run(approvePermission, { ...target, mode: mode ?? setMode?.mode });
  },
});
