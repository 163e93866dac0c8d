import { mkdirSync, readFileSync, renameSync, statSync, writeFileSync } from "node:fs";
import { homedir } from "node:os";
import { dirname, resolve } from "node:path";
import { type ErrorCode, Failure } from "./errors";

/** A path on this computer, made absolute. Hosts and models pass `~` on unexpanded. */
export const localPath = (path: string): string => resolve(path.replace(/^~(?=$|[\\/])/, homedir));

/** A file's text without its byte order mark, or undefined if there is no such file. */
export function readText(path: string): string | undefined {
  return statSync(path, { throwIfNoEntry: false }) && new TextDecoder().decode(readFileSync(path));
}

/** Reads a file that holds a secret, unless other users can read it too. */
export function readPrivate(path: string, code: ErrorCode): string | undefined {
  const mode = statSync(path, { throwIfNoEntry: false })?.mode ?? 0;
  if (process.platform !== "win32" && mode & 0o077) {
    throw new Failure(code, `${path} is open to other users. Run: chmod 600 ${JSON.stringify(path)}`);
  }
  return readText(path);
}

/** Readers see the old file or the new one, never a part. */
export function writeAtomically(path: string, text: string, mode = 0o600): void {
  mkdirSync(dirname(path), { recursive: true, mode: 0o700 });
  const draft = `${path}.${crypto.randomUUID()}.tmp`;
  writeFileSync(draft, text, { mode, flag: "wx", flush: true });
  renameSync(draft, path);
}
