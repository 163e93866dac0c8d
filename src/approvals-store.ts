import type { Account } from "./account";
import type { ScopeRules } from "./config";
import type { Policy, Surface } from "./config-file";
import { Failure } from "./errors";
import { asObject, type Json, parseJson } from "./json";
import type { Relay } from "./relay";
import { type Artifact, Artifacts, Claims } from "./relay-storage";
import { type Patience, until } from "./waiting";

const KIND = "approval_request.v1";
const WRITE_ATTEMPTS = 5;
const STAGES = { open: 0, approved: 1, executed: 2, failed: 2, rejected: 2 };

export type Decision = "approve" | "reject";

/** Happier's record, plus what it takes to run the action anywhere just as its requester would have. */
export interface Approval {
  v: 1;
  /** `approved` lasts while the action runs, and for good if its runner died: it is never run again. */
  status: "open" | "approved" | "executed" | "failed" | "rejected";
  createdAtMs: number;
  expiresAtMs: number;
  actionId: string;
  actionArgs: Json;
  summary?: string;
  /** The target in words, for whoever decides. */
  preview?: Json;
  createdBy: { surface: Surface; sessionId?: string };
  scope: ScopeRules;
  policy: Policy;
  decision?: { kind: Decision; by: string; decidedAtMs: number };
  execution?: Json;
}

/** Approvals as encrypted artifacts on the relay. */
export class ApprovalStore {
  readonly relay: Relay;
  private readonly artifacts: Artifacts;
  /** Spares a write the read before it. If it is out of date, the relay refuses the write. */
  private lastSeen: Artifact | undefined;

  constructor(readonly account: Account) {
    this.relay = account.relay;
    this.artifacts = new Artifacts(this.relay);
  }

  create(approval: Approval): Promise<string> {
    return this.artifacts.create(headerOf(approval), JSON.stringify(approval));
  }

  async read(id: string): Promise<Approval> {
    return approvalIn(await this.fetch(id));
  }

  /** From the headers alone, newest first. */
  async list(): Promise<{ id: string; approval: Summary }[]> {
    const ours = (await this.artifacts.list()).filter(({ header }) => header.kind === KIND && header.scope);
    return ours.map(({ id, header }) => ({ id, approval: { ...header, status: header.approvalStatus } as Summary }));
  }

  /** An approval only moves forward, so a late writer leaves one that has a later status alone. */
  async advance(id: string, change: Pick<Approval, "status" | "decision" | "execution">): Promise<Approval> {
    const known = this.lastSeen?.id === id ? this.lastSeen : undefined;
    for (let attempt = 0; attempt < WRITE_ATTEMPTS; attempt++) {
      const artifact = (attempt === 0 && known) || (await this.fetch(id));
      const approval = approvalIn(artifact);
      if (STAGES[approval.status] >= STAGES[change.status]) return approval;
      const changed = { ...approval, ...change };
      this.lastSeen = await artifact.rewrite(headerOf(changed), JSON.stringify(changed));
      if (this.lastSeen) return changed;
    }
    throw new Failure("conflict", "Other writers kept changing the approval.");
  }

  /** Settles which decision counts. An artifact's own version check can let two writers through, so it cannot. */
  async claim(id: string, decision: Decision): Promise<{ won: boolean; decision?: Decision }> {
    const { won, value } = await new Claims(this.relay).take(`approval:${id}`, decision);
    return { won, decision: value };
  }

  statusOf({ status, expiresAtMs }: Summary, aheadMs = 0): Approval["status"] | "expired" {
    return status === "open" && this.relay.http.now() + aheadMs >= expiresAtMs ? "expired" : status;
  }

  /** Calls the listener with the id of each artifact that changes, and without one after a reconnect. */
  listen(listener: (id?: string) => void): () => void {
    const { updates, socket } = this.relay;
    const stops = [
      updates.listen(({ type, id }) => type === "artifact" && listener(id)),
      socket.connectionChanged.listen(() => socket.connected && listener()),
    ];
    return () => {
      for (const stop of stops) stop();
    };
  }

  /** Waits until the approval is rejected, has run or expires, and returns it as it then is. */
  async awaitOutcome(id: string, { ms, signal }: Patience): Promise<Approval> {
    const deadline = performance.now() + ms;
    let changed = false;
    const stopListening = this.listen((changedId = id) => {
      changed ||= changedId === id;
    });
    const hasChanged = (): boolean => {
      this.account.requireOpen();
      return changed;
    };
    try {
      for (; ; changed = false) {
        const approval = await this.read(id);
        const status = this.statusOf(approval);
        const leftMs = deadline - performance.now();
        if (leftMs <= 0 || (status !== "open" && status !== "approved")) return approval;
        const expiresInMs = status === "open" ? approval.expiresAtMs - this.relay.http.now() : leftMs;
        await until([this, this.account.changes], hasChanged, { ms: Math.min(leftMs, expiresInMs), signal });
      }
    } finally {
      stopListening();
    }
  }

  private async fetch(id: string): Promise<Artifact> {
    const artifact = await this.artifacts.get(id);
    if (artifact?.header.kind !== KIND || !approvalIn(artifact).scope) {
      throw new Failure("approval_not_found", "There is no such approval. See approval.request.list.");
    }
    this.lastSeen = artifact;
    return artifact;
  }
}

const approvalIn = ({ text }: Artifact): Approval => asObject(parseJson(text ?? "")) as unknown as Approval;

export type Summary = Pick<
  Approval,
  "status" | "actionId" | "createdAtMs" | "expiresAtMs" | "createdBy" | "scope" | "preview"
>;

function headerOf({ status, actionId, createdAtMs, expiresAtMs, createdBy, scope, preview }: Approval): Json {
  const title = `Approval: ${actionId}`;
  return {
    v: 1,
    kind: KIND,
    title,
    approvalStatus: status,
    actionId,
    createdAtMs,
    expiresAtMs,
    createdBy,
    scope,
    preview,
  };
}
