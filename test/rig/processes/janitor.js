// Cleans up a workspace when stdin closes, which it does however the test process ends.
import { readdirSync, rmSync } from "node:fs";
import { join } from "node:path";
import { endRecorded } from "./ledger.js";

const [root, ledgers] = process.argv.slice(2);

process.stdin.resume().on("close", () => {
  for (const name of readdirSync(ledgers)) endRecorded(join(ledgers, name));
  rmSync(root, { recursive: true, force: true });
});
