import type * as z from "zod";
import { type Action, action, type Context } from "./actions";
import { interruptSession, stopSession } from "./actions-control";
import * as field from "./actions-fields";
import { sendMessage } from "./actions-send";
import { Failure } from "./errors";
import type { Json } from "./json";
import type { Session } from "./session";
import { isSelf } from "./session-self";

const selection = () => ({
  sessionIds: field.names,
  tag: field.optionalName,
  filter: field.filter.describe("{} is every session"),
  confirm: field.flag.describe("Without it, only a preview is given"),
});

type Selection = z.output<z.ZodObject<ReturnType<typeof selection>>>;

/** The caller's own session is never among them. */
async function select({ sessionIds, tag, filter }: Selection, context: Context): Promise<Session[]> {
  if (!sessionIds && !tag && !filter) throw new Failure("invalid_arguments", "Give sessionIds, a tag or a filter.");
  const scope = await context.scope();
  const wanted = { ...filter, tag: tag ?? filter?.tag };
  const pool = sessionIds
    ? await Promise.all(sessionIds.map((id) => context.session(id)))
    : (await field.running(scope, wanted)).sessions;
  return [...new Set(pool)].filter((session) => !isSelf(session) && field.matches(scope, session, wanted));
}

async function pin(input: Selection, context: Context): Promise<Json> {
  return { sessionIds: (await select(input, context)).map(({ id }) => id) };
}

/** Runs an action on each selected session. One failure does not hold up the rest. */
async function forEach(input: Selection, context: Context, each: Action, more: Json = {}) {
  const sessions = (await select(input, context)).map(async (session) => {
    const named = { sessionId: session.id, title: session.metadata.title };
    if (!input.confirm)
      return { ...named, status: session.state.status, silentSeconds: Math.round(session.quietMs / 1000) };
    try {
      const { status, delivery, interrupted, stopped } = (await context.run(each, {
        sessionId: session.id,
        ...more,
      })) as Json;
      return { ...named, ok: true, status, delivery, interrupted, stopped };
    } catch (error) {
      return { ...named, ok: false, ...Failure.from(error).toJSON() };
    }
  });
  return { preview: !input.confirm || undefined, sessions: await Promise.all(sessions) };
}

export const sendToMany = action({
  id: "sessions.send",
  title: "Send to many sessions",
  description: "Sends one message to every session that has a tag or fits a filter, with a result for each.",
  keywords: "broadcast all bulk everyone workers",
  effect: "write",
  does: { "session.message.send": true, "session.interrupt": ({ interrupt }) => interrupt },
  input: () => ({
    ...selection(),
    message: field.message,
    interrupt: field.flag,
    idempotencyKey: field.idempotencyKey,
  }),
  example: { tag: "refactor", message: "Rebase on main.", confirm: true },
  pin,
  run: ({ message, interrupt, idempotencyKey, ...input }, context) =>
    forEach(input, context, sendMessage, { message, interrupt, idempotencyKey }),
});

export const interruptMany = action({
  id: "sessions.interrupt",
  title: "Interrupt many sessions",
  description: "Interrupts every session that has a tag or fits a filter, with a result for each.",
  keywords: "all bulk abort workers",
  effect: "destructive",
  does: { "session.interrupt": true },
  input: selection,
  example: { tag: "refactor", confirm: true },
  pin,
  run: (input, context) => forEach(input, context, interruptSession),
});

export const stopMany = action({
  id: "sessions.stop",
  title: "Stop many sessions",
  description: "Stops every session that has a tag, fits a filter or has been idle for long, with a result for each.",
  keywords: "all bulk kill clean up forgotten old workers",
  effect: "destructive",
  does: { "session.stop": true },
  input: selection,
  example: { filter: { idleSeconds: 3600 } },
  pin,
  run: (input, context) => forEach(input, context, stopSession),
});
