import { Failure } from "./errors";
import { asText, type Json } from "./json";
import type { Scope } from "./scope";
import type { Session } from "./session";

// The one place where text becomes a command on another computer.

/** JSON can spell a byte with six, and base64 adds a third: this much always fits in the relay's frame. */
const MAX_OUTPUT_BYTES = 110_000;
/** The relay gives a call 30 s. */
const TIMEOUT_MS = 28_000;
const FIRST_FAILURE_CODE = 200;
const BROKEN_PIPE = 141;

type Value = string | number | Script | Failure;

/** POSIX shell text that we wrote ourselves. */
export class Script {
  constructor(
    private readonly code: readonly string[],
    private readonly values: Value[] = [],
  ) {}

  render(failures: Failure[]): string {
    const spell = (value: Value): string => {
      if (value instanceof Script) return value.render(failures);
      if (value instanceof Failure) return `exit ${FIRST_FAILURE_CODE + failures.push(value) - 1}`;
      return quote(String(value));
    };
    return String.raw({ raw: this.code }, ...this.values.map(spell));
  }
}

/** Writes a script. A string becomes one quoted word, and a Failure a command that ends the script with it. */
export const sh = ({ raw }: TemplateStringsArray, ...values: Value[]): Script => new Script(raw, values);

export function quote(text: string): string {
  if (text.includes("\0")) throw new Failure("invalid_arguments", "A name or path cannot contain a NUL character.");
  return `'${text.replaceAll("'", `'\\''`)}'`;
}

/** Sets `$tmp` to a private folder that goes when the script ends. */
export const WITH_TEMP_FOLDER = sh`tmp=$(mktemp -d); trap 'rm -rf "$tmp"' EXIT`;

interface Host {
  call(method: string, params: Json): Promise<Json>;
}

/** Runs scripts in one folder of one computer. */
export class Shell {
  constructor(
    readonly host: Host,
    os: string | undefined,
    readonly folder: string,
  ) {
    if (os === "win32") throw new Failure("unsupported", "This needs a POSIX shell, which a Windows computer lacks.");
  }

  /** Through the daemon, which outlives the session; or through the session, which outlives its daemon. */
  static async inFolderOf(scope: Scope, session: Session): Promise<Shell> {
    const computer = scope.computerOf(session);
    const { os, path } = session.metadata;
    const useSession = session.life === "alive" && !(await computer?.isOnline());
    return new Shell(useSession ? session : await scope.daemonOf(session), os, path);
  }

  /** Returns the script's output, cut off at a safe size. The first command that fails ends it. */
  async run(script: Script): Promise<string> {
    const missing = new Failure("directory_not_found", "The folder does not exist.", { path: this.folder });
    const failures: Failure[] = [];
    const command = sh`{ { (
      set -e; cd ${this.folder} || ${missing}
      ${script}
    ) </dev/null; echo " $?" >&2; } 2>&1 >&3 | tail -c 2000 >&2; } 3>&1 | head -c ${MAX_OUTPUT_BYTES}`.render(failures);

    const result = await this.host.call("bash", { command, cwd: "/", timeout: TIMEOUT_MS });
    const [, stderr, code] = /^(.*) (\d+)\n$/s.exec(asText(result.stderr) ?? "") ?? [];
    if (code === "0" || Number(code) === BROKEN_PIPE) return asText(result.stdout) ?? "";
    throw (
      failures[Number(code) - FIRST_FAILURE_CODE] ??
      new Failure("action_failed", "A command failed on the computer.", {
        output: stderr?.trim() ?? asText(result.error)?.slice(-200),
      })
    );
  }
}
