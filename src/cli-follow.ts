import { listSessions } from "./actions-read";
import { followTranscript } from "./actions-watch";
import { type Command, EXIT, type Terminal } from "./cli-command";
import { flagsOf, inputFrom } from "./cli-flags";
import { messageLines, sessionTable } from "./cli-format";
import type { Json } from "./json";
import { onChangeOf } from "./waiting";

// The two commands that can keep printing: the list of sessions, and one session's messages.

type Listing = Awaited<ReturnType<typeof listSessions.run>> & { stale?: true };

/** The ages in the table grow even while nothing changes. */
const REDRAW_MS = 5_000;
const CLEAR_SCREEN = "\x1b[H\x1b[J";

export const sessions: Command = {
  name: "sessions",
  summary: "List sessions, those that need an answer first",
  kind: "session_list",
  options: () => ({ ...flagsOf(listSessions, []), watch: { type: "boolean", help: "Keep the list live" } }),
  async run(terminal) {
    const input = { limit: 200, ...inputFrom(listSessions, terminal.values, []) };
    const read = (): Promise<Listing> => terminal.call(listSessions, input);
    const listing = await terminal.withProgress(read());
    if (terminal.isHeld(listing)) return EXIT.needsAnswer;
    if (terminal.values.watch) await keepLive(terminal, read, listing);
    else terminal.show(listing, describeListing(listing));
    return EXIT.done;
  },
};

function describeListing({ sessions, hidden, note, stale, cursor }: Listing): string {
  const lines = [
    stale && "Cut off from the relay: this may be out of date.",
    sessions.length > 0 ? sessionTable(sessions) : "No sessions.",
    note,
    hidden && `${hidden.count} more outside the scope. ${hidden.advice}`,
    cursor && `More: --cursor ${cursor}`,
  ];
  return lines.filter(Boolean).join("\n");
}

/** A terminal is drawn over, with as many lines as it has room for. A pipe gets one listing after another. */
async function keepLive(terminal: Terminal, read: () => Promise<Listing>, first: Listing): Promise<void> {
  const { stdout } = process;
  const onScreen = stdout.isTTY && !terminal.values.json;
  let listing = first;
  const draw = (): void => {
    if (onScreen) stdout.write(CLEAR_SCREEN);
    const lines = describeListing(listing).split("\n", onScreen ? stdout.rows - 1 : undefined);
    terminal.show(listing, lines.join("\n"));
  };
  onChangeOf((await terminal.dispatcher.login.account()).changes, read, first, (changed) => {
    listing = changed ?? { ...listing, stale: true };
    draw();
  });
  if (onScreen) {
    setInterval(draw, REDRAW_MS);
    stdout.on("resize", draw);
  }
  const stopped = terminal.untilStopped();
  draw();
  await stopped;
}

export const logs: Command = {
  name: "logs",
  operands: "<session>",
  summary: "Print a session's messages",
  kind: "session_history",
  options: () => ({
    follow: { type: "boolean", short: "f", help: "Go on until the session stops" },
    limit: { type: "string", short: "n", help: "How many to begin with" },
  }),
  async run(terminal) {
    const { follow, limit } = terminal.values;
    let input: Json = { sessionId: terminal.operands[0], limit };
    for (;;) {
      const page = await terminal.call(followTranscript, { ...input, maxChars: 10_000_000 });
      if (terminal.isHeld(page)) return EXIT.needsAnswer;
      const isEmpty = page.messages.length === 0;
      if (!isEmpty || !follow) terminal.show(page, messageLines(page.messages));
      if (!follow || (isEmpty && page.status === "stopped")) return EXIT.done;
      input = { sessionId: page.sessionId, cursor: page.cursor, limit: 250 };
    }
  },
};
