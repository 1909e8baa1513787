import type { Hash, NodeHash } from "../merkle.ts";

/** A point of P-256, as a JWK has it. */
export interface PublicKey {
  x: string;
  y: string;
}

/** All the cryptography that verifying needs. The command brings Node's, and the console brings its own. */
export interface Primitives {
  /** SHA-256 of the text's UTF-8. */
  digest(text: string): Hash;
  nodeHash: NodeHash;
  /** ES256 (RFC 7518 §3.4), with the signature in base64url. It may throw if the key is not on the curve. */
  isSigned(text: string, signature: string, key: PublicKey): boolean;
}

export function fromBase64url(text: string): Uint8Array {
  const binary = atob(text.replaceAll("-", "+").replaceAll("_", "/"));
  const bytes = new Uint8Array(binary.length);
  for (let index = 0; index < binary.length; index++) bytes[index] = binary.charCodeAt(index);
  return bytes;
}
