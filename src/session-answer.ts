import { cannot, modeGrantedBy } from "./agents";
import type { Policy } from "./config-file";
import { Failure, hasCode } from "./errors";
import type { Json } from "./json";
import { isLooser, loosest, type Mode } from "./modes";
import { PRODUCT } from "./product";
import type { Session } from "./session";
import { type Answer, questionsOf, type Request, readAnswer } from "./session-requests";
import { modeOf, refuseSelf, requireGrantable, requireUnderCeiling } from "./session-rights";
import { send } from "./session-send";
import { planMessage, rememberSettings } from "./session-settings";
import { shortHash } from "./text";
import { until } from "./waiting";

const CONFIRM_MS = 6_000;
const RECORD_MS = 1_000;
const RECONNECT_MS = 15_000;
const ATTEMPTS = 4;
const SIGNER = `${PRODUCT.name} ${crypto.randomUUID()}`;

/** The session's pending requests, if it is there to be answered and the caller may answer it. */
export async function answerable(session: Session): Promise<Request[]> {
  refuseSelf(session, "answer its own requests");
  await session.requireAlive();
  return session.state.requests;
}

/** Without an id, the one pending request of those kinds. */
export async function findRequest(
  session: Session,
  id: string | undefined,
  ...kinds: Request["kind"][]
): Promise<Request> {
  const pending = await answerable(session);
  const matches = pending.filter((request) => (id ? request.id === id : kinds.includes(request.kind)));
  const [request] = matches;
  if (!request || matches.length > 1) {
    const answered = id && (await recordedAnswer(session, id))?.status;
    const details = { answered, pending: pending.map((other) => other.id) };
    const problem = request ? "Several requests are pending; give requestId." : "No such request is pending.";
    throw new Failure("permission_request_not_found", `${problem} See get_session.`, details);
  }
  if (kinds.includes(request.kind)) return request;
  const tool = request.kind === "question" ? "answer_question" : "approve_permission or deny_permission";
  throw new Failure("invalid_arguments", `That request is a ${request.kind}. Answer it with ${tool}.`);
}

export interface Approval {
  forSession?: boolean;
  mode?: Mode;
  allowTools?: string[];
}

export interface Approved {
  /** Someone else approved it first, so our mode and grants were not applied. */
  answeredElsewhere?: true;
  modeApplies?: "now" | "next_message";
}

export async function approve(
  session: Session,
  request: Request,
  approval: Approval,
  policy: Policy,
): Promise<Approved> {
  const { agent } = session;
  const before = modeOf(session);
  const isPlan = request.kind === "plan";
  // Otherwise the next message would put it back into plan mode.
  const mode = approval.mode ?? (isPlan && (before ?? "plan") === "plan" ? "default" : undefined);
  if (isPlan) requireUnderCeiling(policy, "default", "Approving a plan");
  else if (modeGrantedBy(request.tool) !== "read-only") requireUnderCeiling(policy, "plan", "Approving that");
  const change = rememberSettings(session, { mode }, policy);
  const midTurnMode = mode && agent.modes[mode]?.approved;

  const ours = await answer(session, request, {
    approved: true,
    decision: approval.forSession ? "approved_for_session" : "approved",
    mode: midTurnMode,
    allowTools: grantsFor(session, request, approval, policy),
  });
  if (!ours) return { answeredElsewhere: true };
  if (!mode) return {};
  await session.update(change);
  // The agent itself stays in a looser mode, or keeps its forbidden tools, until a message changes that.
  const now =
    midTurnMode && !isLooser("default", mode) && before !== "read-only" && !isLooser(before ?? "default", mode);
  return { modeApplies: now ? "now" : "next_message" };
}

/** Returns the seq of the message that took the reason to the agent, if there was a reason to take. */
export async function deny(
  session: Session,
  request: Request,
  { reason, abort }: { reason?: string; abort?: boolean },
  policy: Policy,
): Promise<number | undefined> {
  // Claude stops before it reads a denial's reason, and the others are never shown it.
  const lead = request.kind === "plan" ? "The plan was not approved. Revise it" : "That request was denied";
  const followUp = reason && !abort ? { text: `${lead}: ${reason}` } : undefined;
  if (followUp) planMessage(session, {}, policy, false);

  const before = session.state.turns.at(-1)?.last.seq;
  await answer(session, request, { approved: false, decision: abort ? "abort" : "denied", reason });
  if (abort || session.agent.stopsOnDenial) {
    const ended = (): boolean => {
      const { status, turns, started, queued } = session.state;
      return status !== "active" || (turns.at(-1)?.last.seq !== before && started.length + queued.length > 0);
    };
    await until([session.changes], ended, { ms: CONFIRM_MS });
  }
  try {
    return followUp && (await send(session, followUp, policy)).seq;
  } catch (error) {
    throw Failure.from(error).adding("The request was denied, but the agent may not have the reason.", {
      denied: true,
    });
  }
}

export async function answerQuestions(
  session: Session,
  request: Request,
  given: Record<string, string | string[]>,
): Promise<Json> {
  const questions = questionsOf(request);
  const plain = (text = ""): string => text.trim().toLowerCase();
  const invalid = (problem: string): Failure => new Failure("invalid_arguments", problem, { questions });
  const answers: Json = {};
  for (const [key, choice] of Object.entries(given)) {
    const byText = questions.filter(({ question }) => plain(question) === plain(key));
    const [asked, twin] = byText.length > 0 ? byText : questions.filter(({ header }) => plain(header) === plain(key));
    if (!asked || twin) throw invalid("Each key of answers must be the header or the text of exactly one question.");
    const choices = [choice].flat().filter((text) => text.trim());
    if (choices.length > 1 && !asked.multiSelect) throw invalid("A question that is not multiSelect takes one answer.");
    const labels = choices.map(
      (text) => asked.options.find(({ label }) => plain(label) === plain(text))?.label ?? text,
    );
    answers[asked.question] = labels.join(", ");
  }
  if (questions.some(({ question }) => !answers[question])) throw invalid("Answer every question, in one call.");

  if (await answer(session, request, { approved: true, decision: "approved", updatedInput: { answers } }))
    return answers;
  throw new Failure("conflict", "Someone else answered the question first. The agent has their answers, not these.");
}

function grantsFor(session: Session, request: Request, approval: Approval, policy: Policy): string[] | undefined {
  const { agent } = session;
  const grants = [...(approval.allowTools ?? [])];
  if (grants.length > 0 && !agent.grantFor) throw cannot(agent, "take allowTools. Use approved_for_session");
  if (grants.includes("Bash")) throw cannot(agent, 'allow all of Bash. Give "Bash(command)" or "Bash(prefix:*)"');
  const forSession = approval.forSession && request.kind === "permission";
  const lasting = forSession ? [...grants, request.tool] : grants;
  if (lasting.length > 0)
    requireGrantable(session, policy, loosest(lasting.map(modeGrantedBy)), "Allowing that for good");
  if (forSession && agent.grantFor) {
    const grant = agent.grantFor(request.tool, request.input);
    if (!grant) throw cannot(agent, "remember that command. Approve it once");
    grants.push(grant);
  }
  return grants.length > 0 ? grants : undefined;
}

/**
 * Gives an answer and sees it take effect, since the agent acknowledges even an id that it does not know.
 * Returns false if somebody else got there first with the same verdict.
 */
async function answer(session: Session, request: Request, params: Json & { approved: boolean }): Promise<boolean> {
  // The same for a repeat, so that our own earlier attempt is not taken for somebody else's answer.
  const signs = session.agent.recordsReason && params.approved;
  const signature = signs ? `${SIGNER} ${shortHash(JSON.stringify(params))}` : undefined;
  const settled = (): boolean =>
    !session.agentState.requests.some(({ id, createdAt }) => id === request.id && createdAt === request.createdAt);

  for (let attempt = 0; attempt < ATTEMPTS && !settled(); attempt++) {
    const acknowledged = await session.call("permission", { id: request.id, reason: signature, ...params }).then(
      () => true,
      (error) => {
        if (attempt === 0 && !hasCode(error, "outcome_unknown")) throw error;
        return false;
      },
    );
    if (acknowledged) await until([session.changes], settled, { ms: CONFIRM_MS });
    if (!(await until([session.changes], () => settled() || session.mirror.live, { ms: RECONNECT_MS }))) break;
    // The agent may have been cut off as well, with our answer in hand and its own record of it unsent.
    if (!settled() && (await session.hearWithin(CONFIRM_MS)))
      await until([session.changes], settled, { ms: RECORD_MS });
    // Only an answer that was lost on the way is worth giving again.
    if (acknowledged) break;
  }
  const recorded = settled() && (await recordedAnswer(session, request.id));
  if (!recorded) {
    throw new Failure("outcome_unknown", "The answer was sent, but was not seen to take effect. Check get_session.");
  }

  const { status, reason } = recorded;
  if (status === (params.approved ? "approved" : "denied")) return !signature || reason === signature;
  throw new Failure("conflict", "The request was settled another way before our answer arrived.", { answered: status });
}

/** Older answers are only on the relay. Undefined if it cannot be reached. */
async function recordedAnswer(session: Session, requestId: string): Promise<Answer | undefined> {
  const recent = session.agentState.recentAnswers.get(requestId);
  if (recent) return recent;
  const record = await session.mirror.relay.session(session.id).catch(() => undefined);
  return record && readAnswer(record.channel.vault.openUnpruned(record.state.value), requestId);
}
