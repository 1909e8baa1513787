import fc from "fast-check";
import { expect, test } from "vitest";
import { differences } from "./differences.ts";

test("two values have a difference exactly if they are not the same", () => {
  const { value } = fc.letrec((tie) => ({
    value: fc.oneof(
      { maxDepth: 2 },
      fc.constantFrom(1, "1", null),
      fc.array(fc.record({ id: fc.constantFrom("a", "b") }, { noNullPrototype: true }), { maxLength: 2 }),
      fc.record({ a: tie("value"), constructor: tie("value") }, { requiredKeys: [], noNullPrototype: true }),
    ),
  }));
  const agrees = (a: unknown, b: unknown): void => {
    expect(differences(a, b).length === 0).toBe(JSON.stringify(a) === JSON.stringify(b));
  };
  fc.assert(fc.property(value, value, agrees), { seed: 7, numRuns: 2_000 });
});

test("a skill is followed by its id, and a new order shows", () => {
  const [a, b] = [{ id: "a" }, { id: "b" }];
  expect(differences({ skills: [a, b] }, { skills: [b] })).toEqual([{ path: ["skills", "a"], before: a }]);
  expect(differences([a, b], [b, a])).toEqual([{ path: [], before: [a, b], after: [b, a] }]);
});
