// Real data, damaged at random.
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { acpMessage } from "../rig/index.js";

const RECORDINGS = join(import.meta.dirname, "../recordings");
const ODD_VALUES = [null, true, 0, -1, 0.5, 1e300, "", "constructor", "__proto__", "\ud800\0", [], [null], {}];
ODD_VALUES.push({ toString: 1, length: 1e9 });

const linesOf = (path) => readFileSync(join(RECORDINGS, path), "utf8").trim().split("\n").map(JSON.parse);

/** Each event that the real relay sent, as its list of name and argument. */
export const RECORDED_EVENTS = linesOf("relay-exchanges.jsonl")
  .filter(({ socket, frame }) => socket === "relay" && frame?.startsWith("42["))
  .map(({ frame }) => JSON.parse(frame.slice(2)));

const oldClaudeLine = (type, ...content) => ({
  role: "agent",
  content: { type: "output", data: { type, message: { content, usage: { output_tokens: 1 } } } },
});

/** Each message of the traces, and some in the formats that were not recorded. */
export const MESSAGE_BODIES = [
  ...readdirSync(join(RECORDINGS, "traces"))
    .flatMap((name) => linesOf(join("traces", name)))
    .flatMap(({ data }) => data?.body?.message?.content ?? []),
  ...Array(20)
    .fill([
      acpMessage({ type: "message", message: "hello" }),
      acpMessage({ type: "tool-call", callId: "a", name: "Bash", input: { command: "ls" } }),
      acpMessage({ type: "tool-result", callId: "a", output: { text: "done" } }),
      oldClaudeLine("assistant", { type: "text", text: "hello" }, { type: "tool_use", id: "a", name: "Bash" }),
      oldClaudeLine("user", { type: "tool_result", tool_use_id: "a", content: [{ text: "done" }] }),
    ])
    .flat(),
];

/** A copy in which about one value in ten is gone or has become something odd. */
export function mutated(value, random) {
  if (random.chance(0.1)) return random.chance(0.2) ? undefined : structuredClone(random.pick(ODD_VALUES));
  if (Array.isArray(value)) return value.map((item) => mutated(item, random) ?? null);
  if (typeof value !== "object" || value === null) return value;
  return Object.fromEntries(Object.entries(value).map(([key, item]) => [key, mutated(item, random)]));
}

/** A copy with a few characters changed, added or cut. */
export function garbled(text, random) {
  let result = text;
  for (let edits = random.between(1, 3); edits > 0; edits--) {
    const at = random.below(result.length + 1);
    const added = random.pick(["", "", ...'0149az_.-=[]{}",\\ \n\0é', "\ud800", "9".repeat(30)]);
    result = result.slice(0, at) + added + result.slice(at + random.pick([0, 1, 1, 5, result.length]));
  }
  return result;
}
