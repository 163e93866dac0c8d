import { readFileSync } from "node:fs";

export const median = (values) => values.toSorted((a, b) => a - b)[Math.floor(values.length / 2)];

export async function timed(work) {
  const startedAt = performance.now();
  await work();
  return performance.now() - startedAt;
}

/** Runs `measure` again and again, one run at a time, and returns its results. */
export async function repeat(count, measure) {
  const results = [];
  for (let index = 0; index < count; index++) results.push(await measure(index));
  return results;
}

export const medianMs = async (count, work) => median(await repeat(count, (index) => timed(() => work(index))));

/** `VmRSS` includes the pages of the executable, which every copy shares; `RssAnon` is the process's own. */
export function memoryMb(pid, kind = "VmRSS") {
  return Number(new RegExp(`${kind}:\\s+(\\d+)`).exec(readFileSync(`/proc/${pid}/status`, "utf8"))[1]) / 1024;
}

export function cpuMs(pid) {
  const [userTicks, systemTicks] = readFileSync(`/proc/${pid}/stat`, "utf8").split(") ")[1].split(" ").slice(11);
  return (Number(userTicks) + Number(systemTicks)) * 10;
}

const cell = (value) => (typeof value === "number" ? value.toFixed(value < 20 && value % 1 ? 1 : 0) : value);

export function printTable(title, header, rows) {
  const lines = [header, header.map(() => "---"), ...rows].map((row) => `| ${row.map(cell).join(" | ")} |`);
  console.log(`\n### ${title}\n\n${lines.join("\n")}`);
}
