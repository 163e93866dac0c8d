// The quick form of `npm run faults`.
import { afterEach, expect, test } from "bun:test";
import { runFaults } from "./faults/fault-run.js";
import { startRig } from "./rig/index.js";

let rig;
afterEach(() => rig.close());

test("through every kind of outage, nothing is lost, doubled, reordered or misreported", async () => {
  rig = await startRig();
  const climate = { longestOutageMs: 6_000, longestLullMs: 800 };
  const report = await runFaults(rig, { seed: "quick", sessions: 8, operations: 400, ...climate });
  expect(report.violations).toEqual([]);
  expect(report.log).toBe("");
  expect(report.sends + report.answers).toBeGreaterThanOrEqual(400);
  expect(Object.keys(report.faults)).toContainValues(["cut", "down", "blackhole", "delay", "one-way loss", "freeze"]);
}, 300_000);
