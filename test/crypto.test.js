// Our cryptography against what the real CLI made, and against the rig's own.
import { describe, expect, test } from "bun:test";
import { randomBytes } from "node:crypto";
import nacl from "tweetnacl";
import { AccountKeys, fromBase64 } from "../src/crypto.ts";
import { Vault } from "../src/relay-vault.ts";
import vectors from "./recordings/crypto-vectors.json";
import { accountKeys } from "./rig/crypto.js";

const secret = fromBase64(vectors.secret);
const keys = new AccountKeys(secret);
const theirs = accountKeys(secret);

test("the secret gives the recorded public keys, and a valid login", async () => {
  const proof = await keys.proveOwnership();
  expect(keys.content.publicKey.toString("base64")).toBe(vectors.contentPublicKey);
  expect(proof.publicKey).toBe(vectors.signingPublicKey);
  expect(nacl.sign.detached.verify(...[proof.challenge, proof.signature, proof.publicKey].map(fromBase64))).toBe(true);
});

test("a key that we wrap is unwrapped by others", () => {
  const wrapped = keys.wrap(randomBytes(32));
  expect(theirs.cipherFor(wrapped).decrypt(new Vault(keys, wrapped).seal("hello"))).toBe("hello");
});

describe.each(vectors.sessions)("$encryption", ({ wrappedKey, dataKey, message, emptyRpcResult }) => {
  const vault = new Vault(keys, wrappedKey);
  const peer = theirs.cipherFor(wrappedKey);

  test("opens the recorded key, message and empty result", () => {
    expect(vault.dataKey()?.toString("base64") ?? null).toBe(dataKey);
    expect(vault.open(message.ciphertext)).toEqual(message.plaintext);
    expect(vault.open(emptyRpcResult)).toBeUndefined();
  });

  test("others open what we seal, and no nonce is used twice", () => {
    const sealed = Array.from({ length: 100 }, () => vault.seal(message.plaintext));
    expect(new Set(sealed).size).toBe(100);
    for (const text of sealed) expect(peer.decrypt(text)).toEqual(message.plaintext);
  });

  test("files pass both ways", () => {
    const file = randomBytes(5_000);
    expect(Buffer.from(peer.decryptBlob(vault.blobCipher().seal(file)))).toEqual(file);
    expect(vault.blobCipher().open(peer.encryptBlob(file))).toEqual(file);
  });

  test("a changed byte, a cut or another account's key opens nothing", () => {
    const bytes = fromBase64(message.ciphertext);
    // AES-GCM's first byte is a version, which its tag does not cover.
    for (let index = dataKey ? 1 : 0; index < bytes.length; index++) {
      expect(vault.open(bytes.with(index, bytes[index] ^ 1).toBase64())).toBeUndefined();
      expect(vault.open(bytes.subarray(0, index).toBase64())).toBeUndefined();
    }
    expect(new Vault(new AccountKeys(randomBytes(32)), wrappedKey).open(message.ciphertext)).toBeUndefined();
  });
});
