import { asList, asNumber, asObject, asText, type Json } from "./json";
import { clip } from "./text";

export type Outcome = "completed" | "failed" | "interrupted" | "denied";

export interface Usage {
  input: number;
  output: number;
  cacheCreation: number;
  cacheRead: number;
}

/** One thing that happened in a session, whichever of Happy's formats carried it. */
export interface Entry {
  /**
   * A `prompt` was sent through the relay and makes the agent work. `typed` is user text that the agent reports:
   * from its terminal, replayed, or an echo. A `notice` is Happy's own word.
   */
  kind:
    | "prompt"
    | "typed"
    | "text"
    | "thinking"
    | "tool"
    | "tool-end"
    | "file"
    | "notice"
    | "turn-start"
    | "turn-end"
    | "subagent-start"
    | "subagent-end";
  seq: number;
  /** Its writer's own id for the stored message. */
  localId?: string;
  /** On the relay's clock. */
  storedAt: number;
  /** On the agent's clock, where the format has it. */
  time: number;
  /** On our monotonic clock. */
  seenAt: number;
  /** For a tool call, its input in brief. */
  text: string;
  /** Of a tool or a file. */
  name?: string;
  /** The id of a tool call, or the reference of a file. */
  ref?: string;
  subagent?: string;
  /** What this entry says about how its turn ends. */
  outcome?: Outcome;
  usage?: Usage;
  /** The mode, model and tool lists that a prompt carries. */
  settings?: Json;
  /** Whether the agent was busy when a prompt was stored, if anybody knows. */
  queued?: boolean;
}

export type Stamp = Pick<Entry, "seq" | "localId" | "storedAt" | "seenAt">;
type Part = Partial<Entry> & Pick<Entry, "kind">;

const TOOL_CHARS = 700;
const FIELD_CHARS = 240;
const TURN_OUTCOMES = new Map<unknown, Outcome>([
  ["completed", "completed"],
  ["failed", "failed"],
  ["cancelled", "interrupted"],
]);
/** Codex dresses its reasoning and its running diff up as tool calls. */
const NOT_TOOLS = new Set(["CodexReasoning", "CodexDiff", "GeminiReasoning", "GeminiDiff"]);

const NOTICE_OUTCOMES: [RegExp, Outcome][] = [
  [/^Aborted by user/, "interrupted"],
  [/^(Context was reset|Compaction completed)/, "completed"],
  [/^(Process exited unexpectedly|\w+ error:|Claude (Code login expired|provider authentication failed))/, "failed"],
];

/** Errors that agents pass off as their own words. */
const ERROR_TEXT = new RegExp(
  `^(${[
    "API Error",
    "Invalid API key",
    "Failed to authenticate",
    "Not logged in",
    "OAuth token",
    "Credit balance is too low",
    "Prompt is too long",
    "Request timed out",
    "There's an issue with the selected model",
    "You've (hit|reached) your .{0,30}limit",
    "You're out of .{0,20}usage",
    "[\\w -]{0,30}limit reached",
    "Gemini (API|quota)",
    "Failed to start Gemini",
    "Authentication required\\. For Google",
    "Process error occurred",
  ].join("|")})`,
);

/** Reads one decrypted message. What it does not know, it leaves out. */
export function readEntries(message: unknown, stamp: Stamp): Entry[] {
  return readParts(message).map((part) => {
    const text = part.text ?? "";
    // No model wrote an error, so it has no output tokens.
    const isError = part.kind === "text" && !part.usage?.output && ERROR_TEXT.test(text);
    return { ...stamp, ...part, text, time: part.time ?? stamp.storedAt, outcome: isError ? "failed" : part.outcome };
  });
}

function readParts(message: unknown): Part[] {
  if (message === undefined) return [{ kind: "notice", text: "(a message that cannot be decrypted)" }];
  const { role, content: anyContent, meta } = asObject(message);
  const content = asObject(anyContent);
  const data = asObject(content.data);
  if (role === "user") return content.type === "text" ? [readPrompt(content, asObject(meta))] : [];
  if (content.type === "session") return readEnvelope(data);
  if (role === "session") return readEnvelope(content);
  if (content.type === "event") return readEvent(data);
  if (content.type === "acp" || content.type === "codex") return readAgentProtocol(data);
  if (content.type === "output") return readClaudeLine(data);
  return [];
}

function readPrompt(content: Json, { sentFrom, displayText, queuedWhileBusy, ...settings }: Json): Part {
  const queued = typeof queuedWhileBusy === "boolean" ? queuedWhileBusy : undefined;
  return { kind: "prompt", text: asText(content.text), settings, queued };
}

function readEnvelope(envelope: Json): Part[] {
  const part = readEnvelopeEvent(asObject(envelope.ev), envelope.role === "user");
  if (!part) return [];
  return [{ ...part, time: asNumber(envelope.time), subagent: asText(envelope.subagent), usage: readUsage(envelope) }];
}

function readEnvelopeEvent(event: Json, fromUser: boolean): Part | undefined {
  const text = asText(event.text);
  switch (event.t) {
    case "text":
      if (fromUser) return typed(text);
      return event.thinking || !text?.trim() ? { kind: "thinking" } : { kind: "text", text };
    case "service":
      return { kind: "notice", text };
    case "tool-call-start":
      return tool(event.call, event.name, event.args);
    case "tool-call-end":
      return { kind: "tool-end", ref: asText(event.call) };
    case "file":
      return { kind: "file", ref: asText(event.ref), name: asText(event.name) };
    case "turn-start":
      return { kind: "turn-start" };
    case "turn-end":
      return { kind: "turn-end", outcome: TURN_OUTCOMES.get(event.status) };
    case "start":
      return { kind: "subagent-start", text: asText(event.title) };
    case "stop":
      return { kind: "subagent-end" };
    default:
      return undefined;
  }
}

function readEvent(event: Json): Part[] {
  if (event.type === "ready" || event.type === "switch") return [{ kind: "turn-end" }];
  if (event.type === "limit-reached") return [{ kind: "notice", text: "Usage limit reached", outcome: "failed" }];
  const text = asText(event.message);
  if (!text) return [];
  return [{ kind: "notice", text, outcome: NOTICE_OUTCOMES.find(([pattern]) => pattern.test(text))?.[1] }];
}

/** Gemini today, and Codex in old history. */
function readAgentProtocol(data: Json): Part[] {
  switch (data.type) {
    case "message":
      return [{ kind: "text", text: asText(data.message) }];
    case "reasoning":
    case "thinking":
      return [{ kind: "thinking" }];
    case "tool-call":
      return [tool(data.callId, data.name, data.input)];
    case "file-edit":
      return [tool(data.id, "Edit", { filePath: data.filePath, description: data.description })];
    case "tool-result":
    case "tool-call-result":
      return [toolResult(data.callId, data.output)];
    case "terminal-output":
      return [toolResult(data.callId, data.data)];
    case "task_started":
      return [{ kind: "turn-start" }];
    case "task_complete":
      return [{ kind: "turn-end", outcome: "completed" }];
    case "turn_aborted":
      return [{ kind: "turn-end", outcome: "interrupted" }];
    default:
      return [];
  }
}

/** Old Claude history: one line of Claude's own transcript. */
function readClaudeLine(line: Json): Part[] {
  if (line.isMeta || line.isCompactSummary) return [];
  if (line.type === "result") return [{ kind: "turn-end", outcome: line.is_error ? "failed" : "completed" }];
  if (line.type !== "assistant" && line.type !== "user") return [];
  const message = asObject(line.message);
  const blocks = typeof message.content === "string" ? [{ type: "text", text: message.content }] : message.content;
  const parts = asList(blocks).flatMap((block) => readClaudeBlock(asObject(block), line.type === "user"));
  const subagent = line.isSidechain ? "sidechain" : undefined;
  return parts.map((part, index) => ({ ...part, subagent, usage: index === 0 ? readUsage(message) : undefined }));
}

function readClaudeBlock(block: Json, fromUser: boolean): Part[] {
  if (block.type === "text") return [fromUser ? typed(asText(block.text)) : { kind: "text", text: asText(block.text) }];
  if (block.type === "thinking") return [{ kind: "thinking" }];
  if (block.type === "tool_use") return [tool(block.id, block.name, block.input)];
  if (block.type === "tool_result") return [toolResult(block.tool_use_id, block.content)];
  return [];
}

function typed(text = ""): Part {
  return text.startsWith("[Request interrupted by user")
    ? { kind: "turn-end", outcome: "interrupted" }
    : { kind: "typed", text };
}

function tool(call: unknown, anyName: unknown, input: unknown): Part {
  const name = asText(anyName) ?? "unknown";
  return NOT_TOOLS.has(name) ? { kind: "thinking" } : { kind: "tool", ref: asText(call), name, text: brief(input) };
}

const toolResult = (call: unknown, output: unknown): Part => ({
  kind: "tool-end",
  ref: asText(call),
  text: brief(output),
});

/** Shortens each field first, so that a long one does not crowd out the rest. */
function brief(value: unknown): string {
  const shorten = (_key: string, field: unknown): unknown =>
    typeof field === "string" ? clip(field, FIELD_CHARS) : field;
  const text = typeof value === "string" ? value : (JSON.stringify(value, shorten) ?? "");
  // A slice would keep the whole of a large input in memory.
  return text.length > TOOL_CHARS ? Buffer.from(clip(text, TOOL_CHARS)).toString() : text;
}

function readUsage({ usage }: Json): Usage | undefined {
  if (!usage) return undefined;
  const count = (field: string): number => asNumber(asObject(usage)[field]) ?? 0;
  return {
    input: count("input_tokens"),
    output: count("output_tokens"),
    cacheCreation: count("cache_creation_input_tokens"),
    cacheRead: count("cache_read_input_tokens"),
  };
}
