import { expect, test } from "vitest";
import { mergePatch } from "./merge-patch.ts";

test.each([
  ['{"a":{"b":1,"c":2}}', '{"a":{"b":null,"d":3}}', '{"a":{"c":2,"d":3}}'],
  ['{"a":[1,2]}', '{"a":[null]}', '{"a":[null]}'],
  ['{"a":"x"}', '{"a":{"b":null}}', '{"a":{}}'],
  ['{"a":null}', '{"b":1}', '{"a":null,"b":1}'],
  ["{}", '{"__proto__":{"a":1}}', '{"__proto__":{"a":1}}'],
])("%s patched with %s is %s", (target, patch, result) => {
  const before = JSON.parse(target);
  expect(JSON.stringify(mergePatch(before, JSON.parse(patch)))).toBe(result);
  expect(JSON.stringify(before)).toBe(target);
});
