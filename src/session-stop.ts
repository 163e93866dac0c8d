import { Failure, hasCode } from "./errors";
import { Shell, sh } from "./remote-shell";
import type { Scope } from "./scope";
import type { Session } from "./session";
import { abortNoticedAfter, outwaitConversationId } from "./session-quirks";
import { refuseSelf } from "./session-rights";
import { until } from "./waiting";

const PICK_UP_MS = 2_000;
const END_MS = 10_000;

/** Ends the running turn. Queued messages run next. False means that there was nothing to interrupt. */
export async function interrupt(session: Session): Promise<boolean> {
  refuseSelf(session, "interrupt itself, which would reset its mode");
  await session.requireAlive();
  // An abort that overtakes the message interrupts nothing, and one on an idle session only resets its mode.
  const begun = (): boolean =>
    !session.state.settling && (session.state.started.length > 0 || session.state.queued.length === 0);
  await until([session.changes], begun, { ms: PICK_UP_MS });
  if (session.state.status === "idle") return false;

  using _ = session.history.hold();
  const before = session.state.turns.at(-1)?.last.seq;
  session.onInterrupt();
  const { knownSeq } = session.history;
  const willAnnounce = session.agent.looseTurns && !session.agentState.inTerminal;
  await session.call("abort");
  const ended = (): boolean => {
    const { turns, status } = session.state;
    // Claude's notice comes last of all, and must not be taken for the end of the next message's turn.
    const noticeDue = willAnnounce && !abortNoticedAfter(session, knownSeq);
    return !noticeDue && status !== "waiting_permission" && (turns.at(-1)?.last.seq !== before || status !== "active");
  };
  if (await until([session.changes], ended, { ms: END_MS })) return true;
  throw new Failure(
    "outcome_unknown",
    "The agent took the interrupt but has not been seen to stop. Check get_session.",
  );
}

/** Ends the session's process and archives it. False means that the process could not be seen to end. */
export async function stop(scope: Scope, session: Session): Promise<boolean> {
  const { changes } = session;
  const wasAlive = session.life === "alive";
  if (wasAlive) {
    await outwaitConversationId(session);
    await session.call("killSession").catch((error) => {
      if (!hasCode(error, "session_offline", "session_stopped", "outcome_unknown")) throw error;
    });
    await until([changes], () => session.life !== "alive", { ms: END_MS });
  }
  // The relay also marks a session stopped when it has merely been silent for ten minutes.
  const saidGoodbye = session.life === "stopped" && (wasAlive || session.metadata.archived);
  const computer = scope.computerOf(session);
  if (!saidGoodbye && (await computer?.isOnline())) await computer?.call("stop-session", { sessionId: session.id });
  const exited = (await awaitExit(scope, session)) ?? saidGoodbye;
  if (session.life === "alive" && !exited) {
    throw new Failure("outcome_unknown", "The session was told to stop, but is still running. Try again.");
  }
  await archive(session);
  return exited;
}

export async function archive(session: Session): Promise<void> {
  const fields = { lifecycleState: "archived", lifecycleStateSince: Date.now() };
  await Promise.all([
    session.metadata.archived || session.update({ fields }),
    session.life === "stopped" || session.channel.markInactive(),
  ]);
  session.onEnd();
}

/** Whether the session's process is gone within five seconds. Undefined if its computer cannot be asked. */
export async function awaitExit(scope: Scope, session: Session): Promise<boolean | undefined> {
  const { pid, os } = session.metadata;
  const computer = scope.computerOf(session);
  if (!pid || os === "win32" || !computer || !(await computer.isOnline())) return undefined;
  // The id may have gone to another program since. A process that is exiting has no command line, or one such as
  // "<defunct>", but until it is collected the daemon takes it for running, and reports a resume that it never began.
  const waiting = new Shell(computer, os, "/").run(sh`
    named() { { tr '\0' ' ' </proc/${pid}/cmdline || ps -ww -p ${pid} -o command=; } 2>/dev/null | grep -q "$1"; }
    runs() { named 'happy.*\.mjs'; }
    exiting() { kill -0 ${pid} 2>/dev/null && ! named '^[^(<]'; }
    tries=0
    while { runs || exiting; } && [ $tries -lt 200 ]; do sleep 0.02; tries=$((tries + 1)); done
    runs || echo gone`);
  return waiting.then(Boolean, () => undefined);
}
