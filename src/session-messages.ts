import { Failure } from "./errors";
import { isoTime } from "./json";
import { RESULT_CHARS } from "./limits";
import type { Session } from "./session";
import { pagesBefore } from "./session-scan";
import { isEcho } from "./session-turns";
import { type Cut, cut, cutEntry, entryName, requestText } from "./session-view";
import { shortHash } from "./text";
import type { Entry } from "./transcript";

const ROLES: Partial<Record<Entry["kind"], string>> = {
  prompt: "user",
  typed: "user",
  file: "user",
  text: "agent",
  tool: "agent",
  "tool-end": "tool",
  notice: "system",
};
const ECHO_LOOKBACK = 8;

/** The entries that a person would call messages: the main agent's, or one subagent's. */
export function messagesAmong(entries: Entry[], subagent?: string): Entry[] {
  const prompts: Entry[] = [];
  return entries.filter((entry) => {
    if (entry.kind === "prompt") prompts.push(entry);
    if (entry.kind === "typed" && isEcho(entry, prompts.slice(-ECHO_LOOKBACK))) return false;
    return entry.subagent === subagent && entry.kind in ROLES && Boolean(entry.text || entry.name);
  });
}

export type MessageView = ReturnType<typeof describeMessages>[number];

/** Short messages stay whole, and the long ones share what is left of `chars`. */
export function describeMessages(entries: Entry[], chars: number, charsEach = Infinity) {
  const lengths = entries.map(({ text }) => text.length).sort((a, b) => a - b);
  let [left, limit] = [chars, charsEach];
  for (const [index, length] of lengths.entries()) {
    const share = left / (lengths.length - index);
    if (length > share) limit = Math.min(limit, share);
    left -= Math.min(length, share);
  }
  return entries.map((entry) => {
    const { text, more } = cutEntry(entry, limit);
    const isCall = entry.kind === "tool";
    return {
      role: ROLES[entry.kind],
      text: (!isCall && text) || undefined,
      tool: isCall ? entry.name : undefined,
      input: isCall ? text : undefined,
      file: entry.kind === "file" ? entry.name : undefined,
      more,
      at: isoTime(entry.storedAt),
      seq: entry.seq,
    };
  });
}

export interface MessageQuery {
  count: number;
  after?: number;
  /** From an earlier page. */
  cursor?: string;
  /** Nothing up to this seq can fit. */
  afterSeq?: number;
  subagent?: string;
  keep?(entry: Entry): boolean;
}

/** About how many stored messages it takes to find this many that are shown. */
export const storedFor = (count: number): number => count * 3 + 8;

/** The newest messages that fit the query, oldest first, and a cursor for those before them. */
export async function readMessages(
  session: Session,
  query: MessageQuery,
): Promise<{ entries: Entry[]; cursor?: string }> {
  const { history } = session;
  const { count, after = -Infinity, subagent, keep = () => true } = query;
  const pick = (entries: Entry[]): Entry[] =>
    messagesAmong(entries, subagent).filter((e) => e.storedAt > after && keep(e));
  const isEnough = (entries: Entry[]): boolean =>
    (entries[0]?.storedAt ?? Infinity) <= after || pick(entries).length > count;

  let loaded: Entry[] = [];
  if (query.cursor || subagent) {
    const reach = { after: query.afterSeq, firstFetch: Math.max(storedFor(count), 200) };
    for await (const page of pagesBefore(history, seqInCursor(query.cursor), reach)) {
      loaded = [...page.filter((entry) => entry.subagent === subagent), ...loaded];
      if (isEnough(loaded)) break;
    }
  } else {
    using _ = history.hold();
    // While we are cut off, what we hold is better than an error.
    if (!session.mirror.stale) await history.reach(() => isEnough(history.entries), storedFor(count));
    loaded = history.entries;
  }
  const found = pick(loaded);
  const firstSeq = count > 0 ? (found.at(-count)?.seq ?? 0) : Infinity;
  const entries = found.filter(({ seq }) => seq >= firstSeq);
  return { entries, cursor: entries[0] && entries.length < found.length ? `m${entries[0].seq}` : undefined };
}

export function seqInCursor(cursor: string | undefined): number {
  if (cursor === undefined) return Infinity;
  if (/^m\d{1,10}$/.test(cursor)) return Number(cursor.slice(1));
  throw Failure.badCursor();
}

/** Continues a text that was cut, if that is what the cursor is for. */
export async function readRest(session: Session, cursor: string): Promise<Cut | undefined> {
  const [, name, seq, offset] = /^(t(\d{1,10})-\d+|r\w+)\.(\d{1,10})$/.exec(cursor) ?? [];
  if (!name) return undefined;
  const request = session.agentState.requests.find(({ id }) => `r${shortHash(id)}` === name);
  const entry = seq ? (await session.history.entriesAt(Number(seq))).find((e) => entryName(e) === name) : undefined;
  const whole = request ? requestText(request) : entry?.text;
  if (whole === undefined)
    throw new Failure("not_found", "What that cursor continues is gone, or is another session's.");
  return cut(whole, name, Number(offset), RESULT_CHARS);
}
