import fc from "fast-check";
import { expect, test } from "vitest";
import { visible } from "./visible.ts";

test("spells out what reorders or hides text, and keeps the rest", () => {
  expect(visible("pay\u202eevil\u200b\u{e0041}\0")).toBe("pay‹U+202E›evil‹U+200B›‹U+E0041›‹U+0000›");
  expect(visible("שלום\tمرحبا\r\n👩‍💻")).toBe("שלום\tمرحبا\n👩‍💻");
});

test("spells out a run of variation selectors, and keeps an emoji's own", () => {
  expect(visible("ok\u{e0100}\ufe01\u200d")).toBe("ok‹U+E0100›‹U+FE01›‹U+200D›");
  expect(visible("❤\ufe0f\u200d🔥")).toBe("❤\ufe0f\u200d🔥");
});

test("leaves no control or reordering mark, and changes nothing a second time", () => {
  fc.assert(
    fc.property(
      fc.string({
        unit: fc.oneof(fc.constantFrom("\r", "\n", "\u2066", "\x1b"), fc.string({ unit: "binary", maxLength: 1 })),
      }),
      (text) => {
        const shown = visible(text);
        expect(shown).not.toMatch(/[^\P{Cc}\t\n]|\p{Bidi_Control}/u);
        expect(visible(shown)).toBe(shown);
      },
    ),
  );
});
