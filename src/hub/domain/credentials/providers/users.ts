import { hash } from "node:crypto";
import { DEFINITIONS } from "../../../platform/config/principals.ts";
import { bare, type Provider } from "../../../platform/config/providers.ts";
import { append } from "../../../platform/journal/append.ts";
import type { Keys } from "../../../platform/keys/index.ts";
import { Problem } from "../../../platform/problem.ts";
import { type Batch, query, type Tables } from "../../../platform/store/index.ts";
import { revokeOutOfBounds } from "../../delegation/end.ts";
import type { User } from "../../directory/principal.ts";
import { endLogins, findEvenIfRemoved, findPrincipal, savePrincipal } from "../../directory/principals.ts";
import type { Uses } from "../../services.ts";
import { forgetRefreshTokens } from "../forget.ts";
import { confirm, findConfirmation, schedule, whyTooOld } from "./confirmations.ts";
import { type Person, unmetClaim } from "./person.ts";

/** People often choose their own name, so the digest keeps one from taking an id that a policy means for another. */
function newId(provider: Provider, { name, subject }: Person): string {
  const readable = /[a-z0-9][a-z0-9._-]{0,31}/.exec(name.toLowerCase())?.[0] ?? "user";
  return `${readable}.${hash("sha256", `${bare(provider.issuer)} ${subject}`).slice(0, 16)}@${provider.id}`;
}

/** How the provider's word came: in the ID token of the hub's own application, or in some application's access token. */
type Source = "sign-in" | "exchange";

/** What the provider last said of a user. */
interface ProviderClaims {
  groups: string[];
  claims: string[];
}

interface Refusal {
  rule: string;
  reason: string;
}

const lacksClaim = (name: string): Refusal => ({
  rule: "claim_required",
  reason: `this hub admits only accounts with a certain ${name} claim, which this one does not show`,
});

const overage = ({ id }: Provider): Refusal => ({
  rule: "group_overage",
  reason: `${id} left your groups out, as you are in too many; have it send only the groups that are assigned to the application, or use roles`,
});

/**
 * Providers choose an access token's claims for each application, so one that is silent on something does not say that
 * the user has lost it. `current` is the groups that the user has now.
 */
function whyInconclusive(provider: Provider, { groups, claims }: Person, current: string[]): Refusal | undefined {
  const unmet = unmetClaim(provider, claims);
  if (unmet !== undefined) return lacksClaim(unmet);
  if (groups === "overage") return overage(provider);
  // Someone who is in no group often gets no claim, and `everyone` is all that they have.
  if (groups !== "absent" || (provider.everyone && current.length === 0)) return undefined;
  const reason = `it has no ${provider.groupsClaim.join(".")} claim; have ${provider.id} add that to this API's access tokens`;
  return { rule: "no_groups_claim", reason };
}

/** Gives a user what their groups map to, and revokes what no longer fits. Returns why they may not sign in, if so. */
async function applyClaims(
  batch: Batch,
  keys: Keys,
  id: string,
  provider: Provider | undefined,
  { groups, claims }: ProviderClaims,
  profile: Person["profile"] = {},
): Promise<Refusal | undefined> {
  const before = (await findPrincipal(batch, id)) as User | undefined;
  const mapped = Object.entries(provider?.groups ?? {}).filter(([name]) => groups.includes(name));
  const unmet = provider && unmetClaim(provider, claims);
  const grants = unmet ? [] : [...mapped.map(([, grant]) => grant), ...(provider?.everyone ? [provider.everyone] : [])];
  const union = (key: "scope" | "groups"): string[] => [...new Set(grants.flatMap((grant) => grant[key]))].sort();
  const { name = before?.name, email = before?.email } = profile;
  const kept = { id, disabled: before?.disabled, binding: before?.binding, name, email: email ?? undefined };
  const { data } = DEFINITIONS.user.safeParse({ ...kept, scope: union("scope"), groups: union("groups") });
  const reason = !data
    ? "your groups together give more scopes or groups than one user may have"
    : grants.length === 0
      ? "you are in no group that may use this hub"
      : undefined;
  const fault = unmet ? lacksClaim(unmet) : reason === undefined ? undefined : { rule: "no_group", reason };
  if (fault && !before) return fault;
  const definition = data ?? DEFINITIONS.user.parse(kept);
  const saved = await savePrincipal(batch, keys, { kind: "user", definition, origin: "provider" });
  if ("narrowed" in saved && saved.narrowed) await revokeOutOfBounds(batch, id);
  if (fault) await endLogins(batch, id);
  return fault;
}

const storedClaims = ({ groups, claims }: Tables["outside_users"]): ProviderClaims => ({
  groups: JSON.parse(groups),
  claims: JSON.parse(claims),
});

async function provisionIn(
  batch: Batch,
  { keys, config }: Uses<"keys" | "config">,
  provider: Provider,
  person: Person,
  source: Source,
): Promise<User | Problem> {
  const [issuer, { subject }] = [bare(provider.issuer), person];
  const known = await batch.one(
    query.selectFrom("outside_users").selectAll().where("issuer", "=", issuer).where("subject", "=", subject),
  );
  const id = known?.principal_id ?? newId(provider, person);
  async function refuse({ rule, reason }: Refusal): Promise<Problem> {
    const data = { route: `sign-in ${provider.id}`, rule, reason };
    if (known) await append(batch, { type: "request.refused", target: id, data });
    return new Problem("forbidden", rule, reason);
  }
  const before = await findEvenIfRemoved(batch, id);
  if (before && (!known || before.origin !== "provider"))
    return refuse({ rule: "id_taken", reason: `the id ${id} belongs to another principal` });
  if (before?.disabled) return refuse({ rule: "disabled", reason: `${id} is disabled` });
  const stored = known && storedClaims(known);
  const inconclusive = source === "exchange" && whyInconclusive(provider, person, stored?.groups ?? []);
  if (inconclusive) return refuse(inconclusive);
  const confirmation = await findConfirmation(batch, id);
  const tooOld = source === "exchange" && whyTooOld(provider, confirmation, person.asOf * 1000, batch.now);
  if (tooOld) return refuse({ rule: "not_confirmed", reason: tooOld });

  // An older token does not bring back a group that a newer one has taken away.
  const said = { groups: Array.isArray(person.groups) ? person.groups : [], claims: person.claims };
  const stale = known !== undefined && person.asOf < known.as_of;
  if (!known && person.groups === "overage") return refuse(overage(provider));
  const fault = await applyClaims(
    batch,
    keys,
    id,
    provider,
    stale && stored ? stored : said,
    stale ? {} : person.profile,
  );
  if (!stale && (known || !fault)) {
    const latest = { groups: JSON.stringify(said.groups), claims: JSON.stringify(said.claims), as_of: person.asOf };
    await batch.all(
      query
        .insertInto("outside_users")
        .values({ issuer, subject, principal_id: id, ...latest })
        .onConflict((conflict) => conflict.columns(["issuer", "subject"]).doUpdateSet(latest)),
    );
  }
  if (person.groups === "overage") return refuse(overage(provider));
  if (fault) return refuse(fault);
  const at = source === "exchange" ? person.asOf * 1000 : batch.now;
  await confirm(batch, provider, id, confirmation, { at, activeFor: config.tokens.ttl });
  return (await findPrincipal(batch, id)) as User;
}

/**
 * Applies what a provider said when the hub asked it again, and gives the reason if that no longer admits the user.
 * Claims that are `partial` may lack what a sign-in would have, so their silence takes nothing away.
 */
export async function applyAnswer(
  batch: Batch,
  keys: Keys,
  provider: Provider,
  id: string,
  { groups, claims, asOf }: Omit<Person, "subject" | "name">,
  partial: boolean,
): Promise<string | undefined> {
  const known = await batch.one(query.selectFrom("outside_users").selectAll().where("principal_id", "=", id));
  if (!known || asOf < known.as_of) return undefined;
  const stored = storedClaims(known);
  const said = {
    groups: Array.isArray(groups) ? groups : partial ? stored.groups : [],
    claims: partial && unmetClaim(provider, claims) !== undefined ? stored.claims : claims,
  };
  const latest = { groups: JSON.stringify(said.groups), claims: JSON.stringify(said.claims), as_of: asOf };
  await batch.all(query.updateTable("outside_users").set(latest).where("principal_id", "=", id));
  return (await applyClaims(batch, keys, id, provider, said))?.rule;
}

/** Leaves a user with no scope and no group. What their provider last said of them is kept. */
export async function withdrawClaims(batch: Batch, keys: Keys, id: string): Promise<void> {
  await applyClaims(batch, keys, id, undefined, { groups: [], claims: [] });
}

/** The user that a provider vouches for, made or brought up to date. A refused sign-in still takes away what was lost. */
export async function provisionUser(
  context: Uses<"store" | "keys" | "config">,
  provider: Provider,
  person: Person,
  source: Source,
): Promise<User> {
  const user = await context.store.write((batch) => provisionIn(batch, context, provider, person, source));
  if (user instanceof Problem) throw user;
  return user;
}

/** At the start: a changed mapping or required claim, or a removed provider, does not wait for the next sign-in. */
export async function applyProviders({ store, keys, config }: Uses<"store" | "keys" | "config">): Promise<void> {
  await store.write(async (batch) => {
    for (const row of await batch.all(query.selectFrom("outside_users").selectAll())) {
      const { issuer, principal_id: id } = row;
      const provider = config.identityProviders.find((one) => bare(one.issuer) === issuer);
      if ((await findPrincipal(batch, id))?.origin !== "provider") continue;
      const confirmation = await findConfirmation(batch, id);
      if (confirmation?.suspended_as) continue;
      await applyClaims(batch, keys, id, provider, storedClaims(row));
      if (provider) await schedule(batch, provider, row, confirmation, config.tokens.ttl);
      else if (confirmation?.encrypted) await forgetRefreshTokens(batch, id);
    }
  });
}
