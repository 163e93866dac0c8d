// `doctor` finds each fault and names its fix.
import { afterEach, beforeEach, expect, setDefaultTimeout, test } from "bun:test";
import { startRig } from "./rig/index.js";

setDefaultTimeout(60_000);

let rig;
beforeEach(async () => {
  rig = await startRig();
});
afterEach(() => rig.close());

async function expectDoctor(env, code, ...lines) {
  const printed = await rig.cli(["doctor"], { env });
  for (const line of lines) expect(printed.stdout).toMatch(line);
  expect(printed.stdout).not.toContain(rig.secret);
  expect(printed.code).toBe(code);
}

test("a healthy account passes every check", async () => {
  await (await rig.simulatedComputer()).session();
  const { code, stdout } = await rig.cli(["doctor", "--json"]);
  const { healthy, findings } = JSON.parse(stdout).data;
  expect([code, healthy]).toEqual([0, true]);
  expect(findings.map(({ check, level }) => `${check} ${level}`).join()).toBe(
    "credentials ok,http ok,websocket ok,computer ok,scope ok",
  );
});

test("missing and damaged credentials", async () => {
  await expectDoctor({ HAPPY_MCP_ACCOUNT_SECRET: undefined }, 1, /^fault +credentials .*happy-mcp-server auth/);
  await expectDoctor({ HAPPY_MCP_ACCOUNT_SECRET: "short" }, 1, /^fault +credentials .*HAPPY_MCP_ACCOUNT_SECRET/);
});

test("HTTP and the WebSocket fail separately", async () => {
  const [down, noUpgrades] = [await rig.proxy(), await rig.proxy()];
  down.setDown(true);
  noUpgrades.fault(({ path }) => path.startsWith("/v1/updates") && { status: 400 });
  await Promise.all([
    expectDoctor({ HAPPY_SERVER_URL: down.url }, 1, /^ok +credentials/, /^fault +http .*HTTPS_PROXY/m),
    expectDoctor({ HAPPY_SERVER_URL: noUpgrades.url }, 1, /^ok +http/m, /^fault +websocket .*WebSocket upgrades/m),
  ]);
});

test("no computer, none online, and old ones", async () => {
  await expectDoctor({}, 1, /^fault +computers /m);
  await rig.simulatedComputer({ host: "asleep", online: false });
  await expectDoctor({}, 1, /^warning +computer +asleep.*happy daemon start/m, /^fault +computers /m);
  await rig.simulatedComputer({ host: "older", version: "1.2.0" });
  await rig.simulatedComputer({ host: "ancient", version: "0.13.0" });
  await expectDoctor({}, 0, /^warning .*older, Happy 1.2.0 .*npm install/m, /ancient, Happy 0.13.0 is not supported/);
});

test("what the scope hides", async () => {
  await rig.simulatedComputer({ host: "here" });
  await (await rig.simulatedComputer({ host: "there" })).session();
  const hides = /^warning +scope .*hides 1 session\(s\) and 1 computer\(s\).*HAPPY_MCP_COMPUTERS/m;
  await expectDoctor({ HAPPY_MCP_COMPUTERS: "here" }, 0, hides);
  await expectDoctor({ HAPPY_MCP_COMPUTERS: "nowhere" }, 1, /^fault +computers /m, /HAPPY_MCP_COMPUTERS/);
});
