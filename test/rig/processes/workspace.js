// One rig's temporary folders and process ledgers, and the janitor that removes them.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdirSync, mkdtempSync, realpathSync } from "node:fs";
import { tmpdir } from "node:os";
import { delimiter, join } from "node:path";

export const SYSTEM_PATH = "/usr/bin:/bin";

export function findProgram(name) {
  const candidates = process.env.PATH.split(delimiter).map((folder) => join(folder, name));
  // `bun run` can put a link to Bun on the PATH under the name `node`.
  return candidates.find((path) => existsSync(path) && !path.includes("bun-node"));
}

export const NODE = findProgram("node");

/** An environment of exactly these layers. A value of `undefined` removes the variable. */
export function environment(...layers) {
  return Object.fromEntries(Object.entries(Object.assign({}, ...layers)).filter(([, value]) => value !== undefined));
}

export function openWorkspace() {
  const root = realpathSync(mkdtempSync(join(tmpdir(), "rig-")));
  const ledgers = join(root, "ledgers");
  mkdirSync(ledgers);

  const janitor = spawn(NODE, [join(import.meta.dirname, "janitor.js"), root, ledgers], {
    env: { PATH: process.env.PATH },
    stdio: ["pipe", "ignore", "inherit"],
    detached: true,
  });
  const cleaned = once(janitor, "exit");
  const newLedger = () => mkdtempSync(`${ledgers}/`);

  return {
    ledger: newLedger(),
    newLedger,

    /** The folder has exactly this name, inside a parent of its own. */
    tmp(name = "tmp") {
      const folder = join(mkdtempSync(`${root}/`), name);
      mkdirSync(folder, { recursive: true });
      return folder;
    },

    async close() {
      janitor.stdin.end();
      const [code] = await cleaned;
      if (code !== 0) throw new Error(`The janitor could not clean up ${root}`);
    },
  };
}
