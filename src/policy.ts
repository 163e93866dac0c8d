import type { Action, Context } from "./actions";
import { actionWithId, CATALOG, type Tool, toolNamed, toolsFor } from "./catalog";
import type { Config, ToolList } from "./config";
import type { Policy, Surface } from "./config-file";
import { Failure } from "./errors";
import type { Json } from "./json";
import { suggest } from "./text";

/** Finding out where a call comes from has a cost, so it is asked only if the policy cares. */
type SurfaceOf = () => Surface;

export const canBeApproved = ({ id, forwards }: Action): boolean => !forwards && !/^(approval|auth)\./.test(id);

/** A mistyped id would leave an action unrestricted without a word. */
export function checkPolicy({ policy, configPath }: Config): void {
  const invalid = (problem: string): Failure => new Failure("invalid_config", `${configPath}: ${problem}`);
  for (const [id, { approvalRequiredSurfaces }] of Object.entries(policy.actions)) {
    const action = actionWithId(id);
    if (!action) {
      const ids = CATALOG.map((known) => known.id);
      throw invalid(`actions has no action "${id}".${suggest(toolNamed(id)?.action.id ?? id, ids)}`);
    }
    if (approvalRequiredSurfaces?.length && !canBeApproved(action)) {
      throw invalid(`${id} cannot need approval itself. Disable it, or require approval for other actions.`);
    }
  }
}

/** The ids of an action and of those whose work it always does. */
function alwaysDone(id: string, found = new Set<string>()): Set<string> {
  found.add(id);
  for (const [other, when] of Object.entries(actionWithId(id)?.does ?? {})) {
    if (when === true && !found.has(other)) alwaysDone(other, found);
  }
  return found;
}

function isDisabled(policy: Policy, id: string, surface: SurfaceOf): boolean {
  const settings = policy.actions[id];
  return settings?.enabled === false || (settings?.disabledSurfaces?.includes(surface()) ?? false);
}

const isGated = (policy: Policy, id: string, surface: SurfaceOf): boolean =>
  policy.actions[id]?.approvalRequiredSurfaces?.includes(surface()) ?? false;

export const changesThings = (action: Action): boolean => action.effect !== "read" && !action.forwards;

export function availableActions(policy: Policy, surface: SurfaceOf): Action[] {
  const isEnabled = (action: Action): boolean =>
    ![...alwaysDone(action.id)].some((id) => isDisabled(policy, id, surface));
  return CATALOG.filter((action) => !(policy.readOnly && changesThings(action)) && isEnabled(action));
}

export function alwaysNeedsApproval(policy: Policy, action: Action, surface: SurfaceOf): boolean {
  return [...alwaysDone(action.id)].some((id) => isGated(policy, id, surface));
}

export function exposureOf(
  policy: Policy,
  action: Action,
  surface: SurfaceOf,
): "direct" | "discoverable-only" | undefined {
  return policy.actions[action.id]?.toolExposureModes?.[surface()];
}

export function listedTools(policy: Policy, list: ToolList, surface: SurfaceOf): Tool[] {
  const isListed = (action: Action): boolean => {
    const exposure = exposureOf(policy, action, surface);
    return exposure ? exposure === "direct" : list === "all" || (action.lists?.includes(list) ?? false);
  };
  return availableActions(policy, surface)
    .filter(isListed)
    .flatMap((action) => toolsFor(action, list));
}

export function refuseIfReadOnly(policy: Policy, action: Action): void {
  if (policy.readOnly && changesThings(action)) {
    throw new Failure("action_disabled", `${action.id} changes things, and the user has made this server read-only.`);
  }
}

/** Throws if the policy forbids the call. Otherwise says whether it needs approval. */
export async function checkCall(action: Action, input: Json, context: Context): Promise<boolean> {
  const { policy, surface } = context;
  refuseIfReadOnly(policy, action);
  const done = alwaysDone(action.id);
  for (const [id, when] of Object.entries(action.does ?? {})) {
    const matters = when !== true && [...alwaysDone(id)].some((each) => policy.actions[each]);
    if (matters && (await when(input, context))) alwaysDone(id, done);
  }
  const disabled = [...done].find((id) => isDisabled(policy, id, surface));
  if (disabled) {
    const because = disabled === action.id ? "" : `, because it would do the work of ${disabled}`;
    throw new Failure("action_disabled", `The user's policy disables ${action.id}${because}.`);
  }
  return [...done].some((id) => isGated(policy, id, surface));
}
