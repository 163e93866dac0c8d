// Happy's encryption, written apart from the product's so that each checks the other.
import {
  createCipheriv,
  createDecipheriv,
  createHash,
  createHmac,
  createPrivateKey,
  createPublicKey,
  diffieHellman,
  generateKeyPairSync,
  randomBytes,
} from "node:crypto";
import nacl from "tweetnacl";

const VERSION = Buffer.of(0);

export const base64 = (bytes) => Buffer.from(bytes).toString("base64");
export const fromBase64 = (text) => Buffer.from(text, "base64");

function derive(seed, usage, element) {
  const root = createHmac("sha512", `${usage} Master Seed`).update(seed).digest();
  return createHmac("sha512", root.subarray(32)).update(VERSION).update(element).digest().subarray(0, 32);
}

/** NaCl's `box.before`, but with native X25519: tweetnacl's would take a minute to seed a large account. */
function boxKey(privateKey, publicBytes) {
  const x = Buffer.from(publicBytes).toString("base64url");
  const publicKey = createPublicKey({ format: "jwk", key: { kty: "OKP", crv: "X25519", x } });
  const key = new Uint8Array(32);
  const shared = diffieHellman({ privateKey, publicKey });
  nacl.lowlevel.crypto_core_hsalsa20(key, new Uint8Array(16), shared, Buffer.from("expand 32-byte k"));
  return key;
}

const secretbox = {
  seal(plain, key) {
    const nonce = randomBytes(24);
    return Buffer.concat([nonce, nacl.secretbox(plain, nonce, key)]);
  },
  open(sealed, key) {
    const plain = nacl.secretbox.open(sealed.subarray(24), sealed.subarray(0, 24), key);
    if (!plain) throw new Error("The secretbox does not open with this key");
    return Buffer.from(plain);
  },
};

const aesGcm = {
  seal(plain, key) {
    const nonce = randomBytes(12);
    const cipher = createCipheriv("aes-256-gcm", key, nonce);
    return Buffer.concat([VERSION, nonce, cipher.update(plain), cipher.final(), cipher.getAuthTag()]);
  },
  open(sealed, key) {
    if (sealed[0] !== 0) throw new Error(`Unknown payload version ${sealed[0]}`);
    const decipher = createDecipheriv("aes-256-gcm", key, sealed.subarray(1, 13));
    decipher.setAuthTag(sealed.subarray(-16));
    return Buffer.concat([decipher.update(sealed.subarray(13, -16)), decipher.final()]);
  },
};

/** A box bundle: a throwaway public key, then a secretbox under the shared key. */
export function boxFor(recipientKey, plain) {
  const { publicKey, privateKey } = generateKeyPairSync("x25519");
  const sender = fromBase64(publicKey.export({ format: "jwk" }).x);
  return Buffer.concat([sender, secretbox.seal(plain, boxKey(privateKey, recipientKey))]);
}

/** Encrypts JSON for one record. `undefined` travels as zero bytes, like the result of an RPC that returns nothing. */
function recordCipher(scheme, key, blobElement, wrappedKey) {
  const blobKey = () => derive(key, "Happy Blobs", blobElement);
  const encryptText = (text) => base64(scheme.seal(Buffer.from(text), key));
  return {
    wrappedKey,
    encryptText,
    encrypt: (value) => encryptText(JSON.stringify(value) ?? ""),
    decrypt(text) {
      if (text === null) return null;
      const plain = scheme.open(fromBase64(text), key);
      return plain.length ? JSON.parse(plain) : undefined;
    },
    encryptBlob: (bytes) => secretbox.seal(bytes, blobKey()),
    decryptBlob: (bytes) => secretbox.open(bytes, blobKey()),
  };
}

export function accountKeys(secret) {
  const contentSeed = derive(secret, "Happy EnCoder", "content");
  const contentSecret = createHash("sha512").update(contentSeed).digest().subarray(0, 32);
  const contentPublicKey = Buffer.from(nacl.scalarMult.base(contentSecret));
  const contentPrivateKey = createPrivateKey({
    format: "jwk",
    key: {
      kty: "OKP",
      crv: "X25519",
      d: contentSecret.toString("base64url"),
      x: contentPublicKey.toString("base64url"),
    },
  });
  const legacy = recordCipher(secretbox, secret, "master", null);

  return {
    secret,
    contentPublicKey,
    legacy,

    loginProof() {
      const { publicKey, secretKey } = nacl.sign.keyPair.fromSeed(secret);
      const challenge = randomBytes(32);
      const signature = nacl.sign.detached(challenge, secretKey);
      return { publicKey: base64(publicKey), challenge: base64(challenge), signature: base64(signature) };
    },

    newCipher(encryption = "dataKey") {
      if (encryption === "legacy") return legacy;
      const key = randomBytes(32);
      return recordCipher(aesGcm, key, "session", base64(Buffer.concat([VERSION, boxFor(contentPublicKey, key)])));
    },

    /** The cipher of a stored record, from its `dataEncryptionKey`. */
    cipherFor(wrappedKey) {
      if (!wrappedKey) return legacy;
      const bundle = fromBase64(wrappedKey).subarray(1);
      const key = secretbox.open(bundle.subarray(32), boxKey(contentPrivateKey, bundle.subarray(0, 32)));
      return recordCipher(aesGcm, key, "session", wrappedKey);
    },
  };
}
