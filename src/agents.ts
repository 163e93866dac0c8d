import { Failure } from "./errors";
import { asText, type Json } from "./json";
import type { Mode } from "./modes";

/** How one agent is put into one mode. */
export interface ModeSpelling {
  /** For the session's metadata, in the words that the phone uses. */
  pick: string;
  /** For a message. */
  sent: string;
  /** For an approval, where the agent can change its mode mid-turn. */
  approved?: string;
  forbiddenTools?: string[];
}

/** The daemon's calls for copying a conversation, and the names that they use. */
export interface Conversations {
  idField: "claudeSessionId" | "codexThreadId";
  resumeParam: string;
  /** How a resumed process says that it has opened the conversation, if it does so before any message. */
  resumeNotice?: string;
  copyCall: string;
  copyIdField: string;
  pointsCall: string;
  pointField: string;
  cutCall: string;
  cutParam: string;
  cutKeepsReply: boolean;
  /** A shell expression for the folder under which the agent keeps its transcripts. */
  home: string;
  /** Where under `home` a transcript has to be, given the project's folder and where it was on another computer. */
  placeFor(projectPath: string, formerPlace: string): string;
}

export interface Agent {
  id: string;
  /** The strictest first. */
  modes: Partial<Record<Mode, ModeSpelling>>;
  /** The mode that asks, as a launch option. An abort returns to it. */
  launchMode?: string;
  /** Its turn markers can be missing or early, so heartbeats have to fill in. */
  looseTurns?: boolean;
  /** Any denial ends its run, and the next message starts it again. */
  stopsOnDenial?: boolean;
  /** Its record of an answer keeps the `reason`, so we can sign ours. */
  recordsReason?: boolean;
  /** It runs queued messages together even if their modes differ, in the mode of the first. */
  mergesModes?: boolean;
  /** It is restarted when a message changes its settings. */
  restartsOnChange?: boolean;
  /** It takes lists of allowed and forbidden tools. Gives the entry that allows one request for good. */
  grantFor?(tool: string, input: Json): string | undefined;
  takesImages?: boolean;
  models?: string[];
  /** Clearing the model leaves a conversation on its last one, so going back means naming the usual one. */
  usualModel?(cliVersion: string): string;
  efforts?: string[];
  /** Its connected service, and how the login that Happy stores for that becomes a launch token. */
  service?: { vendor: string; tokenFrom(oauth: Json): string | undefined };
  teamsVariable?: string;
  switchesControl?: boolean;
  conversations?: Conversations;
}

const CLAUDE_EDITS = ["Edit", "MultiEdit", "Write", "NotebookEdit"];
const CLAUDE_READS = ["Read", "Glob", "Grep", "LS", "WebFetch", "WebSearch", "TodoWrite"];
const CLAUDE_CHANGES = [
  ...CLAUDE_EDITS,
  "Bash",
  "PowerShell",
  "Monitor",
  "EnterWorktree",
  "ExitWorktree",
  "CronCreate",
];

const same = (name: string): ModeSpelling => ({ pick: name, sent: name });

const claude: Agent = {
  id: "claude",
  modes: {
    // Happy's own `read-only` merely asks.
    "read-only": { pick: "read-only", sent: "read-only", approved: "default", forbiddenTools: CLAUDE_CHANGES },
    plan: { pick: "plan", sent: "plan", approved: "default" },
    // A session in bypass ignores `default`, and a launch drops it. `safe-yolo` gets through and means the same.
    default: { pick: "default", sent: "safe-yolo", approved: "default" },
    acceptEdits: { ...same("acceptEdits"), approved: "acceptEdits" },
    yolo: { ...same("bypassPermissions"), approved: "bypassPermissions" },
  },
  launchMode: "safe-yolo",
  looseTurns: true,
  stopsOnDenial: true,
  recordsReason: true,
  mergesModes: true,
  restartsOnChange: true,
  grantFor(tool, input) {
    if (tool !== "Bash") return tool;
    const command = asText(input.command) ?? "";
    // Happy matches one line only, and would read a trailing `:*` as a wildcard.
    return /^.+$/.test(command) && !command.endsWith(":*") ? `Bash(${command})` : undefined;
  },
  takesImages: true,
  models: ["opus", "sonnet", "haiku", "fable"],
  usualModel: (cliVersion) => (Bun.semver.satisfies(cliVersion, ">=1.2.5") ? "default" : "opus"),
  efforts: ["low", "medium", "high", "xhigh", "max"],
  service: { vendor: "anthropic", tokenFrom: (oauth) => asText(oauth.token) },
  teamsVariable: "CLAUDE_CODE_EXPERIMENTAL_AGENT_TEAMS",
  switchesControl: true,
  conversations: {
    idField: "claudeSessionId",
    resumeParam: "resumeClaudeSessionId",
    copyCall: "claude-fork-session",
    copyIdField: "newClaudeSessionId",
    pointsCall: "claude-list-rewind-points",
    pointField: "uuid",
    cutCall: "claude-duplicate-session",
    cutParam: "cutAfterUuid",
    cutKeepsReply: true,
    home: `"\${CLAUDE_CONFIG_DIR:-$HOME/.claude}/projects"`,
    placeFor: (projectPath, former) => `${projectPath.replace(/[^a-zA-Z0-9-]/g, "-")}/${former.split("/").at(-1)}`,
  },
};

const codex: Agent = {
  id: "codex",
  modes: {
    "read-only": same("read-only"),
    plan: same("read-only"),
    default: same("default"),
    acceptEdits: same("safe-yolo"),
    yolo: same("yolo"),
  },
  launchMode: "default",
  takesImages: true,
  models: ["gpt-5.6-sol", "gpt-5.5"],
  usualModel: (cliVersion) => (Bun.semver.satisfies(cliVersion, ">=1.2.5") ? "gpt-5.6-sol" : "gpt-5.5"),
  efforts: ["none", "minimal", "low", "medium", "high", "xhigh", "max", "ultra"],
  service: { vendor: "openai", tokenFrom: (tokens) => JSON.stringify({ tokens, last_refresh: new Date() }) },
  conversations: {
    idField: "codexThreadId",
    resumeParam: "resumeCodexThreadId",
    resumeNotice: "Resumed Codex thread",
    copyCall: "codex-fork-thread",
    copyIdField: "newCodexThreadId",
    pointsCall: "codex-list-rewind-points",
    pointField: "itemId",
    cutCall: "codex-duplicate-thread",
    cutParam: "cutAfterItemId",
    cutKeepsReply: false,
    home: `"\${CODEX_HOME:-$HOME/.codex}/sessions"`,
    placeFor: (_projectPath, former) => former,
  },
};

const gemini: Agent = {
  id: "gemini",
  modes: { plan: same("default"), default: same("default"), acceptEdits: same("safe-yolo"), yolo: same("yolo") },
  models: ["gemini-2.5-pro", "gemini-2.5-flash"],
};

/** It never asks. */
const agy: Agent = { id: "agy", modes: { yolo: same("yolo") }, models: [], efforts: ["low", "medium", "high"] };

export const STARTABLE_AGENTS = ["claude", "codex", "gemini"] as const;

/** An agent that we know nothing about can still be read, sent to and answered. */
export function agentNamed(flavor = "claude"): Agent {
  return [claude, codex, gemini, agy].find(({ id }) => id === flavor) ?? { id: flavor, modes: {} };
}

export function cannot(agent: Agent, what: string): Failure {
  return new Failure("unsupported", `This agent cannot ${what}.`, { agent: agent.id });
}

export function spellMode(agent: Agent, mode: Mode): ModeSpelling {
  const spelling = agent.modes[mode];
  if (!spelling)
    throw cannot(agent, `honour the ${mode} mode. It has: ${Object.keys(agent.modes).join(", ") || "none"}`);
  return spelling;
}

/** The strictest mode that an agent spells this way. Any other name is another client's, and is never guessed at. */
export function modeSpelled(agent: Agent, name: unknown): Mode | undefined {
  const modes = Object.entries(agent.modes) as [Mode, ModeSpelling][];
  return modes.find(([, { pick, sent }]) => name === pick || name === sent)?.[0];
}

/** The mode that allowing a tool for good amounts to. */
export function modeGrantedBy(toolRule: string): Mode {
  const tool = toolRule.replace(/\(.*$/s, "");
  if (CLAUDE_READS.includes(tool)) return "read-only";
  return CLAUDE_EDITS.includes(tool) || tool === "CodexPatch" ? "acceptEdits" : "yolo";
}
