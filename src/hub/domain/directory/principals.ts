import { digest } from "../../../authority/claims.ts";
import { writeExact } from "../../../authority/exact-json.ts";
import type { AnyAuth, Definition, Kind } from "../../platform/config/principals.ts";
import { append } from "../../platform/journal/append.ts";
import { type Keys, sameDigest } from "../../platform/keys/index.ts";
import { type Batch, prepared, query, type Sql, type Tables } from "../../platform/store/index.ts";
import { accountBindingOf } from "../accounts/binding.ts";
import { forgetAccounts } from "../accounts/forget.ts";
import { issuedKey } from "../credentials/api-keys.ts";
import { deleteApiKeysOf, endSignIns, forgetRefreshTokens } from "../credentials/forget.ts";
import { followCredentials, followSettings } from "./card-records.ts";
import { CREDENTIALS, maskCredentials } from "./masking.ts";
import { hasLostAuthority, isAdmin, type Principal, type Resource } from "./principal.ts";

type Row = Tables["principals"];

const byId = prepared(($: { id: string }) => query.selectFrom("principals").selectAll().where("id", "=", $.id));

function disabledBy({ status, origin, disabled_by }: Row): NonNullable<Principal["disabledBy"]> {
  if (status !== "disabled") return [];
  if (disabled_by === "both") return ["config", "api"];
  return [origin === "config" && disabled_by === null ? "config" : "api"];
}

function principalFrom(row: Row): Principal {
  return {
    id: row.id,
    kind: row.kind,
    origin: row.origin,
    epoch: row.epoch,
    disabled: row.status !== "active",
    ...(row.status === "disabled" && { disabledBy: disabledBy(row) }),
    ...JSON.parse(row.settings),
    ...(row.encrypted !== null && { encrypted: row.encrypted }),
  };
}

export function credentialsOf(keys: Keys, { encrypted }: { encrypted?: string | null }): AnyAuth | undefined {
  return encrypted ? JSON.parse(keys.decrypt(encrypted)) : undefined;
}

/** A removed agent is wanted only to be told to cancel its tasks. */
export async function findEvenIfRemoved(sql: Sql, id: string): Promise<Principal | undefined> {
  const row = await sql.one(byId({ id }));
  return row && principalFrom(row);
}

/** A principal that was not removed. It may be disabled. */
export function findPrincipal(sql: Sql, id: string): Promise<Principal | undefined> {
  return sql.shared("principals", id, async () => {
    const row = await sql.one(byId({ id }));
    return row && row.status !== "removed" ? principalFrom(row) : undefined;
  });
}

export async function activePrincipal(sql: Sql, id: string): Promise<Principal | undefined> {
  const principal = await findPrincipal(sql, id);
  return principal?.disabled ? undefined : principal;
}

/** The active principal that this id and secret belong to. */
export async function authenticate(sql: Sql, keys: Keys, id: string, secret: string): Promise<Principal | undefined> {
  const row = await sql.one(byId({ id }));
  const matches = sameDigest(keys.mac("secret", secret), row?.secret_digest ?? "");
  if (row?.status !== "active") return undefined;
  if (matches) return principalFrom(row);
  const key = await issuedKey(sql, keys, secret);
  return key?.principal_id === id ? { ...principalFrom(row), keyId: key.id } : undefined;
}

export async function listPrincipals<K extends Kind>(
  sql: Sql,
  kind: K,
  page?: { after: string; limit: number },
): Promise<Extract<Principal, { kind: K }>[]> {
  let select = query
    .selectFrom("principals")
    .selectAll()
    .where("kind", "=", kind as Kind)
    .where("status", "!=", "removed");
  if (page) select = select.where("id", ">", page.after).limit(page.limit);
  return (await sql.all(select.orderBy("id"))).map(principalFrom) as Extract<Principal, { kind: K }>[];
}

/** For a decision, which may not read them all anew each time. */
export const allResources = (sql: Sql): Promise<Resource[]> =>
  sql.shared("principals", "all resources", () => listPrincipals(sql, "resource"));

/** Those of every kind that were not removed. */
export async function allPrincipals(sql: Sql): Promise<Principal[]> {
  return (await sql.all(query.selectFrom("principals").selectAll().where("status", "!=", "removed"))).map(
    principalFrom,
  );
}

/** What a login rests on. When any of it changes, the login tokens of before stop counting, for good. */
function proofOf({ status, secret_digest, password_hash, settings }: Row): string {
  const { jwks, certificate, certificateName, workload } = JSON.parse(settings);
  return JSON.stringify([status, secret_digest, password_hash, jwks, certificate, certificateName, workload]);
}

export async function endLogins(batch: Batch, id: string): Promise<void> {
  await endSignIns(batch, id);
  await batch.all(
    query
      .updateTable("principals")
      .set((row) => ({ epoch: row("epoch", "+", 1) }))
      .where("id", "=", id),
  );
}

export interface PrincipalChange {
  kind: Kind;
  definition: Definition;
  /** Stands for the definition's `password`, since hashing takes too long for a batch. Null removes the stored one. */
  passwordHash?: string | null;
  /** Removes the stored secret, which a definition without one would keep. */
  dropSecret?: boolean;
  origin: Principal["origin"];
  /** Who made the change; none for the config file. */
  actor?: string;
}

/** For an entry: the settings that have changed, and what they were. A person's name and address are only named. */
function earlierValues(before: Row, after: Row): { changed: string[]; before: object } {
  const [was, now] = [JSON.parse(before.settings), JSON.parse(after.settings)];
  const changed = Object.keys({ ...was, ...now }).filter(
    (key) => JSON.stringify(was[key]) !== JSON.stringify(now[key]),
  );
  const settings = { ...Object.fromEntries(changed.map((key) => [key, was[key]])), name: undefined, email: undefined };
  return { changed, before: { status: before.status, origin: before.origin, settings } };
}

/**
 * Adds or updates a principal. Through the API, a definition without a secret keeps the stored one.
 * An id keeps its kind for ever, even once removed, because rooms and the journal name principals by id alone.
 * The config file and peers cannot enable one that an admin has disabled. If it was `narrowed`, the caller revokes the delegations that no longer fit.
 */
export async function savePrincipal(
  batch: Batch,
  keys: Keys,
  { kind, definition, passwordHash, dropSecret, origin, actor }: PrincipalChange,
): Promise<{ changed: boolean; narrowed: boolean } | { conflict: string }> {
  const {
    id,
    disabled,
    secret,
    apiKey,
    password: _,
    auth,
    card,
    ...rest
  } = definition as Definition & {
    password?: string;
    secret?: string;
    apiKey?: string;
    auth?: AnyAuth;
    card?: object;
  };
  // Or an admin could have the hub show any key on its disk to a server of their choice.
  if (auth?.tls?.files && origin !== "config")
    return { conflict: "auth.tls.files is only for the hub's config; send the PEM text" };
  const accountBinding = accountBindingOf((rest as { url?: string }).url, auth?.perUser);
  const settings = { ...rest, cardDigest: card && digest(writeExact(card)), accountBinding };
  const before = await batch.one(byId({ id }));
  if (before && before.kind !== kind)
    return { conflict: `the id ${id} has been used for a principal of kind ${before.kind}` };
  const given = secret ?? apiKey;
  maskCredentials(id, auth, given);
  if (auth) batch.notify(CREDENTIALS);
  const kept = origin === "api" && !dropSecret ? (before?.secret_digest ?? null) : null;
  const sameAuth = JSON.stringify(auth) === JSON.stringify(before && credentialsOf(keys, before));
  const overruled =
    (origin === "config" || origin === "peer") && before && (before.disabled_by || disabledBy(before).includes("api"));
  const row: Row = {
    id,
    kind,
    status: disabled || overruled ? "disabled" : "active",
    disabled_by: overruled ? (disabled ? "both" : "api") : null,
    origin,
    epoch: before?.epoch ?? 0,
    settings: JSON.stringify(settings),
    secret_digest: given === undefined ? kept : keys.mac("secret", given),
    password_hash:
      passwordHash === undefined && origin === "api" ? (before?.password_hash ?? null) : (passwordHash ?? null),
    encrypted: sameAuth ? (before?.encrypted ?? null) : auth ? keys.encrypt(JSON.stringify(auth)) : null,
  };
  if (before && Object.entries(row).every(([column, value]) => before[column as keyof Row] === value))
    return { changed: false, narrowed: false };
  if (before && proofOf(before) !== proofOf(row)) row.epoch += 1;
  if (before && row.epoch !== before.epoch) await endSignIns(batch, id);
  await batch.all(
    query
      .insertInto("principals")
      .values(row)
      .onConflict((conflict) => conflict.column("id").doUpdateSet(row)),
  );
  if (before && JSON.parse(before.settings).accountBinding !== accountBinding)
    await forgetAccounts(batch, { resource: id }, "the resource's address or provider was changed", actor);
  const existed = before !== undefined && before.status !== "removed";
  if (kind === "agent")
    await followSettings(batch, id, existed ? JSON.parse(before.settings) : undefined, settings, card);
  if (kind === "agent" && existed && !sameAuth) await followCredentials(batch, id);
  await append(batch, {
    type: existed ? "principal.changed" : "principal.added",
    actor,
    target: id,
    data: {
      kind,
      status: row.status,
      origin,
      // An entry's data can never be erased, so a person's name and address stay out of it.
      settings: { ...settings, name: undefined, email: undefined },
      ...(existed && earlierValues(before, row)),
      newPassword: row.password_hash !== (before?.password_hash ?? null),
      newAuth: !sameAuth,
      newSecret: row.secret_digest !== (before?.secret_digest ?? null),
    },
  });
  return {
    changed: true,
    narrowed: before !== undefined && hasLostAuthority(principalFrom(before), principalFrom(row)),
  };
}

/** Sets or lifts an admin's disabling of a principal that the config file or a peer defines. */
export async function overrideDefinition(batch: Batch, id: string, disabled: boolean, actor: string): Promise<void> {
  const before = (await batch.one(byId({ id }))) as Row;
  const inFile = disabledBy(before).includes("config");
  const disabled_by = disabled ? (inFile ? "both" : "api") : null;
  if (disabled_by === before.disabled_by) return;
  const status = disabled || inFile ? "disabled" : "active";
  await batch.all(query.updateTable("principals").set({ status, disabled_by }).where("id", "=", id));
  if (status !== before.status) await endLogins(batch, id);
  const data = {
    kind: before.kind,
    status,
    origin: before.origin,
    disabledByAdmin: disabled,
    before: { status: before.status },
  };
  await append(batch, { type: "principal.changed", actor, target: id, data });
}

export async function hasEnabledAdmin(sql: Sql): Promise<boolean> {
  return (await listPrincipals(sql, "user")).some((user) => !user.disabled && isAdmin(user));
}

export async function removePrincipal(batch: Batch, { id, kind, disabled }: Principal, actor?: string): Promise<void> {
  await batch.all(
    query
      .updateTable("principals")
      .set({ status: "removed", secret_digest: null, password_hash: null })
      .where("id", "=", id),
  );
  await endSignIns(batch, id);
  await deleteApiKeysOf(batch, id);
  await forgetRefreshTokens(batch, id);
  if (kind !== "agent") await forgetAccounts(batch, { [kind]: id }, `the ${kind} was removed`, actor);
  const data = { kind, status: "removed", before: { status: disabled ? "disabled" : "active" } };
  await append(batch, { type: "principal.changed", actor, target: id, data });
}

const usersByDigest = prepared(($: { digest: string }) =>
  query.selectFrom("principals").select("id").where("secret_digest", "=", $.digest).where("kind", "=", "user"),
);

/** Everyone whom a key would name: the holder of an issued one, and users who have it as their `apiKey`. */
export async function holdersOf(sql: Sql, keys: Keys, secret: string): Promise<string[]> {
  const issued = await issuedKey(sql, keys, secret);
  const users = await sql.all(usersByDigest({ digest: keys.mac("secret", secret) }));
  return [...new Set([...(issued ? [issued.principal_id] : []), ...users.map(({ id }) => id)])];
}

export async function storedPassword(sql: Sql, id: string): Promise<string | undefined> {
  const row = await sql.one(query.selectFrom("principals").select("password_hash").where("id", "=", id));
  return row?.password_hash ?? undefined;
}

/** Disables the principals that were added through the API, and gives their number. */
export async function disableAdded(batch: Batch, cause: string): Promise<number> {
  const added = query.updateTable("principals").where("origin", "=", "api");
  // Enabling one must not bring back a secret that has leaked and been replaced since.
  await batch.all(added.set({ secret_digest: null, password_hash: null }));
  const rows = await batch.all(
    added.where("status", "=", "active").set({ status: "disabled" }).returning(["id", "kind"]),
  );
  const change = { status: "disabled", cause, before: { status: "active" } };
  for (const { id, kind } of rows)
    await append(batch, { type: "principal.changed", target: id, data: { kind, ...change } });
  return rows.length;
}
