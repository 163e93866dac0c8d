import { timingSafeEqual } from "node:crypto";
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import type { Config } from "./config";
import { newKey } from "./crypto";
import { readPrivate, writeAtomically } from "./files";

const LOOPBACK_NAMES = ["localhost", "127.0.0.1", "[::1]"];
const ESTABLISHED = "01";

export function refusal(status: number, message: string, code = -32000, headers?: Record<string, string>): Response {
  return Response.json({ jsonrpc: "2.0", error: { code, message }, id: null }, { status, headers });
}

/** Who may use the port, which controls every paired computer. */
export class Gate {
  private readonly token: string;
  private readonly tokenSource: string;
  private readonly trustsOwnUser: boolean;

  constructor(
    config: Config,
    private readonly host: string | undefined,
  ) {
    const path = join(config.home, "http-token");
    this.token = config.httpToken ?? (readPrivate(path, "invalid_config")?.trim() || createToken(path));
    this.tokenSource = config.httpToken ? "the server's HAPPY_MCP_HTTP_TOKEN" : "~/.happy-mcp/http-token on the server";
    // Behind --host a proxy may forward anybody's requests as our own user's.
    this.trustsOwnUser = process.platform === "linux" && host === undefined;
  }

  get advice(): string {
    const who = this.trustsOwnUser ? "Other users of this computer" : "Clients";
    return `${who} send "Authorization: Bearer TOKEN", with the token in ${this.tokenSource}.`;
  }

  /** Keeps web pages out, also those whose name has been made to point here. */
  checkOrigin({ headers }: Request): Response | undefined {
    const isLocal = (url: string): boolean => LOOPBACK_NAMES.includes(URL.parse(url)?.hostname ?? "");
    const origin = headers.get("origin");
    if (origin !== null && !isLocal(origin)) return refusal(403, "Requests from web pages are not allowed.");
    // A container is reached under names that it cannot know; the token vouches for those.
    const knownHost = isLocal(`http://${headers.get("host")}`) || (this.host !== undefined && this.hasToken(headers));
    return knownHost ? undefined : refusal(403, `That Host is not allowed.${this.host ? ` ${this.advice}` : ""}`);
  }

  /** The kernel's table is slow to read, so the secret id of an MCP session vouches for its later requests. */
  async checkCaller(
    request: Request,
    server: Bun.Server<undefined>,
    inSession: boolean,
  ): Promise<Response | undefined> {
    if (this.trustsOwnUser && inSession) return undefined;
    if (this.hasToken(request.headers) || (this.trustsOwnUser && (await this.isOwnUser(request, server))))
      return undefined;
    return refusal(401, `A token is needed. ${this.advice}`, -32000, { "www-authenticate": "Bearer" });
  }

  private hasToken(headers: Headers): boolean {
    const given = /^Bearer +(.+)$/i.exec(headers.get("authorization") ?? "")?.[1] ?? "";
    return timingSafeEqual(Bun.SHA256.hash(given), Bun.SHA256.hash(this.token));
  }

  /** Linux lists each TCP connection with the user who opened it. */
  private async isOwnUser(request: Request, server: Bun.Server<undefined>): Promise<boolean> {
    const peer = server.requestIP(request);
    if (peer?.address !== "127.0.0.1") return false;
    const address = (port = 0): string => `0100007F:${port.toString(16).toUpperCase().padStart(4, "0")}`;
    const mapped = "(?:0{16}FFFF0000)?";
    const row = new RegExp(
      `: ${mapped}${address(peer.port)} ${mapped}${address(server.port)} ${ESTABLISHED} (?:\\S+ +){3}(\\d+)`,
    );
    for (const table of ["/proc/net/tcp", "/proc/net/tcp6"]) {
      const owner = row.exec(await readFile(table, "latin1").catch(() => ""))?.[1];
      if (owner !== undefined) return Number(owner) === process.geteuid?.();
    }
    return false;
  }
}

function createToken(path: string): string {
  const token = newKey().toString("base64url");
  writeAtomically(path, `${token}\n`);
  return token;
}
