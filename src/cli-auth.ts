import { authenticationStatus } from "./actions-account";
import { type Command, complain, EXIT, type Terminal } from "./cli-command";
import { Failure } from "./errors";
import { PAIRING_WARNING } from "./pairing";
import { drawQrCode } from "./qr-code";

async function status(terminal: Terminal): Promise<number> {
  await terminal.dispatcher.login.account();
  const result = await terminal.call(authenticationStatus, {});
  const { serverUrl, source, computers, warning } = result;
  terminal.show(
    result,
    `Paired with ${serverUrl} (${source}).\n${warning ?? `The account has ${computers} computer(s).`}`,
  );
  return EXIT.done;
}

async function pair(terminal: Terminal): Promise<number> {
  const { login } = terminal.dispatcher;
  if (login.store.fromEnvironment) {
    throw new Failure(
      "conflict",
      "HAPPY_MCP_ACCOUNT_SECRET is set, and would be used instead of a pairing. Unset it first.",
    );
  }
  const { qrText, webLink, completed } = await login.pair();
  const { text } = await drawQrCode(qrText);
  complain(
    `${PAIRING_WARNING}\n\nIn the Happy app, scan this under Settings → Account → Link New Device:\n\n${text}${qrText}`,
  );
  complain(`\nOr open this in a browser that is logged in to Happy:\n${webLink}\n\nWaiting…`);
  await completed;
  return status(terminal);
}

export const AUTH_COMMANDS: Command[] = [
  {
    name: "auth",
    summary: "Show the pairing, or pair if there is none",
    kind: "auth_status",
    run: (terminal) => (terminal.dispatcher.login.signedIn ? status(terminal) : pair(terminal)),
  },
  { name: "auth status", summary: "Show the pairing; exit 1 if there is none", run: status },
  { name: "auth login", summary: "Pair anew", run: pair },
  {
    name: "auth logout",
    summary: "Remove the stored credentials",
    async run(terminal) {
      const { store } = terminal.dispatcher.login;
      store.remove();
      const warning = store.fromEnvironment ? " HAPPY_MCP_ACCOUNT_SECRET is still set, and still signs in." : "";
      terminal.show({ authenticated: store.fromEnvironment }, `The stored credentials are removed.${warning}`);
      return EXIT.done;
    },
  },
];
