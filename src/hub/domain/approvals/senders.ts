import { Buckets } from "../../platform/limits/buckets.ts";
import { idsOf } from "../../platform/monitoring/log.ts";
import { spanFor } from "../../platform/monitoring/span.ts";
import type { Message, Sender } from "../../platform/outbox/deliver.ts";
import { dequeue, enqueue, type Destination as Owed, postpone } from "../../platform/outbox/queue.ts";
import { listPrincipals } from "../directory/principals.ts";
import type { Uses } from "../services.ts";
import type { Outcome } from "./channels/channel.ts";
import { CHANNELS, deliver } from "./channels/index.ts";
import { type Destination, destinationsOf, isPersonal } from "./destinations.ts";
import { noticeOf } from "./notice.ts";
import { partsOf, recipientOf, recordUndelivered, SENDERS } from "./notify.ts";
import { activeUser, concerns, concernsUser, findWaiting, type Waiting } from "./waiting.ts";

type Dependencies = Uses<"store" | "config" | "keys" | "log" | "metrics" | "tracer" | "closing">;

/** @limit Delegations and policies: One destination mails at most {MAX_PEOPLE} people about one approval. */
const MAX_PEOPLE = 500;
const BACKOFF = { firstMs: 500, maxMs: 300_000 };

/** What has waited long is looked at less often, so that a backlog does not keep the database busy. */
function later({ id }: Waiting, leastMs: number = BACKOFF.firstMs): Message {
  // A UUIDv7 starts with the time at which it was made.
  const age = Date.now() - Number.parseInt(id.replace("-", "").slice(0, 12), 16);
  return { waitMs: Math.max(leastMs, Math.min(age / 2, BACKOFF.maxMs)) * (1 + Math.random() / 4) };
}

/** Finds the recipients of something that has begun to wait, and enqueues a message to each. */
function routingSender({ store, config, log }: Dependencies): Sender {
  const destinations = destinationsOf(config);

  async function next({ subject, recipient }: Owed): Promise<Message | undefined> {
    const waiting = await findWaiting(store, subject);
    if (!waiting || (!waiting.approval && destinations.length === 0)) return undefined;
    // The node that asked for the approval had destinations, as in a rolling restart.
    if (destinations.length === 0 || waiting.early) return later(waiting);
    const { groups, person } = waiting;
    const told = waiting.approval && recipient !== "0" && { ...waiting, groups: groups.slice(0, Number(recipient)) };
    const isNew = (hears: (of: Waiting) => boolean): boolean => hears(waiting) && !(told && hears(told));
    const users = person ? [person] : destinations.some(isPersonal) ? await listPrincipals(store, "user") : [];
    const owed = destinations.flatMap((destination) => {
      if (isNew((of) => concerns(of, destination))) return { destination, recipient: recipientOf(destination.id) };
      const people = users.filter((user) => isNew((of) => concernsUser(of, destination, user)));
      if (people.length > MAX_PEOPLE)
        log.warn(
          { destination: destination.id, about: subject },
          `only ${MAX_PEOPLE} approvers are mailed; use a list`,
        );
      return people.slice(0, MAX_PEOPLE).map(({ id }) => ({ destination, recipient: recipientOf(destination.id, id) }));
    });
    return {
      async sent(batch) {
        for (const { destination, recipient } of owed)
          await enqueue(batch, { sender: SENDERS[destination.channel], subject, recipient }, destination.id);
        await dequeue(batch, SENDERS.routing, [subject], recipient);
      },
    };
  }
  return { name: SENDERS.routing, backoff: BACKOFF, perOwner: 8, next };
}

function channelSender(services: Dependencies, channel: Destination["channel"]): Sender {
  const { store, config, log, metrics, tracer, closing } = services;
  const [name, { atOnce, pace }] = [SENDERS[channel], CHANNELS[channel]];
  const destinations = destinationsOf(config).filter((destination) => destination.channel === channel);
  const buckets = new Buckets();
  const quietUntil = new Map<string, number>();

  /** How long until this message may go. Each user's work has a share of its own, so a flood delays only itself. */
  function admit({ id, perMinute }: Destination, recipient: string, { delegation }: Waiting): number {
    const share = [`${recipient}\n${delegation.chain[0]}`, perMinute / 60, perMinute] as const;
    const quietMs = (quietUntil.get(id) ?? 0) - performance.now();
    if (quietMs > 0) return quietMs;
    const seconds = buckets.wait(...share) || (pace && buckets.take(id, pace.perSecond, pace.burst));
    return 1_000 * (seconds || buckets.take(...share));
  }

  async function next(owed: Owed): Promise<Message | undefined> {
    const { subject, recipient } = owed;
    const waiting = await findWaiting(store, subject);
    if (!waiting) return undefined;
    const [id, userId] = partsOf(recipient);
    const destination = destinations.find((one) => one.id === id);
    // It stays owed until it is settled, since another node's config may name it, as in a rolling restart.
    if (!destination) return later(waiting);
    // People may have left a group since it was enqueued.
    const user = userId === undefined ? undefined : await activeUser(store, userId);
    if (!(userId === undefined ? concerns(waiting, destination) : user && concernsUser(waiting, destination, user)))
      return undefined;
    const waitMs = admit(destination, recipient, waiting);
    if (waitMs > 0) return later(waiting, waitMs);

    const notice = await noticeOf(services, waiting, destination, recipient);
    let outcome: Outcome | undefined;
    return {
      async send() {
        const attempt = () => deliver(services, destination, notice, user?.email);
        outcome = await spanFor(tracer, name, waiting.delegation, attempt, ({ delivered }) => !delivered);
        const { delivered, answer, permanent, retryAfterMs } = outcome;
        if (!delivered && closing.aborted) return answer;
        metrics.notifications.inc({ channel, outcome: delivered ? "delivered" : permanent ? "refused" : "failed" });
        if (delivered) return undefined;
        if (retryAfterMs) quietUntil.set(id, performance.now() + retryAfterMs);
        const ids = { [waiting.approval ? "approval" : "question"]: subject, ...idsOf(waiting.delegation) };
        log.warn({ destination: id, ...ids, cause: answer }, `the ${name} failed`);
        return answer;
      },
      async failed(batch, { cause }) {
        if (outcome?.retryAfterMs) await postpone(batch, name, id, outcome.retryAfterMs);
        if (!outcome?.permanent) return;
        await dequeue(batch, name, [subject], recipient);
        await recordUndelivered(batch, owed, cause);
      },
    };
  }
  return { name, backoff: BACKOFF, perOwner: atOnce, next };
}

export function approvalSenders(services: Dependencies): Sender[] {
  const channels = Object.keys(CHANNELS) as Destination["channel"][];
  return [routingSender(services), ...channels.map((channel) => channelSender(services, channel))];
}
