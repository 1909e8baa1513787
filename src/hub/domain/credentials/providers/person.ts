import { digest } from "../../../../authority/claims.ts";
import { isObject } from "../../../../net/json.ts";
import { displayName, emailAddress } from "../../../platform/config/fields.ts";
import type { Provider } from "../../../platform/config/providers.ts";
import { Problem } from "../../../platform/problem.ts";

/** What a provider's verified claims say of someone. */
export interface Person {
  subject: string;
  /** Only to make their id readable. */
  name: string;
  /** How to name and reach them. What the claims are silent on is left out, and an unverified address is null. */
  profile?: { name?: string; email?: string | null };
  /** Those of their groups that the settings map; or why the token does not list them. */
  groups: string[] | "absent" | "overage";
  /** A digest of each value of `requiredClaims` that they have. */
  claims: string[];
  /** When the provider said so, in seconds. */
  asOf: number;
}

export function claimAt(claims: unknown, path: string[]): unknown {
  return path.reduce((at, name) => (isObject(at) && Object.hasOwn(at, name) ? at[name] : undefined), claims);
}

/** Past 200 groups, Entra ID sends a pointer (OpenID Connect Core §5.6.2) or `hasgroups` in their place. */
export function hasOverage({ groupsClaim: [name = ""] }: Provider, claims: Record<string, unknown>): boolean {
  return claimAt(claims, ["_claim_names", name]) !== undefined || (name === "groups" && "hasgroups" in claims);
}

const claimDigest = (name: string, value: unknown): string => digest(JSON.stringify([name, String(value)]));

function requiredClaimsIn({ requiredClaims }: Provider, claims: Record<string, unknown>): string[] {
  return Object.entries(requiredClaims).flatMap(([name, allowed]) => {
    // Many providers let people type in any address. Apple sends the flag as text.
    if (name === "email" && String(claims.email_verified) !== "true") return [];
    const given = [claimAt(claims, [name]) ?? []].flat().filter((value) => typeof value !== "object");
    const matching = [allowed].flat().filter((value) => given.map(String).includes(String(value)));
    return matching.map((value) => claimDigest(name, value));
  });
}

/** The first required claim that someone with these digests lacks. */
export function unmetClaim({ requiredClaims }: Provider, digests: string[]): string | undefined {
  return Object.entries(requiredClaims).find(
    ([name, allowed]) => ![allowed].flat().some((value) => digests.includes(claimDigest(name, value))),
  )?.[0];
}

function groupsIn(provider: Provider, claims: Record<string, unknown>): Person["groups"] {
  if (Object.keys(provider.groups).length === 0) return [];
  if (hasOverage(provider, claims)) return "overage";
  const listed = claimAt(claims, provider.groupsClaim);
  if (typeof listed !== "string" && !Array.isArray(listed)) return "absent";
  return Object.keys(provider.groups).filter((group) => [listed].flat().includes(group));
}

function profileIn({ name, email, email_verified: verified }: Record<string, unknown>): Person["profile"] {
  const address = String(verified) === "true" ? emailAddress.safeParse(email).data : undefined;
  return { name: displayName.safeParse(name).data, email: String(verified) === "false" ? null : address };
}

export function personFrom(provider: Provider, claims: Record<string, unknown>, subjectClaim: string): Person {
  const subject = claimAt(claims, [subjectClaim]);
  if (typeof subject !== "string" || !/^[ -~]{1,255}$/.test(subject))
    throw new Problem("forbidden", "no_subject", `the token from ${provider.id} has no usable ${subjectClaim} claim`);
  const name = [claims.preferred_username, claims.email, claims.sub].find((value) => typeof value === "string");
  return {
    subject,
    name: name ?? "",
    profile: profileIn(claims),
    groups: groupsIn(provider, claims),
    claims: requiredClaimsIn(provider, claims),
    asOf: Math.floor(Math.min(Number(claims.iat), Date.now() / 1000)),
  };
}
