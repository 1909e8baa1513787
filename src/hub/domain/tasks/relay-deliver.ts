import { setTimeout as sleep } from "node:timers/promises";
import { A2AError } from "../../../a2a/errors.ts";
import {
  isSettled,
  isTerminal,
  type Message,
  type SendRequest,
  type StreamEvent,
  type Task,
} from "../../../a2a/model.ts";
import { StreamedTurn, sendToAgent } from "../../../a2a/remote.ts";
import { endsSendStream } from "../../../a2a/task-rules.ts";
import type { TurnEvent } from "../../../a2a/turn.ts";
import { parseExact, writeExact } from "../../../authority/exact-json.ts";
import { type Backoff, backoffMs } from "../../../net/backoff.ts";
import { findDelegation } from "../delegation/delegations.ts";
import { reportProblem } from "../directory/cards.ts";
import type { Agent } from "../directory/principal.ts";
import { announceRepeats } from "./attempts.ts";
import { filled, withPlaceholders } from "./contents.ts";
import { foldOf } from "./events.ts";
import { healthProblemOf } from "./health.ts";
import { Lingering } from "./linger.ts";
import { bytesApart } from "./parts.ts";
import { Fenced } from "./record.ts";
import { findTask } from "./relay-search.ts";
import type { Connection, RelaySession } from "./relay-session.ts";
import { callAboutTask, isLegate, streams, UNHEARD } from "./relay-track.ts";
import { forgetRequest } from "./retries.ts";
import { type Answer, OUTCOME_UNKNOWN, type Outgoing } from "./tasks.ts";
import { type Failure, failureOf, withoutCredentials } from "./upstream.ts";
import { whyWithdrawn } from "./withdrawn.ts";

/** How a relay sends a turn's message at most once, and finds out what became of one that was cut off. */

const RETRIES: Backoff = { firstMs: 100, maxMs: 2_000 };

const unknown = (message: string): Failure => ({ outcome: "unknown", reason: "INTERNAL", message });
const notSent = (message: string): Failure => ({ outcome: "not sent", reason: "UNAVAILABLE", message });

/** Sends the turn's message: `queued → sending → sent`. It goes twice only to an agent that is `idempotent`, or to a resumable task. */
export async function deliver(relay: RelaySession): Promise<void> {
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

/** The delegation has ended during a blocking send. Until the send is `over`, looks for the task to cancel, and hangs up once it has that. */
async function seekToCancel(relay: RelaySession, sent: Message, over: AbortSignal): Promise<Task | undefined> {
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
    if (connection?.upstream.unproven) relay.noteHealth(null);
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
      // Only a blocking send works with every agent: replicas may share no task store, and the 0.3 JavaScript SDK leaves
      // a polled task at work for ever after an exception. But it names its task too late for a cancel. So the hub blocks
      // if its caller does. A follow-up always blocks, since the task as it stands would still show the question.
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
      if (blocking) options.timeoutMs = relay.context.config.gateway.blockingTimeout;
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
