import * as z from "zod";
import { action, type Context } from "./actions";
import * as field from "./actions-fields";
import { Failure, hasCode } from "./errors";
import { unlessEmpty } from "./json";
import { LIMITS, RESULT_CHARS } from "./limits";
import type { Scope } from "./scope";
import type { Session } from "./session";
import { describeMessages, messagesAmong, readMessages, seqInCursor } from "./session-messages";
import { isSelf } from "./session-self";
import { describeSession, describeTurn } from "./session-view";
import { type News, readCursor, Watch, writeCursor } from "./session-watch";
import { until } from "./waiting";

/** Past this many sessions, those with nothing to tell are only counted. */
const QUIET_ONES_SHOWN = 12;
const LEAST_CHARS = 300;

export const watchSession = action({
  id: "session.watch",
  tool: "watch_session",
  title: "Wait for sessions",
  description:
    "Waits until a session finishes, needs an answer, stalls or dies, and returns its reply or requests. Pass the cursor back to hear each thing once. timedOut means still working: call again.",
  keywords: "await monitor poll finish done",
  effect: "read",
  lists: ["default", "minimal"],
  does: { "session.wait.idle": true },
  input: () => ({
    sessionIds: field.names.describe("Or a filter; {} is every session"),
    filter: field.filter,
    until: z.enum(["any", "all"]).default("any").describe("all still wakes for a request or a death"),
    timeoutSeconds: field.timeoutSeconds,
    cursor: field.cursor,
  }),
  example: { filter: { tag: "refactor" }, until: "all" },
  async run(input, context) {
    const patience = context.patience(input.timeoutSeconds);
    const scope = await context.scope();
    const cursor = input.cursor ? readCursor(input.cursor) : undefined;
    if ((cursor?.marks.size ?? 0) > LIMITS.sessionsPerWatch) throw tooMany();
    const startedAfter = cursor?.newestCreatedAt ?? scope.newestCreatedAt;
    const fits = (session: Session): boolean =>
      (session.life !== "stopped" || session.createdAt > startedAfter) &&
      scope.allows(session) &&
      !isSelf(session) &&
      field.matches(scope, session, input.filter);

    // A session stays in a filter's watch until its end has been reported.
    const remembered = [...(cursor?.marks ?? [])].filter(([, mark]) => !input.filter || mark.trouble !== "stopped");
    const { tracked } = context.caller.targets;
    const named = input.sessionIds?.length ? input.sessionIds : input.filter ? [] : tracked;
    const implied = named.length > 0 ? [] : remembered.map(([id]) => id);
    const mayBeGone = (id: string): boolean => cursor?.marks.has(id) || tracked.includes(id);
    const ids = named.length + implied.length > 0 || input.filter ? [...named, ...implied] : [undefined];
    const found = await Promise.all(
      ids.map((id) => (id && mayBeGone(id) ? unlessGone(context, id) : context.session(id))),
    );
    if (input.filter) await scope.running();
    const sessions = new Set([
      ...found.filter((session) => session !== undefined),
      ...(input.filter ? scope.account.sessions.filter(fits) : []),
    ]);
    if (sessions.size > LIMITS.sessionsPerWatch) throw tooMany();

    using watch = new Watch(cursor);
    await Promise.all([...sessions].map((session) => watch.add(session)));
    const admit = (): void => {
      scope.account.requireOpen();
      for (const session of scope.account.sessions) {
        if (!watch.has(session) && session.history.loaded && fits(session))
          watch.join(session, session.createdAt > startedAfter);
      }
    };
    const deleted = ids.filter((_, index) => !found[index]);
    const open = input.filter && { changes: scope.account.changes, admit };
    const woken = deleted.length > 0 || (await watch.wait(input.until === "all", patience, open));

    const { news } = watch;
    const marks = new Map(news.map(({ session, mark }) => [session.id, mark]));
    const newest = Math.max(startedAfter, ...news.map(({ session }) => session.createdAt));
    return {
      sessions: describeNews(scope, news),
      deleted: unlessEmpty(deleted),
      working: news.filter(({ session }) => session.state.status === "active").length,
      timedOut: !woken,
      cursor: writeCursor({ newestCreatedAt: newest, marks }),
      stale: scope.account.stale || undefined,
    };
  },
});

const tooMany = (): Failure =>
  new Failure("limit_exceeded", `One watch follows ${LIMITS.sessionsPerWatch} sessions at most.`);

function unlessGone(context: Context, id: string): Promise<Session | undefined> {
  return context.session(id).catch((error) => {
    if (hasCode(error, "session_not_found")) return undefined;
    throw error;
  });
}

function describeNews(scope: Scope, news: News[]) {
  const weight = ({ session, urgent, turns, finished }: News): number =>
    urgent || session.state.requests.length > 0 ? 2 : Number(finished || turns.length > 0);
  const shown = news
    .filter((item) => news.length <= QUIET_ONES_SHOWN || weight(item) > 0)
    .sort((a, b) => weight(b) - weight(a));
  const texts = shown.reduce((count, { session, turns }) => count + turns.length + session.state.requests.length, 0);
  const chars = Math.max(LEAST_CHARS, RESULT_CHARS / Math.max(1, texts));
  return shown.map(({ session, turns }) => {
    // While it has more to do, no turn is the last word.
    const last = ["active", "waiting_permission"].includes(session.state.status) ? undefined : turns.at(-1);
    const earlier = turns.filter((turn) => turn !== last).map((turn) => describeTurn(turn, chars));
    return { ...describeSession(scope, session, last, chars), earlierTurns: unlessEmpty(earlier) };
  });
}

export const waitIdle = action({
  id: "session.wait.idle",
  title: "Wait until a session is idle",
  description: "Waits until one session has nothing left to do or needs an answer, and returns its reply or requests.",
  effect: "read",
  lists: ["happier"],
  input: () => ({ sessionId: field.optionalSessionId, timeoutSeconds: field.timeoutSeconds }),
  example: { sessionId: "fix-login" },
  async run({ sessionId, timeoutSeconds }, context) {
    const session = await context.session(sessionId);
    const { sessions, ...rest } = await context.run(watchSession, { sessionIds: [session.id], timeoutSeconds });
    return { ...sessions?.[0], idle: session.state.status === "idle", ...rest };
  },
});

export const followTranscript = action({
  id: "transcript.follow",
  title: "Follow a transcript",
  description: "Gives the newest messages; with its cursor, waits for the next ones.",
  keywords: "tail logs stream live",
  effect: "read",
  does: { "session.history.get": true },
  input: () => ({
    sessionId: field.optionalSessionId,
    limit: field.limit(20, 250),
    cursor: field.cursor,
    timeoutSeconds: field.timeoutSeconds,
    maxChars: field.limit(RESULT_CHARS, 10_000_000).describe("For all texts together"),
  }),
  example: { sessionId: "fix-login" },
  async run({ sessionId, limit, cursor, timeoutSeconds, maxChars }, context) {
    const patience = context.patience(timeoutSeconds);
    const session = await context.session(sessionId);
    const { history } = session;
    const seen = seqInCursor(cursor);
    using _ = history.hold();
    const unseen = () => messagesAmong(history.entries).filter(({ seq }) => seq > seen);
    if (cursor) {
      await history.reach(() => history.floor <= seen);
      await until([session.changes], () => unseen().length > 0 || session.life === "stopped", patience);
    }
    const entries = cursor ? unseen().slice(0, limit) : (await readMessages(session, { count: limit })).entries;
    return {
      sessionId: session.id,
      status: session.state.status,
      messages: describeMessages(entries, maxChars),
      cursor: `m${entries.at(-1)?.seq ?? history.lastSeq}`,
      stale: session.mirror.stale || undefined,
    };
  },
});
