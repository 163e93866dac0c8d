import { isoTime, type Json, unlessEmpty } from "./json";
import { RESULT_CHARS } from "./limits";
import type { Scope } from "./scope";
import type { Session } from "./session";
import { type Question, questionsOf, type Request } from "./session-requests";
import { isSelf } from "./session-self";
import { outcomeOf, type Turn } from "./session-turns";
import { clip, head, shortHash } from "./text";
import type { Entry } from "./transcript";

// Sessions as results show them. Every cut leaves a `more`, which get_session takes as its cursor.

const TITLE_CHARS = 200;

export type SessionView = ReturnType<typeof describeSession>;
export type RequestView = ReturnType<typeof describeRequest>;

export function describeSession(scope: Scope, session: Session, turn?: Turn, chars = RESULT_CHARS) {
  const { metadata, state, stalled } = session;
  const requestChars = chars / Math.max(1, state.requests.length);
  return {
    sessionId: session.id,
    status: state.status,
    pendingPermissions: unlessEmpty(state.requests.map((request) => describeRequest(request, requestChars))),
    ...(turn && describeTurn(turn, chars)),
    stalled: stalled || undefined,
    silentSeconds: stalled ? Math.round(session.quietMs / 1000) : undefined,
    title: metadata.title && clip(metadata.title, TITLE_CHARS),
    tag: metadata.notes.tag,
    computer: scope.namesOf(session)[0],
    projectPath: metadata.path,
    agent: metadata.agent.id,
    controlledBy: session.life === "alive" && session.agentState.inTerminal ? "terminal" : undefined,
    lastActivityAt: isoTime(session.lastActivityAt),
    runOf: metadata.notes.run?.parentId,
    self: isSelf(session) || undefined,
    deleted: session.deleted || undefined,
  };
}

export function describeTurn(turn: Turn, chars: number) {
  const outcome = outcomeOf(turn);
  // After an interrupt, the last text is the agent's remark on being interrupted.
  const { text, more } = turn.reply && outcome !== "interrupted" ? cutEntry(turn.reply, chars) : ({} as Partial<Cut>);
  return { outcome, reply: text, more, error: turn.error && clip(turn.error, 1000) };
}

function describeRequest(request: Request, chars: number) {
  const { id, kind, tool } = request;
  const base = {
    requestId: id,
    kind,
    tool,
    answerWith: kind === "question" ? "answer_question" : "approve_permission",
  };
  const { text, more } = cut(requestText(request), `r${shortHash(id)}`, 0, chars);
  const asked: { input?: Json | string; plan?: string; questions?: Question[] } =
    kind === "plan"
      ? { plan: text }
      : kind === "question" && !more
        ? { questions: questionsOf(request) }
        : { input: more ? text : request.input };
  return { ...base, ...asked, more };
}

export function requestText({ kind, input }: Request): string {
  return kind === "plan" && typeof input.plan === "string" ? input.plan : JSON.stringify(input);
}

export interface Cut {
  text: string;
  more?: string;
}

export function cut(whole: string, name: string, offset: number, chars: number): Cut {
  const text = head(whole.slice(offset), Math.floor(chars));
  const end = offset + text.length;
  return { text, more: end < whole.length ? `${name}.${end}` : undefined };
}

/** One stored message can hold several texts, which their lengths tell apart. */
export const entryName = ({ seq, text }: Entry): string => `t${seq}-${text.length}`;

export const cutEntry = (entry: Entry, chars: number): Cut => cut(entry.text, entryName(entry), 0, chars);
