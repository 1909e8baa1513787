import { parseExact } from "../../../authority/exact-json.ts";
import { isObject } from "../../../net/json.ts";
import { mergePatch } from "../../../net/merge-patch.ts";
import { DEFINITIONS, type Definition, type Kind } from "../../platform/config/principals.ts";
import { describeFault } from "../../platform/config/schema.ts";
import { workloadFault } from "../../platform/config/workload.ts";
import type { Keys } from "../../platform/keys/index.ts";
import { newSecret } from "../../platform/keys/secret.ts";
import { notFound, Problem } from "../../platform/problem.ts";
import type { Batch, Sql, Store } from "../../platform/store/index.ts";
import { unitTyposOfChange } from "../budgets/units.ts";
import { revokeGrantsOfOldPassword } from "../credentials/grants.ts";
import { hashPassword } from "../credentials/passwords.ts";
import { revokeOutOfBounds } from "../delegation/end.ts";
import { typosOfChange } from "../policy/in-force.ts";
import type { Uses } from "../services.ts";
import { cardRow } from "./card-records.ts";
import { type Agent, isAdmin, type Principal } from "./principal.ts";
import {
  allPrincipals,
  credentialsOf,
  findEvenIfRemoved,
  findPrincipal,
  hasEnabledAdmin,
  holdersOf,
  overrideDefinition,
  type PrincipalChange,
  removePrincipal,
  savePrincipal,
} from "./principals.ts";

/** What an admin may do to the directory while the hub runs. The config file's principals are in `apply-config.ts`. */

type Dependencies = Uses<"store" | "keys" | "config">;

export const secretKeyOf = (kind: Kind): "apiKey" | "secret" => (kind === "user" ? "apiKey" : "secret");

const invalid = (detail: string): Problem => new Problem("invalid", "invalid_request", detail);

export async function requirePrincipal<K extends Kind>(
  sql: Sql,
  kind: K,
  id: string,
): Promise<Extract<Principal, { kind: K }>> {
  const principal = await findPrincipal(sql, id);
  if (principal?.kind !== kind) throw notFound(kind);
  return principal as Extract<Principal, { kind: K }>;
}

function refuseIfDefinedElsewhere({ id, origin }: Principal): void {
  if (origin === "config")
    throw new Problem(
      "conflict",
      "in_config",
      `${id} is defined in the config file; change it there, or only disable it here`,
    );
  if (origin === "peer") {
    const detail = `${id} is another hub's; what may be handed to it is set under peers in the config file`;
    throw new Problem("conflict", "from_peer", detail);
  }
}

/** Comes after a change to `before`, which is taken back if it has locked the last admin out. */
async function keepAnAdmin(batch: Batch, before: Principal): Promise<void> {
  if (isAdmin(before) && !before.disabled && !(await hasEnabledAdmin(batch)))
    throw new Problem("conflict", "last_admin", `${before.id} is the only enabled admin`);
}

/** All that an admin can change of a principal that the config file or a peer defines. */
async function setDisabled(batch: Batch, current: Principal, disabled: unknown, actor: string): Promise<Principal> {
  const { id, kind, disabledBy = [] } = current;
  if (typeof disabled !== "boolean") throw invalid("disabled: must be true or false");
  // An admin's own disabling can always be lifted. The answer then shows that the file's is left.
  if (!disabled && disabledBy.includes("config") && !disabledBy.includes("api"))
    throw new Problem("conflict", "in_config", `${id} is disabled in the config file, so it can be enabled only there`);
  await overrideDefinition(batch, id, disabled, actor);
  if (disabled && !current.disabled) await revokeOutOfBounds(batch, id, actor);
  await keepAnAdmin(batch, current);
  return requirePrincipal(batch, kind, id);
}

/** Undefined keeps the stored password. A bad one is refused with the rest of the definition. */
async function passwordHashOf(
  sql: Sql,
  id: string,
  { password }: Record<string, unknown>,
): Promise<PrincipalChange["passwordHash"]> {
  if (password === null) return null;
  return typeof password === "string" ? hashPassword(sql, id, password) : undefined;
}

function checkWorkload({ config }: Uses<"config">, { workload }: Definition): void {
  const fault = workload && workloadFault(config.workloadIssuers, workload);
  if (fault) throw invalid(`workload: ${fault}`);
}

/** Delegations that no longer fit the principal are revoked. */
async function save(
  batch: Batch,
  { keys, config }: Uses<"keys" | "config">,
  change: PrincipalChange,
): Promise<Principal> {
  const { kind, definition, passwordHash, actor } = change;
  const before = await allPrincipals(batch);
  const typos = await typosOfChange(batch, config, before, { ...definition, kind });
  if (typos.length > 0) throw invalid(typos.map(describeFault).join("; "));
  const unitTypos = unitTyposOfChange(before, [...before.filter(({ id }) => id !== definition.id), definition]);
  if (unitTypos.length > 0) throw invalid(unitTypos.slice(0, 5).join("; "));
  if (passwordHash !== undefined) await revokeGrantsOfOldPassword(batch, definition.id, passwordHash, actor);
  const saved = await savePrincipal(batch, keys, change);
  if ("conflict" in saved) throw new Problem("conflict", "id_taken", saved.conflict);
  if ("apiKey" in definition && definition.apiKey && (await holdersOf(batch, keys, definition.apiKey)).length > 1)
    throw new Problem("conflict", "key_taken", "apiKey: is someone else's too; each user needs their own");
  if (saved.narrowed) await revokeOutOfBounds(batch, definition.id, actor);
  return requirePrincipal(batch, kind, definition.id);
}

/** One that has no secret, password or workload is given a secret, which is returned this once. */
export async function addPrincipal(
  services: Dependencies,
  kind: Kind,
  given: Definition,
  actor: string,
): Promise<Principal & { apiKey?: string; secret?: string }> {
  const { store } = services;
  checkWorkload(services, given);
  const passwordHash = await passwordHashOf(store, given.id, given);
  const generated =
    secretKeyOf(kind) in given || passwordHash || given.workload ? {} : { [secretKeyOf(kind)]: `lgs_${newSecret()}` };
  const principal = await store.write(async (batch) => {
    // Rooms, tasks and the journal name principals by id alone, so a newcomer would inherit them.
    if (await findEvenIfRemoved(batch, given.id))
      throw new Problem("conflict", "id_taken", `the id ${given.id} is taken, or was; an id is never given out twice`);
    return save(batch, services, { kind, definition: { ...given, ...generated }, passwordHash, origin: "api", actor });
  });
  return { ...principal, ...generated };
}

/** The definition that gives a stored principal, less its secret and its password. */
async function definitionOf(sql: Sql, keys: Keys, principal: Principal): Promise<Record<string, unknown>> {
  const { kind: _kind, origin: _origin, epoch: _epoch, disabledBy: _by, encrypted, ...stored } = principal as Agent;
  const { cardDigest, accountBinding: _binding, ...settings } = stored as typeof stored & { accountBinding?: string };
  const card = cardDigest && (await cardRow(sql, principal.id))?.given;
  return {
    ...settings,
    ...(encrypted && { auth: credentialsOf(keys, { encrypted }) }),
    ...(card && { card: parseExact(card) }),
  };
}

/** Gives each key of a merge patch its whole new value. An `auth` that is left with nothing is removed. */
function wholeValues(stored: Record<string, unknown>, patch: Record<string, unknown>): Record<string, unknown> {
  const whole = Object.fromEntries(Object.entries(patch).map(([key, value]) => [key, mergePatch(stored[key], value)]));
  return isObject(whole.auth) && Object.keys(whole.auth).length === 0 ? { ...whole, auth: null } : whole;
}

/** The keys of an OAuth client that say where its secret is sent. */
const SECRET_GOES_TO = ["tokenUrl", "issuer", "revocationUrl"];

function objectAt(value: unknown, path: string): Record<string, unknown> {
  const found = path.split(".").reduce((within, key) => (isObject(within) ? within[key] : undefined), value);
  return isObject(found) ? found : {};
}

/** A stored secret is never shown, so it must not be had by naming a server of one's own to send it to. */
function refuseRedirectedSecret(stored: object, patch: object, after: Definition): void {
  for (const path of ["auth.oauth", "auth.perUser.oauth"]) {
    const [was, now] = [objectAt(stored, path), objectAt(after, path)];
    const moved = SECRET_GOES_TO.filter((key) => was[key] !== now[key]);
    if (moved.length > 0 && now.clientSecret !== undefined && objectAt(patch, path).clientSecret === undefined)
      throw invalid(
        `${path}.clientSecret: must be given again with a change to ${moved.join(" and ")}, since the hub sends it there`,
      );
  }
}

/** Changes the keys that `patch` has. Null resets a key. With `merge`, the same holds at every depth (RFC 7396). */
export async function changePrincipal(
  services: Dependencies,
  kind: Kind,
  id: string,
  patch: Record<string, unknown>,
  actor: string,
  { merge = false }: { merge?: boolean } = {},
): Promise<Principal> {
  const { store, keys } = services;
  if ("id" in patch && patch.id !== id) throw invalid("id: cannot be changed");
  const dropSecret = patch[secretKeyOf(kind)] === null;
  const passwordHash = await passwordHashOf(store, id, patch);
  return store.write(async (batch) => {
    const current = await requirePrincipal(batch, kind, id);
    const { origin } = current;
    const onlyDisabled = "disabled" in patch && Object.keys(patch).every((key) => key === "id" || key === "disabled");
    if (onlyDisabled && (origin === "config" || origin === "peer"))
      return setDisabled(batch, current, patch.disabled ?? false, actor);
    refuseIfDefinedElsewhere(current);
    if (
      origin === "provider" &&
      Object.keys(patch).some((key) => !["id", "disabled", "binding", "email"].includes(key))
    ) {
      const detail = `${id} comes from an identity provider; only disabled, binding and email can be changed here`;
      throw new Problem("conflict", "from_provider", detail);
    }
    const stored = await definitionOf(batch, keys, current);
    const merged = Object.entries({ ...stored, ...(merge ? wholeValues(stored, patch) : patch) });
    const { data, error } = DEFINITIONS[kind].safeParse(
      Object.fromEntries(merged.filter(([, value]) => value !== null)),
    );
    if (error) throw invalid(error.issues.map(describeFault).join("; "));
    refuseRedirectedSecret(stored, patch, data);
    if (dropSecret && !data.workload)
      throw invalid(`${secretKeyOf(kind)}: cannot be reset; give a new one or a workload, or disable the ${kind}`);
    // One whose issuer has left the config can still be disabled.
    if ("workload" in patch) checkWorkload(services, data);
    const saved = await save(batch, services, { kind, definition: data, passwordHash, dropSecret, origin, actor });
    await keepAnAdmin(batch, current);
    return saved;
  });
}

/** Removes a principal, and revokes its delegations. */
export function deletePrincipal(store: Store, kind: Kind, id: string, actor: string): Promise<void> {
  return store.write(async (batch) => {
    const current = await requirePrincipal(batch, kind, id);
    refuseIfDefinedElsewhere(current);
    await removePrincipal(batch, current, actor);
    await keepAnAdmin(batch, current);
    await revokeOutOfBounds(batch, id, actor);
  });
}
