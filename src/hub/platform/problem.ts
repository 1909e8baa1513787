/** The kinds of refusal. Each endpoint words a kind in its own protocol. */
export type ProblemKind =
  | "invalid"
  | "unauthenticated"
  | "forbidden"
  | "not_found"
  | "method_not_allowed"
  | "conflict"
  | "gone"
  | "too_large"
  | "unsupported_media_type"
  | "unprocessable"
  | "rate_limited"
  | "headers_too_large"
  | "internal"
  | "bad_upstream"
  | "unavailable";

/** A refusal. `rule` is the stable name of its cause. */
export class Problem extends Error {
  override name = "Problem";
  readonly kind: ProblemKind;
  readonly rule: string;
  /** Seconds until it is worth trying again. */
  readonly retryAfter: number | undefined;
  /** Extension members (RFC 9457 §3.2). */
  readonly members: object | undefined;

  constructor(kind: ProblemKind, rule: string, detail: string, retryAfter?: number, members?: object) {
    super(detail);
    this.kind = kind;
    this.rule = rule;
    this.retryAfter = retryAfter;
    this.members = members;
  }
}

/** The one answer both for what does not exist and for what the caller may not see. */
export function notFound(noun: string): Problem {
  return new Problem("not_found", "not_found", `there is no such ${noun}, or you may not see it`);
}
