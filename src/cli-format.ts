import type { MessageView } from "./session-messages";
import type { RequestView, SessionView } from "./session-view";
import { clip, printable } from "./text";

const oneLine = (text: string): string => printable(text.replace(/\s+/g, " "));

export function table(rows: (string | undefined)[][]): string {
  const cells = rows.map((row) => row.map((cell = "") => oneLine(cell)));
  const widths =
    cells[0]?.map((_, column) => Math.max(...cells.map((row) => Bun.stringWidth(row[column] ?? "")))) ?? [];
  const pad = (cell: string, column: number): string =>
    cell + " ".repeat((widths[column] ?? 0) - Bun.stringWidth(cell));
  return cells.map((row) => row.map(pad).join("  ").trimEnd()).join("\n");
}

function ago(time: string | undefined): string {
  const seconds = Math.max(0, (Date.now() - Date.parse(time ?? "")) / 1000);
  const units: [string, number][] = [
    ["d", 86_400],
    ["h", 3_600],
    ["m", 60],
  ];
  const [unit, size] = units.find(([, size]) => seconds >= size) ?? ["s", 1];
  return `${Math.floor(seconds / size)}${unit}`;
}

function asks({ kind, tool, input, plan, questions }: RequestView): string {
  if (kind === "plan") return `plan: ${plan}`;
  if (!questions) return `${tool} ${typeof input === "string" ? input : JSON.stringify(input)}`;
  return questions
    .map(({ question, options }) => `${question} (${options.map(({ label }) => label).join(" / ")})`)
    .join(" ");
}

export function sessionTable(sessions: SessionView[]): string {
  const rows = sessions.map((session) => [
    session.sessionId,
    session.stalled ? "stalled" : session.status,
    session.agent,
    session.computer,
    ago(session.lastActivityAt),
    clip(session.title ?? "", 32),
    session.projectPath,
    clip(session.pendingPermissions?.map(asks).join("; ") ?? "", 60),
  ]);
  return table([["SESSION", "STATUS", "AGENT", "COMPUTER", "LAST", "TITLE", "FOLDER", "ASKS"], ...rows]);
}

/** One line on how a session stands, and one for each of its requests. */
export function sessionStatus(session: SessionView & { delivery?: string; note?: string }): string {
  const { sessionId, status, outcome, error, delivery, note, pendingPermissions = [] } = session;
  const requests = pendingPermissions.map((request) => `  ${request.requestId}  ${oneLine(asks(request))}`);
  const remarks = [status, outcome, delivery, error && oneLine(error), note].filter(Boolean);
  return [`${sessionId}  ${remarks.join(", ")}`, ...requests].join("\n");
}

export function messageLines(messages: MessageView[]): string {
  const line = ({ at, role, text, tool, input, file }: MessageView): string =>
    `${at?.slice(11, 19)} ${role?.padEnd(6)} ${(text ?? (tool ? `${tool} ${input}` : `[${file}]`)).replaceAll("\n", `\n${" ".repeat(16)}`)}`;
  return messages.map(line).join("\n");
}
