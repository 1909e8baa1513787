/**
 * A scope is segments joined by ":". A segment that is exactly "*" matches one segment, or, as the last, one or more.
 */

/**
 * A character of a Japanese file name takes nine when it is encoded. `total` is for a list, which must fit in a token.
 * @limit Delegations and policies: A scope has at most {SCOPE_LIMITS.length} characters and {SCOPE_LIMITS.segments}
 * segments. A list has at most {SCOPE_LIMITS.count} scopes, and {SCOPE_LIMITS.total} characters in all.
 */
export const SCOPE_LIMITS = { length: 4_096, segments: 64, count: 64, total: 16_384 } as const;

// RFC 6749 §3.3: printable ASCII without space, double quote and backslash.
const SCOPE_TOKEN = /^[\x21\x23-\x5b\x5d-\x7e]+$/;
/** The same characters, in segments that are not empty and not too many. */
const SEGMENT = /[\x21\x23-\x39\x3b-\x5b\x5d-\x7e]+/.source;
const WELL_FORMED = new RegExp(`^${SEGMENT}(?::${SEGMENT}){0,${SCOPE_LIMITS.segments - 1}}$`);

/** Why `scope` is not a scope, or undefined if it is one. */
export function scopeFault(scope: string): string | undefined {
  if (scope.length > SCOPE_LIMITS.length) return `a scope is at most ${SCOPE_LIMITS.length} characters`;
  if (WELL_FORMED.test(scope)) return undefined;
  const shown = JSON.stringify(scope);
  if (!SCOPE_TOKEN.test(scope)) {
    const encoded = scope.replace(/[^\0-\x7f]+/gu, literalSegment);
    const advice = SCOPE_TOKEN.test(encoded) ? `; write it as ${encoded}` : "";
    return `scope ${shown} must be printable ASCII without spaces, quotes or backslashes${advice}`;
  }
  const segments = scope.split(":");
  if (segments.includes("")) return `scope ${shown} has an empty segment`;
  return `scope ${shown} has more than ${SCOPE_LIMITS.segments} segments`;
}

/** Why `scopes` is not a list of scopes, or undefined if it is one. */
export function scopesFault(scopes: readonly string[]): string | undefined {
  if (scopes.length > SCOPE_LIMITS.count)
    return `at most ${SCOPE_LIMITS.count} scopes are allowed, not ${scopes.length}`;
  if (scopes.join("").length > SCOPE_LIMITS.total)
    return `a list of scopes is at most ${SCOPE_LIMITS.total} characters in all`;
  return scopes.map(scopeFault).find((fault) => fault !== undefined);
}

/** Reads OAuth's space-separated form. */
export function splitScopes(text: string): string[] {
  return [...new Set(text.split(" ").filter((scope) => scope !== ""))];
}

/** Whether everything that `wanted` matches is matched by `granted`. */
export function covers(granted: string, wanted: string): boolean {
  if (granted === wanted) return true;
  if (!granted.includes("*")) return false;
  // The usual case, with nothing to split.
  if (granted.endsWith(":*") && granted.indexOf("*") === granted.length - 1)
    return wanted.startsWith(granted.slice(0, -1));
  const outer = granted.split(":");
  const inner = wanted.split(":");
  const fits = outer.at(-1) === "*" ? inner.length >= outer.length : inner.length === outer.length;
  return fits && outer.every((segment, index) => segment === "*" || segment === inner[index]);
}

/**
 * The members of `wanted` that `granted` does not cover. Asking one granted scope at a time is enough: there is
 * always one more word for a wildcard to stand for, so several narrower scopes never add up to a wider one.
 */
export function excess(granted: readonly string[], wanted: readonly string[]): string[] {
  return wanted.filter((scope) => !granted.some((candidate) => covers(candidate, scope)));
}

function meet(left: string, right: string): string | undefined {
  if (!left.includes("*")) return covers(right, left) ? left : undefined;
  if (!right.includes("*")) return covers(left, right) ? right : undefined;
  const [a, b] = [left.split(":"), right.split(":")];
  const [short, long] = a.length <= b.length ? [a, b] : [b, a];
  if (short.length < long.length && short.at(-1) !== "*") return undefined;
  const segments: string[] = [];
  for (const [index, segment] of long.entries()) {
    const other = short[index] ?? "*";
    if (other !== "*" && segment !== "*" && other !== segment) return undefined;
    segments.push(segment === "*" ? other : segment);
  }
  return segments.join(":");
}

/** Whether anything is matched both by one of `scopes` and by `other`. */
export const overlaps = (scopes: readonly string[], other: string): boolean =>
  scopes.some((scope) => meet(scope, other) !== undefined);

/** Exactly what both lists allow, with no member that another covers. */
export function intersect(left: readonly string[], right: readonly string[]): string[] {
  let kept: string[] = [];
  for (const a of left) {
    for (const b of right) {
      const scope = meet(a, b);
      if (scope === undefined || kept.some((other) => covers(other, scope))) continue;
      kept = kept.filter((other) => !covers(scope, other)).concat(scope);
    }
  }
  return kept;
}

/** Percent-encodes a value into one literal segment, so that it can be neither a wildcard nor several segments. */
export function literalSegment(value: string): string {
  return value.replace(/[^\x21\x23-\x5b\x5d-\x7e]|[%*:]/gu, (character) =>
    Buffer.from(character).toString("hex").toUpperCase().replace(/../g, "%$&"),
  );
}
