// npm run faults -- [seed] [operations]
import { startRig } from "../rig/index.js";
import { runFaults } from "./fault-run.js";

const RECOVERY_MS = 5_000;

const [seed = "1", operations = 10_000] = process.argv.slice(2);
const rig = await startRig();
const startedAt = performance.now();
const options = { seed, sessions: 20, operations: Number(operations), longestOutageMs: 15_000, longestLullMs: 3_000 };
const { sends, answers, repeatedAnswers, faults, recoveries, failures, violations, log } = await runFaults(
  rig,
  options,
).finally(rig.close);

const seconds = (ms) => Number((ms / 1000).toFixed(2));
const slowestAfter = (kind) => Math.max(...recoveries.filter((one) => one.kind === kind).map(({ ms }) => ms));
const late = recoveries.filter(({ ms }) => ms > RECOVERY_MS);
const problems = [
  ...violations,
  ...late.map(({ kind, ms }) => `The mirror took ${seconds(ms)} s to be right after: ${kind}`),
  ...(log ? [`The server logged: ${log}`] : []),
];

console.log(`Seed ${seed}: ${sends} sends and ${answers} answers in ${seconds(performance.now() - startedAt)} s`);
console.table(
  Object.entries(faults).map(([fault, times]) => ({
    fault,
    times,
    "slowest recovery (s)": slowestAfter(fault) > 0 ? seconds(slowestAfter(fault)) : "",
  })),
);
console.log(`${repeatedAnswers} answers arrived again, unchanged, and were ignored`);
for (const [code, times] of Map.groupBy(failures, String)) console.log(`${times.length} calls failed with ${code}`);
console.log([...problems, `${problems.length} violations`].join("\n"));
process.exit(problems.length > 0 ? 1 : 0);
