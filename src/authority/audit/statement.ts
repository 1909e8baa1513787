import { compactVerify, createLocalJWKSet, type JSONWebKeySet } from "jose";
import { isHash, type TreeHead } from "../merkle.ts";

/** What the hub signs about its journal. Each has its own `typ`, so that none can pass as another or as a token. */
export const STATEMENT_TYPES = {
  checkpoint: "legate-checkpoint+jwt",
  mark: "legate-export-mark+jwt",
  end: "legate-export-end+jwt",
} as const;

export type StatementKind = keyof typeof STATEMENT_TYPES;

export interface Statement extends TreeHead {
  iss: string;
  iat: number;
  /** In an export's end: its room, the entry from which that was read, and how many entries it holds. */
  room?: string | null;
  since?: number;
  entries?: number;
}

/** A record that cannot be trusted. The message says where and why. */
export class BadRecord extends Error {
  override name = "BadRecord";
}

export type StatementReader = (kind: StatementKind, jws: unknown) => Promise<Statement>;

const ES256_JWS = /^[\w-]{1,1000}\.[\w-]{1,8000}\.[\w-]{85}[AQgw]$/;

export function statementReader(jwks: unknown): StatementReader {
  let keys: ReturnType<typeof createLocalJWKSet>;
  try {
    keys = createLocalJWKSet(jwks as JSONWebKeySet);
  } catch {
    throw new Error("the key set is not a JWKS; save the hub's /.well-known/jwks.json");
  }
  return async (kind, jws) => {
    if (typeof jws !== "string" || !ES256_JWS.test(jws)) throw new BadRecord(`the ${kind} is not an ES256 JWS`);
    const { payload, protectedHeader } = await compactVerify(jws, keys, { algorithms: ["ES256"] }).catch(({ code }) => {
      throw new BadRecord(
        code === "ERR_JWKS_NO_MATCHING_KEY"
          ? `the ${kind} is signed by a key that is not in the key set`
          : `the ${kind} has an invalid signature`,
      );
    });
    if (protectedHeader.typ !== STATEMENT_TYPES[kind])
      throw new BadRecord(`the ${kind} is not of the type ${STATEMENT_TYPES[kind]}`);
    const statement: Statement = JSON.parse(new TextDecoder().decode(payload));
    if (!Number.isSafeInteger(statement.size) || statement.size < 0 || !isHash(statement.root))
      throw new BadRecord(`the ${kind} has no size and root`);
    return statement;
  };
}
