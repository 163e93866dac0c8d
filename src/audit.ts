import { appendFileSync, mkdirSync, renameSync, statSync } from "node:fs";
import { join } from "node:path";
import { log } from "./log";
import { clip } from "./text";

/** The log and its one predecessor each stay near this size. */
const MAX_BYTES = 1_000_000;

export interface AuditRecord {
  surface: string;
  action: string;
  /** A session, computer or approval, never a message or an argument. */
  target?: string;
  decision: "allowed" | "refused" | "approval_required" | "approved" | "rejected";
  /** `ok`, or an error code. */
  outcome: string;
  approval?: string;
}

let warned = false;

/** A home that cannot be written to, as in some containers, costs the log and not the work. */
export function audit(home: string, record: AuditRecord): void {
  const path = join(home, "audit.log");
  const line = JSON.stringify({ at: new Date(), ...record, target: record.target && clip(record.target, 200) });
  try {
    const size = statSync(path, { throwIfNoEntry: false })?.size;
    if (size === undefined) mkdirSync(home, { recursive: true, mode: 0o700 });
    else if (size > MAX_BYTES) renameSync(path, `${path}.1`);
    appendFileSync(path, `${line}\n`, { mode: 0o600 });
  } catch (error) {
    if (!warned) log("warn", `The audit log cannot be written: ${(error as Error).message}`);
    warned = true;
  }
}
