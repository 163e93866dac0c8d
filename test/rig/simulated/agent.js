// Plays prompts as the real CLIs do in the recorded traces: the same signals, in the same awkward order.
import { setTimeout as sleep } from "node:timers/promises";
import { agentEvent } from "../messages.js";
import { directivesIn } from "../model/directives.js";
import { QUESTIONS, SPOKEN } from "../model/script.js";
import { dialectFor } from "./dialects.js";

// Even an instant model takes a moment, which keeps the timestamps of a turn apart.
const MODEL_LATENCY_MS = 3;

export const isBypass = (mode) => mode === "bypassPermissions" || mode === "yolo";

export class Agent {
  #session;
  #gates;
  #dialect;
  #launchMode;
  #mode;
  #queue = [];
  #isBusy = false;
  #isStopped = false;
  #turn;
  #awaitedAnswers = new Map();

  constructor(session, gates, permissionMode) {
    this.#session = session;
    this.#gates = gates;
    this.#dialect = dialectFor(session);
    this.#launchMode = permissionMode;
    this.#mode = permissionMode;
  }

  enqueue(message) {
    this.#queue.push(message);
    if (!this.#isBusy) this.#drain();
  }

  /** An answer to an unknown request is ignored without complaint. */
  answer(answer) {
    const resume = this.#awaitedAnswers.get(answer.id);
    if (resume) resume(answer);
    else if (this.#session.agentState?.requests?.[answer.id]) this.#complete(answer);
  }

  async abort() {
    if (this.#dialect.abortEmptiesQueue) this.#queue.length = 0;
    this.#mode = this.#launchMode;
    const turn = this.#turn;
    turn?.interruption.abort();
    await turn?.finished;
    if (this.#dialect.announcesAbort) this.#say(agentEvent({ type: "message", message: "Aborted by user" }));
    await this.cancelRequests("Aborted by user");
  }

  stop() {
    this.#isStopped = true;
    this.#turn?.interruption.abort();
  }

  cancelRequests(reason) {
    const pending = Object.keys(this.#session.agentState?.requests ?? {});
    return this.#moveToCompleted(pending, { status: "canceled", reason });
  }

  async #drain() {
    const session = this.#session;
    this.#isBusy = true;
    while (this.#queue.length && !this.#isStopped) {
      const texts = this.#takeBatch();
      const prompt = texts.join("\n");
      await sleep(session.startDelayMs);
      if (this.#isStopped) break;
      session.prompts.push(...texts);
      session.turns.push(prompt);

      if (session.onPrompt) {
        await session.onPrompt(prompt, session);
      } else {
        const interruption = new AbortController();
        this.#turn = { interruption, finished: this.#play(prompt, texts.length > 1, interruption.signal) };
        await this.#turn.finished;
      }
    }
    this.#isBusy = false;
  }

  /** Consecutive messages with the same settings become one prompt. */
  #takeBatch() {
    const settingsOf = ({ meta }) => `${meta?.permissionMode ?? this.#mode} ${meta?.model} ${meta?.effort}`;
    this.#mode = this.#queue[0].meta?.permissionMode ?? this.#mode;
    const end = this.#queue.findIndex((message) => settingsOf(message) !== settingsOf(this.#queue[0]));
    return this.#queue.splice(0, end < 0 ? Infinity : end).map(({ content }) => content.text);
  }

  async #play(prompt, isMerged, signal) {
    const [session, dialect] = [this.#session, this.#dialect];
    session.setThinking(true);
    this.#say(...dialect.begin());

    const reply = await this.#work(prompt, signal).catch((error) => {
      if (!signal.aborted) throw error;
    });
    if (this.#isStopped) return;

    // The final text is stamped before `thinking` drops, but stored after it.
    const finalText = reply === undefined ? [] : dialect.text(reply);
    await sleep(1);
    session.setThinking(false);
    if (reply === undefined && dialect.stopsSilently) return;

    const isIdle = this.#queue.length === 0;
    if (isIdle) session.push("done");
    this.#say(...finalText, ...dialect.end({ isIdle, wasAborted: signal.aborted, mergedPrompt: isMerged && prompt }));
  }

  /** Returns the final text, or nothing if the turn was cut short. */
  async #work(prompt, signal) {
    await sleep(MODEL_LATENCY_MS, undefined, { signal });
    const { name, argument } = directivesIn(prompt).at(-1) ?? {};
    if (SPOKEN[name]) return SPOKEN[name](argument, { gates: this.#gates, signal });
    if (name === "bash") return this.#runCommand(argument, signal);
    if (name === "ask") return this.#askQuestions(signal);
    return `HEARD ${prompt}`;
  }

  /** Nothing is executed. */
  async #runCommand(command, signal) {
    const call = this.#dialect.shellCall(command);
    if (call.preamble) this.#say(...this.#dialect.text(call.preamble));
    const answer = await this.#useTool(call, !isBypass(this.#mode), signal);
    if (answer.approved) return `RESULT ran ${command}`;
    if (this.#dialect.carriesOnAfter(answer)) return "RESULT rejected by user";
  }

  async #askQuestions(signal) {
    this.#session.push("question");
    const call = { id: this.#dialect.newCallId(), name: "AskUserQuestion", input: { questions: QUESTIONS } };
    const { approved, updatedInput } = await this.#useTool(call, true, signal);
    if (!approved) return;
    const answered = QUESTIONS.filter(({ question }) => updatedInput?.answers?.[question]);
    if (answered.length === 0) return "RESULT The user did not answer the questions.";
    const pairs = answered.map(({ question }) => `"${question}"="${updatedInput.answers[question]}"`);
    return `RESULT Your questions have been answered: ${pairs.join(", ")}`;
  }

  async #useTool(call, needsApproval, signal) {
    this.#say(...this.#dialect.toolStart(call));
    try {
      return needsApproval ? await this.#requestApproval(call, signal) : { approved: true };
    } finally {
      this.#say(...this.#dialect.toolEnd(call));
    }
  }

  async #requestApproval({ id, name, input, requestInput = input }, signal) {
    const request = { tool: name, arguments: requestInput, createdAt: this.#session.now() };
    if (this.#dialect.pushesRequests) this.#session.push("permission");
    this.#session.setState((state) => ({ ...state, requests: { ...state.requests, [id]: request } }));

    const answer = await new Promise((resolve, reject) => {
      this.#awaitedAnswers.set(id, resolve);
      signal.addEventListener("abort", () => reject(signal.reason));
    }).finally(() => this.#awaitedAnswers.delete(id));
    await this.#complete(answer);
    return answer;
  }

  #complete(answer) {
    const status = answer.approved ? "approved" : "denied";
    return this.#moveToCompleted([answer.id], { status, ...this.#dialect.recordOf(answer) });
  }

  #moveToCompleted(ids, outcome) {
    return this.#session.setState((state) => {
      const [requests, completedRequests] = [{ ...state.requests }, { ...state.completedRequests }];
      for (const id of ids.filter((candidate) => requests[candidate])) {
        completedRequests[id] = { ...requests[id], completedAt: this.#session.now(), ...outcome };
        delete requests[id];
      }
      return { ...state, requests, completedRequests };
    });
  }

  #say(...bodies) {
    for (const { content } of bodies) if (content.time) content.time += this.#session.clockAheadMs;
    if (bodies.length && !this.#isStopped) this.#session.postTrailing(...bodies);
  }
}
