// A real Happy daemon in a throwaway home, with the real Claude Code and Codex talking to the scripted model.
import { execFileSync } from "node:child_process";
import { randomBytes, randomUUID } from "node:crypto";
import { existsSync, mkdirSync, symlinkSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { base64 } from "./crypto.js";
import { requireLoopback } from "./loopback.js";
import { startChild } from "./processes/child.js";
import { endRecorded } from "./processes/ledger.js";
import { environment, findProgram, NODE, SYSTEM_PATH } from "./processes/workspace.js";

const AGENTS = join(import.meta.dirname, "../agents/node_modules");
const PACKAGES = { "1.2.5": "happy", "1.2.0": "happy-1.2.0" };

export async function startComputer({ workspace, account, phone, model }, options = {}) {
  const { name, version = "1.2.5", encryption = "dataKey" } = options;
  if (!PACKAGES[version]) throw new Error(`The rig has happy ${Object.keys(PACKAGES).join(" and ")}, not ${version}`);
  const happyRoot = join(AGENTS, PACKAGES[version]);
  if (!existsSync(happyRoot)) throw new Error("The real agents are not installed. Run: npm ci --prefix test/agents");

  const id = randomUUID();
  const home = workspace.tmp("home");
  const ledger = workspace.newLedger();
  const env = environment(
    {
      PATH: `${linkPrograms(workspace.tmp("bin"), happyRoot)}:${SYSTEM_PATH}`,
      HOME: home,
      TMPDIR: workspace.tmp(),
      HAPPY_SERVER_URL: account.relayUrl,
      ...offlineVariables(model.url),
      // Between them, these put everything that the computer starts within reach of its ledger.
      NODE_OPTIONS: `--require ${JSON.stringify(join(import.meta.dirname, "processes/enlist.cjs"))}`,
      HAPPY_TEST_LEDGER: ledger,
      TMUX_TMPDIR: ledger,
    },
    options.env,
  );
  requireLoopback(env.HAPPY_SERVER_URL, "A computer's HAPPY_SERVER_URL");

  writeFiles(home, {
    ".happy/access.key": JSON.stringify(credentials(account, encryption)),
    ".happy/settings.json": JSON.stringify({ onboardingCompleted: true, machineId: id }),
    ".codex/config.toml": codexConfig(model.url),
    ".gitconfig": "[user]\nname = Dev\nemail = dev@example.invalid\n[init]\ndefaultBranch = main\n",
  });

  const entry = ["--no-warnings", "--no-deprecation", join(happyRoot, "dist/index.mjs")];
  const happy = (args, { cwd = home } = {}) => startChild(NODE, [...entry, ...args], { ledger, env, cwd });
  let daemon;

  async function startDaemon() {
    const from = phone.events.length;
    daemon = happy(["daemon", "start-sync"]);
    const died = daemon.exited.then(() => Promise.reject(new Error(`The daemon exited:\n${daemon.output()}`)));
    const isOnline = (event) =>
      event.id === id && event.daemonState?.status === "running" && event.type === "update-machine";
    await Promise.race([phone.until(isOnline, { from, what: "the daemon to come online" }), died]);
    await phone.rpc(id, "listDirectory", { path: home });
  }

  await startDaemon();
  if (name) await phone.updateMetadata(id, (metadata) => ({ ...metadata, displayName: name }));

  return {
    id,
    home,
    env,
    happy,
    startDaemon,

    /** Ends the daemon alone. Its sessions live on. */
    async stopDaemon(signal) {
      daemon.kill(signal);
      await daemon.exited;
    },

    project(folder = "project") {
      const cwd = join(home, folder);
      writeFiles(cwd, { "README.md": `# ${folder}\n` });
      for (const args of [["init"], ["add", "."], ["commit", "-m", "Start the project"]]) {
        execFileSync("git", args, { cwd, env, stdio: "pipe" });
      }
      return cwd;
    },

    /** Pulls the plug: the daemon and its sessions die without a word to the relay. */
    async stop() {
      endRecorded(ledger);
      await daemon.exited;
    },
  };
}

function offlineVariables(modelUrl) {
  return {
    HAPPY_BOOT_AGENT: "0",
    HAPPY_DISABLE_CAFFEINATE: "1",
    HAPPY_WEBAPP_URL: modelUrl,
    // The CLI can send a push by itself, straight to Expo.
    EXPO_BASE_URL: modelUrl,
    ANTHROPIC_BASE_URL: modelUrl,
    ANTHROPIC_API_KEY: "scripted-model",
    CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1",
    CLAUDE_CODE_MAX_RETRIES: "0",
    // Without this, Claude Code refuses to bypass permissions as root.
    IS_SANDBOX: "1",
  };
}

function credentials({ keys, token }, encryption) {
  if (encryption === "legacy") return { token, secret: base64(keys.secret) };
  return { token, encryption: { publicKey: base64(keys.contentPublicKey), machineKey: base64(randomBytes(32)) } };
}

const codexConfig = (modelUrl) => `model_provider = "scripted"
check_for_update_on_startup = false

[model_providers.scripted]
name = "Scripted"
base_url = "${modelUrl}/v1"
wire_api = "responses"
request_max_retries = 0
stream_max_retries = 0

[analytics]
enabled = false

[features]
plugins = false
apps = false
`;

/** The daemon reports which agents it has by looking for them on the PATH. */
function linkPrograms(folder, happyRoot) {
  const programs = {
    node: NODE,
    git: findProgram("git"),
    tmux: findProgram("tmux"),
    happy: join(happyRoot, "bin/happy.mjs"),
    codex: join(AGENTS, "@openai/codex/bin/codex.js"),
    claude: join(AGENTS, `@anthropic-ai/claude-agent-sdk-${process.platform}-${process.arch}/claude`),
  };
  for (const [name, target] of Object.entries(programs)) if (target) symlinkSync(target, join(folder, name));
  return folder;
}

function writeFiles(root, files) {
  for (const [name, text] of Object.entries(files)) {
    mkdirSync(dirname(join(root, name)), { recursive: true });
    writeFileSync(join(root, name), text, { mode: 0o600 });
  }
}
