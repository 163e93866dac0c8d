// Works one session as an assistant would, doing what each error advises, and notes what it was told.
import { isDeepStrictEqual } from "node:util";

const WAIT_SECONDS = 90;
const TRIES = 20;

export class Assistant {
  /** The texts that were reported as sent, in order. */
  sent = [];
  /** By request id, the verdict that was reported as given. */
  verdicts = new Map();
  /** The failures that it was told of, by code. */
  failures = [];
  violations = [];
  #mcp;
  #random;
  #sessionId;

  constructor(mcp, session, random) {
    this.session = session;
    this.#mcp = mcp;
    this.#random = random;
    this.#sessionId = session.id;
  }

  get operations() {
    return this.sent.length + this.verdicts.size;
  }

  async doOneJob() {
    const word = `${this.#sessionId.slice(-4)}-${this.sent.length}`;
    const jobs = [this.#converse, this.#converse, this.#queueUp, this.#approve, this.#approve, this.#deny];
    if (this.session.flavor === "claude") jobs.push(this.#answer);
    await this.#random.pick(jobs).call(this, word);
  }

  /** Compares what it was told with what the relay holds and what the agent saw. */
  async audit(phone) {
    const { id, received, answers } = this.session;
    const stored = (await phone.messages(id)).filter(({ role }) => role === "user");
    const textsOf = (messages) => messages.map(({ content }) => content.text);
    this.#expect("stored messages", textsOf(stored), this.sent);
    this.#expect("delivered messages", textsOf(received), this.sent);
    // An answer that is held up on a link that we gave up on can arrive after its repeat. It must be the same answer.
    const distinct = [...new Set(answers.map((answer) => JSON.stringify(answer)))].map((text) => JSON.parse(text).id);
    this.#expect("answers", distinct, [...this.verdicts.keys()]);
    const { completedRequests = {} } = (await phone.session(id)).agentState;
    for (const [requestId, verdict] of this.verdicts) {
      this.#expect(`verdict on ${requestId}`, completedRequests[requestId]?.status, verdict);
    }
  }

  async #converse(word) {
    this.#expectTurn(await this.#send(`[[say ${word}]]`, true), "completed", word);
  }

  async #queueUp(word) {
    for (let left = this.#random.between(1, 3); left > 0; left--) await this.#send(`[[say ${word}.${left}]]`, false);
    await this.#converse(word);
  }

  async #approve(word) {
    const done = await this.#settle(`[[bash touch ${word}]]`, "approve_permission", "approved");
    this.#expectTurn(done, "completed", `RESULT ran touch ${word}`);
  }

  async #deny(word) {
    const done = await this.#settle(`[[bash rm ${word}]]`, "deny_permission", "denied");
    if (this.session.flavor === "codex") this.#expectTurn(done, "completed", "RESULT rejected by user");
    else this.#expectTurn(done, "denied", undefined);
  }

  async #answer(word) {
    const answers = { Database: word, Checks: "Lint" };
    const done = await this.#settle(`${word} [[ask]]`, "answer_question", "approved", { answers });
    const pairs = `"Which database should we use?"="${word}", "Which checks should run?"="Lint"`;
    this.#expectTurn(done, "completed", `RESULT Your questions have been answered: ${pairs}`);
  }

  async #send(message, wait) {
    const input = { message, wait, timeoutSeconds: WAIT_SECONDS };
    const result = await this.#insist("send_message", input, ({ errorCode, details }) => {
      if (errorCode !== "server_unreachable") return;
      input.idempotencyKey ??= details?.idempotencyKey;
      return "again";
    });
    this.sent.push(message);
    return result;
  }

  /** Raises a request, answers it, and returns the turn that follows. */
  async #settle(prompt, tool, verdict, input) {
    const { status, pendingPermissions, cursor } = await this.#send(prompt, true);
    if (status !== "waiting_permission") throw new Error(`${prompt} left the session ${status}`);
    const [{ requestId }] = pendingPermissions;

    let isInDoubt = false;
    const result = await this.#insist(tool, { requestId, ...input }, ({ errorCode, details }) => {
      if (errorCode === "permission_request_not_found" && isInDoubt && details.answered === verdict) return "done";
      isInDoubt ||= errorCode === "outcome_unknown";
      if (["outcome_unknown", "server_unreachable"].includes(errorCode)) return "again";
    });
    if (result && !this.session.answers.some(({ id }) => id === requestId))
      this.violations.push(`${requestId} was not answered`);
    if (result?.answeredElsewhere) this.violations.push(`Our answer to ${requestId} was taken for another's`);
    this.verdicts.set(requestId, verdict);

    const watch = { sessionId: undefined, sessionIds: [this.#sessionId], cursor, timeoutSeconds: WAIT_SECONDS };
    const isOutage = ({ errorCode }) => errorCode === "server_unreachable" && "again";
    const { sessions, timedOut } = await this.#insist("watch_session", watch, isOutage);
    return { ...sessions[0], timedOut };
  }

  /** `judge(failure)` says "again" or "done" of a failure that is allowed. */
  async #insist(tool, input, judge) {
    for (let tries = 0; tries < TRIES; tries++) {
      const result = await this.#mcp.result(tool, { sessionId: this.#sessionId, ...input });
      if (!result.isError) return result.structuredContent;
      const failure = JSON.parse(result.content[0].text);
      this.failures.push(failure.errorCode);
      const next = judge(failure);
      if (next === "done") return;
      if (next !== "again") throw new Error(`${tool} failed: ${result.content[0].text}`);
    }
    throw new Error(`${tool} failed ${TRIES} times`);
  }

  #expectTurn({ outcome, reply, timedOut }, expectedOutcome, expectedReply) {
    const seen = { outcome, reply, timedOut: Boolean(timedOut) };
    this.#expect(`after ${this.sent.at(-1)}`, seen, {
      outcome: expectedOutcome,
      reply: expectedReply,
      timedOut: false,
    });
  }

  #expect(what, seen, expected) {
    if (isDeepStrictEqual(seen, expected)) return;
    const from = Array.isArray(seen) && [...seen, undefined].findIndex((item, index) => item !== expected[index]);
    const show = (value) => JSON.stringify(from === false ? value : value.slice(from, from + 3));
    this.violations.push(`${this.session.flavor} ${what}: ${show(seen)} instead of ${show(expected)}`);
  }
}
