import fc from "fast-check";
import { afterEach, expect, test, vi } from "vitest";
import { Call, CallError } from "../../net/tunnel/call.ts";
import { KEPT_LIMITS } from "../../net/tunnel/frames.ts";
import { KEPT_MS, KeptReplies } from "./kept-replies.ts";

afterEach(() => void vi.useRealTimers());

const request = { method: "POST", path: "/", headers: {} };
const NOT_KEPT = { kind: "reset", reason: "the connector has not kept the reply" };

/** A call of the hub's, which gives credit for whatever it gets. */
function open(kept, fields, isWhole = true) {
  const frames = [];
  const call = new Call(
    1,
    "callee",
    (frame) => frames.push(frame),
    () => {},
  );
  const [reply, failures] = [kept.take({ ...request, ...fields }, call), []];
  if (reply) reply.listener = { data: () => true, end() {}, fail: (error) => failures.push(error) };
  if (isWhole) call.hear({ kind: "end", call: 1, bytes: Buffer.alloc(0) });
  let credited = 0;
  function body() {
    for (; credited < frames.length; credited++)
      if (frames[credited].bytes?.length) call.hear({ kind: "credit", amount: frames[credited].bytes.length });
    return Buffer.concat(frames.flatMap(({ bytes }) => bytes ?? []));
  }
  return { reply, frames, failures, body, cut: () => call.fail(new CallError("lost", true)) };
}

test("the last call gets the whole reply once, wherever the calls before it were cut", () => {
  const steps = fc.array(fc.oneof(fc.nat(200_000), fc.constantFrom("cut", "collect")), { maxLength: 10 });
  fc.assert(
    fc.property(steps, fc.boolean(), (script, collectsLate) => {
      const kept = new KeptReplies();
      const first = open(kept, { keep: "k" });
      let [last, written] = [first, []];
      first.reply.reply(200, {});
      for (const [at, step] of script.entries()) {
        if (step === "cut") last.cut();
        else if (step === "collect") last = open(kept, { collect: "k" });
        else first.reply.write(written[written.push(Buffer.alloc(step, at)) - 1]);
      }
      if (collectsLate) first.reply.end();
      last = open(kept, { collect: "k" });
      if (!collectsLate) first.reply.end();
      expect(last.body().equals(Buffer.concat(written))).toBe(true);
      expect([last.frames[0].status, last.frames.at(-1).kind, first.failures]).toEqual([200, "end", []]);
    }),
    { numRuns: 60 },
  );
});

test.each([
  ["is released", (kept) => kept.release("k")],
  ["is not collected in time", () => vi.advanceTimersByTime(KEPT_MS)],
  ["is too large to keep", (_, reply) => reply.write({ length: KEPT_LIMITS.bytes + 1 })],
])("the call to the agent ends when a reply that nobody listens to %s", (_, then) => {
  vi.useFakeTimers();
  const kept = new KeptReplies();
  const { reply, failures, cut } = open(kept, { keep: "k" });
  cut();
  expect(failures).toEqual([]);
  then(kept, reply);
  expect([failures.length, open(kept, { collect: "k" }).frames]).toMatchObject([1, [NOT_KEPT]]);
});

test("a reply that is listened to does not expire, and is due until it ends", () => {
  vi.useFakeTimers();
  const kept = new KeptReplies();
  const { reply, failures, cut } = open(kept, { keep: "k" });
  cut();
  const due = [kept.areDue];
  open(kept, { collect: "k" });
  vi.advanceTimersByTime(2 * KEPT_MS);
  due.push(kept.areDue);
  reply.end();
  expect([...due, kept.areDue, failures]).toEqual([false, true, false, []]);
});

test("nothing is kept of a request that did not arrive whole, or of a call that the agent broke off", () => {
  const kept = new KeptReplies();
  open(kept, { keep: "half" }, false).cut();
  open(kept, { keep: "broken" }).reply.reset("the agent hung up");
  for (const collect of ["half", "broken"]) expect(open(kept, { collect }).frames).toMatchObject([NOT_KEPT]);
});

test("a reply takes the place of an earlier one under its key", () => {
  const kept = new KeptReplies();
  for (const status of [429, 200]) open(kept, { keep: "k" }).reply.reply(status, {});
  expect(open(kept, { collect: "k" }).frames).toMatchObject([{ status: 200 }]);
});

test("past the limits a reply is only passed on, until others are released", () => {
  const kept = new KeptReplies();
  for (let at = 1; at < KEPT_LIMITS.replies; at++) open(kept, { keep: String(at) });
  const large = open(kept, { keep: "large" });
  large.cut();
  large.reply.write({ length: KEPT_LIMITS.bytes });
  function isKept(keep) {
    const { reply, body } = open(kept, { keep });
    reply.end(Buffer.from("a"));
    expect(String(body())).toBe("a");
    return open(kept, { collect: keep }).frames[0].kind !== "reset";
  }
  expect(isKept("one too many")).toBe(false);
  kept.release("1");
  expect(isKept("a byte too many")).toBe(false);
  kept.release("large");
  expect(isKept("fits")).toBe(true);
});
