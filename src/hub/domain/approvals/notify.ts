import type { Config } from "../../platform/config/schema.ts";
import { idsOf } from "../../platform/monitoring/log.ts";
import { spanFor } from "../../platform/monitoring/span.ts";
import type { Message, Sender } from "../../platform/outbox/deliver.ts";
import { type Destination, dequeue, enqueue } from "../../platform/outbox/queue.ts";
import { type Batch, query } from "../../platform/store/index.ts";
import { type Delegation, findDelegation } from "../delegation/delegations.ts";
import type { Gate } from "../policy/policy.ts";
import type { Uses } from "../services.ts";
import type { Announcement, Channel } from "./channels/channel.ts";
import { webhook } from "./channels/webhook.ts";

/** Each recipient on each channel is told of a new approval at least once, unless it is settled first. */
const CHANNELS: Channel[] = [webhook];

export async function notifyApprovers(batch: Batch, config: Config, approval: string, gates: Gate[]): Promise<void> {
  for (const { name: sender, recipients } of CHANNELS)
    for (const recipient of recipients(config, gates))
      await enqueue(batch, { sender, subject: approval, recipient }, recipient);
}

export async function stopNotifying(batch: Batch, approval: string): Promise<void> {
  for (const { name } of CHANNELS) await dequeue(batch, name, [approval]);
}

export function approvalSenders(services: Uses<"store" | "config" | "keys" | "log" | "tracer" | "closing">): Sender[] {
  const { store, config, log, tracer } = services;

  async function next(channel: Channel, { subject: id, recipient }: Destination): Promise<Message | undefined> {
    const row = await store.one(query.selectFrom("approvals").selectAll().where("id", "=", id));
    if (!row) return undefined;
    // It stays owed until it is settled, since another node's config may name the recipient, as in a rolling restart.
    if (!channel.recipients(config, JSON.parse(row.gates)).includes(recipient))
      return { send: async () => "this node's config does not name the recipient" };
    const delegation = (await findDelegation(store, row.delegation_id)) as Delegation;
    const announcement: Announcement = {
      type: "approval.requested",
      id,
      kind: row.kind,
      requester: row.requester,
      target: row.target,
      chain: delegation.chain,
      scope: JSON.parse(row.scope),
      ...(row.budget !== null && { budget: JSON.parse(row.budget) }),
      gates: JSON.parse(row.gates),
      room: row.room_id,
      deadline: new Date(row.deadline).toISOString(),
      url: `${config.url}/api/v1/approvals/${id}`,
    };
    const post = () =>
      channel.send(services, { recipient, announcement, seq: row.seq }).catch((error: Error) => error.message);
    return {
      async send() {
        const cause = await spanFor(tracer, channel.name, delegation, post, Boolean);
        if (cause) log.warn({ approval: id, ...idsOf(delegation), cause }, `the ${channel.name} failed`);
        return cause;
      },
    };
  }

  return CHANNELS.map((channel) => ({
    name: channel.name,
    backoff: { firstMs: 500, maxMs: 300_000 },
    perOwner: 8,
    next: (destination) => next(channel, destination),
  }));
}
