import { crash, expectFields, expectLength, invalid, queryInteger } from "../http.js";
import { newId } from "../store.js";
import { sessionOf } from "./sessions.js";

// The real column is a 32-bit integer, and a larger bound makes the query fail.
const MAX_SEQ = 2 ** 31 - 1;

export function storeMessage(account, session, { content, localId }, sender) {
  const now = Date.now();
  const message = {
    id: newId(),
    seq: ++session.seq,
    content: { t: "encrypted", c: content },
    localId,
    createdAt: now,
    updatedAt: now,
  };
  session.updatedAt = now;
  session.messages.push(message);
  if (localId) session.messagesByLocalId.set(localId, message);
  account.update({ t: "new-message", sid: session.id, message }, { alsoTo: session.id, except: sender });
  return message;
}

/** How many messages have a seq of at most `seq`. Seqs can have holes, so they are not indexes. */
function countUpTo(messages, seq) {
  let [low, high] = [0, messages.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (messages[middle].seq <= seq) low = middle + 1;
    else high = middle;
  }
  return low;
}

export const messageRoutes = {
  "GET /v1/sessions/:id/messages": (request) => ({ messages: sessionOf(request).messages.slice(-150).reverse() }),

  "GET /v3/sessions/:id/messages"(request) {
    const limit = queryInteger(request.query, "limit", { max: 500, fallback: 100 });
    const after = queryInteger(request.query, "after_seq", { min: 0 });
    const before = queryInteger(request.query, "before_seq");
    if (after !== undefined && before !== undefined)
      throw invalid("querystring Give after_seq or before_seq, not both");
    const { messages } = sessionOf(request);
    if ((after ?? before) > MAX_SEQ) throw crash();

    if (before !== undefined) {
      const end = countUpTo(messages, before - 1);
      return { messages: messages.slice(Math.max(0, end - limit), end).reverse(), hasMore: end > limit };
    }
    const start = countUpTo(messages, after ?? 0);
    return { messages: messages.slice(start, start + limit), hasMore: start + limit < messages.length };
  },

  "POST /v3/sessions/:id/messages"(request) {
    const batch = expectLength(expectFields(request.body, { messages: "array" }), "messages", 100);
    for (const item of batch) {
      expectFields(item, { content: "string", localId: "string" });
      expectLength(item, "localId", Infinity);
    }
    const session = sessionOf(request);
    const store = (item) => session.messagesByLocalId.get(item.localId) ?? storeMessage(request.account, session, item);
    const stored = [...new Set(batch.map(store))].sort((a, b) => a.seq - b.seq);
    return { messages: stored.map(({ content, ...receipt }) => receipt) };
  },
};
