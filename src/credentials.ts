import { rmSync, statSync } from "node:fs";
import { baseUrl, type RelayChoice } from "./config";
import { Failure } from "./errors";
import { readPrivate, writeAtomically } from "./files";
import { asObject, asText, type Json } from "./json";

const PUBLIC_RELAY = "https://api.cluster-fluster.com";
const PUBLIC_WEBAPP = "https://app.happy.engineering";
const BASE32 = "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567";
const LOOKALIKES: Record<string, string> = { 0: "O", 1: "I", 8: "B", 9: "G" };

export interface Credentials {
  secret: Buffer;
  serverUrl: string;
  token?: string;
}

/** Reads the account secret as base64, base64url or the app's backup key. */
export function parseSecret(typed: string): Buffer | undefined {
  const text = typed.replace(/[\s"']/g, "");
  if (/^[\w+/-]{43}=?$/.test(text)) return Buffer.from(text, "base64");

  const letters = text
    .toUpperCase()
    .replace(/\p{Pd}/gu, "")
    .replace(/[0189]/g, (digit) => LOOKALIKES[digit] ?? digit);
  if (!/^[A-Z2-7]{52}$/.test(letters)) return undefined;
  const bits = [...letters].reduce((sum, letter) => (sum << 5n) | BigInt(BASE32.indexOf(letter)), 0n);
  return Buffer.from((bits >> 4n).toString(16).padStart(64, "0"), "hex");
}

/** Where the account secret comes from: the environment, or else a file that belongs to one relay. */
export class CredentialStore {
  constructor(private readonly choice: RelayChoice) {}

  get source(): string {
    return this.choice.secret ? "HAPPY_MCP_ACCOUNT_SECRET" : this.choice.credentialsPath;
  }

  get fromEnvironment(): boolean {
    return this.choice.secret !== undefined;
  }

  /** Changes whenever `load` might give another answer. Cheap enough to ask on every call. */
  get revision(): string {
    const file = this.fromEnvironment ? undefined : statSync(this.source, { throwIfNoEntry: false });
    return `${file?.ino}:${file?.ctimeMs}`;
  }

  load(): Credentials | undefined {
    const stored = this.fromEnvironment ? { secret: this.choice.secret } : this.read();
    if (!stored) return undefined;
    const secret = parseSecret(asText(stored.secret) ?? "");
    if (!secret) {
      throw this.broken("does not hold a 32-byte secret as base64 (44 characters) or as a backup key (52 characters)");
    }
    const storedUrl = baseUrl(`serverUrl in ${this.source}`, asText(stored.serverUrl));
    const serverUrl = this.relayUrl(storedUrl);
    if (storedUrl && storedUrl !== serverUrl) {
      throw new Failure(
        "not_authenticated",
        `${this.source} belongs to ${storedUrl}, not ${serverUrl}. Use a server profile for each relay, or run \`happy-mcp-server auth login\` to replace it.`,
      );
    }
    // A token of unknown origin is never shown to a relay; signing in gives a fresh one.
    return { secret, serverUrl, token: storedUrl && asText(stored.token) };
  }

  /** The relay to pair with, and the web app that goes with it. */
  pairingPlace(): { serverUrl: string; webappUrl: string } {
    let storedUrl: string | undefined;
    try {
      storedUrl = this.load()?.serverUrl;
    } catch {
      // Pairing is how a broken file is replaced.
    }
    const serverUrl = this.relayUrl(storedUrl);
    const usual = serverUrl === PUBLIC_RELAY ? PUBLIC_WEBAPP : new URL(serverUrl).origin;
    return { serverUrl, webappUrl: this.choice.webappUrl ?? usual };
  }

  save({ secret, serverUrl, token }: Credentials): void {
    this.write({ secret: secret.toString("base64"), serverUrl, token });
  }

  /** Saves the next start a round trip, unless the file has since been replaced or removed. */
  rememberToken({ secret, serverUrl }: Credentials, token: string): void {
    const stored = this.fromEnvironment ? undefined : this.read();
    if (stored?.serverUrl === serverUrl && stored.secret === secret.toString("base64"))
      this.write({ ...stored, token });
  }

  remove(): void {
    rmSync(this.choice.credentialsPath, { force: true });
  }

  private relayUrl(storedUrl: string | undefined): string {
    const url = this.choice.url ?? storedUrl;
    if (!url && this.choice.ignoredUrl) {
      throw new Failure(
        "invalid_config",
        "`mcp serve` ignores HAPPY_SERVER_URL. Pass --server-url or --server instead.",
      );
    }
    return url ?? PUBLIC_RELAY;
  }

  private read(): Json | undefined {
    const text = readPrivate(this.source, "not_authenticated");
    try {
      return text === undefined ? undefined : asObject(Bun.JSONC.parse(text));
    } catch {
      // The parser's own message may quote the secret.
      throw this.broken("is not valid UTF-8 JSON");
    }
  }

  private write(fields: Json): void {
    writeAtomically(this.choice.credentialsPath, `${JSON.stringify(fields, null, 2)}\n`);
  }

  private broken(problem: string): Failure {
    const mend = this.fromEnvironment ? "Correct or unset it." : "Run `happy-mcp-server auth login` to replace it.";
    return new Failure("not_authenticated", `${this.source} ${problem}. ${mend}`);
  }
}
