import type { Context } from "../context.ts";
import { Problem } from "../problem.ts";
import { type Listed, listed } from "./listing.ts";
import { listPrincipals } from "./principals.ts";
import { relevance, type Search } from "./search.ts";

export type Ranked = Listed & { rank: number };

/** The best first, then the healthy, then by id. A cursor is a rank and an id, so it outlives the agent it names. */
export async function ranked(context: Context, search: Search, cursor: string | undefined): Promise<Ranked[]> {
  const [, rank = Number.POSITIVE_INFINITY, id = ""] = /^(\d+):(.+)$/.exec(cursor ?? "") ?? [];
  if (cursor !== undefined && id === "") throw new Problem(400, "invalid_request", "cursor: is not from this search");
  const order = (a: Pick<Ranked, "rank" | "id">, b: typeof a): number =>
    b.rank - a.rank || Number(a.id > b.id) - Number(a.id < b.id);
  const enabled = (await listPrincipals(context.store, "agent")).filter(({ disabled }) => !disabled);
  return (await listed(context, enabled))
    .flatMap((agent) => {
      const score = relevance(agent.id, agent.card ?? undefined, search);
      return score === 0 ? [] : { ...agent, rank: 2 * score + Number(agent.health.status === "healthy") };
    })
    .filter((agent) => order(agent, { rank: Number(rank), id }) > 0)
    .sort(order);
}
