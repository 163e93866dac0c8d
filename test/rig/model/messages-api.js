// Anthropic's Messages API, as far as Claude Code uses it.
import { shortId } from "../messages.js";

const ERROR_TYPES = { 401: "authentication_error", 429: "rate_limit_error" };
const USAGE = { input_tokens: 100, output_tokens: 10 };
const NOTE = /<system-reminder>.*?<\/system-reminder>|\[Image: source: [^\]]*\]/gs;
const PLAN_FILE = /\/[^\s"`\\]*\/plans\/[\w-]+\.md/g;

const blocksOf = (content) => (typeof content === "string" ? [{ type: "text", text: content }] : (content ?? []));

/** Claude Code mixes notes of its own into prompts and tool results. */
const withoutNotes = (text = "") => text.replace(NOTE, "").trim();

function itemsOf(role, block) {
  if (role === "assistant") return [{ kind: "reply", text: block.text }];
  if (role !== "user") return [];
  if (block.type === "image") return [{ kind: "image" }];
  if (block.type === "tool_result") {
    const texts = blocksOf(block.content).map(({ text }) => text);
    return [{ kind: "result", text: withoutNotes(texts.join("\n")) }];
  }
  const text = withoutNotes(block.text);
  return text ? [{ kind: "prompt", text }] : [];
}

const tools = {
  shellPreamble: "Running it.",
  shell: (command) => ({ name: "Bash", input: { command, description: "Run the command" } }),
  write: (path, content) => ({ name: "Write", input: { file_path: path, content } }),
  named: (name, input) => ({ name, input }),
};

function blockEvents({ text, input, ...block }, index) {
  const [start, delta] =
    block.type === "text"
      ? [{ text: "" }, { type: "text_delta", text }]
      : [{ input: {} }, { type: "input_json_delta", partial_json: JSON.stringify(input) }];
  return [
    { type: "content_block_start", index, content_block: { ...block, ...start } },
    { type: "content_block_delta", index, delta },
    { type: "content_block_stop", index },
  ];
}

export const messagesApi = {
  read: (body) => ({
    tools,
    items: body.messages.flatMap(({ role, content }) => blocksOf(content).flatMap((block) => itemsOf(role, block))),
    planFile: JSON.stringify(body.messages).match(PLAN_FILE)?.at(-1),
    // Claude Code also quotes prompts in side requests, for titles and the like. Those offer no tools.
    isSideRequest: !body.tools?.length,
  }),

  error: (status, message) => ({
    type: "error",
    error: { type: ERROR_TYPES[status] ?? "invalid_request_error", message },
  }),

  whole: ({ text, calls = [] }, model) => ({
    id: `msg_${shortId()}`,
    type: "message",
    role: "assistant",
    model,
    content: [
      ...(text === undefined ? [] : [{ type: "text", text }]),
      ...calls.map((call) => ({ type: "tool_use", id: `toolu_${shortId()}`, ...call })),
    ],
    stop_reason: calls.length ? "tool_use" : "end_turn",
    usage: USAGE,
  }),

  events: ({ content, stop_reason, ...message }) => [
    { type: "message_start", message: { ...message, content: [], stop_reason: null } },
    ...content.flatMap(blockEvents),
    { type: "message_delta", delta: { stop_reason, stop_sequence: null }, usage: USAGE },
    { type: "message_stop" },
  ],
};
