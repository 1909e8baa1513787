import {
  createHmac,
  createPrivateKey,
  createPublicKey,
  createSecretKey,
  generateKeyPairSync,
  hkdfSync,
  randomBytes,
  timingSafeEqual,
} from "node:crypto";
import { createSigner } from "fast-jwt";
import { calculateJwkThumbprint } from "jose";
import type { Signer } from "../../a2a/signer.ts";
import type { Claims } from "../../authority/claims.ts";
import { type PublicKey, type TokenChecker, tokenChecker } from "../../authority/token.ts";
import { query, type Store, type Tables } from "../store/index.ts";
import { decrypt, encrypt } from "./cipher.ts";

export interface Keys {
  jwks: { keys: PublicKey[] };
  signToken(claims: Claims): string;
  checkToken: TokenChecker;
  signer: Signer;
  /** Encrypts a credential that must be read again. */
  seal(text: string): string;
  unseal(sealed: string): string;
  /** A keyed digest. `purpose` keeps a digest made for one use from passing in another. */
  mac(purpose: string, text: string): string;
}

export function sameDigest(left: string, right: string): boolean {
  const [a, b] = [Buffer.from(left), Buffer.from(right)];
  return a.length === b.length && timingSafeEqual(a, b);
}

async function newKeys(): Promise<Omit<Tables["keys"], "created_at">[]> {
  const { privateKey, publicKey } = generateKeyPairSync("ec", { namedCurve: "P-256" });
  const secret = privateKey.export({ type: "pkcs8", format: "pem" }).toString();
  return [
    { id: await calculateJwkThumbprint(publicKey), use: "sign", secret },
    { id: "mac", use: "mac", secret: randomBytes(32).toString("base64url") },
  ];
}

/** Loads the hub's keys, making them at the first start. */
export async function loadKeys(store: Store, issuer: string): Promise<Keys> {
  const fresh = await newKeys();
  const rows = await store.write(async (batch) => {
    const stored = await batch.all(query.selectFrom("keys").selectAll().orderBy("created_at", "desc"));
    if (stored.length > 0) return stored;
    const made = fresh.map((key) => ({ ...key, created_at: batch.now }));
    await batch.all(query.insertInto("keys").values(made));
    return made;
  });
  return keysFrom(rows, issuer);
}

/** The keys of a hub that has been started before. */
export async function readKeys(store: Store, issuer: string): Promise<Keys> {
  const rows = await store.all(query.selectFrom("keys").selectAll().orderBy("created_at", "desc"));
  if (rows.length === 0) throw new Error("no hub has been started on this database");
  return keysFrom(rows, issuer);
}

function keysFrom(rows: Tables["keys"][], issuer: string): Keys {
  const signing = rows.filter((row) => row.use === "sign");
  const [current] = signing;
  const mac = rows.find((row) => row.use === "mac");
  if (!current || !mac) throw new Error("the database has lost the hub's keys; restore it from a backup");

  const keys = signing.map(
    (row): PublicKey => ({
      ...createPublicKey(row.secret).export({ format: "jwk" }),
      kid: row.id,
      alg: "ES256",
      use: "sig",
    }),
  );
  const macKey = createSecretKey(mac.secret, "base64url");
  const sealKey = Buffer.from(hkdfSync("sha256", macKey, "", "seal", 32));
  return {
    jwks: { keys },
    signer: { issuer, kid: current.id, privateKey: createPrivateKey(current.secret) },
    seal: (text) => encrypt(sealKey, text),
    unseal: (sealed) => decrypt(sealKey, sealed),
    signToken: createSigner({
      key: current.secret,
      algorithm: "ES256",
      kid: current.id,
      header: { alg: "ES256", typ: "at+jwt" },
    }),
    checkToken: tokenChecker(issuer, keys),
    mac: (purpose, text) => createHmac("sha256", macKey).update(`${purpose}\n${text}`).digest("base64url"),
  };
}
