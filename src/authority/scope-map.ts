import { covers, intersect, scopeFault } from "./scope.ts";

/**
 * Turns another hub's scopes into this one's. In a rule, what the wildcards of `from` stand for takes the place of
 * those of `to`, in order. So a narrower scope never maps to a wider one.
 */
export type ScopeRule = readonly [from: string, to: string];

const wildcardsIn = (scope: string): number => scope.split(":").filter((segment) => segment === "*").length;
const endsOpen = (scope: string): boolean => scope === "*" || scope.endsWith(":*");

/** Why these rules cannot be used, if they cannot. */
export function rulesFault(rules: readonly ScopeRule[]): string | undefined {
  for (const [index, [from, to]] of rules.entries()) {
    const fault = scopeFault(from) ?? scopeFault(to);
    if (fault) return fault;
    if (wildcardsIn(to) > 0 && (wildcardsIn(to) !== wildcardsIn(from) || endsOpen(to) !== endsOpen(from)))
      return `${to} must have no wildcard, or as many as ${from}, and end in one only if that does`;
    const [other] = rules.slice(0, index).find(([earlier]) => intersect([earlier], [from]).length > 0) ?? [];
    if (other) return `${other} and ${from} overlap, so a scope could map in two ways`;
  }
  return undefined;
}

/** `from` covers `scope`. */
function apply([from, to]: ScopeRule, scope: string): string {
  const [pattern, segments] = [from.split(":"), scope.split(":")];
  const taken = pattern.flatMap((segment, index) =>
    segment === "*" ? segments.slice(index, index === pattern.length - 1 ? undefined : index + 1).join(":") : [],
  );
  return to
    .split(":")
    .map((segment) => (segment === "*" ? taken.shift() : segment))
    .join(":");
}

/** A scope that no one rule covers is unmapped. It is never trimmed to the part that would map. */
export function mapScopes(
  rules: readonly ScopeRule[],
  scopes: readonly string[],
): { mapped: string[]; unmapped: string[] } {
  const [mapped, unmapped] = [new Set<string>(), [] as string[]];
  for (const scope of scopes) {
    const rule = rules.find(([from]) => covers(from, scope));
    const local = rule && apply(rule, scope);
    if (local === undefined || scopeFault(local)) unmapped.push(scope);
    else mapped.add(local);
  }
  return { mapped: [...mapped], unmapped };
}

/** The other hub's scopes that map into a ceiling here. */
export function scopesInto(rules: readonly ScopeRule[], ceiling: readonly string[]): string[] {
  const found = rules.flatMap(([from, to]) =>
    intersect([to], ceiling).map((scope) => (wildcardsIn(to) === 0 ? from : apply([to, from], scope))),
  );
  return [...new Set(found)].filter((scope) => !scopeFault(scope));
}
