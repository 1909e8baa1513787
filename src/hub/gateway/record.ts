import { FROM_KEY, SCHEMA_KEY, TO_KEY } from "../../a2a/extension.ts";
import type { Fold } from "../../a2a/fold.ts";
import { isTerminal, type Message, type StreamEvent, stateName, textOf } from "../../a2a/model.ts";
import { ID_PATTERN, isForeign } from "../../authority/ids.ts";
import { isObject } from "../../net/json.ts";
import { type Delegation, findDelegation, under } from "../delegation/delegations.ts";
import { endDelegation } from "../delegation/end.ts";
import { append, excerpt } from "../journal/append.ts";
import { askQuestion, withdrawQuestion } from "../rooms/questions.ts";
import type { Batch } from "../store/index.ts";
import { addEvents, foldOf } from "./events.ts";
import { saveTask, type TaskRow } from "./tasks.ts";

const MAX_TEXT = 16_384;

/** Any agent's input-required is a question in the room. One for someone who is not there waits until they are added. */
async function putQuestion(
  batch: Batch,
  delegation: Delegation,
  message: Message | undefined,
  text: string = "The agent needs more input.",
): Promise<void> {
  if ((await findDelegation(batch, delegation.id))?.status !== "active") return;
  const { [SCHEMA_KEY]: schema, [TO_KEY]: to } = message?.metadata ?? {};
  // A name from another hub is nobody here.
  const person = typeof to === "string" && ID_PATTERN.test(to) && !isForeign(delegation.to) ? to : undefined;
  await askQuestion(batch, under(delegation), "hub", {
    text,
    schema: isObject(schema) ? excerpt(schema) : undefined,
    to: person,
  });
}

/** That a task is at work goes without saying, unless it was waiting. A gate below is told by the hub and by the agent alike. */
async function isNews(
  batch: Batch,
  before: TaskRow,
  state: TaskRow["state"],
  text: string | undefined,
): Promise<boolean> {
  const waited = before.state === "TASK_STATE_AUTH_REQUIRED";
  if (text === undefined) return state !== before.state && (waited || state !== "TASK_STATE_WORKING");
  if (!waited || state !== before.state) return true;
  return textOf((await foldOf(batch, before.id, before.last_event)).status.message) !== text;
}

/**
 * Moves a task on: its events, its row, its journal entries and, when it is over, the end of its delegation, all in
 * one transaction. `row` is the stored one with any changes to its relay.
 */
export async function advance(
  batch: Batch,
  delegation: Delegation,
  row: TaskRow,
  events: StreamEvent[],
  known?: Fold,
): Promise<TaskRow> {
  const next = await addEvents(batch, row, events);
  const over = isTerminal(next.state) || next.relay === "done";
  const status = events.findLast((event) => event.statusUpdate)?.statusUpdate?.status;
  const text = textOf(status?.message).slice(0, MAX_TEXT) || undefined;
  const byHub = status?.message?.metadata?.[FROM_KEY] === "hub";
  const entry = {
    actor: byHub ? undefined : delegation.to,
    ...under(delegation),
    data: { task: row.id, state: stateName(next.state) },
  };

  if (over) {
    const { artifacts = [] } = (known ?? (await foldOf(batch, row.id, next.last_event))).view({ historyLength: 0 });
    const names = artifacts.slice(0, 100).map(({ artifactId, name }) => ({ artifactId, name, parts: [] }));
    await append(batch, { type: "task.ended", ...entry, content: { text, artifacts: excerpt(artifacts) ?? names } });
    await endDelegation(batch, delegation, {
      status: "closed",
      outcome: stateName(next.state),
      cause: `its task is ${stateName(next.state)}`,
    });
    return saveTask(batch, { ...next, relay: "done", open: null, node: null, outgoing: null });
  }
  if (status?.state === "TASK_STATE_INPUT_REQUIRED") {
    await putQuestion(batch, delegation, status.message, text);
    return saveTask(batch, next);
  }
  if (status && row.state === "TASK_STATE_INPUT_REQUIRED") await withdrawQuestion(batch, delegation.id, { aside: 0 });
  if (status && (await isNews(batch, row, next.state, text)))
    await append(batch, { type: "task.progress", ...entry, content: text ? { text } : null });
  return saveTask(batch, next);
}
