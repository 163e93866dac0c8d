import type { Account } from "./account";
import type { Computer } from "./computer";
import type { ScopeRules } from "./config";
import { Failure } from "./errors";
import { allowsComputer, allowsPath, requireAbsolute, sameHost } from "./scope-places";
import type { Session } from "./session";

const MAX_CANDIDATES = 10;
/** Session ids are cuids. */
const WHOLE_ID = /^[a-z0-9]{20,40}$/;

/** The part of an account that a caller may see and touch. Actions get sessions and computers from here alone. */
export class Scope {
  constructor(
    readonly account: Account,
    readonly rules: ScopeRules,
  ) {}

  get advice(): string {
    const { computers, paths } = this.rules;
    return `The scope is HAPPY_MCP_COMPUTERS=${computers.join(",")} and HAPPY_MCP_PROJECT_PATHS=${paths.join(",")}. The user can widen it by setting them to a list or to *.`;
  }

  get newestCreatedAt(): number {
    return Math.max(0, ...this.account.sessions.map(({ createdAt }) => createdAt));
  }

  allows(session: Session): boolean {
    const { metadata } = session;
    return allowsComputer(this.rules, this.namesOf(session)) && allowsPath(this.rules, metadata.path, metadata);
  }

  /** What the session's computer is called: its display name if it has one, its hostname and its id. */
  namesOf({ metadata }: Session): string[] {
    const displayName = this.account.computers.get(metadata.computerId ?? "")?.displayName;
    return [displayName, metadata.host, metadata.computerId].filter((name) => name !== undefined);
  }

  /**
   * The sessions that run or have only gone silent, and how many more the scope hides.
   * `isWanted` spares reading the others, so it has only their records to go by.
   */
  async running(isWanted = (_: Session): boolean => true): Promise<{ sessions: Session[]; hidden: number }> {
    const prepare = (): Promise<void> =>
      this.account.prepare(this.account.sessions.filter((session) => this.allows(session) && isWanted(session)));
    await Promise.all([prepare(), this.account.findResumedSessions().then(prepare)]);
    const running = this.account.sessions.filter(({ life }) => life !== "stopped");
    const sessions = running.filter((session) => this.allows(session));
    return { sessions: sessions.filter(isWanted), hidden: running.length - sessions.length };
  }

  /** Stopped ones too, newest first. */
  async *everySession(before?: string): AsyncGenerator<Session> {
    for await (const session of this.account.everySession(before)) if (this.allows(session)) yield session;
  }

  /** A session with its status and its newest messages. */
  async session(name: string, firstLoad?: number): Promise<Session> {
    return (await this.find(name)).ready(firstLoad);
  }

  /** By id, exact tag, exact title or id prefix. A running session is preferred to a stopped one. */
  async find(name: string): Promise<Session> {
    const session = (WHOLE_ID.test(name) && (await this.account.session(name))) || (await this.search(name));
    if (!this.allows(session)) throw this.outside("session");
    session.history.usedAt = performance.now();
    return session;
  }

  get computers(): Computer[] {
    return [...this.account.computers.values()].filter((computer) => this.allowsComputer(computer));
  }

  /** By id, hostname or display name. Pairing again leaves a dead twin behind, so an online one is preferred. */
  async computer(name: string | undefined): Promise<Computer> {
    const isNamed = (computer: Computer): boolean =>
      !name || namesOf(computer).some((own) => own && sameHost(own, name));
    const named = this.computers.filter(isNamed);
    const online = named.length > 1 ? await Promise.all(named.map((computer) => computer.isOnline())) : [];
    const matches = online.includes(true) ? named.filter((_, index) => online[index]) : named;
    const [first] = matches;
    if (first && matches.length === 1) return first;

    const candidates = (first ? matches : this.computers).map(({ id, host, displayName }) => ({
      computerId: id,
      hostname: host,
      displayName,
    }));
    if (first) throw new Failure("computer_ambiguous", "Several computers match. Name one by id.", { candidates });
    if ([...this.account.computers.values()].some(isNamed)) throw this.outside("computer");
    throw new Failure("computer_not_found", "No computer has that name. See list_computers.", { candidates });
  }

  computerOf(session: Session): Computer | undefined {
    return this.account.computers.get(session.metadata.computerId ?? "");
  }

  /** The daemon that can launch and copy things for a session. */
  async daemonOf(session: Session): Promise<Computer> {
    const computer = this.computerOf(session);
    if (!computer) throw new Failure("computer_not_found", "The session's computer is no longer paired.");
    await computer.requireOnline();
    return computer;
  }

  /** A folder on a computer, as an absolute path. */
  folder(computer: Computer, path: string): string {
    const folder = requireAbsolute(path, computer);
    if (!allowsPath(this.rules, folder, computer)) throw this.outside("folder");
    return folder;
  }

  outside(what: string): Failure {
    return new Failure("out_of_scope", `That ${what} is outside the scope. ${this.advice}`);
  }

  private allowsComputer(computer: Computer): boolean {
    return allowsComputer(this.rules, namesOf(computer));
  }

  private async search(name: string): Promise<Session> {
    await this.account.findResumedSessions();
    const running = this.account.sessions.filter((session) => session.life !== "stopped" && this.allows(session));
    let matches = bestMatches(running, name);
    if (matches.length === 0) {
      for await (const session of this.everySession()) matches.push(...bestMatches([session], name));
      matches = bestMatches(matches, name);
    }
    const [first] = matches;
    if (matches.length > 1) {
      const candidates = matches.slice(0, MAX_CANDIDATES).map(({ id, metadata }) => ({
        sessionId: id,
        title: metadata.title,
        projectPath: metadata.path,
      }));
      throw new Failure("session_id_ambiguous", "Several sessions match. Name one by its full id.", { candidates });
    }
    const session = first && (await this.account.session(first.id));
    if (session) return session;
    throw new Failure("session_not_found", "No session in the scope has that id, title or tag. See list_sessions.", {
      name,
    });
  }
}

const namesOf = ({ id, host, displayName }: Computer): (string | undefined)[] => [id, host, displayName];

function bestMatches(sessions: Session[], name: string): Session[] {
  const exact = sessions.filter(({ id, metadata }) => [id, metadata.notes.tag, metadata.title].includes(name));
  return exact.length > 0 ? exact : sessions.filter(({ id }) => id.startsWith(name.toLowerCase()));
}
