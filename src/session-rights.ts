import { cannot, type ModeSpelling, spellMode } from "./agents";
import type { Policy } from "./config-file";
import { Failure } from "./errors";
import { asText } from "./json";
import { isLooser, levelOf, type Mode, modeSchema } from "./modes";
import type { Session } from "./session";
import { isSelf } from "./session-self";

/** The mode that the session's next message would run in, as far as anyone can tell from outside. */
export function modeOf({ metadata, history, agent }: Session): Mode | undefined {
  if (metadata.sandboxed) return "yolo";
  if (metadata.picks.mode) return levelOf(metadata.picks.mode);
  // An abort may have taken it back to its launch mode since any message.
  if (metadata.launchedInBypass) return "yolo";
  const sent = asText(history.entries.findLast(({ settings }) => settings?.permissionMode)?.settings?.permissionMode);
  return sent === undefined ? undefined : sent === agent.modes.default?.sent ? "default" : levelOf(sent);
}

export function requireUnderCeiling({ maxPermissionMode: ceiling }: Policy, mode: Mode, what = "That"): void {
  if (!ceiling || !isLooser(mode, ceiling)) return;
  throw new Failure(
    "permission_denied",
    `${what} amounts to ${mode} mode, and the user's policy allows ${ceiling} at most.`,
  );
}

/** The mode for work that nobody chose one for. */
export const askingMode = ({ maxPermissionMode: ceiling }: Policy): Mode =>
  ceiling && isLooser("default", ceiling) ? ceiling : "default";

/** Checks that the caller may allow the session tools that amount to this mode. */
export function requireGrantable(session: Session, policy: Policy, mode: Mode, what?: string): void {
  requireUnderCeiling(policy, mode, what);
  refuseSelf(session, "allow itself tools");
}

/** Checks that the session may and can be put into a mode, and says how. */
export function chooseMode(session: Session, policy: Policy, mode: Mode): ModeSpelling {
  requireUnderCeiling(policy, mode);
  // Where `modeOf` assumes the loosest, as for `auto`, an agent's own mode has to be assumed strict.
  const held = modeSchema.safeParse(session.metadata.picks.mode).data ?? "plan";
  if (isLooser(mode, held)) refuseSelf(session, "loosen its own mode");
  if (session.metadata.sandboxed && mode !== "yolo") throw cannot(session.agent, "ask while Happy's own sandbox is on");
  return spellMode(session.agent, mode);
}

export function refuseSelf(session: Session, what: string): void {
  if (isSelf(session)) throw new Failure("permission_denied", `An agent cannot ${what}. Ask the user.`);
}
