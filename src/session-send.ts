import { cannot } from "./agents";
import type { Policy } from "./config-file";
import { Failure, hasCode } from "./errors";
import type { Json } from "./json";
import { LIMITS } from "./limits";
import { inBackground } from "./log";
import type { Session } from "./session";
import { outwaitFirstRead, outwaitReread, refuseLooserCompany, restartIfNeeded } from "./session-quirks";
import { planMessage, type Settings } from "./session-settings";
import type { Turn } from "./session-turns";
import { type Patience, until } from "./waiting";

const SETTLE_MS = 500;

export interface Image {
  name: string;
  mimeType: string;
  /** Read when its turn comes, so that only one image is in memory at a time. */
  file: Bun.BunFile;
}

export interface Message extends Settings {
  text: string;
  /** The settings hold for this message only. */
  once?: boolean;
  images?: Image[];
  /** Sending again with the same key stores nothing new. */
  key?: string;
  takeOver?: boolean;
}

export interface Sent {
  seq: number;
  tookOver?: true;
}

/** Throws whatever `send` would refuse the message for, short of the session being gone. */
export function checkMessage(session: Session, message: Message, policy: Policy): ReturnType<typeof planMessage> {
  const { agent, agentState, state } = session;
  checkMessageSize(message.text);
  const plan = planMessage(session, message, policy, message.once ?? false);
  if (agentState.inTerminal && state.status === "active" && !message.takeOver) {
    throw new Failure(
      "session_in_terminal",
      "The session is working in someone's terminal, and a message would kill that work. Wait for it, or pass takeOver.",
    );
  }
  if (message.images?.length && !agent.takesImages) throw cannot(agent, "take images");
  return plan;
}

export function checkMessageSize(text: string): void {
  if (Buffer.byteLength(text) <= LIMITS.messageBytes) return;
  throw new Failure("limit_exceeded", "A message can be 1 MB at most. Put long text in a file and name the file.");
}

/** Stores a message for a session that is there to read it, exactly once. */
export function send(session: Session, message: Message, policy: Policy): Promise<Sent> {
  return session.outbox.add(async () => {
    await session.requireAlive();
    await outwaitFirstRead(session);
    // The last words of the previous turn should not land after this message.
    await until([session.changes], () => !session.state.settling, { ms: SETTLE_MS });
    const { meta: planned, change } = checkMessage(session, message, policy);
    refuseLooserCompany(session, message.mode);
    const meta = await restartIfNeeded(session, planned, Boolean(message.images?.length));
    await outwaitReread(session);

    const key = message.key ?? crypto.randomUUID();
    const files = await Array.fromAsync(message.images ?? [], (image) => fileMessage(session, image));
    const tookOver = session.agentState.inTerminal || undefined;
    const known = !session.mirror.stale && !session.state.unsure;
    const queuedWhileBusy = known ? session.state.status !== "idle" : undefined;
    const prompt = { role: "user", content: { type: "text", text: message.text }, meta: { ...meta, queuedWhileBusy } };
    const drafts = [
      ...files.map((body, index) => ({ localId: `${key}#${index}`, body })),
      { localId: key, body: prompt },
    ];
    try {
      const [stored] = await Promise.all([session.channel.post(drafts), session.update(change)]);
      for (const row of stored) session.history.receive(row);
      return { seq: stored.find(({ localId }) => localId === key)?.seq ?? 0, tookOver };
    } catch (error) {
      if (!hasCode(error, "server_unreachable", "conflict")) throw error;
      const advice =
        "The message may have been stored. Repeat the call with this idempotencyKey; it cannot be doubled.";
      throw error.adding(advice, { idempotencyKey: key, mayHaveBeenStored: true });
    }
  });
}

/** The seq of the message that an earlier call stored under this key, if it is recent. */
export function alreadySent({ history }: Session, key: string | undefined): number | undefined {
  return key === undefined ? undefined : history.entries.findLast(({ localId }) => localId === key)?.seq;
}

export const turnCausedBy = (session: Session, seq: number): Turn | undefined =>
  session.state.turns.findLast(({ prompts }) => prompts.some((prompt) => prompt.seq === seq));

/** `sent` means that nothing is ahead of it, but the agent has not been seen to start. */
export function deliveryOf(session: Session, seq: number): "picked_up" | "queued" | "sent" {
  const { started, queued, status } = session.state;
  if (started.some((prompt) => prompt.seq === seq) || turnCausedBy(session, seq)) return "picked_up";
  const prompt = queued.find((prompt) => prompt.seq === seq);
  return prompt?.queued || status === "waiting_permission" ? "queued" : "sent";
}

/** Waits until the message's turn has finished, or cannot without help. False means that time ran out. */
export async function awaitTurn(session: Session, seq: number, patience: Patience): Promise<boolean> {
  using _ = session.history.hold();
  let anchored = false;
  const anchoring = session.history.reachRestBefore(seq).finally(() => {
    anchored = true;
    session.changes.emit();
  });
  inBackground("reading history", anchoring);
  const over = (): boolean => {
    session.mirror.requireOpen();
    if (session.deleted) throw new Failure("session_not_found", "The session was deleted while we waited for it.");
    const needsHelp = session.state.status !== "active" && session.state.status !== "idle";
    return anchored && (turnCausedBy(session, seq) !== undefined || (needsHelp && session.history.current));
  };
  return (await until([session.changes], over, patience)) ?? false;
}

async function fileMessage(session: Session, { name, mimeType, file }: Image): Promise<Json> {
  const bytes = await file.bytes();
  const ev = { t: "file", ref: await session.channel.upload(name, bytes), name, size: bytes.length, mimeType };
  const data = { id: crypto.randomUUID(), time: Date.now(), role: "user", ev };
  return { role: "session", content: { type: "session", data } };
}
