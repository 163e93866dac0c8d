import { expectFields, expectLength, found, invalid, queryInteger, Refusal } from "../http.js";
import { endSession } from "../presence.js";
import { newId, pick } from "../store.js";

const CURSOR_PREFIX = "cursor_v1_";
const RECENTLY_SEEN_MS = 15 * 60_000;
const PUSH_KINDS = ["done", "permission", "question"];
const PUBLIC_FIELDS = [
  ...["id", "seq", "createdAt", "updatedAt", "active", "activeAt"],
  ...["metadata", "metadataVersion", "agentState", "agentStateVersion", "dataEncryptionKey"],
];

const view = (session) => pick(session, PUBLIC_FIELDS);
const v1View = (session) => ({ ...view(session), lastMessage: null });

// Ids ascend, so insertion order is id order.
const newestFirst = (account) => [...account.sessions.values()].reverse();

export const sessionOf = ({ account, params }) => found(account.sessions.get(params.id), "Session");

function createSession(account, { tag, metadata, dataEncryptionKey }) {
  const now = Date.now();
  const session = {
    id: newId(),
    tag,
    seq: 0,
    createdAt: now,
    updatedAt: now,
    active: true,
    activeAt: now,
    metadata,
    metadataVersion: 0,
    agentState: null,
    agentStateVersion: 0,
    dataEncryptionKey: dataEncryptionKey || null,
    messages: [],
    messagesByLocalId: new Map(),
    attachments: new Map(),
  };
  account.sessions.set(session.id, session);
  account.sessionsByTag.set(tag, session);
  account.update({ t: "new-session", ...view(session) });
  return session;
}

/** No push is ever sent; this is what the real relay would report. */
function pushOutcome(account) {
  const isWatching = ({ data, handshake }) => handshake.auth.clientType === "user-scoped" && data.appState === "active";
  if ([...account.audience()].some(isWatching)) return { result: "suppressed", reason: "active-ui-client" };
  return account.pushTokens.size ? { result: "sent", tokens: account.pushTokens.size } : { result: "no_tokens" };
}

export const sessionRoutes = {
  "GET /v1/sessions"({ account }) {
    const sessions = newestFirst(account).sort((a, b) => b.updatedAt - a.updatedAt);
    return { sessions: sessions.slice(0, 150).map(v1View) };
  },

  "GET /v2/sessions/active"({ account, query }) {
    const limit = queryInteger(query, "limit", { max: 500, fallback: 150 });
    const since = Date.now() - RECENTLY_SEEN_MS;
    const sessions = newestFirst(account)
      .filter(({ active, activeAt }) => active && activeAt > since)
      .sort((a, b) => b.activeAt - a.activeAt);
    return { sessions: sessions.slice(0, limit).map(view) };
  },

  "GET /v2/sessions"({ account, query }) {
    const limit = queryInteger(query, "limit", { max: 200, fallback: 50 });
    const changedSince = queryInteger(query, "changedSince", { fallback: 0 });
    const cursor = query.get("cursor");
    if (cursor && !cursor.startsWith(CURSOR_PREFIX)) throw new Refusal(400, "Invalid cursor format");
    const below = cursor?.slice(CURSOR_PREFIX.length);

    const matches = newestFirst(account).filter(
      ({ id, updatedAt }) => (!below || id < below) && updatedAt > changedSince,
    );
    const sessions = matches.slice(0, limit).map(view);
    const hasNext = matches.length > limit;
    return { sessions, nextCursor: hasNext ? CURSOR_PREFIX + sessions.at(-1).id : null, hasNext };
  },

  "POST /v1/sessions"({ account, body }) {
    expectFields(body, { tag: "string", metadata: "string", agentState: "string?", dataEncryptionKey: "string?" });
    const session = account.sessionsByTag.get(body.tag) ?? createSession(account, body);
    // Asking for a known tag counts as starting up again, and is the only way to lift the mute early.
    session.mutedUntil = 0;
    return { session: v1View(session) };
  },

  "POST /v1/sessions/:id/archive"(request) {
    endSession(request.account, { sid: sessionOf(request).id, time: Date.now() });
    return { success: true };
  },

  "DELETE /v1/sessions/:id"({ account, params }) {
    const session = account.sessions.get(params.id);
    if (!session) throw new Refusal(404, "Session not found or not owned by user");
    account.sessions.delete(session.id);
    account.sessionsByTag.delete(session.tag);
    for (const [key, report] of account.usageReports) {
      if (report.sessionId === session.id) account.usageReports.delete(key);
    }
    account.update({ t: "delete-session", sid: session.id });
    return { success: true };
  },

  "POST /v1/sessions/:id/push-event"(request) {
    const { account, body: push } = request;
    if (!PUSH_KINDS.includes(push?.kind)) throw invalid("body/kind Invalid option");
    const [title, body] = [expectLength(push, "title", 200), expectLength(push, "body", 500)];
    const sessionId = sessionOf(request).id;
    const event = { type: "session-event", sessionId, kind: push.kind, title, body, timestamp: Date.now() };
    account.ephemeral(event, { alsoTo: sessionId });
    return { success: true, ...pushOutcome(account) };
  },
};
