import assert from "node:assert";
import {
  covers,
  excess,
  intersect,
  literalSegment,
  scopeFault,
  scopesFault,
  splitScopes,
} from "../../src/authority/scope.ts";
import { mapScopes, rulesFault, type ScopeRule, scopesInto } from "../../src/authority/scope-map.ts";
import type { Target } from "../campaign.ts";

/** The rule of docs/concepts.md again, in another way: `held` as a pattern, against `wanted` with its wildcards filled. */
function matches(held: string, wanted: string): boolean {
  const pattern = held
    .split(":")
    .map((segment, at, all) =>
      segment !== "*" ? segment.replace(/\W/g, "\\$&") : at < all.length - 1 ? "[^:]+" : ".+",
    );
  const filled = wanted
    .split(":")
    .map((segment) => (segment === "*" ? " " : segment))
    .join(":");
  return [filled, filled.replace(/ $/, " : ")].every((one) => new RegExp(`^${pattern.join(":")}$`).test(one));
}

/** Two lists of scopes, one a line. */
export const scopes = (): Target => ({
  samples: [
    "security-scan:* repo:*:read\nsecurity-scan:pr-123 repo:acme/backend:read",
    "a:*:c *:b\na:b:* a:b",
    "*\na:*",
  ],
  check(input) {
    const text = input.toString();
    const literal = literalSegment(text.slice(0, 20));
    assert.equal(decodeURIComponent(literal), Buffer.from(text.slice(0, 20)).toString());
    assert(literal === "" || (!/[*:]/.test(literal) && !scopeFault(literal)), "a literal segment is not one");
    const [left = [], right = []] = text.split("\n", 2).map(splitScopes);
    if (scopesFault(left) || scopesFault(right)) return false;
    assert.deepEqual(splitScopes(left.join(" ")), left);
    for (const held of left) for (const wanted of right) assert.equal(covers(held, wanted), matches(held, wanted));
    const common = intersect(left, right);
    assert.deepEqual([...excess(left, common), ...excess(right, common)], [], "the intersection is too wide");
    const inBoth = right.filter((scope) => excess(left, [scope]).length === 0);
    assert.deepEqual(excess(common, inBoth), [], "the intersection is too narrow");
    return true;
  },
});

/** A line of scopes, and then a rule a line. */
export const scopeMaps = (): Target => ({
  samples: [
    "review:* review:pr-1 review:a:b notes:x\nreview:* scan:*\nnotes:* memo",
    "repo:*:read repo:a:read x:*:y:* x:a:y:b:c\nrepo:*:read code:*:get\nx:*:y:* *:z:*",
  ],
  check(input) {
    const [first = "", ...lines] = input.toString().split("\n", 65);
    const asked = splitScopes(first);
    const rules = lines.map((line): ScopeRule => [line.split(" ")[0] ?? "", line.split(" ")[1] ?? ""]);
    if (scopesFault(asked) || rulesFault(rules)) return false;
    const mappedOf = (scope: string): string | undefined => mapScopes(rules, [scope]).mapped[0];
    const { mapped } = mapScopes(rules, asked);
    assert.equal(scopesFault(mapped), undefined);
    assert.deepEqual(
      excess(
        rules.map(([, to]) => to),
        mapped,
      ),
      [],
      "a scope maps outside the rules",
    );
    for (const wide of asked)
      for (const narrow of asked.filter((scope) => covers(wide, scope))) {
        const [outer, inner] = [mappedOf(wide), mappedOf(narrow)];
        assert(!outer || !inner || covers(outer, inner), "a narrower scope maps to a wider one");
      }
    assert.deepEqual(excess(mapped, mapScopes(rules, scopesInto(rules, mapped)).mapped), [], "an offer is too wide");
    return true;
  },
});
