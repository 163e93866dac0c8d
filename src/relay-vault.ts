import { type AccountKeys, aesGcm, type Cipher, deriveKey, fromBase64, secretBox } from "./crypto";
import { pruned } from "./json";
import { lazy } from "./waiting";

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
    return pruned(this.openUnpruned(sealed));
  }

  /** For a large value, of which the caller prunes the little that it keeps. */
  openUnpruned(sealed: Sealed | null | undefined): unknown {
    try {
      return sealed ? JSON.parse(this.cipher().open(fromBase64(sealed)).toString()) : undefined;
    } catch {
      return undefined;
    }
  }

  blobCipher(): Cipher {
    const key = this.dataKey();
    return secretBox(deriveKey(key ?? this.keys.secret, "Happy Blobs", key ? "session" : "master"));
  }
}
