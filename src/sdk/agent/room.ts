import { isTransient, LegateError } from "../error.ts";
import type { HubLink } from "../hub-link.ts";
import { untilAnswered, untilSettled } from "../polling.ts";
import type { Assignment } from "./assignment.ts";
import type { Run } from "./run.ts";

export interface ApprovalOptions {
  /** Whose members may approve. Default: no group; the user who started the work decides. */
  group?: string;
  /** How many of them must. Default: 1. */
  quorum?: number;
  /** Exactly what they are to approve. */
  content?: unknown;
  /** Takes the request back, unless it has been decided. */
  signal?: AbortSignal;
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

type Granted = Approved & { granted: string | null };
type Settled = Granted & { status: string; reason: string };

interface Request {
  kind: "approval" | "step-up" | "budget";
  name: string;
  body: object;
  takeBack?: AbortSignal;
  words: { waiting: string; refused: string };
}

/** Asks the hub, shows the task as auth-required, and throws unless the answer is yes. A resumed task joins the wait. */
export function askAndWait(link: HubLink, run: Run, request: Request): Promise<Granted> {
  const { kind, name, body } = request;
  const path = `delegations/${run.assignment.access.delegation}/${kind === "approval" ? "approvals" : "step-up"}`;
  const ask = (key?: string): Promise<Approved> => link.api("POST", path, { ...body, key });
  if (!run.steps) return ask().then((asked) => waitFor(link, run, asked, request));
  return run.steps.run({ kind, name, args: body }, async ({ key }) =>
    waitFor(link, run, await untilAnswered(() => ask(key), run.signal, isTransient), request),
  );
}

async function waitFor(link: HubLink, run: Run, { id }: Approved, { words, takeBack }: Request): Promise<Granted> {
  const over = run.waitAtGate(words.waiting);
  // The hub says whether a decision came first, so the wait goes on.
  const withdraw = (): void =>
    void untilAnswered(() => link.api("POST", `approvals/${id}/withdraw`), run.signal, isTransient).catch(() => {});
  if (takeBack?.aborted) withdraw();
  takeBack?.addEventListener("abort", withdraw);
  try {
    const settled = await untilSettled<Settled>(link, `approvals/${id}`, "pending", run.signal);
    const votes = settled.votes.filter((vote: object) => !("lapsed" in vote && vote.lapsed));
    if (settled.status === "approved") return { id, votes, granted: settled.granted };
    const comment = settled.votes.at(-1)?.comment;
    throw new LegateError(
      `approval_${settled.status}`,
      `${words.refused}: ${settled.reason}${comment ? ` (${comment})` : ""}`,
    );
  } finally {
    takeBack?.removeEventListener("abort", withdraw);
    over();
  }
}

export async function approval(link: HubLink, run: Run, action: string, options: ApprovalOptions): Promise<Approved> {
  const { signal: takeBack, ...asked } = options;
  const by = options.group ?? run.assignment.access.chain[0];
  const words = { waiting: `waiting for approval by ${by}`, refused: `${action} was not approved` };
  const { id, votes } = await askAndWait(link, run, {
    kind: "approval",
    name: action,
    body: { action, ...asked },
    takeBack,
    words,
  });
  return { id, votes };
}

/** Gives the id of the delegation that the root user granted. */
export async function stepUp(link: HubLink, run: Run, scope: string[], reason: string): Promise<string> {
  const wanted = scope.join(" ");
  const words = {
    waiting: `waiting for ${run.assignment.access.chain[0]} to grant ${wanted}`,
    refused: `${wanted} was not granted`,
  };
  return (await askAndWait(link, run, { kind: "step-up", name: wanted, body: { scope, reason }, words }))
    .granted as string;
}

/** Reads with the task's own token, so that the task sees no more than the person that it works for. */
export async function readRoom(link: HubLink, { heldToken, access }: Assignment): Promise<RoomEntry[]> {
  const entries: RoomEntry[] = [];
  for await (const entry of link.list<RoomEntry>(`rooms/${access.room}/entries`, {}, heldToken)) entries.push(entry);
  return entries;
}
