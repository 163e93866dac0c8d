import { EMPTY_ACCOUNT } from "./actions-account";
import { type Command, EXIT } from "./cli-command";
import { table } from "./cli-format";
import type { Dispatcher } from "./dispatch";
import { Failure } from "./errors";
import { Scope } from "./scope";

const TESTED_SINCE = "1.2.0";
const COMPLETE_SINCE = "1.2.5";

interface Finding {
  check: string;
  level: "ok" | "warning" | "fault";
  detail: string;
}

const finding = (check: string, level: Finding["level"], detail: string): Finding => ({ check, level, detail });

function problemOf(error: unknown): string {
  return Failure.from(error).message.replace(" Run `happy-mcp-server doctor`.", "");
}

async function* examine({ login, config }: Dispatcher): AsyncGenerator<Finding> {
  let check = "credentials";
  try {
    if (!login.signedIn) await login.account();
    yield finding(check, "ok", login.store.source);

    check = "http";
    const account = await login.account();
    const { http, socket } = account.relay;
    yield finding(check, "ok", http.url);

    check = "websocket";
    await socket.ready();
    yield finding(check, "ok", "connected");

    check = "computers";
    yield* examineComputers(new Scope(account, config.scope));
  } catch (error) {
    const fixes: Record<string, string> = {
      http: " Check the relay's URL, HTTPS_PROXY and NO_PROXY; for a private CA, set NODE_EXTRA_CA_CERTS.",
      websocket: " HTTP works, so a proxy on the way has to be made to pass WebSocket upgrades on /v1/updates.",
    };
    yield finding(
      check,
      "fault",
      problemOf(error) + (Failure.from(error).code === "server_unreachable" ? (fixes[check] ?? "") : ""),
    );
  }
}

async function* examineComputers(scope: Scope): AsyncGenerator<Finding> {
  const { computers, account } = scope;
  const online = await Promise.all(computers.map((computer) => computer.isOnline()));
  for (const [index, { host, displayName, cliVersion = "0.0.0", agents }] of computers.entries()) {
    const name = `${displayName ?? host}, Happy ${cliVersion}`;
    const isOlder = (than: string): boolean => !Bun.semver.satisfies(cliVersion.replace(/-.*/, ""), `>=${than}`);
    const lacks = isOlder(TESTED_SINCE) ? "is not supported" : "cannot take a handoff or resume what it has forgotten";
    if (!online[index]) yield finding("computer", "warning", `${name}: offline. Run \`happy daemon start\` on it.`);
    else if (isOlder(COMPLETE_SINCE))
      yield finding("computer", "warning", `${name} ${lacks}. Run \`npm install -g happy\` on it.`);
    else yield finding("computer", "ok", `${name}: online, with ${agents.join(", ") || "no agent that it can find"}`);
  }
  if (account.computers.size === 0) yield finding("computers", "fault", EMPTY_ACCOUNT);
  else if (!online.includes(true))
    yield finding("computers", "fault", "No computer in the scope is online, so no session can start.");

  const { sessions, hidden } = await scope.running();
  const hiddenComputers = account.computers.size - computers.length;
  const hides =
    hidden + hiddenComputers > 0
      ? `; it hides ${hidden} session(s) and ${hiddenComputers} computer(s). ${scope.advice}`
      : "";
  yield finding("scope", hides ? "warning" : "ok", `${sessions.length} running session(s)${hides}`);
}

export const doctor: Command = {
  name: "doctor",
  summary: "Check the credentials, the relay, the computers and the scope",
  async run(terminal) {
    const findings = await terminal.withProgress(Array.fromAsync(examine(terminal.dispatcher)));
    const healthy = findings.every(({ level }) => level !== "fault");
    terminal.show({ healthy, findings }, table(findings.map(({ check, level, detail }) => [level, check, detail])));
    return healthy ? EXIT.done : EXIT.error;
  },
};
