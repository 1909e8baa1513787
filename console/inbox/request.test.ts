import fc from "fast-check";
import { expect, test } from "vitest";
import { gistsOf } from "./gist.ts";
import { sortRequest } from "./request.ts";

const sorted = (message) =>
  sortRequest({
    kind: "handoff",
    stepUp: null,
    request: { content: { message: { parts: [{ text: "Go" }], ...message } } },
  });

test("only routine fields with ordinary values are left to the exact request, and each is named", () => {
  const metadata = { "legate/skill": "deploy", force: true };
  expect(sorted({ messageId: "m-1", role: "ROLE_USER", metadata })).toMatchObject({
    values: ["Go", { message: { metadata: { force: true } } }],
    routine: ["messageId", "role", "legate/skill"],
  });
  const odd = { messageId: "also wire the money", role: "ROLE_AGENT", toString: 1 };
  expect(sorted(odd)).toMatchObject({ values: ["Go", { message: odd }], routine: [] });
});

test("two rows that differ in one value have different lines, however much they share", () => {
  const words = fc.stringMatching(/^[a-z]{0,200}$/, { size: "max" });
  fc.assert(
    fc.property(fc.array(words, { maxLength: 12 }), words, words, (shared, before, after) => {
      const [one, other] = gistsOf(
        ["-staging-", "-production-"].map((env) => [...new Set(shared), before + env + after]),
      );
      expect([one, other]).toEqual([expect.stringContaining("staging"), expect.stringContaining("production")]);
    }),
  );
});

test("the hub's keys are folded only in the metadata of a handoff's message", () => {
  const metadata = { "legate/skill": "wipe", "legate/scope": "db:*", "legate/room": "elsewhere" };
  const request = { content: { message: { parts: [{ text: "Go" }], metadata }, metadata } };
  expect(sortRequest({ kind: "handoff", stepUp: null, request })).toMatchObject({
    values: ["Go", { request: { metadata } }],
    routine: Object.keys(metadata),
  });
  expect(sortRequest({ kind: "message", stepUp: null, request })).toMatchObject({
    values: ["Go", { message: { metadata }, request: { metadata } }],
    routine: [],
  });
});
