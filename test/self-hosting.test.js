// A relay of one's own: under a path prefix, with a private CA, behind a forward proxy.
import { afterAll, beforeAll, expect, setDefaultTimeout, test } from "bun:test";
import { execFileSync } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import { connect, createServer } from "node:net";
import { join } from "node:path";
import { createServer as createTlsServer } from "node:tls";
import { startRig } from "./rig/index.js";
import { listenOnLoopback } from "./rig/loopback.js";

setDefaultTimeout(60_000);

let rig;
let session;
let relay;
let authority;
let secureUrl;
/** The address of a relay that only a proxy can reach: whoever calls it directly is hung up on. */
let firewalledUrl;
const servers = [];

async function listen(server) {
  servers.push(server);
  return listenOnLoopback(server);
}

function splice(client, url, firstBytes = "") {
  const upstream = connect(new URL(url).port, "127.0.0.1");
  upstream.write(firstBytes);
  client.pipe(upstream).pipe(client);
  client.on("error", () => upstream.destroy());
  upstream.on("error", () => client.destroy());
}

function issueCertificate(cwd) {
  const request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2";
  const openssl = (rest) => execFileSync("openssl", `${request} ${rest}`.split(" "), { cwd, stdio: "pipe" });
  openssl("-subj /CN=authority -keyout ca.key -out ca.pem");
  openssl(
    "-subj /CN=relay -keyout key.pem -out cert.pem -CA ca.pem -CAkey ca.key" +
      " -addext subjectAltName=IP:127.0.0.1,DNS:localhost -addext basicConstraints=CA:FALSE",
  );
  return { key: readFileSync(join(cwd, "key.pem")), cert: readFileSync(join(cwd, "cert.pem")) };
}

/** Takes every caller to `targetUrl`, whichever address they ask for, and keeps the head of each request. */
async function forwardProxy(targetUrl) {
  const heads = [];
  const server = createServer((client) =>
    client.once("data", (bytes) => {
      heads.push(String(bytes));
      if (!String(bytes).startsWith("CONNECT ")) {
        return splice(
          client,
          targetUrl,
          String(bytes)
            .replace(/http:\/\/[^/]+/, "")
            .replace("keep-alive", "close"),
        );
      }
      client.write("HTTP/1.1 200 OK\r\n\r\n");
      splice(client, targetUrl);
    }),
  );
  return { url: await listen(server), heads };
}

/** A message goes out by HTTP and its reply comes back by WebSocket, so this needs both. */
async function expectRoundTrip(env) {
  const from = relay.requests.length;
  const { stdout, stderr } = await rig.cli(["send", session.id, "[[say pong]]", "--wait"], { env });
  expect(stdout, stderr).toBe("pong\n");
  expect(relay.requests.slice(from).map(({ status }) => status)).toContain(101);
}

beforeAll(async () => {
  rig = await startRig();
  session = await (await rig.simulatedComputer()).session();
  relay = await rig.proxy({ prefix: "/tools/happy" });
  const folder = rig.tmp();
  authority = join(folder, "ca.pem");
  const secure = (url) => `${url.replace("http", "https")}/tools/happy`;
  secureUrl = secure(await listen(createTlsServer(issueCertificate(folder), (client) => splice(client, relay.url))));
  firewalledUrl = secure(await listen(createServer((client) => client.destroy())));
});
afterAll(async () => {
  for (const server of servers) server.close();
  await rig.close();
});

test("a path prefix, with or without a closing slash", async () => {
  await expectRoundTrip({ HAPPY_SERVER_URL: relay.url });
  await expectRoundTrip({ HAPPY_SERVER_URL: `${relay.url}/` });
});

test("a private CA is trusted through NODE_EXTRA_CA_CERTS", async () => {
  await expectRoundTrip({ HAPPY_SERVER_URL: secureUrl, NODE_EXTRA_CA_CERTS: authority });
});

test("without the CA nothing is sent, and doctor names the variable", async () => {
  const from = relay.requests.length;
  const { code, stdout } = await rig.cli(["doctor"], { env: { HAPPY_SERVER_URL: secureUrl } });
  expect(code).toBe(1);
  expect(stdout).toMatch(/fault +http .*NODE_EXTRA_CA_CERTS/);
  expect(relay.requests.slice(from)).toEqual([]);
});

test.each(["HTTPS_PROXY", "https_proxy"])("%s carries HTTP and the WebSocket, with its login", async (name) => {
  const proxy = await forwardProxy(secureUrl);
  const withLogin = proxy.url.replace("//", "//me:p%40ss@");
  await expectRoundTrip({ HAPPY_SERVER_URL: firewalledUrl, NODE_EXTRA_CA_CERTS: authority, [name]: withLogin });
  for (const head of proxy.heads) expect(head).toContain(`Basic ${btoa("me:p@ss")}`);
});

test("a proxy may be given without a scheme", async () => {
  const HTTPS_PROXY = new URL((await forwardProxy(secureUrl)).url).host;
  await expectRoundTrip({ HAPPY_SERVER_URL: firewalledUrl, NODE_EXTRA_CA_CERTS: authority, HTTPS_PROXY });
});

test("HTTP_PROXY does the same for a relay without TLS", async () => {
  const proxy = await forwardProxy(relay.url);
  await expectRoundTrip({ HAPPY_SERVER_URL: firewalledUrl.replace("https", "http"), HTTP_PROXY: proxy.url });
});

test.each([
  ["NO_PROXY", "127.0.0.1", "127.0.0.1"],
  ["no_proxy", "example.invalid, localhost", "localhost"],
  ["NO_PROXY", "*", "localhost"],
])("%s=%s keeps both away from the proxy", async (name, value, host) => {
  const proxy = await forwardProxy(secureUrl);
  await expectRoundTrip({
    HAPPY_SERVER_URL: secureUrl.replace("127.0.0.1", host),
    NODE_EXTRA_CA_CERTS: authority,
    HTTPS_PROXY: proxy.url,
    [name]: value,
  });
  expect(proxy.heads).toEqual([]);
});

test("a NO_PROXY for other hosts leaves the proxy in use", async () => {
  await expectRoundTrip({
    HAPPY_SERVER_URL: firewalledUrl,
    NODE_EXTRA_CA_CERTS: authority,
    HTTPS_PROXY: (await forwardProxy(secureUrl)).url,
    NO_PROXY: "example.invalid",
  });
});

test.each([
  ["a variable", (url) => [[], { HAPPY_WEBAPP_URL: url }]],
  ["a flag", (url) => [["--webapp-url", url], {}]],
])("the pairing link leads to the web app that %s names", async (_, choose) => {
  const [flags, env] = choose(`${relay.url}/app`);
  const pairing = rig.spawnCli(["auth", ...flags], { env: { ...env, HAPPY_MCP_ACCOUNT_SECRET: undefined } });
  expect((await pairing.untilOutput(/^http.*\n/m))[0]).toStartWith(`${relay.url}/app/`);
  pairing.kill();
});

test("no file in the working directory configures the binary", async () => {
  const cwd = rig.tmp();
  const proxy = await forwardProxy(relay.url);
  const settings = `HAPPY_MCP_READ_ONLY=true\nHTTP_PROXY=${proxy.url}\n`;
  for (const name of [".env", ".env.local", ".env.development", ".env.production"]) {
    writeFileSync(join(cwd, name), settings);
  }
  writeFileSync(join(cwd, "bunfig.toml"), 'preload = ["./preload.js"]\n');
  writeFileSync(join(cwd, "preload.js"), 'console.log("preloaded");\n');
  const { stdout } = await rig.cli(["send", session.id, "[[say pong]]", "--wait"], { cwd });
  expect(stdout).toBe("pong\n");
  expect(proxy.heads).toEqual([]);
});
