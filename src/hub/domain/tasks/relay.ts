import { deliver } from "./relay-deliver.ts";
import type { RelaySession } from "./relay-session.ts";
import { isUndelivered } from "./relay-state.ts";
import { callAboutTask, track } from "./relay-track.ts";
import { answerOf } from "./tasks.ts";

/** The relay: takes a gateway task's message to its agent, and follows the agent's task. relay-state.ts has its states. */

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
