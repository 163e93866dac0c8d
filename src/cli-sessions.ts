import type { Action } from "./actions";
import { answerQuestion, approvePermission, denyPermission } from "./actions-answer";
import { interruptSession, stopSession } from "./actions-control";
import { getSession, getStatus, listSessions } from "./actions-read";
import { sendMessage } from "./actions-send";
import { startSession } from "./actions-start";
import { followTranscript, watchSession } from "./actions-watch";
import { type Command, complain, EXIT, type Terminal } from "./cli-command";
import { flagsOf, inputFrom } from "./cli-flags";
import { messageLines, sessionStatus, sessionTable } from "./cli-format";
import { anchor } from "./config";
import { Failure } from "./errors";
import { asObject, type Json } from "./json";
import type { SessionView } from "./session-view";
import { onChangeOf } from "./waiting";

// Short forms of the commonest actions. Their flags are the action's own fields.

type Report = SessionView & { timedOut?: boolean };

interface Shorthand extends Pick<Command, "name" | "operands" | "summary" | "kind"> {
  action: Action;
  /** The fields that its operands fill. */
  takes: string[];
  read(operands: string[], terminal: Terminal): Json | Promise<Json>;
  /** Its exit code tells how the sessions stand, and not only that the call worked. */
  waits?(terminal: Terminal): unknown;
}

function shorthand({ action, takes, read, waits, ...command }: Shorthand): Command {
  return {
    ...command,
    options: () => flagsOf(action, takes),
    async run(terminal) {
      const input = { ...(await read(terminal.operands, terminal)), ...inputFrom(action, terminal.values, takes) };
      const result = asObject(await terminal.withProgress(terminal.call(action, input)));
      if (result.kind === "approval_request_created") {
        terminal.show(result, `Needs approval. Decide with: happy-mcp-server approvals approve ${result.artifactId}`);
        return EXIT.needsAnswer;
      }
      const reports = (result.sessions ?? [result]) as Report[];
      await Promise.all(reports.map((report) => completeReply(terminal, report)));
      // One reply goes to stdout by itself, so that a script can take it.
      const [only] = reports.length === 1 && !terminal.values.json ? reports : [];
      if (only?.reply) complain(sessionStatus(only));
      terminal.show(
        result,
        only?.reply ?? reports.map((r) => [sessionStatus(r), r.reply].filter(Boolean).join("\n")).join("\n"),
      );
      return waits?.(terminal) ? exitCodeOf(reports, result) : EXIT.done;
    },
  };
}

/** A terminal has room for all of a reply. */
async function completeReply(terminal: Terminal, report: Report): Promise<void> {
  while (report.more) {
    const rest = asObject(await terminal.call(getSession, { sessionId: report.sessionId, cursor: report.more }));
    Object.assign(report, { reply: `${report.reply}${rest.text}`, more: rest.more });
  }
}

function exitCodeOf(reports: Report[], { timedOut, working, deleted }: Json): number {
  const failed = ({ outcome, status }: Report): boolean =>
    outcome ? outcome !== "completed" : ["offline", "stopped"].includes(status);
  if (reports.some(({ status, outcome }) => status === "waiting_permission" && !outcome)) return EXIT.needsAnswer;
  if (deleted || reports.some(failed)) return EXIT.failed;
  return timedOut || working ? EXIT.stillRunning : EXIT.done;
}

async function textFrom(words: string[]): Promise<string | undefined> {
  return words.join(" ") === "-" ? Bun.stdin.text() : words.join(" ") || undefined;
}

async function requestFrom([sessionId, requestId]: string[], terminal: Terminal): Promise<Json> {
  if (requestId) return { sessionId, requestId };
  const status = await terminal.call(getStatus, { sessionId });
  const [only, another] = status.pendingPermissions ?? [];
  if (only && !another) return { sessionId: status.sessionId, requestId: only.requestId };
  const problem = only ? "Several requests are pending. Name one." : "Nothing is pending.";
  throw new Failure("permission_request_not_found", problem, only && { pending: status.pendingPermissions });
}

const list: Command = {
  name: "sessions",
  summary: "List sessions, those that need an answer first",
  kind: "session_list",
  options: () => ({ ...flagsOf(listSessions, []), watch: { type: "boolean", help: "Keep the list live" } }),
  async run(terminal) {
    const input = { limit: 200, ...inputFrom(listSessions, terminal.values, []) };
    const read = () => terminal.call(listSessions, input);
    const show = (result: Awaited<ReturnType<typeof read>> | undefined): void => {
      if (!result?.sessions) return void (result && terminal.show(result));
      const { sessions, hidden, note, stale, cursor } = result;
      if (terminal.values.watch && !terminal.values.json && process.stdout.isTTY) process.stdout.write("\x1b[H\x1b[2J");
      const remarks = [
        note,
        hidden && `${hidden.count} more outside the scope. ${hidden.advice}`,
        cursor && `More: --cursor ${cursor}`,
      ];
      const lines = [
        sessions.length > 0 ? sessionTable(sessions) : "No sessions.",
        ...remarks,
        stale && "Cut off from the relay.",
      ];
      terminal.show(result, lines.filter(Boolean).join("\n"));
    };
    const first = await read();
    show(first);
    if (terminal.values.watch) {
      onChangeOf((await terminal.dispatcher.login.account()).changes, read, first, show);
      await terminal.untilStopped();
    }
    return EXIT.done;
  },
};

const logs: Command = {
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
      if (!page.messages || page.messages.length > 0 || !follow)
        terminal.show(page, page.messages && messageLines(page.messages));
      if (!follow || !page.messages || (page.status === "stopped" && page.messages.length === 0)) return EXIT.done;
      input = { sessionId: page.sessionId, cursor: page.cursor, limit: 250 };
    }
  },
};

export const SESSION_COMMANDS: Command[] = [
  list,
  shorthand({
    name: "start",
    operands: "<folder> [message...]",
    summary: "Start a session",
    kind: "session_create",
    action: startSession,
    takes: ["projectPath", "initialMessage"],
    read: async ([folder = "", ...words]) => ({ projectPath: anchor(folder), initialMessage: await textFrom(words) }),
    waits: ({ values }) => values.wait,
  }),
  shorthand({
    name: "send",
    operands: "<session> <message...>",
    summary: "Send a message; - reads it from stdin",
    kind: "session_send",
    action: sendMessage,
    takes: ["sessionId", "message"],
    read: async ([sessionId, ...words]) => ({ sessionId, message: await textFrom(words) }),
    waits: ({ values }) => values.wait,
  }),
  shorthand({
    name: "wait",
    operands: "[session...]",
    summary: "Wait until sessions finish or need an answer",
    kind: "session_wait",
    action: watchSession,
    takes: ["sessionIds"],
    read: (sessionIds) => ({ sessionIds, until: "all" }),
    waits: () => true,
  }),
  shorthand({
    name: "approve",
    operands: "<session> [request]",
    summary: "Approve a permission or a plan",
    action: approvePermission,
    takes: ["sessionId", "requestId"],
    read: requestFrom,
  }),
  shorthand({
    name: "deny",
    operands: "<session> [request]",
    summary: "Deny a request",
    action: denyPermission,
    takes: ["sessionId", "requestId"],
    read: requestFrom,
  }),
  shorthand({
    name: "answer",
    operands: "<session> <header=answer...>",
    summary: "Answer a question",
    action: answerQuestion,
    takes: ["sessionId", "requestId", "answers"],
    async read([sessionId = "", ...pairs], terminal) {
      const answers = Object.fromEntries(pairs.map((pair) => pair.split(/=(.*)/s, 2)));
      return { ...(await requestFrom([sessionId], terminal)), answers };
    },
  }),
  shorthand({
    name: "interrupt",
    operands: "<session>",
    summary: "End the running turn",
    action: interruptSession,
    takes: ["sessionId"],
    read: ([sessionId]) => ({ sessionId }),
  }),
  shorthand({
    name: "stop",
    operands: "<session>",
    summary: "Stop and archive a session",
    kind: "session_stop",
    action: stopSession,
    takes: ["sessionId"],
    read: ([sessionId]) => ({ sessionId }),
  }),
  logs,
];
