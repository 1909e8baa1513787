import { LegateError } from "../error.ts";
import type { HubLink } from "../hub-link.ts";
import { untilSettled } from "../patience.ts";
import type { Run } from "./run.ts";

export interface ApprovalOptions {
  /** Whose members may approve. */
  group: string;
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

export async function approval(link: HubLink, run: Run, action: string, options: ApprovalOptions): Promise<Approved> {
  const { id } = await link.api<Approved>("POST", `delegations/${run.assignment.access.delegation}/approvals`, {
    action,
    ...options,
  });
  const over = run.waitAtGate(`waiting for approval by ${options.group}`);
  try {
    const { status, reason, votes } = await untilSettled<Approved & { status: string; reason: string }>(
      link,
      `approvals/${id}`,
      "pending",
      run.signal,
    );
    if (status === "approved") return { id, votes };
    const comment = votes.at(-1)?.comment;
    throw new LegateError(
      `approval_${status}`,
      `${action} was not approved: ${reason}${comment ? ` (${comment})` : ""}`,
    );
  } finally {
    over();
  }
}

export async function readRoom(link: HubLink, room: string): Promise<RoomEntry[]> {
  const entries: RoomEntry[] = [];
  for await (const entry of link.list<RoomEntry>(`rooms/${room}/entries`)) entries.push(entry);
  return entries;
}
