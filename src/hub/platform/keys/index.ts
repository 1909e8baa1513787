import {
  createHmac,
  createPrivateKey,
  createSecretKey,
  generateKeyPairSync,
  hkdfSync,
  type JsonWebKey,
  randomBytes,
  timingSafeEqual,
} from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { calculateJwkThumbprint } from "jose";
import type { Logger } from "pino";
import type { Signer } from "../../../a2a/signer.ts";
import type { Claims } from "../../../authority/claims.ts";
import { type PublicKey, type TokenChecker, tokenChecker, tokenSigner } from "../../../authority/token.ts";
import { type Connection, storeWithin } from "../store/connection.ts";
import { type Batch, query, type Sql, type Store, type Tables } from "../store/index.ts";
import { decrypt, type EncryptionKey, encrypt, type KeySettings, readEncryptionKey } from "./encryption-key.ts";
import { nextChange, statesAt } from "./schedule.ts";

type Row = Tables["keys"];

/** What changes with a rotation. Read it from `Keys` at each use. */
interface InForce {
  /** Every key that is not revoked, so that old checkpoints and signatures still verify. */
  readonly jwks: { keys: PublicKey[] };
  /** The ids of those that verify tokens. */
  readonly tokenKeys: string[];
  readonly signer: Signer;
  signToken(claims: Claims): Promise<string>;
  checkToken: TokenChecker;
}

export interface Keys extends InForce {
  /** Encrypts a credential that must be read again. */
  encrypt(text: string): string;
  decrypt(encrypted: string): string;
  /** A keyed digest. `purpose` keeps a digest made for one use from passing in another. */
  mac(purpose: string, text: string): string;
  /** Takes up what any node has stored. Resolves to whether that changed anything. */
  reload(): Promise<boolean>;
  /** A `reload` for a token whose key is unknown, which another node may have begun to sign with. Its rate is limited. */
  catchUp(): Promise<unknown>;
  newSigningKey(now: number, signsFrom: number): Promise<Row>;
  publicHalf(row: Row): PublicKey;
  /** The row's `secret`, less the private half. */
  withoutPrivateHalf(row: Row): string;
  /** Throws if the database has been put under another encryption key since this node started. */
  checkEncryptionKey(sql: Sql): Promise<void>;
}

export function sameDigest(left: string, right: string): boolean {
  const [a, b] = [Buffer.from(left), Buffer.from(right)];
  return a.length === b.length && timingSafeEqual(a, b);
}

export const storedKeys = (sql: Sql): Promise<Row[]> => sql.all(query.selectFrom("keys").selectAll().orderBy("id"));

/** The public half is encrypted too, so that one who can only write to the database cannot add a key of their own. */
function rowOf({ bytes }: EncryptionKey, id: string, jwk: JsonWebKey, now: number, signsFrom: number): Row {
  return {
    id,
    use: jwk.kty === "oct" ? "mac" : "sign",
    secret: encrypt(bytes, JSON.stringify({ ...jwk, kid: id })),
    created_at: now,
    signs_from: signsFrom,
    tokens_until: null,
    revoked_at: null,
  };
}

function jwkOf({ bytes, source }: EncryptionKey, { secret }: Row): PublicKey {
  try {
    return JSON.parse(decrypt(bytes, secret));
  } catch {
    throw new Error(`${source} does not hold the key that this database's keys were encrypted with`);
  }
}

export function opensKeys(key: EncryptionKey, rows: Row[]): boolean {
  try {
    return rows.some((row) => row.use === "mac" && jwkOf(key, row));
  } catch {
    return false;
  }
}

/** Encrypts every stored key anew, in the caller's transaction. Gives their number. */
export async function rewrapKeys(database: Connection, from: EncryptionKey, to: EncryptionKey): Promise<number> {
  const { engine, execute } = database;
  const sql = storeWithin(database);
  const rows = (await storedKeys(sql)).map((row) => ({
    ...row,
    secret: encrypt(to.bytes, JSON.stringify(jwkOf(from, row))),
  }));
  // On PostgreSQL an update would leave the old rows in the table's file, and samples of them in its statistics.
  await execute(engine === "postgres" ? "truncate keys" : "delete from keys", []);
  for (const row of rows) await sql.all(query.insertInto("keys").values(row));
  if (engine === "postgres") await execute("analyze keys", []);
  return rows.length;
}

async function newSigningKey(under: EncryptionKey, now: number, signsFrom: number): Promise<Row> {
  const { privateKey, publicKey } = generateKeyPairSync("ec", { namedCurve: "P-256" });
  return rowOf(under, await calculateJwkThumbprint(publicKey), privateKey.export({ format: "jwk" }), now, signsFrom);
}

/** Loads the hub's keys, making them at the first start. */
export async function loadKeys(store: Store, settings: KeySettings, log?: Logger): Promise<Keys> {
  let rows = await storedKeys(store);
  const under = await readEncryptionKey(settings, rows.length === 0);
  if (under.made) {
    const advice = "back it up apart from the database, and give every node the same";
    log?.warn(
      { file: under.source },
      `made an encryption key file, without which the database cannot be used; ${advice}`,
    );
  }
  if (rows.length === 0) {
    const now = Date.now();
    const mac = rowOf(under, "mac", { kty: "oct", k: randomBytes(32).toString("base64url") }, now, now);
    const fresh = [await newSigningKey(under, now, now), mac];
    rows = await store.write(async (batch) => {
      if ((await storedKeys(batch)).length === 0) await batch.all(query.insertInto("keys").values(fresh));
      return storedKeys(batch);
    });
  }
  return keysFrom(store, rows, under, settings.url);
}

/** The keys of a hub that has been started before. */
export async function readKeys(store: Store, settings: KeySettings): Promise<Keys> {
  const rows = await storedKeys(store);
  if (rows.length === 0) throw new Error("no hub has been started on this database");
  return keysFrom(store, rows, await readEncryptionKey(settings, false), settings.url);
}

const LOST = "the database has lost the hub's keys; restore it from a backup";

const REKEYED = "the database is under another encryption key now; restart this node with that key";

function publicHalf(under: EncryptionKey, row: Row): PublicKey {
  const { d: _, ...half } = jwkOf(under, row);
  return { ...half, alg: "ES256", use: "sig" };
}

function inForce(rows: Row[], under: EncryptionKey, issuer: string): InForce & { until: number } {
  const now = Date.now();
  const published = statesAt(
    rows.filter((row) => row.use === "sign"),
    now,
  ).filter(({ state }) => state !== "revoked");
  const current = published.find(({ state }) => state === "signing");
  if (!current) throw new Error(LOST);
  const forTokens = published.filter(({ state }) => state !== "retired").map((row) => publicHalf(under, row));
  const privateKey = createPrivateKey({ key: jwkOf(under, current), format: "jwk" });
  return {
    until: nextChange(published, now),
    jwks: { keys: published.map((row) => publicHalf(under, row)) },
    tokenKeys: forTokens.map(({ kid }) => kid),
    signer: { issuer, kid: current.id, privateKey },
    signToken: tokenSigner(current.id, privateKey),
    checkToken: tokenChecker(issuer, forTokens),
  };
}

/** The least time between two reads, which anyone can cause by naming a key that does not exist. */
const CATCH_UP_GAP_MS = 100;

/** Each call gets a read that begins after it, so no good token is refused. Those who call meanwhile share that read. */
export function throttled(read: () => Promise<unknown>): () => Promise<unknown> {
  let notBefore = 0;
  let next: Promise<unknown> | undefined;
  return () => {
    next ??= sleep(Math.max(0, notBefore - performance.now())).then(() => {
      [next, notBefore] = [undefined, performance.now() + CATCH_UP_GAP_MS];
      return read();
    });
    return next;
  };
}

function keysFrom(store: Store, first: Row[], under: EncryptionKey, issuer: string): Keys {
  const mac = first.find((row) => row.use === "mac");
  if (!mac) throw new Error(LOST);
  const macKey = createSecretKey(jwkOf(under, mac).k as string, "base64url");
  const credentialKey = Buffer.from(hkdfSync("sha256", macKey, "", "credentials", 32));
  let [rows, cached] = [first, inForce(first, under, issuer)];
  const reads = { begun: 0, taken: 0 };
  // A node that was paused or cut off through a change of the key could no longer learn that a signing key is revoked.
  let isFenced = false;
  const isRekeyed = (stored: Row[]): boolean => stored.some(({ use }) => use === "mac") && !opensKeys(under, stored);
  function current(): InForce {
    if (isFenced) throw new Error(REKEYED);
    if (Date.now() >= cached.until) cached = inForce(rows, under, issuer);
    return cached;
  }
  async function reload(): Promise<boolean> {
    const nth = ++reads.begun;
    const stored = await storedKeys(store);
    // A slow read must not bring back a key that a later one saw revoked.
    if (nth < reads.taken) return false;
    reads.taken = nth;
    const isSame = JSON.stringify(stored) === JSON.stringify(rows);
    isFenced = !isSame && isRekeyed(stored);
    if (isFenced) throw new Error(REKEYED);
    if (isSame) return false;
    [cached, rows] = [inForce(stored, under, issuer), stored];
    return true;
  }
  return {
    get jwks() {
      return current().jwks;
    },
    get tokenKeys() {
      return current().tokenKeys;
    },
    get signer() {
      return current().signer;
    },
    signToken: (claims) => current().signToken(claims),
    get checkToken() {
      return current().checkToken;
    },
    encrypt: (text) => encrypt(credentialKey, text),
    decrypt: (encrypted) => decrypt(credentialKey, encrypted),
    mac: (purpose, text) => createHmac("sha256", macKey).update(`${purpose}\n${text}`).digest("base64url"),
    reload,
    catchUp: throttled(reload),
    newSigningKey: (now, signsFrom) => newSigningKey(under, now, signsFrom),
    publicHalf: (row) => publicHalf(under, row),
    withoutPrivateHalf: (row) => encrypt(under.bytes, JSON.stringify(publicHalf(under, row))),
    async checkEncryptionKey(sql) {
      if (isRekeyed(await storedKeys(sql))) throw new Error(REKEYED);
    },
  };
}

export async function insertKey(batch: Batch, keys: Keys, key: Row): Promise<void> {
  await keys.checkEncryptionKey(batch);
  await batch.all(query.insertInto("keys").values(key));
}

export async function updateKey(batch: Batch, keys: Keys, id: string, change: Partial<Row>): Promise<void> {
  await keys.checkEncryptionKey(batch);
  await batch.all(query.updateTable("keys").set(change).where("id", "=", id));
}
