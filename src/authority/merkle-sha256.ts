import { hash } from "node:crypto";
import { type Hash, leafInput } from "./merkle.ts";

/** RFC 9162 §2.1.1, with Node's SHA-256. */

const pair = Buffer.alloc(65, 1);

export function leafHash(text: string): Hash {
  return hash("sha256", leafInput(text), "base64url");
}

export function nodeHash(left: Hash, right: Hash): Hash {
  pair.fill(0, 1);
  pair.write(left, 1, 32, "base64url");
  pair.write(right, 33, 32, "base64url");
  return hash("sha256", pair, "base64url");
}
