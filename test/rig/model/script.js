// What the model does, whichever API it is asked through. The newest directive in the newest prompt decides.
import { setTimeout as sleep } from "node:timers/promises";
import { directivesIn } from "./directives.js";

const option = (label, description) => ({ label, description });

export const QUESTIONS = [
  {
    question: "Which database should we use?",
    header: "Database",
    multiSelect: false,
    options: [option("Postgres", "server"), option("SQLite", "embedded")],
  },
  {
    question: "Which checks should run?",
    header: "Checks",
    multiSelect: true,
    options: [option("Lint", "style"), option("Types", "tsc"), option("Tests", "unit")],
  },
];

/** Directives that end in words. Simulated agents follow these too. */
export const SPOKEN = {
  say: (text) => text,
  slow: (seconds, { signal }) => sleep(Number(seconds) * 1000, `slept ${seconds}`, { signal }),
  hold: (name, { gates, signal }) => gates.hold(name, signal).then(() => `released ${name}`),
};

/** Directives that report what the agent sent. */
const REPORTS = {
  model: (_, { model }) => `model ${model}`,
  history: (text, { earlier }) => `history ${earlier.some((item) => item.text?.includes(text)) ? "yes" : "no"}`,
  images: (_, { images }) => `images ${images}`,
};

/** Directives that call tools. Each gives its steps, and a step is the calls that one reply makes. */
const TOOL_STEPS = {
  bash: (command, { tools }) => [[tools.shell(command)]],
  two: (commands, { tools }) => [commands.split(";;").map((command) => tools.shell(command.trim()))],
  write: (path, { tools }) => [[tools.write(path, "written\n")]],
  ask: (_, { tools }) => [[tools.named("AskUserQuestion", { questions: QUESTIONS })]],

  plan(_, { tools, planFile }) {
    const exit = [tools.named("ExitPlanMode", {})];
    return planFile ? [[tools.write(planFile, "1. Do the thing\n")], exit] : [exit];
  },

  task(command, { tools }) {
    const job = { description: "Side job", prompt: `[[bash ${command}]]`, subagent_type: "general-purpose" };
    return [[tools.named("Agent", { ...job, run_in_background: false })]];
  },

  tool: (_, { tools, directives }) =>
    directives
      .filter(({ name }) => name === "tool")
      .map(({ argument }) => {
        const [, name, json] = /^(\S+)\s*(.*)$/s.exec(argument);
        return [tools.named(name, JSON.parse(json || "{}"))];
      }),
};

/**
 * `items` is the conversation as `{kind: "prompt" | "image" | "reply" | "result", text}`.
 * Returns `{text?, calls?}`, or `{status}` to fail the request.
 */
export async function nextReply({ items, ...request }) {
  const turn = newestTurn(items);
  const directives = directivesIn(turn.prompt);
  const { name, argument } = directives.at(-1) ?? {};
  const context = { ...request, ...turn, directives };

  if (name === "fail") return { status: Number(argument || 400) };
  if (TOOL_STEPS[name]) return nextStep(name, TOOL_STEPS[name](argument, context), context);
  const speak = SPOKEN[name] ?? REPORTS[name];
  return { text: speak ? await speak(argument, context) : `HEARD ${turn.prompt}` };
}

function newestTurn(items) {
  const at = items.findLastIndex(({ kind }) => kind === "prompt");
  const sinceLastReply = items.slice(items.findLastIndex(({ kind }, index) => kind === "reply" && index < at) + 1);
  return {
    prompt: items[at]?.text ?? "",
    earlier: items.slice(0, Math.max(at, 0)),
    images: sinceLastReply.filter(({ kind }) => kind === "image").length,
    results: items.slice(at + 1).filter(({ kind }) => kind === "result"),
  };
}

function nextStep(name, steps, { results, tools }) {
  let callsSoFar = 0;
  for (const calls of steps) {
    callsSoFar += calls.length;
    if (results.length < callsSoFar) return { calls, text: name === "bash" ? tools.shellPreamble : undefined };
  }
  const echoed = name === "plan" ? results.slice(-1) : results;
  return { text: echoed.map(({ text }) => `RESULT ${text}`).join("\n") };
}
