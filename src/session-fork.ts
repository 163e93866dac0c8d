import type { Policy } from "./config-file";
import { Failure } from "./errors";
import { asList, asNumber, asObject, asText, type Json } from "./json";
import type { Scope } from "./scope";
import type { Session } from "./session";
import { checkLaunch, type Launch, launch } from "./session-launch";
import { conversationOf } from "./session-resume";
import { modeToKeep } from "./session-settings";
import { clip } from "./text";
import { until } from "./waiting";

const REPLAY_MS = 30_000;
/** Nothing marks the end of a replay, but its uploads follow each other closely. */
const REPLAY_GAP_MS = 600;

export interface RewindPoint {
  id: string;
  text: string;
  time?: number;
}

async function callDaemon(scope: Scope, session: Session, method: string, params: Json = {}): Promise<Json> {
  const { id, idField } = conversationOf(session);
  const computer = await scope.daemonOf(session);
  const result = await computer.call(method, { directory: session.metadata.path, [idField]: id, ...params });
  if (result.type === "success") return result;
  if (/unknown variant `thread.rollback`/.test(String(result.error))) {
    throw new Failure(
      "unsupported",
      "Happy rolls back with a call that this version of Codex no longer has. Fork instead.",
    );
  }
  throw new Failure("action_failed", "The daemon could not read or copy the conversation.", {
    reason: clip(String(result.error), 500),
  });
}

/** The session's prompts as its agent recorded them, oldest first. */
export async function rewindPoints(scope: Scope, session: Session): Promise<RewindPoint[]> {
  const { pointsCall, pointField } = conversationOf(session);
  return asList((await callDaemon(scope, session, pointsCall)).points)
    .map(asObject)
    .map((point) => ({
      id: String(point[pointField]),
      text: asText(point.text) ?? "",
      time: asNumber(point.timestamp),
    }));
}

interface Fork extends Pick<Launch, "mode" | "title"> {
  /** Leave out everything after this prompt. */
  pointId?: string;
}

/** Starts a new session from a copy of the conversation. Files are shared, not copied. */
export async function fork(scope: Scope, parent: Session, options: Fork, policy: Policy): Promise<Session> {
  const { copyCall, cutCall, cutParam, copyIdField, resumeParam } = conversationOf(parent);
  const { path, picks, title, notes } = parent.metadata;
  const request = {
    computer: await scope.daemonOf(parent),
    folder: path,
    agent: parent.agent,
    mode: options.mode ?? modeToKeep(parent),
    model: picks.model,
    effort: picks.effort,
    title: options.title ?? (title && `${title} (fork)`),
    notes: { worktree: notes.worktree, disallowedTools: notes.disallowedTools },
  };
  await checkLaunch(request, policy);
  const copy = await (options.pointId
    ? callDaemon(scope, parent, cutCall, { [cutParam]: options.pointId })
    : callDaemon(scope, parent, copyCall));
  const spawn = { [resumeParam]: copy[copyIdField], parentSessionId: parent.id };
  const { session } = await launch(scope, { ...request, spawn }, policy);
  await markReplay(session);
  return session;
}

/** A fork replays its history as if it were happening. Notes where that ends, so that none of it passes for a reply. */
async function markReplay(session: Session): Promise<void> {
  const { changes, history } = session;
  await until([changes], () => session.metadata.conversationId && history.knownSeq > 0, { ms: REPLAY_MS });
  for (let seq = -1; seq !== history.knownSeq; ) {
    seq = history.knownSeq;
    await until([changes], () => history.knownSeq !== seq, { ms: REPLAY_GAP_MS });
  }
  await session.update({ notes: { replayedSeq: history.knownSeq } });
}
