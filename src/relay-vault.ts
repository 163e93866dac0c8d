import { type AccountKeys, aesGcm, type Cipher, deriveKey, fromBase64, secretBox } from "./crypto";
import type { Json } from "./json";
import { lazy } from "./waiting";

const DEEPEST = 100;

/** Encrypted JSON as the relay stores it. Only a vault can look inside. */
export type Sealed = string & { readonly sealed: unique symbol };

/** The key of one session, computer or artifact. It is unwrapped when first needed. */
export class Vault {
  /** Undefined for a legacy record, which is encrypted with the account secret itself. */
  readonly dataKey: () => Buffer | undefined;
  private readonly cipher: () => Cipher;

  constructor(
    private readonly keys: AccountKeys,
    wrappedKey: string | null | undefined,
  ) {
    this.dataKey = lazy(() => (wrappedKey ? keys.unwrap(wrappedKey) : undefined));
    this.cipher = lazy(() => {
      const key = this.dataKey();
      return key ? aesGcm(key) : secretBox(keys.secret);
    });
  }

  seal(value: unknown): Sealed {
    return this.cipher()
      .seal(Buffer.from(JSON.stringify(value)))
      .toString("base64") as Sealed;
  }

  /** Undefined for what cannot be read, so that one bad record never breaks a list. */
  open(sealed: Sealed | null | undefined): unknown {
    try {
      return sealed ? pruned(JSON.parse(this.cipher().open(fromBase64(sealed)).toString())) : undefined;
    } catch {
      return undefined;
    }
  }

  blobCipher(): Cipher {
    const key = this.dataKey();
    return secretBox(deriveKey(key ?? this.keys.secret, "Happy Blobs", key ? "session" : "master"));
  }
}

/** JSON can be parsed at a depth at which writing it out again would overflow the stack. */
function pruned(value: unknown, levels = DEEPEST): unknown {
  if (typeof value !== "object" || value === null) return value;
  if (levels === 0) return "(nested too deeply)";
  const fields = value as Json;
  for (const key of Object.keys(fields)) fields[key] = pruned(fields[key], levels - 1);
  return fields;
}
