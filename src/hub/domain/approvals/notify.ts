import { append } from "../../platform/journal/append.ts";
import { type Destination, dequeue, enqueue } from "../../platform/outbox/queue.ts";
import type { Batch } from "../../platform/store/index.ts";

/**
 * People are told of what waits for them at least once, unless it is settled first. The write that asks enqueues one
 * row. `senders.ts` turns that into a row for each recipient, so that asking never waits for a search of the directory.
 */

/** The outbox stores these, so they must never change. */
export const SENDERS = {
  routing: "approvals routing",
  slack: "approvals slack",
  email: "approvals email",
  webhook: "approvals webhook",
} as const;

/** `told` is how many of its gates have been announced already. Gates are only ever added. */
export const notifyOfApproval = (batch: Batch, approval: string, told: number = 0): Promise<void> =>
  enqueue(batch, { sender: SENDERS.routing, subject: approval, recipient: String(told) }, "approvals");

export const notifyOfQuestion = (batch: Batch, question: string, person: string): Promise<void> =>
  enqueue(batch, { sender: SENDERS.routing, subject: question, recipient: person }, "questions");

/** A recipient is a destination's id and, for mail to one person, their id. It is stored, so it holds no address. */
export const recipientOf = (destination: string, user?: string): string =>
  user === undefined ? destination : `${destination} ${user}`;

export const partsOf = (recipient: string) => recipient.split(" ") as [destination: string, user?: string];

/** Outside any room, since how the hub reaches people is for its admins. */
export async function recordUndelivered(
  batch: Batch,
  { subject, recipient }: Destination,
  cause: string,
): Promise<void> {
  const [destination, target] = partsOf(recipient);
  await append(batch, { type: "notification.failed", target, data: { destination, about: subject, cause } });
}

/** Nothing more is sent about this approval or question. One that `expired` may have done so for want of a message. */
export async function stopNotifying(batch: Batch, id: string, expired: boolean = false): Promise<void> {
  for (const owed of await dequeue(batch, Object.values(SENDERS), [id])) {
    if (owed.failures > 0)
      await recordUndelivered(batch, owed, `it was settled after ${owed.failures} failed attempt(s) to deliver`);
    else if (expired && owed.sender !== SENDERS.routing)
      await recordUndelivered(batch, owed, "it expired while its message was held back");
  }
}
