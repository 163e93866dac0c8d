import { Failure } from "./errors";
import { type Script, type Shell, sh, WITH_TEMP_FOLDER } from "./remote-shell";

const WORKTREES = ".dev/worktree";
const MAX_LISTED = 100;

/** Starts a script that uses git, with none of the repository's hooks or monitors and without its optional locks. */
export const IN_REPOSITORY = sh`
  export GIT_OPTIONAL_LOCKS=0 GIT_TERMINAL_PROMPT=0
  git() { command git -c core.fsmonitor=false -c core.hooksPath=/dev/null -c core.quotePath=false "$@"; }
  git rev-parse --show-toplevel >/dev/null 2>&1 ||
    ${new Failure("not_a_git_repository", "This is done with git, and the folder is not in a git repository.")}`;

/** Points git at a copy of the index, so that the user's is never written. */
export const WITH_SPARE_INDEX = sh`
  ${WITH_TEMP_FOLDER}
  cp -p "$(git rev-parse --git-path index)" "$tmp/index" 2>/dev/null || true
  export GIT_INDEX_FILE="$tmp/index"`;

export const linesOf = (text: string | undefined): string[] => text?.split("\n").filter(Boolean) ?? [];

/** A script prints this between the parts of its output. No file name or commit subject can contain it. */
export const NEXT_PART = sh`printf '\0'`;

export interface Diff {
  branch?: string;
  base: string;
  commits: string[];
  files: string[];
  fileCount: number;
  page: Buffer;
  totalBytes: number;
  checksum: string;
}

export interface ChangesQuery {
  base?: string;
  /** Leave out what is not committed. */
  committedOnly?: boolean;
  path?: string;
  offset: number;
  bytes: number;
}

/** What differs from the point where HEAD left `base`, new files included. It writes nothing to the repository. */
export async function readChanges(shell: Shell, query: ChangesQuery): Promise<Diff> {
  const unknownBase = new Failure(
    "invalid_arguments",
    "The base is no branch or commit that HEAD shares history with.",
  );
  const findBase: Script = query.base
    ? sh`git merge-base HEAD --end-of-options ${query.base} 2>/dev/null`
    : sh`git rev-parse -q --verify HEAD || git hash-object -t tree /dev/null`;
  const output = await shell.run(sh`
    ${IN_REPOSITORY}
    ${WITH_SPARE_INDEX}
    objects=$(cd "$(git rev-parse --git-path objects)" && pwd)
    mkdir -p "$tmp/objects/info"; printf '%s\n' "$objects" >"$tmp/objects/info/alternates"
    export GIT_OBJECT_DIRECTORY="$tmp/objects" GIT_LITERAL_PATHSPECS=1
    base=$(${findBase}) || ${unknownBase}
    git add --intent-to-add --ignore-errors -- . 2>/dev/null || true
    changes() {
      git diff --no-ext-diff --no-textconv --no-color --relative --src-prefix=a/ --dst-prefix=b/ "$@" \
        "$base" ${query.committedOnly ? sh`HEAD` : sh``} -- ${query.path ?? "."}
    }
    changes >"$tmp/diff" & diffing=$!
    changes --name-status >"$tmp/files"
    wait $diffing
    git branch --show-current; ${NEXT_PART}
    echo "$base" $(wc -l <"$tmp/files") $(cksum <"$tmp/diff"); ${NEXT_PART}
    git log -20 --format='%h %s' "$base..HEAD" 2>/dev/null | cut -c 1-200; ${NEXT_PART}
    head -n ${MAX_LISTED} "$tmp/files" | head -c 12000; ${NEXT_PART}
    tail -c +${query.offset + 1} "$tmp/diff" | head -c ${query.bytes} | base64`);

  const [branch, figures = "", commits, files, page = ""] = output.split("\0");
  const [base = "", fileCount, checksum = "", totalBytes] = figures.trim().split(" ");
  return {
    branch: branch?.trim() || undefined,
    base,
    commits: linesOf(commits),
    files: linesOf(files).map((line) => line.replaceAll("\t", " ")),
    fileCount: Number(fileCount),
    page: Buffer.from(page, "base64"),
    totalBytes: Number(totalBytes),
    checksum,
  };
}

export const worktreePath = (project: string, name: string): string => `${project}/${WORKTREES}/${name}`;

/** Git reads its sibling worktrees while it adds or removes one, and trips over one that is half made. */
const ONE_AT_A_TIME = sh`
  lock="$(cd "$(git rev-parse --git-common-dir)" && pwd)/happy-mcp-worktree.lock"
  until mkdir "$lock" 2>/dev/null; do
    [ -w "$(dirname "$lock")" ]
    find "$lock" -prune -mmin +1 -exec rmdir {} + 2>/dev/null || true
    sleep 0.02
  done
  trap 'rmdir "$lock"' EXIT`;

/** Makes a worktree and a branch of the same name, or finds them made. Returns the commit where the branch began. */
export async function addWorktree(shell: Shell, name: string): Promise<string> {
  const base = await shell.run(sh`
    ${IN_REPOSITORY}
    git rev-parse -q --verify HEAD >/dev/null || ${new Failure("conflict", "A worktree needs a first commit to branch from.")}
    ${ONE_AT_A_TIME}
    tree=${worktreePath(".", name)}
    if [ ! -e "$tree/.git" ]; then
      ! git show-ref -q --verify ${`refs/heads/${name}`} || ${new Failure("conflict", "A branch has that name. Choose another.")}
      mkdir -p ${WORKTREES}
      [ -e ${WORKTREES}/.gitignore ] || echo '*' >${WORKTREES}/.gitignore
      git worktree add -q -b ${name} "$tree" >&2
    fi
    git merge-base HEAD "$(git -C "$tree" rev-parse HEAD)"`);
  return base.trim();
}

export async function removeWorktree(shell: Shell, name: string, discardWork: boolean): Promise<void> {
  const wouldLose = (work: string): Failure =>
    new Failure("conflict", `The worktree has ${work}. Merge or push it, or pass discardWork to lose it.`);
  const checkNothingIsLost = sh`
    [ -z "$(git -C "$tree" status --porcelain --untracked-files=normal)" ] || ${wouldLose("uncommitted work")}
    tips="$(git -C "$tree" rev-parse HEAD) $(git rev-parse -q --verify ${`refs/heads/${name}`} || true)"
    [ -z "$(git rev-list -1 $tips --not HEAD --exclude=${name} --branches --remotes --tags)" ] || ${wouldLose("unmerged work")}`;
  await shell.run(sh`
    ${IN_REPOSITORY}
    ${ONE_AT_A_TIME}
    tree=${worktreePath(".", name)}
    [ -e "$tree/.git" ] || ${new Failure("not_found", "The project has no worktree of that name.")}
    ${discardWork ? sh`` : checkNothingIsLost}
    git worktree remove --force "$tree"
    git branch -q -D ${name} 2>/dev/null || true`);
}
