import {
  createCipheriv,
  createDecipheriv,
  createHash,
  createHmac,
  createPrivateKey,
  createPublicKey,
  diffieHellman,
  type KeyObject,
  randomBytes,
} from "node:crypto";
import { hsalsa, xsalsa20poly1305 } from "@noble/ciphers/salsa.js";

const KEY_BYTES = 32;
const NONCE_BYTES = 24;
const GCM_NONCE_BYTES = 12;
const GCM_TAG_BYTES = 16;
const VERSION_ZERO = Buffer.of(0);

export const fromBase64 = (text: string): Buffer => Buffer.from(text, "base64");

export const newKey = (): Buffer => randomBytes(KEY_BYTES);

/** `open` throws unless the bytes were sealed with the same key. */
export interface Cipher {
  seal(plain: Uint8Array): Buffer;
  open(sealed: Uint8Array): Buffer;
}

/** NaCl's secretbox: nonce ‖ MAC ‖ ciphertext. */
export function secretBox(key: Uint8Array): Cipher {
  return {
    seal(plain) {
      const nonce = randomBytes(NONCE_BYTES);
      return Buffer.concat([nonce, xsalsa20poly1305(key, nonce).encrypt(plain)]);
    },
    open: (sealed) =>
      Buffer.from(xsalsa20poly1305(key, sealed.subarray(0, NONCE_BYTES)).decrypt(sealed.subarray(NONCE_BYTES))),
  };
}

/** AES-256-GCM: 0 ‖ nonce ‖ ciphertext ‖ tag. */
export function aesGcm(key: Uint8Array): Cipher {
  return {
    seal(plain) {
      const nonce = randomBytes(GCM_NONCE_BYTES);
      const cipher = createCipheriv("aes-256-gcm", key, nonce);
      return Buffer.concat([VERSION_ZERO, nonce, cipher.update(plain), cipher.final(), cipher.getAuthTag()]);
    },
    open(sealed) {
      const bodyStart = 1 + GCM_NONCE_BYTES;
      const cipher = createDecipheriv("aes-256-gcm", key, sealed.subarray(1, bodyStart));
      cipher.setAuthTag(sealed.subarray(-GCM_TAG_BYTES));
      const plain = cipher.update(sealed.subarray(bodyStart, -GCM_TAG_BYTES));
      cipher.final();
      return plain;
    },
  };
}

/** An X25519 key pair for NaCl's box, bundled as: sender's public key ‖ secretbox. */
export class BoxKeys {
  readonly publicKey: Buffer;
  private readonly privateKey: KeyObject;

  constructor(privateBytes: Uint8Array = newKey()) {
    const pkcs8 = Buffer.concat([Buffer.from("302e020100300506032b656e04220420", "hex"), privateBytes]);
    this.privateKey = createPrivateKey({ key: pkcs8, format: "der", type: "pkcs8" });
    this.publicKey = createPublicKey(this.privateKey).export({ format: "der", type: "spki" }).subarray(-KEY_BYTES);
  }

  open(bundle: Buffer): Buffer {
    return this.sharedWith(bundle.subarray(0, KEY_BYTES)).open(bundle.subarray(KEY_BYTES));
  }

  sealForSelf(plain: Uint8Array): Buffer {
    const sender = new BoxKeys();
    return Buffer.concat([sender.publicKey, sender.sharedWith(this.publicKey).seal(plain)]);
  }

  private sharedWith(peer: Buffer): Cipher {
    const publicKey = createPublicKey({
      key: { kty: "OKP", crv: "X25519", x: peer.toString("base64url") },
      format: "jwk",
    });
    const point = diffieHellman({ privateKey: this.privateKey, publicKey });
    const key = new Uint32Array(8);
    hsalsa(words(Buffer.from("expand 32-byte k")), words(point), new Uint32Array(4), key);
    return secretBox(new Uint8Array(key.buffer));
  }
}

const words = (bytes: Uint8Array): Uint32Array => new Uint32Array(Uint8Array.from(bytes).buffer);

/** One step down Happy's key tree. */
export function deriveKey(seed: Uint8Array, usage: string, child: string): Buffer {
  const chainCode = createHmac("sha512", `${usage} Master Seed`).update(seed).digest().subarray(KEY_BYTES);
  return createHmac("sha512", chainCode).update(VERSION_ZERO).update(child).digest().subarray(0, KEY_BYTES);
}

/** Everything that follows from the account secret. */
export class AccountKeys {
  readonly content: BoxKeys;

  constructor(readonly secret: Buffer) {
    // libsodium hashes a seed before it uses it as a private key.
    const seed = deriveKey(secret, "Happy EnCoder", "content");
    this.content = new BoxKeys(createHash("sha512").update(seed).digest().subarray(0, KEY_BYTES));
  }

  wrap(dataKey: Uint8Array): string {
    return Buffer.concat([VERSION_ZERO, this.content.sealForSelf(dataKey)]).toString("base64");
  }

  unwrap(wrapped: string): Buffer {
    return this.content.open(fromBase64(wrapped).subarray(1));
  }

  /** The body of a login: a challenge of our own choosing, signed with the secret. */
  async proveOwnership(): Promise<Record<"publicKey" | "challenge" | "signature", string>> {
    // Loaded late: setting up the curve is slow, and a stored token makes it needless.
    const { ed25519 } = await import("@noble/curves/ed25519.js");
    const challenge = newKey();
    return {
      publicKey: ed25519.getPublicKey(this.secret).toBase64(),
      challenge: challenge.toString("base64"),
      signature: ed25519.sign(challenge, this.secret).toBase64(),
    };
  }
}
