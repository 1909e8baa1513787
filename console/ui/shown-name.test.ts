import fc from "fast-check";
import { expect, test } from "vitest";
import { shownName } from "./shown-name.ts";

test.each([
  ["Grace Hopper", "Grace Hopper"],
  ["José O'Neil-Ng", "José O'Neil-Ng"],
  ["李 小龍", "李 小龍"],
  ["Grace (grace@corp)", "Grace grace at corp"],
  ["Grace （lead）", "Grace lead"],
  [`lead${" \u3164\u2800".repeat(30)}x`, "lead x"],
  ["lead\u202e", "lead‹U+202E›"],
  ["a".repeat(128), `${"a".repeat(31)}…`],
])("%j is shown as %j", (name, shown) => expect(shownName(name)).toBe(shown));

test("no name brings a handle's marks, a control character or a great length to the screen", () => {
  const unit = fc.oneof(fc.string({ unit: "binary", maxLength: 1 }), fc.constantFrom(..."()（）⁽＠@\u202e\u0007 "));
  const property = fc.property(fc.string({ unit, maxLength: 128, size: "max" }), (name) => {
    expect(shownName(name)).not.toMatch(/[()（）@＠\p{Bidi_Control}]|[^\P{Cc}\t\n]/u);
    expect([...shownName(name)].length).toBeLessThanOrEqual(32);
  });
  fc.assert(property, { seed: 23 });
});
