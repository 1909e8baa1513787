import { LegateError } from "../error.ts";
import type { HubLink } from "../hub-link.ts";
import { untilSettled } from "../polling.ts";
import type { Assignment } from "./assignment.ts";
import type { Run } from "./run.ts";

export interface ApprovalOptions {
  /** Whose members may approve. Default: no group; the user who started the work decides. */
  group?: string;
  /** How many of them must. Default: 1. */
  quorum?: number;
  /** Exactly what they are to approve. */
  content?: unknown;
}

export interface Approved {
  id: string;
  votes: { by: string; comment: string | null }[];
}

export interface RoomEntry {
  id: number;
  at: string;
  type: string;
  source: "hub" | "reported";
  actor: string | null;
  chain: string[] | null;
  data: Record<string, unknown>;
  content: Record<string, unknown> | null;
}

type Settled = Approved & { status: string; reason: string; granted: string | null };

/** Asks at `route`, shows the task as auth-required, and throws unless the answer is yes. */
export async function askAndWait(
  link: HubLink,
  run: Run,
  route: string,
  body: object,
  words: { waiting: string; refused: string },
): Promise<Settled> {
  const { id } = await link.api<Approved>("POST", `delegations/${run.assignment.access.delegation}/${route}`, body);
  const over = run.waitAtGate(words.waiting);
  try {
    const settled = await untilSettled<Settled>(link, `approvals/${id}`, "pending", run.signal);
    if (settled.status === "approved") return settled;
    const comment = settled.votes.at(-1)?.comment;
    throw new LegateError(
      `approval_${settled.status}`,
      `${words.refused}: ${settled.reason}${comment ? ` (${comment})` : ""}`,
    );
  } finally {
    over();
  }
}

export async function approval(link: HubLink, run: Run, action: string, options: ApprovalOptions): Promise<Approved> {
  const by = options.group ?? run.assignment.access.chain[0];
  const words = { waiting: `waiting for approval by ${by}`, refused: `${action} was not approved` };
  const { id, votes } = await askAndWait(link, run, "approvals", { action, ...options }, words);
  return { id, votes };
}

/** Gives the id of the delegation that the root user granted. */
export async function stepUp(link: HubLink, run: Run, scope: string[], reason: string): Promise<string> {
  const wanted = scope.join(" ");
  const words = {
    waiting: `waiting for ${run.assignment.access.chain[0]} to grant ${wanted}`,
    refused: `${wanted} was not granted`,
  };
  return (await askAndWait(link, run, "step-up", { scope, reason }, words)).granted as string;
}

/** Reads with the task's own token, so that the task sees no more than the person that it works for. */
export async function readRoom(link: HubLink, { heldToken, access }: Assignment): Promise<RoomEntry[]> {
  const entries: RoomEntry[] = [];
  for await (const entry of link.list<RoomEntry>(`rooms/${access.room}/entries`, {}, heldToken)) entries.push(entry);
  return entries;
}
