import type { Computer } from "./computer";
import type { Policy } from "./config-file";
import { Failure } from "./errors";
import { Checkpoints, SNAPSHOT } from "./remote-checkpoints";
import { pipeBetween } from "./remote-copy";
import { linesOf } from "./remote-git";
import { Script, Shell, sh } from "./remote-shell";
import type { Scope } from "./scope";
import type { Session } from "./session";
import { checkLaunch, reserveRoom } from "./session-launch";
import { conversationOf, relaunch } from "./session-resume";
import { modeOf, refuseSelf } from "./session-rights";
import { stop } from "./session-stop";

/** The first daemon that resumes a session which it has never seen. */
const MIN_TARGET_VERSION = ">=1.2.5";

export interface Destination {
  computer: Computer;
  folder: string;
  carryChanges: boolean;
}

/** Moves a session to another computer. If any step fails, it is put back where it was. */
export function handOff(scope: Scope, session: Session, destination: Destination, policy: Policy): Promise<void> {
  return session.outbox.add(async () => {
    const move = await checkMove(scope, session, destination, policy);
    const wasRunning = session.life === "alive";
    if (!(await stop(scope, session))) {
      throw new Failure("outcome_unknown", "The session's process was not seen to end, so it was not moved.");
    }
    try {
      await move.copyTranscript();
      const leftTree = destination.carryChanges ? await move.carryChanges() : undefined;
      const left = { [move.source.id]: { path: session.metadata.path, tree: leftTree } };
      await session.update({ notes: { formerHomes: { ...session.metadata.notes.formerHomes, ...left } } });
      await relaunch(scope, session, policy, { computer: destination.computer, folder: move.to.folder });
    } catch (error) {
      const runsOn = await move.undo(wasRunning).catch(() => undefined);
      const where = runsOn
        ? "The session runs on the computer in details.runsOn."
        : "The session is stopped; resume it.";
      throw Failure.from(error).adding(where, { runsOn: runsOn?.id });
    }
  });
}

/** Everything that can be known before the session is stopped. */
async function checkMove(scope: Scope, session: Session, destination: Destination, policy: Policy): Promise<Move> {
  const { computer: target } = destination;
  refuseSelf(session, "move itself");
  conversationOf(session);
  const source = await scope.daemonOf(session);
  if (source === target) throw new Failure("conflict", "The session is already on that computer.");
  if (session.isWorking) {
    throw new Failure("session_active", "The session is working. Wait for it, or interrupt it first.");
  }
  if (!session.channel.vault.dataKey()) {
    throw new Failure("unsupported", "The session uses Happy's old encryption, which ties it to its computer.");
  }
  if (!Bun.semver.satisfies(target.cliVersion ?? "0", MIN_TARGET_VERSION)) {
    throw new Failure("unsupported", `The target needs Happy ${MIN_TARGET_VERSION}. Update it there.`);
  }
  await checkLaunch({ computer: target, agent: session.agent, mode: modeOf(session) }, policy);
  (await reserveRoom(scope, policy, session))[Symbol.dispose]();

  const realFolder = await new Shell(target, target.os, destination.folder).run(sh`printf %s "$(pwd -P)"`);
  const folder = scope.folder(target, realFolder);
  const formerPath = session.metadata.notes.formerHomes?.[target.id]?.path;
  if (formerPath && formerPath !== folder) {
    throw new Failure("conflict", "That computer's daemon resumes the session only in its former folder.", {
      formerPath,
    });
  }
  const move = new Move(scope, session, policy, source, target, folder);
  await Promise.all([move.findTranscript(), destination.carryChanges && move.checkWorkspaces()]);
  return move;
}

class Move {
  readonly from: Shell;
  readonly to: Shell;
  private readonly transcripts: Script;
  private undoCheckpointId: string | undefined;

  constructor(
    private readonly scope: Scope,
    private readonly session: Session,
    private readonly policy: Policy,
    readonly source: Computer,
    private readonly target: Computer,
    folder: string,
  ) {
    this.from = new Shell(source, source.os, session.metadata.path);
    this.to = new Shell(target, target.os, folder);
    this.transcripts = new Script([conversationOf(session).home]);
  }

  /** The transcript's path under the agent's own folder. */
  async findTranscript(): Promise<string> {
    const pattern = `*${conversationOf(this.session).id}.jsonl`;
    const [newest] = linesOf(await this.from.run(sh`cd ${this.transcripts}; find . -name ${pattern} -exec ls -t {} +`));
    if (!newest) throw new Failure("not_found", "The agent's transcript is no longer on the session's computer.");
    return newest;
  }

  async copyTranscript(): Promise<void> {
    const formerPlace = await this.findTranscript();
    const file = sh`${this.transcripts}/${conversationOf(this.session).placeFor(this.to.folder, formerPlace)}`;
    const write = sh`umask 077; mkdir -p "$(dirname ${file})"; cat >${file}.part; mv ${file}.part ${file}`;
    await pipeBetween(this.from, sh`cat ${this.transcripts}/${formerPlace}`, this.to, write);
  }

  /** Returns a commit of the source's files, and their tree. */
  async checkWorkspaces(): Promise<{ commit: string; tree: string }> {
    const describe = sh`${SNAPSHOT}
      git rev-parse HEAD HEAD^{tree}; echo $tree; git commit-tree -p HEAD -m handoff $tree; echo "/$(git rev-parse --show-prefix)"`;
    const [ours, theirs] = await Promise.all([
      this.from.run(describe).then(linesOf),
      this.to.run(describe).then(linesOf),
    ]);
    const [head, , tree = "", commit = "", prefix] = ours;
    const [targetHead, cleanTree, targetTree, , targetPrefix] = theirs;
    if (head !== targetHead || prefix !== targetPrefix) {
      throw new Failure("conflict", "To carry changes, the target must be the same folder at the same commit.", {
        head,
        targetHead,
      });
    }
    // What this session left behind there earlier is not the target's own work.
    const leftBehind = this.session.metadata.notes.formerHomes?.[this.target.id]?.tree;
    if (![cleanTree, leftBehind, tree].includes(targetTree)) {
      throw new Failure("conflict", "The target has uncommitted changes of its own. Commit or stash them first.");
    }
    return { commit, tree };
  }

  /** Returns the tree that stays behind on the source. */
  async carryChanges(): Promise<string> {
    const { commit, tree } = await this.checkWorkspaces();
    const pack = sh`printf '%s\n^HEAD\n' ${commit} | git pack-objects -q --revs --stdout`;
    await pipeBetween(this.from, pack, this.to, sh`git unpack-objects -q`);
    this.undoCheckpointId = await new Checkpoints(this.to, this.session.id).restore(commit, "before a handoff");
    return tree;
  }

  /** Returns the computer on which the session runs afterwards. */
  async undo(wasRunning: boolean): Promise<Computer | undefined> {
    const { scope, session, source, target } = this;
    // A process on the target may have come up after all, and there must never be two.
    await target.call("stop-session", { sessionId: session.id }).catch(() => {});
    if (await session.hearWithin(3_000)) await stop(scope, session);
    if (this.undoCheckpointId)
      await new Checkpoints(this.to, session.id).rewind(this.undoCheckpointId, true).catch(() => {});
    if (!wasRunning) return undefined;
    await relaunch(scope, session, this.policy, { computer: source, folder: this.from.folder });
    return source;
  }
}
