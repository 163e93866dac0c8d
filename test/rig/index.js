// The world that the product is tested in: a relay, an account, its phone and its computers, all on loopback.
// Nothing here imports from src/, so the rig is an independent witness.
import { Account } from "./account.js";
import { startComputer } from "./computer.js";
import { base64 } from "./crypto.js";
import { startModel } from "./model/server.js";
import { Phone } from "./phone.js";
import { environment, openWorkspace, SYSTEM_PATH } from "./processes/workspace.js";
import { spawnCli, startMcp } from "./product.js";
import { startProxy } from "./proxy/server.js";
import { startRelay } from "./relay/start.js";
import { SimulatedComputer } from "./simulated/computer.js";

export { acpMessage, agentEvent, agentText, envelope, exchange, userMessage } from "./messages.js";
export { QUESTIONS } from "./model/script.js";
export { BINARY } from "./product.js";

export async function startRig(options = {}) {
  const workspace = openWorkspace();
  const opened = [workspace];
  const own = (resource) => {
    opened.push(resource);
    return resource;
  };
  const close = async () => {
    while (opened.length > 1) await Promise.all(opened.splice(1).map((resource) => resource.close()));
    await opened.pop()?.close();
  };

  try {
    return { ...(await assemble(workspace, own, options)), close };
  } catch (error) {
    await close();
    throw error;
  }
}

async function assemble(workspace, own, { relayClockAheadMs }) {
  const relay = await startRelay(workspace, relayClockAheadMs);
  const model = own(await startModel());
  const account = await Account.create(relay.url);
  const phone = own(new Phone(account));
  await phone.connected();
  const secret = base64(account.keys.secret);

  /** Each call makes a new HOME, unless the overrides name one. */
  const env = (overrides) =>
    environment(
      {
        PATH: SYSTEM_PATH,
        HOME: overrides?.HOME ?? workspace.tmp("home"),
        HAPPY_SERVER_URL: relay.url,
        HAPPY_MCP_ACCOUNT_SECRET: secret,
        HAPPY_MCP_COMPUTERS: "*",
        HAPPY_MCP_PROJECT_PATHS: "*",
      },
      overrides,
    );

  function productOptions(options = {}) {
    const variables = env(options.env);
    return { ...options, ledger: workspace.ledger, env: variables, cwd: options.cwd ?? workspace.tmp("cwd") };
  }

  return {
    relayUrl: relay.url,
    hasPrivateRelay: relay.isPrivate,
    secret,
    phone,
    model,
    env,
    tmp: workspace.tmp,

    async restartRelay() {
      await Promise.all([relay.restart(), phone.reconnected()]);
    },

    computer: (options) => startComputer({ workspace, account, phone, model }, options),
    simulatedComputer: (options) => own(new SimulatedComputer({ account, model }, options)).start(),
    proxy: async (options) => own(await startProxy(relay.url, options)),

    mcp: async (options) => own(await startMcp(productOptions(options))),
    cli: (args, options) => spawnCli(args, productOptions({ ...options, stdin: options?.stdin ?? "" })).exited,
    spawnCli: (args, options) => spawnCli(args, productOptions(options)),
  };
}
