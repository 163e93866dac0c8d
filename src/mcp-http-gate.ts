import { timingSafeEqual } from "node:crypto";
import { existsSync, linkSync, rmSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import type { Config } from "./config";
import { newKey } from "./crypto";
import { Failure } from "./errors";
import { readPrivate, writeAtomically } from "./files";
import { log } from "./log";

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
    this.token = config.httpToken ?? storedToken(join(config.home, "http-token"));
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

  async checkCaller(request: Request, server: Bun.Server<undefined>): Promise<Response | undefined> {
    if (this.hasToken(request.headers)) return undefined;
    const peer = this.trustsOwnUser ? server.requestIP(request) : null;
    if (peer?.address === "127.0.0.1" && (await ownerOf(peer.port, server.port)) === process.geteuid?.()) return;
    return refusal(401, `A token is needed. ${this.advice}`, -32000, { "www-authenticate": "Bearer" });
  }

  private hasToken(headers: Headers): boolean {
    const given = /^Bearer +(.+)$/i.exec(headers.get("authorization") ?? "")?.[1] ?? "";
    return timingSafeEqual(Bun.SHA256.hash(given), Bun.SHA256.hash(this.token));
  }
}

/** Linux lists each TCP connection with the user who opened it. A closing one no longer has its true owner. */
async function ownerOf(clientPort: number, serverPort = 0): Promise<number | undefined> {
  const loopback = (port: number): string => `(?:0{16}FFFF0000)?0100007F:${port.toString(16).padStart(4, "0")}`;
  const row = new RegExp(`: ${loopback(clientPort)} ${loopback(serverPort)} ${ESTABLISHED} (?:\\S+ +){3}(\\d+)`, "i");
  // Twice over, since a table that changes while it is read can skip a row.
  for (const table of ["tcp", "tcp6", "tcp", "tcp6"]) {
    const owner = row.exec(await readFile(`/proc/net/${table}`, "latin1").catch(() => ""))?.[1];
    if (owner !== undefined) return Number(owner);
  }
  return undefined;
}

/** Makes the token on first use. Of two servers that start at once, the first one's link wins. */
function storedToken(path: string): string {
  const read = (): string | undefined => readPrivate(path, "invalid_config")?.trim();
  if (read() === undefined) {
    const draft = `${path}.${process.pid}`;
    try {
      writeAtomically(draft, `${newKey().toString("base64url")}\n`);
      linkSync(draft, path);
    } catch (error) {
      log("info", `storing a token failed: ${(error as Error).message}`);
    }
    if (existsSync(draft)) rmSync(draft);
  }
  const token = read();
  if (token) return token;
  throw new Failure("invalid_config", `${path} is empty or cannot be written. Remove it, or set HAPPY_MCP_HTTP_TOKEN.`);
}
