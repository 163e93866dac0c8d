import type { ParseArgsOptionsConfig } from "node:util";
import type { Action, Caller, Form, Picture } from "./actions";
import type { Config } from "./config";
import type { Dispatcher } from "./dispatch";
import { Failure } from "./errors";
import type { Json } from "./json";
import { writeOut } from "./stdout";
import { printable } from "./text";

export const EXIT = { done: 0, error: 1, unexpected: 2, failed: 3, needsAnswer: 4, stillRunning: 5 } as const;

const WAIT_SECONDS = 300;
const PROGRESS_MS = 1_000;

export interface Command {
  /** The words that call it. */
  name: string;
  /** In the usage line, `<this>` is required, `[this]` is not, and `...` takes the rest. */
  operands?: string;
  summary: string;
  /** Happier's name for it in `--json` output. */
  kind?: string;
  options?(): Options;
  /** Changes what the environment and the config file say, for this command. */
  adjust?(config: Config): void;
  run(terminal: Terminal): Promise<number>;
}

export type Options = Record<string, ParseArgsOptionsConfig[string] & { help?: string }>;
export type Values = Record<string, string | boolean | (string | boolean)[] | undefined>;

/** One run of one command: its arguments, and the ways to act and to answer. */
export class Terminal {
  readonly caller: Caller;
  readonly pictures: Picture[] = [];

  constructor(
    readonly command: Command,
    readonly operands: string[],
    readonly values: Values,
    readonly dispatcher: Dispatcher,
  ) {
    this.caller = dispatcher.newCaller("cli", WAIT_SECONDS);
  }

  option(name: string): string | undefined {
    return this.values[name]?.toString();
  }

  call<Result extends object>(action: Action<Result>, input: unknown, form?: Form): Promise<Result> {
    const options = { form, show: (picture: Picture) => this.pictures.push(picture) };
    return this.dispatcher.call(action, input, this.caller, options);
  }

  /** Shows a running clock while the work takes long, if a person is watching. */
  async withProgress<T>(work: Promise<T>): Promise<T> {
    let seconds = 0;
    const timer = setInterval(() => {
      if (process.stderr.isTTY) process.stderr.write(`\rWaiting… ${++seconds} s`);
    }, PROGRESS_MS);
    return work.finally(() => {
      clearInterval(timer);
      if (seconds > 0) process.stderr.write("\r\x1b[K");
    });
  }

  /** With `--json`, Happier's envelope on one line. Otherwise the text, or the data spelled out. */
  show(data: object, text?: string): void {
    if (this.values.json) print(JSON.stringify({ v: 1, ok: true, kind: kindOf(this.command), data }));
    else if (text !== "") print(text ?? JSON.stringify(data, null, 2));
  }

  /** Whether the policy has held a call for approval. If so, says how to give it. */
  isHeld(result: Json): boolean {
    if (result.kind !== "approval_request_created") return false;
    this.show(result, `Needs approval. Decide with: happy-mcp-server approvals approve ${result.artifactId}`);
    return true;
  }

  /** Resolves on SIGINT or SIGTERM, which then no longer end the process by themselves. */
  untilStopped(): Promise<unknown> {
    return new Promise((resolve) => process.once("SIGINT", resolve).once("SIGTERM", resolve));
  }
}

const kindOf = (command: Command | undefined): string =>
  command?.kind ?? (command?.name.replaceAll(" ", "_") || "error");

let lastWrite: Promise<unknown> | undefined;

/** Everything that reaches a terminal goes through here or `complain`. */
export function print(text: string): void {
  // Once the reader has gone, as `head` does, there is nobody left to print for.
  lastWrite = writeOut(`${printable(text)}\n`).catch(() => process.exit(EXIT.error));
}

/** Exits once a slow reader has taken all that was printed. */
export async function exit(code: number): Promise<never> {
  await lastWrite;
  process.exit(code);
}

export function complain(text: string): void {
  process.stderr.write(`${printable(text)}\n`);
}

export function reportFailure(error: unknown, command: Command | undefined, asJson: boolean): number {
  const { code, message, details } = Failure.from(error);
  const envelope = {
    v: 1,
    ok: false,
    kind: kindOf(command),
    error: { code, message, candidates: details?.candidates, details },
  };
  const advice = message.replace("list_sessions", "`happy-mcp-server sessions`");
  if (asJson) print(JSON.stringify(envelope));
  else complain(details ? `${advice}\n${JSON.stringify(details, null, 2)}` : advice);
  return code === "unknown_error" ? EXIT.unexpected : EXIT.error;
}
