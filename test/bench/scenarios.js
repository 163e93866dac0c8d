// For each action, a function that gets things ready and returns its input.
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { envelope, exchange } from "../rig/index.js";

/** These launch a real agent, which takes seconds that are not ours and vary by more than a round trip. */
export const LAUNCHING = /^(session\.(fork|rollback|handoff)|review\.start|subagents\.plan\.start)$/;

/** A turn that has only just ended is given time for a late reply, which is no part of the next action. */
const SETTLING_MS = 200;

/** `call` is a server of its own, so that getting ready is not counted. */
export async function prepareScenarios({ rig, computer, long, words, writeChanges }, call) {
  const daemons = await Promise.all([rig.computer(), rig.computer()]);
  const [project, elsewhere] = daemons.map((daemon) => daemon.project());
  writeChanges(project);
  const startReal = async (projectPath) => {
    const { sessionId } = await call("start_session", {
      computer: daemons[0].id,
      projectPath,
      initialMessage: "one",
      wait: true,
    });
    await call("send_message", { sessionId, message: "two", wait: true });
    return { sessionId };
  };
  const real = await startReal(project);
  const traveller = await startReal(daemons[0].project("travelling"));
  await call("session.checkpoint.create", real);

  const lead = await computer.session({
    metadata: { happyMcp: { tmux: "agents" } },
    history: [
      envelope({ t: "tool-call-start", call: "c", name: "Agent", args: { name: "tester" } }),
      ...exchange("hi", "hello"),
    ],
  });
  lead.handle("switch", () => void lead.setState((state) => ({ controlledByUser: !state.controlledByUser })));
  const image = join(rig.tmp("images"), "dot.gif");
  writeFileSync(image, Buffer.concat([Buffer.from("GIF89a"), Buffer.alloc(100_000)]));
  await call("send_message", { sessionId: lead.id, message: "look", images: [image], wait: true });

  const session = { sessionId: long.id };
  const temporary = [];
  const fresh = async (options) => {
    const made = await computer.session({ history: exchange("hi", "hello"), ...options });
    temporary.push(made);
    await Bun.sleep(SETTLING_MS);
    return { sessionId: made.id };
  };
  const asking = async (message) => {
    const { sessionId, pendingPermissions } = await call("send_message", { ...(await fresh()), message, wait: true });
    return { sessionId, requestId: pendingPermissions[0].requestId };
  };
  const working = async () => {
    const name = crypto.randomUUID();
    const target = await fresh();
    await call("send_message", { ...target, message: `[[hold ${name}]]` });
    await rig.model.holding(name);
    return target;
  };
  const many = async (one) => ({
    sessionIds: (await Promise.all([one(), one(), one()])).map((s) => s.sessionId),
    confirm: true,
  });
  const run = async () => ({
    runId: (
      await fresh({ metadata: { happyMcp: { run: { intent: "plan", runClass: "long_lived", parentId: lead.id } } } })
    ).sessionId,
  });
  const approval = () => ({ actionId: "session.title.set", actionArgs: { ...session, title: words(4) } });
  const asked = async () => ({ artifactId: (await call("approval.request.create", approval())).artifactId });
  const answers = { Database: "SQLite", Checks: "Lint" };
  const none = () => ({});
  const same = () => session;

  const scenarios = {
    "auth.status": none,
    "machines.list": none,
    "paths.list_recent": none,
    "agents.backends.list": none,
    "agents.models.list": none,
    "review.engines.list": () => session,
    "services.list": none,
    "servers.list": none,
    "session.target.primary.set": same,
    "session.target.tracked.set": () => ({ sessionIds: [long.id] }),
    "session.list": none,
    "session.get": same,
    "session.status.get": same,
    "session.history.get": same,
    "session.messages.recent.get": same,
    "session.activity.get": same,
    "session.watch": () => ({ sessionIds: [long.id] }),
    "session.wait.idle": same,
    "transcript.follow": same,
    "transcript.search": () => ({ ...session, query: words(2) }),
    "sessions.subagents.list": same,
    "session.usage.get": same,
    "session.images.get": () => ({ sessionId: lead.id }),
    "session.team.list": same,
    "session.team.send": async () => ({
      ...(await call("session.wait.idle", { sessionId: lead.id }).then(({ sessionId }) => ({ sessionId }))),
      message: "hi",
    }),
    "session.message.send": async () => ({ ...(await fresh()), message: words(30) }),
    "session.spawn_new": () => ({ computer: computer.id, projectPath: "/work", tag: "bench" }),
    "session.permission.approve": () => asking("[[bash ls]]"),
    "session.permission.deny": () => asking("[[bash ls]]"),
    "session.permission.respond": async () => ({ ...(await asking("[[bash ls]]")), decision: "allow" }),
    "session.question.answer": async () => ({ ...(await asking("[[ask]]")), answers }),
    "session.user_action.answer": async () => ({
      ...(await asking("[[ask]]")),
      answers: Object.entries(answers).map(([question, answer]) => ({ question, answer })),
    }),
    "session.interrupt": working,
    "session.stop": fresh,
    "session.archive": () => fresh({ live: false, metadata: { lifecycleState: "ended" } }),
    "session.unarchive": () => fresh({ live: false }),
    "session.resume": () => fresh({ live: false }),
    "session.title.set": () => ({ ...session, title: words(4) }),
    "session.tag.set": () => ({ ...session, tag: crypto.randomUUID() }),
    "session.permission_mode.set": async () => ({ ...(await fresh()), permissionMode: "acceptEdits" }),
    "session.mode.set": async () => ({ ...(await fresh()), modeId: "plan" }),
    "session.model.set": async () => ({ ...(await fresh()), modelId: "opus" }),
    "session.attach": () => ({ sessionId: lead.id }),
    "session.control.set": () => ({
      sessionId: lead.id,
      to: lead.agentState.controlledByUser ? "remote" : "terminal",
      takeOver: true,
    }),
    "sessions.send": async () => ({ ...(await many(fresh)), message: words(30) }),
    "sessions.interrupt": () => many(working),
    "sessions.stop": () => many(fresh),
    "session.changes.get": () => real,
    "session.file.read": () => ({ ...real, path: "new-1.txt" }),
    "session.files.search": () => ({ ...real, query: words(1) }),
    "session.checkpoint.create": () => real,
    "session.checkpoint.list": () => real,
    "session.checkpoint.rewind": () => ({ ...real, confirm: true }),
    async "worktree.remove"() {
      const worktree = crypto.randomUUID();
      Bun.spawnSync(["git", "worktree", "add", "-b", worktree, `.dev/worktree/${worktree}`], {
        cwd: elsewhere,
        env: daemons[1].env,
      });
      return { computer: daemons[1].id, projectPath: elsewhere, worktree };
    },
    "session.rollback.points.list": () => real,
    "session.fork": () => real,
    "session.rollback": () => real,
    async "session.handoff"() {
      const isHome = (await rig.phone.session(traveller.sessionId)).metadata.machineId === daemons[0].id;
      return { ...traveller, targetMachineId: daemons[Number(isHome)].id, projectPath: isHome ? elsewhere : undefined };
    },
    "review.start": () => ({ ...real, engineIds: ["claude"] }),
    "subagents.plan.start": () => ({ ...real, backendTargetKeys: ["claude"], instructions: "plan" }),
    "subagents.delegate.start": () => ({ ...session, backendTargetKeys: ["claude"], instructions: "work" }),
    "execution.run.start": () => ({ ...session, intent: "delegate", instructions: "work" }),
    "voice_agent.start": same,
    "execution.run.list": () => ({ sessionId: lead.id, limit: 5 }),
    "execution.run.get": run,
    "execution.run.wait": run,
    "execution.run.send": async () => ({ ...(await run()), message: "more" }),
    "execution.run.stop": run,
    "action.spec.search": () => ({ query: "rename a session" }),
    "action.spec.get": () => ({ id: "session.spawn_new" }),
    "action.options.resolve": () => ({ actionId: "session.get", fieldPath: "sessionId" }),
    "action.execute": () => ({ actionId: "session.status.get", input: session }),
    "approval.request.create": approval,
    "approval.request.list": () => ({ status: "executed" }),
    "approval.request.get": asked,
    "approval.request.decide": async () => ({ ...(await asked()), decision: "approve" }),
  };

  /** Ends whatever an action or its preparation started, so that the account keeps its size. */
  async function cleanUp(result) {
    await Promise.all(temporary.splice(0).map((each) => each.end()));
    const launched = result.created || result.parentSessionId ? result : result.results?.[0].result;
    const sessionId = launched?.runId ?? launched?.sessionId;
    if (sessionId) await call("stop_session", { sessionId });
  }
  return { scenarios, cleanUp, close: () => Promise.all(daemons.map((daemon) => daemon.stop())) };
}
