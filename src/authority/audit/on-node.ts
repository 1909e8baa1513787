import { verify } from "node:crypto";
import { digest } from "../claims.ts";
import { nodeHash } from "../merkle-sha256.ts";
import type { Primitives } from "./primitives.ts";

export const onNode: Primitives = {
  digest,
  nodeHash,
  isSigned: (text, signature, { x, y }) =>
    verify(
      "sha256",
      Buffer.from(text),
      { format: "jwk", key: { kty: "EC", crv: "P-256", x, y }, dsaEncoding: "ieee-p1363" },
      Buffer.from(signature, "base64url"),
    ),
};
