// Times every action through every interface, with and without a delay on the way to the relay.
import { commandLine, http, pairedEnv, stdio } from "./interfaces.js";
import { LAUNCHING, prepareScenarios } from "./scenarios.js";

/** Each cell is the median of this many calls, or of as many as begin within this time. */
const SAMPLES = 3;
const SAMPLING_MS = 600;
const ALWAYS_REFUSED = "voice_agent.start";

export const HEADER = [
  "Action",
  "stdio",
  "HTTP",
  "command",
  "stdio +50",
  "HTTP +50",
  "command +50",
  "trips",
  "relay bytes",
  "result bytes",
];

export async function measureActions(account, only) {
  const { rig } = account;
  const helper = await stdio(rig, pairedEnv(rig, await rig.proxy({ records: false })));
  const { scenarios, cleanUp, close } = await prepareScenarios(account, helper.call);
  const { actionSpecs } = await helper.call("action_spec_search", {});
  const ids = actionSpecs.map(({ id }) => id).filter((id) => !only || new RegExp(only).test(id));
  const rows = new Map(ids.map((id) => [id, []]));

  for (const roundTripMs of [0, 50]) {
    for (const open of [stdio, http, commandLine]) {
      const proxy = await rig.proxy({ roundTripMs, records: false });
      const way = await open(rig, pairedEnv(rig, proxy));
      await way.call("list_sessions");
      for (const id of ids) {
        if (!scenarios[id]) throw new Error(`The benchmark has no scenario for ${id}`);
        const samples = [];
        const deadline = performance.now() + SAMPLING_MS;
        while (samples.length < SAMPLES && performance.now() < deadline) {
          const input = await scenarios[id]();
          // What getting ready has changed is still on its way through the delay.
          await Bun.sleep(roundTripMs);
          const [bytesBefore, startedAt] = [proxy.bytes, performance.now()];
          const result = await way.call(id, input);
          const ms = performance.now() - startedAt;
          const failed = result.errorCode && id !== ALWAYS_REFUSED;
          if (failed) process.exitCode = 1;
          if (failed) console.error(`${id} failed: ${JSON.stringify(result)}`);
          samples.push({
            ms: failed ? NaN : ms,
            bytes: proxy.bytes - bytesBefore,
            size: JSON.stringify(result).length,
          });
          await cleanUp(result);
        }
        rows.get(id).push(samples.sort((a, b) => a.ms - b.ms)[Math.floor((samples.length - 1) / 2)]);
      }
      await way.close();
      console.error(`${new Date().toISOString()} timed ${open.name} at ${roundTripMs} ms`);
    }
  }
  await Promise.all([helper.close(), close()]);
  return [...rows].map(([id, cells]) => {
    // Round trips that follow one another are the ones that the delay is paid for.
    const trips = LAUNCHING.test(id) ? "" : Math.max(0, Math.round((cells[3].ms - cells[0].ms) / 51));
    return [`\`${id}\``, ...cells.map(({ ms }) => ms), trips, cells[0].bytes, cells[0].size];
  });
}
