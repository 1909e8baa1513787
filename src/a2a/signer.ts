import type { KeyObject } from "node:crypto";

/** An ES256 key with which the hub, or a library agent, signs its cards and its push notifications. */
export interface Signer {
  /** The signer's base URL. Its public keys are at `/.well-known/jwks.json` below that. */
  issuer: string;
  kid: string;
  privateKey: KeyObject;
}

export const JWKS_PATH = "/.well-known/jwks.json";
