import { Failure } from "./errors";
import { LIMITS } from "./limits";
import { log } from "./log";
import { type Frame, frames, parseFrame } from "./relay-frames";
import { CLIENT_LABEL, type RelayHttp } from "./relay-http";
import { backoffMs, Changes, until } from "./waiting";

const PING_AFTER_MS = 2_100;
const DEAD_AFTER_MS = 4_000;
const REDIAL_CAP_MS = 2_000;
/** How long one attempt may take. The next does not wait for it, so a slow network and a dead one both recover. */
const DIAL_MS = 15_000;
const FIRST_DIAL_MS = 1_000;
const CONNECT_WAIT_MS = 10_000;

export interface SocketEvent {
  name: unknown;
  argument: unknown;
  reply(value: unknown): void;
}

/** The one connection to the relay. It notices when it has gone quiet, and comes back by itself. */
export class RelaySocket {
  readonly events = new Changes<SocketEvent>();
  readonly connectionChanged = new Changes();
  /** On the monotonic clock. */
  connectedAt = 0;
  connections = 0;
  problem = "not connected yet";

  private socket: WebSocket | undefined;
  private readonly dialling = new Set<WebSocket>();
  private readonly acks = new Map<number, (reply: unknown) => void>();
  private lastAckId = 0;
  private heardAt = 0;
  private heardAtWallClock = 0;
  private timer: Timer | undefined;
  private closed = false;

  constructor(private readonly http: RelayHttp) {}

  get connected(): boolean {
    return this.socket !== undefined;
  }

  /** Connected in name only: after a sleep, calls can come before the timer that notices. */
  get isSuspect(): boolean {
    return this.connected && this.quietMs() > DEAD_AFTER_MS;
  }

  open(attempt = 0): void {
    const pause = attempt === 0 ? FIRST_DIAL_MS : backoffMs(attempt + 1, REDIAL_CAP_MS);
    this.timer = setTimeout(() => this.open(attempt + 1), pause);
    this.dial().catch((error: Error) => {
      this.problem = error.message;
    });
  }

  close(): void {
    this.closed = true;
    this.replace(undefined);
  }

  async ready(): Promise<void> {
    await until([this.connectionChanged], () => this.connected || this.closed, { ms: CONNECT_WAIT_MS });
    if (this.connected) return;
    throw new Failure(
      "server_unreachable",
      `The WebSocket to ${this.http.url} is down (${this.problem}). Run \`happy-mcp-server doctor\`.`,
    );
  }

  /** Sends an event that needs no answer, if we are connected. */
  emit(name: string, argument: unknown): void {
    this.socket?.send(frames.event([name, argument]));
  }

  /** Sends an event and returns its answer; undefined means that it may or may not have arrived. */
  async ask(event: [name: string, argument?: unknown], timeoutMs: number): Promise<unknown> {
    const ackId = ++this.lastAckId;
    const frame = frames.event(event, ackId);
    if (frame.length > LIMITS.frameBytes) throw new Failure("limit_exceeded", "The relay takes at most 1 MB at once.");
    await this.ready();
    const { promise, resolve } = Promise.withResolvers<unknown>();
    const timer = setTimeout(resolve, timeoutMs);
    this.acks.set(ackId, resolve);
    this.socket?.send(frame);
    return promise.finally(() => {
      clearTimeout(timer);
      this.acks.delete(ackId);
    });
  }

  /** Whether the connection really carries frames right now. */
  async works(): Promise<boolean> {
    return this.connected && (await this.ask(["ping"], DEAD_AFTER_MS)) !== undefined;
  }

  private async dial(): Promise<void> {
    const url = `${this.http.url.replace(/^http/, "ws")}/v1/updates/?EIO=4&transport=websocket`;
    const socket = new WebSocket(url, { proxy: proxyFor(this.http.url) });
    const token = this.http.bearer();
    const timer = setTimeout(() => socket.terminate(), DIAL_MS);
    this.dialling.add(socket);

    const handshake = async (frame: Frame): Promise<void> => {
      if (frame.type === "open") {
        // As `background`, so that the relay goes on sending pushes to the owner's phone.
        const auth = {
          token: await token,
          clientType: "user-scoped",
          appState: "background",
          happyClient: CLIENT_LABEL,
        };
        socket.send(frames.connect(auth));
      } else if (frame.type === "refused") {
        this.http.forgetToken(await token);
        throw new Error("the relay refused our token");
      } else if (frame.type === "connected") {
        clearTimeout(timer);
        this.dialling.delete(socket);
        this.replace(socket);
      }
    };
    socket.onmessage = ({ data }) => {
      const frame = parseFrame(String(data));
      if (socket === this.socket) this.receive(frame);
      else if (this.dialling.has(socket)) handshake(frame).catch(() => socket.terminate());
    };
    socket.onclose = ({ reason, code }) => {
      clearTimeout(timer);
      if (socket === this.socket) this.lose(`closed with code ${code}`);
      else if (this.dialling.delete(socket)) this.problem = reason || `closed with code ${code}`;
    };
    await token;
  }

  private receive(frame: Frame): void {
    // After a freeze or a sleep, what is buffered is old news that would pass for fresh.
    if (frame.type === "closed" || this.isSuspect) return void this.lose("it was interrupted");
    this.markHeard();
    if (frame.type === "ping") this.socket?.send(frames.pong);
    if (frame.type === "ack") this.acks.get(frame.ackId)?.(frame.reply);
    if (frame.type === "event") {
      const { name, argument, ackId = 0 } = frame;
      this.events.emit({ name, argument, reply: (value) => this.socket?.send(frames.ack(ackId, value)) });
    }
  }

  private watchForSilence(): void {
    const quietMs = this.quietMs();
    if (this.isSuspect) return void this.lose("it went silent");
    const pinging = quietMs >= PING_AFTER_MS;
    if (pinging) this.socket?.send(frames.event(["ping"], ++this.lastAckId));
    const nextMs = pinging ? Math.min(PING_AFTER_MS, DEAD_AFTER_MS - quietMs) : PING_AFTER_MS - quietMs;
    this.timer = setTimeout(() => this.watchForSilence(), nextMs + 1);
  }

  private markHeard(): void {
    this.heardAt = performance.now();
    this.heardAtWallClock = Date.now();
  }

  /** The monotonic clock stands still while a laptop sleeps. */
  private quietMs(): number {
    return Math.max(performance.now() - this.heardAt, Date.now() - this.heardAtWallClock);
  }

  private lose(problem: string): void {
    log("info", `lost the relay: ${problem}`);
    this.problem = problem;
    if (this.isSuspect) this.http.distrustConnections();
    this.replace(undefined);
    if (!this.closed) this.timer = setTimeout(() => this.open(1), backoffMs(0, REDIAL_CAP_MS));
  }

  private replace(socket: WebSocket | undefined): void {
    const spare = [this.socket, ...this.dialling];
    this.socket = socket;
    this.dialling.clear();
    clearTimeout(this.timer);
    for (const other of spare) other?.terminate();
    for (const abandon of this.acks.values()) abandon(undefined);
    if (socket) {
      this.markHeard();
      this.connectedAt = this.heardAt;
      this.watchForSilence();
      // Older relays look at this event and not at the handshake.
      this.emit("app-state", { state: "background" });
      if (this.connections++ > 0) this.http.restartRequests();
    }
    this.connectionChanged.emit();
  }
}

/** Bun's `fetch` reads these variables itself; its WebSocket has to be told, and then honours NO_PROXY. */
function proxyFor(url: string): string | undefined {
  const name = url.startsWith("https") ? "https_proxy" : "http_proxy";
  const given = process.env[name] || process.env[name.toUpperCase()];
  if (!given) return undefined;
  const proxy = given.includes("://") ? given : `http://${given}`;
  // Bun's own complaint would quote the proxy's password.
  if (/^https?:$/.test(URL.parse(proxy)?.protocol ?? "")) return proxy;
  throw new Error(`${name.toUpperCase()} is not the URL of an HTTP proxy`);
}
