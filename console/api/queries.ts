import {
  type InfiniteData,
  keepPreviousData,
  MutationCache,
  notifyManager,
  QueryCache,
  QueryClient,
  type UseInfiniteQueryResult,
  useInfiniteQuery,
} from "@tanstack/react-query";
import { backoffMs } from "../../src/net/backoff.ts";
import { ApiError, isTransient } from "./client.ts";

// By default a change is told on a timer, so the next key or click could still find a write shown as not begun.
notifyManager.setScheduler((notify) => queueMicrotask(notify));

/** How often a view that has no feed reads again. */
export const POLL_MS = 4_000;

/** Reads the session again after a refusal which says that it is over, or that another has taken its place. */
export function checkSession(error: unknown): void {
  if (error instanceof ApiError && (error.status === 401 || error.rule === "wrong_csrf")) refresh("session");
}

export const queries: QueryClient = new QueryClient({
  queryCache: new QueryCache({ onError: (error, { queryKey }) => queryKey[0] !== "session" && checkSession(error) }),
  mutationCache: new MutationCache({ onError: checkSession }),
  defaultOptions: {
    // A decision must fail at once when there is no network, not be sent later behind the person's back.
    mutations: { networkMode: "always" },
    queries: {
      networkMode: "always",
      retry: (failures, error) => failures < 2 && isTransient(error),
      retryDelay: (failures) => backoffMs({ firstMs: 1_000, maxMs: 2_000 }, failures),
    },
  },
});

export function refresh(...keys: string[]): void {
  for (const key of keys) void queries.invalidateQueries({ queryKey: [key] });
}

export interface Page<Item> {
  items: Item[];
  next: string | null;
}

export type List<Item> = UseInfiniteQueryResult<Item[]>;

const flatten = <Item>({ pages }: InfiniteData<Page<Item>>): Item[] => pages.flatMap(({ items }) => items);

/** One of the API's lists, with the pages that have been asked for so far as its `data`. */
export function useList<Item>(
  queryKey: unknown[],
  read: (cursor: string | undefined) => Promise<Page<Item>>,
  { live = false }: { live?: boolean } = {},
): List<Item> {
  return useInfiniteQuery({
    queryKey,
    queryFn: ({ pageParam }) => read(pageParam),
    initialPageParam: undefined as string | undefined,
    getNextPageParam: ({ next }) => next ?? undefined,
    select: flatten<Item>,
    placeholderData: keepPreviousData,
    refetchInterval: live && POLL_MS,
  });
}

/** The cursor of a list that is ordered by the journal. */
export const seqCursor = (cursor: string | undefined): number | undefined =>
  cursor === undefined ? undefined : Number(cursor);
