// System programs that some tests need, and a way to run any program in a rig's world.

/** For `skipIf`. In CI nothing is skipped, so a missing program fails its test there. */
export const lacks = (...programs) => !process.env.CI && programs.some((program) => !Bun.which(program));

/** Runs a program to its end, with the rig's environment, and returns `{code, stdout, stderr}`. */
export async function run(rig, command, { env, cwd = rig.tmp() } = {}) {
  const child = Bun.spawn(command, { env: rig.env(env), cwd, stderr: "pipe" });
  const [code, stdout, stderr] = await Promise.all([child.exited, child.stdout.text(), child.stderr.text()]);
  return { code, stdout, stderr };
}

/** Starts `serve`, and returns the process with its `url`. */
export async function serve(rig, args = [], options = {}) {
  const server = rig.spawnCli(["serve", ...args], options);
  const [, url] = await server.untilOutput(/Serving MCP at (\S+)\n/);
  return { ...server, url };
}
