import * as z from "zod";
import { action, alias, type Context } from "./actions";
import * as field from "./actions-fields";
import { attachCommand } from "./actions-start";
import { cannot } from "./agents";
import { Failure } from "./errors";
import { modeSchema } from "./modes";
import type { Session } from "./session";
import { askingMode, modeOf, refuseSelf } from "./session-rights";
import { rememberSettings, type Settings } from "./session-settings";
import { archive, interrupt, stop } from "./session-stop";
import { describeSession } from "./session-view";
import { until } from "./waiting";

const SWITCH_MS = 15_000;

/** For actions that go by what was said, whatever the session is doing now. */
const withHistory = async (context: Context, sessionId: string | undefined): Promise<Session> =>
  (await context.locate(sessionId)).loaded();

export const interruptSession = action({
  id: "session.interrupt",
  tool: "interrupt_session",
  title: "Interrupt a session",
  description: "Ends the running turn, like Escape. The session stays, and its queued messages run next.",
  keywords: "abort cancel pause",
  effect: "destructive",
  lists: ["default", "minimal"],
  input: () => ({ sessionId: field.sessionId }),
  example: { sessionId: "fix-login" },
  async run({ sessionId }, context) {
    const session = await context.session(sessionId);
    const wasInTerminal = session.agentState.inTerminal;
    const interrupted = await interrupt(session);
    const tookOver = (interrupted && wasInTerminal) || undefined;
    const note =
      interrupted && session.metadata.launchedInBypass && modeOf(session) !== "yolo" ? BACK_IN_BYPASS : undefined;
    return { ...describeSession(await context.scope(), session), interrupted, tookOver, note };
  },
});

const BACK_IN_BYPASS = "It was launched in bypass, and is back there until the next message from this server.";

export const stopSession = action({
  id: "session.stop",
  tool: "stop_session",
  title: "Stop a session",
  description: "Ends a session's process and archives it. Its history stays readable, and it can be resumed.",
  keywords: "kill terminate close end",
  effect: "destructive",
  lists: ["default", "minimal", "happier"],
  does: { "session.archive": true },
  input: () => ({ sessionId: field.sessionId }),
  example: { sessionId: "fix-login" },
  async run({ sessionId }, context) {
    const scope = await context.scope();
    const session = await withHistory(context, sessionId);
    const stopped = await stop(scope, session);
    const note = stopped ? undefined : "It is archived, but its process was not seen to end and may come back.";
    return { ...describeSession(scope, session), stopped, archived: true, note };
  },
});

export const archiveSession = action({
  id: "session.archive",
  title: "Archive a session",
  description: "Puts a stopped or dead session in the app's archive. A running one has to be stopped instead.",
  keywords: "hide",
  effect: "write",
  lists: ["happier"],
  input: () => ({ sessionId: field.sessionId }),
  example: { sessionId: "fix-login" },
  async run({ sessionId }, context) {
    const session = await context.locate(sessionId);
    if (session.life === "alive") await session.probe();
    if (session.life === "alive")
      throw new Failure("session_active", "The session is running. Stop it; that archives it.");
    await archive(session);
    return { sessionId: session.id, archived: true };
  },
});

export const unarchiveSession = action({
  id: "session.unarchive",
  title: "Unarchive a session",
  description: "Clears a session's archive mark. Only session.resume starts its process again.",
  keywords: "unhide restore",
  effect: "write",
  lists: ["happier"],
  input: () => ({ sessionId: field.sessionId }),
  example: { sessionId: "fix-login" },
  async run({ sessionId }, context) {
    const session = await context.locate(sessionId);
    if (session.metadata.archived)
      await session.update({ fields: { lifecycleState: undefined, archivedBy: undefined } });
    const note = session.life === "stopped" ? "The app lists it among the archived until it is resumed." : undefined;
    return { sessionId: session.id, archived: false, note };
  },
});

const titleInput = () => ({ sessionId: field.optionalSessionId, title: field.title });

export const setTitle = action({
  id: "session.title.set",
  title: "Rename a session",
  description: "Sets the title that the app shows. The agent may change it again.",
  keywords: "name label",
  effect: "write",
  lists: ["happier"],
  input: titleInput,
  example: { sessionId: "cmf3", title: "fix-login" },
  aliases: [
    alias("session_title_set", titleInput, (input) => input),
    alias(
      "change_title",
      () => ({ title: field.title }),
      (input) => input,
    ),
  ],
  async run({ sessionId, title }, context) {
    const session = await context.locate(sessionId);
    await session.update({ title });
    return { sessionId: session.id, title };
  },
});

export const setTag = action({
  id: "session.tag.set",
  title: "Tag a session",
  description: "Gives a session a tag, by which it can be named, filtered and handled with others.",
  keywords: "group label",
  effect: "write",
  input: () => ({ sessionId: field.optionalSessionId, tag: field.title }),
  example: { sessionId: "fix-login", tag: "release" },
  async run({ sessionId, tag }, context) {
    const session = await context.locate(sessionId);
    await session.update({ notes: { tag } });
    return { sessionId: session.id, tag };
  },
});

async function choose(session: Session, settings: Settings, { policy }: Context) {
  await session.update(rememberSettings(session, settings, policy));
  return {
    sessionId: session.id,
    applies: "next_message",
    note: "A turn that is running or queued keeps its settings.",
  };
}

export const setPermissionMode = action({
  id: "session.permission_mode.set",
  title: "Set the permission mode",
  description: "Chooses what the agent may do without asking, from the next message on.",
  keywords: "yolo bypass read-only accept edits",
  effect: "write",
  lists: ["happier"],
  does: { "session.mode.set": ({ permissionMode }) => permissionMode === "plan" },
  input: () => ({ sessionId: field.optionalSessionId, permissionMode: modeSchema }),
  example: { sessionId: "fix-login", permissionMode: "acceptEdits" },
  async run({ sessionId, permissionMode }, context) {
    return {
      ...(await choose(await context.locate(sessionId), { mode: permissionMode }, context)),
      permissionMode,
    };
  },
});

export const setPlanMode = action({
  id: "session.mode.set",
  title: "Turn plan mode on or off",
  description: "With plan, the agent changes nothing unasked, from the next message on. default leaves plan mode.",
  effect: "write",
  lists: ["happier"],
  does: { "session.permission_mode.set": true },
  input: () => ({ sessionId: field.optionalSessionId, modeId: z.enum(["plan", "default"]) }),
  example: { sessionId: "fix-login", modeId: "plan" },
  async run({ sessionId, modeId }, context) {
    const session = await withHistory(context, sessionId);
    const inPlanMode = session.metadata.picks.mode === session.agent.modes.plan?.pick || modeOf(session) === "plan";
    const mode = modeId === "plan" ? "plan" : inPlanMode ? askingMode(context.policy) : undefined;
    return { ...(await choose(session, { mode }, context)), modeId };
  },
});

export const setModel = action({
  id: "session.model.set",
  title: "Set the model",
  description: "Chooses the model or the reasoning effort, from the next message on. `default` resets either.",
  keywords: "switch opus sonnet gpt thinking",
  effect: "write",
  lists: ["happier"],
  input: () => ({ sessionId: field.optionalSessionId, modelId: field.optionalName, effort: field.optionalName }),
  example: { sessionId: "fix-login", modelId: "opus" },
  async run({ sessionId, modelId, effort }, context) {
    if (!modelId && !effort) throw new Failure("invalid_arguments", "Give modelId or effort.");
    return {
      ...(await choose(await context.locate(sessionId), { model: modelId, effort }, context)),
      modelId,
      effort,
    };
  },
});

export const attach = action({
  id: "session.attach",
  title: "Attach from a terminal",
  description: "Gives the command that attaches to a session which start_session put in tmux. Run it on that computer.",
  effect: "read",
  input: () => ({ sessionId: field.optionalSessionId }),
  example: { sessionId: "fix-login" },
  async run({ sessionId }, context) {
    const session = await context.session(sessionId);
    const { tmux } = session.metadata.notes;
    if (!tmux || !/^[\w-]+$/.test(tmux)) {
      throw new Failure(
        "unsupported",
        "The session is not in tmux. Stop it and run `happy resume` with its id on its computer.",
      );
    }
    return { ...describeSession(await context.scope(), session), attachCommand: attachCommand(tmux) };
  },
});

export const setControl = action({
  id: "session.control.set",
  title: "Switch between terminal and remote control",
  description:
    "Hands a Claude session to its terminal, or takes it back. Refuses while it works, unless takeOver is set.",
  keywords: "local tui",
  effect: "write",
  does: { "session.interrupt": ({ takeOver }) => takeOver },
  input: () => ({ sessionId: field.sessionId, to: z.enum(["terminal", "remote"]), takeOver: field.flag }),
  example: { sessionId: "fix-login", to: "terminal" },
  async run({ sessionId, to, takeOver }, context) {
    const session = await context.session(sessionId);
    const { notes, raw } = session.metadata;
    refuseSelf(session, "switch its own control");
    if (!session.agent.switchesControl) throw cannot(session.agent, "switch between its terminal and remote control");
    const arrived = (): boolean => session.agentState.inTerminal === (to === "terminal");
    // The call toggles, whatever it is told.
    await session.outbox.add(async () => {
      await session.requireAlive();
      if (arrived()) return;
      if (raw.startedBy === "daemon" && !notes.tmux)
        throw new Failure("unsupported", "The session has no terminal. Start one with tmux.");
      if (session.state.status !== "idle" && !takeOver) {
        throw new Failure("session_active", "Switching would kill the work in hand. Wait for it, or pass takeOver.");
      }
      await session.call("switch", { to: to === "terminal" ? "local" : to });
      if (await until([session.changes], arrived, { ms: SWITCH_MS })) return;
      throw new Failure("outcome_unknown", "The session has not been seen to switch. Check get_session.");
    });
    return { ...describeSession(await context.scope(), session), controlledBy: to };
  },
});
