// The release build, install.sh and npm: every way in which the program reaches a computer.
import { afterAll, beforeAll, describe, expect, setDefaultTimeout, test } from "bun:test";
import { cpSync, existsSync, readdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { dirname, join } from "node:path";
import { version } from "../package.json";
import { startRig } from "./rig/index.js";
import { listenOnLoopback } from "./rig/loopback.js";
import { NODE, SYSTEM_PATH } from "./rig/processes/workspace.js";
import { lacks, run } from "./tools.js";

setDefaultTimeout(600_000);

const ROOT = join(import.meta.dirname, "..");
const NAME = "happy-mcp-server";
const THIS_TARGET = `${process.platform}-${process.arch}`;
const ARM_LIBRARIES = "/usr/aarch64-linux-gnu";
const canEmulate =
  THIS_TARGET === "linux-x64" && !lacks("qemu-aarch64") && (process.env.CI || existsSync(ARM_LIBRARIES));

/** npm finds its registry and its cache as it does for the developer. */
const WITH_NPM = {
  ...Object.fromEntries(
    Object.entries(process.env).filter(([name]) => /^(npm_config_registry|NODE_EXTRA_CA_CERTS|\w+_proxy)$/i.test(name)),
  ),
  HOME: process.env.HOME,
  PATH: `${dirname(NODE)}:${SYSTEM_PATH}`,
  npm_config_prefer_offline: "true",
};

let rig;
let session;

beforeAll(async () => {
  rig = await startRig();
  session = await (await rig.simulatedComputer()).session();
});
afterAll(() => rig.close());

async function succeed(command, options) {
  const { code, stdout, stderr } = await run(rig, command, options);
  expect(code, stderr).toBe(0);
  return stdout;
}

/** Signs in, decrypts and hears a reply, so the whole program has to be there. */
async function expectToWork(...command) {
  expect(await succeed([...command, "send", session.id, "[[say pong]]", "--wait"])).toBe("pong\n");
}

describe.skipIf(lacks("curl"))("a release", () => {
  let folder;
  let server;
  let url;

  /** Under /cut the archive breaks off, under /wrong it is another one, and under /none there is none. */
  function serveRelease(request, response) {
    const [, fault, file] = request.url.split("/");
    const isArchive = file.endsWith(".tar.gz");
    if (!existsSync(join(folder, file)) || (isArchive && fault === "none")) return response.writeHead(404).end();
    const bytes = readFileSync(join(folder, file));
    if (isArchive && fault === "cut") {
      return response
        .writeHead(200, { "content-length": bytes.length })
        .write(bytes.subarray(0, 1e5), () => response.destroy());
    }
    response.end(isArchive && fault === "wrong" ? Buffer.concat([bytes, Buffer.alloc(1)]) : bytes);
  }

  const install = (env) => run(rig, ["/bin/sh", "-c", '/usr/bin/curl -fsS "$0/v1/install.sh" | /bin/sh', url], { env });

  /** A PATH with only these programs, and these shell scripts. */
  function pathWith(programs, scripts = {}) {
    const bin = rig.tmp();
    for (const program of programs.split(" ")) symlinkSync(Bun.which(program), join(bin, program));
    for (const [name, text] of Object.entries(scripts))
      writeFileSync(join(bin, name), `#!/bin/sh\n${text}\n`, { mode: 0o755 });
    return bin;
  }
  const BASICS = "uname mktemp mkdir cp chmod mv rm tar gzip grep cat cmp";

  /** Installs over an older copy, which has to be all that is there afterwards. */
  async function expectRefusal(env, problem) {
    const [HAPPY_MCP_INSTALL_DIR, TMPDIR] = [rig.tmp(), rig.tmp()];
    writeFileSync(join(HAPPY_MCP_INSTALL_DIR, NAME), "older");
    const { code, stderr } = await install({ HAPPY_MCP_INSTALL_DIR, TMPDIR, ...env });
    expect(stderr).toContain(problem);
    expect([code, readdirSync(HAPPY_MCP_INSTALL_DIR), readdirSync(TMPDIR)]).toEqual([1, [NAME], []]);
    expect(readFileSync(join(HAPPY_MCP_INSTALL_DIR, NAME), "utf8")).toBe("older");
  }

  beforeAll(async () => {
    folder = rig.tmp();
    server = createServer(serveRelease);
    url = await listenOnLoopback(server);
    const targets = [THIS_TARGET, ...(canEmulate ? ["linux-arm64"] : [])];
    await succeed([process.execPath, join(ROOT, "build.ts"), "--release", `${url}/v1`, "--out", folder, ...targets], {
      env: WITH_NPM,
    });
  });
  afterAll(() => server.close());

  test("piped to sh, it installs into ~/.local/bin and says what comes next", async () => {
    const HOME = rig.tmp("a home");
    const installed = join(HOME, ".local/bin", NAME);
    const { code, stdout, stderr } = await install({ HOME });
    expect([code, stderr]).toEqual([0, ""]);
    expect(stdout).toContain(`Installed ${NAME} ${version} as ${installed}`);
    expect(stdout).toContain("export PATH=");
    expect(stdout).toContain(`"${installed}" auth`);
    await expectToWork(installed);
  });

  test.skipIf(lacks("wget", "shasum"))("it replaces a running copy, and can do with wget and shasum", async () => {
    const HAPPY_MCP_INSTALL_DIR = rig.tmp();
    const installed = join(HAPPY_MCP_INSTALL_DIR, NAME);
    cpSync("/bin/cat", installed);
    await using running = Bun.spawn([installed], { env: {}, stdin: "pipe" });
    const PATH = `${pathWith(`${BASICS} wget shasum`, { [NAME]: "" })}:${HAPPY_MCP_INSTALL_DIR}`;
    expect((await install({ HAPPY_MCP_INSTALL_DIR, PATH })).stdout).toContain("Another copy comes first");
    expect([running.exitCode, readdirSync(HAPPY_MCP_INSTALL_DIR)]).toEqual([null, [NAME]]);
    await expectToWork(installed);
  });

  test.each([
    ["cut", "Could not download"],
    ["none", "Could not download"],
    ["wrong", "does not match its checksum"],
  ])("a download that is %s changes nothing", (fault, problem) =>
    expectRefusal({ HAPPY_MCP_DOWNLOAD_URL: `${url}/${fault}` }, problem),
  );

  test("it refuses to go without a checksum tool, or without TLS to another computer", async () => {
    await expectRefusal({ PATH: pathWith(`${BASICS} curl`) }, "sha256sum or shasum is needed");
    const PATH = `${pathWith("sh", { curl: "exit 1" })}:${SYSTEM_PATH}`;
    await expectRefusal({ PATH, HAPPY_MCP_DOWNLOAD_URL: "http://localhost.invalid" }, "not an https:// URL");
  });

  test.each([
    ["Linux", "riscv64", "", "no build for the CPU riscv64"],
    ["FreeBSD", "amd64", "", "no build for FreeBSD"],
    ["MINGW64_NT", "x86_64", "", `unpack ${NAME}-windows-x64.tar.gz`],
    ["Linux", "aarch64", "musl libc", `${NAME}-linux-arm64-musl.tar.gz`],
    ["Darwin", "x86_64", "", `${NAME}-darwin-x64.tar.gz`],
    ["Darwin", "x86_64", "1", `${NAME}-darwin-arm64.tar.gz`],
  ])("on %s %s, where ldd or sysctl says %j: %s", (system, cpu, answer, problem) => {
    const uname = `if [ "$1" = -s ]; then echo ${system}; else echo ${cpu}; fi`;
    const PATH = `${pathWith("sh", { uname, ldd: `echo ${answer} >&2; exit 1`, sysctl: `echo ${answer}` })}:${SYSTEM_PATH}`;
    return expectRefusal({ PATH, HAPPY_MCP_DOWNLOAD_URL: `${url}/none` }, problem);
  });

  test("a script that is cut short, at any line or in its last, does nothing", async () => {
    const [HOME, script] = [rig.tmp(), readFileSync(join(folder, "install.sh"), "utf8").trimEnd()];
    const cuts = [...script.matchAll(/\n|.(?=.*$)/g)].map(({ index }) => script.slice(0, index));
    for (const part of cuts) await run(rig, ["sh", "-c", part], { env: { HOME } });
    expect(readdirSync(HOME)).toEqual([]);
  });

  test.skipIf(!canEmulate)("the build for Linux on arm64 works under qemu", async () => {
    const cwd = rig.tmp();
    await succeed(["sha256sum", "--check", "SHA256SUMS"], { cwd: folder });
    await succeed(["tar", "-xzf", join(folder, `${NAME}-linux-arm64.tar.gz`)], { cwd });
    await expectToWork("qemu-aarch64", "-L", ARM_LIBRARIES, join(cwd, NAME));
  });
});

describe("from the source", () => {
  let repository;

  async function clone() {
    const cwd = rig.tmp();
    await succeed(["git", "clone", "-q", repository, "."], { cwd });
    return cwd;
  }

  async function expectNpmToInstall(what) {
    const prefix = rig.tmp();
    await succeed(["npm", "install", "-g", "--prefix", prefix, what], { env: WITH_NPM });
    await expectToWork(join(prefix, "bin", NAME));
  }

  beforeAll(async () => {
    repository = rig.tmp();
    const files = await succeed(["git", "-c", "safe.directory=*", "ls-files", "-co", "--exclude-standard"], {
      cwd: ROOT,
    });
    for (const file of files.trim().split("\n")) {
      if (existsSync(join(ROOT, file))) cpSync(join(ROOT, file), join(repository, file));
    }
    const commit = "git init -q && git add . && git -c user.name=Dev -c user.email=dev@example.invalid commit -qm All";
    await succeed(["sh", "-c", commit], { cwd: repository });
  });

  test("install.sh builds a fresh checkout, and npm installs the tarball that is packed there", async () => {
    const [cwd, HAPPY_MCP_INSTALL_DIR] = [await clone(), rig.tmp()];
    const env = { ...WITH_NPM, HAPPY_MCP_INSTALL_DIR };
    expect((await run(rig, ["sh", "-c", "sh < install.sh"], { cwd, env })).stderr).toContain("not from a release");
    await succeed(["sh", "install.sh"], { cwd, env });
    await expectToWork(join(HAPPY_MCP_INSTALL_DIR, NAME));

    await succeed(["npm", "pack"], { cwd, env });
    await expectNpmToInstall(join(cwd, `${NAME}-${version}.tgz`));
  });

  test("npm installs from a git URL", () => expectNpmToInstall(`git+file://${repository}`));
});

test.skipIf(lacks("shellcheck"))("the shell scripts pass shellcheck", async () => {
  expect(await run(rig, [Bun.which("shellcheck"), "install.sh", ".ci/run"], { cwd: ROOT })).toMatchObject({
    code: 0,
    stdout: "",
  });
});
