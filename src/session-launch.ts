import { type Agent, spellMode } from "./agents";
import type { Computer } from "./computer";
import type { Policy } from "./config-file";
import { Failure, hasCode } from "./errors";
import { asText, type Json } from "./json";
import type { Mode } from "./modes";
import { type Claim, Claims } from "./relay-storage";
import type { Scope } from "./scope";
import type { Session } from "./session";
import type { Notes } from "./session-metadata";
import { outwaitFirstRead } from "./session-quirks";
import { askingMode, requireUnderCeiling } from "./session-rights";
import { checkModel, rememberSettings } from "./session-settings";
import { stop } from "./session-stop";
import { until } from "./waiting";

const CONNECT_MS = 15_000;
/** How long one call waits for a session that the daemon gave up on. */
const LATE_MS = 25_000;
/** After this, a launch that left no session is taken to have failed. */
const LOST_MS = 180_000;

export interface Launch {
  computer: Computer;
  folder: string;
  agent: Agent;
  mode?: Mode;
  model?: string;
  effort?: string;
  title?: string;
  notes?: Notes;
  createFolder?: boolean;
  /** More parameters for the daemon. */
  spawn?: Json;
  /** Makes whatever the session needs, once it is certain that this call launches it. */
  prepare?(): Promise<Notes>;
  /** The same key gives the same session, in any copy of the server. */
  key?: string;
}

/** What a key stands for. With neither `sessionId` nor `failed`, a launch is under way. */
interface Attempt {
  marker: string;
  at: number;
  place: string;
  sessionId?: string;
  failed?: true;
}

let launching = 0;

/** Holds one of the policy's `maxSessions` until disposed of. */
export async function reserveRoom(scope: Scope, { maxSessions }: Policy, except?: Session): Promise<Disposable> {
  if (maxSessions !== undefined) await scope.running();
  const running = scope.account.sessions.filter(
    (other) => other !== except && other.life === "alive" && scope.allows(other),
  );
  if (maxSessions !== undefined && running.length + launching >= maxSessions) {
    throw new Failure("limit_exceeded", `The user's policy allows ${maxSessions} running sessions. Stop one first.`);
  }
  launching++;
  return { [Symbol.dispose]: () => void launching-- };
}

/** Throws whatever would refuse the launch, before anything is made for it. */
export async function checkLaunch(request: Omit<Launch, "folder">, policy: Policy): Promise<Mode> {
  const { computer, agent } = request;
  const mode = request.mode ?? askingMode(policy);
  requireUnderCeiling(policy, mode);
  spellMode(agent, mode);
  checkModel(agent, request);
  await computer.requireOnline();
  if (computer.agents.length > 0 && !computer.agents.includes(agent.id)) {
    throw new Failure("agent_not_found", `${agent.id} is not installed on that computer.`, { agents: computer.agents });
  }
  return mode;
}

/** Starts a session in the mode that asks. Its messages loosen it, so that an abort never does. */
export async function launch(
  scope: Scope,
  request: Launch,
  policy: Policy,
): Promise<{ session: Session; created: boolean }> {
  const launcher = new Launcher(scope, { ...request, mode: await checkLaunch(request, policy) }, policy);
  return request.key ? launcher.launchOnce(request.key) : { session: await launcher.launch(), created: true };
}

class Launcher {
  private readonly claims: Claims;
  private readonly attempt: Attempt;

  constructor(
    private readonly scope: Scope,
    private readonly request: Launch,
    private readonly policy: Policy,
  ) {
    const { relay } = scope.account;
    const place = [request.computer.id, request.folder, request.agent.id].join(" ");
    this.claims = new Claims(relay);
    this.attempt = { marker: `happy-mcp-${crypto.randomUUID()}`, at: relay.http.now(), place };
  }

  async launch(): Promise<Session> {
    using room = new DisposableStack();
    room.use(await reserveRoom(this.scope, this.policy));
    const notes = await this.request.prepare?.();
    const session = (await this.spawn()) ?? (await this.awaitLate(this.attempt, LATE_MS));
    room.dispose();
    if (session) return this.setUp(session, notes);

    const key = this.request.key ?? crypto.randomUUID();
    if (!this.request.key) await this.claims.take(`start:${key}`, this.attempt);
    throw stillStarting(key);
  }

  async launchOnce(key: string): Promise<{ session: Session; created: boolean }> {
    const name = `start:${key}`;
    const deadline = performance.now() + LATE_MS + CONNECT_MS;
    let claim: Claim<Attempt> = await this.claims.take(name, this.attempt);
    while (!claim.won) {
      const held = claim.value;
      if (held && !held.failed) {
        if (held.place !== this.attempt.place) {
          throw new Failure("conflict", "That idempotencyKey was used for another computer, folder or agent.");
        }
        if (held.sessionId) return { session: await this.scope.session(held.sessionId), created: false };
        const late = await this.awaitLate(held, 1_000);
        if (late) return { session: await this.setUp(late, await this.request.prepare?.()), created: false };
        if (performance.now() > deadline) throw stillStarting(key);
      }
      const isFree = !held || held.failed || this.scope.account.relay.http.now() - held.at > LOST_MS;
      claim = await (isFree ? this.claims.take(name, this.attempt, claim.version) : this.claims.get(name));
    }

    try {
      const session = await this.launch();
      await this.claims.take(name, { ...this.attempt, sessionId: session.id }, claim.version);
      return { session, created: true };
    } catch (error) {
      const mayRun = hasCode(error, "outcome_unknown", "server_unreachable");
      if (!mayRun) await this.claims.take(name, { ...this.attempt, failed: true }, claim.version);
      throw error;
    }
  }

  /** Undefined if the session may yet appear. */
  private async spawn(): Promise<Session | undefined> {
    const { computer, folder, agent, model, effort, createFolder, spawn } = this.request;
    const result: Json = await computer
      .call("spawn-happy-session", {
        type: "spawn-in-directory",
        directory: folder,
        agent: agent.id,
        approvedNewDirectoryCreation: createFolder ?? false,
        permissionMode: agent.launchMode,
        modelMode: model,
        effortLevel: effort === "default" ? undefined : effort,
        // The one parameter that a daemon copies into the session's metadata and nobody acts on.
        forkedFromMessageId: this.attempt.marker,
        ...spawn,
      })
      .catch((error) => {
        if (!hasCode(error, "outcome_unknown")) throw error;
        return { error: "timeout" };
      });
    const sessionId = asText(result.sessionId);
    if (sessionId) return this.scope.account.session(sessionId);
    if (result.type === "requestToApproveDirectoryCreation") {
      throw new Failure("directory_not_found", "The folder does not exist. Correct it, or pass createDirectory.", {
        path: folder,
      });
    }
    const reason = asText(result.error) ?? asText(result.errorMessage);
    if (reason?.includes("timeout")) return undefined;
    throw new Failure("action_failed", "The daemon could not start the session.", { reason });
  }

  private awaitLate({ marker, at }: Attempt, ms: number): Promise<Session | undefined> {
    const { account } = this.scope;
    const { computer, folder, agent } = this.request;
    const isOurs = ({ metadata, createdAt, history }: Session): boolean => {
      if (metadata.raw.forkedFromMessageId) return metadata.raw.forkedFromMessageId === marker;
      // Agents that cannot be forked drop the marker: take an untouched session in the right place.
      const samePlace =
        metadata.computerId === computer.id && metadata.path === folder && metadata.agent.id === agent.id;
      return !agent.conversations && samePlace && createdAt >= at && history.knownSeq === 0 && !metadata.picks.mode;
    };
    return until([account.changes], () => account.sessions.find(isOurs), { ms });
  }

  private async setUp(session: Session, prepared: Notes | undefined): Promise<Session> {
    const { title, notes, mode, model, effort } = this.request;
    await session.ready();
    // A process that misses our write has its own next one refused, and that one names its conversation.
    await session.hearWithin(CONNECT_MS);
    const connectedAt = performance.now();
    try {
      // The folder may have been a link to somewhere else.
      if (!this.scope.allows(session)) throw this.scope.outside("folder");
      const change = rememberSettings(session, { mode, model, effort }, this.policy);
      await session.update({ ...change, title, notes: { ...change.notes, ...notes, ...prepared } });
    } catch (error) {
      if (!hasCode(error, "server_unreachable")) await stop(this.scope, session);
      throw error;
    }
    await outwaitFirstRead(session, connectedAt);
    return session;
  }
}

function stillStarting(idempotencyKey: string): Failure {
  const advice =
    "The session has not appeared yet, but still may. Repeat the call with this idempotencyKey to adopt it.";
  return new Failure("outcome_unknown", advice, { idempotencyKey });
}
