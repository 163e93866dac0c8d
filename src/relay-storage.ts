import { createHmac } from "node:crypto";
import { newKey } from "./crypto";
import { asList, asObject, asText, type Json } from "./json";
import type { Relay } from "./relay";
import { successful } from "./relay-http";
import { type Sealed, Vault } from "./relay-vault";

// Our own records on the relay, which every copy of the server can see.

export interface Artifact {
  id: string;
  header: Json;
  text?: string;
  /** Returns the new version, or nothing if another writer got there first. */
  rewrite(header: Json, text: string): Promise<Artifact | undefined>;
}

export class Artifacts {
  constructor(private readonly relay: Relay) {}

  async create(header: Json, text: string): Promise<string> {
    const id = crypto.randomUUID();
    const dataEncryptionKey = this.relay.keys.wrap(newKey());
    const vault = new Vault(this.relay.keys, dataEncryptionKey);
    const record = { id, dataEncryptionKey, header: vault.seal(header), body: vault.seal({ body: text }) };
    await this.relay.http.json("POST", "/v1/artifacts", record);
    return id;
  }

  /** The newest 200, without their text. */
  async list(): Promise<Artifact[]> {
    return asList(await this.relay.http.json("GET", "/v1/artifacts")).map((row) => this.read(asObject(row)));
  }

  async get(id: string): Promise<Artifact | undefined> {
    const answer = await this.relay.http.send("GET", route(id));
    return answer.status === 404 ? undefined : this.read(asObject(successful(answer, route(id))));
  }

  private read(row: Json): Artifact {
    const id = String(row.id);
    const vault = new Vault(this.relay.keys, asText(row.dataEncryptionKey));
    return {
      id,
      header: asObject(vault.open(row.header as Sealed)),
      text: asText(asObject(vault.open(row.body as Sealed)).body),
      rewrite: async (header, text) => {
        const sealed = { header: vault.seal(header), body: vault.seal({ body: text }) };
        const expected = { expectedHeaderVersion: row.headerVersion, expectedBodyVersion: row.bodyVersion };
        const answer = await this.relay.http.json<Json>("POST", route(id), { ...sealed, ...expected });
        return answer.success === true ? this.read({ ...row, ...answer, ...sealed }) : undefined;
      },
    };
  }
}

const route = (id: string): string => `/v1/artifacts/${encodeURIComponent(id)}`;

export interface Claim<T> {
  /** Whether this call made the claim. Otherwise `value` is the holder's. */
  won: boolean;
  value: T | undefined;
  version: number;
}

/** Names that only one writer can take, on the key-value store: the relay's one atomic compare-and-set. */
export class Claims {
  private readonly vault: Vault;

  constructor(private readonly relay: Relay) {
    this.vault = new Vault(relay.keys, null);
  }

  /** Takes a free name, or with `version` replaces that version of it. */
  async take<T>(name: string, value: T, version = -1): Promise<Claim<T>> {
    const sealed = this.vault.seal(value);
    const mutations = [{ key: this.key(name), value: sealed, version }];
    const answer = await this.relay.http.send("POST", "/v1/kv", { mutations });
    if (answer.status !== 409) {
      successful(answer, "/v1/kv");
      return { won: true, value, version: version + 1 };
    }
    const held = asObject(asList(asObject(answer.body).errors)[0]);
    // Finding our own ciphertext means that an earlier try got through and only its answer was lost.
    return { ...this.read<T>(held), won: held.value === sealed };
  }

  async get<T>(name: string): Promise<Claim<T>> {
    const { body } = await this.relay.http.send("GET", `/v1/kv/${this.key(name)}`);
    return this.read(asObject(body));
  }

  private read<T>({ value, version }: Json): Claim<T> {
    return { won: false, value: this.vault.open(value as Sealed) as T | undefined, version: Number(version ?? -1) };
  }

  /** The relay can read keys, so they give nothing away. */
  private key(name: string): string {
    return `happy-mcp.${createHmac("sha256", this.relay.keys.secret).update(`claim:${name}`).digest("hex")}`;
  }
}
