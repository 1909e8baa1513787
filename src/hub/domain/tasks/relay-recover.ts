import { type A2AError, isRefusal } from "../../../a2a/errors.ts";
import { backoffMs } from "../../../net/backoff.ts";
import { isCutOff, isNotKept } from "../../../net/tunnel/dispatcher.ts";
import type { Agent } from "../directory/principal.ts";
import { foldOf } from "./events.ts";
import { replyKey } from "./kept-replies.ts";
import { Fenced } from "./record.ts";
import { attempt, keepingFor } from "./relay-attempt.ts";
import { findTask } from "./relay-search.ts";
import { type Connection, LAST_ANSWER_MS, RETRIES, type RelaySession } from "./relay-session.ts";
import { callAboutTask, diesWithCall, isLegate, streams } from "./relay-track.ts";
import type { Outgoing } from "./tasks.ts";
import type { Failure } from "./upstream.ts";

/** How a relay finds out what became of a message that may have arrived, without sending it again. */

const STOPPED: Failure = {
  outcome: "unknown",
  reason: "INTERNAL",
  message: "the hub stopped while it was sending the message",
};

/**
 * Takes the answer that a connected agent's connector has kept, once that is back. Returns a failure if there was no
 * first answer: the one that the answer holds, or else `cutOff`.
 */
export async function collect(
  relay: RelaySession,
  agent: Agent,
  outgoing: Outgoing,
  cutOff: Failure,
): Promise<Failure | undefined> {
  const { patience, absence } = relay.context.config.gateway;
  const isStream = await relay.connect().then(
    ({ upstream }) => streams(upstream, outgoing.streamed),
    () => false,
  );
  // A stream's first event is due at once, but a blocking send has the whole task behind it.
  const withinMs = isStream ? patience : absence;
  let until = performance.now() + withinMs;
  const { replicas } = relay.context;
  const key = replyKey(relay.recorder.row);
  const { replica } = relay.recorder.row;
  const isKeptHere = (): boolean => replica !== null && !!replicas.keeperOf(agent, replica, key);
  for (let tries = 0; !relay.stopped && (isKeptHere() || !(await relay.handOver(agent))); tries++) {
    const keeping = keepingFor(relay, true);
    const failure = await attempt(relay, outgoing, keeping);
    if (!failure) return undefined;
    if (isCutOff(keeping)) until = performance.now() + withinMs;
    // The connector that had this name before may be on its way back with the reply.
    else if (isNotKept(keeping)) until = Math.min(until, performance.now() + LAST_ANSWER_MS);
    // With no reply, "not sent" is said of the request to collect, and proves nothing about the message.
    else if (keeping.hasReply || failure.outcome !== "not sent") return keeping.failure ? cutOff : failure;
    if (performance.now() >= until || Date.now() - (relay.endedAt ?? Infinity) >= LAST_ANSWER_MS) break;
    await relay.pause(backoffMs(RETRIES, tries));
  }
  if (replica !== null && !relay.stopped) replicas.release(agent.id, replica, key);
  if (isStream && relay.intake.remoteId !== null) relay.noteStreamCut();
  return cutOff;
}

/** Takes over a message that a relay before this one was sending. Returns a failure unless the agent's answer or task is found. */
export async function recover(
  relay: RelaySession,
  agent: Agent,
  outgoing: Outgoing | null,
): Promise<Failure | undefined> {
  const began = performance.now();
  const failure = agent.connect && outgoing ? await collect(relay, agent, outgoing, STOPPED) : STOPPED;
  return failure === STOPPED && (await lookAtAgent(relay, agent, outgoing, began)) ? undefined : failure;
}

/** Returns whether the agent has a task that holds the turn's message, which the relay has then taken. */
async function lookAtAgent(
  relay: RelaySession,
  agent: Agent,
  outgoing: Outgoing | null,
  began: number,
): Promise<boolean> {
  const { context, recorder, intake } = relay;
  const { patience, silence } = context.config.gateway;
  const stored = await foldOf(context.store, intake.ids.taskId, recorder.row.last_event);
  const sent = stored.view({ artifacts: false }).history?.findLast(({ role }) => role === "ROLE_USER");
  const followUp = intake.remoteId !== null;
  let heardAt: number | undefined;
  for (let looks = 0; sent && !relay.stopped; looks++) {
    let until = began + relay.deliveryTimeout(agent);
    let connection: Connection | undefined;
    try {
      if (await relay.handOver(agent)) break;
      connection = await relay.connect();
      const task = await (followUp ? callAboutTask(relay, connection, "GetTask") : findTask(relay, connection, sent));
      const streamed = streams(connection.upstream, true) && !isLegate(connection);
      if (streamed) relay.noteStreamCut();
      const arrived = !followUp || task?.history?.some(({ messageId }) => messageId === sent.messageId);
      // Until an agent has acted on a follow-up, its task shows the question that has been answered.
      const { state, message } = task?.status ?? {};
      const stale =
        followUp && state === "TASK_STATE_INPUT_REQUIRED" && (!message || stored.remembers(message.messageId));
      const mayBeDead = diesWithCall(connection.upstream, outgoing ?? {}, followUp);
      if (task && !stale) {
        if (!arrived) break;
        relay.journal("gap", "the hub stopped while it was sending the message, and has found the agent's task");
        relay.pinTo(connection.replica);
        relay.mayBeDead = mayBeDead;
        intake.delivered({ task }, streamed ? { streamed } : {});
        await intake.take({ task });
        return true;
      }
      // The agent may have yet to store its task, or another of its replicas may have it.
      heardAt ??= performance.now();
      until = heardAt + (stale && arrived && !mayBeDead ? silence : patience);
    } catch (error) {
      if (error instanceof Fenced) throw error;
      if (isRefusal(error)) break;
      // New credentials may help. But the Go SDK says this too if it has no users to list tasks by.
      if ((error as A2AError).reason === "UNAUTHENTICATED") {
        connection?.upstream.forget();
        heardAt ??= performance.now();
        until = heardAt + patience;
      }
      relay.forgetUpstream();
    }
    if (performance.now() >= until || (followUp && relay.endedAt !== undefined)) break;
    await relay.pause(backoffMs(RETRIES, looks));
  }
  return false;
}
