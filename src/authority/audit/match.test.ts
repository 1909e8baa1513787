import { expect, test } from "vitest";
import { matchExports } from "./match.ts";
import { BadRecord } from "./statement.ts";

const [A, B] = ["https://a.example", "https://b.example"];
const terms = { chain: [{ iss: A, sub: "u" }], depth: 0, maxDepth: 4, agent: "x", scope: ["s"], expiresAt: 9 };
const about = { home: A, handoff: "h" };
const handoff = { ...about, stage: "handoff", terms, request: "r" };
const result = { ...about, stage: "result", state: "completed", result: "d" };

/** Signatures are checked for real in tests/mesh; here a JWS is its claims, and `by` its signer. */
function side(issuer, other, issued, received) {
  return {
    issuer,
    room: null,
    exportedAt: "2030-01-01T00:00:00.200Z",
    receipts: [
      ...issued.map((receipt) => ({ type: "receipt.issued", data: { issuer: other, receipt } })),
      ...received.map(({ signed, ...receipt }) => ({
        type: "receipt.received",
        data: { issuer: other, receipt, jws: { ...receipt, iss: other, aud: issuer, by: other, iat: 1, ...signed } },
      })),
    ],
    read(what, _, jws) {
      if (jws.by !== issuer) throw new BadRecord(`${what} has an invalid signature`);
      return { claims: jws };
    },
  };
}

const both = [handoff, result];
test.each([
  ["equal records", "matched", "", {}],
  [
    "a grant that the peer never admitted",
    "matched",
    "",
    { home: [handoff, { ...result, state: "rejected" }], peer: [] },
  ],
  ["work that is under way", "open", "not on both records", { home: [handoff], peer: [handoff] }],
  ["a result that only home has", "open", "not on both records", { peer: [] }],
  ["a receipt that was not delivered", "open", "is not in the export of", { atHome: [handoff] }],
  [
    "a receipt from after the export",
    "open",
    "later than its export",
    { peer: [handoff], atHome: [handoff, { ...result, signed: { iat: 2e9 } }] },
  ],
  [
    "a receipt from the second of the export",
    "open",
    "later than its export",
    { peer: [handoff], atHome: [handoff, { ...result, signed: { iat: Date.UTC(2030) / 1000 } }] },
  ],
  ["other terms", "differs", "other terms", { peer: [{ ...handoff, terms: { ...terms, scope: ["*"] } }, result] }],
  ["another request", "differs", "request was not the same", { peer: [{ ...handoff, request: "x" }, result] }],
  ["another result", "differs", "result was not the same", { peer: [handoff, { ...result, result: "x" }] }],
  ["another state", "differs", "failed at the peer", { peer: [handoff, { ...result, state: "failed" }] }],
  [
    "a result with no task behind it",
    "differs",
    "opened no task",
    { peer: [handoff, { ...result, state: null, result: null }] },
  ],
  ["a receipt that its signer leaves out", "differs", "missing from its own record", { peer: [handoff], atHome: both }],
  [
    "a signer that records something else",
    "differs",
    "not what its own record says",
    { atHome: [handoff, { ...result, result: "x" }] },
  ],
  [
    "a holder that records something else",
    "differs",
    "otherwise than it is signed",
    { atHome: [handoff, { ...result, signed: { state: "failed" } }] },
  ],
  ["a forged receipt", "differs", "invalid signature", { atHome: [handoff, { ...result, signed: { by: A } }] }],
])("%s is %s", (_, outcome, note, { home = both, peer = both, atHome = peer }) => {
  const [a, b] = [side(A, B, home, atHome), side(B, A, peer, home)];
  for (const matches of [matchExports(a, b), matchExports(b, a)]) {
    expect(matches).toMatchObject([{ handoff: "h", outcome }]);
    expect(matches[0].notes.join()).toContain(note);
  }
});
