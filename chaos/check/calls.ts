import type { History } from "../history.ts";
import type { Journal, Line } from "./journal.ts";

const keyOf = ({ content }: Line): unknown => (content?.input as { key?: string } | undefined)?.key;

/** Each payment was on record before it was made, was made once for each entry, and is recorded as it was answered. */
export function* callsKept({ paid, payments }: History, journal: Journal): Generator<string> {
  const outcomeOf = ({ data }: Line): unknown =>
    (journal.of("call.resolved", data.call)[0] ?? journal.of("call.ended", data.call)[0])?.data.outcome;
  const mayHaveRun = journal.of("call.started").filter((call) => outcomeOf(call) !== "not_sent");
  for (const key of new Set([...paid, ...payments])) {
    const calls = mayHaveRun.filter((call) => keyOf(call) === key);
    const succeeded = calls.filter((call) => outcomeOf(call) === "succeeded").length;
    const [made, answered] = [payments, paid].map((keys) => keys.filter((other) => other === key).length) as [
      number,
      number,
    ];
    if (made > calls.length)
      yield `${key} was paid ${made} times, and the journal has ${calls.length} calls that may have run`;
    if (answered > succeeded)
      yield `${key} was answered as paid ${answered} times, and the journal has ${succeeded} successes`;
    if (key.endsWith(" large") && made > 1) yield `${key} was approved once, and paid ${made} times`;
  }
  for (const call of mayHaveRun)
    if (outcomeOf(call) === "succeeded" && !payments.includes(keyOf(call) as string))
      yield `entry ${call.id} is of a call that succeeded, and never reached its resource`;
}

export function* callsEnded(journal: Journal): Generator<string> {
  for (const { id, data } of journal.of("call.started")) {
    const { length } = journal.of("call.ended", data.call);
    if (length !== 1) yield `the call of entry ${id} has ${length} outcomes`;
  }
}
