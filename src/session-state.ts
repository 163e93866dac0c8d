import type { Agent } from "./agents";
import type { AgentState, Request } from "./session-requests";
import { type Pause, type Turn, TurnReader } from "./session-turns";
import type { Entry } from "./transcript";

// What a session is doing, from what it has sent. No I/O and no clock of its own, so recordings can be replayed.

export const STATUSES = ["waiting_permission", "active", "idle", "offline", "stopped"] as const;
export type Status = (typeof STATUSES)[number];

/** How long a turn that looks finished is given to prove otherwise, by how sure the signs are. */
const SETTLE_MS = {
  /** Its reply, its end marker and the end of thinking were all seen. */
  agreed: 15,
  /** One of the three is missing. */
  likely: 150,
  /** It ended without a reply, which may yet be flushed. */
  replyDue: 1_500,
  /** More prompts might have run with it; another turn would have begun by now. */
  merged: 3_000,
  /** Thinking stopped, but messages that must exist have not come. */
  overdue: 10_000,
  /** No sign at all. */
  expired: 300_000,
};
/** The push that says "done" can overtake the turn's last message by this much. */
const OVERTAKE_MS = 200;
const PAUSES_KEPT = 32;

export interface Facts {
  entries: Entry[];
  agent: Agent;
  agentState: AgentState;
  restartSeq: number;
  /** Whether we hold every message so far. Otherwise a heartbeat could run ahead of the transcript. */
  current: boolean;
}

export interface State {
  status: Status;
  requests: Request[];
  /** Finished ones only, oldest first. */
  turns: Turn[];
  /** The prompts that the agent is working on, and those that wait behind them. */
  started: Entry[];
  queued: Entry[];
  /** Only a heartbeat can tell whether it works. */
  unsure: boolean;
  /** It has stopped working, and we are waiting for its last message. */
  settling: boolean;
  /** When time alone may change this. */
  expiresAt: number;
}

export class SessionState {
  life: "alive" | "offline" | "stopped" = "alive";
  /** Undefined until a heartbeat says. */
  thinking: boolean | undefined;
  /** When we last heard that it was not thinking. */
  private restingAt = Number.NEGATIVE_INFINITY;
  /** When we first heard so, since it last thought or we lost track. */
  private restingSince = Number.NEGATIVE_INFINITY;
  /** Claude can think for minutes without a word. Infinity while we have not heard it stop. */
  private workedUntil = Number.NEGATIVE_INFINITY;
  /** The relay forwards no heartbeats for a minute after a stop. */
  private hasHeartbeats = false;
  private readonly pauses: Pause[] = [];
  private readonly interruptions: number[] = [];
  private stoppedAtSeq = 0;

  beat(thinking: boolean, hostTime: number, now: number): void {
    const pause = this.pauses.at(-1);
    if (thinking && pause) pause.to ??= hostTime;
    if (!thinking && this.thinking) this.pauses.push({ from: hostTime });
    if (this.pauses.length > PAUSES_KEPT) this.pauses.shift();
    if (!thinking) this.restingAt = now;
    if (!thinking && this.thinking !== false) this.restingSince = now;
    this.workedUntil = thinking ? Infinity : Math.min(this.workedUntil, now);
    this.thinking = thinking;
    this.hasHeartbeats = true;
    this.life = "alive";
  }

  /** It answered a call. */
  responded(now: number): void {
    if (!this.hasHeartbeats && this.thinking === false) this.restingAt = Math.max(this.restingAt, now);
    this.life = "alive";
  }

  queueEmptied(now: number): void {
    if (this.hasHeartbeats) return;
    this.thinking = false;
    this.restingSince = now;
    this.workedUntil = now;
    this.restingAt = now + OVERTAKE_MS;
  }

  interrupted(seq: number): void {
    this.interruptions.splice(0, this.interruptions.length - PAUSES_KEPT);
    this.interruptions.push(seq);
  }

  /** Heartbeats may have been missed. */
  lostTrack(): void {
    // The end of this pause may go unseen, and a later heartbeat must not be taken for it.
    if (this.pauses.at(-1)?.to === undefined) this.pauses.pop();
    this.thinking = undefined;
    this.hasHeartbeats = false;
  }

  stopped(seq: number): void {
    this.life = "stopped";
    this.stoppedAtSeq = seq;
    this.lostTrack();
  }

  /** Notes on a prompt that has just been stored whether it found the agent busy. History alone may not tell. */
  observePrompt(prompt: Entry, before: State): void {
    if (this.thinking !== undefined && !before.settling) prompt.queued = before.status !== "idle";
    if (!this.hasHeartbeats) this.thinking = undefined;
    // A resumed process never runs what was sent while it was down.
    if (this.life === "stopped") this.stoppedAtSeq = prompt.seq;
  }

  at(now: number, { entries, agent, agentState, restartSeq, current }: Facts): State {
    const reader = new TurnReader(entries, {
      agent,
      // In a terminal, thinking follows the network and drops during every tool call.
      pauses: current && !agentState.inTerminal ? this.pauses : [],
      verdicts: agentState.verdicts,
      interruptions: this.interruptions,
      restartSeq: Math.max(restartSeq, this.stoppedAtSeq),
    });
    if (this.life === "stopped") reader.stop();
    const restingAt = current && this.thinking === false ? this.restingAt : Number.NEGATIVE_INFINITY;
    const rest = { restingAt, restingSince: this.restingSince, workedUntil: this.workedUntil };
    const tail = new Tail(reader, { ...rest, now, current, agent, inTerminal: agentState.inTerminal });
    const requests = this.life === "alive" ? agentState.requests : [];
    const unsettled = tail.settle(requests.length > 0);

    const owed = [...(unsettled?.prompts ?? []), ...reader.waiting];
    const startedCount = unsettled ? unsettled.prompts.length : Number(this.thinking === true);
    const busy = unsettled !== undefined || owed.length > 0 || this.thinking === true;
    const working: Status = requests.length > 0 ? "waiting_permission" : busy ? "active" : "idle";
    return {
      status: this.life === "alive" ? working : this.life,
      requests,
      turns: reader.turns.filter((turn) => turn !== unsettled),
      started: owed.slice(0, startedCount),
      queued: owed.slice(startedCount),
      unsure:
        this.life === "alive" &&
        working === "active" &&
        tail.dependsOnHeartbeat &&
        (this.thinking === undefined || !current),
      settling: unsettled !== undefined && reader.waiting.length === 0 && tail.expiresAt - now <= SETTLE_MS.likely,
      expiresAt: tail.expiresAt,
    };
  }
}

interface Moment {
  now: number;
  restingAt: number;
  restingSince: number;
  workedUntil: number;
  current: boolean;
  agent: Agent;
  inTerminal: boolean;
}

/** Decides about the end of a transcript, where nothing later shows how things turned out. */
class Tail {
  expiresAt = Number.POSITIVE_INFINITY;
  dependsOnHeartbeat = false;

  constructor(
    private readonly reader: TurnReader,
    private readonly moment: Moment,
  ) {}

  /** Closes what has finished, and returns the turn that has not. */
  settle(hasRequests: boolean): Turn | undefined {
    const { reader } = this;
    if (reader.running) {
      this.dependsOnHeartbeat = reader.running.reply !== undefined;
      if (hasRequests || !this.passed(this.openTurnEndsAt(reader.running))) return reader.running;
      reader.close();
    }
    const previous = reader.turns.at(-1);
    const settlesAt =
      previous?.end && !previous.sealed && this.closedTurnSettlesAt(previous, previous.end, hasRequests);
    if (settlesAt && !this.passed(settlesAt)) return previous;

    const lastSign = Math.max(previous?.last.seenAt ?? -Infinity, reader.waiting.at(-1)?.seenAt ?? -Infinity);
    const restedFor = (ms: number): boolean => this.moment.restingAt > Math.max(lastSign, this.moment.workedUntil) + ms;
    this.dependsOnHeartbeat = reader.maybeTaken.length > 0 || this.moment.now > lastSign + SETTLE_MS.expired;
    if (reader.maybeTaken.length > 0 && restedFor(SETTLE_MS.merged)) reader.rest();
    if (restedFor(SETTLE_MS.expired)) reader.drop(reader.waiting.splice(0), "failed");
    return undefined;
  }

  private openTurnEndsAt({ last, reply, echoedAfter }: Turn): number {
    const { agent, current, inTerminal, restingAt, restingSince, workedUntil } = this.moment;
    const mayHaveEnded = reply !== undefined && agent.looseTurns;
    const pause = this.reader.pauseAfter(last);
    if (!pause && restingAt <= last.seenAt)
      return mayHaveEnded && !current && workedUntil < Infinity ? last.seenAt + SETTLE_MS.expired : Infinity;
    // A terminal may be showing a prompt that we cannot see.
    if (inTerminal && last.kind === "tool") return Infinity;
    // Text from before the pause opened a turn in time for its end to be marked.
    const markerDue = pause && echoedAfter !== last && !this.reader.cameDuring(pause, last);
    if (mayHaveEnded && !markerDue) return last.seenAt + SETTLE_MS.likely;
    // However old the last entry is, the messages that end the turn trail the end of thinking.
    return Math.max(last.seenAt + SETTLE_MS.overdue, restingSince + (pause ? SETTLE_MS.overdue : SETTLE_MS.replyDue));
  }

  private closedTurnSettlesAt({ last, reply, outcome }: Turn, end: Entry, hasRequests: boolean): number {
    const seenAt = Math.max(last.seenAt, end.seenAt);
    // The agent's state trails its messages, and may be about to say that the request was cancelled.
    if (hasRequests) return seenAt + SETTLE_MS.replyDue;
    if (!this.moment.agent.looseTurns) return reply || outcome ? -Infinity : seenAt + SETTLE_MS.likely;
    // Happy's notice of a failure can come before Claude's own word on it.
    if (end.kind === "notice" && outcome === "failed" && !reply) return seenAt + SETTLE_MS.replyDue;
    if (end.kind !== "turn-end") return seenAt + SETTLE_MS.agreed;
    if (!reply && !outcome) return this.moment.current ? seenAt + SETTLE_MS.replyDue : seenAt + SETTLE_MS.expired;
    return seenAt + (this.reader.pauseAfter(end) && !outcome ? SETTLE_MS.agreed : SETTLE_MS.likely);
  }

  private passed(time: number): boolean {
    if (time > this.moment.now) this.expiresAt = Math.min(this.expiresAt, time);
    return time <= this.moment.now;
  }
}
