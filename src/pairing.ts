import type { Credentials } from "./credentials";
import { BoxKeys, fromBase64 } from "./crypto";
import { Failure, hasCode } from "./errors";
import { RelayHttp } from "./relay-http";

const POLL_MS = 1_000;
const OFFER_MS = 10 * 60_000;

export const PAIRING_WARNING =
  "Pairing grants this server the whole Happy account: every session, and a shell on every paired computer. The web page speaks only of connecting a terminal, but grants the same.";

export interface PairingOffer {
  /** For the QR code, scanned in the app under Settings → Account → Link New Device. */
  qrText: string;
  webLink: string;
  completed: Promise<Credentials>;
}

/** Asks for the account secret in the two ways that Happy has. The first to be approved wins. */
export async function offerPairing(place: { serverUrl: string; webappUrl: string }): Promise<PairingOffer> {
  const http = new RelayHttp(place.serverUrl);
  await http.refuseHappier();
  const phone = new PairingRequest(http, "/v1/auth/account/request");
  // A terminal request that does not claim `supportsV2` is answered with the secret itself.
  const web = new PairingRequest(http, "/v1/auth/request");
  const poll = async (): Promise<Credentials | undefined> =>
    (await Promise.all([phone.poll(), web.poll()])).find(Boolean);
  await poll();

  async function pollUntilApproved(): Promise<Credentials> {
    for (const deadline = performance.now() + OFFER_MS; performance.now() < deadline; await Bun.sleep(POLL_MS)) {
      const credentials = await poll().catch((error) => {
        if (!hasCode(error, "server_unreachable")) throw error;
      });
      if (credentials) return credentials;
    }
    throw new Failure("not_authenticated", "Nobody approved the pairing within ten minutes. Start it again.");
  }

  return {
    qrText: `happy:///account?${phone.linkKey}`,
    webLink: `${place.webappUrl}/terminal/connect#key=${web.linkKey}`,
    completed: pollUntilApproved(),
  };
}

class PairingRequest {
  private readonly keys = new BoxKeys();
  readonly linkKey = this.keys.publicKey.toString("base64url");

  constructor(
    private readonly http: RelayHttp,
    private readonly route: string,
  ) {}

  async poll(): Promise<Credentials | undefined> {
    const publicKey = this.keys.publicKey.toString("base64");
    const { token, response } = await this.http.json<{ token?: string; response?: string }>("POST", this.route, {
      publicKey,
    });
    if (!response) return undefined;
    const secret = this.keys.open(fromBase64(response));
    if (secret.length !== 32) {
      throw new Failure(
        "not_authenticated",
        "The app did not hand over the account secret. Pair with the QR code instead.",
      );
    }
    return { secret, token, serverUrl: this.http.url };
  }
}
