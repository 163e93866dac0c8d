import { Failure } from "./errors";
import { asList, asObject, asText, isObject, type Json, parseJson } from "./json";
import { log } from "./log";
import { PRODUCT } from "./product";
import { backoffMs, Changes, shared, until } from "./waiting";

export const CLIENT_LABEL = `${PRODUCT.name}/${PRODUCT.version}`;

const RETRY_FOR_MS = 10_000;
const FIRST_BYTE_MS = 3_000;
const CLOCK_JUMP_MS = 5_000;
const TRANSFER_MS = 120_000;
/** A slow uplink needs this long for each byte before the relay can begin to answer. */
const UPLOAD_MS_PER_BYTE = 0.02;
/** Bun keeps this many idle connections. */
const POOL_SIZE = 64;

export interface Answer {
  status: number;
  body: unknown;
}

interface Login {
  token?: string;
  prove(): Promise<Json>;
  onToken(token: string): void;
}

/** Requests to the relay. Every route that we use is safe to repeat, so each is retried for a bounded time. */
export class RelayHttp {
  private token: string | undefined;
  private clockOffset: number | undefined;
  private underWay = 0;
  /** How many connections `fetch` may have kept open. */
  private pooled = 0;
  private isPoolSuspect = false;
  private draining = 0;
  private readonly networkChanged = new Changes();

  constructor(
    readonly url: string,
    private readonly login?: Login,
  ) {
    this.token = login?.token;
  }

  /** The relay's clock, up to a second behind. Ours may be minutes off. */
  now(): number {
    return this.clockOffset === undefined ? Date.now() : performance.now() + this.clockOffset;
  }

  async bearer(): Promise<string> {
    return this.token ?? this.signIn();
  }

  forgetToken(token: string): void {
    if (this.token === token) this.token = undefined;
  }

  /** The socket died without a word, so the idle connections may have too. */
  distrustConnections(): void {
    this.isPoolSuspect = true;
  }

  /** Requests under way may be stuck on a dead connection: start them again now. */
  restartRequests(): void {
    if (this.isPoolSuspect) this.drainPool();
    this.networkChanged.emit();
  }

  /** The body of a successful answer. */
  async json<T>(method: string, path: string, body?: Json): Promise<T> {
    return successful(await this.send(method, path, body), path) as T;
  }

  /** A successful answer that is a list, or has one in `field`. Any other must not pass for an empty list. */
  async list(method: string, path: string, field?: string, body?: Json): Promise<Json & { rows: unknown[] }> {
    const rowsIn = (answer: unknown): unknown => (field ? asObject(answer)[field] : answer);
    const answer = successful(await this.send(method, path, body, (given) => Array.isArray(rowsIn(given))), path);
    return { ...asObject(answer), rows: asList(rowsIn(answer)) };
  }

  /** Any answer that the relay itself gave, refusals included. */
  send(method: string, path: string, body?: Json, isExpected?: (body: unknown) => boolean): Promise<Answer> {
    return this.persist(async (attempt) => {
      const token = this.login && (await this.bearer());
      const answer = await this.attempt(attempt, method, path, body, token);
      if (answer.status < 300 && isExpected?.(answer.body) === false) throw notTheRelay(answer);
      if (!token || answer.status !== 401) return answer;
      this.forgetToken(token);
      throw new Error("it refused our token");
    });
  }

  /** Happier's relay looks like Happy's at first, but stores and delivers messages differently. */
  async refuseHappier(): Promise<void> {
    const response = await fetch(`${this.url}/v1/features`, { signal: AbortSignal.timeout(FIRST_BYTE_MS) }).catch(
      () => {},
    );
    if (response?.ok && isObject(await response.json().catch(() => {}))) {
      throw new Failure("unsupported", `${this.url} is a Happier relay, which is not supported. Use a Happy relay.`);
    }
  }

  /** Uploads or downloads a blob. Only the relay's own origin is shown our token. */
  async transfer(url: string, method = "GET", body?: Blob | FormData): Promise<Uint8Array> {
    const ours = new URL(url).origin === new URL(this.url).origin;
    const headers = ours ? { authorization: `Bearer ${await this.bearer()}` } : undefined;
    return this.persist(async () => {
      const response = await fetch(url, { method, body, headers, signal: AbortSignal.timeout(TRANSFER_MS) });
      if (response.ok) return response.bytes();
      if (isPassing(response.status)) throw new Error(`HTTP ${response.status}`);
      throw new Failure("action_failed", `The relay's file store answered ${response.status}.`);
    });
  }

  private readonly signIn = shared(async (): Promise<string> => {
    const proof = await this.login?.prove();
    const answer = await this.persist((attempt) => this.attempt(attempt, "POST", "/v1/auth", proof));
    const token = asText(asObject(answer.body).token);
    if (!token) {
      await this.refuseHappier();
      throw new Failure(
        "server_unreachable",
        `${this.url} refused to sign us in (HTTP ${answer.status}). Check the URL.`,
      );
    }
    this.token = token;
    this.login?.onToken(token);
    return token;
  });

  /** `fetch` cannot be told to close its idle connections, so take each up with a request that nobody waits for. */
  private drainPool(): void {
    const signal = AbortSignal.timeout(FIRST_BYTE_MS);
    const done = (): number => this.draining--;
    this.draining += this.pooled;
    for (let left = this.pooled; left > 0; left--) fetch(this.url, { method: "HEAD", signal }).then(done, done);
    this.isPoolSuspect = false;
  }

  /** A Date header is rounded down, so the highest reading is the best, unless the clock itself has been set back. */
  private readClock(date: number): void {
    const offset = date - performance.now();
    const known = this.clockOffset ?? -Infinity;
    if (offset > known || offset < known - CLOCK_JUMP_MS) this.clockOffset = offset;
  }

  private async persist<T>(work: (attempt: number) => Promise<T>): Promise<T> {
    const deadline = performance.now() + RETRY_FOR_MS;
    for (let attempt = 0; ; attempt++) {
      try {
        return await work(attempt);
      } catch (error) {
        if (error instanceof Failure) throw error;
        const { message, code } = error as Error & { code?: unknown };
        log("debug", `relay request failed: ${message}`);
        if (performance.now() > deadline || /CERT|SIGNATURE/.test(String(code))) {
          throw new Failure(
            "server_unreachable",
            `Cannot reach the relay at ${this.url}: ${message.replace(/\.$/, "")}. Run \`happy-mcp-server doctor\`.`,
          );
        }
        let changes = 0;
        await until([this.networkChanged], () => changes++ > 0, { ms: backoffMs(attempt, 1_000) });
      }
    }
  }

  private async attempt(attempt: number, method: string, path: string, json?: Json, token?: string): Promise<Answer> {
    const body = json && JSON.stringify(json);
    const stuck = new AbortController();
    const giveUp = (): void => stuck.abort(new Error("no answer"));
    const stopListening = this.networkChanged.listen(giveUp);
    let timer = setTimeout(giveUp, FIRST_BYTE_MS * Math.min(attempt + 1, 3) + (body?.length ?? 0) * UPLOAD_MS_PER_BYTE);
    this.pooled = Math.min(Math.max(this.pooled, ++this.underWay), POOL_SIZE);
    try {
      const response = await fetch(this.url + path, {
        method,
        body,
        headers: {
          "x-happy-client": CLIENT_LABEL,
          ...(body && { "content-type": "application/json" }),
          ...(token && { authorization: `Bearer ${token}` }),
        },
        // Neither a retry nor a request after an outage may pick up another connection that has died.
        keepalive: attempt === 0 && !this.isPoolSuspect && this.draining === 0,
        signal: stuck.signal,
      });
      clearTimeout(timer);
      timer = setTimeout(giveUp, TRANSFER_MS);
      const answer = { status: response.status, body: parseJson(await response.text()) };
      log("debug", `${method} ${path} ${answer.status}`);
      if (isPassing(answer.status)) throw new Error(`HTTP ${answer.status}`);
      if (!answer.body || typeof answer.body !== "object") throw notTheRelay(answer);
      this.readClock(Date.parse(response.headers.get("date") ?? ""));
      return answer;
    } finally {
      this.underWay--;
      clearTimeout(timer);
      stopListening();
    }
  }
}

const isPassing = (status: number): boolean => status === 429 || status >= 500;

const notTheRelay = ({ status }: Answer): Error => new Error(`HTTP ${status} with a page that is not the relay's`);

export function successful({ status, body }: Answer, path: string): unknown {
  if (status < 300) return body;
  const reason = asObject(body).error;
  if (/^Session not found/.test(String(reason)))
    throw new Failure("session_not_found", "The session has been deleted.");
  throw new Failure("action_failed", `The relay answered ${status} to ${path.split("?")[0]}.`, { reason });
}
