import type { Action, ApprovalDesk, Context } from "./actions";
import { Inbox } from "./approvals-inbox";
import { type Approval, ApprovalStore, type Decision, type Summary } from "./approvals-store";
import { audit } from "./audit";
import type { Config, ScopeRules } from "./config";
import type { Policy, Surface } from "./config-file";
import { readInput } from "./dispatch-input";
import { Failure } from "./errors";
import { isoTime, type Json } from "./json";
import { inBackground } from "./log";
import { canBeApproved, checkCall } from "./policy";
import { covers } from "./scope-places";
import { isSelf } from "./session-self";
import { printable } from "./text";
import type { Patience } from "./waiting";

/** All of an approval's arguments have to fit on a screen, and into the inbox's state. */
const MAX_ARGUMENT_BYTES = 50_000;
/** How long one decider waits for the result of another that got there first. */
const RIVAL_MS = 10_000;
/** Our reading of the relay's clock can be this far behind, and what anyone has seen expire must not run. */
const CLOCK_LAG_MS = 1_000;
const CLOSE_MS = 2_000;

/** On whose behalf a call runs. */
export interface Authority {
  rules: ScopeRules;
  policy: Policy;
  surface(): Surface;
}

type Execute = (actionId: string, input: Json, authority: Authority, approvalId: string) => Promise<object>;

/** Holds a call back until someone approves it, then runs it at most once. */
export class Approvals implements ApprovalDesk {
  private inbox: Inbox | undefined;

  constructor(
    private readonly config: Config,
    private readonly execute: Execute,
  ) {}

  async request(action: Action, input: unknown, context: Context, summary?: string): Promise<Json> {
    if (!canBeApproved(action)) {
      throw new Failure("invalid_arguments", `${action.id} cannot be the subject of an approval.`);
    }
    const { given, parsed } = readInput(action, input);
    await checkCall(action, parsed, context);
    const scope = await context.scope();
    const { relay, sessions } = scope.account;
    const name = (parsed.runId ?? parsed.sessionId) as string | undefined;
    const session = name || "sessionId" in action.schema().shape ? await context.locate(name) : undefined;
    const target = session && { [parsed.runId ? "runId" : "sessionId"]: session.id };
    const actionArgs = { ...given, ...target, ...(await action.pin?.(parsed, context)) };
    if (JSON.stringify(actionArgs).length > MAX_ARGUMENT_BYTES) {
      throw new Failure(
        "limit_exceeded",
        "Arguments that need approval can be 50 KB at most, so that they can be read.",
      );
    }
    // Whoever runs it will not be inside this session, so its limits on itself could not be applied then.
    if (session && isSelf(session) && action.effect !== "read" && action.id !== "session.title.set") {
      throw new Failure(
        "permission_denied",
        "An agent cannot ask for approval to act on its own session. Ask the user.",
      );
    }

    const createdAtMs = Math.round(relay.http.now());
    const approval: Approval = {
      v: 1,
      status: "open",
      createdAtMs,
      expiresAtMs: createdAtMs + context.policy.approvalTtlSeconds * 1000,
      actionId: action.id,
      actionArgs,
      summary,
      preview: session && {
        title: session.metadata.title,
        projectPath: session.metadata.path,
        computer: scope.namesOf(session)[0],
      },
      createdBy: { surface: context.surface(), sessionId: sessions.find(isSelf)?.id },
      scope: scope.rules,
      policy: context.policy,
    };
    const store = new ApprovalStore(scope.account);
    const artifactId = await store.create(approval);
    if (context.caller.surface === "mcp") this.offerOnPhone(store, artifactId, approval);
    return (
      (await this.askInHost(store, artifactId, approval, context)) ?? {
        kind: "approval_request_created",
        artifactId,
        actionId: action.id,
        expiresAt: isoTime(approval.expiresAtMs),
        next: "Nothing has been done yet. Run approval.request.get with wait for the result; meanwhile the user decides, on the phone or with `happy-mcp-server approvals`.",
      }
    );
  }

  async list(context: Context, status: string | undefined, limit: number): Promise<Json[]> {
    const scope = await context.scope();
    const store = new ApprovalStore(scope.account);
    const visible = (await store.list())
      .filter(({ approval }) => covers(scope.rules, approval.scope) && (!status || store.statusOf(approval) === status))
      .slice(0, limit);
    const describeWhole = async (id: string): Promise<Json> => describe(store, id, await store.read(id));
    // Whoever may decide one has to see its arguments.
    return Promise.all(
      visible.map(({ id, approval }) =>
        store.statusOf(approval) === "open" ? describeWhole(id) : describe(store, id, approval),
      ),
    );
  }

  async get(id: string, context: Context, patience?: Patience): Promise<Json> {
    const { store, approval } = await this.open(id, context);
    if (!patience) return describe(store, id, approval);
    if (store.statusOf(approval) === "open" && !context.policy.readOnly) this.offerOnPhone(store, id, approval);
    const latest = await store.awaitOutcome(id, patience);
    return { ...describe(store, id, latest), timedOut: ["open", "approved"].includes(store.statusOf(latest)) };
  }

  async decide(id: string, approve: boolean, context: Context): Promise<Json> {
    const { store, approval } = await this.open(id, context);
    const surface = store.account.sessions.some(isSelf) ? "session_agent" : context.surface();
    const asked = approval.createdBy.surface;
    const mayDecideOwn = [approval.policy, context.policy].every((policy) =>
      policy.selfApprovalSurfaces.includes(surface),
    );
    // An agent can reach any surface, so inside a session every request counts as its own.
    const isOwn = surface === "session_agent" || (surface === asked && !context.caller.attended);
    if (isOwn && !mayDecideOwn) {
      throw new Failure(
        "permission_denied",
        "An approval cannot be decided from the surface that asked for it. Ask the user.",
      );
    }
    return describe(store, id, await this.settle(store, id, approve ? "approve" : "reject", surface, approval));
  }

  /** Takes the inbox off the phone. Its approvals stay open, and can be decided in the other ways. */
  async close(): Promise<void> {
    await Promise.race([this.inbox?.clear().catch(() => {}), Bun.sleep(CLOSE_MS)]);
  }

  private async open(id: string, context: Context): Promise<{ store: ApprovalStore; approval: Approval }> {
    const scope = await context.scope();
    const store = new ApprovalStore(scope.account);
    const approval = await store.read(id);
    if (!covers(scope.rules, approval.scope)) throw scope.outside("approval");
    return { store, approval };
  }

  private async settle(
    store: ApprovalStore,
    id: string,
    kind: Decision,
    by: string,
    read?: Approval,
  ): Promise<Approval> {
    const approval = read ?? (await store.read(id));
    const notOpen = (status: string): Failure =>
      new Failure("approval_not_open", `The approval is no longer open: ${status}.`);
    if (store.statusOf(approval, CLOCK_LAG_MS) === "expired") throw notOpen("expired");
    const claim = approval.decision ? { won: false, decision: approval.decision.kind } : await store.claim(id, kind);
    const status = claim.decision === "approve" ? "approved" : "rejected";
    if (claim.decision !== kind) throw notOpen(status);
    if (!claim.won) {
      const latest = await store.awaitOutcome(id, { ms: RIVAL_MS });
      // The winner may have died before it could write its decision down.
      return latest.status === "open" ? store.advance(id, { status }) : latest;
    }

    const record = { surface: by, action: approval.actionId, outcome: "decided", approval: id };
    audit(this.config.home, { ...record, decision: status });
    const decision = { kind, by, decidedAtMs: Math.round(store.relay.http.now()) };
    // The claim is what counts. Nobody else can act on it now, so a failure to write the record stops nothing.
    const advance = (change: Pick<Approval, "status" | "execution">): Promise<Approval> =>
      store.advance(id, { ...change, decision }).catch(() => ({ ...approval, ...change, decision }));
    const decided = advance({ status });
    if (kind === "reject") return decided;

    const authority = { rules: approval.scope, policy: approval.policy, surface: () => approval.createdBy.surface };
    const outcome = await this.execute(approval.actionId, approval.actionArgs, authority, id).then(
      (result) => ({ status: "executed" as const, execution: { ok: true, result } }),
      (error) => ({ status: "failed" as const, execution: { ok: false, ...Failure.from(error).toJSON() } }),
    );
    await decided;
    return advance(outcome);
  }

  /** Asks through MCP elicitation. Returns the action's own result, or undefined if the approval is still open. */
  private async askInHost(
    store: ApprovalStore,
    id: string,
    approval: Approval,
    context: Context,
  ): Promise<Json | undefined> {
    // Inside a session, the host that would answer is the agent's own.
    if (!context.caller.confirm || context.surface() === "session_agent") return undefined;
    const patience = context.patience(undefined);
    const asking = new AbortController();
    const signal = AbortSignal.any([asking.signal, ...(patience.signal ? [patience.signal] : [])]);
    const question = `Allow ${approval.actionId}?\n${printable(JSON.stringify(shownArguments(approval), null, 2))}`;
    const decidedElsewhere = store.awaitOutcome(id, { ms: patience.ms, signal }).catch(() => undefined);
    const answer = await Promise.race([context.caller.confirm(question, signal), decidedElsewhere]).finally(() =>
      asking.abort(),
    );
    const latest =
      typeof answer === "boolean" ? await this.settle(store, id, answer ? "approve" : "reject", "elicitation") : answer;

    if (latest?.status === "rejected")
      throw new Failure("permission_denied", "The user rejected that.", { artifactId: id });
    if (!latest?.execution) return undefined;
    const { result, errorCode, error, details } = latest.execution;
    if (latest.status === "failed") throw new Failure(errorCode as Failure["code"], String(error), details as Json);
    return { ...(result as Json), artifactId: id };
  }

  private offerOnPhone(store: ApprovalStore, id: string, approval: Approval): void {
    const expiresInMs = approval.expiresAtMs - store.relay.http.now();
    inBackground(
      "showing an approval",
      this.inboxOn(store).add(id, approval.actionId, shownArguments(approval), expiresInMs),
    );
  }

  private inboxOn(store: ApprovalStore): Inbox {
    if (this.inbox?.store.account !== store.account) {
      this.inbox = new Inbox(store, (id, approved) => {
        inBackground("deciding an approval", this.settle(store, id, approved ? "approve" : "reject", "phone"));
      });
    }
    return this.inbox;
  }
}

function shownArguments({ actionArgs, preview, summary }: Approval): Json {
  return { arguments: actionArgs, session: preview, requesterSays: summary };
}

function describe(store: ApprovalStore, artifactId: string, approval: Summary & Partial<Approval>): Json {
  const { actionId, actionArgs, preview, summary, createdBy, createdAtMs, expiresAtMs, decision, execution } = approval;
  const status = store.statusOf(approval);
  return {
    artifactId,
    status,
    execution,
    note: status === "approved" ? "It is running, or its runner died. It will not be run again." : undefined,
    actionId,
    actionArgs,
    session: preview,
    summary,
    createdBy,
    createdAt: isoTime(createdAtMs),
    expiresAt: status === "open" ? isoTime(expiresAtMs) : undefined,
    decidedBy: decision?.by,
  };
}
