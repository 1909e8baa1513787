import { parseExact, writeExact } from "../../../authority/exact-json.ts";
import { backoffMs } from "../../../net/backoff.ts";
import { isCutOff } from "../../../net/tunnel/dispatcher.ts";
import { findDelegation } from "../delegation/delegations.ts";
import { reportProblem } from "../directory/cards.ts";
import { announceRepeats } from "./attempts.ts";
import { healthProblemOf } from "./health.ts";
import { attempt, keepingFor } from "./relay-attempt.ts";
import { collect, recover } from "./relay-recover.ts";
import { RETRIES, type RelaySession } from "./relay-session.ts";
import { forgetRequest } from "./retries.ts";
import { type Answer, OUTCOME_UNKNOWN, type Outgoing } from "./tasks.ts";
import { type Failure, isUnanswered } from "./upstream.ts";
import { whyWithdrawn } from "./withdrawn.ts";

/** How a relay sends a turn's message at most once. */

const unknown = (message: string): Failure => ({ outcome: "unknown", reason: "INTERNAL", message });

/** Sends the turn's message: `queued → sending → sent`. It goes twice only to an agent that is `idempotent`, or to a resumable task. */
export async function deliver(relay: RelaySession): Promise<void> {
  const { recorder } = relay;
  const outgoing: Outgoing | null = parseExact(recorder.row.outgoing ?? "null");
  const agent = await relay.agent();
  const mayRepeat = async (): Promise<boolean> => agent.idempotent || relay.isResumable();
  // Once an attempt may have arrived, no later one can show that the message did not run.
  let inDoubt = recorder.row.relay === "sending" && !relay.fresh;
  if (outgoing === null || (inDoubt && !(await mayRepeat()))) {
    const failure = await recover(relay, agent, outgoing);
    if (!failure || relay.stopped) return;
    if (outgoing === null || failure.outcome !== "not sent") return fail(relay, failure);
    // The reply that a connector has kept shows that the message did not run.
    inDoubt = false;
    recorder.dispatch({ type: "requeued" });
  }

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
    const keeping = keepingFor(relay, false);
    let failure = await attempt(relay, outgoing, keeping);
    if (failure && isCutOff(keeping)) failure = await collect(relay, agent, outgoing, failure);
    if (!failure) return;
    // The task stays `sending`, so the relay that takes over looks for it at the agent.
    if (relay.stopped && isUnanswered(failure)) return;
    inDoubt ||= failure.outcome === "unknown";
    const again = failure.outcome === "not sent" || (isUnanswered(failure) && (await mayRepeat()));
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
