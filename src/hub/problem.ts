/** A refusal at a door for people and tools. `rule` is the stable name of its cause, and `status` is HTTP's. */
export class Problem extends Error {
  override name = "Problem";
  readonly status: number;
  readonly rule: string;
  /** Seconds until it is worth trying again. */
  readonly retryAfter: number | undefined;

  constructor(status: number, rule: string, detail: string, retryAfter?: number) {
    super(detail);
    this.status = status;
    this.rule = rule;
    this.retryAfter = retryAfter;
  }

  /** RFC 9110 §10.2.3. */
  get headers(): Record<string, string> {
    return this.retryAfter === undefined ? {} : { "retry-after": String(this.retryAfter) };
  }
}

/** The one answer both for what does not exist and for what the caller may not see. */
export function notFound(noun: string): Problem {
  return new Problem(404, "not_found", `there is no such ${noun}, or you may not see it`);
}

export function forbidden(detail: string): Problem {
  return new Problem(403, "forbidden", detail);
}
