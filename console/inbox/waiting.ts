import { type UseQueryResult, useQuery } from "@tanstack/react-query";
import { approvalTitle } from "../../src/authority/approval-title.ts";
import { api, body, type Schemas } from "../api/client.ts";
import { type Page, POLL_MS, seqCursor } from "../api/queries.ts";
import { gistsOf } from "./gist.ts";
import { factsOf } from "./request.ts";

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
  /** Without it, this is a question. */
  approval?: Schemas["Approval"];
  /** What is asked, in brief, in the words of the one who asks. */
  gist: string;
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
  const rows = [
    ...approvals.items.map((approval) => {
      const { id, room, stepUp, createdAt: since } = approval;
      const [chain, title] = [stepUp?.chain ?? approval.chain, approvalTitle(approval)];
      return { kind: "approvals" as const, id, room, chain, since, title, approval, facts: factsOf(approval) };
    }),
    ...questions.items.map(({ id, room, chain, askedAt, text }) => {
      const title = `${chain.at(-1)} has a question`;
      return {
        kind: "questions" as const,
        id,
        room,
        chain,
        since: askedAt,
        title,
        facts: text.split("\n").filter(Boolean),
      };
    }),
  ];
  const waiting = [...new Set(rows.map(({ title }) => title))].flatMap((title): Waiting[] => {
    const alike = rows.filter((row) => row.title === title);
    const gists = gistsOf(alike.map(({ facts }) => facts));
    return alike.map(({ facts: _, ...row }, place) => ({ ...row, gist: gists[place] ?? "" }));
  });
  // The oldest first, so that an arrival moves nothing under the pointer.
  const items = waiting.sort((a, b) => a.since.localeCompare(b.since));
  return { items, hasOlder: approvals.next !== null || questions.next !== null };
}

/** The approvals that this person can decide, and the questions that they can answer. */
export function useWaiting(): UseQueryResult<AllWaiting> {
  return useQuery({ queryKey: ["waiting"], queryFn: readWaiting, refetchInterval: POLL_MS, staleTime: 1_000 });
}
