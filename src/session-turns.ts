import type { Agent } from "./agents";
import type { Verdict } from "./session-requests";
import type { Entry, Outcome } from "./transcript";

// Splits a transcript into turns, and gives each prompt to the turn that it caused. Happy marks neither reliably:
// Claude may end a turn before its last text or not at all, and queued prompts run together as one turn.

/** Claude flushes its last output this soon after it ends a turn. */
const LATE_MS = 200;
/** A prompt stored this long before a turn ended was surely in the agent's queue by then. */
const DELIVERY_MS = 1_000;
/** With nothing else to go by, a prompt this long after the last sign of work found the agent at rest. */
const REST_MS = 3_000;

/** What Claude tells itself in the user's name, such as `<task-notification>`. */
const CLAUDE_NOTE = /^<[a-z-]+>/;

const NEVER_STARTED = "The agent never started on the message.";

/** A stretch without thinking, on the agent's clock. */
export interface Pause {
  from: number;
  to?: number;
}

export interface Clues {
  agent: Agent;
  pauses: Pause[];
  /** By tool call: why it did not run. */
  verdicts: ReadonlyMap<string, Verdict>;
  /** We interrupted whatever ran at these seqs. */
  interruptions: number[];
  /** The agent's process ended after this seq, and forgot its queue. */
  restartSeq: number;
}

export interface Turn {
  prompts: Entry[];
  /** Its first and its latest entry after the prompts. */
  first: Entry;
  last: Entry;
  /** The agent's last text, unless it went on to use a tool. */
  reply?: Entry;
  /** An echo brought an end marker after this entry, so no other need come. */
  echoedAfter?: Entry;
  /** The entry that closed it, if one did. */
  end?: Entry;
  outcome?: Outcome;
  error?: string;
  /** Its last tool call was denied, which is why it ended if it said nothing more. */
  refused?: boolean;
  /** Something later proves that nothing more will be added. */
  sealed?: boolean;
}

export class TurnReader {
  readonly turns: Turn[] = [];
  running: Turn | undefined;
  /** Prompts that no turn has taken yet. */
  readonly waiting: Entry[] = [];
  /** How many of them an echo has shown to run as one. */
  private echoedCount = 0;
  /** The relay caps heartbeat times at its own clock, but not the times inside messages. */
  private readonly clockAheadMs: number;

  constructor(
    entries: Entry[],
    private readonly clues: Clues,
  ) {
    this.clockAheadMs = entries.reduce((ahead, { time, storedAt }) => Math.max(ahead, time - storedAt), 0);
    entries.forEach((entry, index) => {
      const next = entries[index + 1];
      this.read(entry, next);
      if (entry.seq <= clues.restartSeq && clues.restartSeq < (next?.seq ?? entry.seq + 1)) this.stop();
    });
  }

  /** The first pause that the entry came before, or was flushed in. */
  pauseAfter({ time }: Entry): Pause | undefined {
    return this.clues.pauses.find(
      (pause) => time - this.clockAheadMs <= Math.min(pause.from + LATE_MS, pause.to ?? time),
    );
  }

  cameDuring(pause: Pause, { time }: Entry): boolean {
    return time - this.clockAheadMs >= pause.from;
  }

  /** Waiting prompts that the last turn may have taken as well. Only the agent coming to rest shows that it did. */
  get maybeTaken(): Entry[] {
    const previous = this.turns.at(-1);
    // A turn that the agent began by itself, as when a background job ends, takes in prompts as they come.
    const cutOff = previous?.prompts.length ? previous.first : previous?.last;
    return this.waiting.filter(({ seq }) => seq < (cutOff?.seq ?? 0));
  }

  /** The agent has nothing left to do. */
  rest(): void {
    this.close();
    const taken = this.waiting.splice(0, this.maybeTaken.length);
    const previous = this.turns.at(-1);
    previous?.prompts.push(...taken);
    if (previous) previous.sealed = true;
  }

  /** The agent's process is gone. */
  stop(): void {
    this.rest();
    this.drop(this.waiting.splice(0), "interrupted");
  }

  drop(prompts: Entry[], outcome: Outcome): void {
    const last = prompts.at(-1);
    if (last) this.turns.push({ prompts, first: last, last, outcome, error: NEVER_STARTED, sealed: true });
  }

  close(end?: Entry, outcome = end?.outcome): void {
    const turn = this.running;
    this.running = undefined;
    if (!turn || turn.last.kind === "typed") return;
    const interrupted = this.clues.interruptions.some((seq) => turn.first.seq <= seq && seq < (end ?? turn.last).seq);
    turn.end = end;
    turn.outcome ??= interrupted ? "interrupted" : outcome === "completed" ? undefined : outcome;
    this.turns.push(turn);
  }

  private read(entry: Entry, next: Entry | undefined): void {
    const { kind } = entry;
    if (kind === "prompt") this.readPrompt(entry);
    else if (kind === "typed") this.readTyped(entry);
    else if (kind === "turn-start") this.readTurnStart(entry);
    else if (kind === "text" || kind === "thinking" || kind === "tool") this.readOutput(entry);
    else if (kind === "tool-end") this.readToolEnd(entry);
    else if (kind === "turn-end") this.readTurnEnd(entry, next);
    else if (kind === "notice") this.readNotice(entry);
  }

  private readPrompt(prompt: Entry): void {
    // The prompt takes over from a terminal that has not begun to answer.
    if (this.running?.last.kind === "typed") this.running = undefined;
    const longAfter = (entry: Entry): boolean => prompt.storedAt - entry.storedAt > REST_MS;
    // Two senders can both find the agent at rest; the second is wrong.
    const raced = this.waiting.slice(this.maybeTaken.length).some((other) => !longAfter(other));
    if (prompt.queued === false && !raced) {
      this.rest();
      this.drop(this.waiting.splice(0), "failed");
    } else if (prompt.queued === undefined && this.running?.reply && longAfter(this.running.last)) {
      if (this.clues.agent.looseTurns) this.close();
    }
    const emptiesQueue = /^\/(clear|compact)\b/.test(prompt.text);
    if (emptiesQueue) this.drop(this.waiting.splice(this.running ? 0 : 1), "interrupted");
    this.waiting.push(prompt);
  }

  /** While the agent works for the relay, typed text is only an echo. */
  private readTyped(entry: Entry): void {
    if (entry.subagent) return;
    this.learnFromEcho(entry);
    if (this.running?.prompts.length || this.waiting.length > 0) return;
    if (CLAUDE_NOTE.test(entry.text) || isEcho(entry, this.turns.at(-1)?.prompts ?? [])) return;
    this.rest();
    this.begin(entry);
  }

  /** An echo spells out which prompts ran together, before or after their turn's first output. */
  private learnFromEcho({ text }: Entry): void {
    const taken = (this.running ?? this.turns.at(-1))?.prompts ?? [];
    const waitingNeededAfter = (prompts: Entry[]): number => {
      let joined = prompts.map((prompt) => `\n${prompt.text}`).join("");
      for (const [index, prompt] of this.waiting.entries()) {
        joined += `\n${prompt.text}`;
        if (joined.length > text.length) return joined === `\n${text}` ? index + 1 : 0;
      }
      return 0;
    };
    const more = taken.length > 0 ? waitingNeededAfter(taken) : 0;
    taken.push(...this.waiting.splice(0, more));
    if (more === 0) this.echoedCount = waitingNeededAfter([]);
  }

  private readTurnStart(entry: Entry): void {
    if (this.clues.agent.looseTurns || entry.subagent || this.running?.last.kind === "typed") return;
    this.close();
    this.begin(entry);
  }

  private readOutput(entry: Entry): void {
    if (this.running && this.isPast(this.running, entry)) this.close();
    const previous = this.turns.at(-1);
    const isLate = previous && !this.running && this.isLateFor(previous, entry);
    // A subagent can work on after its parent's turn.
    const turn = isLate ? previous : (this.running ?? (entry.subagent && previous ? undefined : this.begin(entry)));
    if (!turn || entry.subagent) return;
    turn.last = entry;
    if (entry.kind === "text") turn.reply = entry;
    if (entry.kind === "tool") turn.reply = undefined;
  }

  private readToolEnd(entry: Entry): void {
    if (!this.running) return;
    if (!this.running.reply) this.running.last = entry;
    const verdict = this.clues.verdicts.get(entry.ref ?? "");
    this.running.refused = verdict === "denied";
    if (verdict === "cancelled") this.running.outcome = "interrupted";
    if (verdict === "aborted") this.running.outcome = "denied";
    if (verdict && verdict !== "cancelled" && this.clues.agent.stopsOnDenial) this.close(entry, "denied");
  }

  private readTurnEnd(entry: Entry, next: Entry | undefined): void {
    if (!this.running || entry.subagent) return;
    const madeByEcho = next?.kind === "typed" && next.time - entry.time < LATE_MS && this.running.prompts.length > 0;
    if (this.isPast(this.running, entry)) this.close();
    else if (madeByEcho) this.running.echoedAfter = this.running.last;
    else this.close(entry);
  }

  private readNotice(notice: Entry): void {
    if (!notice.outcome) return;
    if (this.running && this.endedLongBefore(this.running, notice)) this.close();
    const previous = this.turns.at(-1);
    // Claude repeats its last error when it next restarts.
    if (previous && outcomeOf(previous) === "failed" && notice.text.includes("returned an error result")) return;

    const justEnded = previous?.end && !previous.sealed && notice.storedAt - previous.end.storedAt < DELIVERY_MS;
    // An abort is announced even on an idle session, so it has to agree with how the turn ended.
    const fits = previous?.outcome ? previous.outcome === notice.outcome : !previous?.reply && !this.waiting.length;
    const explainsEnd = justEnded && fits && notice.outcome !== "completed";
    const turn = this.running ?? (explainsEnd ? previous : this.waiting.length > 0 ? this.begin(notice) : undefined);
    if (!turn) return;
    if (notice.outcome === "completed") turn.reply = notice;
    else turn.outcome = notice.outcome;
    if (notice.outcome === "failed") turn.error ??= notice.text;
    this.close(notice);
  }

  /** Whether the entry belongs to a later turn, though nothing has closed this one. */
  private isPast(turn: Turn, entry: Entry): boolean {
    if (!this.clues.agent.looseTurns || entry.subagent || turn.last.kind === "typed") return false;
    const pause = this.pauseAfter(turn.last);
    if (pause?.to !== undefined && pause !== this.pauseAfter(entry)) return true;
    // Within one turn, a tool call stands between any two texts.
    return this.waiting.length > 0 && turn.reply !== undefined && (entry.kind === "text" || entry.kind === "thinking");
  }

  /** A notice has no time on the agent's clock, so it is placed by when it was stored. */
  private endedLongBefore({ last }: Turn, notice: Entry): boolean {
    const pause = this.pauseAfter(last);
    const time = last.time - this.clockAheadMs + notice.storedAt - last.storedAt;
    return pause?.to !== undefined && time - pause.from > DELIVERY_MS;
  }

  private isLateFor({ end, reply, sealed, outcome }: Turn, entry: Entry): boolean {
    if (!end || sealed || !this.clues.agent.looseTurns) return false;
    if (end.kind === "notice") return outcome === "failed" && entry.outcome === "failed" && !reply;
    // With no prompt waiting and no reply yet, even a very late text can only be this turn's.
    const lateMs = this.waiting.length === 0 && !reply ? REST_MS : LATE_MS;
    if (end.kind !== "turn-end" || entry.time - end.time > lateMs) return false;
    if (this.waiting.length === 0) return true;
    const pause = this.pauseAfter(end);
    // Heartbeats can be dropped, so a long pause may hide a whole turn.
    const sawBothEdges = pause?.to !== undefined && pause.to - pause.from < LATE_MS && this.cameDuring(pause, end);
    return sawBothEdges ? pause === this.pauseAfter(entry) : !reply && !outcome;
  }

  /** A new turn takes the oldest prompt, and those that were queued behind it with the same settings. */
  private begin(first: Entry): Turn {
    const previous = this.turns.at(-1);
    const freeAt = previous ? (previous.end ?? previous.last).storedAt : 0;
    const ranWith = (prompt: Entry): boolean =>
      freeAt - prompt.storedAt > DELIVERY_MS && Bun.deepEquals(prompt.settings, this.waiting[0]?.settings);
    const left = this.waiting.findIndex((prompt, index) => index >= Math.max(1, this.echoedCount) && !ranWith(prompt));
    this.echoedCount = 0;
    if (previous) previous.sealed = true;
    this.running = { prompts: this.waiting.splice(0, left < 0 ? this.waiting.length : left), first, last: first };
    return this.running;
  }
}

/** Claude reports prompts that it ran together as if they had been typed. */
export function isEcho(typed: Entry, prompts: Entry[]): boolean {
  return prompts.some(({ text }) => `\n${typed.text}\n`.includes(`\n${text}\n`));
}

export function outcomeOf(turn: Turn): Outcome {
  // An agent that finishes says something. Codex reports an abort as a completed turn without a reply.
  return turn.outcome ?? turn.reply?.outcome ?? (turn.reply ? "completed" : turn.refused ? "denied" : "interrupted");
}
