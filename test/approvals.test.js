// Calls that wait for the user: each way to decide them, and that none runs twice.
import { afterAll, beforeAll, describe, expect, setDefaultTimeout, test } from "bun:test";
import { ElicitRequestSchema } from "@modelcontextprotocol/sdk/types.js";
import { configured, gating, verdict } from "./homes.js";
import { BINARY, startRig } from "./rig/index.js";

setDefaultTimeout(60_000);

let rig;
let computer;

beforeAll(async () => {
  rig = await startRig();
  computer = await rig.simulatedComputer();
});
afterAll(() => rig.close());

const GATED = { actions: gating("session.message.send", "session.permission.respond", "session.stop") };
const serve = (config, variables, options) =>
  rig.mcp({ env: configured(rig, { ...GATED, ...config }, variables), ...options });
const outcomeOf = (mcp, artifactId) => mcp.act("approval.request.get", { artifactId, wait: true });

async function approvals(args, env) {
  const { data, error } = JSON.parse((await rig.cli(["approvals", ...args, "--json"], { env })).stdout);
  return data ?? error;
}

/** Asks to send a message to a new session. `stored` gives the user messages that the relay has for it. */
async function request(mcp, message = "the plan is secret") {
  const session = await computer.session({ title: "worker" });
  const from = rig.phone.events.length;
  const result = await mcp.call("send_message", { sessionId: session.id, message });
  return {
    ...result,
    session,
    push: () => rig.phone.until(({ title }) => title === "Approval needed", { from }),
    stored: async () =>
      (await rig.phone.messages(session.id)).flatMap(({ role, content }) => (role === "user" ? content.text : [])),
  };
}

const untilDeleted = (id) => rig.phone.until((event) => event.type === "delete-session" && event.id === id);

describe("on the command line", () => {
  test("a gated call does nothing until it is approved, and its result can be read back", async () => {
    const mcp = await serve();
    const { kind, artifactId, session, stored } = await request(mcp);
    expect(kind).toBe("approval_request_created");
    const { header, body } = await rig.phone.http("GET", `/v1/artifacts/${artifactId}`);
    expect(atob(header) + atob(body)).not.toMatch(/secret|session\./);
    expect((await rig.cli(["approvals", "list"])).stdout).toMatch(
      new RegExp(`${artifactId}.*worker.*the plan is secret`),
    );
    expect(await stored()).toEqual([]);

    const waiting = outcomeOf(mcp, artifactId);
    const execution = { ok: true, result: { sessionId: session.id } };
    expect(await approvals(["approve", artifactId])).toMatchObject({ status: "executed", execution });
    expect(await waiting).toMatchObject({ status: "executed", execution, decidedBy: "cli", timedOut: false });
    expect(await approvals(["approve", artifactId])).toMatchObject({ status: "executed", execution });
    expect((await approvals(["reject", artifactId])).code).toBe("approval_not_open");
    expect(await stored()).toEqual(["the plan is secret"]);
    expect((await rig.cli(["approvals", "list"])).stdout).not.toContain(artifactId);
  });

  test("a person at a terminal can approve what they asked for there", async () => {
    const session = await computer.session();
    const env = rig.env(configured(rig, GATED));
    const asked = await rig.cli(["send", session.id, "hello", "--json"], { env });
    const { artifactId } = JSON.parse(asked.stdout).data;
    expect(await Bun.spawn([BINARY, "approvals", "approve", artifactId], { env, terminal: {} }).exited).toBe(0);
    await rig.phone.untilText(session.id, "HEARD hello");
  });

  test("a rejected or expired one never runs", async () => {
    const mcp = await serve({ approvalTtlSeconds: 0.5 });
    const [rejected, expired] = [await request(await serve()), await request(mcp)];
    expect((await approvals(["reject", rejected.artifactId])).status).toBe("rejected");
    expect((await outcomeOf(mcp, expired.artifactId)).status).toBe("expired");
    for (const { artifactId, stored } of [rejected, expired]) {
      expect((await approvals(["approve", artifactId])).code).toBe("approval_not_open");
      expect(await stored()).toEqual([]);
    }
    expect((await approvals(["approve", crypto.randomUUID()])).code).toBe("approval_not_found");
  });
});

describe("what runs is what was shown", () => {
  test("a name, a filter and all_pending mean what they meant then", async () => {
    const mcp = await serve();
    const [first, second] = [await computer.session({ title: "pinned" }), await computer.session()];
    await mcp.act("session.tag.set", { sessionId: first.id, tag: "old" });
    await rig.phone.send(first.id, "[[bash ls]]");
    const [harmless] = await rig.phone.untilRequests(first.id);
    const byName = await mcp.call("send_message", { sessionId: "pinned", message: "hello" });
    const allPending = await mcp.call("approve_permission", { sessionId: "pinned", requestId: "all_pending" });
    const byTag = await mcp.act("sessions.stop", { tag: "old", confirm: true });

    await mcp.act("session.title.set", { sessionId: first.id, title: "renamed" });
    await mcp.act("session.title.set", { sessionId: second.id, title: "pinned" });
    await mcp.act("session.tag.set", { sessionId: second.id, tag: "old" });
    await rig.phone.rpc(first.id, "permission", { id: harmless.id, approved: true });
    await rig.phone.untilText(first.id, "ran ls");
    await rig.phone.send(first.id, "[[bash deploy]]");
    await rig.phone.until(
      ({ id, agentState }) => id === first.id && /deploy/.test(JSON.stringify(agentState?.requests)),
    );

    expect((await approvals(["approve", byName.artifactId])).execution.result.sessionId).toBe(first.id);
    expect((await approvals(["approve", allPending.artifactId])).execution.errorCode).toBe(
      "permission_request_not_found",
    );
    expect((await approvals(["approve", byTag.artifactId])).execution.result.sessions).toMatchObject([
      { sessionId: first.id },
    ]);
    expect([first.answers.length, second.isLive]).toEqual([1, true]);
  });

  test("it runs under the requester's policy and scope, not the decider's", async () => {
    const mcp = await serve({ maxPermissionMode: "default" }, { HAPPY_MCP_PROJECT_PATHS: "~/project" });
    const [loosened, moved] = [await request(mcp), await request(mcp)];
    await rig.phone.updateMetadata(loosened.session.id, (metadata) => ({ ...metadata, permissionMode: "yolo" }));
    await rig.phone.updateMetadata(moved.session.id, (metadata) => ({ ...metadata, path: "/elsewhere" }));
    expect((await approvals(["approve", loosened.artifactId])).execution.errorCode).toBe("permission_denied");
    expect((await approvals(["approve", moved.artifactId])).execution.errorCode).toBe("out_of_scope");
    expect([await loosened.stored(), await moved.stored()]).toEqual([[], []]);
  });

  test("a server with a narrower scope neither sees nor decides it", async () => {
    const { artifactId } = await request(await serve());
    const narrow = await serve({ selfApprovalSurfaces: ["mcp"] }, { HAPPY_MCP_PROJECT_PATHS: "~/project" });
    expect(JSON.stringify(await narrow.act("approval.request.list"))).not.toContain(artifactId);
    expect(await verdict(narrow, "approval.request.decide", { artifactId, decision: "approve" })).toBe("out_of_scope");
  });
});

describe("approval.request.decide", () => {
  test("is refused to the surface that asked, unless the policy of both sides allows it", async () => {
    const [strict, lax] = [await serve(), await serve({ selfApprovalSurfaces: ["mcp"] })];
    const decide = (mcp, { artifactId }) =>
      verdict(mcp, "approval.request.decide", { artifactId, decision: "approve" });
    const [fromStrict, fromLax] = [await request(strict), await request(lax)];
    expect(await decide(strict, fromStrict)).toBe("permission_denied");
    expect(await decide(lax, fromStrict)).toBe("permission_denied");
    expect(await decide(strict, fromLax)).toBe("permission_denied");
    expect(await decide(lax, fromLax)).toBe("ok");
    expect([await fromStrict.stored(), await fromLax.stored()]).toEqual([[], ["the plan is secret"]]);
  });

  test("a script cannot approve its own request, but another surface can, whatever createdBy claims", async () => {
    const { id: sessionId } = await computer.session();
    const input = {
      actionId: "session.stop",
      actionArgs: { sessionId },
      summary: "Done",
      createdBy: { surface: "mcp" },
    };
    const asked = await rig.cli([
      "tools",
      "call",
      "--tool",
      "approval.request.create",
      "--args-json",
      JSON.stringify(input),
    ]);
    const { artifactId } = JSON.parse(asked.stdout);
    expect((await approvals(["approve", artifactId])).code).toBe("permission_denied");

    const mcp = await rig.mcp();
    const decision = { artifactId, decision: "approve" };
    const wrapped = { actionId: "approval.request.decide", actionArgs: decision };
    expect(await verdict(mcp, "approval.request.create", wrapped)).toBe("invalid_arguments");
    expect((await mcp.act("approval.request.decide", decision)).execution.result.stopped).toBe(true);
  });
});

describe("through elicitation", () => {
  async function hostAnswering(answer) {
    const questions = [];
    const beforeConnect = (client) =>
      client.setRequestHandler(ElicitRequestSchema, ({ params }) => {
        questions.push(params.message);
        return answer;
      });
    return { questions, mcp: await serve({}, {}, { capabilities: { elicitation: {} }, beforeConnect }) };
  }

  test("the user sees the arguments, and a yes gives the call's own result", async () => {
    const { mcp, questions } = await hostAnswering({ action: "accept", content: { approve: true } });
    const { sessionId, session, stored } = await request(mcp);
    expect(questions).toEqual([expect.stringMatching(/session\.message\.send.*the plan is secret.*worker/s)]);
    expect([sessionId, await stored()]).toEqual([session.id, ["the plan is secret"]]);
  });

  test.each([[{ action: "decline" }], [{ action: "accept", content: { approve: false } }]])(
    "%j rejects",
    async (answer) => {
      const { mcp } = await hostAnswering(answer);
      const { errorCode, details } = await mcp.fail("stop_session", { sessionId: (await computer.session()).id });
      expect(errorCode).toBe("permission_denied");
      expect((await outcomeOf(mcp, details.artifactId)).status).toBe("rejected");
    },
  );

  test.each([[{ action: "cancel" }], [{ action: "accept" }]])("%j leaves it open", async (answer) => {
    const { kind, stored } = await request((await hostAnswering(answer)).mcp);
    expect([kind, await stored()]).toEqual(["approval_request_created", []]);
  });

  test("the phone can answer while the host still asks", async () => {
    const { mcp } = await hostAnswering(new Promise(() => {}));
    const from = rig.phone.events.length;
    const stopping = mcp.call("stop_session", { sessionId: (await computer.session()).id });
    const inbox = await rig.phone.until(({ title }) => title === "Approval needed", { from });
    const [{ id }] = await rig.phone.untilRequests(inbox.id);
    await rig.phone.rpc(inbox.id, "permission", { id, approved: true });
    expect(await stopping).toMatchObject({ stopped: true, artifactId: id });
  });
});

describe("on the phone", () => {
  test("an inbox session shows each one with Approve and Deny, and goes when none is left", async () => {
    const mcp = await serve();
    const [yes, no] = [await request(mcp, "go on"), await request(mcp, "wreck it")];
    const push = await yes.push();
    expect(push.body).toBe("session.message.send");
    const shown = await rig.phone.untilRequests(push.id, 2);
    expect(shown[0]).toMatchObject({ id: yes.artifactId, arguments: { arguments: { message: "go on" } } });
    expect((await rig.phone.session(push.id)).active).toBe(true);

    await rig.phone.rpc(push.id, "permission", { id: yes.artifactId, approved: true });
    await rig.phone.rpc(push.id, "permission", { id: no.artifactId, approved: false });
    expect(await outcomeOf(mcp, yes.artifactId)).toMatchObject({ status: "executed", decidedBy: "phone" });
    expect((await outcomeOf(mcp, no.artifactId)).status).toBe("rejected");
    expect([await yes.stored(), await no.stored()]).toEqual([["go on"], []]);
    await untilDeleted(push.id);
  });

  test("our own tools can neither see nor answer the inbox, which goes with its server", async () => {
    const mcp = await serve();
    const { artifactId, push } = await request(mcp);
    const inbox = await push();
    const other = await rig.mcp();
    expect(JSON.stringify(await other.call("list_sessions", { includeStopped: true, limit: 200 }))).not.toContain(
      inbox.id,
    );
    for (const sessionId of [inbox.id, inbox.id.slice(0, -1), "Approvals"]) {
      expect(await verdict(other, "session.permission.approve", { sessionId, requestId: artifactId })).toBe(
        "session_not_found",
      );
    }
    await mcp.close();
    await untilDeleted(inbox.id);
    expect((await other.act("approval.request.get", { artifactId })).status).toBe("open");
  });

  test("approvals wait offers one whose server was killed, and clears the dead inbox away", async () => {
    const mcp = await serve();
    const { artifactId, push, stored } = await request(mcp);
    const dead = await push();
    process.kill(mcp.pid, "SIGKILL");
    // The relay does this after ten silent minutes.
    await rig.phone.http("POST", `/v1/sessions/${dead.id}/archive`);

    const from = rig.phone.events.length;
    const waiting = approvals(["wait", artifactId]);
    const inbox = await rig.phone.until(({ title }) => title === "Approval needed", { from });
    await untilDeleted(dead.id);
    await rig.phone.rpc(inbox.id, "permission", { id: artifactId, approved: true });
    expect((await waiting).status).toBe("executed");
    expect(await stored()).toHaveLength(1);
  });

  test("one that was decided while its server was cut off leaves the inbox afterwards", async () => {
    const proxy = await rig.proxy();
    const { artifactId, push } = await request(await serve({}, { HAPPY_SERVER_URL: proxy.url }));
    const inbox = await push();
    proxy.setDown(true);
    await approvals(["reject", artifactId]);
    expect(await rig.phone.untilRequests(inbox.id)).toHaveLength(1);
    proxy.setDown(false);
    await untilDeleted(inbox.id);
  });

  test("an inbox that the user deleted comes back with the next approval", async () => {
    const mcp = await serve();
    const deleted = await (await request(mcp)).push();
    await rig.phone.deleteSession(deleted.id);
    const inbox = await (await request(mcp)).push();
    expect(await rig.phone.untilRequests(inbox.id, 2)).toHaveLength(2);
  });
});

describe("at most once", () => {
  test("when eight deciders and the phone race, one decision counts", async () => {
    const { artifactId, push, stored } = await request(await serve());
    const inbox = await push();
    const proxy = await rig.proxy();
    const { promise: together, resolve: release } = Promise.withResolvers();
    const isClaim = ({ path }) => path === "/v1/kv";
    proxy.fault((request) => {
      if (proxy.requests.filter(isClaim).length === 8) release();
      return isClaim(request) && together;
    });
    const decisions = Array.from({ length: 8 }, (_, index) => (index % 4 === 3 ? "reject" : "approve"));
    const racing = decisions.map((decision) => approvals([decision, artifactId], { HAPPY_SERVER_URL: proxy.url }));
    await together;
    const byPhone = rig.phone.rpc(inbox.id, "permission", { id: artifactId, approved: true });
    byPhone.catch(() => "The inbox may have gone by then.");

    const verdicts = (await Promise.all(racing)).map(({ status, code }) => status ?? code);
    const approved = verdicts[0] === "executed";
    const expected = approved ? { approve: "executed" } : { reject: "rejected" };
    expect(verdicts).toEqual(decisions.map((decision) => expected[decision] ?? "approval_not_open"));
    expect(await stored()).toHaveLength(Number(approved));
  });

  test("when the answer to every write is lost once", async () => {
    const proxy = await rig.proxy();
    const tried = new Set();
    proxy.fault(({ method, body }) => method === "POST" && !tried.has(body) && tried.add(body) && "lose-response");
    const env = { HAPPY_SERVER_URL: proxy.url };
    const { artifactId, session, stored } = await request(await serve({}, env));
    expect(await approvals(["approve", artifactId], env)).toMatchObject({ status: "executed", decidedBy: "cli" });
    expect(await stored()).toHaveLength(1);
    expect(JSON.stringify(await approvals(["list"]))).not.toContain(session.id);
  });

  test.each([
    ["after its claim", 0],
    ["after the action", 1],
  ])("when a decider is killed %s", async (_, runs) => {
    const { artifactId, stored } = await request(await serve());
    const proxy = await rig.proxy();
    const decider = rig.spawnCli(["approvals", "approve", artifactId], { env: { HAPPY_SERVER_URL: proxy.url } });
    // It writes the record once before the action and once after.
    const isRecording = ({ method, path }) => method === "POST" && path.endsWith(artifactId);
    proxy.fault(() => proxy.requests.filter(isRecording).length > runs && decider.kill("SIGKILL") && { status: 500 });
    expect((await decider.exited).signal).toBe("SIGKILL");

    expect((await approvals(["reject", artifactId])).code).toBe("approval_not_open");
    expect(await approvals(["approve", artifactId])).toMatchObject({
      status: "approved",
      note: expect.stringContaining("not be run again"),
    });
    expect(await stored()).toHaveLength(runs);
  });
});
