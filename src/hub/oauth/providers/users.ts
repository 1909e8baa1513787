import { hash } from "node:crypto";
import type { Context } from "../../context.ts";
import { revokeOutOfBounds } from "../../delegation/end.ts";
import { DEFINITIONS, type User } from "../../directory/principal.ts";
import { endLogins, findEvenIfRemoved, findPrincipal, savePrincipal } from "../../directory/principals.ts";
import { append } from "../../journal/append.ts";
import type { Keys } from "../../keys/index.ts";
import { Problem } from "../../problem.ts";
import { type Batch, query } from "../../store/index.ts";
import type { Person } from "./person.ts";
import { bare, type Provider } from "./settings.ts";

/** People often choose their own name, so the digest keeps one from taking an id that a policy means for another. */
function newId(provider: Provider, { name, subject }: Person): string {
  const readable = /[a-z0-9][a-z0-9._-]{0,31}/.exec(name.toLowerCase())?.[0] ?? "user";
  return `${readable}.${hash("sha256", `${bare(provider.issuer)} ${subject}`).slice(0, 16)}@${provider.id}`;
}

/** Gives a user what their groups map to, and revokes what no longer fits. Returns why they may not sign in, if so. */
async function follow(
  batch: Batch,
  keys: Keys,
  id: string,
  provider: Provider | undefined,
  groups: string[],
): Promise<string | undefined> {
  const before = (await findPrincipal(batch, id)) as User | undefined;
  const mapped = Object.entries(provider?.groups ?? {}).filter(([name]) => groups.includes(name));
  const grants = [...mapped.map(([, grant]) => grant), ...(provider?.everyone ? [provider.everyone] : [])];
  const union = (key: "scope" | "groups"): string[] => [...new Set(grants.flatMap((grant) => grant[key]))].sort();
  const kept = { id, disabled: before?.disabled, binding: before?.binding };
  const { data } = DEFINITIONS.user.safeParse({ ...kept, scope: union("scope"), groups: union("groups") });
  const fault = !data
    ? "your groups together give more scopes or groups than one user may have"
    : grants.length === 0
      ? "you are in no group that may use this hub"
      : undefined;
  if (fault && !before) return fault;
  const definition = data ?? DEFINITIONS.user.parse(kept);
  const saved = await savePrincipal(batch, keys, { kind: "user", definition, origin: "provider" });
  if ("changed" in saved && saved.changed) await revokeOutOfBounds(batch, id);
  if (fault) await endLogins(batch, id);
  return fault;
}

async function admitIn(batch: Batch, keys: Keys, provider: Provider, person: Person): Promise<User | Problem> {
  const [issuer, { subject }] = [bare(provider.issuer), person];
  const known = await batch.one(
    query.selectFrom("outside_users").selectAll().where("issuer", "=", issuer).where("subject", "=", subject),
  );
  const id = known?.principal_id ?? newId(provider, person);
  async function refuse(rule: string, reason: string): Promise<Problem> {
    const data = { route: `sign-in ${provider.id}`, rule, reason };
    if (known) await append(batch, { type: "request.refused", target: id, data });
    return new Problem(403, rule, reason);
  }
  const before = await findEvenIfRemoved(batch, id);
  if (before && (!known || before.origin !== "provider"))
    return refuse("id_taken", `the id ${id} belongs to another principal`);
  if (before?.disabled) return refuse("disabled", `${id} is disabled`);

  // An older token does not bring back a group that a newer one has taken away.
  const said = person.groups === "overage" ? [] : person.groups;
  const stale = known !== undefined && person.asOf < known.as_of;
  const groups: string[] = stale ? JSON.parse(known.groups) : said;
  const fault = known || person.groups !== "overage" ? await follow(batch, keys, id, provider, groups) : "overage";
  if (!stale && (known || !fault)) {
    const latest = { groups: JSON.stringify(groups), as_of: person.asOf };
    await batch.all(
      query
        .insertInto("outside_users")
        .values({ issuer, subject, principal_id: id, ...latest })
        .onConflict((conflict) => conflict.columns(["issuer", "subject"]).doUpdateSet(latest)),
    );
  }
  if (person.groups === "overage") {
    const advice = "have it send only the groups that are assigned to the application, or use roles";
    return refuse("group_overage", `${provider.id} left your groups out, as you are in too many; ${advice}`);
  }
  return fault ? refuse("no_group", fault) : ((await findPrincipal(batch, id)) as User);
}

/** The user that a provider vouches for, made or brought up to date. A refusal still takes away what was lost. */
export async function admit({ store, keys }: Context, provider: Provider, person: Person): Promise<User> {
  const user = await store.write((batch) => admitIn(batch, keys, provider, person));
  if (user instanceof Problem) throw user;
  return user;
}

/** At the start: a changed mapping, or a provider that has left the config, does not wait for the next sign-in. */
export async function applyProviders({ store, keys, config }: Context): Promise<void> {
  await store.write(async (batch) => {
    for (const { issuer, principal_id: id, groups } of await batch.all(query.selectFrom("outside_users").selectAll())) {
      const provider = config.identityProviders.find((one) => bare(one.issuer) === issuer);
      if ((await findPrincipal(batch, id))?.origin === "provider")
        await follow(batch, keys, id, provider, JSON.parse(groups));
    }
  });
}
