import { type History, PAGE } from "./session-history";
import type { Entry } from "./transcript";
import { Queue } from "./waiting";

// Reads more of a transcript than is worth keeping. Seqs count up by one, so pages need not wait for each other.

/** Over all scans together, which bounds their memory. */
const PAGES_AHEAD = 12;
let pagesAhead = 0;

/** The messages with a seq above `after`, up to `upTo`. */
type Range = [after: number, upTo: number];

interface Reach {
  /** Leave out the messages up to this seq. */
  after?: number;
  /** For a reader that may soon have enough: fetch this many messages alone before reading ahead. */
  firstFetch?: number;
}

/** The transcript below the seq `before`, a page at a time from the newest. */
export async function* pagesBefore(history: History, before: number, reach: Reach = {}): AsyncGenerator<Entry[]> {
  const { after = 0, firstFetch = 0 } = reach;
  const upTo = Math.min(before - 1, history.knownSeq);
  const notHeld = Math.max(after, history.current ? Math.min(history.floor, upTo) : upTo);
  const rest = Math.max(after, notHeld - firstFetch);
  // Each part begins only when the one before it has been taken.
  for (const part of [split(notHeld, upTo), split(rest, notHeld), split(after, rest)]) {
    yield* readAhead(history, part.reverse());
  }
}

/**
 * Sums a transcript up into a small value, oldest entry first. Later calls read only what has been added since.
 * What a fork replays from its parent is left out if `after` says where that ends.
 */
export function digest<T>(start: () => T, add: (value: T, entry: Entry) => void) {
  const digests = new WeakMap<History, { after: number; upTo: number; value: T; updates: Queue }>();
  return (history: History, after = 0): Promise<T> => {
    const known = digests.get(history);
    const own = known?.after === after ? known : { after, upTo: after, value: start(), updates: new Queue() };
    digests.set(history, own);
    return own.updates.add(async () => {
      const { knownSeq } = history;
      for await (const page of readAhead(history, split(own.upTo, knownSeq))) {
        for (const entry of page) add(own.value, entry);
        own.upTo = Math.min(own.upTo + PAGE, knownSeq);
      }
      return own.value;
    });
  };
}

function split(after: number, upTo: number): Range[] {
  const starts = Array.from({ length: Math.ceil((upTo - after) / PAGE) }, (_, index) => after + index * PAGE);
  return starts.map((start) => [start, Math.min(start + PAGE, upTo)]);
}

async function* readAhead(history: History, ranges: Range[]): AsyncGenerator<Entry[]> {
  const ahead: Promise<Entry[]>[] = [];
  try {
    for (const [index, range] of ranges.entries()) {
      const early = ahead.shift();
      if (early) pagesAhead--;
      const page = early ?? history.between(...range);
      const firstUnasked = index + 1 + ahead.length;
      for (const later of ranges.slice(firstUnasked, firstUnasked + PAGES_AHEAD - pagesAhead)) {
        pagesAhead++;
        ahead.push(history.between(...later));
        // The reader may stop before it comes to this page, and so to its failure.
        ahead.at(-1)?.catch(() => {});
      }
      yield await page;
    }
  } finally {
    pagesAhead -= ahead.length;
  }
}
