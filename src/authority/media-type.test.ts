import { expect, test } from "vitest";
import { essenceOf } from "./media-type.ts";

test.each([
  ["text/plain", "text/plain"],
  [" Text/HTML ; charset=utf-8", "text/html"],
  ['image/*;a="b;\nc"', "image/*"],
  ["", ""],
])("the essence of %j is %j", (type, essence) => expect(essenceOf(type)).toBe(essence));
