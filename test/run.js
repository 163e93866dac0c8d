// Installs what is missing, builds the binary, and runs the tests or the named script of this folder.
// It needs only Node, since Bun is one of the things that it installs.
import { spawn, spawnSync } from "node:child_process";
import { statSync } from "node:fs";
import { join } from "node:path";

const root = join(import.meta.dirname, "..");
const bun = join(root, "node_modules/.bin/bun");
const modifiedAt = (path) => statSync(path, { throwIfNoEntry: false })?.mtimeMs ?? 0;

function runOrExit(command, args, cwd) {
  const { status } = spawnSync(command, args, { cwd, stdio: "inherit" });
  if (status !== 0) process.exit(status ?? 1);
}

function runTests(args) {
  const tests = spawn(bun, ["test", ...args], { cwd: root, stdio: ["ignore", "inherit", "pipe"] });
  let ending = "";
  tests.stderr.on("data", (chunk) => {
    process.stderr.write(chunk);
    ending = (ending + chunk).slice(-2_000);
  });
  tests.on("close", (status) => {
    const count = (word) => Number(new RegExp(`(\\d+) ${word}\\b(?![^]*\\d ${word}\\b)`).exec(ending)?.[1] ?? 0);
    console.log(`${count("pass")} passed, ${Math.max(count("fail"), status === 0 ? 0 : 1)} failed`);
    process.exitCode = status ?? 1;
  });
}

for (const folder of [root, join(root, "test/agents")]) {
  const installedAt = modifiedAt(join(folder, "node_modules/.package-lock.json"));
  if (installedAt < modifiedAt(join(folder, "package-lock.json"))) runOrExit("npm", ["ci", "--loglevel=error"], folder);
}
runOrExit(bun, ["build.ts"], root);

const [first = "", ...rest] = process.argv.slice(2);
if (first.endsWith(".js") && !first.endsWith(".test.js")) {
  // Ctrl-C reaches the script too, which has its own processes to end.
  process.on("SIGINT", () => {});
  // The benchmark holds more HTTP calls open than Bun's `fetch` allows by default.
  process.env.BUN_CONFIG_MAX_HTTP_REQUESTS = "2000";
  runOrExit(bun, [join("test", first), ...rest], root);
} else {
  runTests(process.argv.slice(2));
}
