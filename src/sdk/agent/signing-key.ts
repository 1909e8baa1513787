import { createPublicKey, generateKeyPairSync, type KeyObject } from "node:crypto";
import { calculateJwkThumbprint } from "jose";
import { privateKeyFrom } from "../credentials.ts";
import { LegateError } from "../error.ts";

interface SigningKey {
  kid: string;
  privateKey: KeyObject;
  jwks: object;
}

function read(text: string): KeyObject {
  const key = privateKeyFrom(text);
  if (key?.asymmetricKeyDetails?.namedCurve === "prime256v1") return key;
  throw new LegateError("not_configured", "signingKey must be a private P-256 key, as PEM or JWK text");
}

/** The key with which an agent signs its card and its notifications. Without one, each start makes its own. */
export async function signingKey(text: string | undefined): Promise<SigningKey> {
  const privateKey = text === undefined ? generateKeyPairSync("ec", { namedCurve: "P-256" }).privateKey : read(text);
  const publicKey = createPublicKey(privateKey);
  const kid = await calculateJwkThumbprint(publicKey);
  return {
    kid,
    privateKey,
    jwks: { keys: [{ ...publicKey.export({ format: "jwk" }), kid, alg: "ES256", use: "sig" }] },
  };
}
