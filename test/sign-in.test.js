// The three ways to sign in, the credentials file, and the choice of a relay.
import { afterAll, beforeAll, describe, expect, setDefaultTimeout, test } from "bun:test";
import { chmodSync, existsSync, readdirSync, readFileSync, statSync, watch, writeFileSync } from "node:fs";
import { join } from "node:path";
import { inflateSync } from "node:zlib";
import { configured, gating, homeWith, ownFile, toolNames } from "./homes.js";
import { startRig } from "./rig/index.js";

setDefaultTimeout(60_000);

let rig;
let session;
const NO_SECRET = { HAPPY_MCP_ACCOUNT_SECRET: undefined };

beforeAll(async () => {
  rig = await startRig();
  session = await (await rig.simulatedComputer()).session();
});
afterAll(() => rig.close());

const unpaired = (variables) => homeWith(rig, {}, { ...NO_SECRET, ...variables });
const saved = (content, variables) => homeWith(rig, { "credentials.json": content }, { ...NO_SECRET, ...variables });
const paired = () => saved({ secret: rig.secret, serverUrl: rig.relayUrl });
/** Should the server ever fall back on the public relay, its requests end at this proxy. */
const fencedBy = (proxy) => ({ HTTPS_PROXY: proxy.url });
const stored = (path) => JSON.parse(readFileSync(path, "utf8"));

async function status(env, ...flags) {
  const { data, error } = JSON.parse((await rig.cli([...flags, "auth", "status", "--json"], { env })).stdout);
  return data ?? error;
}

async function pairOnCommandLine(env, args) {
  const child = rig.spawnCli(args, { env });
  const [qrText] = await child.untilOutput(/happy:\/\/\/account\?[\w-]{43}/);
  await rig.phone.approvePairing(qrText);
  return child.exited;
}

describe("pairing through authentication_status", () => {
  test.each(["qrText", "webLink"])("by its %s takes effect without a restart", async (way) => {
    const env = unpaired();
    const mcp = await rig.mcp({ env });
    expect(await toolNames(mcp)).toContain("list_sessions");
    expect((await mcp.fail("list_sessions")).errorCode).toBe("not_authenticated");

    const offer = await mcp.call("authentication_status");
    expect(offer).toMatchObject({ authenticated: false, warning: expect.stringContaining("whole Happy account") });
    expect(await mcp.call("authentication_status")).toEqual(offer);
    const { promise: written, resolve } = Promise.withResolvers();
    const path = ownFile(env, "credentials.json");
    const watcher = watch(ownFile(env, ""), () => existsSync(path) && resolve());
    await rig.phone.approvePairing(offer[way]);
    await written;
    watcher.close();

    expect((await mcp.call("list_sessions")).sessions[0].sessionId).toBe(session.id);
    expect(await mcp.call("authentication_status")).toMatchObject({ authenticated: true, computers: 1 });
    expect(stored(path)).toMatchObject({ secret: rig.secret, serverUrl: rig.relayUrl });
    expect(statSync(path).mode & 0o777).toBe(0o600);
    expect(readdirSync(ownFile(env, ""))).toEqual(["credentials.json"]);
  });

  test("the image shows the same code as the text", async () => {
    const mcp = await rig.mcp({ env: unpaired() });
    const { content, structuredContent } = await mcp.result("authentication_status");
    const png = Buffer.from(content.find(({ mimeType }) => mimeType === "image/png").data, "base64");
    const [size, start] = [png.readUInt32BE(16), png.indexOf("IDAT")];
    const pixels = inflateSync(png.subarray(start + 4, start + 4 + png.readUInt32BE(start - 4)));

    const lines = structuredContent.qrCode.trimEnd().split("\n").slice(1);
    const modules = lines[0].length - 2;
    const margin = (size / 8 - modules) / 2;
    const isLight = (x, y) => Number(pixels[(y + margin) * 8 * (size + 1) + (x + margin) * 8 + 1] > 0);
    const draw = (_, row) =>
      Array.from({ length: modules + 2 }, (_, x) => " ▄▀█"[2 * isLight(x - 1, 2 * row) + isLight(x - 1, 2 * row + 1)]);
    expect(lines.map(draw).map((line) => line.join(""))).toEqual(lines);
  });
});

describe("the auth command", () => {
  test("pairs, shows the pairing, pairs anew and logs out", async () => {
    const env = { HOME: rig.tmp("home"), ...NO_SECRET };
    expect((await status(env)).code).toBe("not_authenticated");
    const first = await pairOnCommandLine(env, ["auth"]);
    expect(first.code).toBe(0);
    expect(first.stderr).toMatch(/whole Happy account.*█.*\/terminal\/connect#key=/s);
    expect(statSync(ownFile(env, "")).mode & 0o777).toBe(0o700);

    expect(await rig.cli(["auth"], { env })).toMatchObject({ code: 0, stdout: first.stdout, stderr: "" });
    expect((await pairOnCommandLine(env, ["auth", "login"])).code).toBe(0);
    expect((await rig.cli(["auth", "logout"], { env })).code).toBe(0);
    expect(existsSync(ownFile(env, "credentials.json"))).toBe(false);
    expect((await rig.cli(["auth", "logout"], { env })).code).toBe(0);
  });

  test("HAPPY_MCP_CREDENTIALS_PATH moves the file, and may begin with ~", async () => {
    const env = unpaired({ HAPPY_MCP_CREDENTIALS_PATH: "~/keys/happy.json" });
    await pairOnCommandLine(env, ["auth"]);
    expect(stored(join(env.HOME, "keys/happy.json")).secret).toBe(rig.secret);
    expect(readdirSync(ownFile(env, ""))).toEqual([]);
  });

  test("a logout ends a running server's waits and its inbox, and a new pairing revives it", async () => {
    const env = paired();
    writeFileSync(ownFile(env, "config.json"), JSON.stringify({ actions: gating("session.stop") }));
    const mcp = await rig.mcp({ env });
    const from = rig.phone.events.length;
    const { artifactId } = await mcp.call("stop_session", { sessionId: session.id });
    const inbox = await rig.phone.until(({ type }) => type === "session-event", { from });
    const { cursor } = await mcp.call("send_message", { sessionId: session.id, message: "[[hold logout]]" });
    const waits = [
      mcp.fail("watch_session", { sessionIds: [session.id], cursor }),
      mcp.fail("action_execute", { actionId: "approval.request.get", input: { artifactId, wait: true } }),
    ];
    await rig.model.holding("logout");

    await rig.cli(["auth", "logout"], { env });
    for (const { errorCode } of await Promise.all(waits)) expect(errorCode).toBe("not_authenticated");
    await rig.phone.until(({ type, id }) => type === "delete-session" && id === inbox.id, { from });
    expect((await mcp.fail("list_sessions")).errorCode).toBe("not_authenticated");
    expect(existsSync(ownFile(env, "credentials.json"))).toBe(false);

    rig.model.release("logout");
    await pairOnCommandLine(env, ["auth"]);
    expect((await mcp.call("list_sessions")).sessions).toHaveLength(1);
  });
});

describe("HAPPY_MCP_ACCOUNT_SECRET", () => {
  function backupKey() {
    const bits = [...Buffer.from(rig.secret, "base64")].map((byte) => byte.toString(2).padStart(8, "0")).join("");
    const letters = `${bits}0000`.replace(/.{5}/g, (five) => "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567"[parseInt(five, 2)]);
    return letters.match(/.{1,5}/g).join("-");
  }

  test.each([
    ["base64", () => rig.secret],
    ["base64 in quotes with a line end", () => `"${rig.secret}"\r\n`],
    ["base64url", () => Buffer.from(rig.secret, "base64").toString("base64url")],
    ["a backup key", backupKey],
    [
      "a backup key as typed",
      () => backupKey().replaceAll("O", "0").replaceAll("I", "1").replaceAll("-", " ").toLowerCase(),
    ],
  ])("takes %s, and stores nothing", async (_, spell) => {
    const env = unpaired({ HAPPY_MCP_ACCOUNT_SECRET: spell() });
    expect(await status(env)).toMatchObject({ authenticated: true, computers: 1 });
    expect(readdirSync(ownFile(env, ""))).toEqual([]);
  });

  test("wins over the file; one that is cut short is an error that does not repeat it", async () => {
    expect((await status(saved("rubbish", { HAPPY_MCP_ACCOUNT_SECRET: rig.secret }))).computers).toBe(1);
    const { code, message } = await status({ HAPPY_MCP_ACCOUNT_SECRET: rig.secret.slice(0, 30) });
    expect(code).toBe("not_authenticated");
    expect(message).toMatch(/HAPPY_MCP_ACCOUNT_SECRET.*Correct or unset/);
    expect(message).not.toContain(rig.secret.slice(0, 8));
  });

  test("one that opens an empty account is said to be perhaps mistyped", async () => {
    const mcp = await rig.mcp({ env: { HAPPY_MCP_ACCOUNT_SECRET: Buffer.alloc(32, 7).toString("base64") } });
    for (const tool of ["authentication_status", "list_computers", "list_sessions"]) {
      expect(JSON.stringify(await mcp.call(tool))).toContain("mistyped");
    }
  });
});

describe("the credentials file", () => {
  test("one from the npm package opens, and its token is shown to no relay", async () => {
    const proxy = await rig.proxy();
    const env = saved({ token: "of-unknown-origin", secret: rig.secret }, { HAPPY_SERVER_URL: proxy.url });
    expect((await status(env)).computers).toBe(1);
    expect(JSON.stringify(proxy.requests)).not.toContain("of-unknown-origin");
  });

  test("opens with a byte order mark, CRLF, comments and a trailing comma", async () => {
    const env = saved(`\ufeff{\r\n  // my laptop\r\n  "secret": "${rig.secret}",\r\n}\r\n`);
    expect((await status(env)).computers).toBe(1);
  });

  test.each([
    ["is cut short", () => `{"secret": "${rig.secret}`],
    ["is empty", () => ""],
    ["has no secret", () => "{}"],
    ["is UTF-16", () => Buffer.from(`\ufeff{"secret": "${rig.secret}"}`, "utf16le")],
  ])("one that %s says how to mend it, and auth login does", async (_, content) => {
    const env = saved(content());
    const { code, message } = await status(env);
    expect(code).toBe("not_authenticated");
    expect(message).toMatch(/credentials\.json.*auth login/);
    expect(message).not.toContain(rig.secret);
    expect((await pairOnCommandLine(env, ["auth", "login"])).code).toBe(0);
  });

  test("one that others can read is refused until it is mended", async () => {
    const env = paired();
    chmodSync(ownFile(env, "credentials.json"), 0o644);
    const mcp = await rig.mcp({ env });
    expect((await mcp.fail("authentication_status")).error).toContain("chmod 600");
    chmodSync(ownFile(env, "credentials.json"), 0o600);
    expect((await mcp.call("authentication_status")).authenticated).toBe(true);
  });

  test("it names its relay, and nothing of it goes to another", async () => {
    const other = await rig.proxy();
    expect((await status({ ...paired(), ...fencedBy(other), HAPPY_SERVER_URL: undefined })).serverUrl).toBe(
      rig.relayUrl,
    );
    expect((await status({ ...paired(), HAPPY_SERVER_URL: other.url })).message).toContain(
      `belongs to ${rig.relayUrl}`,
    );
    expect(other.requests).toEqual([]);
  });
});

describe("choosing the relay", () => {
  test("each profile and each --server-url has credentials of its own", async () => {
    const [work, play] = [await rig.proxy({ prefix: "/happy" }), await rig.proxy()];
    const servers = { work: { serverUrl: `${work.url}/`, webappUrl: play.url }, play: { serverUrl: play.url } };
    const env = configured(rig, { servers }, NO_SECRET);
    expect((await pairOnCommandLine(env, ["--server", "work", "auth"])).stderr).toContain(`${play.url}/terminal`);
    expect(stored(ownFile(env, "servers/work/credentials.json")).serverUrl).toBe(work.url);
    expect((await status(env, "--server", "work")).computers).toBe(1);
    for (const flags of [[], ["--server", "play"], ["--server-url", play.url]]) {
      expect((await status(env, ...flags)).code).toBe("not_authenticated");
    }

    const { stderr } = await pairOnCommandLine(env, ["--server-url", play.url, "--webapp-url", work.url, "auth"]);
    expect(stderr).toContain(`${work.url}/terminal`);
    expect((await status(env, "--server-url", `${play.url}/`)).serverUrl).toBe(play.url);
    expect((await status(env, "--server", "wrok")).message).toContain('Did you mean "work"');
    expect((await status(env, "--server", "work", "--server-url", play.url)).code).toBe("invalid_config");
  });

  test("under mcp serve, flags and profiles choose it and HAPPY_SERVER_URL does not", async () => {
    const ignored = await rig.proxy();
    const env = { HAPPY_SERVER_URL: ignored.url, ...fencedBy(ignored) };
    const withProfile = configured(rig, { servers: { own: { serverUrl: rig.relayUrl } }, defaultServer: "own" }, env);
    for (const options of [
      { args: ["--server-url", rig.relayUrl, "mcp", "serve"], env },
      { args: ["--server", "own", "mcp", "start"], env: withProfile },
      { args: ["mcp", "serve"], env: withProfile },
      { args: ["mcp", "serve"], env: { ...paired(), ...env } },
    ]) {
      expect((await (await rig.mcp(options)).call("authentication_status")).serverUrl).toBe(rig.relayUrl);
    }
    const unchosen = await rig.mcp({ args: ["mcp", "serve"], env });
    expect((await unchosen.fail("session_list")).error).toContain("ignores HAPPY_SERVER_URL");
    expect(ignored.requests).toEqual([]);
  });

  test("a Happier relay is recognised, when pairing and with a secret", async () => {
    const happier = await rig.proxy();
    happier.fault(({ path }) => path === "/v1/features" && { status: 200, body: JSON.stringify({ features: {} }) });
    for (const variables of [{}, NO_SECRET]) {
      const mcp = await rig.mcp({ env: { HAPPY_SERVER_URL: happier.url, ...variables } });
      const refusal = await mcp.fail("authentication_status");
      expect(refusal).toMatchObject({ errorCode: "unsupported", error: expect.stringContaining("not supported") });
    }
  });
});
