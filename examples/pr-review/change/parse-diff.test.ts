import { describe, expect, test } from "vitest";
import { ChangeError } from "./change.ts";
import { parseDiff } from "./parse-diff.ts";

const HEADER = "diff --git a/x.js b/x.js\nindex 1111111..2222222 100644\n--- a/x.js\n+++ b/x.js\n";
const PATCH = "@@ -1,3 +1,3 @@ function f() {\n one\n \n-two\n+2";
const DIFF = `${HEADER}${PATCH}\n`;
const FILE = {
  sha: "2222222",
  filename: "x.js",
  status: "modified",
  additions: 1,
  deletions: 1,
  changes: 2,
  patch: PATCH,
};
const HUNK = "@@ -1 +1 @@\n-a\n+b\n";

describe("a diff reads the same", () => {
  test.each([
    ["as git wrote it", DIFF],
    ["with CRLF", DIFF.replaceAll("\n", "\r\n")],
    ["with CR", DIFF.replaceAll("\n", "\r")],
    ["with spaces after its headers", `${HEADER.replaceAll("\n", " \n")}${PATCH}`],
    ["with no final newline", DIFF.trimEnd()],
    ["with trailing spaces stripped", DIFF.replace(/ +$/gm, "")],
    ["without prefixes", DIFF.replace(/ [ab]\//g, " ")],
    ["with mnemonic prefixes", DIFF.replaceAll(" a/", " i/").replaceAll(" b/", " w/")],
    ["in colour", DIFF.replace(/^.+$/gm, "\x1b[1m$&\x1b[m")],
    [
      "in a mail that quotes a hunk",
      `From ${"a".repeat(40)} Mon Sep 17\n\n${HUNK}---\n x.js | 2\n\n${DIFF}-- \n2.39.5\n`,
    ],
  ])("%s", (_, text) => {
    expect(parseDiff(text)).toEqual([FILE]);
  });
});

test.each(["", "\n", " \r\n"])("an empty diff %j is an empty change", (text) => {
  expect(parseDiff(text)).toEqual([]);
});

test("rows that look like headers are content", () => {
  const patch = "@@ -1,2 +1,2 @@\n--- a/y\n+++ b/y\n diff --git a/y b/y";
  expect(parseDiff(HEADER + patch)).toEqual([{ ...FILE, patch }]);
});

test.each([
  ["--- x.js.orig\t2024-01-01 10:00:00 +0000\n+++ x.js\t2024-01-02 10:00:00 +0000\n", "x.js"],
  ["--- old/src/my x.js   2024-01-01 10:00:00\n+++ new/src/my x.js   2024-01-02 10:00:00\n", "src/my x.js"],
  ['--- "old/caf\\303\\251.js"\t2024-01-01\n+++ "new/caf\\303\\251.js"\t2024-01-01\n', "café.js"],
  ["Index: a/x.js\n=====\n--- a/x.js\t(revision 4)\n+++ a/x.js\t(working copy)\n", "a/x.js"],
  ["diff --git a/a b/c.js b/a b/c.js\n--- a/a b/c.js\t\n+++ b/a b/c.js\t\n", "a b/c.js"],
])("finds the name in %j", (header, filename) => {
  expect(parseDiff(header + HUNK)).toMatchObject([{ filename, status: "modified", sha: null }]);
});

test("diff -ruN: added, removed, binary and unpaired files", () => {
  const [epoch, now] = ["\t1969-12-31 19:00:00.000000000 -0500", "\t2024-01-02 10:00:00.000000000 -0500"];
  const files = parseDiff(
    `diff -ruN old/a new/a\n--- old/a${epoch}\n+++ new/a${now}\n@@ -0,0 +1 @@\n+a\n` +
      `diff -ruN old/b new/b\n--- old/b${now}\n+++ new/b${epoch}\n@@ -1 +0,0 @@\n-b\n` +
      "Binary files old/c.png and new/c.png differ\nOnly in new: d\n",
  );
  expect(files.map((file) => [file.filename, file.status, "patch" in file])).toEqual([
    ["a", "added", true],
    ["b", "removed", true],
    ["c.png", "modified", false],
    ["new/d", "changed", false],
  ]);
});

test("svn: added and binary files, and properties", () => {
  const files = parseDiff(
    "Index: a\n===\n--- a\t(nonexistent)\n+++ a\t(working copy)\n@@ -0,0 +1 @@\n+a\n" +
      "Index: b.png\n===\nCannot display: file marked as a binary type.\n" +
      "Index: c\n===\n--- c\t(revision 1)\n+++ c\t(working copy)\n\nProperty changes on: c\n___\n## -0,0 +1 ##\n+*\n",
  );
  expect(files.map((file) => `${file.filename} ${file.status} ${file.changes}`)).toEqual([
    "a added 1",
    "b.png modified 0",
    "c modified 0",
  ]);
});

test("a copy names its source", () => {
  expect(parseDiff("diff --git a/a b/b\nsimilarity index 100%\ncopy from a\ncopy to b\n")).toMatchObject([
    { filename: "b", status: "copied", previous_filename: "a" },
  ]);
});

test.each([
  ["prose", "Hello\n", /not a unified diff/],
  ["a context diff", "*** a\n--- b\n***************\n*** 1 ****\n! a\n--- 1 ----\n! b\n", /not a unified diff/],
  ["a hunk cut by the end", `${HEADER}@@ -1,3 +1,3 @@\n one\n`, /line 5: the hunk is truncated: 2 old and 2 new/],
  ["a hunk cut by the next file", `${HEADER}@@ -1 +1 @@\n-a\n${DIFF}`, /line 5: the hunk is truncated/],
  ["a header without a hunk", HEADER, /line 1: the diff of x.js is truncated/],
  ["a header cut short", HEADER.slice(0, HEADER.indexOf("---")), /line 1: the diff of x.js is truncated/],
  ["plain labels without a hunk", "--- x\n+++ x\n", /line 1: the diff of x is truncated/],
  ["more rows than counted", `${DIFF}+three\n`, /line 5: .* do not match the counts/],
  ["a bad hunk header", `${HEADER}@@ one @@\n`, /line 5: the hunk header/],
  ["a hunk without a file", HUNK, /line 1: the hunk follows neither/],
  ["a header without a name", "diff --git nothing\n", /line 1: .* does not name a file/],
  ["a combined diff", "commit 1\ndiff --cc x.js\n", /line 2: a combined diff/],
  ["a series out of order", DIFF + DIFF, /line 10: this patch of x.js does not follow from the one at line 1/],
  [
    "too many files",
    Array.from({ length: 3001 }, (_, n) => `--- ${n}\n+++ ${n}\n${HUNK}`).join(""),
    /3001 files, over the limit/,
  ],
])("refuses %s", (_, text, message) => {
  expect(() => parseDiff(text)).toThrow(message);
  expect(() => parseDiff(text)).toThrow(ChangeError);
});

// At this length, a pattern whose time grows with the square of the line would take hours.
test.each([
  ["spaces in a label", (run) => `--- a/x\n+++ b/x${run(" ")}y\n${PATCH}\n`],
  ["spaces in a git header", (run) => `diff --git a/${run("x ")}y b/z\nold mode 1\nnew mode 2\n`],
  ["carriage returns inside a line", (run) => `${run("\r")}x\n${DIFF}`],
  ["the word and", (run) => `Binary files ${run("a and ")}b\n${DIFF}`],
  ["colons before a line separator", (run) => `Only in ${run("a: ")}\u2028\n${DIFF}`],
])("a long run of %s is read in one pass", (_, diff) => {
  expect(parseDiff(diff((piece) => piece.repeat(1_500_000)))).toHaveLength(1);
});
