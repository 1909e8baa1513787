import { readFileSync } from "node:fs";
import { gunzipSync } from "node:zlib";
import { describe, expect, test } from "vitest";
import { check, mayBeLate } from "../../chaos/check/index.ts";
import { emptyHistory } from "../../chaos/history.ts";

// The history.json of `npm run chaos -- --seed 2 --kills 4 --keep FOLDER`.
const saved = JSON.parse(gunzipSync(readFileSync(new URL("./history.json.gz", import.meta.url))).toString());
const recorded = JSON.stringify({ ...emptyHistory(), ...saved });

const isCompleted = (sent) => sent.told?.status.state === "TASK_STATE_COMPLETED" && !sent.direct;
const completed = ({ sent }, test = (_) => true) => sent.find((one) => isCompleted(one) && test(one));
const streamed = (history) => completed(history, ({ stream }) => stream?.length > 4).stream;
const pushed = (history) => completed(history, ({ pushed }) => pushed?.length > 3).pushed;
const swap = (list, at) => list.splice(at, 2, list[at + 1], list[at]);
const chunkIn = (events) => events.findIndex(({ event }) => event.artifactUpdate);

const linesOf = ({ journal }, type, about = "") =>
  journal.filter((line) => line.includes(`"type":"${type}"`) && line.includes(about));

function drop(history, type, about?) {
  const lines = linesOf(history, type, about);
  history.journal = history.journal.filter((line) => !lines.includes(line));
}

/** Writes one of its entries again, after all the others. */
function repeat(history, type, about) {
  const entry = { ...JSON.parse(linesOf(history, type, about)[0]), id: history.journal.length };
  history.journal.splice(-1, 0, JSON.stringify(entry));
}

/** Changes the entries of a type about one thing. */
function rewrite(history, type, about, from, to) {
  const lines = linesOf(history, type, about);
  history.journal = history.journal.map((line) => (lines.includes(line) ? line.replace(from, to) : line));
}

/** Does the same to a stream and to the hub's replay of it, so that the two still agree. */
function inBoth(history, change) {
  const { stream, replay } = completed(history, ({ stream }) => stream?.length > 4);
  for (const events of [stream, replay]) change(events);
}

const unknown = ({ sent }) =>
  sent.find(({ told }) => told?.status.state === "TASK_STATE_UNSPECIFIED" && told.artifacts);
const direct = ({ sent }) => sent.find(({ direct, told }) => direct && told?.status.state === "TASK_STATE_COMPLETED");
const denied = ({ decisions }) => decisions.find(({ decision }) => decision === "deny").approval;
const raced = ({ grants, revocations }) => revocations.find(({ delegation }) => delegation === grants[0].root);

const PLANTED = {
  kept: [
    [
      "a task is not in the journal",
      (h) => ["task.requested", "task.started"].map((type) => drop(h, type, completed(h).tasks[0])),
      /acknowledged task .* not in/,
    ],
    ["a task is unknown to the hub", (h) => delete completed(h).final, /no longer knows/],
    ["a result has changed", (h) => completed(h).final.artifacts.pop(), /has changed since/],
    ["an end is lost", (h) => drop(h, "task.ended", completed(h).tasks[0]), /the journal does not say/],
    [
      "a handoff is lost",
      (h) => drop(h, "delegation.opened", h.sent.find((s) => s.direct).direct),
      /acknowledged delegation/,
    ],
    ["an answer is lost", (h) => drop(h, "task.continued"), /acknowledged answer/],
    ["a decision is lost", (h) => drop(h, "approval.decided"), /acknowledged decision/],
    ["a note has moved", (h) => h.notes[0].entry++, /acknowledged note/],
    ["a revocation is lost", (h) => drop(h, "delegation.ended", raced(h).delegation), /acknowledged revocation/],
    ["a token is not on record", (h) => drop(h, "token.issued", raced(h).delegation), /tokens that were issued/],
    ["a message arrives twice", (h) => h.received.push(h.received[0]), /reached an agent 2 times/],
    ["a retry opens a second task", (h) => repeat(h, "task.started", completed(h).tasks[0]), /opened 2 tasks/],
    ["a task completes unsent", (h) => h.received.splice(0), /no agent received it/],
    ["an agent gets what is not on record", (h) => drop(h, "task.started"), /no task that was sent/],
    ["a gate is passed unapproved", (h) => drop(h, "approval.settled"), /with no approval/],
    [
      "a start is recorded at the gate",
      (h) => rewrite(h, "task.requested", "", "task.requested", "task.started"),
      /started before it was approved/,
    ],
    ["a gate is passed early", (h) => Object.assign(completed(h), { receivedUndecided: true }), /before its approval/],
    [
      "a denial is overturned",
      (h) => rewrite(h, "approval.settled", denied(h), '"denied"', '"approved"'),
      /stands as approved/,
    ],
    ["an answer is taken twice", (h) => repeat(h, "task.continued", h.answers[0].task), /in the journal 2 times/],
    [
      "an answer never arrives",
      (h) => Object.assign(h, { received: h.received.filter((id) => !id.includes("answer")) }),
      /received the answer/,
    ],
    ["a task of unknown outcome loses its chunks", (h) => delete unknown(h).final.artifacts, /chunks .* are gone/],
    ["an unknown outcome is taken back", (h) => delete unknown(h).final.status.message, /has changed since/],
    [
      "a direct task's outcome is another",
      (h) => rewrite(h, "task.ended", direct(h).told.id, '"completed"', '"failed"'),
      /the journal has it as failed/,
    ],
  ],
  ended: [
    ["a task never ends", (h) => drop(h, "task.ended", completed(h).tasks[0]), /has not ended/],
    [
      "a direct task never ends",
      (h) => drop(h, "task.ended", h.sent.find((s) => s.direct && s.told).direct),
      /has not ended/,
    ],
    ["a denied task never ends", (h) => drop(h, "task.not_sent"), /has not ended/],
    [
      "a denied task has an end",
      (h) => rewrite(h, "task.not_sent", "", "task.not_sent", "task.ended"),
      /never started/,
    ],
    ["a task ends twice", (h) => repeat(h, "task.ended", completed(h).tasks[0]), /ended 2 times/],
    ["authority outlives its task", (h) => drop(h, "delegation.ended"), /its delegation has not/],
    ["a message gets no answer", (h) => completed(h).tasks.pop(), /never answered/],
    [
      "a task waits for no question",
      (h) => Object.assign(completed(h).final.status, { state: "TASK_STATE_INPUT_REQUIRED" }),
      /for no reason/,
    ],
    [
      "a task is unknown, in silence",
      (h) => Object.assign(completed(h).final, { status: { state: "TASK_STATE_UNSPECIFIED" } }),
      /does not say why/,
    ],
  ],
  revoked: [
    [
      "a client gets a token afterwards",
      (h) => Object.assign(h.grants[0], { askedAt: raced(h).acknowledgedAt + 1 }),
      /and was issued/,
    ],
    ["the journal has a token afterwards", (h) => repeat(h, "token.issued", raced(h).delegation), /token.issued under/],
    [
      "the journal has a child afterwards",
      (h) => repeat(h, "delegation.opened", '"parent":"'),
      /delegation.opened under/,
    ],
    ["a child lives on", (h) => drop(h, "delegation.ended", "an ancestor ended"), /has outlived/],
  ],
  ordered: [
    ["a subscriber misses an event", (h) => streamed(h).pop(), /its subscriber saw/],
    ["a subscriber sees one twice", (h) => streamed(h).push(streamed(h).at(-1)), /its subscriber saw/],
    ["a subscriber sees two swapped", (h) => swap(streamed(h), 2), /its subscriber saw/],
    ["a stream begins midway", (h) => streamed(h).shift(), /did not begin with the task/],
    [
      "a subscriber's chunk is wrong",
      (h) => streamed(h)[chunkIn(streamed(h))].event.artifactUpdate.artifact.parts.push({ text: "0" }),
      /its stream has the chunks/,
    ],
    ["a stream and its replay both stop short", (h) => inBoth(h, (events) => events.pop()), /stream does not add up/],
    [
      "a stream and its replay both repeat one",
      (h) => inBoth(h, (events) => events.push(events.at(-1))),
      /do not rise/,
    ],
    [
      "a webhook's task has a short replay",
      (h) => completed(h, (s) => s.pushed).replay.pop(),
      /replay does not add up/,
    ],
    [
      "the hub stores a chunk twice",
      (h) => completed(h).final.artifacts[0].parts.unshift({ text: "0" }),
      /the task has the chunks/,
    ],
    ["the hub loses the last chunk", (h) => completed(h).final.artifacts[0].parts.pop(), /the task has the chunks/],
    [
      "a webhook misses an event",
      (h) => pushed(h).splice(0, Infinity, ...pushed(h).filter(({ id }) => id > 1)),
      /its webhook got/,
    ],
    ["a webhook gets them out of order", (h) => pushed(h).reverse(), /its webhook got/],
    ["a room's feed skips an entry", (h) => h.feed.entries.splice(1, 1), /the room's feed/],
    ["a room's feed repeats one", (h) => h.feed.entries.push(h.feed.entries[0]), /the room's feed/],
    [
      "an entry is changed",
      (h) => h.journal.splice(3, 1, h.journal[3].replace('"source":"hub"', '"source":"reported"')),
      /does not verify/,
    ],
    ["the export is cut off", (h) => h.journal.pop(), /does not verify/],
    [
      "a checkpoint is forged",
      (h) => h.checkpoints.unshift(h.checkpoints[0].replace(/\.[^.]*$/, `.${"A".repeat(86)}`)),
      /does not verify/,
    ],
  ],
  sound: [["a hub ends unasked", (h) => h.surprises.push("hub-0 ended with 1"), /hub-0 ended/]],
};

test("a recorded history passes, and is left as it was", async () => {
  const history = JSON.parse(recorded);
  expect(await check(history)).toEqual([]);
  expect(JSON.stringify(history)).toBe(recorded);
});

test("a webhook may get an event again", async () => {
  const history = JSON.parse(recorded);
  pushed(history).push(pushed(history)[0]);
  expect(await check(history)).toEqual([]);
});

test("a missing push is waited for, and a log that does not verify is not", async () => {
  const history = JSON.parse(recorded);
  pushed(history).splice(0);
  history.journal.pop();
  expect((await check(history)).map((violation) => [violation.detail, mayBeLate(violation)])).toEqual([
    [expect.stringContaining("its webhook got"), true],
    [expect.stringContaining("does not verify"), false],
  ]);
});

describe.each(Object.entries(PLANTED))("%s fails when", (property, faults) => {
  test.each(faults)("%s", async (_, plant, words) => {
    const history = JSON.parse(recorded);
    plant(history);
    expect(await check(history)).toContainEqual({ property, detail: expect.stringMatching(words) });
  });
});

describe("budgeted", () => {
  // What the history of `--seed 3 --database postgres --nodes 2 --kills 10` has on its budgeted trees.
  const trees = gunzipSync(readFileSync(new URL("./budgets.json.gz", import.meta.url))).toString();
  async function violations(plant) {
    const history = { ...JSON.parse(recorded), ...JSON.parse(trees) };
    plant(history);
    return (await check(history)).filter(({ property }) => property === "budgeted");
  }
  const root = ({ budgeted, drained }) => budgeted.find(({ delegation }) => delegation === drained[0]);
  const child = ({ budgeted, drained }) => budgeted.find((hop) => hop.cents && !drained.includes(hop.delegation));
  const bought = (h) => h.purchases.find(({ delegation }) => delegation === h.drained[0]).delegation;

  test("holds for a recorded history", async () => expect(await violations(() => {})).toEqual([]));

  test.each([
    [
      "a tool runs a cent more than the limit",
      (h) => h.purchases.push({ delegation: h.drained[0], amount: 0.01 }),
      /ran under .*, whose limit/,
    ],
    [
      "a child overspends its own limit",
      (h) => h.purchases.push({ delegation: child(h).delegation, amount: (child(h).cents + 1) / 100 }),
      /ran under .*, whose limit/,
    ],
    ["a call is charged twice", (h) => repeat(h, "call.started", bought(h)), /was once charged/],
    [
      "a call that ran is refunded",
      (h) => rewrite(h, "call.ended", bought(h), '"outcome"', '"refund":{"usd":"1"},"outcome"'),
      /and only \d+ were charged/,
    ],
    ["a counter loses a cent", (h) => Object.assign(root(h), { spent: root(h).spent - 0.01 }), /^the counter/],
    ["a counter is gone", (h) => delete child(h).spent, /^the counter/],
    ["a cent is left and refused", (h) => root(h).cents++, /was refused a cent/],
  ])("fails when %s", async (_, plant, words) => {
    const found = (await violations(plant)).find(({ detail }) => words.test(detail));
    expect(found).toBeDefined();
    expect(mayBeLate(found)).toBe(found.detail.startsWith("the counter"));
  });
});
