import { withDeadline } from "../../../../net/deadline.ts";
import type { Uses } from "../../services.ts";
import type { Destination } from "../destinations.ts";
import type { Channel, Notice, Outcome } from "./channel.ts";
import { email } from "./email.ts";
import { slack } from "./slack.ts";
import { webhook } from "./webhook.ts";

export const CHANNELS: Record<Destination["channel"], Channel> = { slack, email, webhook };

/** @limit Delegations and policies: One attempt to deliver a notification may take {TIMEOUT_MS}. */
const TIMEOUT_MS = 15_000;

/** Makes one attempt. */
export function deliver(
  services: Uses<"keys" | "closing">,
  destination: Destination,
  notice: Notice,
  address?: string,
): Promise<Outcome> {
  const send = (signal: AbortSignal): Promise<Outcome> =>
    CHANNELS[destination.channel].send(services, { destination, address, notice, signal });
  return withDeadline(TIMEOUT_MS, `no answer within ${TIMEOUT_MS} ms`, services.closing, send).catch(
    ({ message }: Error) => ({ delivered: false, answer: message }),
  );
}
