// npm run bench -- [--seed N] [--size usual|large] [--part launch|targets|actions|load] [--action REGEX]
import { cpus } from "node:os";
import { parseArgs } from "node:util";
import { openAccount, SIZES } from "./account.js";
import { HEADER, measureActions } from "./every-action.js";
import { printTable } from "./measure.js";
import { measureLaunch, measureLoad, measureTargets } from "./targets.js";

const options = {
  seed: { type: "string" },
  size: { type: "string" },
  part: { type: "string" },
  action: { type: "string" },
};
const { seed = String(Date.now() % 10_000), size, part, action } = parseArgs({ options }).values;
const wanted = (name) => !part || part.split(",").includes(name);
console.log(`Seed ${seed}, ${cpus().length} × ${cpus()[0].model}, Bun ${Bun.version}`);

const figures = {};
for (const name of size ? [size] : Object.keys(SIZES)) {
  const account = await openAccount(SIZES[name], Number(seed));
  try {
    if (wanted("launch") && name === "usual")
      printTable("Launch", ["", "This server", "Bare SDK on Node"], await measureLaunch(account));
    if (wanted("targets")) figures[name] = await measureTargets(account);
    if (wanted("actions"))
      printTable(`Every action, ${name} account, ms`, HEADER, await measureActions(account, action));
    if (wanted("load")) figures[name] = { ...figures[name], ...(await measureLoad(account)) };
  } finally {
    await account.rig.close();
  }
}
const columns = Object.values(figures);
const rows = Object.keys(columns[0] ?? {}).map((label) => [label, ...columns.map((column) => column[label])]);
if (rows.length > 0) printTable("Targets", ["", ...Object.keys(figures)], rows);
