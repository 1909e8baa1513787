import fc from "fast-check";
import { expect, test } from "vitest";
import { headersOf, readTrace } from "./trace-context.ts";

const [TRACE, SPAN] = ["4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"];
const passedOn = (parent, state?) => headersOf(readTrace(parent, state));

test("a trace context is passed on, in version 00 and with the flags that are defined", () => {
  const traceparent = `00-${TRACE}-${SPAN}-01`;
  expect(passedOn(traceparent, "a=1,b=2")).toEqual({ traceparent, tracestate: "a=1,b=2" });
  expect(passedOn(`01-${TRACE}-${SPAN}-f1-more`)).toEqual({ traceparent });
  expect(passedOn(traceparent, `a=${"x".repeat(200)},b=${"x".repeat(200)},c=${"x".repeat(200)}`)).toEqual({
    traceparent,
  });
});

test.each([
  `ff-${TRACE}-${SPAN}-01`,
  `00-${TRACE}-${SPAN}-01-more`,
  `00-${"0".repeat(32)}-${SPAN}-01`,
  `00-${TRACE}-${"0".repeat(16)}-01`,
  `00-${TRACE.toUpperCase()}-${SPAN}-01`,
  `00-${TRACE}-${SPAN}-01, 00-${TRACE}-${SPAN}-01`,
  undefined,
])("%s is no trace context", (header) => expect(readTrace(header)).toBeUndefined());

test("whatever comes as tracestate, only printable ASCII goes on", () => {
  fc.assert(
    fc.property(fc.string({ unit: "binary-ascii" }), (value) => {
      expect(passedOn(`00-${TRACE}-${SPAN}-01`, `a=${value}`).tracestate ?? "").toMatch(/^[ -~]*$/);
    }),
  );
});
