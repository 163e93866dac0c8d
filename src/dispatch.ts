import type { Account } from "./account";
import { Login } from "./account-login";
import type { Action, Caller, Context, Form, Picture } from "./actions";
import { Approvals, type Authority } from "./approvals";
import { type AuditRecord, audit } from "./audit";
import { type Tool, toolNamed } from "./catalog";
import type { Config, ToolList } from "./config";
import type { Surface } from "./config-file";
import { readInput } from "./dispatch-input";
import { Failure, hasCode } from "./errors";
import { asObject, asText } from "./json";
import { LIMITS } from "./limits";
import { inBackground, log } from "./log";
import * as policies from "./policy";
import { Scope } from "./scope";
import type { Session } from "./session";
import { insideHappySession, isSelf } from "./session-self";
import { suggest } from "./text";
import { Changes, type Patience, until } from "./waiting";

export interface CallOptions {
  signal?: AbortSignal;
  /** The form in which the arguments are, if the tool's name says. */
  form?: Form;
  show?(picture: Picture): void;
  /** The caller can use only the result itself, so a call that needs approval is refused. */
  now?: boolean;
}

const surfaceOf = (caller: Caller): Surface => (insideHappySession() ? "session_agent" : caller.surface);

/** The one road to every action: parse, check the policy, seek approval, run, record. */
export class Dispatcher {
  readonly login: Login;
  readonly approvals: Approvals;
  openWaits = 0;
  private openCalls = 0;
  private readonly callEnded = new Changes();

  constructor(readonly config: Config) {
    policies.checkPolicy(config);
    this.login = new Login(config);
    this.approvals = new Approvals(config, async (actionId, input, authority, approval) => {
      const caller: Caller = { surface: "cli", waitSeconds: config.waitSeconds, targets: { tracked: [] } };
      const call = new Call(this, caller, authority, {}, approval);
      return call.start(call.find(actionId), input);
    });
  }

  newCaller(surface: Caller["surface"], waitSeconds = this.config.waitSeconds): Caller {
    return { surface, waitSeconds, targets: { primary: this.config.defaultSession, tracked: [] } };
  }

  tools(caller: Caller, list: ToolList = this.config.tools): Tool[] {
    return policies.listedTools(this.config.policy, list, () => surfaceOf(caller));
  }

  available(caller: Caller): Action[] {
    return policies.availableActions(this.config.policy, () => surfaceOf(caller));
  }

  /** Any tool's name works, listed or not, unless the policy keeps the action to discovery. */
  tool(name: string, caller: Caller): Tool {
    const tool = toolNamed(name);
    if (tool && policies.exposureOf(this.config.policy, tool.action, () => surfaceOf(caller)) !== "discoverable-only")
      return tool;
    const advice = tool
      ? ` Run ${tool.action.id} through action_execute.`
      : suggest(
          name,
          this.tools(caller, "all").map((t) => t.name),
        );
    throw new Failure("unknown_tool", `There is no tool "${name.slice(0, 80)}".${advice}`);
  }

  call<Result extends object>(
    action: Action<Result>,
    input: unknown,
    caller: Caller,
    options: CallOptions = {},
  ): Promise<Result> {
    const { scope: rules, policy } = this.config;
    this.openCalls++;
    return new Call(this, caller, { rules, policy, surface: () => surfaceOf(caller) }, options)
      .start(action, input)
      .finally(() => {
        this.openCalls--;
        this.callEnded.emit();
      });
  }

  /** Loads the account ahead of the first call. */
  warmUp(): void {
    inBackground(
      "loading the account",
      this.login.account().then((account) => new Scope(account, this.config.scope).running()),
    );
  }

  /** Gives the calls that are under way some time to finish. Waits are not waited for. */
  async drain(ms: number): Promise<void> {
    // Twice, since a call that was just read has yet to begin, and one that has just ended has yet to be written.
    await Bun.sleep(0);
    await until([this.callEnded], () => this.openCalls <= this.openWaits, { ms });
    await Bun.sleep(0);
  }

  async close(): Promise<void> {
    await this.approvals.close();
    this.login.close();
  }
}

/** One call from outside, and the context of every action that runs for it. */
class Call implements Context {
  readonly config: Config;
  readonly login: Login;
  readonly policy: Context["policy"];
  readonly surface: Context["surface"];
  readonly approvals: Approvals;
  private readonly startedAt = performance.now();
  private waits = 0;
  /** Set once the call has looked at the mirror. */
  private account: Account | undefined;

  constructor(
    private readonly dispatcher: Dispatcher,
    readonly caller: Caller,
    private readonly authority: Authority,
    private readonly options: CallOptions,
    /** The approval under which this call runs. */
    private readonly approval?: string,
  ) {
    ({ config: this.config, login: this.login, approvals: this.approvals } = dispatcher);
    ({ policy: this.policy, surface: this.surface } = authority);
  }

  async start<Result extends object>(action: Action<Result>, input: unknown): Promise<Result> {
    try {
      const result = await this.run(action, input, this.options);
      return this.account?.stale ? { ...result, stale: true } : result;
    } catch (error) {
      if (!(error instanceof Failure)) log("error", `${action.id} failed: ${(error as Error).stack}`);
      throw Failure.from(error);
    } finally {
      this.dispatcher.openWaits -= this.waits;
    }
  }

  readonly run = async <Result extends object>(
    action: Action<Result>,
    raw: unknown,
    { form, now }: CallOptions = {},
  ): Promise<Result> => {
    let decision: AuditRecord["decision"] = this.approval ? "approved" : "allowed";
    let subject = asObject(raw);
    const record = (outcome: string): void => {
      if (!policies.changesThings(action)) return;
      const target = asText(
        subject.runId ?? subject.sessionId ?? subject.artifactId ?? subject.computer ?? subject.tag,
      );
      const approval = this.approval ?? asText(subject.artifactId);
      audit(this.config.home, { surface: this.surface(), action: action.id, target, decision, outcome, approval });
    };
    try {
      policies.refuseIfReadOnly(this.policy, action);
      const { given, parsed } = readInput(action, raw, form);
      subject = parsed;
      if ((await policies.checkCall(action, parsed, this)) && !this.approval) decision = "approval_required";
      if (decision === "approval_required" && now) {
        throw new Failure(
          "permission_denied",
          `${action.id} needs the user's approval. Run it through action_execute.`,
        );
      }
      const result = await (decision === "approval_required"
        ? this.approvals.request(action, given, this)
        : action.run(parsed, this));
      subject = { ...parsed, ...result };
      record("ok");
      return result as Result;
    } catch (error) {
      if (hasCode(error, "action_disabled", "permission_denied", "out_of_scope")) decision = "refused";
      record(Failure.from(error).code);
      throw error;
    }
  };

  readonly lookUp: Context["run"] = (action, input) => this.run(action, input, { now: true });

  readonly scope = async (): Promise<Scope> => {
    this.account = await this.login.account();
    return new Scope(this.account, this.authority.rules);
  };

  readonly session = async (name: string | undefined, firstLoad?: number): Promise<Session> =>
    (await this.meantBy(name)).ready(firstLoad);

  readonly locate = async (name: string | undefined): Promise<Session> => (await this.meantBy(name)).checked();

  readonly patience = (seconds = this.caller.waitSeconds): Patience => {
    if (this.dispatcher.openWaits >= LIMITS.openWaits) {
      throw new Failure(
        "limit_exceeded",
        `${LIMITS.openWaits} waits are open already. One watch can follow many sessions.`,
      );
    }
    this.dispatcher.openWaits++;
    this.waits++;
    const deadline = this.startedAt + seconds * 1000;
    return {
      signal: this.options.signal,
      get ms() {
        return deadline - performance.now();
      },
    };
  };

  readonly show = (picture: Picture): void => this.options.show?.(picture);

  available(): Action[] {
    return policies.availableActions(this.policy, this.surface);
  }

  find(id: string): Action {
    const action = toolNamed(id)?.action;
    if (!action) {
      const advice =
        suggest(
          id,
          this.available().map((known) => known.id),
        ) || " See action_spec_search.";
      throw new Failure("unsupported_action", `There is no action "${id.slice(0, 80)}".${advice}`);
    }
    return action;
  }

  needsApproval(action: Action): boolean {
    return policies.alwaysNeedsApproval(this.policy, action, this.surface);
  }

  private async meantBy(name: string | undefined): Promise<Session> {
    const scope = await this.scope();
    const meant = name ?? this.caller.targets.primary ?? scope.account.sessions.find(isSelf)?.id;
    if (meant) return scope.find(meant);
    throw new Failure("session_not_selected", "Name a session; there is no default one. See list_sessions.");
  }
}
