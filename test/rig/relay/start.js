import { join } from "node:path";
import { requireLoopback } from "../loopback.js";
import { startChild } from "../processes/child.js";
import { NODE } from "../processes/workspace.js";

const LISTENING = /^(http:\S+)\n/m;

/** A private relay, or the one that HAPPY_TEST_RELAY_URL names. */
export async function startRelay({ ledger }, clockAheadMs = 0) {
  const external = process.env.HAPPY_TEST_RELAY_URL;
  if (external) {
    return {
      url: requireLoopback(external, "HAPPY_TEST_RELAY_URL"),
      isPrivate: false,
      restart() {
        throw new Error("Only the private relay can be restarted");
      },
    };
  }

  const relay = startChild(NODE, [join(import.meta.dirname, "main.js"), String(clockAheadMs)], { ledger, env: {} });
  relay.exited.then(({ stderr }) => stderr && console.error(`The test relay reported:\n${stderr}`));
  const [, url] = await relay.untilOutput(LISTENING);
  return {
    url,
    isPrivate: true,
    restart() {
      const from = relay.output().length;
      relay.kill("SIGHUP");
      return relay.untilOutput(LISTENING, { from });
    },
  };
}
