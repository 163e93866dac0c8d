import * as z from "zod";
import { action } from "./actions";
import * as field from "./actions-fields";

const artifactId = z.string().trim().toLowerCase().pipe(z.uuid());

export const createApproval = action({
  id: "approval.request.create",
  title: "Ask for approval",
  description: "Asks the user to approve an action, which then runs once with exactly these arguments.",
  effect: "write",
  input: () => ({
    actionId: field.name,
    actionArgs: z.looseObject({}).optional(),
    summary: field.title.optional().describe("Shown beside the arguments, as the requester's own words"),
    createdBy: z.unknown().optional().describe("Has no effect: the server records who asked"),
    preview: z.unknown().optional().describe("Has no effect: the arguments themselves are shown"),
  }),
  example: { actionId: "session.stop", actionArgs: { sessionId: "fix-login" }, summary: "Its work is merged." },
  run: async ({ actionId, actionArgs, summary }, context) =>
    context.approvals.request(context.find(actionId), actionArgs, context, summary),
});

export const listApprovals = action({
  id: "approval.request.list",
  title: "List approvals",
  description: "Lists approval requests, newest first.",
  keywords: "inbox pending",
  effect: "read",
  input: () => ({
    status: z.enum(["open", "approved", "executed", "failed", "rejected", "expired"]).optional(),
    limit: field.limit(20, 100),
  }),
  example: { status: "open" },
  run: async ({ status, limit }, context) => ({ approvals: await context.approvals.list(context, status, limit) }),
});

export const getApproval = action({
  id: "approval.request.get",
  title: "Read an approval",
  description:
    "Gives an approval's status and, once its action has run, the result. With wait, waits for the decision.",
  effect: "read",
  input: () => ({ artifactId, wait: field.flag, timeoutSeconds: field.timeoutSeconds }),
  example: { artifactId: "2765bc88-69ea-4316-9085-290ce5b3a3b6", wait: true },
  run: async ({ artifactId, wait, timeoutSeconds }, context) =>
    context.approvals.get(artifactId, context, wait ? context.patience(timeoutSeconds) : undefined),
});

export const decideApproval = action({
  id: "approval.request.decide",
  title: "Decide an approval",
  description: "Approves or rejects a request that another surface made. Approving runs its action.",
  effect: "destructive",
  input: () => ({ artifactId, decision: z.enum(["approve", "reject"]) }),
  example: { artifactId: "2765bc88-69ea-4316-9085-290ce5b3a3b6", decision: "approve" },
  run: ({ artifactId, decision }, context) => context.approvals.decide(artifactId, decision === "approve", context),
});
