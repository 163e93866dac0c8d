// Builds the program for `npm ci`, `npm pack` and `npm install -g`. It runs on Node, since Bun may be missing.
import { execSync } from "node:child_process";
import { existsSync, mkdirSync, realpathSync, unlinkSync } from "node:fs";
import { join } from "node:path";

const run = (command) => execSync(command, { stdio: "inherit" });

// For `npm install -g GIT_URL`, npm passes -g on to the install that should prepare its temporary clone. So the
// clone gets no dependencies, and a link to it, about to dangle, takes the place of the package's own folder.
if (process.env._PACOTE_NO_PREPARE_ && process.env.npm_config_global === "true") {
  const folder = join(execSync("npm root -g", { encoding: "utf8" }).trim(), process.env.npm_package_name);
  if (existsSync(folder) && realpathSync(folder) === realpathSync(".")) {
    unlinkSync(folder);
    mkdirSync(folder);
  }
}

if (existsSync("node_modules/bun")) run("bun build.ts");
// This comes back here, with Bun.
else run("npm ci --global=false --prefix=. --include=dev");
