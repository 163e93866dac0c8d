import type { ScopeRules } from "./config";
import type { Policy, Surface } from "./config-file";
import { Failure } from "./errors";
import { asObject, type Json, parseJson } from "./json";
import type { Relay } from "./relay";
import { type Artifact, Artifacts, Claims } from "./relay-storage";

const KIND = "approval_request.v1";
const WRITE_ATTEMPTS = 5;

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
  private readonly artifacts: Artifacts;

  constructor(readonly relay: Relay) {
    this.artifacts = new Artifacts(relay);
  }

  create(approval: Approval): Promise<string> {
    return this.artifacts.create(headerOf(approval), JSON.stringify(approval));
  }

  async read(id: string): Promise<Approval> {
    return (await this.open(id)).approval;
  }

  /** From the headers alone, newest first. */
  async list(): Promise<{ id: string; approval: Summary }[]> {
    const ours = (await this.artifacts.list()).filter(({ header }) => header.kind === KIND && header.scope);
    return ours.map(({ id, header }) => ({ id, approval: { ...header, status: header.approvalStatus } as Summary }));
  }

  async update(id: string, change: Partial<Approval>): Promise<Approval> {
    for (let attempt = 0; attempt < WRITE_ATTEMPTS; attempt++) {
      const { artifact, approval } = await this.open(id);
      const changed = { ...approval, ...change };
      if (await artifact.rewrite(headerOf(changed), JSON.stringify(changed))) return changed;
    }
    throw new Failure("conflict", "Other writers kept changing the approval.");
  }

  /** Settles which decision counts. An artifact's own version check can let two writers through, so it cannot. */
  async claim(id: string, decision: Decision): Promise<{ won: boolean; decision?: Decision }> {
    const { won, value } = await new Claims(this.relay).take(`approval:${id}`, decision);
    return { won, decision: value };
  }

  statusOf({ status, expiresAtMs }: Summary): Approval["status"] | "expired" {
    return status === "open" && this.relay.http.now() >= expiresAtMs ? "expired" : status;
  }

  private async open(id: string): Promise<{ artifact: Artifact; approval: Approval }> {
    const artifact = await this.artifacts.get(id);
    const approval = asObject(parseJson(artifact?.text ?? ""));
    if (artifact?.header.kind !== KIND || !approval.scope) {
      throw new Failure("approval_not_found", "There is no such approval. See approval.request.list.");
    }
    return { artifact, approval: approval as unknown as Approval };
  }
}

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
