// The main job, on real Happy daemons with real Claude Code and Codex. Only the model is scripted.
import { afterAll, beforeAll, describe, expect, setDefaultTimeout, test } from "bun:test";
import { existsSync } from "node:fs";
import { join } from "node:path";
import { ask, next, pending, start } from "./drive.js";
import { eventually } from "./faults/polling.js";
import { startRig } from "./rig/index.js";

setDefaultTimeout(120_000);

describe.each([
  ["1.2.5", "dataKey"],
  ["1.2.0", "legacy"],
])("happy %s, %s encryption", (version, encryption) => {
  let rig;
  let mcp;
  let computer;

  beforeAll(async () => {
    rig = await startRig();
    computer = await rig.computer({ version, encryption });
    mcp = await rig.mcp();
  });
  afterAll(() => rig.close());

  describe.each(["claude", "codex"])("%s", (agent) => {
    let session;
    let project;
    const made = (file) => existsSync(join(project, file));
    const touch = (file, input) => ask(mcp, session, `[[bash touch ${file}]]`, input);

    test("starts under ~ and returns the first reply", async () => {
      project = computer.project(agent);
      session = await start(mcp, computer, `~${project.slice(computer.home.length)}/`, {
        agent,
        initialMessage: "[[say héllo 世界]]",
      });
      expect(session).toMatchObject({ outcome: "completed", reply: "héllo 世界", projectPath: project, agent });
    });

    test("asks by default, and an approval really runs the command", async () => {
      const asked = await touch("approved");
      expect(asked.pendingPermissions[0]).toMatchObject({ kind: "permission", answerWith: "approve_permission" });
      expect(JSON.stringify(asked.pendingPermissions[0].input)).toContain("touch approved");
      expect(made("approved")).toBe(false);

      await mcp.call("approve_permission", pending(asked));
      const done = await next(mcp, asked);
      expect(done).toMatchObject({ status: "idle", outcome: "completed" });
      expect(done.reply).toStartWith("RESULT");
      expect(made("approved")).toBe(true);
      expect((await mcp.fail("approve_permission", pending(asked))).errorCode).toBe("permission_request_not_found");
    });

    test("a denial's reason reaches the agent, which carries on", async () => {
      const asked = await touch("denied");
      await mcp.call("deny_permission", { ...pending(asked), reason: "use the other file" });
      const done = await next(mcp, asked);
      expect(done.outcome).toBe("completed");
      expect(done.reply).toMatch(/^HEARD.*use the other file/s);
      expect(made("denied")).toBe(false);
    });

    test("abort ends the turn", async () => {
      const denied = await mcp.call("deny_permission", { ...pending(await touch("aborted")), decision: "abort" });
      expect(denied).toMatchObject({ status: "idle", outcome: "denied" });
      expect(made("aborted")).toBe(false);
      expect((await ask(mcp, session, "[[say again]]")).reply).toBe("again");
    });

    test("approved_for_session is not asked about twice", async () => {
      const asked = await touch("twice");
      await mcp.call("approve_permission", { ...pending(asked), decision: "approved_for_session" });
      await next(mcp, asked);
      expect((await touch("twice")).outcome).toBe("completed");
    });

    test("queued messages each get the reply of their own turn", async () => {
      const gate = `queue-${agent}-${version}`;
      const first = ask(mcp, session, `[[hold ${gate}]]`);
      await rig.model.holding(gate);
      const queued = await mcp.call("send_message", { sessionId: session.sessionId, message: "[[say two]]" });
      expect(queued).toMatchObject({ status: "active", delivery: "queued" });
      const third = ask(mcp, session, "[[say three]]");
      await rig.phone.until(
        (event) => JSON.stringify(event).includes("[[say three]]") && event.id === session.sessionId,
      );
      rig.model.release(gate);
      expect((await first).reply).toBe(`released ${gate}`);
      expect((await third).reply).toBe("three");
    });

    test("a timeout is a normal result, and an interrupt ends the turn", async () => {
      const gate = `interrupt-${agent}-${version}`;
      const waiting = await ask(mcp, session, `[[hold ${gate}]]`, { timeoutSeconds: 0.5 });
      expect(waiting).toMatchObject({ status: "active", timedOut: true });
      await rig.model.holding(gate);
      expect((await mcp.call("interrupt_session", { sessionId: session.sessionId })).interrupted).toBe(true);
      expect(await next(mcp, waiting)).toMatchObject({ status: "idle", outcome: "interrupted" });
      expect((await mcp.call("interrupt_session", { sessionId: session.sessionId })).interrupted).toBe(false);
    });

    test("a message can interrupt first", async () => {
      const gate = `first-${agent}-${version}`;
      await mcp.call("send_message", { sessionId: session.sessionId, message: `[[hold ${gate}]]` });
      await rig.model.holding(gate);
      const result = await ask(mcp, session, "[[say instead]]", { interrupt: true });
      expect(result).toMatchObject({ interrupted: true, outcome: "completed", reply: "instead" });
    });

    test.each(["[[fail]]", "[[fail 401]]", "[[fail 429]]"])("%s gives failed", async (prompt) => {
      const result = await ask(mcp, session, prompt);
      expect(result.outcome).toBe("failed");
      expect(result.error ?? result.reply).toBeString();
      expect(await ask(mcp, session, "[[say well]]")).toMatchObject({ outcome: "completed", reply: "well" });
    });

    test("yolo never asks, lasts through an interrupt, and can be left again", async () => {
      expect((await touch("yolo", { meta: { permissionMode: "yolo" } })).outcome).toBe("completed");
      const gate = `yolo-${agent}-${version}`;
      await mcp.call("send_message", { sessionId: session.sessionId, message: `[[hold ${gate}]]` });
      await rig.model.holding(gate);
      expect((await touch("still-yolo", { interrupt: true })).outcome).toBe("completed");
      expect([made("yolo"), made("still-yolo")]).toEqual([true, true]);

      const asked = await touch("asks-again", { meta: { permissionMode: "default" } });
      await mcp.call("deny_permission", { ...pending(asked), decision: "abort" });
      expect(made("asks-again")).toBe(false);
    });

    test("read-only changes nothing, also on later messages, until it is left", async () => {
      expect((await touch("read-only", { meta: { permissionMode: "read-only" } })).outcome).toBe("completed");
      expect((await ask(mcp, session, `[[write ${project}/read-only]]`)).outcome).toBe("completed");
      expect(made("read-only")).toBe(false);
      expect((await rig.phone.session(session.sessionId)).metadata.permissionMode).toBe("read-only");

      await touch("free", { meta: { permissionMode: "yolo" } });
      expect(made("free")).toBe(true);
    });

    test("a one-message mode and model are undone on the next message", async () => {
      await mcp.act("session.permission_mode.set", { sessionId: session.sessionId, permissionMode: "default" });
      const usual = (await ask(mcp, session, "[[model]]")).reply;
      const model = agent === "claude" ? "claude-haiku-4-5" : "gpt-5.4";
      expect((await ask(mcp, session, "[[model]]", { meta: { model, once: true } })).reply).toBe(`model ${model}`);
      expect((await touch("once", { meta: { permissionMode: "yolo", once: true } })).outcome).toBe("completed");
      const restored = (await ask(mcp, session, "[[model]]")).reply;
      expect(restored).toBe(usual);
      await mcp.call("deny_permission", { ...pending(await touch("not-twice")), decision: "abort" });
    });

    test("/clear is answered, and another server reads the same state from history", async () => {
      expect((await ask(mcp, session, "/clear")).reply).toBe("Context was reset");
      await ask(mcp, session, "[[say last word]]");
      const cold = await rig.mcp();
      const seen = await cold.call("get_session", { sessionId: session.sessionId, lastN: 2 });
      expect(seen).toMatchObject({ status: "idle", outcome: "completed", reply: "last word" });
      expect(seen.messages.map(({ role, text }) => [role, text])).toEqual([
        ["user", "[[say last word]]"],
        ["agent", "last word"],
      ]);
      await cold.close();
    });

    test("stops, twice if asked, and stays readable", async () => {
      const { sessionId } = session;
      const { hostPid } = (await rig.phone.session(sessionId)).metadata;
      expect(await mcp.call("stop_session", { sessionId })).toMatchObject({ status: "stopped", stopped: true });
      expect(
        await Bun.file(`/proc/${hostPid}/cmdline`)
          .text()
          .catch(() => ""),
      ).toBe("");
      expect((await mcp.call("stop_session", { sessionId })).stopped).toBe(true);
      expect((await mcp.call("get_session", { sessionId })).reply).toBe("last word");
      expect((await mcp.fail("send_message", { sessionId, message: "hello" })).errorCode).toBe("session_stopped");
    });
  });

  describe("claude alone", () => {
    let project;
    let session;
    const made = (file) => existsSync(join(project, file));

    test("a missing folder is refused unless it may be created", async () => {
      project = join(computer.home, "new folder");
      const refused = await mcp.fail("start_session", { computer: computer.id, projectPath: project });
      expect(refused.errorCode).toBe("directory_not_found");
      expect(existsSync(project)).toBe(false);
      session = await start(mcp, computer, project, { createDirectory: true });
      expect(session.status).toBe("idle");
    });

    test("a session started without a message asks the phone's first message too", async () => {
      await rig.phone.send(session.sessionId, "[[bash touch from-phone]]");
      await rig.phone.untilRequests(session.sessionId, 1);
      const denied = await mcp.call("deny_permission", pending(await next(mcp, session)));
      expect(denied.outcome).toBe("denied");
    });

    test("answers by header, with several choices and free text, reach the model", async () => {
      const asked = await ask(mcp, session, "[[ask]]");
      expect(asked.pendingPermissions[0]).toMatchObject({ kind: "question", answerWith: "answer_question" });
      const all = await mcp.fail("approve_permission", { ...pending(asked), requestId: "all_pending" });
      expect(all.errorCode).toBe("permission_request_not_found");

      const answers = { database: "DuckDB, please", "Which checks should run?": ["lint", "Tests"] };
      await mcp.call("answer_question", { ...pending(asked), answers });
      const { reply } = await next(mcp, asked);
      expect(reply).toContain('"Which database should we use?"="DuckDB, please"');
      expect(reply).toContain('"Which checks should run?"="Lint, Tests"');
    });

    test("all_pending and allowTools", async () => {
      let state = await ask(mcp, session, "[[two touch one ;; touch two]]");
      while (state.status === "waiting_permission") {
        const grant = { sessionId: session.sessionId, requestId: "all_pending", allowTools: ["Bash(touch:*)"] };
        await mcp.call("approve_permission", grant);
        state = await next(mcp, state);
      }
      expect((await ask(mcp, session, "[[bash touch three]]")).outcome).toBe("completed");
      expect(["one", "two", "three"].map(made)).toEqual([true, true, true]);
    });

    test("a subagent's request is answered, and its words are not the reply", async () => {
      const asked = await ask(mcp, session, "[[task mkdir by-subagent]]");
      await mcp.call("approve_permission", pending(asked));
      expect((await next(mcp, asked)).outcome).toBe("completed");
      expect(made("by-subagent")).toBe(true);

      const { subagents } = await mcp.act("sessions.subagents.list", { sessionId: session.sessionId });
      expect(subagents).toHaveLength(1);
      const own = await mcp.act("sessions.subagents.list", {
        sessionId: session.sessionId,
        subagentId: subagents[0].subagentId,
      });
      expect(own.messages.some(({ tool }) => tool === "Bash")).toBe(true);
    });

    test("a background job that ends during a denied turn does not take the next message's reply", async () => {
      const job = { command: "until [ -e go ]; do sleep 0.05; done; touch went", run_in_background: true };
      const started = await ask(mcp, session, `[[tool Bash ${JSON.stringify(job)}]]`);
      await mcp.call("approve_permission", pending(started));
      await next(mcp, started);
      const asked = await ask(mcp, session, "[[bash git init -q never]]");
      await Bun.write(join(project, "go"), "");
      await eventually(() => made("went"));
      await mcp.call("deny_permission", pending(asked));
      expect((await ask(mcp, session, "[[say still here]]")).reply).toBe("still here");
    });

    test("a change of settings right after another one takes effect too", async () => {
      await ask(mcp, session, "[[say settled]]");
      await ask(mcp, session, "[[say first change]]", { meta: { effort: "low" } });
      const result = await ask(mcp, session, "[[bash touch second-change]]", { meta: { permissionMode: "read-only" } });
      expect([result.outcome, made("second-change")]).toEqual(["completed", false]);
      pending(await ask(mcp, session, "[[bash git init -q third]]", { meta: { permissionMode: "default" } }));
      await mcp.call("interrupt_session", { sessionId: session.sessionId });
    });

    test("a plan can be sent back, and stays in plan mode", async () => {
      const asked = await ask(mcp, session, "[[plan]]", { meta: { permissionMode: "plan" } });
      expect(asked.pendingPermissions[0]).toMatchObject({ kind: "plan", plan: expect.any(String) });
      await mcp.act("session.user_action.answer", {
        ...pending(asked),
        decision: "request_changes",
        reason: "add tests",
      });
      expect((await next(mcp, asked)).reply).toContain("add tests");
      expect((await mcp.call("get_session", { sessionId: session.sessionId })).permissionMode).toBe("plan");
    });

    test.each([
      ["default", "waiting_permission", "waiting_permission"],
      ["acceptEdits", "idle", "waiting_permission"],
      ["bypassPermissions", "idle", "idle"],
    ])("a plan approved with %s leaves the session in that mode", async (mode, afterEdit, afterCommand) => {
      const asked = await ask(mcp, session, "[[plan]]", { meta: { permissionMode: "plan" } });
      await mcp.call("approve_permission", { ...pending(asked), mode });
      expect((await next(mcp, asked)).outcome).toBe("completed");
      for (const [prompt, status] of [
        [`[[write ${project}/${mode}.txt]]`, afterEdit],
        [`[[bash git init -q ${mode}]]`, afterCommand],
      ]) {
        const result = await ask(mcp, session, prompt);
        expect(result.status).toBe(status);
        if (status !== "idle") await mcp.call("deny_permission", pending(result));
      }
    });

    test("a death wakes a wait, and calls then fail at once", async () => {
      const { sessionId } = session;
      const gate = `death-${version}`;
      const waiting = ask(mcp, session, `[[hold ${gate}]]`);
      await rig.model.holding(gate);
      process.kill((await rig.phone.session(sessionId)).metadata.hostPid, "SIGKILL");
      const result = await waiting;
      expect([result.status, result.outcome, result.timedOut]).toEqual(["offline", undefined, undefined]);
      expect((await mcp.fail("interrupt_session", { sessionId })).errorCode).toBe("session_offline");
      expect(await mcp.call("stop_session", { sessionId })).toMatchObject({ status: "stopped", stopped: true });
    });
  });
});
