// OpenAI's Responses API, as far as Codex uses it.
import { shortId } from "../messages.js";

const USAGE = { input_tokens: 100, output_tokens: 10, total_tokens: 110 };

const textOf = (content) => (typeof content === "string" ? content : content.map(({ text }) => text ?? "").join("\n"));

function itemsOf({ type, role, content, output }) {
  if (type?.endsWith("_call_output")) return [{ kind: "result", text: textOf(output) }];
  if (type?.endsWith("_call")) return [{ kind: "reply" }];
  if (role === "assistant") return [{ kind: "reply", text: textOf(content) }];
  if (role !== "user") return [];
  return content.flatMap((part) => {
    if (part.type === "input_image") return [{ kind: "image" }];
    // Codex passes context of its own as user text in tags.
    const text = part.text
      .replace(/<(happy-system|environment_context|turn_aborted)>.*?<\/\1>|<\/?image\b[^>]*>/gs, "")
      .trim();
    return text ? [{ kind: "prompt", text }] : [];
  });
}

/** Claude's name for an MCP tool, `mcp__server__tool`, is a namespace and a name to Codex. */
function named(fullName, input) {
  const [, namespace, name = fullName] = /^(mcp__.+?)__(.+)$/.exec(fullName) ?? [];
  return { type: "function_call", namespace, name, arguments: JSON.stringify(input) };
}

const tools = {
  named,
  shell: (cmd) => named("exec_command", { cmd }),
  write: (path, content) => ({
    type: "custom_tool_call",
    name: "apply_patch",
    input: `*** Begin Patch\n*** Add File: ${path}\n+${content}*** End Patch\n`,
  }),
};

const assistantMessage = (text) => ({
  type: "message",
  id: `msg_${shortId()}`,
  role: "assistant",
  content: [{ type: "output_text", text }],
});

export const responsesApi = {
  read: (body) => ({ tools, items: body.input.flatMap(itemsOf) }),

  error: (_status, message) => ({ error: { type: "invalid_request_error", message } }),

  whole: ({ text, calls = [] }, model) => ({
    id: `resp_${shortId()}`,
    model,
    output: [
      ...(text === undefined ? [] : [assistantMessage(text)]),
      ...calls.map((call) => ({ ...call, call_id: `call_${shortId()}` })),
    ],
    usage: USAGE,
  }),

  events: (response) => [
    { type: "response.created", response: { id: response.id } },
    ...response.output.map((item) => ({ type: "response.output_item.done", item })),
    { type: "response.completed", response },
  ],
};
