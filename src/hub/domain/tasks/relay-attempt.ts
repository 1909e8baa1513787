import { setTimeout as sleep } from "node:timers/promises";
import { A2AError, isRefusal, STALLED } from "../../../a2a/errors.ts";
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
import { backoffMs } from "../../../net/backoff.ts";
import type { NetworkError } from "../../../net/network-error.ts";
import { isCutOff, isNotKept, type Keeping } from "../../../net/tunnel/dispatcher.ts";
import { filled, withPlaceholders } from "./contents.ts";
import { foldOf } from "./events.ts";
import { replyKey } from "./kept-replies.ts";
import { Lingering } from "./linger.ts";
import { bytesApart } from "./parts.ts";
import { lacksStreams, markIfThrown } from "./probes.ts";
import { Fenced } from "./record.ts";
import { findTask } from "./relay-search.ts";
import { type Connection, RETRIES, type RelaySession } from "./relay-session.ts";
import { blocks, callAboutTask, diesWithCall, isLegate, streams } from "./relay-track.ts";
import type { Answer, Outgoing } from "./tasks.ts";
import { type Failure, failureOf, withoutCredentials } from "./upstream.ts";
import { whyWithdrawn } from "./withdrawn.ts";

/** One attempt at sending a turn's message, and the reading of its answer. */

export const keepingFor = ({ recorder: { row } }: RelaySession, collects: boolean): Keeping => ({
  key: replyKey(row),
  collects,
});

const notSent = (message: string): Failure => ({ outcome: "not sent", reason: "UNAVAILABLE", message });

/**
 * One attempt, which goes on for as long as the agent streams. Returns a failure if there was no first answer. If
 * `keeping` collects, nothing is sent: the answer is the one that the agent's connector has kept.
 */
export function attempt(relay: RelaySession, outgoing: Outgoing, keeping: Keeping): Promise<Failure | undefined> {
  return new Attempt(relay, outgoing, keeping).run();
}

class Attempt {
  readonly #relay: RelaySession;
  readonly #outgoing: Outgoing;
  readonly #keeping: Keeping;
  readonly #isFollowUp: boolean;
  readonly #answer: Answer = {};
  #isAnswered = false;
  #isPython = false;
  #hasArtifacts = false;
  /** Set if the agent's connector keeps the reply. */
  #release: (() => void) | undefined;

  constructor(relay: RelaySession, outgoing: Outgoing, keeping: Keeping) {
    this.#relay = relay;
    this.#outgoing = outgoing;
    this.#keeping = keeping;
    this.#isFollowUp = relay.intake.remoteId !== null;
  }

  async run(): Promise<Failure | undefined> {
    const relay = this.#relay;
    const { request: whole, streamed } = this.#outgoing;
    const { collects } = this.#keeping;
    // A request that only collects is never read, and its files must not lead to a question to the agent.
    const stored = collects ? { ...whole, message: { ...whole.message, parts: [] } } : whole;
    let connection: Connection | undefined;
    try {
      // 1. Connect, and store what a relay after this one would need to know.
      connection = await relay.connect();
      if (this.#prepare(connection)) await relay.recorder.flush();
      const isLarge = bytesApart(stored.message.parts) > 0;
      let request = isLarge ? await withContent(relay, connection, stored) : stored;
      // 2. That may have taken long, so see whether the message may still go.
      const why = !collects && (await this.#whyNotSend());
      if (why) return notSent(why);
      // 3. Send it, in a stream if the agent has those.
      relay.awaitFirstAnswer();
      if (streams(connection.upstream, streamed)) {
        await this.#stream(connection, request);
        if (!this.#isAnswered && collects) return notSent("the agent has no streams, and was not asked in another way");
        if (!this.#isAnswered && isLarge) request = await withContent(relay, connection, stored);
      }
      if (!this.#isAnswered) await this.#send(connection, request);
      return undefined;
    } catch (error) {
      if (error instanceof Fenced) throw error;
      if ((error as A2AError).reason === "UNAUTHENTICATED") connection?.upstream.forget();
      if (!this.#isAnswered && connection) await markIfThrown(error, connection);
      if (!this.#isAnswered) return this.#failureOf(error, connection);
      this.#noteBreak(error, connection);
      return undefined;
    } finally {
      relay.awaitingFirstAnswer = false;
      relay.inStream = false;
    }
  }

  async #whyNotSend(): Promise<string | undefined> {
    const relay = this.#relay;
    const { store, lease } = relay.context;
    const withdrawn = this.#isFollowUp && (await whyWithdrawn(store, relay.recorder.row, this.#outgoing));
    if (withdrawn) return withdrawn;
    if (relay.isInterrupted) return "the task was stopped";
    // After a pause another node may have failed the task. The next attempt begins with a write, which finds that out.
    return lease.isHeldSince(relay.sendingTerm) ? undefined : "this node's lease had run out";
  }

  /** Fills in the call's options. Returns whether it has pinned the task to a replica, which must be stored first. */
  #prepare(connection: Connection): boolean {
    const [relay, keeping] = [this.#relay, this.#keeping];
    const { extensions } = this.#outgoing;
    const { upstream, options, replica } = connection;
    const { agent } = upstream;
    const { replicas } = relay.context;
    options.extensions = extensions;
    options.whyNotSend = () => this.#whyNotSend();
    options.writerForm = this.#outgoing.clientForm;
    options.onActivated = (activated) => {
      this.#answer.activated = activated.filter((uri) => extensions.includes(uri));
    };
    if (this.#isFollowUp) options.earlierArtifacts = artifactIdsOf(relay);
    // An idempotent agent can be asked again, and a library agent names its task at once.
    const isKept = keeping.collects || (replica !== undefined && !agent.idempotent && !isLegate(connection));
    if (isKept) options.sendDispatcher = replicas.dispatcherTo(agent, replica, keeping);
    if (replica === undefined) return false;
    if (isKept) this.#release = () => replicas.release(agent.id, replica, keeping.key);
    // Only the replica that may have had a message has its reply, or can tell that it has come twice.
    const pins = !keeping.collects && (isKept || agent.idempotent);
    if (pins) relay.pinTo(replica);
    return pins;
  }

  /** Returns with no answer only if the agent turns out to have no streams. */
  async #stream(connection: Connection, request: SendRequest): Promise<void> {
    const relay = this.#relay;
    const { upstream, options } = connection;
    const isStock = !isLegate(connection);
    relay.inStream = isStock;
    if (isStock) this.#answer.streamed = true;
    // A caller who streams is never given the whole task, and may stay for long.
    if (this.#outgoing.streamed) relay.recorder.keepsFold = false;
    const turn = new Lingering(
      new StreamedTurn(upstream.endpoint, request, options),
      options.signal as AbortSignal,
      () => this.#isAnswered && !relay.stopped,
    );
    try {
      let ended: boolean;
      try {
        ended = await this.#takeAll(connection, turn);
      } finally {
        await turn.close();
      }
      if (!this.#isAnswered) throw new A2AError("INVALID_AGENT_RESPONSE", "the agent's stream ended without an event");
      if (ended && relay.intake.isAtWork && mayLeaveOpen(connection)) relay.leftOpen = this.#answer;
    } catch (error) {
      if (this.#isAnswered && isAgentsFailure(error) && isStock) await takeFailure(relay, connection, error);
      else if (this.#isAnswered) throw error;
      else if (!isAgentsFailure(error)) await this.#takeFound(connection, error);
      else if (!(await lacksStreams(error, connection))) throw error;
    }
  }

  async #send(connection: Connection, request: SendRequest): Promise<void> {
    const relay = this.#relay;
    const { upstream, options } = connection;
    const blocking = blocks(upstream, this.#outgoing, this.#isFollowUp);
    const configuration = Object.assign({}, request.configuration, { returnImmediately: !blocking });
    // Made only when needed: an abort builds an error and an event, which every task would pay for.
    let over: AbortController | undefined;
    let sought: Promise<Task | undefined> | undefined;
    this.#answer.streamed = undefined;
    if (blocking && !this.#isFollowUp)
      relay.onEndedUnanswered = () => {
        over = new AbortController();
        sought = seekToCancel(relay, this.#outgoing.request.message, over.signal);
      };
    if (blocking) options.timeoutMs = relay.context.config.gateway.blockingTimeout;
    const began = performance.now();
    try {
      try {
        const turn = sendToAgent(upstream.endpoint, Object.assign({}, request, { configuration }), false, options);
        await this.#takeAll(connection, turn);
      } finally {
        relay.onEndedUnanswered = undefined;
        over?.abort();
      }
    } catch (error) {
      return this.#takeFound(connection, error, await sought);
    }
    // An agent that takes no heed of `blocking` answers at once, before it has made anything, and is waited for. One that
    // answers late has given up its own wait, as the Java SDK does after 30 s, which does not end a caller's stream.
    const isLate = performance.now() - began >= relay.context.config.gateway.patience;
    const hasWorked = this.#hasArtifacts || (isLate && !this.#outgoing.streamed);
    if (blocking && hasWorked && relay.intake.state === "TASK_STATE_WORKING" && !isLegate(connection))
      relay.leftOpen = this.#answer;
  }

  /** Returns whether the agent ended its turn with the task still under way. */
  async #takeAll(connection: Connection, turn: AsyncIterable<TurnEvent>): Promise<boolean> {
    const relay = this.#relay;
    const { intake } = relay;
    for await (const { event, closing, gap, goesOn, fromPython } of turn) {
      this.#isPython ||= fromPython === true;
      this.#hasArtifacts ||= !!event.task?.artifacts?.length;
      if (fromPython === false && !this.#isPython && !this.#answer.resubscribes) this.#note({ resubscribes: true });
      if (goesOn && event.statusUpdate?.status.state === "TASK_STATE_AUTH_REQUIRED") this.#note({ goesOn: true });
      if (gap) relay.journal("gap", withoutCredentials(gap, connection.options));
      if (gap) relay.noteStreamCut();
      if (closing) intake.amendAnswer({ ...this.#answer, message: closing });
      await this.#take(connection, event);
      if (closing || endsSendStream(intake.state) || relay.isInterrupted) return false;
    }
    // A direct call would be over now. The task is still followed, since the credentials may come by another way.
    if (intake.asksForCredentials && this.#isAnswered && mayLeaveOpen(connection)) this.#note({ leftOpen: true });
    return true;
  }

  #take({ upstream, replica }: Connection, event: StreamEvent): Promise<unknown> {
    const relay = this.#relay;
    const { intake } = relay;
    if (this.#isAnswered) return intake.take(event);
    // A follow-up's stream may open with the task as it was before the message.
    const state = event.task?.id === intake.remoteId ? event.task.status.state : undefined;
    relay.pinTo(replica);
    relay.lostStream = false;
    if (upstream.unproven) relay.noteHealth(null);
    intake.delivered(event, this.#answer);
    this.#isAnswered = true;
    if (this.#release) relay.recorder.flush().then(this.#release, () => {});
    // The message is never sent again, and its stream may stay open for long.
    Object.assign(this.#outgoing.request.message, { parts: [], metadata: undefined });
    relay.awaitingFirstAnswer = false;
    return intake.take(event, state !== undefined && isSettled(state) && !isTerminal(state));
  }

  #note(facts: Answer): void {
    Object.assign(this.#answer, facts);
    if (this.#isAnswered) this.#relay.intake.amendAnswer(this.#answer);
  }

  /** Goes on with the agent's task, if the send of a first message has failed before it named one. */
  async #takeFound(connection: Connection, error: unknown, found?: Task): Promise<void> {
    const relay = this.#relay;
    const { message } = this.#outgoing.request;
    const { outcome } = failureOf(error, connection.upstream, connection.options);
    if (this.#isFollowUp || this.#isAnswered || relay.stopped || outcome !== "unknown") throw error;
    // After the agent's own error there is seldom a task, and the caller is waiting for that error.
    const search = async () => findTask(relay, await relay.connect(), message, isAgentsFailure(error) ? 1 : undefined);
    const task = found ?? (await search().catch(() => undefined));
    // The agent's own error says more than the task that it has left behind.
    if (!task || (isAgentsFailure(error) && isSettled(task.status.state))) throw error;
    if (this.#answer.streamed) relay.noteStreamCut();
    relay.mayBeDead = diesWithCall(connection.upstream, this.#outgoing, false);
    await this.#take(connection, { task });
  }

  /** The call has failed before the first answer. */
  #failureOf(error: unknown, connection: Connection | undefined): Failure {
    const [relay, keeping] = [this.#relay, this.#keeping];
    const failure = failureOf(error, connection?.upstream, connection?.options);
    if (isCutOff(keeping) || isNotKept(keeping) || keeping.failure?.maybeSent === false) return failure;
    // A relay that has stopped leaves the reply to the next.
    if (!relay.stopped) this.#release?.();
    // The agent's task is still followed, and may turn out to have had the message.
    if (this.#isFollowUp && this.#answer.streamed && failure.outcome === "unknown") relay.noteStreamCut();
    return failure;
  }

  /** The call has failed after the first answer, so the agent's task is followed from here. */
  #noteBreak(error: unknown, connection: Connection | undefined): void {
    const relay = this.#relay;
    if (!connection?.options.signal?.aborted) {
      relay.journal("gap", withoutCredentials((error as Error).message, connection?.options));
      const isStalledAtPeer = error instanceof A2AError && error.particulars.rule === STALLED;
      relay.mayBeDead = isStalledAtPeer || (this.#isPython && !(error as NetworkError).lostTunnel);
    }
    if (this.#answer.streamed) relay.noteStreamCut();
  }
}

/** A library agent never ends a turn with its task under way. Another hub does, if its own agent has. */
const mayLeaveOpen = (connection: Connection): boolean => !isLegate(connection) || !!connection.upstream.agent.peer;

/** Reads the ids of the artifacts that the task has now, if they are ever needed. */
function artifactIdsOf({ context, recorder: { row } }: RelaySession): () => Promise<string[]> {
  return async () => {
    const { artifacts = [] } = (await foldOf(context.store, row.id, row.last_event)).view({ historyLength: 0 });
    return artifacts.map(({ artifactId }) => artifactId);
  };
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
  isRefusal(error) && (error.reason !== "INVALID_AGENT_RESPONSE" || error.particulars.sent === true);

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
      if (isRefusal(error)) break;
    }
    await sleep(backoffMs(RETRIES, looks), undefined, { signal: over }).catch(() => {});
  }
  return undefined;
}
