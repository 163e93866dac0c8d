import * as z from "zod";
import { STARTABLE_AGENTS } from "./agents";
import { LIMITS } from "./limits";
import { modeSchema } from "./modes";
import type { Scope } from "./scope";
import { isWithin, sameHost } from "./scope-places";
import type { Session } from "./session";
import { STATUSES } from "./session-state";

// Input fields that several actions share.

export const text = z.string().optional();
export const flag = z.boolean().optional();
export const name = z.string().trim().min(1).max(1_000);
export const optionalName = name.optional();
export const names = z.array(name).max(LIMITS.sessionsPerWatch).optional();

export const sessionId = name.describe("Id, id prefix, title or tag");
/** Without it, the default session is meant. */
export const optionalSessionId = sessionId.optional();
export const message = z.string().regex(/\S/, "must not be blank");
export const title = z.string().trim().min(1).max(200);
export const mode = modeSchema.optional();
export const agent = z.enum(STARTABLE_AGENTS);
export const cursor = text.describe("From an earlier result");
export const wait = flag.describe("Return the turn's outcome and reply, or its pending requests");
export const timeoutSeconds = z.number().min(0).max(LIMITS.waitSeconds).optional();
export const idempotencyKey = z.string().min(1).max(200).optional().describe("Makes a repeat of this call safe");

export const limit = (usual: number, most: number) => z.int().min(1).max(most).default(usual);

export const filter = z
  .strictObject({
    status: z.enum(STATUSES).optional(),
    computer: optionalName,
    projectPath: optionalName.describe("Path prefix"),
    agent: optionalName,
    tag: optionalName,
    idleSeconds: z.number().min(0).optional().describe("Idle for at least this long"),
  })
  .optional();

type Filter = z.output<typeof filter>;

/** The running sessions that fit a filter, and how many the scope hides. */
export async function running(scope: Scope, wanted: Filter): ReturnType<Scope["running"]> {
  const byRecord = { ...wanted, status: undefined, idleSeconds: undefined };
  const { sessions, hidden } = await scope.running((session) => matches(scope, session, byRecord));
  return { sessions: sessions.filter((session) => matches(scope, session, wanted)), hidden };
}

export function matches(scope: Scope, session: Session, wanted: Filter = {}): boolean {
  const { status, computer, projectPath, agent, tag, idleSeconds } = wanted;
  const { metadata } = session;
  return (
    (!tag || tag === metadata.notes.tag) &&
    (!agent || agent.toLowerCase() === metadata.agent.id) &&
    (!computer || scope.namesOf(session).some((own) => sameHost(own, computer))) &&
    (!projectPath || isWithin(metadata.path, projectPath, metadata)) &&
    (!status || status === session.state.status) &&
    (idleSeconds === undefined || (session.state.status === "idle" && session.quietMs >= idleSeconds * 1000))
  );
}

/** Happier names an agent `agent:codex`, or by an object. */
export const agentKey = z.preprocess((key) => (typeof key === "string" ? key.replace(/^\w+:/, "") : key), agent);
