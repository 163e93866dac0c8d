import { type Agent, cannot, modeGrantedBy, modeSpelled } from "./agents";
import type { Policy } from "./config-file";
import { Failure } from "./errors";
import type { Json } from "./json";
import { isLooser, loosest, type Mode } from "./modes";
import type { Session } from "./session";
import type { MetadataChange } from "./session-metadata";
import { askingMode, chooseMode, modeOf, refuseSelf, requireGrantable, requireUnderCeiling } from "./session-rights";

// An agent takes its mode and model only from a message, and the phone copies them from the session's metadata
// into each of its own. So a choice goes into both, and every later message of ours carries it.

export interface Settings {
  mode?: Mode;
  /** `default` resets it. */
  model?: string;
  effort?: string;
  allowedTools?: string[];
  disallowedTools?: string[];
}

export function checkModel(agent: Agent, { model, effort }: Settings): void {
  if (model && !agent.models) throw cannot(agent, "be given a model");
  // The daemon puts it on the agent's command line.
  if (model?.startsWith("-")) throw new Failure("invalid_arguments", "A model's name cannot begin with a dash.");
  if (effort && !agent.efforts) throw cannot(agent, "be given an effort");
  if (effort && effort !== "default" && !agent.efforts?.includes(effort)) {
    throw new Failure("invalid_arguments", `effort must be one of: ${agent.efforts?.join(", ")}.`);
  }
}

function lastSent({ history }: Session, field: string): unknown {
  return history.entries.findLast(({ settings }) => settings?.[field] !== undefined)?.settings?.[field];
}

/** The mode that a copy of the session, or its next process, should have. In doubt, none. */
export function modeToKeep(session: Session): Mode | undefined {
  const { picks, launchedInBypass } = session.metadata;
  const chosen = picks.mode ?? lastSent(session, "permissionMode");
  return chosen === undefined && launchedInBypass ? "yolo" : modeSpelled(session.agent, chosen);
}

/** Checks new settings, and gives the metadata that makes them last. */
export function rememberSettings(session: Session, settings: Settings, policy: Policy): MetadataChange {
  const { agent, metadata } = session;
  const { mode, model, effort, allowedTools, disallowedTools } = settings;
  checkModel(agent, settings);
  if ((allowedTools?.length || disallowedTools?.length) && !agent.grantFor) throw cannot(agent, "take tool lists");
  if (allowedTools?.length) requireGrantable(session, policy, loosest(allowedTools.map(modeGrantedBy)), "allowedTools");
  if (disallowedTools) refuseSelf(session, "change its own forbidden tools");
  const spelling = mode && chooseMode(session, policy, mode);
  // Once a mode has forbidden tools, every later message has to say which are forbidden, even if none.
  const ownList = disallowedTools ?? metadata.notes.disallowedTools ?? (spelling?.forbiddenTools && []);
  const modelChosen = (model !== undefined && model !== "default") || undefined;
  return { picks: { mode: spelling?.pick, model, effort }, notes: { disallowedTools: ownList, modelChosen } };
}

/** The `meta` of a message, and the change to the session's metadata that goes with it. */
export function planMessage(
  session: Session,
  asked: Settings,
  policy: Policy,
  once: boolean,
): { meta: Json; change: MetadataChange } {
  const { agent, metadata } = session;
  const { version } = metadata;
  const current = modeOf(session);
  // Under a ceiling, a session whose mode nobody knows is given one.
  const mode = asked.mode ?? (policy.maxPermissionMode && !current ? askingMode(policy) : undefined);
  if (!mode && current) requireUnderCeiling(policy, current, "Without a permissionMode, a message to this session");
  const change = rememberSettings(session, { ...asked, mode }, policy);

  const pick = change.picks?.mode ?? metadata.picks.mode;
  const level = modeSpelled(agent, pick);
  const spelling = level && agent.modes[level];
  // An older Happy drops a whole message whose mode it does not know.
  const isCarried = (name: string | undefined): boolean =>
    modeSpelled(agent, name) !== undefined || (name === "auto" && Bun.semver.satisfies(version, ">=1.2.5"));
  const ownList = change.notes?.disallowedTools ?? metadata.notes.disallowedTools;
  const forbidden = [...(ownList ?? []), ...(spelling?.forbiddenTools ?? [])];
  const [model, effort] = [asked.model ?? metadata.picks.model, asked.effort ?? metadata.picks.effort];
  const usualModel = metadata.notes.modelChosen && agent.usualModel?.(version);
  const dropsGrants = mode && agent.grantFor && isLooser("default", mode);
  const meta = {
    permissionMode: spelling?.sent ?? (isCarried(pick) ? pick : undefined),
    model: agent.models && (model === "default" ? (usualModel ?? null) : model),
    effort: agent.efforts && (effort === "default" ? null : effort),
    allowedTools: asked.allowedTools ?? (dropsGrants ? null : undefined),
    disallowedTools: forbidden.length > 0 ? forbidden : ownList && null,
  };
  if (!once) return { meta, change };

  // An override sticks until a later message undoes it, so pin down what that message goes back to.
  const picks = {
    mode:
      mode &&
      (isCarried(metadata.picks.mode) ? metadata.picks.mode : agent.modes[modeToKeep(session) ?? "default"]?.pick),
    model: asked.model && (metadata.picks.model ?? String(lastSent(session, "model") ?? "default")),
    effort: asked.effort && (metadata.picks.effort ?? "default"),
  };
  return { meta, change: { ...change, picks } };
}
