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
import { type Cursor, type News, readCursor, Watch, writeCursor } from "./session-watch";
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
    const { sessions, deleted } = await findNamed(input, cursor, context);
    const matching = (): Session[] =>
      scope.account.sessions.filter(
        (session) =>
          (session.life !== "stopped" || session.createdAt > startedAfter) &&
          scope.allows(session) &&
          !isSelf(session) &&
          field.matches(scope, session, input.filter),
      );
    if (input.filter) await scope.running();
    const first = new Set([...sessions, ...(input.filter ? matching() : [])]);
    if (first.size > LIMITS.sessionsPerWatch) throw tooMany();

    using watch = new Watch(cursor);
    await Promise.all([...first].map((session) => watch.add(session)));
    const admit = (): void => {
      scope.account.requireOpen();
      const newcomers = matching().filter((session) => !watch.has(session) && session.history.loaded);
      for (const session of newcomers) watch.join(session, session.createdAt > startedAfter);
    };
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
    };
  },
});

const tooMany = (): Failure =>
  new Failure("limit_exceeded", `One watch follows ${LIMITS.sessionsPerWatch} sessions at most.`);

interface Choice {
  sessionIds?: string[];
  filter?: object;
}

function namesToWatch({ sessionIds, filter }: Choice, cursor: Cursor | undefined, tracked: string[]): string[] {
  if (sessionIds?.length) return sessionIds;
  const marks = [...(cursor?.marks ?? [])];
  // A session stays in a filter's watch until its end has been reported.
  if (filter) return marks.filter(([, { trouble }]) => trouble !== "stopped").map(([id]) => id);
  const remembered = marks.map(([id]) => id);
  return remembered.every((id) => tracked.includes(id)) ? tracked : remembered;
}

/** One that the caller knew of and that has been deleted since is news, and no error. */
async function findNamed(choice: Choice, cursor: Cursor | undefined, context: Context) {
  const { tracked } = context.caller.targets;
  const names = namesToWatch(choice, cursor, tracked);
  if (names.length === 0 && !choice.filter) return { sessions: [await context.session(undefined)], deleted: [] };
  const find = (name: string): Promise<Session | undefined> =>
    context.session(name).catch((error) => {
      const wasKnown = cursor?.marks.has(name) || tracked.includes(name);
      if (wasKnown && hasCode(error, "session_not_found")) return undefined;
      throw error;
    });
  const found = await Promise.all(names.map(find));
  return { sessions: found.filter((session) => session !== undefined), deleted: names.filter((_, at) => !found[at]) };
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
    const last = session.isWorking ? undefined : turns.at(-1);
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
    };
  },
});
