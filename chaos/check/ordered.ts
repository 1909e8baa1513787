import { isDeepStrictEqual } from "node:util";
import { Fold } from "../../src/a2a/fold.ts";
import type { Task } from "../../src/a2a/model.ts";
import { chunksOf, type History, type Seen, type Sent } from "../history.ts";
import type { Journal } from "./journal.ts";

/** Subscribers saw each event once and in order. */

const numbers = (events: { id: number }[]): string => events.map(({ id }) => id).join(" ");

/** The agents count from 0, so this needs no word of the hub's. */
function* miscounted({ message, chunks }: Sent, who: string, task: Task | undefined): Generator<string> {
  const counted = chunksOf(task);
  const short = task?.status.state === "TASK_STATE_COMPLETED" && counted.length !== chunks;
  if (short || counted.some((text, index) => text !== String(index)))
    yield `${message}: ${who} has the chunks ${counted.join(" ")}, of ${chunks}`;
}

/** Holds events to the task itself, since the hub's replay could be as wrong as what it first sent. */
function* addUp(sent: Sent, whose: string, events: Seen[]): Generator<string> {
  const [first, ...rest] = structuredClone(events);
  if (!first?.event.task) return yield `${sent.message}: ${whose} did not begin with the task`;
  if (rest.some(({ id }, at) => id <= (events[at] as Seen).id))
    yield `${sent.message}: ${whose} has the events ${numbers(events)}, which do not rise`;
  const fold = new Fold(first.event.task);
  for (const { event } of rest) fold.apply(event);
  const sum = fold.view();
  yield* miscounted(sent, whose, sum);
  if (sent.final && !isDeepStrictEqual([sum.status, sum.artifacts], [sent.final.status, sent.final.artifacts]))
    yield `${sent.message}: ${whose} does not add up to the task`;
}

function* streamed(sent: Sent, stream: Seen[]): Generator<string> {
  yield* addUp(sent, "its stream", stream);
  const [first, ...rest] = stream;
  const expected = (sent.replay ?? []).filter(({ id }) => id > (first?.id ?? 0));
  if (!isDeepStrictEqual(rest, expected))
    yield `${sent.message}: its subscriber saw the events ${numbers(rest)}, which are not the stored ${numbers(expected)}`;
}

/** Push is at least once, so a repeat is allowed, if it is the same event. */
function* pushed({ message, tasks, replay = [] }: Sent, arrivals: Seen[]): Generator<string> {
  const own = arrivals.filter(
    ({ event }) => (event.task?.id ?? (event.statusUpdate ?? event.artifactUpdate)?.taskId) === tasks[0],
  );
  const firsts = own.filter((seen, index) => own.findIndex((other) => isDeepStrictEqual(other, seen)) === index);
  if (!isDeepStrictEqual(firsts, replay))
    yield `${message}: its webhook got the events ${numbers(own)}, which are not the stored ${numbers(replay)}`;
}

export function* ordered({ sent: all, feed }: History, journal: Journal): Generator<string> {
  for (const sent of all) {
    yield* miscounted(sent, "the task", sent.final ?? sent.told);
    if (sent.replay) yield* addUp(sent, "its replay", sent.replay);
    if (sent.stream) yield* streamed(sent, sent.stream);
    if (sent.pushed) yield* pushed(sent, sent.pushed);
  }
  const stored = journal.entries.filter(({ room }) => room === feed.room).map(({ id, type }) => ({ id, type }));
  for (let at = 0; at < Math.max(stored.length, feed.entries.length); at++) {
    if (isDeepStrictEqual(stored[at], feed.entries[at])) continue;
    const [seen, due] = [feed.entries[at], stored[at]].map((entry) => (entry ? `entry ${entry.id}` : "nothing"));
    return yield `the room's feed gave ${seen} where the journal has ${due}`;
  }
}
