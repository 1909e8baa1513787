import { p256 } from "@noble/curves/nist.js";
import { sha256 } from "@noble/hashes/sha2.js";
import { fromBase64url, type Primitives } from "../../src/authority/audit/primitives.ts";

const utf8 = new TextEncoder();

function hashOf(bytes: Uint8Array): string {
  const base64 = btoa(String.fromCharCode.apply(null, sha256(bytes) as unknown as number[]));
  return base64.slice(0, -1).replaceAll("+", "-").replaceAll("/", "_");
}

const pair = new Uint8Array(65).fill(1);

/** Not WebCrypto, which a page on plain HTTP lacks, and which would cost a promise for each of a proof's hashes. */
export const inBrowser: Primitives = {
  digest: (text) => hashOf(utf8.encode(text)),
  nodeHash(left, right) {
    pair.set(fromBase64url(left), 1);
    pair.set(fromBase64url(right), 33);
    return hashOf(pair);
  },
  isSigned(text, signature, { x, y }) {
    // SEC 1 §2.3.3: an uncompressed point. JWS takes either of a signature's two values of s.
    const point = Uint8Array.of(4, ...fromBase64url(x), ...fromBase64url(y));
    return p256.verify(fromBase64url(signature), utf8.encode(text), point, { lowS: false });
  },
};
