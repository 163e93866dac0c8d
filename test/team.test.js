// One assistant runs Claude and Codex workers on two real daemons.
import { afterAll, beforeAll, expect, setDefaultTimeout, test } from "bun:test";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { ask, git, next, pending, refusal, start } from "./drive.js";
import { startRig } from "./rig/index.js";

setDefaultTimeout(180_000);

let rig;
let mcp;
let laptop;
let desktop;

beforeAll(async () => {
  rig = await startRig();
  [laptop, desktop] = await Promise.all([rig.computer({ name: "laptop" }), rig.computer({ name: "desktop" })]);
  mcp = await rig.mcp();
});
afterAll(() => rig.close());

const write = (file) => `[[bash echo done > ${file}]]`;

test("workers in their own worktrees are awaited in one loop, reviewed and cleaned up", async () => {
  const [here, there] = [laptop.project("app"), desktop.project("app")];
  const jobs = [
    { computer: "laptop", projectPath: here, worktree: "api", agent: "claude", initialMessage: write("api.txt") },
    { computer: "laptop", projectPath: here, worktree: "db", agent: "claude", initialMessage: "[[ask]]" },
    { computer: "desktop", projectPath: there, worktree: "ui", agent: "codex", initialMessage: write("ui.txt") },
  ];
  const shared = { tag: "team", permissionMode: "yolo" };
  await Promise.all(jobs.map((job) => mcp.call("start_session", { ...job, ...shared, title: job.worktree })));

  const replies = [];
  for (let cursor, working = true; working; ) {
    const watched = await mcp.call("watch_session", { filter: { tag: "team" }, until: "all", cursor });
    const asking = watched.sessions.filter(({ pendingPermissions }) => pendingPermissions);
    for (const session of asking) {
      await mcp.call("answer_question", { ...pending(session), answers: { Database: "SQLite", Checks: "Lint" } });
    }
    replies.push(...watched.sessions.filter(({ outcome }) => outcome));
    cursor = watched.cursor;
    working = watched.working + asking.length > 0;
  }
  expect(replies.map(({ title, outcome }) => `${title} ${outcome}`).sort()).toEqual([
    "api completed",
    "db completed",
    "ui completed",
  ]);
  expect([git(here, "status", "--porcelain"), git(there, "status", "--porcelain")]).toEqual(["", ""]);
  expect(await mcp.call("get_changes", { sessionId: "ui" })).toMatchObject({ branch: "ui", files: ["A ui.txt"] });

  const review = await mcp.call("execution_run_start", {
    sessionId: "api",
    intent: "review",
    backendTarget: { kind: "builtInAgent", agentId: "codex" },
  });
  const verdict = await mcp.act("execution.run.wait", { runId: review.runId });
  expect(verdict).toMatchObject({ status: "succeeded", sessionStatus: "stopped", agent: "codex" });
  expect(verdict.reply).toContain("+++ b/api.txt\n@@ -0,0 +1 @@\n+done");

  const api = { computer: "laptop", projectPath: here, worktree: "api" };
  expect(await refusal(mcp, "worktree.remove", api)).toBe("session_active");
  expect((await mcp.act("sessions.stop", { tag: "team" })).preview).toBe(true);
  expect((await mcp.call("list_sessions")).sessions).toHaveLength(3);
  const { sessions } = await mcp.act("sessions.stop", { tag: "team", confirm: true });
  expect(sessions.map(({ stopped }) => stopped)).toEqual([true, true, true]);

  const tree = join(here, ".dev/worktree/api");
  const reasonAgainstRemoving = async () =>
    (await mcp.fail("action_execute", { actionId: "worktree.remove", input: api })).error;
  expect(await reasonAgainstRemoving()).toContain("uncommitted");
  git(tree, "add", ".");
  git(tree, "commit", "-m", "Add the API");
  expect(await reasonAgainstRemoving()).toContain("unmerged");
  git(here, "merge", "api");
  await mcp.act("worktree.remove", api);
  await mcp.act("worktree.remove", { ...api, worktree: "db" });
  await mcp.act("worktree.remove", { computer: "desktop", projectPath: there, worktree: "ui", discardWork: true });
  expect(git(here, "worktree", "list").split("\n")).toHaveLength(1);
  expect(git(there, "branch", "--list", "ui")).toBe("");
  expect(existsSync(join(here, "api.txt"))).toBe(true);
});

test("starting three workers and collecting their replies takes four calls", async () => {
  const projectPath = laptop.project("four");
  for (const name of ["a", "b", "c"]) {
    await mcp.call("start_session", {
      computer: "laptop",
      projectPath,
      tag: "four",
      initialMessage: `[[say ${name}]]`,
    });
  }
  const { sessions } = await mcp.call("watch_session", { filter: { tag: "four" }, until: "all" });
  expect(sessions.map(({ reply }) => reply).sort()).toEqual(["a", "b", "c"]);
  await mcp.act("sessions.stop", { tag: "four", confirm: true });
});

test("one key gives one session and one first message, from two servers at once", async () => {
  const other = await rig.mcp();
  const projectPath = laptop.project("once");
  const input = { idempotencyKey: "job 7", worktree: "once", initialMessage: "[[say only once]]" };
  const both = await Promise.all([mcp, other].map((server) => start(server, laptop, projectPath, input)));
  expect(both[0].sessionId).toBe(both[1].sessionId);
  expect(both.map(({ created }) => created).sort()).toEqual([false, true]);
  expect(await start(other, laptop, projectPath, input)).toMatchObject({ created: false, reply: "only once" });
  expect((await rig.phone.messages(both[0].sessionId)).filter(({ role }) => role === "user")).toHaveLength(1);
  await mcp.call("stop_session", { sessionId: both[0].sessionId });
});

test("title, model, effort and env reach the agent", async () => {
  const session = await start(mcp, laptop, laptop.project("options"), {
    title: "Options",
    model: "claude-opus-4-6",
    effort: "low",
    env: { GREETING: "it's $HOME `id`" },
    permissionMode: "yolo",
    initialMessage: "[[bash printenv GREETING]]",
  });
  expect(session).toMatchObject({ title: "Options", reply: "RESULT it's $HOME `id`" });
  expect((await ask(mcp, session, "[[model]]")).reply).toBe("model claude-opus-4-6");
  expect(JSON.stringify(rig.model.requests.at(-1))).toContain('"effort":"low"');

  const { tokens } = await mcp.act("session.usage.get", { sessionId: "Options" });
  expect(tokens).toMatchObject({ input: 300, output: 30 });
  await mcp.call("stop_session", { sessionId: session.sessionId });
});

test.each(["claude", "codex"])("%s is sent an image, which can be read back", async (agent) => {
  const project = laptop.project(`images-${agent}`);
  const png = Buffer.from(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGP4z8AAAAMBAQDJ/pLvAAAAAElFTkSuQmCC",
    "base64",
  );
  writeFileSync(join(project, "dot.png"), png);
  const session = await start(mcp, laptop, project, { agent });
  expect((await ask(mcp, session, "[[images]]", { images: [join(project, "dot.png")] })).reply).toBe("images 1");

  const { content } = await mcp.result("action_execute", {
    actionId: "session.images.get",
    input: { sessionId: session.sessionId },
  });
  expect(content[1]).toEqual({ type: "image", mimeType: "image/png", data: png.toString("base64") });
  await mcp.call("stop_session", { sessionId: session.sessionId });
});

test("runs fan out, cannot write when they plan, and are picked up by another server", async () => {
  const project = desktop.project("runs");
  const { sessionId } = await start(mcp, desktop, project);
  const backendTargetKeys = ["agent:claude", "agent:codex"];
  const plans = await mcp.act("subagents.plan.start", {
    sessionId,
    backendTargetKeys,
    instructions: write("planned.txt"),
  });
  expect(plans.results.map(({ key, ok }) => [key, ok])).toEqual([
    ["claude", true],
    ["codex", true],
  ]);
  for (const { result } of plans.results) {
    expect((await mcp.act("execution.run.wait", { runId: result.runId })).status).toBe("succeeded");
    expect((await rig.phone.session(result.runId)).metadata).toMatchObject({
      parentSessionId: sessionId,
      isSideChat: true,
    });
  }
  expect(existsSync(join(project, "planned.txt"))).toBe(false);

  const starter = await rig.mcp();
  const { runId } = await starter.call("execution_run_start", {
    sessionId,
    intent: "delegate",
    instructions: "[[bash git init -q made]]",
  });
  await starter.close();
  const waiting = await mcp.act("execution.run.wait", { runId });
  expect(waiting).toMatchObject({ status: "running", timedOut: false });
  const [{ requestId }] = waiting.pendingPermissions;
  await mcp.call("deny_permission", { sessionId: runId, requestId, reason: "[[say understood]]" });
  expect(await mcp.act("execution.run.wait", { runId })).toMatchObject({
    status: "succeeded",
    reply: "understood",
    sessionStatus: "stopped",
  });

  expect(await refusal(mcp, "execution.run.send", { runId, message: "more" })).toBe("session_stopped");
  await mcp.act("execution.run.send", { runId, message: "[[hold run]]", resume: true });
  await rig.model.holding("run");
  expect(await mcp.act("execution.run.stop", { runId })).toMatchObject({ status: "cancelled", stopped: true });

  const { runs } = await (await rig.mcp()).act("execution.run.list", { sessionId });
  expect(runs.map(({ intent, status }) => `${intent} ${status}`)).toEqual([
    "delegate cancelled",
    "plan succeeded",
    "plan succeeded",
  ]);
  expect(await refusal(mcp, "execution.run.start", { sessionId, intent: "voice_agent" })).toBe("unsupported");
  expect(await refusal(mcp, "execution.run.start", { sessionId, intent: "review", permissionMode: "yolo" })).toBe(
    "execution_run_not_allowed",
  );
});

test("a Claude reviewer sees the committed diff", async () => {
  const project = desktop.project("review");
  const base = git(project, "rev-parse", "HEAD");
  writeFileSync(join(project, "committed.txt"), "kept\n");
  git(project, "add", ".");
  git(project, "commit", "-m", "Add a file");
  writeFileSync(join(project, "loose.txt"), "loose\n");
  const { sessionId } = await start(mcp, desktop, project);
  const input = {
    sessionId,
    engineIds: ["claude"],
    changeType: "committed",
    base: { kind: "commit", baseCommit: base },
  };
  const [{ result }] = (await mcp.act("review.start", input)).results;
  const { reply } = await next(mcp, { sessionId: result.runId });
  expect(reply).toContain("+kept");
  expect(reply).not.toContain("loose");
});

test("teammates are listed from the transcript and addressed through the lead", async () => {
  const project = laptop.project("teams");
  const session = await start(mcp, laptop, project, { teams: true, permissionMode: "yolo" });
  const { sessionId } = session;
  await ask(mcp, session, "[[bash printenv CLAUDE_CODE_EXPERIMENTAL_AGENT_TEAMS > teams]]");
  expect(readFileSync(join(project, "teams"), "utf8")).toBe("1\n");
  const teammate = {
    description: "Test things",
    prompt: "x".repeat(2000),
    subagent_type: "general-purpose",
    name: "tester",
  };
  await ask(mcp, session, `[[tool Agent ${JSON.stringify(teammate)}]]`);

  expect((await mcp.act("session.team.list", { sessionId })).teammates).toMatchObject([{ name: "tester" }]);
  expect(await refusal(mcp, "session.team.send", { sessionId, teammate: "nobody", message: "hi" })).toBe("not_found");
  const sent = await mcp.act("session.team.send", { sessionId, message: "Cover logout" });
  expect(sent).toMatchObject({ recipients: ["tester"], note: expect.stringContaining("lead's doing") });
  await rig.phone.untilText(sessionId, /SendMessage.*\["tester"\].*Cover logout/s);
});

test.each([
  ["claude", "claude-haiku-4-5"],
  ["codex", "gpt-5.4"],
])("%s workers are steered together, read in every way, and put away", async (agent, modelId) => {
  const project = laptop.project(`herd-${agent}`);
  const herd = { tag: `herd-${agent}`, confirm: true };
  const workers = await Promise.all([1, 2].map(() => start(mcp, laptop, project, { agent, tag: herd.tag })));
  const [{ sessionId }] = workers;

  await Promise.all(workers.map((worker, n) => ask(mcp, worker, `[[hold ${agent}-${n}]]`, { wait: false })));
  await Promise.all(workers.map((_, n) => rig.model.holding(`${agent}-${n}`)));
  const interrupted = { ok: true, interrupted: true };
  expect((await mcp.act("sessions.interrupt", herd)).sessions).toMatchObject([interrupted, interrupted]);

  await mcp.act("session.model.set", { sessionId, modelId });
  const followed = await mcp.act("transcript.follow", { sessionId });
  await mcp.act("sessions.send", { ...herd, message: "[[model]]" });
  const { sessions } = await mcp.call("watch_session", { filter: { tag: herd.tag }, until: "all" });
  const reply = `model ${modelId}`;
  expect(sessions.map(({ outcome }) => outcome)).toEqual(["completed", "completed"]);
  expect(sessions.filter((worker) => worker.reply === reply)).toMatchObject([{ sessionId }]);

  const lastText = async (id, input) => (await mcp.act(id, { sessionId, ...input })).messages.at(-1).text;
  expect(await lastText("session.history.get")).toBe(reply);
  expect(await lastText("session.messages.recent.get")).toBe(reply);
  expect(await lastText("transcript.follow", { cursor: followed.cursor })).toBe(reply);
  expect((await mcp.act("transcript.search", { sessionId, query: reply })).matches).toMatchObject([{ excerpt: reply }]);
  expect(await mcp.act("session.status.get", { sessionId })).toMatchObject({ status: "idle", reply, model: modelId });
  expect(await mcp.act("session.activity.get", { sessionId })).toMatchObject({ active: true, pendingCount: 0 });
  expect((await mcp.act("session.usage.get", { sessionId })).tokens.output).toBeGreaterThan(0);

  const task = { sessionId, backendTargetKeys: [agent], instructions: "[[say delegated]]" };
  const { runId } = (await mcp.act("subagents.delegate.start", task)).results[0].result;
  await mcp.act("execution.run.wait", { runId });
  expect(await mcp.act("execution.run.get", { runId })).toMatchObject({ status: "succeeded", reply: "delegated" });

  const lifecycle = async () => (await rig.phone.session(sessionId)).metadata.lifecycleState;
  expect(await refusal(mcp, "session.archive", { sessionId })).toBe("session_active");
  await mcp.act("sessions.stop", herd);
  await mcp.act("session.unarchive", { sessionId });
  expect(await lifecycle()).toBeUndefined();
  await mcp.act("session.archive", { sessionId });
  expect(await lifecycle()).toBe("archived");
});
