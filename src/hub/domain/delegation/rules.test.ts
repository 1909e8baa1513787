import fc from "fast-check";
import { expect, test } from "vitest";
import { excess } from "../../../authority/scope.ts";
import { boundsOf, callTooWide, needsBinding, parentEnded, unknownDelegate, unknownResource } from "./rules.ts";

const config = { limits: { depth: 3 }, delegations: { ttl: 1_000, maxTtl: 5_000 }, peers: [] };
const user = { kind: "user", id: "user", scope: ["*"] };
const agent = (id, more = {}) => ({ kind: "agent", id, scope: ["s:*"], delegatesTo: ["*"], ...more });
const parent = { chain: ["user", "a"], depth: 1, maxDepth: null, scope: ["s:read"], expiresAt: 800 };
const root = { from: user, to: agent("a"), effectiveScope: ["s:read", "t:one"], now: 0, config };
const child = { ...root, from: agent("a"), to: agent("b"), parent, effectiveScope: parent.scope };

test("a handoff that names nothing gets the common scope, and its parent's expiry or the default", () => {
  expect(boundsOf(root)).toEqual({ ...parent, expiresAt: 1_000 });
  expect(boundsOf({ ...root, until: 300 }).expiresAt).toBe(300);
  expect(boundsOf(child)).toEqual({ ...parent, chain: ["user", "a", "b"], depth: 2 });
});

test.each([
  ["loop", { ...child, to: agent("a") }],
  ["may_not_delegate", { ...child, from: agent("a", { delegatesTo: ["c"] }) }],
  ["too_deep", { ...child, parent: { ...parent, depth: 3 } }],
  ["too_deep", { ...child, parent: { ...parent, maxDepth: 1 } }],
  ["scope_too_wide", { ...child, wanted: ["s:pay"] }],
  ["scope_too_wide", { ...root, wanted: ["t:one"] }],
  ["no_common_scope", { ...root, effectiveScope: ["t:one"] }],
  ["ttl_too_long", { ...child, ttl: 801 }],
  ["ttl_too_long", { ...root, ttl: 5_001 }],
  ["ttl_too_long", { ...root, ttl: 301, until: 300 }],
  [
    "loop",
    { ...child, parent: { ...parent, chain: ["kim~acme", "a"] }, to: agent("b~acme", { peer: { id: "acme" } }) },
  ],
  [
    "not_transitive",
    { ...child, parent: { ...parent, chain: ["kim~acme", "a"] }, to: agent("b~bolt", { peer: { id: "bolt" } }) },
  ],
])("%s", (rule, proposal) => expect(boundsOf(proposal)).toMatchObject({ outcome: "deny", rule }));

test("a common scope that is more than a token can hold is refused, and not trimmed", () => {
  const ten = (scopeOf) => Array.from({ length: 10 }, (_, n) => scopeOf(n));
  const proposal = {
    ...root,
    effectiveScope: ten((n) => `s:${n}:*`),
    to: agent("a", { scope: ten((n) => `s:*:${n}`) }),
  };
  expect(boundsOf(proposal)).toMatchObject({ rule: "scope_too_wide", reason: expect.stringContaining("name a scope") });
  expect(boundsOf({ ...proposal, wanted: ["s:1:2"] }).scope).toEqual(["s:1:2"]);
});

test("a call needs its scope both from the caller and in the resource's ceiling", () => {
  const needs = { scope: ["s:pay"], paths: [] };
  const call = (given, ceiling) => callTooWide(needs, [given], "a", { id: "api", scope: [ceiling] })?.reason;
  expect(call("s:*", "s:*")).toBeUndefined();
  expect(call("s:read", "s:*")).toContain("a was given only s:read");
  expect(call("s:*", "s:read")).toContain("api offers only s:read");
});

test("a receiver with a binding gets no unbound token", () => {
  const bound = agent("a", { binding: "dpop" });
  expect(needsBinding(bound, true)?.rule).toBe("binding_required");
  expect([needsBinding(bound, false), needsBinding(agent("a"), true)]).toEqual([undefined, undefined]);
});

test("only an active delegation can be a parent", () => {
  expect(parentEnded({ id: "d", status: "active" })).toBeUndefined();
  for (const status of ["pending", "completed", "revoked"])
    expect(parentEnded({ id: "d", status })?.rule).toBe("parent_ended");
});

test.each([unknownDelegate, unknownResource])("%o repeats a name only if it could be an id", (refusal) => {
  expect(refusal("deployer").reason).toContain("deployer");
  expect(refusal(`eyJ${"x".repeat(300)}`).reason).not.toContain("eyJ");
});

test("whatever is allowed lies within the parent and the ceiling, and is never a trimmed request", () => {
  const scope = fc
    .array(fc.constantFrom("a", "b", "*"), { minLength: 1, maxLength: 3 })
    .map((parts) => parts.join(":"));
  const scopes = fc.array(scope, { minLength: 1, maxLength: 3 });
  const maybe = (arbitrary) => fc.option(arbitrary, { nil: undefined });
  fc.assert(
    fc.property(
      scopes,
      scopes,
      maybe(scopes),
      maybe(fc.integer({ min: 1, max: 900 })),
      (effectiveScope, ceiling, wanted, ttl) => {
        const bounds = boundsOf({ ...child, effectiveScope, to: agent("b", { scope: ceiling }), wanted, ttl });
        fc.pre(!("outcome" in bounds));
        expect([...excess(effectiveScope, bounds.scope), ...excess(ceiling, bounds.scope)]).toEqual([]);
        expect(bounds.scope).toEqual(wanted ?? bounds.scope);
        expect(bounds.expiresAt).toBeLessThanOrEqual(parent.expiresAt);
      },
    ),
  );
});
