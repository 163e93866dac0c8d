import { Failure } from "./errors";
import type { Session } from "./session";
import type { Turn } from "./session-turns";
import { shortHash } from "./text";
import { type Changes, type Patience, until } from "./waiting";

/** What a caller has already been told about one session. */
export interface Mark {
  /** The seq at which the newest reported turn ended. */
  seq: number;
  requests: string[];
  trouble: Trouble;
}

const TROUBLES = ["", "stalled", "offline", "stopped"] as const;
type Trouble = (typeof TROUBLES)[number];

export interface Cursor {
  /** Sessions created after this, on the relay's clock, are new from their very start. */
  newestCreatedAt: number;
  marks: Map<string, Mark>;
}

export function writeCursor({ newestCreatedAt, marks }: Cursor): string {
  const parts = [...marks].map(([id, { seq, trouble, requests }]) =>
    [id, seq.toString(36), TROUBLES.indexOf(trouble), ...requests].join("."),
  );
  return [newestCreatedAt.toString(36), ...parts].join("_");
}

export function readCursor(text: string): Cursor {
  const [time = "", ...parts] = text.trim().split("_");
  const isNumber = (digits: string): boolean => /^[0-9a-z]{1,10}$/.test(digits);
  if (!isNumber(time)) throw Failure.badCursor();
  const marks = new Map<string, Mark>();
  for (const part of parts) {
    const [id = "", seq = "", troubleIndex = "", ...requests] = part.split(".");
    const trouble = /^\d$/.test(troubleIndex) ? TROUBLES[Number(troubleIndex)] : undefined;
    if (!id || !isNumber(seq) || trouble === undefined) throw Failure.badCursor();
    marks.set(id, { seq: Number.parseInt(seq, 36), trouble, requests });
  }
  return { newestCreatedAt: Number.parseInt(time, 36), marks };
}

/** The mark of a caller who knows all there is to know about the session, up to a turn. */
export function markOf(session: Session, turn = session.state.turns.at(-1)): Mark {
  const { status, requests } = session.state;
  return {
    seq: turn?.last.seq ?? 0,
    // An agent can raise the same id again.
    requests: requests.map(({ id, createdAt }) => shortHash(`${id} ${createdAt}`)),
    trouble: status === "offline" || status === "stopped" ? status : session.stalled ? "stalled" : "",
  };
}

export interface News {
  session: Session;
  /** Finished turns that the caller has not seen, oldest first. */
  turns: Turn[];
  /** A new request, a death or a stall. */
  urgent: boolean;
  /** It has nothing left to do by itself, and the caller does not know that yet. */
  finished: boolean;
  mark: Mark;
}

interface Watched {
  known: Mark;
  /** The caller has never been told about it. */
  firstSight: boolean;
}

/** Follows some sessions until there is something to tell. */
export class Watch implements Disposable {
  private readonly watched = new Map<Session, Watched>();
  private readonly holds = new DisposableStack();

  constructor(private readonly cursor: Cursor | undefined) {}

  async add(session: Session): Promise<void> {
    const since = this.join(await session.ready());
    if (since !== undefined && since < session.history.floor) await session.history.reachRestBefore(Math.max(since, 1));
  }

  has(session: Session): boolean {
    return this.watched.has(session);
  }

  /** Returns the seq from which the caller wants every turn, if it has said. */
  join(session: Session, isNew = session.createdAt > (this.cursor?.newestCreatedAt ?? Infinity)): number | undefined {
    this.holds.use(session.history.hold());
    const mark = this.cursor?.marks.get(session.id);
    // Without a cursor, the last turn of a session at rest is news and all before it are not.
    const lastKnown = session.state.turns.at(session.isWorking ? -1 : -2);
    const seq = mark?.seq ?? (isNew ? 0 : (lastKnown?.last.seq ?? 0));
    this.watched.set(session, { known: mark ?? { seq, requests: [], trouble: "" }, firstSight: !mark && !isNew });
    return mark || isNew ? seq : undefined;
  }

  get news(): News[] {
    return [...this.watched].map(([session, { known, firstSight }]) => {
      const turns = session.state.turns.filter(({ last }) => last.seq > known.seq);
      const mark = markOf(session);
      const newTrouble = mark.trouble !== "" && mark.trouble !== known.trouble;
      return {
        session,
        turns,
        urgent: newTrouble || mark.requests.some((request) => !known.requests.includes(request)),
        finished: session.state.status !== "active" && (turns.length > 0 || firstSight),
        mark: { ...mark, seq: Math.max(known.seq, ...turns.map(({ last }) => last.seq)) },
      };
    });
  }

  /** False means that time ran out. With `open`, more sessions may join on every change of the account. */
  async wait(untilAll: boolean, patience: Patience, open?: { changes: Changes; admit(): void }): Promise<boolean> {
    const worthWaking = (): boolean => {
      open?.admit();
      const { news } = this;
      news[0]?.session.mirror.requireOpen();
      // Until it has caught up, a session may have gone on to anything.
      const sure = news.filter(({ session }) => session.history.current);
      const allAtRest = sure.length === news.length && sure.every(({ session }) => session.state.status !== "active");
      return sure.some(({ urgent, finished }) => urgent || (finished && (allAtRest || !untilAll)));
    };
    const sources = open ? [open.changes] : [...this.watched.keys()].map(({ changes }) => changes);
    return (await until(sources, worthWaking, patience)) ?? false;
  }

  [Symbol.dispose](): void {
    this.holds.dispose();
  }
}
