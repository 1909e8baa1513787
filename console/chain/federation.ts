import { isForeign } from "../../src/authority/ids.ts";

/** The partner's member who handed a chain to this hub, if it came from one. */
export function broughtBy(chain: string[]): string | undefined {
  return chain[chain.findIndex((id) => !isForeign(id)) - 1];
}

/** Whose words a chain's first wording is. A user's own request does not cross between hubs. */
export function firstWording(chain: string[], local: string, user = chain[0]): string {
  const delegator = broughtBy(chain);
  return delegator ? `The partner's wording, by ${delegator}` : `${local}, by ${user}`;
}
