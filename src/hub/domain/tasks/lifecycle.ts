import { isForeign } from "../../../authority/ids.ts";
import { append, type NewEntry } from "../../platform/journal/append.ts";
import { Problem } from "../../platform/problem.ts";
import type { Batch, Store } from "../../platform/store/index.ts";
import { enforce } from "../access/authorize.ts";
import type { Caller, Place } from "../access/caller.ts";
import { type NotRun, notRunBelow } from "../approvals/not-run.ts";
import { type Delegation, dropLease, findDelegation, under, visibleDelegation } from "../delegation/delegations.ts";
import { endDelegation } from "../delegation/end.ts";
import { parentEnded } from "../delegation/rules.ts";
import { type Asked, askQuestion, type Question, whyNotAskable } from "../rooms/questions.ts";

/**
 * The life of any task: it starts, makes progress, asks and ends. The hub sees these steps of a gateway task
 * (record.ts), and is told of those of a direct one (direct.ts, or a peer's receipt).
 */

/** How an entry says who saw a step: the agent that said or reported it, or else the hub. */
export type Witness = Pick<NewEntry, "source" | "actor" | "target">;

export const reportedBy = ({ to }: Delegation): Witness => ({ source: "reported", actor: to });

/** The caller took a token to the agent itself, so the hub neither sees the task nor can send it a message. */
export const isDirect = ({ endpoint }: Delegation): boolean => endpoint === "token";

/** Records a step before the end, and gives the number of its entry. */
export function recordStep(
  batch: Batch,
  delegation: Delegation,
  step: "requested" | "not_sent" | "started" | "continued" | "progress" | "resumed" | "gap" | "cancel_refused",
  entry: Witness & Pick<NewEntry, "data" | "content">,
): Promise<number> {
  return append(batch, { type: `task.${step}`, ...under(delegation), ...entry });
}

/**
 * Puts a task's question in its room. The task is input-required at the gateway, or its agent has reported the
 * question, or has asked it aside and goes on working.
 */
export async function askForInput(
  batch: Batch,
  place: Place,
  how: "input-required" | "reported" | "aside",
  asked: Omit<Asked, "aside">,
): Promise<Question | Problem> {
  const refusal =
    whyEnded((await findDelegation(batch, place.delegation)) as Delegation) ??
    // Input-required cannot be refused, so its question for someone who is not there waits until they are added.
    (how === "input-required" ? undefined : await whyNotAskable(batch, place.room, asked.to));
  if (refusal) return refusal;
  if (how === "aside" && asked.to === undefined && isForeign(place.chain.at(-2) as string))
    return new Problem(
      "conflict",
      "foreign_delegator",
      "your delegator is at another hub; ask by putting your task in input-required",
    );
  return askQuestion(batch, place, how === "reported" ? "reported" : "hub", { ...asked, aside: how === "aside" });
}

interface TaskEnding {
  task?: string | null;
  /** As people read it, such as "completed". */
  state: string;
  /** The work may or may not have been done. A2A has no final state for that, so the task itself is `failed`. */
  outcome?: "unknown";
  content?: NewEntry["content"];
  /** Its first message never left the hub, which `task.not_sent` has recorded. */
  neverStarted?: boolean;
  /** What `notRunBelow` gives, if that is at hand. */
  notRun?: NotRun[];
  /** Who closes the delegation, and why, if that is not the hub because of the task's state. */
  closedBy?: string;
  cause?: string;
}

/** Authority ends with the work: the task's last entry, and the end of its delegation and of all below it. */
export async function endTask(
  batch: Batch,
  delegation: Delegation,
  witness: Witness,
  { task, state, outcome, content, neverStarted, notRun, closedBy, cause = `its task is ${state}` }: TaskEnding,
): Promise<void> {
  if (isDirect(delegation)) await dropLease(batch, delegation);
  if (state === "completed") notRun ??= await notRunBelow(batch, delegation);
  if (!neverStarted)
    await append(batch, {
      type: "task.ended",
      ...witness,
      ...under(delegation),
      data: { task, state, outcome, notRun: notRun?.length ? notRun : undefined },
      content,
    });
  await endDelegation(batch, delegation, { status: "closed", outcome: state, actor: closedBy, cause });
}

function whyEnded(delegation: Delegation): Problem | undefined {
  const ended = parentEnded(delegation);
  return ended && new Problem("conflict", ended.rule, ended.reason);
}

/** Makes a change that only the delegate may, by default while its delegation lives. A returned `Problem` is thrown. */
export async function asDelegate<T>(
  store: Store,
  caller: Caller,
  id: string,
  change: (batch: Batch, delegation: Delegation) => Promise<T | Problem>,
  whyNot: (delegation: Delegation) => Problem | undefined = whyEnded,
): Promise<T> {
  enforce(caller, "delegation.act", await visibleDelegation(store, caller, id));
  const result = await store.write(async (batch) => {
    const delegation = (await findDelegation(batch, id)) as Delegation;
    return whyNot(delegation) ?? change(batch, delegation);
  });
  if (result instanceof Problem) throw result;
  return result;
}
