import type { Server } from "@modelcontextprotocol/sdk/server/index.js";
import {
  CompleteRequestSchema,
  ErrorCode,
  GetPromptRequestSchema,
  ListPromptsRequestSchema,
  McpError,
  type Prompt,
} from "@modelcontextprotocol/sdk/types.js";
import type { Caller } from "./actions";
import { listComputers } from "./actions-account";
import { listSessions } from "./actions-read";
import type { Dispatcher } from "./dispatch";

const MAX_COMPLETIONS = 100;

const PROMPTS: (Prompt & { text: string })[] = [
  {
    name: "what_needs_me",
    title: "What needs me?",
    description: "Goes through every session and says what waits for you",
    text: "Call list_sessions with includeReply. Tell me, most urgent first: which sessions wait for an answer and what exactly they ask; which have failed, stalled or gone offline; and which have finished, with one line on each result. Answer nothing on my behalf.",
  },
  {
    name: "split_across_workers",
    title: "Split this across workers",
    description: "Splits a task among agents, each in its own worktree",
    arguments: [
      { name: "task", description: "What is to be done", required: true },
      { name: "projectPath", description: "The project's folder" },
      { name: "computer", description: "Where to run the workers" },
    ],
    text: "Split the task into parts that touch different files. Call start_session for each part, with its own worktree, a title and one shared tag. Then call watch_session with that tag as the filter and until: all, passing the cursor each time, and bring me any request that the task does not plainly cover. When all are done, check each with get_changes, stop them, and tell me which branches are ready.",
  },
  {
    name: "review_session",
    title: "Review this session",
    description: "Has a second agent review what a session changed",
    arguments: [{ name: "session", description: "Its id, title or tag", required: true }],
    text: "Read the session with get_session and get_changes. Start a review with execution_run_start, by another agent than its own if list_computers shows one, and wait for it with watch_session. Tell me the findings that you agree with, the most serious first, and whether the changes do what was asked.",
  },
];

export function servePrompts(server: Server, dispatcher: Dispatcher, caller: Caller): void {
  async function namesFor(argument: string): Promise<string[]> {
    if (argument === "computer") {
      return (await dispatcher.call(listComputers, {}, caller, { now: true })).computers.map(
        (c) => c.displayName ?? c.hostname,
      );
    }
    if (argument !== "session" && argument !== "projectPath") return [];
    const { sessions } = await dispatcher.call(listSessions, { limit: 200 }, caller, { now: true });
    if (argument === "projectPath") return sessions.map(({ projectPath }) => projectPath);
    return [...sessions.flatMap(({ title }) => title ?? []), ...sessions.map(({ sessionId }) => sessionId)];
  }

  server.setRequestHandler(ListPromptsRequestSchema, () => ({ prompts: PROMPTS.map(({ text, ...prompt }) => prompt) }));

  server.setRequestHandler(GetPromptRequestSchema, ({ params: { name, arguments: given = {} } }) => {
    const prompt = PROMPTS.find((known) => known.name === name);
    if (!prompt) throw new McpError(ErrorCode.InvalidParams, "There is no such prompt.");
    const missing = prompt.arguments?.find((argument) => argument.required && !given[argument.name]);
    if (missing) throw new McpError(ErrorCode.InvalidParams, `${missing.name} is required.`);
    const facts = prompt.arguments?.flatMap((argument) =>
      given[argument.name] ? `${argument.name}: ${JSON.stringify(given[argument.name])}` : [],
    );
    return {
      messages: [{ role: "user", content: { type: "text", text: [prompt.text, ...(facts ?? [])].join("\n\n") } }],
    };
  });

  server.setRequestHandler(CompleteRequestSchema, async ({ params: { argument } }) => {
    const names = new Set(await namesFor(argument.name).catch(() => []));
    const values = [...names].filter((name) => name.toLowerCase().startsWith(argument.value.toLowerCase()));
    return {
      completion: {
        values: values.slice(0, MAX_COMPLETIONS),
        total: values.length,
        hasMore: values.length > MAX_COMPLETIONS,
      },
    };
  });
}
