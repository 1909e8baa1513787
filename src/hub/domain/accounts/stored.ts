import { v7 as uuid } from "uuid";
import type { PerUser } from "../../platform/config/per-user.ts";
import { maskFetchedToken } from "../../platform/journal/redact.ts";
import type { Keys } from "../../platform/keys/index.ts";
import { Problem } from "../../platform/problem.ts";
import { type Finder, query, type Sql, type Tables, table } from "../../platform/store/index.ts";
import type { Resource } from "../directory/principal.ts";
import { credentialsOf } from "../directory/principals.ts";

/** An account as it is stored. */

export type Account = Tables["accounts"];
type Owner = Pick<Account, "user_id" | "resource_id" | "binding">;

export interface Tokens {
  access: string;
  refresh?: string;
  /** When to replace the access token, and when it stops working. Neither is known of a pasted one. */
  renewAt?: number;
  expiresAt?: number;
}

export const perUserOf = (keys: Keys, resource: Resource): PerUser => credentialsOf(keys, resource)?.perUser as PerUser;

export const notConnected = (user: string, { id }: Resource): Problem =>
  new Problem("forbidden", "account_not_connected", `${user} has no working account at ${id}, and must connect one`);

const byOwner = table("accounts", { key: ["user_id", "resource_id"] }).by(["user_id", "resource_id"]);

/** `resource` may have been read before an admin changed it, so its binding is compared here too. */
export async function findAccount(rows: Finder, user: string, resource: Resource): Promise<Account | undefined> {
  const [account] = await byOwner(rows, user, resource.id);
  return account?.binding === resource.accountBinding ? account : undefined;
}

export const hasAnyAccount = async (sql: Sql, user: string): Promise<boolean> =>
  (await sql.one(query.selectFrom("accounts").select("resource_id").where("user_id", "=", user).limit(1))) !==
  undefined;

const nameOf = ({ user_id, resource_id, binding }: Owner): string => JSON.stringify([user_id, resource_id, binding]);

/** The columns that hold new tokens. The owner is encrypted with them, so they are useless in another row. */
export function columnsFor(keys: Keys, owner: Owner, tokens: Tokens): Omit<Account, keyof Owner | "connected_at"> {
  const encrypted = keys.encrypt(JSON.stringify({ owner: nameOf(owner), tokens }));
  return { encrypted, version: uuid(), refreshing_node: null, refreshing_until: null };
}

export function tokensOf(keys: Keys, account: Account): Tokens {
  const { owner, tokens }: { owner: string; tokens: Tokens } = JSON.parse(keys.decrypt(account.encrypted));
  if (owner !== nameOf(account))
    throw new Problem(
      "internal",
      "account_damaged",
      "the stored account is another's; disconnect it and connect again",
    );
  return tokens;
}

/** Only for what a provider issued. Masking a pasted value would let its user blank any text out of the journal. */
export function maskIssued(resource: string, { access, refresh }: Tokens): void {
  for (const token of [access, refresh]) if (token) maskFetchedToken(resource, token);
}
