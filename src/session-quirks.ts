import { Failure } from "./errors";
import { asText, type Json } from "./json";
import { isLooser, levelOf, type Mode } from "./modes";
import type { Session } from "./session";
import { until } from "./waiting";

// Moments at which Happy would lose a message, run it twice or ignore its settings, and how to step around them.

const PROBE_MS = 3_000;
const FIRST_READ_MS = 300;
const FIRST_READ_AT_MOST_MS = 60_000;
const REREAD_MS = 250;
const REWRITE_MS = 1_500;
const ABORT_MS = 10_000;
const RESTARTING_FIELDS = ["model", "effort", "allowedTools", "disallowedTools", "fallbackModel", "appendSystemPrompt"];

/**
 * A process that has just connected reads its whole history, a hundred messages to a request. A message stored
 * meanwhile is run twice by a new process, and thrown away by a resumed one. Nothing shows that it has finished,
 * so allow for each request generously.
 */
export async function outwaitFirstRead(session: Session, connectedAt = session.revivedAt): Promise<void> {
  const askedAt = performance.now();
  if (askedAt - connectedAt > FIRST_READ_AT_MOST_MS) return;
  await session.channel.responds(PROBE_MS);
  const requestMs = 3 * (performance.now() - askedAt) + 50;
  const requests = Math.ceil((session.history.knownSeq + 1) / 100);
  await Bun.sleep(Math.max(0, connectedAt + FIRST_READ_MS + requests * requestMs - performance.now()));
  session.revivedAt = -Infinity;
}

/** Before 1.2.5, Happy reads again after each message of its own, and runs twice what is stored meanwhile. */
export async function outwaitReread({ metadata, history }: Session): Promise<void> {
  const newest = history.entries.at(-1);
  if (!newest || newest.kind === "prompt" || !Bun.semver.satisfies(metadata.version, "<1.2.5")) return;
  await Bun.sleep(Math.max(0, newest.seenAt + REREAD_MS - performance.now()));
}

/** Happy pauses before it repeats a refused write. Stopped without its conversation's id, a session cannot be resumed. */
export async function outwaitConversationId(session: Session): Promise<void> {
  const hasSpoken = session.history.entries.some(({ kind }) => kind === "text" || kind === "tool");
  if (!session.agent.conversations || !hasSpoken) return;
  await until([session.changes], () => session.metadata.conversationId, { ms: REWRITE_MS });
}

export function refuseLooserCompany({ agent, state }: Session, mode: Mode | undefined): void {
  const ahead = asText(state.queued.findLast(({ queued }) => queued)?.settings?.permissionMode);
  // Plan and read-only change other settings too, which keeps them apart.
  const wouldMerge = agent.mergesModes && (mode === "default" || mode === "acceptEdits");
  if (wouldMerge && ahead && ahead !== agent.modes.default?.sent && isLooser(levelOf(ahead), mode)) {
    throw new Failure(
      "conflict",
      "This message would run in the looser mode of one that is queued. Wait for that to start.",
    );
  }
}

/**
 * Happy restarts Claude for a message that changes its settings. That restart drops the message's images, and makes
 * Happy miss a change in the very next message. An abort restarts it without either fault.
 */
export async function restartIfNeeded(session: Session, meta: Json, hasImages: boolean): Promise<Json> {
  const { agent, agentState, history } = session;
  if (!agent.restartsOnChange || agentState.inTerminal) return meta;
  const prompts = (): Json[] => history.entries.flatMap(({ settings }) => (settings ? [settings] : []));
  const mayChange = RESTARTING_FIELDS.some((field) => meta[field] !== undefined) || meta.permissionMode === "plan";
  if (mayChange) await history.reach(() => prompts().length >= 2, 64);
  const [last, beforeLast] = prompts().reverse();
  if (!last || !restarts(last, meta) || !(hasImages || (beforeLast && restarts(beforeLast, last)))) return meta;

  if (session.state.status !== "idle") {
    throw new Failure(
      "conflict",
      "Happy would drop this message's settings or images if it were queued. Wait, or interrupt.",
    );
  }
  const { knownSeq } = history;
  await session.call("abort");
  await until([session.changes], () => abortNoticedAfter(session, knownSeq), { ms: ABORT_MS });
  // The abort has put it back into its launch mode.
  return {
    ...meta,
    permissionMode: meta.permissionMode ?? prompts().findLast((sent) => sent.permissionMode)?.permissionMode,
  };
}

export function abortNoticedAfter({ history }: Session, seq: number): boolean {
  return history.entries.some((entry) => entry.seq > seq && entry.kind === "notice" && entry.outcome);
}

function restarts(before: Json, next: Json): boolean {
  const differs = (field: string): boolean =>
    next[field] !== undefined && !Bun.deepEquals(next[field], before[field] ?? null);
  const isPlan = ({ permissionMode }: Json): boolean => permissionMode === "plan";
  return RESTARTING_FIELDS.some(differs) || (next.permissionMode !== undefined && isPlan(next) !== isPlan(before));
}
