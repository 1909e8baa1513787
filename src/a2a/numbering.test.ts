import fc from "fast-check";
import { expect, test } from "vitest";
import { Numbering } from "./variants.ts";

test("no two artifacts get one id, and a numbering goes on as if it had given the earlier ids itself", () => {
  const ids = fc.array(fc.constantFrom("a", "b", "a~2", "a~3", "a~2~2"));
  fc.assert(
    fc.property(ids, ids, (earlier, later) => {
      const whole = new Numbering();
      const given = [...earlier, ...later].map((id) => whole.next(id));
      const resumed = new Numbering(given.slice(0, earlier.length));
      expect(new Set(given).size).toBe(given.length);
      expect(later.map((id) => resumed.next(id))).toEqual(given.slice(earlier.length));
    }),
  );
});
