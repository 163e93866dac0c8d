import { posix } from "node:path";
import * as z from "zod";
import { action, type Context } from "./actions";
import * as field from "./actions-fields";
import { Failure } from "./errors";
import { unlessEmpty } from "./json";
import { RESULT_CHARS } from "./limits";
import { Checkpoints } from "./remote-checkpoints";
import { linesOf, NEXT_PART, readChanges } from "./remote-git";
import { type Script, Shell, sh } from "./remote-shell";
import { isWithin } from "./scope-places";
import type { Session } from "./session";
import { isSelf } from "./session-self";

/** In base64, a page of this size still fits a script's output. */
const MAX_PAGE_BYTES = 60_000;
const pageBytes = z.int().min(100).max(MAX_PAGE_BYTES).default(RESULT_CHARS);

async function folderOf(context: Context, sessionId: string | undefined): Promise<{ session: Session; shell: Shell }> {
  const session = await context.locate(sessionId);
  return { session, shell: await Shell.inFolderOf(await context.scope(), session) };
}

/** A page that is not the last ends with a whole line if it has one, and else with a whole character. */
function endPage(page: Buffer, offset: number, totalBytes: number): { text: string; next?: number } {
  if (offset + page.length >= totalBytes) return { text: page.toString() };
  const end = page.lastIndexOf("\n") + 1 || page.findLastIndex((byte) => (byte & 0xc0) !== 0x80) || page.length;
  return { text: page.toString("utf8", 0, Math.max(end, 1)), next: offset + Math.max(end, 1) };
}

export const getChanges = action({
  id: "session.changes.get",
  tool: "get_changes",
  title: "See what changed",
  description:
    "Gives the branch, commits, changed files and diff of a session's folder, new files included. Changes nothing.",
  keywords: "diff git status patch",
  effect: "read",
  lists: ["default"],
  input: () => ({
    sessionId: field.optionalSessionId,
    base: field.optionalName.describe("Branch or commit; by default where its worktree began, or HEAD"),
    path: field.optionalName.describe("Only this file or folder"),
    maxBytes: pageBytes,
    cursor: field.cursor,
  }),
  example: { sessionId: "fix-login", base: "main" },
  async run({ sessionId, base, path, maxBytes, cursor }, context) {
    const [, start, checksum] = /^d(\d{1,12})\.(\d+)$/.exec(cursor ?? "") ?? [];
    if (cursor && !start) throw Failure.badCursor();
    const { session, shell } = await folderOf(context, sessionId);
    const offset = Number(start ?? 0);
    const query = {
      base: base ?? session.metadata.notes.worktree?.base,
      path: inside(shell, path),
      offset,
      bytes: maxBytes,
    };
    const { branch, commits, files, fileCount, page, totalBytes, ...changes } = await readChanges(shell, query);
    if (cursor && checksum !== changes.checksum) {
      throw new Failure("conflict", "The diff is no longer the one that the cursor pages. Start again without it.");
    }
    const { text, next } = endPage(page, offset, totalBytes);
    const overview = {
      branch,
      base: changes.base,
      commits: unlessEmpty(commits),
      fileCount,
      files: unlessEmpty(files),
    };
    return {
      sessionId: session.id,
      ...(!cursor && overview),
      diff: text || undefined,
      totalBytes,
      cursor: next && `d${next}.${changes.checksum}`,
    };
  },
});

const outsideFolder = (): Failure => new Failure("out_of_scope", "That path is outside the session's folder.");

function inside({ folder }: Shell, path = "."): string {
  const whole = posix.resolve(folder, path);
  if (!isWithin(whole, folder, {})) throw outsideFolder();
  return posix.relative(folder, whole) || ".";
}

/** Sets `$file` to where a path really leads, which links can make some other place. */
function locate(shell: Shell, path: string | undefined): Script {
  const named = `./${inside(shell, path)}`;
  return sh`
    [ -e ${named} ] || ${new Failure("not_found", "There is no such file.", { path })}
    file=$(realpath ${named}); root=$(pwd -P | sed 's,/$,,')
    case "$file/" in "$root"/*) ;; *) ${outsideFolder()} ;; esac`;
}

export const readFile = action({
  id: "session.file.read",
  title: "Read a file",
  description: "Reads a text file inside a session's folder, a page at a time.",
  keywords: "open cat view source contents",
  effect: "read",
  input: () => ({ sessionId: field.optionalSessionId, path: field.name, maxBytes: pageBytes, cursor: field.cursor }),
  example: { sessionId: "fix-login", path: "src/login.ts" },
  async run({ sessionId, path, maxBytes, cursor = "f0" }, context) {
    if (!/^f\d{1,15}$/.test(cursor)) throw Failure.badCursor();
    const offset = Number(cursor.slice(1));
    const { session, shell } = await folderOf(context, sessionId);
    const output = await shell.run(sh`
      ${locate(shell, path)}
      [ -f "$file" ] || ${new Failure("invalid_arguments", "That is not a plain file.", { path })}
      wc -c <"$file"; ${NEXT_PART}
      tail -c +${offset + 1} "$file" | head -c ${maxBytes} | base64`);
    const [size, encoded = ""] = output.split("\0");
    const page = Buffer.from(encoded, "base64");
    if (page.includes(0))
      throw new Failure("unsupported", "That is not a text file.", { path, totalBytes: Number(size) });
    const { text, next } = endPage(page, offset, Number(size));
    return { sessionId: session.id, path, text, totalBytes: Number(size), cursor: next && `f${next}` };
  },
});

export const searchFiles = action({
  id: "session.files.search",
  title: "Search files",
  description: "Finds the lines that hold a text, in the files of a session's folder that git does not ignore.",
  keywords: "grep code",
  effect: "read",
  does: { "session.file.read": true },
  input: () => ({
    sessionId: field.optionalSessionId,
    query: z.string().min(1).max(1_000),
    regex: field.flag.describe("The query is an extended regular expression"),
    ignoreCase: field.flag,
    path: field.optionalName,
    limit: field.limit(30, 300),
  }),
  example: { sessionId: "fix-login", query: "TODO" },
  async run({ sessionId, query, regex, ignoreCase, path, limit }, context) {
    const { session, shell } = await folderOf(context, sessionId);
    const options = sh`-n -I ${regex ? "-E" : "-F"} ${ignoreCase ? sh`-i` : sh``} -e ${query} -- ${inside(shell, path)}`;
    const output = await shell.run(sh`
      ${locate(shell, path)}
      grep ${regex ? "-E" : "-F"} -e ${query} /dev/null || [ $? = 1 ] || ${new Failure("invalid_arguments", "That is not a valid regular expression.")}
      if git rev-parse --git-dir >/dev/null 2>&1
      then git -c core.quotePath=false -c core.fsmonitor=false --literal-pathspecs grep --untracked --no-color ${options}
      else grep -r -H ${options}
      fi | head -n ${limit + 1} | cut -c 1-300`);
    const lines = linesOf(output).map((line) => line.replace(/^\.\//, ""));
    return { sessionId: session.id, matches: lines.slice(0, limit), cut: lines.length > limit || undefined };
  },
});

export const createCheckpoint = action({
  id: "session.checkpoint.create",
  title: "Take a checkpoint",
  description:
    "Snapshots a session's folder in git, untracked files included, without touching the index, branches or stash. The newest 20 are kept.",
  keywords: "save backup",
  effect: "write",
  input: () => ({ sessionId: field.optionalSessionId, label: field.title.optional() }),
  example: { sessionId: "fix-login", label: "before the refactor" },
  async run({ sessionId, label = "" }, context) {
    const { session, shell } = await folderOf(context, sessionId);
    return { sessionId: session.id, checkpointId: await new Checkpoints(shell, session.id).create(label) };
  },
});

export const listCheckpoints = action({
  id: "session.checkpoint.list",
  title: "List checkpoints",
  description: "Lists a session's checkpoints, newest first.",
  effect: "read",
  input: () => ({ sessionId: field.optionalSessionId }),
  example: { sessionId: "fix-login" },
  async run({ sessionId }, context) {
    const { session, shell } = await folderOf(context, sessionId);
    return { sessionId: session.id, checkpoints: await new Checkpoints(shell, session.id).list() };
  },
});

const rewindInput = () => ({
  sessionId: field.optionalSessionId,
  checkpointId: z.coerce.string().trim().regex(/^\d+$/, "must be an id from session.checkpoint.list").optional(),
  confirm: field.flag.describe("Without it, only a preview is given"),
});

export const rewindToCheckpoint = action({
  id: "session.checkpoint.rewind",
  title: "Rewind files to a checkpoint",
  description:
    "Restores a session's files to a checkpoint (the newest by default), after saving the present state as another. The conversation stays.",
  keywords: "undo revert edits",
  effect: "destructive",
  input: rewindInput,
  example: { sessionId: "fix-login", confirm: true },
  async pin({ sessionId, checkpointId }, context) {
    const { session, shell } = await folderOf(context, sessionId);
    return { checkpointId: checkpointId ?? (await new Checkpoints(shell, session.id).list())[0]?.checkpointId };
  },
  async run({ sessionId, checkpointId, confirm = false }, context) {
    const { session, shell } = await folderOf(context, sessionId);
    const scope = await context.scope();
    const sharesFolder = (other: Session): boolean =>
      other.metadata.computerId === session.metadata.computerId &&
      other.metadata.path === shell.folder &&
      (other === session || !isSelf(other));
    const neighbours = confirm ? (await scope.running(sharesFolder)).sessions : [];
    // No message of ours may start the agent while its files change.
    return session.outbox.add(async () => {
      const busy = neighbours.find(({ isWorking }) => isWorking);
      if (busy)
        throw new Failure("session_active", "An agent is working in that folder. Wait for it, or interrupt it.", {
          sessionId: busy.id,
        });
      const rewind = await new Checkpoints(shell, session.id).rewind(checkpointId, confirm);
      return { sessionId: session.id, preview: !confirm || undefined, ...rewind };
    });
  },
});
