import { setTimeout as sleep } from "node:timers/promises";
import { A2AError, AnswerTooLarge, type Reason, UnreadableAnswer } from "../../../a2a/errors.ts";
import { extensionOf } from "../../../a2a/extension.ts";
import {
  isSettled,
  isTerminal,
  type Message,
  type SendRequest,
  type StreamEvent,
  type Task,
} from "../../../a2a/model.ts";
import { callAgent, StreamedTurn, sendToAgent, streamAgent } from "../../../a2a/remote.ts";
import { ReplicaNotReached } from "../../../a2a/replicas.ts";
import { endsSendStream } from "../../../a2a/task-rules.ts";
import type { TurnEvent } from "../../../a2a/turn.ts";
import { parseExact, writeExact } from "../../../authority/exact-json.ts";
import { isForeign } from "../../../authority/ids.ts";
import { type Backoff, backoffMs } from "../../../net/backoff.ts";
import { findDelegation } from "../delegation/delegations.ts";
import { reportProblem } from "../directory/cards.ts";
import type { Agent } from "../directory/principal.ts";
import { isOverAtPeer } from "../federation/guest-tokens.ts";
import { announceRepeats } from "./attempts.ts";
import { filled, withPlaceholders } from "./contents.ts";
import { foldOf } from "./events.ts";
import { healthProblemOf, LOST } from "./health.ts";
import { Lingering } from "./linger.ts";
import { bytesApart } from "./parts.ts";
import { Fenced } from "./record.ts";
import { findTask } from "./relay-search.ts";
import { type Connection, FOLLOW_AFTER_END_MS, type RelaySession } from "./relay-session.ts";
import { isUndelivered } from "./relay-state.ts";
import { forgetRequest } from "./retries.ts";
import { type Answer, answerOf, OUTCOME_UNKNOWN, type Outgoing } from "./tasks.ts";
import { type Failure, failureOf, retryTimeoutFor, type Upstream, withoutCredentials } from "./upstream.ts";
import { whyWithdrawn } from "./withdrawn.ts";

/** The relay: takes a gateway task's message to its agent, and follows the agent's task. relay-state.ts has its states. */

const RETRIES: Backoff = { firstMs: 100, maxMs: 2_000 };
/** Between looks at a task that has nothing new. */
const POLLS: Backoff = { firstMs: 20, maxMs: 2_000 };

/** Drives a task from its stored state until it ends, is parked or passes to another relay. */
export async function runRelay(relay: RelaySession): Promise<void> {
  const { recorder, intake } = relay;
  // 1. Send the turn's message, unless a relay before this one has.
  if (isUndelivered(recorder.row)) await deliver(relay);
  else if (!relay.fresh && intake.state !== "TASK_STATE_INPUT_REQUIRED") {
    relay.journal("gap", "the hub that was following the task stopped");
    const { streamed, leftOpen } = answerOf(recorder.row);
    if (streamed && !leftOpen) relay.noteStreamCut();
  }
  // 2. Follow the agent's task, and tell the agent to cancel it if the delegation ends.
  await track(relay);
  // 3. A task that the hub has failed for its size or its form is over whatever the agent answers, so the agent is told once.
  if (intake.abandoned)
    await relay
      .connect()
      .then((connection) => callAboutTask(relay, connection, "CancelTask"))
      .catch(() => {});
  // 4. Let go once all is on disk. The write that ends the task also ends its delegation.
  await recorder.flush();
}

/**
 * A stream names its task at once and tells of progress, so the hub streams if it can. But Mastra aborts a task whose
 * stream is closed, as a restart of the hub would do, and gives a stream another result than a send.
 */
const streams = ({ agent, card }: Upstream, callerStreams: boolean = false): boolean =>
  agent.pin?.streaming ??
  (!!card.capabilities.streaming &&
    !agent.pin?.blocking &&
    (callerStreams || card.provider?.organization !== "Mastra"));

const unknown = (message: string): Failure => ({ outcome: "unknown", reason: "INTERNAL", message });
const notSent = (message: string): Failure => ({ outcome: "not sent", reason: "UNAVAILABLE", message });

/** Sends the turn's message: `queued → sending → sent`. It goes twice only to an agent that is `idempotent`, or to a resumable task. */
async function deliver(relay: RelaySession): Promise<void> {
  const { recorder } = relay;
  const outgoing: Outgoing | null = parseExact(recorder.row.outgoing ?? "null");
  const agent = await relay.agent();
  const mayRepeat = async (): Promise<boolean> => agent.idempotent || relay.isResumable();
  // Once an attempt may have arrived, no later one can show that the message did not run.
  let inDoubt = recorder.row.relay === "sending" && !relay.fresh;
  if (outgoing === null || (inDoubt && !(await mayRepeat()))) return recover(relay, agent);

  if (relay.fresh && agent.connect && (await relay.handOver(agent, { type: "requeued" }))) return;

  let began = performance.now();
  const timeLeft = (): number => began + relay.deliveryTimeout(agent) - performance.now();
  for (let failures = 0; ; failures++) {
    if (failures > 0 || !relay.fresh) {
      if (await dropIfWithdrawn(relay, outgoing, inDoubt)) return;
      await relay.whileAway(agent, timeLeft());
      await relay.handOver(agent);
      if (!inDoubt) await relay.whileDraining();
      if ((await dropIfWithdrawn(relay, outgoing, inDoubt)) || !(await beginSending(relay, inDoubt))) return;
    }
    // A replica may have claimed the task although the card did not say that it would.
    if (inDoubt && relay.intake.remoteId === null && (await relay.isResumable())) announceRepeats(outgoing.request);
    const failure = await attempt(relay, outgoing);
    if (!failure) return;
    // The task stays `sending`, so the relay that takes over looks for it at the agent.
    if (relay.stopped && failure.outcome === "unknown" && failure.reason !== "INTERNAL") return;
    inDoubt ||= failure.outcome === "unknown";
    const again =
      failure.outcome === "not sent" ||
      (failure.outcome === "unknown" && failure.reason !== "INTERNAL" && (await mayRepeat()));
    // A resumable task that may have begun waits for its agent until its delegation ends.
    if (again && (inDoubt || relay.intake.remoteId !== null) && (await relay.isResumable())) began = performance.now();
    if (!again || (timeLeft() <= 0 && !relay.isInterrupted))
      return fail(relay, inDoubt ? { ...failure, outcome: "unknown" } : failure);
    if (!inDoubt) recorder.dispatch({ type: "requeued" });
    if (!inDoubt && relay.intake.remoteId === null) relay.pinTo(null);
    relay.forgetUpstream();
    const askedFor = Math.min((failure.retryAfter ?? 0) * 1000, timeLeft());
    await relay.pause(Math.max(askedFor, backoffMs(RETRIES, failures)));
  }
}

/** Takes over a message that may have arrived: finds what the agent made of it, and never sends it again. */
async function recover(relay: RelaySession, agent: Agent): Promise<void> {
  const { context, recorder, intake } = relay;
  const { patience, silence } = context.config.gateway;
  const stored = await foldOf(context.store, intake.ids.taskId, recorder.row.last_event);
  const sent = stored.view({ artifacts: false }).history?.findLast(({ role }) => role === "ROLE_USER");
  const followUp = intake.remoteId !== null;
  const began = performance.now();
  let heardAt: number | undefined;
  for (let looks = 0; sent && !relay.stopped; looks++) {
    let until = began + relay.deliveryTimeout(agent);
    try {
      if (await relay.handOver(agent)) return;
      const connection = await relay.connect();
      const task = await (followUp ? callAboutTask(relay, connection, "GetTask") : findTask(relay, connection, sent));
      const streamed = streams(connection.upstream, true) && !isLegate(connection);
      if (streamed) relay.noteStreamCut();
      const arrived = !followUp || task?.history?.some(({ messageId }) => messageId === sent.messageId);
      // Until an agent has acted on a follow-up, its task shows the question that has been answered.
      const { state, message } = task?.status ?? {};
      const stale =
        followUp && state === "TASK_STATE_INPUT_REQUIRED" && (!message || stored.remembers(message.messageId));
      if (task && !stale) {
        if (!arrived) break;
        relay.journal("gap", "the hub stopped while it was sending the message, and has found the agent's task");
        relay.pinTo(connection.replica);
        intake.delivered({ task }, streamed ? { streamed } : {});
        await intake.take({ task });
        return;
      }
      // The agent may have yet to store its task, or another of its replicas may have it.
      heardAt ??= performance.now();
      until = heardAt + (stale && arrived ? silence : patience);
    } catch (error) {
      if (error instanceof Fenced) throw error;
      if (error instanceof A2AError && !UNHEARD.includes(error.reason)) break;
      relay.forgetUpstream();
    }
    if (performance.now() >= until || (followUp && relay.endedAt !== undefined)) break;
    await relay.pause(backoffMs(RETRIES, looks));
  }
  if (!relay.stopped) fail(relay, unknown("the hub stopped while it was sending the message"));
}

/** @limit Gateway: A cancel waits {UNTOLD_MS} for a blocking send to name its task, and then answers its caller. */
const UNTOLD_MS = 1_000;

/**
 * The delegation has ended during a blocking send. Until the send is `over`, looks for the task to cancel, and hangs up
 * once it has that. If that takes long, those who wait are answered, and the send is left open for the agent's answer.
 */
async function seekToCancel(relay: RelaySession, sent: Message, over: AbortSignal): Promise<Task | undefined> {
  const { intake, recorder } = relay;
  setTimeout(() => {
    if (over.aborted || !relay.awaitingFirstAnswer || recorder.hasFailed) return;
    intake.amendAnswer({ leftOpen: true });
    intake.setStatus(
      "TASK_STATE_UNSPECIFIED",
      "the task's authority has ended, but its agent cannot be told to cancel until it answers the message",
    );
  }, UNTOLD_MS).unref();
  for (let looks = 0; !over.aborted; looks++) {
    try {
      const task = await findTask(relay, await relay.connect(), sent);
      if (task) {
        // The answer of a task that has settled is on its way, and may say more.
        if (!over.aborted && relay.awaitingFirstAnswer && !isSettled(task.status.state)) relay.hangUp();
        return task;
      }
    } catch (error) {
      if (error instanceof A2AError && !UNHEARD.includes(error.reason)) break;
    }
    await sleep(backoffMs(RETRIES, looks), undefined, { signal: over }).catch(() => {});
  }
  return undefined;
}

/** Gives up a follow-up whose credential has ended. That is no fault of the agent's, whose task is still followed. */
async function dropIfWithdrawn(relay: RelaySession, outgoing: Outgoing, inDoubt: boolean): Promise<boolean> {
  const { recorder, context } = relay;
  const why = await whyWithdrawn(context.store, recorder.row, outgoing);
  if (why === undefined || relay.stopped) return false;
  const { id, turn_digest, request_seq } = recorder.row;
  const message = `${inDoubt ? `${OUTCOME_UNKNOWN}the message was not sent again` : "the message was not sent"}: ${why}`;
  recorder.dispatch({ type: "dropped" });
  recorder.learn({ answer: writeExact({ error: { reason: "PERMISSION_DENIED", message } } satisfies Answer) });
  if (!inDoubt) recorder.also((batch) => forgetRequest(batch, id, turn_digest));
  // A message that was never released is recorded as it settles.
  if (!request_seq) relay.journal(inDoubt ? "gap" : "not_sent", message);
  return true;
}

/** Stores `sending`, unless the relay has stopped or the delegation has ended: then the message is not sent. */
async function beginSending(relay: RelaySession, inDoubt: boolean): Promise<boolean> {
  const { recorder, intake } = relay;
  if (relay.stopped) return false;
  const delegation = await findDelegation(relay.context.store, relay.delegation.id);
  if (delegation?.status === "active" && relay.endedAt === undefined) {
    relay.sendingTerm = relay.context.lease.term;
    recorder.dispatch({ type: "attempted" });
    await recorder.flush();
    return true;
  }
  relay.cancel();
  if (inDoubt) {
    fail(relay, unknown("the delegation ended before the agent answered"));
    return false;
  }
  const why = "the delegation ended before the message was sent";
  // A message that was never released is recorded as it settles.
  if (!recorder.row.request_seq) relay.journal("not_sent", why);
  if (intake.remoteId === null) intake.setStatus("TASK_STATE_CANCELED", why);
  else recorder.dispatch({ type: "dropped" });
  return false;
}

/** One attempt, which goes on for as long as the agent streams. Returns a failure if there was no first answer. */
async function attempt(relay: RelaySession, outgoing: Outgoing): Promise<Failure | undefined> {
  const { request: stored, extensions, immediate, streamed } = outgoing;
  const { intake } = relay;
  const followUp = intake.remoteId !== null;
  const answer: Answer = {};
  let connection: Connection | undefined;
  let answered = false;
  function take(event: StreamEvent): Promise<unknown> {
    if (answered) return intake.take(event);
    // A follow-up's stream may open with the task as it was before the message.
    const state = event.task?.id === intake.remoteId ? event.task.status.state : undefined;
    relay.pinTo(connection?.replica);
    if (connection?.upstream.failing) relay.noteHealth(null);
    intake.delivered(event, answer);
    answered = true;
    // The message is never sent again, and its stream may stay open for long.
    stored.message.parts = [];
    stored.message.metadata = undefined;
    relay.awaitingFirstAnswer = false;
    return intake.take(event, state !== undefined && isSettled(state) && !isTerminal(state));
  }
  /** Returns whether the agent ended its turn with the task still under way. */
  async function takeAll(turn: AsyncIterable<TurnEvent>): Promise<boolean> {
    for await (const { event, closing, gap } of turn) {
      if (gap) relay.journal("gap", withoutCredentials(gap, connection?.options));
      if (gap) relay.noteStreamCut();
      if (closing) intake.amendAnswer({ ...answer, message: closing });
      await take(event);
      if (closing || endsSendStream(intake.state) || relay.isInterrupted) return false;
    }
    return true;
  }
  /** Goes on with the agent's task, if the send of a first message has failed before it named one. */
  async function takeFound(error: unknown, { upstream, options }: Connection, found?: Task): Promise<void> {
    const { outcome, reason } = failureOf(error, upstream, options);
    if (followUp || answered || relay.stopped || outcome !== "unknown") throw error;
    const search = async () => findTask(relay, await relay.connect(), stored.message);
    const task = found ?? (await search().catch(() => undefined));
    // The agent's own error says more than the task that it has left behind.
    if (!task || (reason === "INTERNAL" && isSettled(task.status.state))) throw error;
    if (answer.streamed) relay.noteStreamCut();
    await take({ task });
  }
  try {
    connection = await relay.connect();
    const { upstream, options } = connection;
    // Only the replica that may have had a message can tell that it has come twice.
    if (connection.replica !== undefined && upstream.agent.idempotent) {
      relay.pinTo(connection.replica);
      await relay.recorder.flush();
    }
    const isLarge = bytesApart(stored.message.parts) > 0;
    let request = isLarge ? await withContent(relay, connection, stored) : stored;
    // Connecting may have taken long.
    const withdrawn = followUp && (await whyWithdrawn(relay.context.store, relay.recorder.row, outgoing));
    if (withdrawn) return notSent(withdrawn);
    if (relay.isInterrupted) return notSent("the task was stopped");
    // After a pause another node may have failed the task. The next attempt begins with a write, which finds that out.
    if (!relay.context.lease.isHeldSince(relay.sendingTerm)) return notSent("this node's lease had run out");
    options.extensions = extensions;
    options.onActivated = (activated) => {
      answer.activated = activated.filter((uri) => extensions.includes(uri));
    };
    relay.awaitingFirstAnswer = true;
    if (streams(upstream, streamed)) {
      relay.inStream = !isLegate(connection);
      if (relay.inStream) answer.streamed = true;
      // A caller who streams is never given the whole task, and may stay for long.
      if (streamed) relay.recorder.keepsFold = false;
      const turn = new Lingering(
        new StreamedTurn(upstream.endpoint, request, options),
        options.signal as AbortSignal,
        () => answered && !relay.stopped,
      );
      try {
        let ended: boolean;
        try {
          ended = await takeAll(turn);
        } finally {
          await turn.close();
        }
        if (!answered) throw new A2AError("INVALID_AGENT_RESPONSE", "the agent's stream ended without an event");
        if (ended && !isSettled(intake.state) && !isLegate(connection)) relay.leftOpen = answer;
      } catch (error) {
        if (answered && isAgentsFailure(error) && !isLegate(connection)) await takeFailure(relay, connection, error);
        else if (answered || (isAgentsFailure(error) && !refusesStreams(error))) throw error;
        else if (!refusesStreams(error)) await takeFound(error, connection);
        else if (isLarge) request = await withContent(relay, connection, stored);
      }
    }
    if (!answered) {
      // Only a blocking send works with every agent, but it names its task too late for a cancel. So the hub blocks if
      // its caller does. A follow-up always blocks, since the task as it stands would still show the question.
      const blocking = followUp || (upstream.agent.pin?.blocking ?? !immediate);
      const configuration = Object.assign({}, request.configuration, { returnImmediately: !blocking });
      // Made only when needed: an abort builds an error and an event, which every task would pay for.
      let over: AbortController | undefined;
      let isOver = false;
      let sought: Promise<Task | undefined> | undefined;
      answer.streamed = undefined;
      if (blocking && !followUp)
        relay.onEndedUnanswered = () => {
          if (isOver) return;
          over = new AbortController();
          sought = seekToCancel(relay, stored.message, over.signal);
        };
      try {
        await takeAll(sendToAgent(upstream.endpoint, Object.assign({}, request, { configuration }), false, options));
      } catch (error) {
        isOver = true;
        over?.abort();
        await takeFound(error, connection, await sought);
      } finally {
        over?.abort();
        relay.onEndedUnanswered = undefined;
      }
    }
  } catch (error) {
    if (error instanceof Fenced) throw error;
    if ((error as A2AError).reason === "UNAUTHENTICATED") connection?.upstream.forget();
    if (!answered) {
      const failure = failureOf(error, connection?.upstream, connection?.options);
      // The agent's task is still followed, and may turn out to have had the message.
      if (followUp && answer.streamed && failure.outcome === "unknown") relay.noteStreamCut();
      return failure;
    }
    if (!connection?.options.signal?.aborted)
      relay.journal("gap", withoutCredentials((error as Error).message, connection?.options));
    if (answer.streamed) relay.noteStreamCut();
  } finally {
    relay.awaitingFirstAnswer = false;
    relay.inStream = false;
  }
  return undefined;
}

/** Over HTTP, large parts go from the store to the socket. gRPC needs its whole message in memory, until it has gone. */
async function withContent(
  { context, intake, allowance }: RelaySession,
  { upstream, options }: Connection,
  request: SendRequest,
): Promise<SendRequest> {
  const [id, event] = [intake.ids.taskId, { message: request.message }];
  if (upstream.endpoint.protocolBinding !== "GRPC") return { ...request, ...withPlaceholders(id, event) };
  const bytes = bytesApart(request.message.parts);
  await allowance.take(bytes, options.signal as AbortSignal);
  const message = (await filled(context.store, id, event)).message as Message;
  options.onSending = (transfer) => {
    transfer.opaqueBytes = bytes;
    context.limits.watchAgentsPace(allowance.key, transfer);
    return () => {
      message.parts = request.message.parts;
      allowance.free();
    };
  };
  return { ...request, message };
}

/** An error that the agent itself sent in its stream, and not one of the way there. */
const isAgentsFailure = (error: unknown): error is A2AError =>
  error instanceof A2AError && error.reason !== "INVALID_AGENT_RESPONSE" && !UNHEARD.includes(error.reason);

/** An exception ends the agent's turn. Some SDKs then store the task as failed, with no text, and some leave it at work. */
async function takeFailure(relay: RelaySession, connection: Connection, error: A2AError): Promise<void> {
  const { intake } = relay;
  const found = await callAboutTask(relay, connection, "GetTask").catch(() => undefined);
  const task = found?.id === intake.remoteId ? found : undefined;
  const saysMore =
    task && isSettled(task.status.state) && (task.status.state !== "TASK_STATE_FAILED" || task.status.message);
  if (task) await intake.take({ task }, !saysMore);
  if (saysMore) return;
  intake.setStatus("TASK_STATE_FAILED", `the agent failed: ${withoutCredentials(error.message, connection.options)}`);
}

/** Some cards promise streaming that is not there. The message was refused, so it may be sent the other way. */
const refusesStreams = (error: unknown): boolean =>
  ["UNSUPPORTED_OPERATION", "METHOD_NOT_FOUND"].includes((error as A2AError).reason);

/** A first message's failure ends the task. After a follow-up's, the agent's task is still there to be asked about. */
function fail(relay: RelaySession, { outcome, retryAfter: _, ...error }: Failure): void {
  const { recorder, intake } = relay;
  const prefix = { unknown: OUTCOME_UNKNOWN, "not sent": "the message was not delivered: ", refused: "" };
  const message = prefix[outcome] + error.message;
  const { turn_digest } = recorder.row;
  const problem = !relay.isInterrupted && healthProblemOf({ outcome, ...error });
  if (problem) relay.noteHealth(problem);
  const answer = writeExact({ error: { ...error, message } } satisfies Answer);
  recorder.dispatch({ type: "dropped" });
  recorder.learn({ answer });
  intake.inDoubt = outcome === "unknown";
  // What did not run may be tried again under the same message id.
  if (outcome !== "unknown") recorder.also((batch) => forgetRequest(batch, intake.ids.taskId, turn_digest));
  if (error.rule === "version_mismatch")
    void reportProblem(relay.context, relay.delegation.to, error.message).catch(() => {});
  if (outcome === "not sent") relay.journal("not_sent", message);
  if (intake.remoteId === null)
    intake.setStatus(outcome === "refused" ? "TASK_STATE_REJECTED" : "TASK_STATE_FAILED", message);
  else if (outcome === "unknown") relay.journal("gap", message);
}

/** An agent that answers so has not heard the request, so it has not refused it either. */
const UNHEARD: Reason[] = ["UNAVAILABLE", "RATE_LIMITED", "UNAUTHENTICATED"];

/**
 * @limit Gateway: When an agent ends its stream and leaves its task at work, a send returns that task after
 * {LEFT_OPEN_MS} with no news.
 */
const LEFT_OPEN_MS = 3_000;
/** @limit Gateway: An agent that does not know a task is asked {LOOKUPS} times, in case another replica has it. */
const LOOKUPS = 20;
const LOOKUP_PAUSE_MS = 25;

/** Another hub or a library agent, whose stored task is always the whole truth. */
const isLegate = ({ upstream: { agent, card } }: Connection): boolean =>
  agent.peer !== undefined || extensionOf(card) !== undefined;

/** A library agent takes back a question that it passed up, once that is answered below, and so may another hub. So they are heard while they wait. */
const mayTakeBack = isLegate;

const hasSettled = ({ intake }: RelaySession, connection: Connection): boolean =>
  (mayTakeBack(connection) ? isTerminal : endsSendStream)(intake.state);

/** Follows the agent's task by subscription or by polling, until it ends or asks for input. */
async function track(relay: RelaySession): Promise<void> {
  const { intake, recorder } = relay;
  let failingSince: number | undefined;
  let newsAt = Date.now();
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
      if (await (toCancel ? tellToCancel(relay, connection) : observe(relay, connection, onHeard)))
        [quiet, newsAt] = [0, Date.now()];
      onHeard();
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

function giveUp({ intake, recorder }: RelaySession, why: string): void {
  intake.setStatus("TASK_STATE_UNSPECIFIED", `the task's outcome is unknown: ${why}`);
  recorder.dispatch({ type: "ended" });
}

async function callAboutTask(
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

/** Learns how the task stands, and stays subscribed if it can. Returns whether anything was new. */
async function observe(relay: RelaySession, connection: Connection, onHeard: () => void): Promise<boolean> {
  const { intake } = relay;
  const { upstream, options } = connection;
  let news = false;
  if (streams(upstream) && relay.endedAt === undefined) {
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
    if (!(error instanceof A2AError) || error instanceof AnswerTooLarge || UNHEARD.includes(error.reason)) throw error;
    // The usual reason is that the task has just ended by itself.
    task = await callAboutTask(relay, connection, "GetTask").catch(() => undefined);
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
