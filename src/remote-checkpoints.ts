import { Failure } from "./errors";
import { IN_REPOSITORY, linesOf, NEXT_PART, WITH_SPARE_INDEX } from "./remote-git";
import { type Script, type Shell, sh } from "./remote-shell";

// A checkpoint is a commit of one folder's files under a ref of our own: refs/happy-mcp/checkpoints/<session>/<id>.

const KEPT = 20;

/** Sets `$tree` to the folder's files as they are now, ignored ones apart. Afterwards the spare index holds them. */
export const SNAPSHOT = sh`
  ${IN_REPOSITORY}
  ${WITH_SPARE_INDEX}
  export GIT_AUTHOR_NAME=happy-mcp-server GIT_AUTHOR_EMAIL= GIT_COMMITTER_NAME=happy-mcp-server GIT_COMMITTER_EMAIL=
  export GIT_CONFIG_PARAMETERS="'core.autocrlf=false' 'commit.gpgSign=false'"
  git add --all -- .
  tree=$(git write-tree)`;

export interface Checkpoint {
  checkpointId: string;
  createdAt: string;
  label?: string;
}

export interface Rewind {
  checkpointId: string;
  /** As `git diff --name-status` gives them, from now to the checkpoint. */
  files: string[];
  undoCheckpointId?: string;
}

export class Checkpoints {
  private readonly refs: string;

  constructor(
    private readonly shell: Shell,
    sessionId: string,
  ) {
    this.refs = `refs/happy-mcp/checkpoints/${sessionId}`;
  }

  async create(label: string): Promise<string> {
    return (await this.shell.run(sh`${SNAPSHOT}; ${this.save(label)}; ${this.prune()}`)).trim();
  }

  /** Newest first. */
  async list(): Promise<Checkpoint[]> {
    const output = await this.shell.run(
      sh`${IN_REPOSITORY}; ${this.each("%(refname:lstrip=-1) %(committerdate:unix) %(subject)")}`,
    );
    return linesOf(output).map((line) => {
      const [checkpointId = "", seconds, ...words] = line.split(" ");
      return {
        checkpointId,
        createdAt: new Date(Number(seconds) * 1000).toJSON(),
        label: words.join(" ") || undefined,
      };
    });
  }

  async rewind(checkpointId: string | undefined, apply: boolean): Promise<Rewind> {
    const missing = new Failure("not_found", "There is no such checkpoint. See session.checkpoint.list.");
    const output = await this.shell.run(sh`
      ${SNAPSHOT}
      wanted=${checkpointId ?? sh`$(${this.newestId()})`}
      goal=$(git rev-parse -q --verify ${this.refs}"/$wanted^{commit}") || ${missing}
      echo "$wanted"; ${NEXT_PART}
      ${this.goTo(apply, "before a rewind")}`);
    const [id = "", files, undo] = output.split("\0");
    return {
      checkpointId: id.trim(),
      files: linesOf(files).map((line) => line.replaceAll("\t", " ")),
      undoCheckpointId: undo?.trim() || undefined,
    };
  }

  /** Makes the folder's files those of a commit. Returns the checkpoint that undoes it. */
  async restore(commit: string, label: string): Promise<string> {
    const output = await this.shell.run(sh`${SNAPSHOT}; goal=${commit}; ${this.goTo(true, label)}`);
    return output.split("\0")[1]?.trim() ?? "";
  }

  /** Lists what differs from `$goal`, then saves the present and restores it. */
  private goTo(apply: boolean, label: string): Script {
    const restore = sh`
      ${this.save(label)}
      [ ! -s "$tmp/files" ] || git restore --source="$goal" --staged --worktree -- .
      ${this.prune()}`;
    // A file that is ignored by now would be overwritten too, so it has to be saved too.
    return sh`
      git ls-tree -r -z --name-only "$goal" | git update-index --add --remove -z --stdin 2>/dev/null || true
      tree=$(git write-tree)
      git diff-tree -r --name-status --relative "$tree" "$goal" >"$tmp/files"
      head -n 200 "$tmp/files"; ${NEXT_PART}
      ${apply ? restore : sh``}`;
  }

  /** Commits `$tree` under the next number, and prints that. */
  private save(label: string): Script {
    return sh`
      commit=$(git commit-tree -m ${label} "$tree")
      tries=0
      until id=$(($(${this.newestId()}) + 1)) && git update-ref ${this.refs}"/$id" "$commit" "" 2>/dev/null; do
        tries=$((tries + 1)); [ $tries -lt 20 ]
      done
      echo $id`;
  }

  private prune(): Script {
    return sh`${this.each("delete %(refname)")} | tail -n +${KEPT + 1} | git update-ref --stdin`;
  }

  private newestId(): Script {
    return sh`${this.each("%(refname:lstrip=-1)")} | head -n 1`;
  }

  private each(format: string): Script {
    return sh`git for-each-ref --sort=-version:refname --format=${format} ${this.refs}`;
  }
}
