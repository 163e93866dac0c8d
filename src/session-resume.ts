import { type Conversations, cannot } from "./agents";
import type { Computer } from "./computer";
import type { Policy } from "./config-file";
import { Failure, hasCode } from "./errors";
import { asText, type Json } from "./json";
import type { Mode } from "./modes";
import { Shell, sh } from "./remote-shell";
import type { Scope } from "./scope";
import type { Session } from "./session";
import { reserveRoom } from "./session-launch";
import { outwaitFirstRead } from "./session-quirks";
import { modeOf, requireUnderCeiling } from "./session-rights";
import { modeToKeep, rememberSettings } from "./session-settings";
import { awaitExit } from "./session-stop";
import { until } from "./waiting";

const CONNECT_MS = 20_000;
const GONE_MS = 1_000;
/** Codex outlives a stopped session by a few seconds, and until then lets nobody else open the conversation. */
const START_ATTEMPTS = 4;

/** The agent's own conversation, which resuming, forking and moving all start from. */
export function conversationOf({ agent, metadata }: Session): Conversations & { id: string } {
  if (!agent.conversations) throw cannot(agent, "be resumed, forked or moved");
  if (!metadata.conversationId)
    throw new Failure("conflict", "The session has no conversation yet. Start a new session.");
  return { ...agent.conversations, id: metadata.conversationId };
}

/** Brings a stopped or crashed session back under the same id. False means that it was running all along. */
export function resume(scope: Scope, session: Session, policy: Policy, mode?: Mode): Promise<boolean> {
  return session.outbox.add(async () => {
    if (session.life === "alive") await session.probe();
    if (session.life === "alive") return false;
    conversationOf(session);
    const computer = await scope.daemonOf(session);
    if ((await awaitExit(scope, session)) === false) {
      throw new Failure(
        "conflict",
        "The session is silent, but its process still runs. Wait for it, or stop it first.",
      );
    }
    await relaunch(scope, session, policy, { computer, folder: session.metadata.path, mode });
    return true;
  });
}

interface Place {
  computer: Computer;
  folder: string;
  mode?: Mode;
}

/** Starts a new process for a session that has none, and returns once it will read what is sent to it. */
export async function relaunch(scope: Scope, session: Session, policy: Policy, place: Place): Promise<void> {
  const { computer, folder } = place;
  const { picks, notes, title } = session.metadata;
  const mode = place.mode ?? (picks.mode ? undefined : modeToKeep(session));
  requireUnderCeiling(
    policy,
    mode ?? modeOf(session) ?? "read-only",
    "Without a permissionMode, resuming this session",
  );
  const change = rememberSettings(session, { mode }, policy);
  const home = {
    path: folder,
    machineId: computer.id,
    host: computer.host,
    homeDir: computer.homeDir,
    os: computer.os,
  };
  using _room = await reserveRoom(scope, policy, session);
  using _history = session.history.hold();

  const restartSeq = session.history.knownSeq;
  for (let attempt = 1; !(await startProcess(session, computer, home)); attempt++) {
    if (attempt < START_ATTEMPTS) continue;
    throw new Failure(
      "action_failed",
      "The agent exits as soon as it is resumed: its conversation is gone, or open elsewhere. Close it there, or start a new session.",
    );
  }
  // The new process leaves the old one's details in the metadata.
  const pid = computer.os === "win32" ? undefined : await new Shell(session, computer.os, "/").run(sh`echo $PPID`);
  await session.update({
    title,
    picks: { ...picks, mode: change.picks?.mode ?? picks.mode },
    notes: { ...notes, ...change.notes, restartSeq },
    fields: {
      ...home,
      hostPid: Number(pid) || undefined,
      lifecycleState: "running",
      dangerouslySkipPermissions: false,
    },
  });
  await outwaitFirstRead(session);
}

/** False means that the new process gave up at once. */
async function startProcess(session: Session, computer: Computer, home: Json): Promise<boolean> {
  const { record, history, changes } = session;
  const { stateVersion } = record;
  const { knownSeq } = history;
  const { resumeNotice } = conversationOf(session);
  await askDaemon(session, computer, home);

  const { goodbyes } = session;
  const hasEnded = (): boolean => session.goodbyes > goodbyes;
  const isUp = (): boolean =>
    record.stateVersion > stateVersion &&
    (!resumeNotice || history.entries.some(({ seq, text }) => seq > knownSeq && text.startsWith(resumeNotice)));
  await until([changes], () => isUp() || hasEnded(), { ms: CONNECT_MS });
  if (isUp() && (await session.hearWithin(CONNECT_MS))) return true;
  // There must never be two processes, so a goodbye alone is not proof enough.
  if (hasEnded() && !(await session.hearWithin(GONE_MS))) return false;
  throw new Failure(
    "outcome_unknown",
    "The resumed session has not connected yet. Check get_session before trying again.",
  );
}

async function askDaemon(session: Session, computer: Computer, home: Json): Promise<void> {
  const { raw, picks } = session.metadata;
  const dataKey = session.channel.vault.dataKey();
  const result: Json = await computer
    .call("resume-happy-session", {
      sessionId: session.id,
      permissionMode: session.agent.launchMode,
      model: picks.model === "default" ? undefined : picks.model,
      // For a daemon that has forgotten the session. Stale versions make it merge what is stored, not overwrite it.
      fallback: dataKey && {
        metadata: { ...raw, ...home },
        metadataVersion: 0,
        agentStateVersion: 0,
        seq: session.history.knownSeq,
        encryptionKey: dataKey.toString("base64"),
        encryptionVariant: "dataKey",
      },
    })
    .catch((error) => {
      if (!hasCode(error, "outcome_unknown")) throw error;
      return {};
    });
  const reason = asText(result.error);
  if (reason && !reason.includes("timeout")) {
    throw new Failure("action_failed", "The daemon could not resume the session. Start a new one instead.", { reason });
  }
}
