import * as z from "zod";
import { action, alias } from "./actions";
import { aboutScope } from "./actions-account";
import * as field from "./actions-fields";
import { Failure } from "./errors";
import { unlessEmpty } from "./json";
import { RESULT_CHARS } from "./limits";
import type { Scope } from "./scope";
import type { Session } from "./session";
import { describeMessages, readMessages, readRest, storedFor } from "./session-messages";
import { modeOf } from "./session-rights";
import { STATUSES } from "./session-state";
import { describeSession } from "./session-view";

const PREVIEW_CHARS = 240;

export const listSessions = action({
  id: "session.list",
  tool: "list_sessions",
  title: "List sessions",
  description: "Lists running sessions with their status and pending requests. Those that need an answer come first.",
  keywords: "find workers agents running",
  effect: "read",
  lists: ["default", "minimal", "happier"],
  input: () => ({
    filter: field.filter,
    includeStopped: field.flag,
    resumableOnly: field.flag,
    includeReply: field.flag.describe("The start of each last reply"),
    limit: field.limit(40, 200),
    cursor: field.cursor,
  }),
  example: { filter: { status: "waiting_permission" } },
  aliases: [
    alias(
      "session_list",
      () => ({
        limit: field.limit(40, 200),
        cursor: field.cursor,
        activeOnly: field.flag,
        archivedOnly: field.flag,
        includeSystem: field.flag,
        resumableOnly: field.flag,
        includeLastMessagePreview: field.flag,
      }),
      ({ activeOnly, archivedOnly, includeSystem, includeLastMessagePreview, ...rest }) => {
        if (activeOnly && archivedOnly)
          throw new Failure("invalid_arguments", "Give activeOnly or archivedOnly, not both.");
        const filter = archivedOnly ? { status: "stopped" } : undefined;
        return { ...rest, filter, includeStopped: !activeOnly, includeReply: includeLastMessagePreview };
      },
    ),
  ],
  async run({ filter, includeStopped, resumableOnly, includeReply, limit, cursor = "r0" }, context) {
    const [, offset, stoppedBefore] = /^(?:r(\d+)|s(\w*))$/.exec(cursor) ?? [];
    if (offset === undefined && stoppedBefore === undefined) throw Failure.badCursor();
    const scope = await context.scope();
    const wanted = (session: Session): boolean =>
      field.matches(scope, session, filter) && (!resumableOnly || session.metadata.conversationId !== undefined);

    const { sessions: inScope, hidden } = await field.running(scope, filter);
    const running = offset ? inScope.filter(wanted).sort(byNeed).slice(Number(offset)) : [];
    const page = running.slice(0, limit);
    let next = running.length > limit ? `r${Number(offset) + limit}` : undefined;
    if (!next && (includeStopped || filter?.status === "stopped"))
      next = await addStopped(page, limit, scope, wanted, stoppedBefore);
    if (includeReply) await scope.account.prepare(page);

    const sessions = page.map((session) =>
      describeSession(scope, session, includeReply ? session.state.turns.at(-1) : undefined, PREVIEW_CHARS),
    );
    return { sessions, cursor: next, ...aboutScope(scope, hidden, sessions.length) };
  },
});

/** Longest waiting first among those that need an answer; otherwise the most recently active first. */
function byNeed(a: Session, b: Session): number {
  const rank = (session: Session): number => STATUSES.indexOf(session.state.status);
  return (
    rank(a) - rank(b) || (rank(a) === 0 ? 1 : -1) * (a.lastActivityAt - b.lastActivityAt) || (a.id < b.id ? -1 : 1)
  );
}

/** Fills the page with stopped sessions, and returns the cursor for more. */
async function addStopped(
  page: Session[],
  limit: number,
  scope: Scope,
  wanted: (session: Session) => boolean,
  before = "",
): Promise<string | undefined> {
  let last = before;
  for await (const session of scope.everySession(before || undefined)) {
    if (session.life !== "stopped" || !wanted(session)) continue;
    if (page.length === limit) return `s${last}`;
    page.push(session);
    last = session.id;
  }
  return undefined;
}

const moment = z
  .string()
  .trim()
  .refine(
    (text) => /^\d{4}-\d\d-\d\d/.test(text) && !Number.isNaN(Date.parse(text)),
    "must be a time like 2027-01-31T09:30:00Z",
  )
  .transform(Date.parse);

export const getSession = action({
  id: "session.get",
  tool: "get_session",
  title: "Read a session",
  description:
    "Gives a session's status, pending requests, last turn and recent messages; stopped ones too. To continue a cut text, pass its `more` as the cursor.",
  keywords: "inspect transcript conversation reply",
  effect: "read",
  lists: ["default", "minimal"],
  does: { "session.status.get": true, "session.history.get": ({ includeMessages }) => includeMessages },
  input: () => ({
    sessionId: field.optionalSessionId,
    includeMessages: z.boolean().default(true),
    lastN: z.int().min(0).max(250).default(20),
    after: moment.optional().describe("ISO 8601 time"),
    cursor: field.cursor,
  }),
  example: { sessionId: "fix-login", lastN: 5 },
  async run({ sessionId, includeMessages, lastN, after, cursor }, context) {
    const session = await context.session(sessionId, storedFor(lastN));
    const rest = cursor && (await readRest(session, cursor));
    if (rest) return { sessionId: session.id, ...rest };

    const page = includeMessages ? await readMessages(session, { count: lastN, after, cursor }) : undefined;
    const messages = page && unlessEmpty(describeMessages(page.entries, charsFor(lastN)));
    return {
      ...summarize(await context.scope(), session, page ? RESULT_CHARS / 3 : RESULT_CHARS),
      messages,
      cursor: page?.cursor,
    };
  },
});

const charsFor = (messageCount: number): number => Math.max(RESULT_CHARS * 0.7, messageCount * 280);

function summarize(scope: Scope, session: Session, chars: number) {
  const { turns, queued } = session.state;
  return {
    // An earlier turn's reply must not pass for the answer to the work in hand.
    ...describeSession(scope, session, session.isWorking ? undefined : turns.at(-1), chars),
    queuedMessages: queued.length || undefined,
    permissionMode: modeOf(session),
    model: session.metadata.picks.model,
    note: session.agentState.inTerminal
      ? "Its terminal may be showing a prompt that cannot be seen from here."
      : undefined,
  };
}

export const getStatus = action({
  id: "session.status.get",
  title: "Get a session's status",
  description: "Gives a session's status, mode, pending requests and last turn, without its messages.",
  keywords: "state busy idle",
  effect: "read",
  lists: ["happier"],
  input: () => ({
    sessionId: field.optionalSessionId,
    live: field.flag.describe("Ask its process first whether it is there"),
  }),
  example: { sessionId: "fix-login" },
  async run({ sessionId, live }, context) {
    const session = await context.session(sessionId);
    if (live && session.life !== "stopped") await session.probe();
    return summarize(await context.scope(), session, RESULT_CHARS);
  },
});

export const getHistory = action({
  id: "session.history.get",
  title: "Read a session's history",
  description: "Gives a session's messages and tool calls, oldest first, with a cursor for earlier ones.",
  keywords: "transcript log",
  effect: "read",
  lists: ["happier"],
  input: () => ({
    sessionId: field.optionalSessionId,
    limit: field.limit(50, 250),
    cursor: field.cursor,
    format: z.enum(["compact", "raw"]).optional().describe("raw cuts texts far later"),
    includeMeta: field.flag.describe("The mode and model that each prompt carried"),
    includeStructuredPayload: field.flag.describe("Has no effect: Happy stores none"),
  }),
  example: { sessionId: "fix-login", limit: 100 },
  async run({ sessionId, limit, cursor, format, includeMeta }, context) {
    const session = await context.session(sessionId, storedFor(limit));
    const page = await readMessages(session, { count: limit, cursor });
    const messages = describeMessages(page.entries, charsFor(limit) * (format === "raw" ? 20 : 1)).map(
      (message, index) => ({
        ...message,
        meta: includeMeta ? page.entries[index]?.settings : undefined,
      }),
    );
    return { sessionId: session.id, messages, cursor: page.cursor };
  },
});

export const getRecentMessages = action({
  id: "session.messages.recent.get",
  title: "Read recent messages",
  description: "Gives what the user and the agent said last, without tool calls.",
  effect: "read",
  lists: ["happier"],
  does: { "session.history.get": true },
  input: () => ({
    sessionId: field.optionalSessionId,
    limit: field.limit(10, 50),
    cursor: field.cursor,
    includeUser: z.boolean().default(true),
    includeAssistant: z.boolean().default(true),
    maxCharsPerMessage: z.int().min(1).optional(),
  }),
  example: { sessionId: "fix-login", includeUser: false },
  async run({ sessionId, limit, cursor, includeUser, includeAssistant, maxCharsPerMessage }, context) {
    const session = await context.session(sessionId, storedFor(limit));
    const kinds = [...(includeUser ? ["prompt", "typed"] : []), ...(includeAssistant ? ["text"] : [])];
    const page = await readMessages(session, { count: limit, cursor, keep: ({ kind }) => kinds.includes(kind) });
    const messages = describeMessages(page.entries, charsFor(limit), maxCharsPerMessage);
    return { sessionId: session.id, messages, cursor: page.cursor };
  },
});

export const getActivity = action({
  id: "session.activity.get",
  title: "Get a session's activity",
  description: "Counts what a session has pending and queued, and its messages in a recent window (250 at most).",
  effect: "read",
  lists: ["happier"],
  input: () => ({ sessionId: field.optionalSessionId, windowSeconds: z.number().positive().default(300) }),
  example: { sessionId: "fix-login" },
  async run({ sessionId, windowSeconds }, context) {
    const session = await context.session(sessionId);
    const after = session.mirror.relay.http.now() - windowSeconds * 1000;
    const { entries } = await readMessages(session, { count: 250, after });
    const { status, requests, queued } = session.state;
    const permissions = requests.filter(({ kind }) => kind === "permission").length;
    return {
      sessionId: session.id,
      status,
      active: session.life === "alive",
      silentSeconds: Math.round(session.quietMs / 1000),
      messagesInWindow: entries.length,
      pendingCount: queued.length,
      pendingPermissionRequestCount: permissions,
      pendingUserActionRequestCount: requests.length - permissions,
    };
  },
});
