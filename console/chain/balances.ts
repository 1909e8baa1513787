import { useQuery } from "@tanstack/react-query";
import { useMemo } from "react";
import { api, body, type Entry, type Schemas } from "../api/client.ts";
import { POLL_MS, seqCursor } from "../api/queries.ts";

/** What a room's hops have spent. The hub is asked, since a limit may be a user's or an agent's, which no entry holds. */

export type Balance = Pick<Schemas["Delegation"], "budget" | "budgetLeft">;

/** By delegation, for those that have any limit. */
export type Balances = ReadonlyMap<string, Balance>;

const NONE: Balances = new Map();
/** A busy room is read at most this often. */
const REREAD_MS = 1_000;
const PAGE = 500;
/** The entries that may move a balance or a limit. */
const MOVES = /^(call|usage|budget|delegation|approval)\./;

async function read(room: string, signal: AbortSignal): Promise<Balances> {
  const found = new Map<string, Balance>();
  let cursor: string | undefined;
  do {
    const params = { query: { room, limit: PAGE, cursor: seqCursor(cursor) } };
    const { items, next } = await body(api.GET("/api/v1/delegations", { params, signal }));
    for (const { id, budget, budgetLeft } of items)
      if (Object.keys(budgetLeft).length > 0) found.set(id, { budget, budgetLeft });
    cursor = next ?? undefined;
  } while (cursor !== undefined);
  return found;
}

export function useBalances(room: string, entries: Entry[]): Balances {
  const [moved, opened] = useMemo(
    () => [MOVES, /^delegation\.opened$/].map((types) => entries.findLast(({ type }) => types.test(type))?.id ?? 0),
    [entries],
  ) as [number, number];
  const { data } = useQuery({
    queryKey: ["balances", room],
    queryFn: async ({ signal }) => ({ upTo: moved, balances: await read(room, signal) }),
    refetchInterval({ state: { data, error } }) {
      if (!data || error) return POLL_MS;
      // In a room with no limits, only a new hop can bring one.
      return data.upTo < (data.balances.size > 0 ? moved : opened) && REREAD_MS;
    },
  });
  return data?.balances ?? NONE;
}
