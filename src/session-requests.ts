import { asList, asNumber, asObject, asText, isoTime, type Json, pruned } from "./json";

/** Why a tool call did not run. `aborted` is a denial that also ends the turn. */
export type Verdict = "denied" | "aborted" | "cancelled";

export interface Request {
  id: string;
  kind: "permission" | "question" | "plan";
  tool: string;
  input: Json;
  createdAt: number;
}

export interface Question {
  question: string;
  header?: string;
  options: { label: string; description?: string }[];
  multiSelect?: true;
}

export interface UsageWindow {
  id?: string;
  status?: string;
  utilization?: number;
  resetsAt?: string;
}

/** How a request was answered, by the agent's own record. */
export interface Answer {
  status?: string;
  reason?: string;
}

/** What we keep of a session's agent state, which itself grows without limit. */
export interface AgentState {
  inTerminal: boolean;
  requests: Request[];
  recentAnswers: Map<string, Answer>;
  verdicts: Map<string, Verdict>;
  usageWindows: UsageWindow[];
}

const ANSWERS_KEPT = 8;
const KINDS: Record<string, Request["kind"]> = {
  AskUserQuestion: "question",
  ExitPlanMode: "plan",
  exit_plan_mode: "plan",
};

export function readAgentState(decrypted: unknown): AgentState {
  const state = asObject(decrypted);
  const completed = asObject(state.completedRequests);
  const recentIds = Object.keys(completed).slice(-ANSWERS_KEPT);
  return {
    inTerminal: state.controlledByUser === true,
    requests: Object.entries(asObject(state.requests)).map(([id, request]) => readRequest(id, asObject(request))),
    recentAnswers: new Map(recentIds.map((id) => [id, readAnswer(state, id)])),
    verdicts: readVerdicts(completed),
    usageWindows: asList(asObject(state.usageLimits).windows).map((window) => readWindow(asObject(window))),
  };
}

function readRequest(id: string, request: Json): Request {
  const tool = asText(request.tool) ?? "unknown";
  const kind = Object.hasOwn(KINDS, tool) ? KINDS[tool] : undefined;
  return {
    id,
    kind: kind ?? "permission",
    tool,
    input: asObject(pruned(request.arguments)),
    createdAt: asNumber(request.createdAt) ?? 0,
  };
}

function readVerdicts(completed: Json): Map<string, Verdict> {
  const verdicts = new Map<string, Verdict>();
  for (const id in completed) {
    const { status, decision, toolUseId } = asObject(completed[id]);
    if (status === "approved") continue;
    const call = asText(toolUseId) ?? id;
    if (status === "canceled") verdicts.set(call, "cancelled");
    if (status === "denied") verdicts.set(call, decision === "abort" ? "aborted" : "denied");
  }
  return verdicts;
}

function readWindow({ id, status, utilization, resetsAt }: Json): UsageWindow {
  return {
    id: asText(id),
    status: asText(status),
    utilization: asNumber(utilization),
    resetsAt: isoTime(asNumber(resetsAt)),
  };
}

export function readAnswer(decrypted: unknown, requestId: string): Answer {
  const { status, reason } = asObject(asObject(asObject(decrypted).completedRequests)[requestId]);
  return { status: asText(status), reason: asText(reason) };
}

export function questionsOf(request: Request): Question[] {
  return asList(request.input.questions)
    .map(asObject)
    .map(({ question, header, options, multiSelect }) => ({
      question: asText(question) ?? "",
      header: asText(header),
      options: asList(options)
        .map(asObject)
        .map(({ label, description }) => ({ label: asText(label) ?? "", description: asText(description) })),
      multiSelect: multiSelect === true || undefined,
    }));
}
