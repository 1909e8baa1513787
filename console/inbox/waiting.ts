import { type UseQueryResult, useQuery } from "@tanstack/react-query";
import { approvalTitle } from "../../src/authority/approval-title.ts";
import { api, body } from "../api/client.ts";
import { type Page, POLL_MS, seqCursor } from "../api/queries.ts";

/**
 * Of each kind. As they are settled, older ones come into view.
 * @limit Console: The inbox shows the newest {MOST} approvals, and as many questions.
 */
export const MOST = 200;

export interface Waiting {
  kind: "approvals" | "questions";
  id: string;
  room: string;
  /** In the hub's words. */
  title: string;
  chain: string[];
  since: string;
}

interface AllWaiting {
  items: Waiting[];
  /** Whether some were left out, past the newest `MOST` of their kind. */
  hasOlder: boolean;
}

async function newest<Item>(read: (cursor: number | undefined) => Promise<Page<Item>>): Promise<Page<Item>> {
  let { items, next } = await read(undefined);
  while (next !== null && items.length < MOST) {
    const page = await read(seqCursor(next));
    [items, next] = [[...items, ...page.items], page.next];
  }
  return { items, next };
}

async function readWaiting(): Promise<AllWaiting> {
  const [approvals, questions] = await Promise.all([
    newest((cursor) => body(api.GET("/api/v1/approvals", { params: { query: { mayDecide: true, cursor } } }))),
    newest((cursor) => body(api.GET("/api/v1/questions", { params: { query: { mayAnswer: true, cursor } } }))),
  ]);
  const waiting: Waiting[] = [
    ...approvals.items.map((approval) => {
      const { id, room, chain, createdAt } = approval;
      return { kind: "approvals" as const, id, room, chain, since: createdAt, title: approvalTitle(approval) };
    }),
    ...questions.items.map(({ id, room, chain, askedAt }) => {
      const title = `${chain.at(-1)} has a question`;
      return { kind: "questions" as const, id, room, chain, since: askedAt, title };
    }),
  ];
  // The oldest first, so that an arrival moves nothing under the pointer.
  const items = waiting.sort((a, b) => a.since.localeCompare(b.since));
  return { items, hasOlder: approvals.next !== null || questions.next !== null };
}

/** The approvals that this person can decide, and the questions that they can answer. */
export function useWaiting(): UseQueryResult<AllWaiting> {
  return useQuery({ queryKey: ["waiting"], queryFn: readWaiting, refetchInterval: POLL_MS, staleTime: 1_000 });
}
