import { cannot } from "./agents";
import { asObject, asText, isoTime, parseJson } from "./json";
import type { Session } from "./session";
import { messagesAmong } from "./session-messages";
import { digest } from "./session-scan";
import { clip } from "./text";
import type { Entry, Usage } from "./transcript";

// What only a whole transcript can tell: its tokens, its subagents and its teammates.

export const NO_TOKENS: Usage = { input: 0, output: 0, cacheCreation: 0, cacheRead: 0 };

export const addTokens = (a: Usage, b: Usage): Usage => ({
  input: a.input + b.input,
  output: a.output + b.output,
  cacheCreation: a.cacheCreation + b.cacheCreation,
  cacheRead: a.cacheRead + b.cacheRead,
});

/** The newest call to the model is kept apart, since Claude repeats its figures on each of its blocks. */
const tokensIn = digest(
  (): { earlier: Usage; newest?: Pick<Entry, "usage" | "subagent"> } => ({ earlier: NO_TOKENS }),
  (tokens, { kind, usage, subagent }) => {
    // A tool's result or a prompt comes between calls. Codex gives each call's figures in a notice.
    if (!usage && kind !== "tool-end" && kind !== "prompt") return;
    const { earlier, newest } = tokens;
    const sameCall = kind !== "notice" && newest?.usage?.input === usage?.input && newest?.subagent === subagent;
    if (newest?.usage && !sameCall) tokens.earlier = addTokens(earlier, newest.usage);
    tokens.newest = { usage, subagent };
  },
);

export async function tokensOf({ history, metadata }: Session): Promise<Usage> {
  const { earlier, newest } = await tokensIn(history, metadata.notes.replayedSeq);
  return addTokens(earlier, newest?.usage ?? NO_TOKENS);
}

interface Subagent {
  title: string;
  firstSeq: number;
  messageCount: number;
  last?: Entry;
  ended?: true;
}

export const subagentsIn = digest(
  () => new Map<string, Subagent>(),
  (subagents, entry) => {
    if (!entry.subagent) return;
    const subagent = subagents.get(entry.subagent) ?? { title: "", firstSeq: entry.seq, messageCount: 0 };
    subagents.set(entry.subagent, subagent);
    subagent.title ||= clip(entry.text, 120);
    if (entry.kind === "subagent-end") subagent.ended = true;
    if (messagesAmong([entry], entry.subagent).length === 0) return;
    subagent.messageCount++;
    subagent.last = entry;
  },
);

interface Teammate {
  name: string;
  description?: string;
  startedAt?: string;
}

/** A teammate is a subagent that the lead gave a name. */
const teammatesIn = digest(
  () => new Map<string, Teammate>(),
  (teammates, { kind, name: tool, subagent, text, storedAt }) => {
    if (kind !== "tool" || tool !== "Agent" || subagent) return;
    const input = asObject(parseJson(text));
    const name = asText(input.name);
    if (name) teammates.set(name, { name, description: asText(input.description), startedAt: isoTime(storedAt) });
  },
);

export async function teammatesOf({ agent, history }: Session): Promise<Teammate[]> {
  if (!agent.teamsVariable) throw cannot(agent, "lead a team");
  return [...(await teammatesIn(history)).values()];
}
