// Tests that are made from the catalog, so that a new action is held to them without anyone remembering to.
import { afterAll, beforeAll, describe, expect, setDefaultTimeout, test } from "bun:test";
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { auditLog, configured, homeWith, ownFile, verdict } from "./homes.js";
import { startRig } from "./rig/index.js";

setDefaultTimeout(120_000);

/** The specs of all actions, as the binary gives them. */
async function readCatalog() {
  const rig = await startRig();
  try {
    const mcp = await rig.mcp();
    const { actionSpecs } = await mcp.call("action_spec_search");
    return await Promise.all(actionSpecs.map(async ({ id }) => (await mcp.call("action_spec_get", { id })).actionSpec));
  } finally {
    await rig.close();
  }
}

const CATALOG = await readCatalog();
const cases = (specs) => specs.map((spec) => [spec.id, spec]);

/** The fields of an action that name one of these targets. */
const targetFields = ({ inputSchema }, targets) =>
  Object.keys(inputSchema.properties ?? {}).filter((name) => name in targets);

/** An action's example, aimed at these targets. */
function aim(spec, targets, fields = targetFields(spec, targets)) {
  const input = { ...spec.example, ...Object.fromEntries(fields.map((name) => [name, targets[name]])) };
  for (const inner of ["input", "actionArgs"])
    if (input[inner]) input[inner] = { ...input[inner], sessionId: targets.sessionId };
  return input;
}

const naming = (sessionId, computerId, projectPath, artifactId) => ({
  sessionId,
  sessionIds: [sessionId],
  sessionTitle: sessionId,
  runId: sessionId,
  computer: computerId,
  machineId: computerId,
  targetMachineId: computerId,
  projectPath,
  artifactId,
  timeoutSeconds: 0,
});

const askToStop = async (mcp, sessionId) =>
  (await mcp.act("approval.request.create", { actionId: "session.stop", actionArgs: { sessionId } })).artifactId;

describe("on simulated agents", () => {
  let rig;
  let computers;
  let inside;
  let outside;
  let scoped;
  let readOnly;

  /** All that has reached an agent or a daemon, or been written to a session. */
  const effects = () => [
    computers
      .flatMap((computer) => [computer, ...computer.sessions])
      .map(({ calls, received }) => [calls.filter(({ method }) => method !== "readFile").length, received?.length]),
    rig.phone.events.filter(({ type }) => type === "update-session").length,
  ];

  beforeAll(async () => {
    rig = await startRig();
    computers = [await rig.simulatedComputer({ host: "ours" }), await rig.simulatedComputer({ host: "hidden-host" })];
    const [ours, theirs] = computers;
    const owner = await rig.mcp();
    const near = await ours.session({ path: "/work/app" });
    const history = [{ role: "user", content: { type: "text", text: "hidden migration" } }];
    const run = { happyMcp: { tag: "refactor", run: { intent: "review", parentId: near.id, runClass: "long_lived" } } };
    const hidden = { title: "hidden-title", history, metadata: { ...run, modelMode: "hidden-model" } };
    const [byPath, byComputer] = [
      await ours.session({ ...hidden, path: "/work/app-hidden" }),
      await theirs.session({ ...hidden, path: "/work/app" }),
    ];
    const artifactId = await askToStop(owner, byPath.id);
    await owner.close();
    inside = naming(near.id, ours.id, "/work/app", artifactId);
    outside = [byPath, byComputer].map(({ id }) => naming(id, theirs.id, "/work/app-hidden", artifactId));
    scoped = await rig.mcp({ env: { HAPPY_MCP_COMPUTERS: "ours", HAPPY_MCP_PROJECT_PATHS: "/work/app" } });
    readOnly = await rig.mcp({ env: configured(rig, { readOnly: true }) });
  });
  afterAll(() => rig.close());

  const TARGETS = naming();
  /** A run's id says which session is meant, and an id wins over a title. */
  const aimedFields = (spec) =>
    targetFields(spec, TARGETS).filter(
      (name, _, all) =>
        name !== "timeoutSeconds" && name !== "sessionTitle" && !(name === "sessionId" && all.includes("runId")),
    );
  const wrapsAnother = ({ example }) => example.input ?? example.actionArgs;
  const isAimed = (spec) => aimedFields(spec).length > 0 || wrapsAnother(spec);

  test.each(cases(CATALOG.filter(isAimed)))("%s refuses each target outside the scope", async (id, spec) => {
    const before = effects();
    for (const targets of outside) {
      const inputs = wrapsAnother(spec)
        ? [aim(spec, targets)]
        : aimedFields(spec).map((name) => ({ ...aim(spec, inside), [name]: targets[name] }));
      for (const input of inputs) expect([input, await verdict(scoped, id, input)]).toEqual([input, "out_of_scope"]);
    }
    expect(effects()).toEqual(before);
  });

  const picksItsOwn = (spec) => !isAimed(spec) || !spec.example.sessionId;

  test.each(cases(CATALOG.filter(picksItsOwn)))(
    "%s, left to itself, shows and touches nothing outside",
    async (id, spec) => {
      const before = effects();
      const { content } = await scoped.result("action_execute", {
        actionId: id,
        input: aim(spec, { timeoutSeconds: 0 }),
      });
      expect(content[0].text).not.toMatch(
        new RegExp(
          ["hidden[- ]", ...outside.flatMap(({ sessionId, artifactId }) => [sessionId, artifactId])].join("|"),
        ),
      );
      expect(effects()).toEqual(before);
    },
  );

  test.each(cases(CATALOG.filter(({ effect }) => effect !== "read")))(
    "%s is refused under readOnly",
    async (id, spec) => {
      const before = effects();
      expect(await verdict(readOnly, id, aim(spec, inside))).toBe("action_disabled");
      expect(effects()).toEqual(before);
    },
  );

  test("under readOnly, every listed tool but action_execute only reads", async () => {
    const { client } = await rig.mcp({ env: { HAPPY_MCP_READ_ONLY: "true", HAPPY_MCP_TOOLS: "all" } });
    const reads = CATALOG.filter(({ id, effect }) => effect === "read" || id === "action.execute");
    expect((await client.listTools()).tools.map(({ name }) => name)).toEqual(reads.map(({ tool }) => tool));
  });
});

describe("on a real daemon, at debug level", () => {
  /** Every key is 32 bytes: here as base64, base64url, hex or a list of numbers. */
  const ANY_KEY = /[A-Za-z\d+/]{43}=|(?<![\w-])[\w-]{43}(?![\w-])|[\da-f]{64}|(\d{1,3},\s*){31}/g;
  let rig;
  afterAll(() => rig.close());

  test("no action puts a secret, token or key into a result, the log or a file", async () => {
    rig = await startRig();
    const computer = await rig.computer();
    const proxy = await rig.proxy();
    const [vendorToken, variable, httpToken] = Array.from({ length: 3 }, () => crypto.randomUUID());
    await rig.phone.http("POST", "/v1/connect/anthropic/register", { token: vendorToken });
    const env = homeWith(
      rig,
      { "credentials.json": { secret: rig.secret, serverUrl: proxy.url } },
      {
        HAPPY_SERVER_URL: proxy.url,
        HAPPY_MCP_ACCOUNT_SECRET: undefined,
        HAPPY_MCP_LOG_LEVEL: "debug",
        HAPPY_MCP_HTTP_TOKEN: httpToken,
      },
    );
    const mcp = await rig.mcp({ env });
    const project = computer.project();
    const outputs = [];
    async function run(actionId, input) {
      const result = await mcp.result("action_execute", { actionId, input });
      outputs.push(JSON.stringify(result));
      expect([actionId, result.structuredContent.errorCode]).not.toEqual([actionId, "unknown_error"]);
      return result.structuredContent;
    }

    const first = {
      projectPath: project,
      initialMessage: "[[say one]]",
      wait: true,
      connectedService: true,
      env: { API_KEY: variable },
    };
    const { sessionId } = await run("session.spawn_new", first);
    await run("session.message.send", { sessionId, message: "[[say two]]", wait: true });
    writeFileSync(join(project, "README.md"), "TODO\n");
    const targets = naming(sessionId, computer.id, project, await askToStop(mcp, sessionId));
    const { runId } = await run("execution.run.start", { sessionId, intent: "plan", instructions: "[[say a plan]]" });
    // What an action starts is stopped again, and what it stops is resumed.
    for (const spec of CATALOG) {
      await run(spec.id, aim(spec, { ...targets, runId }));
      if (spec.effect === "read") continue;
      const { sessions } = await mcp.call("list_sessions");
      const others = sessions.map((session) => session.sessionId).filter((id) => id !== sessionId);
      await run("sessions.stop", { sessionIds: others, confirm: true });
      await run("session.resume", { sessionId });
    }
    await run("session.message.send", {
      sessionId,
      message: "[[bash mkdir asked]]",
      wait: true,
      meta: { permissionMode: "default", model: "default" },
    });
    expect(await run("session.permission.respond", { sessionId, decision: "allow" })).toHaveProperty("approved");
    await run("session.wait.idle", { sessionId });
    // A move hands the session's key to another daemon.
    const target = await rig.computer();
    const move = { sessionId, targetMachineId: target.id, projectPath: target.project() };
    expect(await run("session.handoff", move)).toMatchObject({ projectPath: move.projectPath });
    for (const command of [["doctor"], ["auth"], ["approvals", "list", "--all"], ["tools", "list"]]) {
      outputs.push(JSON.stringify(await rig.cli([...command, "--json"], { env })));
    }

    const tokens = new Set(
      proxy.requests.flatMap(({ headers }) => headers.authorization?.replace("Bearer ", "") ?? []),
    );
    expect(tokens.size).toBeGreaterThan(0);

    const files = readdirSync(ownFile(env, "")).filter((name) => name !== "credentials.json");
    const everything = [
      ...outputs,
      mcp.stderr(),
      ...files.map((name) => readFileSync(ownFile(env, name), "utf8")),
    ].join("\n");
    const secrets = [rig.secret.slice(0, 12), ...tokens, vendorToken, variable, httpToken];
    expect(secrets.filter((secret) => everything.includes(secret))).toEqual([]);
    expect(everything.match(ANY_KEY)).toBeNull();

    expect(mcp.stderr()).toContain("debug POST");
    expect(mcp.stderr() + JSON.stringify(auditLog(env))).not.toContain("[[say");
    const audited = auditLog(env).map(({ action }) => action);
    const writes = CATALOG.filter(({ id, effect }) => effect !== "read" && id !== "action.execute");
    expect(writes.map(({ id }) => id).filter((id) => !audited.includes(id))).toEqual([]);
  }, 600_000);
});
