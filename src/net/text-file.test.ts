import { expect, test } from "vitest";
import { parseTypedJson } from "./text-file.ts";

test.each([
  ['```json\n{"a": 1}\n```', "at line 1; take out the Markdown fence"],
  ['{\n"url": "http://a/#b",\n// why\n"a": 1}', "at line 3; take out the comment"],
  ['# why\n{"a": 1}', "at line 1; take out the comment"],
  ['{\n"a": "\\", ]",\n"b": [1],\n}', "at line 3; take out the comma after the last item"],
  ['{"a": "it’s",\n“b”: 1}', 'at line 2; use straight double quotes (")'],
  ["{'a': 1}", 'at line 1; use straight double quotes (")'],
  ['{"a":\u00a01}', "at line 1; type a plain space for the no-break one"],
  ['{\n"a": "hunter2"\n"b": 2}', "at line 3"],
])("a slip in %j is named", (text, fault) =>
  expect(parseTypedJson(text)).toEqual({ fault: `is not valid JSON ${fault}` }),
);

test("an empty file is called that, and what looks like a slip in a string is none", () => {
  expect(parseTypedJson(" \r\n")).toEqual({ fault: "is empty" });
  expect(parseTypedJson('["// “a”,]"]')).toEqual({ value: ["// “a”,]"] });
});
