import { isObject } from "../../../net/json.ts";
import { Problem } from "../../problem.ts";
import type { Provider } from "./settings.ts";

/** What a provider's verified claims say of someone. */
export interface Person {
  subject: string;
  /** Only to make their id readable. */
  name: string;
  /** Those of their groups that the settings map; "overage" if the provider left them out. */
  groups: string[] | "overage";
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

export function personFrom(provider: Provider, claims: Record<string, unknown>, subjectClaim: string): Person {
  const subject = claimAt(claims, [subjectClaim]);
  if (typeof subject !== "string" || !/^[ -~]{1,255}$/.test(subject))
    throw new Problem(403, "no_subject", `the token from ${provider.id} has no usable ${subjectClaim} claim`);
  const listed = [claimAt(claims, provider.groupsClaim)].flat();
  const name = [claims.preferred_username, claims.email, claims.sub].find((value) => typeof value === "string");
  return {
    subject,
    name: name ?? "",
    groups: hasOverage(provider, claims)
      ? "overage"
      : Object.keys(provider.groups).filter((group) => listed.includes(group)),
    asOf: Math.floor(Math.min(Number(claims.iat), Date.now() / 1000)),
  };
}
