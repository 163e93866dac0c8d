// Builds and reads decrypted message bodies.
import { randomUUID } from "node:crypto";

export const shortId = () => `c${randomUUID().replaceAll("-", "").slice(0, 23)}`;

export const userMessage = (text, meta = {}) => ({ role: "user", content: { type: "text", text }, meta });

/** What Claude and Codex sessions write. `fields` sets `turn`, `role`, `subagent`, `time` and the like. */
export const envelope = (ev, fields) => ({
  role: "session",
  content: { id: shortId(), time: Date.now(), role: "agent", ...fields, ev },
  meta: { sentFrom: "cli" },
});

/** What Gemini sessions write. */
export const acpMessage = (data) => ({
  role: "agent",
  content: { type: "acp", provider: "gemini", data },
  meta: { sentFrom: "cli" },
});

export const agentEvent = (data) => ({ role: "agent", content: { id: randomUUID(), type: "event", data } });

/** One finished turn, for a session's `history`. */
export function exchange(prompt, reply) {
  const turn = shortId();
  const events = [{ t: "turn-start" }, { t: "text", text: reply }, { t: "turn-end", status: "completed" }];
  return [userMessage(prompt), ...events.map((ev) => envelope(ev, { turn }))];
}

/** The words of the main agent in a body, in either dialect, if it has any. */
export function agentText({ content }) {
  if (content?.type === "acp" && content.data.type === "message") return content.data.message;
  if (content?.role === "agent" && content.ev?.t === "text" && !content.subagent) return content.ev.text;
}
