import * as z from "zod";
import { action } from "./actions";
import * as field from "./actions-fields";
import { Failure } from "./errors";
import { isoTime } from "./json";
import type { Session } from "./session";
import { fork, type RewindPoint, rewindPoints } from "./session-fork";
import { handOff } from "./session-handoff";
import { conversationOf, resume } from "./session-resume";
import { describeSession } from "./session-view";
import { clip } from "./text";

export const resumeSession = action({
  id: "session.resume",
  title: "Resume a session",
  description:
    "Starts a stopped or crashed Claude or Codex session again, with the same id, history, title, mode and model.",
  keywords: "restart revive continue reopen",
  effect: "write",
  does: {
    "session.spawn_new": true,
    "session.unarchive": true,
    "session.permission_mode.set": (input) => input.permissionMode,
  },
  input: () => ({ sessionId: field.sessionId, permissionMode: field.mode }),
  example: { sessionId: "fix-login" },
  async run({ sessionId, permissionMode }, context) {
    const scope = await context.scope();
    const session = await context.session(sessionId);
    const resumed = await resume(scope, session, context.policy, permissionMode);
    return {
      ...describeSession(scope, session),
      resumed,
      note: resumed ? undefined : "It was running; nothing was changed.",
    };
  },
});

const forkInput = () => ({
  sessionId: field.optionalSessionId,
  title: field.title.optional(),
  permissionMode: field.mode,
});

export const forkSession = action({
  id: "session.fork",
  title: "Fork a session",
  description: "Starts a new session from a copy of a conversation, in the same folder, and returns it.",
  keywords: "duplicate clone branch",
  effect: "write",
  does: { "session.spawn_new": true, "session.permission_mode.set": (input) => input.permissionMode },
  input: forkInput,
  example: { sessionId: "fix-login" },
  async run({ sessionId, title, permissionMode }, context) {
    const scope = await context.scope();
    const parent = await context.session(sessionId);
    const session = await fork(scope, parent, { title, mode: permissionMode }, context.policy);
    return { ...describeSession(scope, session), parentSessionId: parent.id };
  },
});

export const listRollbackPoints = action({
  id: "session.rollback.points.list",
  title: "List earlier prompts",
  description: "Lists the prompts of a conversation to which session.rollback can go back, oldest first.",
  effect: "read",
  does: { "session.history.get": true },
  input: () => ({ sessionId: field.optionalSessionId, limit: field.limit(30, 500).describe("The newest this many") }),
  example: { sessionId: "fix-login" },
  async run({ sessionId, limit }, context) {
    const session = await context.locate(sessionId);
    const all = await rewindPoints(await context.scope(), session);
    const points = all
      .slice(-limit)
      .map(({ id, text, time }) => ({ pointId: id, text: clip(text, 200), at: isoTime(time) }));
    return { sessionId: session.id, points, total: all.length };
  },
});

export const rollBackSession = action({
  id: "session.rollback",
  title: "Roll a conversation back",
  description:
    "Forks a session as it was at an earlier prompt, leaving out all later ones; by default only the last. Files are not rolled back.",
  keywords: "undo go back retry",
  effect: "write",
  does: { "session.fork": true, "session.permission_mode.set": (input) => input.permissionMode },
  input: () => ({
    ...forkInput(),
    pointId: field.optionalName.describe("The last prompt to keep, from session.rollback.points.list"),
    target: z
      .strictObject({ type: z.enum(["latest_turn", "before_user_message"]), userMessageSeq: z.int().min(1).optional() })
      .optional()
      .describe("Instead of pointId: the first prompt to leave out"),
  }),
  example: { sessionId: "fix-login" },
  async run({ sessionId, title, permissionMode, pointId, target }, context) {
    const scope = await context.scope();
    const parent = await context.session(sessionId);
    const points = await rewindPoints(scope, parent);
    const dropFrom =
      target?.type === "before_user_message"
        ? await indexOfMessage(parent, points, target.userMessageSeq)
        : points.length - 1;
    const point = pointId ? points.find(({ id }) => id === pointId) : points[dropFrom - 1];
    if (!point) throw new Failure("not_found", "There is no such earlier prompt. See session.rollback.points.list.");
    const session = await fork(scope, parent, { title, mode: permissionMode, pointId: point.id }, context.policy);
    const kept = { lastPrompt: clip(point.text, 200), keptItsReply: conversationOf(parent).cutKeepsReply };
    return { ...describeSession(scope, session), parentSessionId: parent.id, ...kept };
  },
});

/** The agent's record has no seqs, so a message is found by its text. */
async function indexOfMessage(session: Session, points: RewindPoint[], seq: number | undefined): Promise<number> {
  if (!seq) throw new Failure("invalid_arguments", "before_user_message needs userMessageSeq.");
  const prompt = (await session.history.entriesAt(seq)).find(({ kind }) => kind === "prompt");
  const [match, twin] = points.filter(({ text }) => text.trim() === prompt?.text.trim());
  if (twin) throw new Failure("conflict", "Several prompts have that message's text. Give pointId instead.");
  return match ? points.indexOf(match) : -1;
}

export const handOffSession = action({
  id: "session.handoff",
  title: "Move a session to another computer",
  description:
    "Moves an idle or stopped Claude or Codex session to another computer, with the same id and history. If that fails, it stays where it was.",
  keywords: "hand off transfer migrate machine",
  effect: "destructive",
  does: { "session.stop": true, "session.resume": true },
  input: () => ({
    sessionId: field.optionalSessionId,
    targetMachineId: field.name.describe("Id, hostname or name"),
    projectPath: field.optionalName.describe(
      "Its folder there; by default the one that it had there, or the same path",
    ),
    carryChanges: field.flag.describe("Bring uncommitted changes; the target must be clean and at the same commit"),
    workspaceTransfer: z.object({ enabled: field.flag }).optional().describe("Happier's name for carryChanges"),
    targetSessionStorageMode: z.enum(["direct", "persisted"]).optional().describe("Has no effect"),
  }),
  example: { sessionId: "fix-login", targetMachineId: "desktop", projectPath: "~/app" },
  async pin({ targetMachineId }, context) {
    return { targetMachineId: (await (await context.scope()).computer(targetMachineId)).id };
  },
  async run({ sessionId, targetMachineId, projectPath, ...input }, context) {
    const carryChanges = input.carryChanges ?? input.workspaceTransfer?.enabled ?? false;
    const scope = await context.scope();
    const session = await context.session(sessionId);
    const computer = await scope.computer(targetMachineId);
    const { path, notes } = session.metadata;
    const folder = scope.folder(computer, projectPath ?? notes.formerHomes?.[computer.id]?.path ?? path);
    await handOff(scope, session, { computer, folder, carryChanges }, context.policy);
    return { ...describeSession(scope, session), carriedChanges: carryChanges };
  },
});
