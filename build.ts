// bun build.ts                             dist/happy-mcp-server, for this computer
// bun build.ts --release URL [TARGET...]   dist/release, for downloading from URL
import { chmod, mkdir, rm } from "node:fs/promises";
import { join, resolve } from "node:path";
import { parseArgs } from "node:util";
import { $ } from "bun";
import { name } from "./package.json";
import { packages } from "./package-lock.json";

const TARGETS = [
  "linux-x64",
  "linux-arm64",
  "linux-x64-musl",
  "linux-arm64-musl",
  "darwin-x64",
  "darwin-arm64",
  "windows-x64",
  "windows-arm64",
];
const THIS_SYSTEM = process.platform.replace("win32", "windows");
const RUNTIMES = join(import.meta.dir, "dist/runtimes");

async function compile(outfile: string, target?: string): Promise<void> {
  const isThisSystem = target?.startsWith(THIS_SYSTEM) ?? true;
  await Bun.build({
    entrypoints: [join(import.meta.dir, "src/main.ts")],
    minify: true,
    // Bytecode that was made on another operating system has been known to crash at launch.
    bytecode: isThisSystem,
    format: "esm",
    // What is imported late is also loaded late.
    splitting: true,
    compile: {
      outfile,
      // A checked-out repository must not be able to configure the server.
      autoloadDotenv: false,
      autoloadBunfig: false,
      // The server mostly waits. Compiling only what is truly hot saves memory, and time at launch.
      jitPolicy: 25,
      ...(target && { target: `bun-${target}` as Bun.Build.CompileTarget, executablePath: await runtimeFor(target) }),
    },
  });
  // macOS kills a program whose signature no longer fits it.
  if (isThisSystem && THIS_SYSTEM === "darwin") await $`codesign --force --sign - ${outfile}`.quiet();
}

/** Bun for a target. npm fetches it, since Bun's own download ignores .npmrc and the lock file. */
async function runtimeFor(target: string): Promise<string> {
  const runtime = `@oven/bun-${target.replace("arm64", "aarch64")}`;
  const { version, integrity } = packages[`node_modules/${runtime}` as "node_modules/bun"];
  const file = Bun.file(join(RUNTIMES, `${target}-${version}`));
  if (!(await file.exists())) {
    await mkdir(RUNTIMES, { recursive: true });
    const packed = await $`npm pack --loglevel=error --prefer-offline ${runtime}@${version}`.cwd(RUNTIMES).text();
    const tarball = Bun.file(join(RUNTIMES, packed.trim()));
    const bytes = await tarball.bytes();
    await tarball.delete();
    if (`sha512-${Bun.SHA512.hash(bytes, "base64")}` !== integrity) fail(`${runtime} differs from the lock file.`);
    const [program] = (await new Bun.Archive(bytes).files("package/bin/bun*")).values();
    await Bun.write(file, program ?? fail(`${runtime} has no Bun in it.`));
  }
  return file.name as string;
}

async function release(url: string, targets: string[], folder: string): Promise<void> {
  if (!/^https?:\/\/[\w.:/%+@~-]+$/.test(url)) fail(`--release takes the URL of the folder that will hold the files.`);
  const unknown = targets.find((target) => !TARGETS.includes(target));
  if (unknown) fail(`There is no target "${unknown}". Choose from: ${TARGETS.join(", ")}.`);

  await mkdir(folder, { recursive: true });
  let sums = "";
  for (const target of targets) {
    const program = target.startsWith("windows") ? `${name}.exe` : name;
    const archive = `${name}-${target}.tar.gz`;
    await compile(join(folder, program), target);
    await chmod(join(folder, program), 0o755);
    await $`tar -czf ${archive} ${program}`.cwd(folder);
    await rm(join(folder, program));
    sums += `${Bun.SHA256.hash(await Bun.file(join(folder, archive)).bytes(), "hex")}  ${archive}\n`;
    console.log(join(folder, archive));
  }
  const installer = await Bun.file(join(import.meta.dir, "install.sh")).text();
  await Bun.write(join(folder, "install.sh"), installer.replace('release_url=""', `release_url="${url}"`));
  await Bun.write(join(folder, "SHA256SUMS"), sums);
}

function fail(problem: string): never {
  console.error(problem);
  process.exit(1);
}

const { values, positionals } = parseArgs({
  options: { release: { type: "string" }, out: { type: "string", default: join(import.meta.dir, "dist/release") } },
  allowPositionals: true,
});
if (values.release !== undefined) {
  await release(values.release, positionals.length > 0 ? positionals : TARGETS, resolve(values.out));
} else if (positionals.length > 0) {
  fail("Targets go with --release URL.");
} else {
  await compile(join(import.meta.dir, "dist", name));
}
