// Times every action through every interface, with and without a delay on the way to the relay.
import { commandLine, http, pairedEnv, stdio } from "./interfaces.js";
import { median, repeat } from "./measure.js";
import { LAUNCHING, prepareScenarios } from "./scenarios.js";

const SAMPLES = 3;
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
        const samples = await repeat(LAUNCHING.test(id) ? 1 : SAMPLES, async () => {
          const input = await scenarios[id]();
          // What getting ready has changed is still on its way through the delay.
          await Bun.sleep(roundTripMs);
          const [bytesBefore, startedAt] = [proxy.bytes, performance.now()];
          const result = await way.call(id, input);
          const sample = {
            ms: performance.now() - startedAt,
            bytes: proxy.bytes - bytesBefore,
            size: JSON.stringify(result).length,
          };
          if (result.errorCode && id !== ALWAYS_REFUSED) throw new Error(`${id} failed: ${JSON.stringify(result)}`);
          await cleanUp(result);
          return sample;
        });
        rows
          .get(id)
          .push(
            Object.fromEntries(["ms", "bytes", "size"].map((field) => [field, median(samples.map((s) => s[field]))])),
          );
      }
      await way.close();
    }
  }
  await Promise.all([helper.close(), close()]);
  return [...rows].map(([id, cells]) => {
    // Round trips that follow one another are the ones that the delay is paid for.
    const trips = LAUNCHING.test(id) ? "" : Math.max(0, Math.round((cells[3].ms - cells[0].ms) / 51));
    return [`\`${id}\``, ...cells.map(({ ms }) => ms), trips, cells[0].bytes, cells[0].size];
  });
}
