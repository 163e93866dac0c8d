import { action, type Context } from "./actions";
import * as field from "./actions-fields";
import { Failure } from "./errors";
import { imageType } from "./image-type";
import { isoTime, unlessEmpty } from "./json";
import { RESULT_CHARS } from "./limits";
import type { Session } from "./session";
import { addTokens, NO_TOKENS, subagentsIn, tokensOf } from "./session-digests";
import { describeMessages, messagesAmong, readMessages, seqInCursor } from "./session-messages";
import { pagesBefore } from "./session-scan";
import { entryName } from "./session-view";
import { clip } from "./text";
import type { Entry } from "./transcript";

/** How far back one call searches each session, in messages. */
const SEARCH_DEPTH = 5_000;
const SEARCHED_STOPPED = 50;
const EXCERPT_CHARS = 240;

export const searchTranscripts = action({
  id: "transcript.search",
  title: "Search transcripts",
  description: "Finds messages that hold a text, ignoring case, in one session or in all that run. Newest first.",
  keywords: "history conversation said mentioned",
  effect: "read",
  does: { "session.history.get": true },
  input: () => ({
    query: field.name,
    sessionId: field.optionalName,
    includeStopped: field.flag.describe(`Also the ${SEARCHED_STOPPED} newest stopped sessions`),
    limit: field.limit(20, 100),
    cursor: field.cursor.describe("With sessionId: an entry of `unfinished`"),
  }),
  example: { query: "migration" },
  async run({ query, sessionId, includeStopped, limit, cursor }, context) {
    if (cursor && !sessionId) throw new Failure("invalid_arguments", "A cursor needs its sessionId.");
    const sessions = sessionId ? [await context.locate(sessionId)] : await searchable(context, includeStopped);
    const pattern = new RegExp(RegExp.escape(query), "i");
    const found = await Promise.all(sessions.map((session) => search(session, pattern, limit, seqInCursor(cursor))));
    const hits = found.flatMap(({ session, entries }) => entries.map((entry) => ({ session, entry })));
    const shown = hits.sort((a, b) => b.entry.storedAt - a.entry.storedAt || b.entry.seq - a.entry.seq).slice(0, limit);

    const matches = shown.map(({ session, entry }) => {
      const start = Math.max(0, entry.text.search(pattern) - EXCERPT_CHARS / 3);
      const excerpt = clip(entry.text.slice(start), EXCERPT_CHARS).toWellFormed();
      const { role, tool, at } = describeMessages([entry], 0)[0] ?? {};
      const whole = excerpt === entry.text ? undefined : `${entryName(entry)}.0`;
      return { sessionId: session.id, title: session.metadata.title, role, tool, excerpt, more: whole, at };
    });
    const unfinished = found.flatMap(({ session, entries, stoppedAt }) => {
      const unshown = entries.find((entry) => !shown.some((hit) => hit.entry === entry));
      const before = unshown ? unshown.seq + 1 : stoppedAt;
      return before ? [{ sessionId: session.id, cursor: `m${before}` }] : [];
    });
    return { matches, unfinished: unlessEmpty(unfinished) };
  },
});

async function searchable(context: Context, includeStopped = false): Promise<Session[]> {
  const scope = await context.scope();
  const { sessions } = await scope.running();
  const most = sessions.length + SEARCHED_STOPPED;
  if (!includeStopped) return sessions;
  for await (const session of scope.everySession())
    if (session.life === "stopped" && sessions.push(session) === most) break;
  return sessions;
}

/** Newest first. `stoppedAt` is where the search gave up, if it did. */
async function search(session: Session, pattern: RegExp, limit: number, before: number) {
  const entries: Entry[] = [];
  const after = Math.max(0, Math.min(before - 1, session.history.knownSeq) - SEARCH_DEPTH);
  for await (const page of pagesBefore(session.history, before, { after })) {
    entries.push(
      ...messagesAmong(page)
        .filter(({ text }) => pattern.test(text))
        .reverse(),
    );
    if (entries.length > limit) break;
  }
  return { session, entries, stoppedAt: after > 0 ? after + 1 : undefined };
}

export const listSubagents = action({
  id: "sessions.subagents.list",
  title: "List subagents",
  description:
    "Lists the subagents that a session has run, newest first. With subagentId, gives that one's own messages.",
  keywords: "tasks children sidechain",
  effect: "read",
  does: { "session.history.get": true },
  input: () => ({
    sessionId: field.optionalSessionId,
    subagentId: field.optionalName,
    limit: field.limit(20, 250),
    cursor: field.cursor,
  }),
  example: { sessionId: "fix-login" },
  async run({ sessionId, subagentId, limit, cursor }, context): Promise<object> {
    const session = await context.locate(sessionId);
    const all = await subagentsIn(session.history);
    if (subagentId) {
      const subagent = all.get(subagentId);
      if (!subagent?.last) throw new Failure("not_found", "The session has no messages from that subagent.");
      const page = await readMessages(session, {
        count: limit,
        subagent: subagentId,
        afterSeq: subagent.firstSeq - 1,
        cursor: cursor ?? `m${subagent.last.seq + 1}`,
      });
      const messages = describeMessages(page.entries, RESULT_CHARS);
      return { sessionId: session.id, subagentId, messages, cursor: page.cursor };
    }
    const subagents = [...all]
      .reverse()
      .slice(0, limit)
      .map(([id, { title, ended, messageCount, last }]) => ({
        subagentId: id,
        title,
        running: session.life === "alive" && !ended,
        messageCount,
        lastMessage: last && describeMessages([last], EXCERPT_CHARS)[0],
      }));
    return { sessionId: session.id, subagents, total: all.size };
  },
});

export const getUsage = action({
  id: "session.usage.get",
  title: "Total a session's tokens",
  description:
    "Adds up the tokens in a session's transcript, or in each of a filter's, and gives any usage-limit windows.",
  keywords: "cost spend quota rate limits",
  effect: "read",
  input: () => ({
    sessionId: field.optionalSessionId,
    filter: field.filter.describe("Instead of sessionId; {} is every session"),
  }),
  example: { sessionId: "fix-login" },
  async run({ sessionId, filter }, context) {
    const scope = await context.scope();
    const chosen =
      filter && !sessionId ? (await field.running(scope, filter)).sessions : [await context.locate(sessionId)];
    const sessions = await Promise.all(
      chosen.map(async (session) => ({
        sessionId: session.id,
        title: session.metadata.title,
        tokens: await tokensOf(session),
        usageWindows: unlessEmpty(session.agentState.usageWindows),
      })),
    );
    return { tokens: sessions.map(({ tokens }) => tokens).reduce(addTokens, NO_TOKENS), sessions };
  },
});

export const getImages = action({
  id: "session.images.get",
  title: "See a session's images",
  description: "Returns the newest images of a transcript as image content.",
  keywords: "attachments screenshots pictures",
  effect: "read",
  does: { "session.history.get": true },
  input: () => ({ sessionId: field.optionalSessionId, limit: field.limit(1, 5), cursor: field.cursor }),
  example: { sessionId: "fix-login" },
  async run({ sessionId, limit, cursor }, context) {
    const session = await context.locate(sessionId);
    const page = await readMessages(session, {
      count: limit,
      cursor: cursor ?? `m${2 ** 31}`,
      keep: ({ kind }) => kind === "file",
    });
    const files = await Promise.all(page.entries.map(({ ref }) => session.channel.download(ref ?? "")));
    const images = files.map((bytes, index) => {
      const mimeType = imageType(bytes);
      if (mimeType) context.show({ mimeType, bytes });
      const { name, storedAt } = page.entries[index] ?? {};
      return { name, mimeType, bytes: bytes.length, at: isoTime(storedAt) };
    });
    return { sessionId: session.id, images, cursor: page.cursor };
  },
});
