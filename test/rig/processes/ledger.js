// A ledger is a folder with one empty file per process that the rig started, named by pid. It lives on disk so that
// it outlasts a test process that dies, and so that sessions which detach from their daemon can add themselves.
import { execFileSync, spawnSync } from "node:child_process";
import { existsSync, readdirSync, rmSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";

// `ps` reports a process's age in whole seconds.
const AGE_SLACK_MS = 2_000;

export const record = (ledger, pid) => writeFileSync(join(ledger, String(pid)), "");

/** Kills the recorded processes, their process groups and their descendants, and returns when all are gone. */
export function endRecorded(ledger) {
  if (!existsSync(ledger)) return;
  endTmuxServer(ledger);
  for (let pids = survivors(ledger); pids.length; pids = survivors(ledger)) {
    for (const pid of pids) kill(pid);
  }
  for (const name of readdirSync(ledger)) rmSync(join(ledger, name), { recursive: true, force: true });
}

/** A tmux server is nobody's child, so a computer keeps the socket of its private one in its ledger. */
function endTmuxServer(ledger) {
  const socket = join(ledger, `tmux-${process.getuid()}`, "default");
  if (existsSync(socket)) spawnSync("tmux", ["-S", socket, "kill-server"], { env: { PATH: process.env.PATH } });
}

function survivors(ledger) {
  const names = readdirSync(ledger).filter((name) => /^\d+$/.test(name));
  if (names.length === 0) return [];
  const recordedAt = new Map(names.map((name) => [Number(name), statSync(join(ledger, name)).mtimeMs]));
  const running = runningProcesses();

  // A process that is younger than its entry is a stranger who was given a recycled pid.
  for (const { pid, startedAt } of running) {
    if (startedAt > recordedAt.get(pid) + AGE_SLACK_MS) recordedAt.delete(pid);
  }

  const ours = new Set(running.filter(({ pid, group }) => recordedAt.has(pid) || recordedAt.has(group)));
  for (const { pid } of ours) {
    for (const child of running) if (child.parent === pid) ours.add(child);
  }
  return [...ours].map(({ pid }) => pid);
}

function runningProcesses() {
  const now = Date.now();
  const options = { encoding: "utf8", env: { PATH: process.env.PATH } };
  return execFileSync("ps", ["-A", "-o", "pid=,ppid=,pgid=,stat=,etime="], options)
    .trim()
    .split("\n")
    .map((line) => line.trim().split(/\s+/))
    .filter(([, , , state]) => !state.startsWith("Z"))
    .map(([pid, parent, group, , age]) => ({ pid: +pid, parent: +parent, group: +group, startedAt: now - ageMs(age) }));
}

function ageMs(elapsed) {
  const [seconds, minutes, hours = 0, days = 0] = elapsed.split(/[-:]/).map(Number).reverse();
  return (((days * 24 + hours) * 60 + minutes) * 60 + seconds) * 1000;
}

function kill(pid) {
  try {
    process.kill(pid, "SIGKILL");
  } catch (error) {
    if (error.code !== "ESRCH") throw error;
  }
}
