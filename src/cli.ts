import { parseArgs } from "node:util";
import { AUTH_COMMANDS } from "./cli-auth";
import { type Command, EXIT, print, reportFailure, Terminal, type Values } from "./cli-command";
import { doctor } from "./cli-doctor";
import { table } from "./cli-format";
import { SERVE_COMMANDS } from "./cli-serve";
import { SESSION_COMMANDS } from "./cli-sessions";
import { setup } from "./cli-setup";
import { TOOL_COMMANDS } from "./cli-tools";
import { loadConfig, TOOL_LISTS } from "./config";
import { Dispatcher } from "./dispatch";
import { Failure } from "./errors";
import { setLogLevel } from "./log";
import { PRODUCT } from "./product";
import { suggest } from "./text";

const COMMANDS: Command[] = [...SERVE_COMMANDS, ...AUTH_COMMANDS, setup, doctor, ...SESSION_COMMANDS, ...TOOL_COMMANDS];

const COMMON_OPTIONS = {
  json: { type: "boolean", help: "Print one line of JSON" },
  server: { type: "string", help: "A relay profile from the config file" },
  "server-url": { type: "string", help: "A relay, with credentials of its own" },
  "webapp-url": { type: "string", help: "The web app for pairing links" },
  session: { type: "string", help: "The default session" },
  tools: { type: "string", help: `Which tools to list: ${TOOL_LISTS.join(" | ")}` },
  help: { type: "boolean", short: "h", help: "Show this, or a command's own flags" },
  version: { type: "boolean", short: "v", help: "Print the version" },
} as const;

/** Runs a command line, and returns its exit code. */
export async function runCli(args: string[]): Promise<number> {
  const { positionals, values: common } = parseArgs({ args, options: COMMON_OPTIONS, strict: false });
  const wantsHelp = positionals[0] === "help";
  let command: Command | undefined;
  try {
    command = findCommand(positionals.slice(Number(wantsHelp)));
    if (common.version) print(`${PRODUCT.name} ${PRODUCT.version}`);
    else if (wantsHelp || common.help) print(helpFor(command));
    else return await run(command, args);
    return EXIT.done;
  } catch (error) {
    return reportFailure(error, command, common.json === true);
  }
}

async function run(command: Command, args: string[]): Promise<number> {
  const { operands, values } = readArguments(command, args);
  const config = loadConfig(values, command.name.startsWith("mcp "));
  command.adjust?.(config);
  setLogLevel(config.logLevel);
  const dispatcher = new Dispatcher(config);
  try {
    return await command.run(new Terminal(command, operands, values, dispatcher));
  } finally {
    await dispatcher.close();
  }
}

function findCommand([first = "", second]: string[]): Command {
  const named = (name: string): Command | undefined => COMMANDS.find((command) => command.name === name.toLowerCase());
  const family = COMMANDS.filter(({ name }) => name.startsWith(`${first} `)).map(({ name }) => name);
  const typed = second && family.length > 0 ? `${first} ${second}` : first;
  const command = named(typed);
  if (command) return command;
  const advice = suggest(typed, ["help", ...COMMANDS.map(({ name }) => name).filter(Boolean)]);
  const known = family.length > 0 ? ` There are: ${family.join(", ")}.` : " See `happy-mcp-server help`.";
  throw new Failure("invalid_arguments", `Unknown command "${typed}".${advice || known}`);
}

function readArguments(command: Command, args: string[]): { operands: string[]; values: Values } {
  const options = { ...COMMON_OPTIONS, ...command.options?.() };
  const misused = (problem: string): Failure =>
    new Failure("invalid_arguments", `${problem} Usage: ${usageOf(command)}`);
  let parsed: { positionals: string[]; values: Values };
  try {
    parsed = parseArgs({ args, options, allowPositionals: true });
  } catch (error) {
    const { message } = error as Error;
    const unknown = /^Unknown option '(.*?)'/.exec(message)?.[1];
    const flags = Object.keys(options).map((flag) => `--${flag}`);
    throw misused(
      unknown
        ? `Unknown flag ${unknown}.${suggest(unknown, flags) || " Put -- before text that begins with a dash."}`
        : message,
    );
  }
  const operands = parsed.positionals.slice(command.name.split(" ").filter(Boolean).length);
  const expected = command.operands?.split(" ") ?? [];
  const missing = expected[operands.length];
  if (missing?.startsWith("<")) throw misused(`${missing} is missing.`);
  if (operands.length > expected.length && !command.operands?.includes("...")) throw misused("Too many arguments.");
  return { operands, values: parsed.values };
}

const usageOf = ({ name, operands }: Command): string => [PRODUCT.name, name, operands].filter(Boolean).join(" ");

function helpFor(command: Command): string {
  const describeFlags = (options: Record<string, { type: string; help?: string }>): string =>
    table(
      Object.entries(options).map(([flag, { type, help }]) => [`--${flag}${type === "string" ? " VALUE" : ""}`, help]),
    );
  if (command.name)
    return [
      usageOf(command),
      command.summary,
      describeFlags({ ...command.options?.(), json: COMMON_OPTIONS.json }),
    ].join("\n\n");
  return [
    `${PRODUCT.name} ${PRODUCT.version}: observe and control Happy Coder sessions`,
    table(COMMANDS.map(({ name, operands = "", summary }) => [`${name || "(no command)"} ${operands}`, summary])),
    describeFlags(COMMON_OPTIONS),
    "Exit codes: 0 done, 1 error, 2 unexpected error, 3 the turn failed, 4 needs an answer, 5 still running.",
  ].join("\n\n");
}
