import { setTimeout as sleep } from "node:timers/promises";

/** The first truthy result of `look`, for what can be seen only by asking. */
export async function eventually(look, patienceMs = 60_000) {
  const deadline = performance.now() + patienceMs;
  while (performance.now() < deadline) {
    const seen = await look();
    if (seen) return seen;
    await sleep(25);
  }
  throw new Error(`Waited ${patienceMs} ms for ${look}`);
}
