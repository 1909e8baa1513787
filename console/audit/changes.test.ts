import fc from "fast-check";
import { expect, test } from "vitest";
import type { Entry } from "../api/client.ts";
import { changesIn, fromDifference } from "./changes.ts";

test("a change deep in a large value is named by its path", () => {
  const card = (tag: string, url: string) => ({
    skills: [{ id: "scan", description: "long ".repeat(100), tags: [tag] }],
    endpoints: [{ url: "https://a.example" }, { url }],
  });
  const content = { before: card("read", "https://b.example"), after: card("write", "https://c.example") };
  const entry = { type: "card.changed", data: { changed: ["skills", "endpoints"] }, content };
  expect(changesIn(entry as unknown as Entry)).toEqual([
    { what: "skills.scan.tags", from: "read", to: "write" },
    { what: "endpoints.1.url", from: "https://b.example", to: "https://c.example" },
  ]);
});

test("two texts that differ still differ when they are cut", () => {
  const differs = fc.property(fc.nat(400), fc.string(), fc.string(), (length, one, other) => {
    fc.pre(one !== other);
    const [from, to] = fromDifference("x".repeat(length) + one, "x".repeat(length) + other, 160);
    expect(from.slice(0, 160)).not.toBe(to.slice(0, 160));
  });
  fc.assert(differs, { seed: 1 });
});
