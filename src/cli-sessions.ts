import type { Action } from "./actions";
import { answerQuestion, approvePermission, denyPermission } from "./actions-answer";
import { interruptSession, stopSession } from "./actions-control";
import { getSession, getStatus } from "./actions-read";
import { sendMessage } from "./actions-send";
import { startSession } from "./actions-start";
import { watchSession } from "./actions-watch";
import { type Command, complain, EXIT, type Terminal } from "./cli-command";
import { flagsOf, inputFrom } from "./cli-flags";
import { logs, sessions } from "./cli-follow";
import { sessionStatus } from "./cli-format";
import { anchor } from "./config";
import { Failure } from "./errors";
import { asObject, type Json } from "./json";
import type { SessionView } from "./session-view";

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
      if (terminal.isHeld(result)) return EXIT.needsAnswer;
      const reports = (result.sessions ?? [result]) as Report[];
      await Promise.all(reports.map((report) => completeReply(terminal, report)));
      showReports(terminal, result, reports);
      return waits?.(terminal) ? exitCodeOf(reports, result) : EXIT.done;
    },
  };
}

function showReports(terminal: Terminal, result: Json, reports: Report[]): void {
  const [only, another] = reports;
  // One reply goes to stdout by itself, so that a script can take it.
  if (only?.reply && !another && !terminal.values.json) {
    complain(sessionStatus(only));
    terminal.show(result, only.reply);
    return;
  }
  const lines = reports.flatMap((report) => [sessionStatus(report), report.reply]).filter(Boolean);
  terminal.show(result, lines.join("\n") || "No session has anything to report.");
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

function answerFrom(pair: string): string[] {
  if (pair.includes("=")) return pair.split(/=(.*)/s, 2);
  throw new Failure("invalid_arguments", "Give each answer as header=answer, in quotes if it has spaces.");
}

export const SESSION_COMMANDS: Command[] = [
  sessions,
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
      const answers = Object.fromEntries(pairs.map(answerFrom));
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
