// npm run soak -- [minutes]
// Keeps a server busy with 200 live sessions, and compares what it holds early on with what it holds at the end.
// It reads /proc, so it needs Linux.
import { readdirSync, readFileSync, readlinkSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { startRig } from "../rig/index.js";
import { assistantsFor, seedSessions } from "./fault-run.js";
import { eventually } from "./polling.js";
import { seeded } from "./random.js";

const SESSIONS = 200;
const ROUNDS = 30;
const LANES = 4;
const PAUSE_MS = 400;
/** The last third may exceed the middle third by this much. The first third fills the caches. */
const ALLOWANCE = { residentMB: 5, heapMB: 1, timers: 2, sockets: 2 };

const [minutes = 30] = process.argv.slice(2);
const roundMs = (minutes * 60_000) / ROUNDS;
const random = seeded("soak");
const rig = await startRig();
const computer = await rig.simulatedComputer();
const sessions = await seedSessions(computer, SESSIONS);
const proxy = await rig.proxy({ records: false });
const mcp = await rig.mcp({
  env: { HAPPY_SERVER_URL: proxy.url, BUN_OPTIONS: `--preload ${join(import.meta.dirname, "heap-probe.js")}` },
});
const assistants = assistantsFor(mcp, sessions, "soak");

async function converse(lane, endsAt) {
  const own = assistants.filter((_, index) => index % LANES === lane);
  while (performance.now() < endsAt) {
    await random.pick(own).doOneJob();
    await sleep(PAUSE_MS);
  }
}

/** Lists, waits that time out or are cancelled, and sessions that come and go. */
async function supervise(endsAt) {
  while (performance.now() < endsAt) {
    await mcp.call("list_sessions", { limit: 200 });
    await mcp.call("get_session", { sessionId: random.pick(sessions).id });
    const { cursor } = await mcp.call("watch_session", { filter: {}, timeoutSeconds: 1 });
    const cancelled = { signal: AbortSignal.timeout(100) };
    await mcp.call("watch_session", { filter: { tag: "nobody" } }, cancelled).catch(() => {});
    await mcp.call("watch_session", { filter: {}, cursor, until: "all", timeoutSeconds: 0.2 });
    const brief = { computer: computer.id, projectPath: "~/brief", initialMessage: "[[say hello]]", wait: true };
    await mcp.call("stop_session", { sessionId: (await mcp.call("start_session", brief)).sessionId });
    await sleep(5 * PAUSE_MS);
  }
}

async function measure() {
  const megabytes = (bytes) => Number((bytes / 2 ** 20).toFixed(1));
  const residentKB = /VmRSS:\s*(\d+)/.exec(readFileSync(`/proc/${mcp.pid}/status`, "utf8"))[1];
  const files = readdirSync(`/proc/${mcp.pid}/fd`).map((fd) => readlinkSync(`/proc/${mcp.pid}/fd/${fd}`));
  const from = mcp.stderr().length;
  process.kill(mcp.pid, "SIGUSR2");
  const { heapSize, timers } = JSON.parse((await eventually(() => /^heap (.*)\n/m.exec(mcp.stderr().slice(from))))[1]);
  const sockets = files.filter((file) => file.startsWith("socket:")).length;
  return { residentMB: megabytes(residentKB * 1024), heapMB: megabytes(heapSize), timers, sockets };
}

const samples = [];
try {
  for (let round = 1; round <= ROUNDS; round++) {
    const endsAt = performance.now() + roundMs;
    // Often enough to show a leak in reconnecting, and seldom enough not to hide one in the connection pool.
    if (round % 5 === 1) proxy.cut();
    await Promise.all([supervise(endsAt), ...Array.from({ length: LANES }, (_, lane) => converse(lane, endsAt))]);
    samples.push(await measure());
    rig.phone.events.length = 0;
    console.log(`round ${round}: ${JSON.stringify(samples.at(-1))}`);
  }
  for (const assistant of assistants) await assistant.audit(rig.phone);
} finally {
  await rig.close();
}

const problems = assistants.flatMap(({ violations }) => violations);
const medianOf = (third, name) => {
  const values = samples.slice((third * ROUNDS) / 3, ((third + 1) * ROUNDS) / 3).map((sample) => sample[name]);
  return values.sort((a, b) => a - b)[values.length >> 1];
};
const rows = Object.entries(ALLOWANCE).map(([name, allowance]) => {
  const [first, middle, last] = [0, 1, 2].map((third) => medianOf(third, name));
  if (last > middle + allowance) problems.push(`${name} grew from ${middle} to ${last}`);
  return { median: name, "first third": first, "middle third": middle, "last third": last };
});

const operations = assistants.reduce((sum, assistant) => sum + assistant.operations, 0);
console.log(`${operations} sends and answers, and ${computer.spawns.length} sessions started and stopped`);
console.table(rows);
console.log([...problems, `${problems.length} violations`].join("\n"));
process.exit(problems.length > 0 ? 1 : 0);
