import { A2AError, shortfallIn } from "../a2a/errors.ts";
import { NetworkError } from "../net/network-error.ts";

/** Every refusal and failure that the library reports. */
export class LegateError extends Error {
  override name = "LegateError";
  /**
   * The stable name of the cause: one of the hub's rules (`scope_too_wide`, `parent_ended`, …), an OAuth error code,
   * an A2A error in lower case (`task_not_found`, …), `task_failed`, `task_canceled`, `task_rejected` or `unreachable`.
   */
  readonly code: string;
  /** The HTTP status, where there was one. */
  readonly status: number | undefined;

  /** The delegation that the error is about, where the hub names one. */
  readonly delegation: string | undefined;
  /** The reply's `Retry-After`, in seconds. */
  retryAfter: number | undefined;
  /** For `budget_exceeded`: the unit of the budget that had too little left. */
  declare unit?: string;
  /** For `budget_exceeded`: that budget's limit. */
  declare limit?: number;
  /** For `budget_exceeded`: what it has left. */
  declare left?: number;
  /** @internal The message says what to do, so the CLI leaves out the general advice for its code. */
  declare advised?: true;

  constructor(code: string, message: string, status?: number, delegation?: string) {
    super(message);
    this.code = code;
    this.status = status;
    this.delegation = delegation;
  }
}

/** Adds to an error's message what to do about it. */
export function withAdvice(error: LegateError, advice: string): LegateError {
  error.message = `${error.message.trimEnd()}; ${advice}`;
  error.advised = true;
  return error;
}

/** Gives a `budget_exceeded` the figures that are among the members of the hub's refusal. */
export function withShortfall(error: LegateError, members: unknown): LegateError {
  const over = error.code === "budget_exceeded" ? shortfallIn(members) : undefined;
  return Object.assign(error, over && { unit: over.unit, limit: Number(over.limit), left: Number(over.left) });
}

/** Whether trying again later could help. */
export function isTransient(error: unknown): boolean {
  return (
    error instanceof LegateError &&
    (["unreachable", "unavailable"].includes(error.code) || (error.status ?? 0) >= 500 || error.status === 429)
  );
}

export function rethrow(error: unknown): never {
  if (error instanceof NetworkError)
    throw Object.assign(new LegateError("unreachable", error.message), { cause: error });
  if (error instanceof A2AError) {
    const { rule = error.reason.toLowerCase(), retryAfter, shortfall } = error.particulars;
    throw Object.assign(withShortfall(new LegateError(rule, error.message), shortfall), { retryAfter });
  }
  throw error;
}
