import { type A2AError, AnswerTooLarge, isRefusal, UnreadableAnswer } from "../../../a2a/errors.ts";
import { extensionOf } from "../../../a2a/extension.ts";
import { isSettled, isTerminal, type Task } from "../../../a2a/model.ts";
import { callAgent, streamAgent } from "../../../a2a/remote.ts";
import { ReplicaNotReached } from "../../../a2a/replicas.ts";
import { endsSendStream } from "../../../a2a/task-rules.ts";
import { isForeign } from "../../../authority/ids.ts";
import { type Backoff, backoffMs } from "../../../net/backoff.ts";
import { isOverAtPeer } from "../federation/guest-tokens.ts";
import { LOST } from "./health.ts";
import { Fenced } from "./record.ts";
import type { Connection, RelaySession } from "./relay-session.ts";
import { answerOf, OUTCOME_UNKNOWN, type Outgoing } from "./tasks.ts";
import { retryTimeoutFor, type Upstream, withoutCredentials } from "./upstream.ts";

/** How a relay follows its agent's task, and tells the agent to cancel it. */

/** Between looks at a task that has nothing new. */
const POLLS: Backoff = { firstMs: 20, maxMs: 2_000 };

/** A stream names its task at once and tells of progress, so the hub streams if it can. */
export const streams = ({ agent, card, quirks }: Upstream, callerStreams: boolean = false): boolean =>
  agent.pin?.streaming ??
  (!!card.capabilities.streaming && !agent.pin?.blocking && (callerStreams || !quirks.avoidsStreams));

/**
 * Whether a send blocks. Only that works with every agent: replicas may share no task store, and the SDKs of 0.3 leave a
 * polled task at work for ever after an exception. But it names its task too late for a cancel. So the hub blocks if its
 * caller does. A follow-up always blocks, since the task as it stands would still show the question.
 */
export const blocks = ({ agent }: Upstream, { immediate }: Partial<Outgoing>, isFollowUp: boolean): boolean =>
  isFollowUp || (agent.pin?.blocking ?? !immediate);

/** Whether a message whose call was cut off, and whose task has been found, may have died with that call. */
export const diesWithCall = (upstream: Upstream, outgoing: Partial<Outgoing>, isFollowUp: boolean): boolean =>
  upstream.quirks.diesWith === "any call" ||
  (upstream.quirks.diesWith === "blocking send" &&
    !streams(upstream, outgoing.streamed) &&
    blocks(upstream, outgoing, isFollowUp));

/**
 * @limit Gateway: When an agent ends its turn and leaves its task at work, a send returns that task after
 * {LEFT_OPEN_MS} with no news. After as long, it fails if its call has broken off with an SDK that then leaves a dead task at work.
 */
const LEFT_OPEN_MS = 3_000;
/** @limit Gateway: An agent that does not know a task is asked {LOOKUPS} times, in case another replica has it. */
const LOOKUPS = 20;
const LOOKUP_PAUSE_MS = 25;
/** @limit Gateway: An agent is followed for {FOLLOW_AFTER_END_MS} after its delegation has ended. */
const FOLLOW_AFTER_END_MS = 600_000;

/** Another hub or a library agent, whose stored task is always the whole truth. */
export const isLegate = ({ upstream: { agent, card } }: Connection): boolean =>
  agent.peer !== undefined || extensionOf(card) !== undefined;

/** A library agent takes back a question that it passed up, once that is answered below, and so may another hub. So they are heard while they wait. */
const mayTakeBack = isLegate;

const hasSettled = ({ intake }: RelaySession, connection: Connection): boolean =>
  (mayTakeBack(connection) ? isTerminal : endsSendStream)(intake.state);

/** Follows the agent's task by subscription or by polling, until it ends or asks for input. */
export async function track(relay: RelaySession): Promise<void> {
  const { intake, recorder } = relay;
  let failingSince: number | undefined;
  let newsAt = Date.now();
  let hasLooked = false;
  const onHeard = (): void => {
    failingSince = undefined;
  };
  for (let quiet = 0; !relay.stopped && !isTerminal(intake.state); quiet++) {
    const ended = relay.endedAt !== undefined;
    const toCancel = ended && (await recorder.flush()).cancel === null;
    if (intake.state === "TASK_STATE_INPUT_REQUIRED" && !toCancel) {
      if (ended) return giveUp(relay, "the agent waits for input that can no longer be given");
      if (!(await relay.connect().then(mayTakeBack, () => isForeign(relay.delegation.to))))
        return recorder.dispatch({ type: "parked" });
    }
    if (Date.now() - (relay.endedAt ?? Infinity) > FOLLOW_AFTER_END_MS)
      return giveUp(relay, "the agent did not end the task after its delegation ended");

    let connection: Connection | undefined;
    try {
      const lastLook = ended && !toCancel && (await isOverAtPeer(relay.context, relay.delegation));
      connection = await relay.connect();
      // Its handler ends with the connection that a relay before this one had.
      if (!hasLooked && relay.lostStream && connection.upstream.quirks.diesWith === "any call") relay.mayBeDead = true;
      if (await (toCancel ? tellToCancel(relay, connection) : observe(relay, connection, onHeard))) {
        [quiet, newsAt] = [0, Date.now()];
        // The first look may show what was stored before an exception.
        if (hasLooked) relay.mayBeDead = false;
      }
      hasLooked = true;
      onHeard();
      if (isSettled(intake.state)) newsAt = Date.now();
      if (relay.mayBeDead && Date.now() - newsAt >= LEFT_OPEN_MS) noteStall(relay);
      if (hasSettled(relay, connection)) continue;
      if (relay.leftOpen && !isSettled(intake.state) && Date.now() - newsAt >= LEFT_OPEN_MS) {
        // The agent may yet go on, so it is still followed. Its caller gets what a direct call would have got.
        intake.amendAnswer({ ...relay.leftOpen, leftOpen: true });
        relay.leftOpen = undefined;
      }
      if (lastLook) return giveUp(relay, "the partner's hub has given up on it");
    } catch (error) {
      if (error instanceof Fenced) throw error;
      if (connection?.options.signal?.aborted) continue;
      const { reason, message } = error as A2AError;
      if (error instanceof AnswerTooLarge) {
        intake.abandoned = !toCancel;
        return intake.setStatus("TASK_STATE_FAILED", message);
      }
      if (reason === "TASK_NOT_FOUND")
        return giveUp(
          relay,
          `the agent no longer knows the task${error instanceof ReplicaNotReached ? `: ${message}` : ""}`,
        );
      if (reason === "UNAUTHENTICATED") connection?.upstream.forget();
      relay.forgetUpstream();
      failingSince ??= Date.now();
      const agent = await relay.agent();
      const isAwaited = !ended && !(error instanceof UnreadableAnswer) && (await relay.isResumable());
      const lost = !isAwaited && Date.now() - failingSince >= retryTimeoutFor(relay.context.config, agent);
      if (lost && error instanceof UnreadableAnswer) {
        intake.abandoned = true;
        return intake.setStatus(
          "TASK_STATE_FAILED",
          OUTCOME_UNKNOWN + withoutCredentials(message, connection?.options),
        );
      }
      if (lost && agent.connect) {
        // A question may wait for longer than its agent stays connected.
        if (intake.state === "TASK_STATE_INPUT_REQUIRED" && !ended) return recorder.dispatch({ type: "parked" });
        return giveUp(relay, withoutCredentials(message, connection?.options));
      }
      if (lost && intake.state !== "TASK_STATE_UNSPECIFIED" && !intake.awaitsApproval) {
        relay.noteHealth(LOST);
        const cause = withoutCredentials(message, connection?.options);
        intake.setStatus("TASK_STATE_UNSPECIFIED", `the task's state cannot be learned: ${cause}`);
      }
    }
    await relay.pause(backoffMs(POLLS, quiet));
    if (failingSince !== undefined) await relay.handOver(await relay.agent());
  }
}

/** A direct caller's stream would have broken too. The task is still followed, since a broken connection looks the same. */
function noteStall(relay: RelaySession): void {
  const why =
    "the call to the agent broke off and its task has not changed since, as after an exception in the agent; see the agent's log";
  relay.mayBeDead = false;
  relay.journal("gap", why);
  relay.intake.noteStall(why);
}

function giveUp({ intake, recorder }: RelaySession, why: string): void {
  intake.setStatus("TASK_STATE_UNSPECIFIED", `the task's outcome is unknown: ${why}`);
  recorder.dispatch({ type: "ended" });
}

export async function callAboutTask(
  relay: RelaySession,
  connection: Connection,
  operation: "GetTask" | "CancelTask",
): Promise<Task> {
  const { endpoint } = connection.upstream;
  const options = { ...connection.options, timeoutMs: relay.context.config.gateway.patience };
  // Replicas behind one URL may each have a task store of their own. For a library agent, `callAgent` does the search.
  for (let left = endpoint.connected || isLegate(connection) ? 1 : LOOKUPS; ; ) {
    try {
      return await callAgent(endpoint, operation, { id: relay.intake.remoteId as string }, options);
    } catch (error) {
      if ((error as A2AError).reason !== "TASK_NOT_FOUND" || --left === 0) throw error;
      options.newConnection = true;
      await relay.pause(LOOKUP_PAUSE_MS);
    }
  }
}

/**
 * The Python SDK of 0.3 stores a chunk once more for each subscriber, so in that version only an agent whose stream has
 * shown another SDK is subscribed to. And a quiet subscription would hold up the caller of a turn that may be over.
 */
function subscribes({ recorder, endedAt, leftOpen, mayBeDead }: RelaySession, { upstream }: Connection): boolean {
  if (!streams(upstream) || endedAt !== undefined || leftOpen || mayBeDead) return false;
  return upstream.endpoint.protocolVersion === "1.0" || answerOf(recorder.row).resubscribes === true;
}

/** Learns how the task stands, and stays subscribed if it can. Returns whether anything was new. */
async function observe(relay: RelaySession, connection: Connection, onHeard: () => void): Promise<boolean> {
  const { intake } = relay;
  const { upstream, options } = connection;
  let news = false;
  if (subscribes(relay, connection)) {
    try {
      let first = true;
      const id = intake.remoteId as string;
      for await (const { event } of streamAgent(upstream.endpoint, "SubscribeToTask", { id }, options)) {
        // Without the task as it stands first, chunks that were missed could not be told from those that follow.
        if (first && !event.task) break;
        // A resumable task may have passed to another replica.
        if (first && connection.replica !== undefined) relay.pinTo(connection.replica);
        first = false;
        onHeard();
        news = (await intake.take(event)) || news;
        if (hasSettled(relay, connection)) return true;
      }
    } catch (error) {
      if (error instanceof Fenced || options.signal?.aborted) throw error;
      if (news) relay.journal("gap", withoutCredentials((error as Error).message, options));
    }
  }
  return (await intake.take({ task: await callAboutTask(relay, connection, "GetTask") })) || news;
}

async function tellToCancel(relay: RelaySession, connection: Connection): Promise<boolean> {
  const { intake, recorder } = relay;
  let task: Task | undefined;
  let cancel: "accepted" | "refused" = "accepted";
  try {
    task = await callAboutTask(relay, connection, "CancelTask");
  } catch (error) {
    if (!isRefusal(error) || error instanceof AnswerTooLarge) throw error;
    // The usual reason is that the task has just ended by itself.
    task = await callAboutTask(relay, connection, "GetTask").catch(() => undefined);
    // A proxy has no route while its agent is away. An agent that only lacks the route for a cancel still shows its task.
    if (!task && error.reason === "METHOD_NOT_FOUND" && error.particulars.bareStatus === 404) throw error;
    if (task?.status.state !== "TASK_STATE_CANCELED") {
      cancel = "refused";
      relay.journal("cancel_refused", withoutCredentials(error.message, connection.options), { error: error.reason });
    }
  }
  // The state is stored first, since whoever waits for the agent's answer then reads it.
  if (task?.id === intake.remoteId) await intake.take({ task });
  if (!isTerminal(intake.state)) recorder.learn({ cancel });
  return true;
}
