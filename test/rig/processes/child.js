import { spawn } from "node:child_process";
import { Watchers } from "../waiting.js";
import { record } from "./ledger.js";

/** Starts a process in a group of its own, enters it in a ledger and collects what it prints. */
export function startChild(command, args, { ledger, env, cwd }) {
  const child = spawn(command, args, { env, cwd, detached: true });
  if (child.pid) record(ledger, child.pid);

  const printed = { stdout: "", stderr: "", both: "" };
  const watchers = new Watchers();
  let ended = false;

  for (const stream of ["stdout", "stderr"]) {
    child[stream].setEncoding("utf8").on("data", (text) => {
      printed[stream] += text;
      printed.both += text;
      watchers.changed();
    });
  }
  // A child may exit without reading its input.
  child.stdin.on("error", () => {});

  const exited = new Promise((resolve, reject) => {
    child.on("error", reject);
    child.on("close", (code, signal) => {
      ended = true;
      watchers.changed();
      resolve({ code, signal, stdout: printed.stdout, stderr: printed.stderr });
    });
  });

  return {
    pid: child.pid,
    stdin: child.stdin,
    exited,
    output: () => printed.both,
    stdout: () => printed.stdout,
    stderr: () => printed.stderr,
    kill: (signal = "SIGTERM") => child.kill(signal),

    /** Resolves with the match, in stdout and stderr together. */
    untilOutput(pattern, { from = 0, timeoutMs } = {}) {
      const describe = () => `${pattern} from ${command}, which printed:\n${printed.both}`;
      const probe = () => {
        const match = printed.both.slice(from).match(pattern);
        if (!match && ended) throw new Error(`The process ended before ${describe()}`);
        return match;
      };
      return watchers.until(probe, describe, timeoutMs);
    },
  };
}
