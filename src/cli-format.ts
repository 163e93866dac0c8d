import type { MessageView } from "./session-messages";
import type { RequestView, SessionView } from "./session-view";
import { clip, printable } from "./text";

const HEADINGS = ["SESSION", "STATUS", "LAST", "TITLE", "FOLDER", "COMPUTER", "AGENT"];
const TITLE_COLUMNS = 32;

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
  if (!time) return "";
  const seconds = Math.max(0, (Date.now() - Date.parse(time)) / 1000);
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
  // A list cuts a long request short, and then has only the start of its JSON.
  const [, firstQuestion] = (kind === "question" && /"question":"((?:[^"\\]|\\.)*)/.exec(String(input))) || [];
  if (firstQuestion) return `${firstQuestion} …`;
  if (!questions) return `${tool} ${typeof input === "string" ? input : JSON.stringify(input)}`;
  return questions
    .map(({ question, options }) => `${question} (${options.map(({ label }) => label).join(" / ")})`)
    .join(" ");
}

/** Cuts each line to the terminal's width, as ps does. A pipe gets all of it. */
export function fit(text: string): string {
  const { columns } = process.stdout;
  return columns ? text.replace(/.+/g, (line) => Bun.sliceAnsi(line, 0, columns, "…")) : text;
}

/** The columns that matter most come first, and what a session asks stands under its row. */
export function sessionTable(sessions: SessionView[]): string {
  const rows = sessions.map((session) => [
    session.sessionId,
    session.stalled ? "stalled" : session.status,
    ago(session.lastActivityAt),
    Bun.sliceAnsi(oneLine(session.title ?? ""), 0, TITLE_COLUMNS, "…"),
    session.projectPath,
    session.computer,
    session.agent,
  ]);
  const [heading, ...lines] = table([HEADINGS, ...rows]).split("\n");
  const withRemarks = sessions.flatMap(({ pendingPermissions = [], reply }, index) => [
    lines[index],
    ...[...pendingPermissions.map(asks), reply].flatMap((text) => (text ? `  └ ${oneLine(clip(text, 200))}` : [])),
  ]);
  return fit([heading, ...withRemarks].join("\n"));
}

/** One line on how a session stands, and one for each of its requests. */
export function sessionStatus(session: SessionView & { delivery?: string; note?: string }): string {
  const { sessionId, status, outcome, error, delivery, note, pendingPermissions = [] } = session;
  const requests = pendingPermissions.map((request) => `  ${oneLine(request.requestId)}  ${oneLine(asks(request))}`);
  const remarks = [status, outcome, delivery, error && oneLine(error), note].filter(Boolean);
  return [`${sessionId}  ${remarks.join(", ")}`, ...requests].join("\n");
}

export function messageLines(messages: MessageView[]): string {
  const lines = messages.map(({ at, role = "", text, tool, input, file }) => {
    const margin = `${new Date(at ?? 0).toTimeString().slice(0, 8)} ${role.padEnd(6)} `;
    const body = text ?? (tool ? `${tool} ${input}` : `[${file}]`);
    return margin + body.replaceAll("\n", `\n${" ".repeat(margin.length)}`);
  });
  return lines.join("\n");
}
