import { randomUUID } from "node:crypto";
import { type A2AError, isRefusal, type Reason } from "../../../a2a/errors.ts";
import { callAgent, streamAgent } from "../../../a2a/remote.ts";
import type { Connection } from "./relay-session.ts";
import { isLegate } from "./relay-track.ts";
import { blamesVersion } from "./upstream.ts";

/** Tells a server that has refused a send, and so has not run the message, from an agent whose code has failed. */

/** @limit Gateway: An agent has {PROBE_MS} to answer a call by which the hub checks whether it has streams, or speaks its card's version. */
const PROBE_MS = 5_000;
const NO_STREAMS = /^(no streaming|streaming (is )?not supported|method not found)\b/i;

/** The Java and Python SDKs say this under the codes for an invalid request and an internal error. */
const SWITCHED_OFF = "Streaming is not supported by the agent";

const isUnsupported = ({ reason, message }: A2AError): boolean =>
  reason === "UNSUPPORTED_OPERATION" || reason === "METHOD_NOT_FOUND" || message === SWITCHED_OFF;

/** An agent may stream its sends and yet lack subscriptions, which its server then refuses in another way than its code. */
const isRefusedAlike = (send: A2AError, subscription: A2AError): boolean =>
  isUnsupported(subscription) &&
  (!send.particulars.mayBeThrown || (!!subscription.particulars.mayBeThrown && subscription.reason === send.reason));

/**
 * Some cards promise streaming that is not there, and then the message may be sent the other way. But the agent's own
 * code may give the same error once it has run. So unless its words and its form leave no doubt, a harmless stream is tried.
 */
export async function lacksStreams(error: A2AError, connection: Connection): Promise<boolean> {
  const { upstream, options } = connection;
  // Another hub and a library agent always have streams, so theirs is the error of code that has run.
  if (!isUnsupported(error) || error.particulars.thrown || isLegate(connection)) return false;
  if (!error.particulars.mayBeThrown && NO_STREAMS.test(error.message)) return true;
  const own = { ...options, timeoutMs: PROBE_MS };
  try {
    for await (const _ of streamAgent(upstream.endpoint, "SubscribeToTask", { id: randomUUID() }, own)) break;
  } catch (refusal) {
    if (isRefusal(refusal) && isRefusedAlike(error, refusal)) return true;
  }
  // The agent has streams, so its "method not found" is no sign of another version.
  error.particulars.thrown = error.particulars.mayBeThrown;
  return false;
}

/** What a server that knows the call answers when it is asked for the webhook of a task that does not exist. */
const NO_WEBHOOK: Reason[] = ["TASK_NOT_FOUND", "PUSH_NOTIFICATION_NOT_SUPPORTED", "UNSUPPORTED_OPERATION"];

/** An internal error shows nothing either way. */
const rejectsCall = ({ reason, particulars }: A2AError): boolean =>
  reason !== "INTERNAL" && (!NO_WEBHOOK.includes(reason) || !!particulars.byStatus);

/**
 * An agent's code may throw what a server of another version would answer, as when it passes on the error of a call of
 * its own. So the error is marked as thrown, unless the agent also rejects another call of the same version. `GetTask`
 * would not do, for A2A 0.1 has it under the name of 0.3.
 */
export async function markIfThrown(error: unknown, { upstream: { endpoint }, options }: Connection): Promise<void> {
  if (!isRefusal(error) || !blamesVersion(error) || error.particulars.bareStatus) return;
  const params = { taskId: randomUUID(), id: randomUUID() };
  try {
    await callAgent(endpoint, "GetTaskPushNotificationConfig", params, { ...options, timeoutMs: PROBE_MS });
  } catch (refusal) {
    if (isRefusal(refusal) && rejectsCall(refusal)) return;
  }
  error.particulars.thrown = true;
}
