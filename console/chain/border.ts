/** Another hub's principal is `name~peer`. No local id holds a `~`. */
export function homeOf(id: string): { name: string; peer?: string } {
  const mark = id.lastIndexOf("~");
  return mark < 0 ? { name: id } : { name: id.slice(0, mark), peer: id.slice(mark + 1) };
}

/** The partner's member who handed a chain to this hub, if it came from one. */
export function broughtBy(chain: string[]): string | undefined {
  return chain[chain.findIndex((id) => homeOf(id).peer === undefined) - 1];
}

/** Whose words a chain's first wording is. A user's own request does not cross between hubs. */
export function firstWording(chain: string[], local: string): string {
  const delegator = broughtBy(chain);
  return delegator ? `The partner's wording, by ${delegator}` : `${local}, by ${chain[0]}`;
}
