import { readFileSync } from "node:fs";
import { hostname } from "node:os";
import { sameHost } from "./scope-places";
import type { Session } from "./session";
import { lazy } from "./waiting";

// Whether this process runs inside a Happy session, and which. An agent chooses its children's variables,
// but not their ancestors.

const HAPPY_COMMAND = /[\\/]happy[^\\/\s]*[\\/](dist[\\/]index|bin[\\/]happy)\.mjs|[\\/]bin[\\/]happy(\s|$)/;

interface Ancestor {
  pid: number;
  parent: number;
  command: string;
}

const ancestors = lazy((): Ancestor[] => {
  const lookUp = process.platform === "linux" ? fromProc : fromProcessTable();
  const line: Ancestor[] = [];
  for (let next = lookUp(process.ppid); next && next.pid > 1 && line.length < 64; next = lookUp(next.parent)) {
    // Above a daemon is whichever session happened to start it.
    if (HAPPY_COMMAND.test(next.command) && / daemon start-sync\s*$/.test(next.command)) break;
    line.push(next);
  }
  return line;
});

function fromProc(pid: number): Ancestor | undefined {
  try {
    const parent = Number(/^PPid:\s*(\d+)/m.exec(readFileSync(`/proc/${pid}/status`, "utf8"))?.[1]);
    return { pid, parent, command: readFileSync(`/proc/${pid}/cmdline`, "utf8").replaceAll("\0", " ") };
  } catch {
    return undefined;
  }
}

function fromProcessTable(): (pid: number) => Ancestor | undefined {
  const windowsQuery =
    'Get-CimInstance Win32_Process | % { "$($_.ProcessId) $($_.ParentProcessId) $($_.CommandLine)" }';
  const command =
    process.platform === "win32"
      ? ["powershell.exe", "-NoProfile", "-Command", windowsQuery]
      : ["/bin/ps", "-axww", "-o", "pid=,ppid=,command="];
  const table = Bun.spawnSync(command).stdout.toString();
  return (pid) => {
    const [, parent, rest = ""] = new RegExp(`^\\s*${pid}\\s+(\\d+)(.*)$`, "m").exec(table) ?? [];
    return parent ? { pid, parent: Number(parent), command: rest } : undefined;
  };
}

export const insideHappySession = lazy((): boolean => ancestors().some(({ command }) => HAPPY_COMMAND.test(command)));

const ownHost = lazy(hostname);

export function isSelf({ id, life, metadata: { host, pid, conversationId } }: Session): boolean {
  if (life === "stopped" || !sameHost(host, ownHost())) return false;
  // The stored process id goes stale when the phone resumes a session.
  const resumed = (command: string): boolean =>
    HAPPY_COMMAND.test(command) && command.includes(`--resume ${conversationId}`);
  // A job that outlives its shell has lost its ancestors, but still has the agent's variables.
  const { HAPPY_RECONNECT_SESSION_ID, CLAUDE_CODE_SESSION_ID, CODEX_THREAD_ID } = process.env;
  return (
    ancestors().some((ancestor) => ancestor.pid === pid || resumed(ancestor.command)) ||
    HAPPY_RECONNECT_SESSION_ID === id ||
    (conversationId !== undefined && [CLAUDE_CODE_SESSION_ID, CODEX_THREAD_ID].includes(conversationId))
  );
}
