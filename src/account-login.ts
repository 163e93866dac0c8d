import { Account } from "./account";
import type { Config } from "./config";
import { CredentialStore } from "./credentials";
import { Failure } from "./errors";
import { log } from "./log";
import { offerPairing, type PairingOffer } from "./pairing";
import { Relay } from "./relay";

const RECHECK_MS = 1_000;

/** The account that the stored credentials open. It follows them as they are saved, replaced and removed. */
export class Login {
  readonly store: CredentialStore;
  private current: { account: Account; secret: Buffer; revision: string } | undefined;
  private offer: Promise<PairingOffer> | undefined;
  private timer: Timer | undefined;

  constructor(private readonly config: Config) {
    this.store = new CredentialStore(config.relay);
  }

  get signedIn(): boolean {
    return this.open() !== undefined;
  }

  get connected(): boolean {
    return this.current?.account.live ?? false;
  }

  async account(): Promise<Account> {
    const account = this.open();
    if (account) return account.ready();
    throw new Failure(
      "not_authenticated",
      "Not paired with a Happy account. Call authentication_status, run `happy-mcp-server auth`, or set HAPPY_MCP_ACCOUNT_SECRET.",
    );
  }

  /** The pairing that is under way, or a new one. Its credentials are saved once it is approved. */
  pair(): Promise<PairingOffer> {
    this.offer ??= offerPairing(this.store.pairingPlace()).then((offer) => ({
      ...offer,
      completed: offer.completed.then((credentials) => {
        this.store.save(credentials);
        return credentials;
      }),
    }));
    this.offer
      .then(({ completed }) => completed)
      .catch((error: Error) => log("info", `pairing failed: ${error.message}`))
      .finally(() => {
        this.offer = undefined;
      });
    return this.offer;
  }

  close(): void {
    clearInterval(this.timer);
    this.current?.account.close();
    this.current = undefined;
  }

  private open(): Account | undefined {
    const { revision } = this.store;
    if (this.current?.account.closed) this.close();
    if (this.current?.revision === revision) return this.current.account;

    const credentials = this.store.load();
    const same = credentials?.serverUrl === this.current?.account.relay.http.url;
    if (this.current && same && credentials?.secret.equals(this.current.secret)) {
      this.current.revision = revision;
      return this.current.account;
    }
    this.close();
    if (!credentials) return undefined;

    const relay = new Relay(credentials, (token) =>
      attempt("saving the token", () => this.store.rememberToken(credentials, token)),
    );
    const account = new Account(relay, this.config.cacheSeconds * 1000, this.config.stallSeconds * 1000);
    this.current = { account, secret: credentials.secret, revision };
    // A logout also has to end the waits that are open.
    this.timer = setInterval(() => attempt("reading the credentials", () => this.open()), RECHECK_MS).unref();
    return account;
  }
}

function attempt(what: string, work: () => unknown): void {
  try {
    work();
  } catch (error) {
    log("debug", `${what} failed: ${(error as Error).message}`);
  }
}
