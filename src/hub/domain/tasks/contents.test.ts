import { randomBytes } from "node:crypto";
import { expect, test } from "vitest";
import { newDatabase } from "../../../../tests/support/databases.ts";
import { closeAfter } from "../../../../tests/support/hub.ts";
import { contentDigest } from "../../../authority/claims.ts";
import { ByteBudget } from "../../platform/limits/bytes.ts";
import { openStore } from "../../platform/store/index.ts";
import { digestOfParts } from "./contents.ts";
import { storeParts, stubsFor } from "./parts.ts";

test("the digest of stored parts is that of the parts, and only large text and data wait for room", async () => {
  const store = closeAfter(await openStore(await newDatabase()));
  const bytes = new ByteBudget(100, 100);
  const context = { store, limits: { bytes }, closing: new AbortController().signal };
  async function digestOf(parts) {
    const contents = new Map();
    const stubs = stubsFor(parts, contents);
    await storeParts(store, "task", contents);
    return digestOfParts(context, "task", [stubs], (lists) => ["salt", lists]);
  }
  const file = { raw: randomBytes(400_000).toString("base64"), mediaType: "image/png", filename: "é.png" };
  const free = await bytes.reserve("another", 100, context.closing);
  for (const parts of [[file], [{ text: "\ud800" }, file, file]])
    expect(await digestOf(parts)).toBe(contentDigest(["salt", [parts]]));
  const mixed = [{ data: { z: "é".repeat(70_000), a: 1 } }, file, { text: "😀\n".repeat(40_000) }];
  const waiting = digestOf(mixed);
  await expect.poll(() => bytes.isShort).toBe(true);
  free();
  expect(await waiting).toBe(contentDigest(["salt", [mixed]]));
  await bytes.reserve("another", 100, context.closing);
});
