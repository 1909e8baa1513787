import { applyPatch } from "diff";
import fc from "fast-check";
import { expect, test } from "vitest";
import { diffLines, diffOf, isDiff, liftPassages } from "./diff-text.ts";

const text = fc
  .array(fc.constantFrom("a", "b", "-- c", "++ d", "@@ -1 +1 @@", "", "\n", "\n", "\n"), { maxLength: 40 })
  .map((pieces) => pieces.join(""));

test("the diff of two texts turns one into the other, and no changed line passes for a header", () => {
  fc.assert(
    fc.property(text, text, (before, after) => {
      const diff = diffOf("f", before, after);
      expect(applyPatch(before, diff)).toBe(after);
      for (const { kind, text } of diffLines(diff).slice(2))
        expect(kind).toBe({ "+": "added", "-": "removed", " ": "context" }[text[0]] ?? "header");
    }),
    { seed: 21 },
  );
});

test("texts that differ too much are shown whole", () => {
  const [before, after] = ["a", "b"].map((letter) => Array.from({ length: 900 }, (_, n) => letter + n).join("\n"));
  expect(applyPatch(before, diffOf("f", before, after))).toBe(after);
});

test("a change of line ending, trailing space, an escape and a reordering mark can be seen", () => {
  const shown = diffLines(diffOf("a\n+b", "x\n", "x\r\n\u001b\u202e \n")).map(({ text }) => text);
  expect(shown).toEqual(['--- "a\\n+b"', '+++ "a\\n+b"', "@@ -1,1 +1,2 @@", "-x", "+x‹U+000D›", "+‹U+001B›‹U+202E› "]);
});

test("a git diff is one without a hunk, and with a code fence", () => {
  expect(isDiff("diff --git a/x b/x\nold mode 100644\nnew mode 100755\n")).toBe(true);
  expect(isDiff("diff --git a/x b/x\n--- a/x\n+++ b/x\n@@ -0,0 +1 @@\n+```\n")).toBe(true);
});

test("passages are lifted from any depth, and every other field stays", () => {
  const edit = { type: "diff", path: "f", oldText: null, newText: "x\n", extra: 1 };
  const odd = { type: "diff", path: "f", oldText: 7, newText: "x" };
  expect(liftPassages({ content: [edit, odd], plan: "a\nb" })).toEqual({
    rest: { content: [{ ...edit, newText: "(diff 1, below)" }, odd], plan: "(text 2, below)" },
    passages: [
      { label: "diff 1", kind: "diff", text: "--- /dev/null\n+++ f\n@@ -0,0 +1,1 @@\n+x\n" },
      { label: "text 2", kind: "text", text: "a\nb" },
    ],
  });
});
