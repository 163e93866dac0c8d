import { type Agent, agentNamed } from "./agents";
import { asNumber, asObject, asText, type Json } from "./json";

/** Where in a session's metadata we keep what is ours. Happy and its app carry unknown fields along. */
const NOTES_FIELD = "happyMcp";

export interface Notes {
  tag?: string;
  /** The session was resumed after this seq. */
  restartSeq?: number;
  /** Up to this seq, a fork replays its parent's history. */
  replayedSeq?: number;
  /** Carried on every message, since an abort clears it. */
  disallowedTools?: string[];
  /** We have named a model for it at some time. */
  modelChosen?: true;
  worktree?: { branch: string; base: string };
  tmux?: string;
  /** For each computer that it has left: its folder there, and the git tree of the files that stayed behind. */
  formerHomes?: Record<string, { path: string; tree?: string }>;
  run?: RunNotes;
  /** Not an agent: the session through which the phone decides approvals. */
  inbox?: true;
}

export interface RunNotes {
  intent: string;
  parentId: string;
  runClass: string;
  cancelled?: true;
}

export interface Metadata {
  raw: Json;
  /** False if it could not be decrypted. */
  readable: boolean;
  path: string;
  host: string;
  os?: string;
  homeDir?: string;
  computerId?: string;
  pid?: number;
  /** Of the Happy CLI that runs it. */
  version: string;
  title?: string;
  agent: Agent;
  conversationId?: string;
  running: boolean;
  archived: boolean;
  /** Happy's own sandbox is on, under which no agent asks. */
  sandboxed: boolean;
  launchedInBypass: boolean;
  /** What the phone or we chose, in the phone's words. */
  picks: { mode?: string; model?: string; effort?: string };
  notes: Notes;
}

export function readMetadata(decrypted: unknown): Metadata {
  const raw = asObject(decrypted);
  const agent = agentNamed(asText(raw.flavor));
  return {
    raw,
    readable: decrypted !== undefined,
    path: asText(raw.path) ?? "",
    host: asText(raw.host) ?? "",
    os: asText(raw.os),
    homeDir: asText(raw.homeDir),
    computerId: asText(raw.machineId),
    version: asText(raw.version) ?? "",
    pid: asNumber(raw.hostPid),
    title: asText(asObject(raw.summary).text),
    agent,
    conversationId: agent.conversations && asText(raw[agent.conversations.idField]),
    running: raw.lifecycleState === "running",
    archived: raw.lifecycleState === "archived",
    sandboxed: Boolean(raw.sandbox),
    launchedInBypass: raw.dangerouslySkipPermissions === true,
    picks: { mode: asText(raw.permissionMode), model: asText(raw.modelMode), effort: asText(raw.effortLevel) },
    notes: asObject(raw[NOTES_FIELD]),
  };
}

export interface MetadataChange {
  title?: string;
  picks?: Metadata["picks"];
  notes?: Notes;
  /** Happy's own fields; undefined removes one. */
  fields?: Json;
}

export function changeMetadata(raw: Json, { title, picks, notes, fields }: MetadataChange): Json {
  const defined = (values: object): Json =>
    Object.fromEntries(Object.entries(values).filter(([, v]) => v !== undefined));
  const allNotes = { ...asObject(raw[NOTES_FIELD]), ...defined(notes ?? {}) };
  return {
    ...raw,
    ...fields,
    ...defined({
      summary: title && { text: title, updatedAt: Date.now() },
      permissionMode: picks?.mode,
      modelMode: picks?.model,
      effortLevel: picks?.effort,
      [NOTES_FIELD]: Object.keys(allNotes).length > 0 ? allNotes : undefined,
    }),
  };
}
