import { parseArgs } from "node:util";
import { AUTH_COMMANDS } from "./cli-auth";
import { type Command, EXIT, type Options, print, reportFailure, Terminal, type Values } from "./cli-command";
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

const SECTIONS: Record<string, Command[]> = {
  "Set up": [...AUTH_COMMANDS, setup, doctor],
  Serve: SERVE_COMMANDS,
  Sessions: SESSION_COMMANDS,
  "Tools and approvals": TOOL_COMMANDS,
};
const COMMANDS = Object.values(SECTIONS).flat();

const COMMON_OPTIONS = {
  json: { type: "boolean", help: "Print one line of JSON" },
  server: { type: "string", help: "A relay profile from the config file" },
  "server-url": { type: "string", help: "A relay, with credentials of its own" },
  "webapp-url": { type: "string", help: "The web app for pairing links" },
  session: { type: "string", help: "The default session" },
  tools: { type: "string", help: `Which tools to list: ${TOOL_LISTS.join(" | ")}` },
  help: { type: "boolean", short: "h", help: "Show this, or a command's own flags" },
} as const;
const VERSION_OPTION = { version: { type: "boolean", short: "v", help: "Print the version" } } as const;

/** Runs a command line, and returns its exit code. */
export async function runCli(args: string[]): Promise<number> {
  // A lenient first reading finds the command, which knows the rest of the flags.
  const { positionals, values: common } = parseArgs({ args, options: COMMON_OPTIONS, strict: false });
  const wantsHelp = positionals[0] === "help";
  let command: Command | undefined;
  try {
    command = findCommand(positionals.slice(Number(wantsHelp)));
    const { operands, values } = readArguments(command, args);
    if (values.version) print(`${PRODUCT.name} ${PRODUCT.version}`);
    else if (wantsHelp || values.help) print(command.name ? helpFor(command) : overview());
    else return await run(command, operands, values);
    return EXIT.done;
  } catch (error) {
    return reportFailure(error, command, common.json === true);
  }
}

async function run(command: Command, operands: string[], values: Values): Promise<number> {
  const expected = command.operands?.split(" ") ?? [];
  const missing = expected[operands.length];
  if (missing?.startsWith("<")) throw misuse(command, `${missing} is missing.`);
  if (operands.length > expected.length && !command.operands?.includes("...")) {
    throw misuse(command, "Too many arguments.");
  }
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
  const names = COMMANDS.map(({ name }) => name);
  const family = names.filter((name) => name.startsWith(`${first} `));
  const typed = second && family.length > 0 ? `${first} ${second}` : first;
  const command = COMMANDS.find(({ name }) => name === typed.toLowerCase());
  if (command) return command;
  const advice =
    family.length > 0
      ? suggest(typed, second ? family : []) || ` There are: ${family.join(", ")}.`
      : suggest(typed, ["help", ...names.flatMap((name) => name.match(/^\w+/) ?? [])]);
  throw new Failure("invalid_arguments", `Unknown command "${typed}".${advice || " See `happy-mcp-server help`."}`);
}

function readArguments(command: Command, args: string[]): { operands: string[]; values: Values } {
  const options: Options = { ...COMMON_OPTIONS, ...(command.name ? command.options?.() : VERSION_OPTION) };
  try {
    const { positionals, values } = parseArgs({ args, options, allowPositionals: true });
    return { operands: positionals.slice(command.name.split(" ").filter(Boolean).length), values };
  } catch (error) {
    const { message } = error as Error;
    const unknown = /^Unknown option '(.*?)'/.exec(message)?.[1];
    if (!unknown) throw misuse(command, `${message.replace(/\.$/, "")}.`);
    const flags = unknown.startsWith("--") ? Object.keys(options).map((flag) => `--${flag}`) : [];
    const advice = suggest(unknown, flags) || " Put -- before text that begins with a dash.";
    throw misuse(command, `Unknown flag ${unknown}.${advice}`);
  }
}

const usageOf = ({ name, operands }: Command): string => [PRODUCT.name, name, operands].filter(Boolean).join(" ");

const misuse = (command: Command, problem: string): Failure =>
  new Failure("invalid_arguments", `${problem} Usage: ${usageOf(command)}`);

const section = (title: string, rows: (string | undefined)[][]): string =>
  `${title}\n${table(rows).replace(/^/gm, "  ")}`;

function describeFlags(options: Options): string {
  const rows = Object.entries(options).map(([flag, { type, short, help }]) => [
    `--${flag}${short ? `, -${short}` : ""}${type === "string" ? " VALUE" : ""}`,
    help,
  ]);
  return section("Flags", rows);
}

function helpFor(command: Command): string {
  const flags = describeFlags({ ...command.options?.(), json: COMMON_OPTIONS.json });
  return [usageOf(command), command.summary, flags].join("\n\n");
}

function overview(): string {
  const row = ({ name, operands = "", summary }: Command): string[] => [
    `${name || "(no command)"} ${operands}`,
    summary,
  ];
  return [
    `${PRODUCT.name} ${PRODUCT.version}: observe and control Happy Coder sessions`,
    ...Object.entries(SECTIONS).map(([title, commands]) => section(title, commands.map(row))),
    describeFlags({ ...COMMON_OPTIONS, ...VERSION_OPTION }),
    "Exit codes\n  0 done, 1 error, 2 unexpected error, 3 the turn failed, 4 needs an answer, 5 still running",
  ].join("\n\n");
}
