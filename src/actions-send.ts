import { realpath } from "node:fs/promises";
import { homedir, hostname } from "node:os";
import { basename } from "node:path";
import * as z from "zod";
import { action, alias, type Context } from "./actions";
import * as field from "./actions-fields";
import { Failure } from "./errors";
import { localPath } from "./files";
import { imageType, SIGNATURE_BYTES } from "./image-type";
import { LIMITS } from "./limits";
import { Checkpoints } from "./remote-checkpoints";
import { Shell } from "./remote-shell";
import type { Scope } from "./scope";
import { allowsComputer, allowsPath } from "./scope-places";
import type { Session } from "./session";
import { resume } from "./session-resume";
import { refuseSelf } from "./session-rights";
import { alreadySent, awaitTurn, checkMessage, deliveryOf, type Image, send, turnCausedBy } from "./session-send";
import { interrupt } from "./session-stop";
import { describeSession } from "./session-view";
import { markOf, writeCursor } from "./session-watch";
import { clip } from "./text";
import { type Patience, until } from "./waiting";

const PICK_UP_MS = 5_000;

export const sendMessage = action({
  id: "session.message.send",
  tool: "send_message",
  title: "Send a message",
  description:
    "Sends a message to a session. A busy one queues it; `delivery` says which. With wait, returns the reply to this very message.",
  keywords: "prompt tell ask instruct image attach",
  effect: "write",
  lists: ["default", "minimal", "happier"],
  does: {
    "session.permission_mode.set": ({ meta }) => meta?.permissionMode ?? meta?.allowedTools ?? meta?.disallowedTools,
    "session.mode.set": ({ meta }) => meta?.permissionMode === "plan",
    "session.model.set": ({ meta }) => meta?.model ?? meta?.effort,
    "session.interrupt": (input) => input.interrupt || input.takeOver,
    "session.resume": (input) => input.resume,
    "session.checkpoint.create": (input) => input.checkpoint,
  },
  input: () => ({
    sessionId: field.optionalSessionId,
    message: field.message,
    wait: field.wait,
    timeoutSeconds: field.timeoutSeconds,
    meta: z
      .strictObject({
        permissionMode: field.mode,
        allowedTools: field.names,
        disallowedTools: field.names,
        model: field.optionalName,
        effort: field.optionalName,
        once: field.flag.describe("Mode, model and effort hold for this message only"),
      })
      .optional(),
    interrupt: field.flag.describe("End the running turn first"),
    takeOver: field.flag.describe("Even if it is working in someone's terminal, which kills that work"),
    resume: field.flag.describe("Resume it if it has stopped"),
    checkpoint: field.flag.describe("Snapshot its files first"),
    images: z.array(field.name).max(LIMITS.imagesPerMessage).optional().describe("Local file paths"),
    idempotencyKey: field.idempotencyKey,
  }),
  example: { sessionId: "fix-login", message: "Run the tests and fix what fails.", wait: true },
  aliases: [
    alias(
      "session_message_send",
      () => ({
        sessionId: field.optionalSessionId,
        message: field.message,
        wait: field.wait,
        timeoutSeconds: field.timeoutSeconds,
        permissionModeOverride: field.mode,
        modelOverride: field.name.nullish().describe("null means the agent's default"),
      }),
      ({ permissionModeOverride: permissionMode, modelOverride, ...rest }) => ({
        ...rest,
        meta: { permissionMode, model: modelOverride === null ? "default" : modelOverride, once: true },
      }),
    ),
  ],
  pin: async ({ images }) => ({ images: images?.map(localPath) }),
  async run(input, context) {
    const patience = input.wait ? context.patience(input.timeoutSeconds) : undefined;
    const { policy } = context;
    const scope = await context.scope();
    const session = await context.session(input.sessionId);
    if (input.wait) refuseSelf(session, "wait for its own reply");
    // A repeat must not interrupt the very turn that the first call began.
    const earlier = alreadySent(session, input.idempotencyKey);
    if (earlier) return reportOn(context, session, earlier, patience);

    const { permissionMode: mode, ...settings } = input.meta ?? {};
    const images = await Promise.all((input.images ?? []).map((path) => readImage(scope, path)));
    const message = {
      ...settings,
      mode,
      images,
      text: input.message,
      key: input.idempotencyKey,
      takeOver: input.takeOver,
    };
    checkMessage(session, message, policy);

    const resumed = input.resume && (await resume(scope, session, policy, settings.once ? undefined : mode));
    const interrupted = input.interrupt && (await interrupt(session));
    const checkpoints = input.checkpoint && new Checkpoints(await Shell.inFolderOf(scope, session), session.id);
    const checkpointId = checkpoints ? await checkpoints.create(`before: ${clip(input.message, 80)}`) : undefined;
    const { seq, tookOver } = await send(session, message, policy);
    if (interrupted && !patience) await awaitPickUp(session, seq);
    const done = { tookOver, resumed: resumed || undefined, interrupted: interrupted || undefined, checkpointId };
    return { ...(await reportOn(context, session, seq, patience)), ...done };
  },
});

export async function awaitPickUp(session: Session, seq: number): Promise<void> {
  await until([session.changes], () => deliveryOf(session, seq) !== "sent", { ms: PICK_UP_MS });
}

/** What came of a message: its turn if the caller waits, and a cursor from which watch_session carries on. */
export async function reportOn(context: Context, session: Session, seq: number, patience: Patience | undefined) {
  const scope = await context.scope();
  using _ = session.history.hold();
  const timedOut = patience && !(await awaitTurn(session, seq, patience));
  const turn = patience && turnCausedBy(session, seq);
  const earlier = session.state.turns.findLast(({ prompts, first }) => (prompts.at(-1) ?? first).seq < seq);
  const mark = { ...markOf(session), seq: (turn ?? earlier)?.last.seq ?? 0 };
  return {
    ...describeSession(scope, session, turn),
    delivery: turn ? undefined : deliveryOf(session, seq),
    timedOut: timedOut || undefined,
    cursor: writeCursor({ newestCreatedAt: scope.newestCreatedAt, marks: new Map([[session.id, mark]]) }),
  };
}

/** A local file may be sent only if a session could be started where it really lies. */
async function readImage(scope: Scope, path: string): Promise<Image> {
  const real = await realpath(localPath(path)).catch(() => undefined);
  const here = { os: process.platform, homeDir: homedir() };
  if (!allowsComputer(scope.rules, [hostname()]) || !allowsPath(scope.rules, real ?? path, here))
    throw scope.outside("file");
  if (!real || !(await Bun.file(real).stat()).isFile())
    throw new Failure("not_found", "There is no such image file.", { path });
  if (Bun.file(real).size > LIMITS.imageBytes)
    throw new Failure("limit_exceeded", "An image can be 10 MB at most.", { path });
  const file = Bun.file(real);
  const mimeType = imageType(Buffer.from(await file.slice(0, SIGNATURE_BYTES).arrayBuffer()));
  if (!mimeType) throw new Failure("invalid_arguments", "Agents take only PNG, JPEG, GIF and WebP images.", { path });
  return { name: basename(real), mimeType, file };
}
