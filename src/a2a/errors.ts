import { readBudget, unitFault } from "../authority/budget.ts";
import { isGatewayFailure } from "../net/gateway-failure.ts";
import { readJavaError } from "./java-errors.ts";

/** Each error's JSON-RPC code, gRPC status and HTTP status (§5.4, §9.5). */
export const ERRORS = {
  TASK_NOT_FOUND: [-32001, "NOT_FOUND", 404],
  TASK_NOT_CANCELABLE: [-32002, "FAILED_PRECONDITION", 400],
  PUSH_NOTIFICATION_NOT_SUPPORTED: [-32003, "FAILED_PRECONDITION", 400],
  UNSUPPORTED_OPERATION: [-32004, "FAILED_PRECONDITION", 400],
  CONTENT_TYPE_NOT_SUPPORTED: [-32005, "INVALID_ARGUMENT", 400],
  INVALID_AGENT_RESPONSE: [-32006, "INTERNAL", 500],
  EXTENDED_AGENT_CARD_NOT_CONFIGURED: [-32007, "FAILED_PRECONDITION", 400],
  EXTENSION_SUPPORT_REQUIRED: [-32008, "FAILED_PRECONDITION", 400],
  VERSION_NOT_SUPPORTED: [-32009, "FAILED_PRECONDITION", 400],
  PARSE_ERROR: [-32700, "INVALID_ARGUMENT", 400],
  INVALID_REQUEST: [-32600, "INVALID_ARGUMENT", 400],
  METHOD_NOT_FOUND: [-32601, "UNIMPLEMENTED", 404],
  INVALID_PARAMS: [-32602, "INVALID_ARGUMENT", 400],
  INTERNAL: [-32603, "INTERNAL", 500],
  // §3.3.2 leaves these to the transport, so they keep their HTTP status under JSON-RPC too.
  UNAUTHENTICATED: [-32000, "UNAUTHENTICATED", 401],
  PERMISSION_DENIED: [-32000, "PERMISSION_DENIED", 403],
  NO_SUCH_AGENT: [-32000, "NOT_FOUND", 404],
  TOO_LARGE: [-32600, "RESOURCE_EXHAUSTED", 413],
  RATE_LIMITED: [-32603, "RESOURCE_EXHAUSTED", 429],
  UNAVAILABLE: [-32603, "UNAVAILABLE", 503],
} as const;

export type Reason = keyof typeof ERRORS;

export const TRANSPORT_REASONS: Reason[] = [
  "UNAUTHENTICATED",
  "PERMISSION_DENIED",
  "NO_SUCH_AGENT",
  "TOO_LARGE",
  "RATE_LIMITED",
  "UNAVAILABLE",
];

/** The budget that a request did not fit in. Its amounts are decimal text, as ErrorInfo's metadata must be. */
export type Shortfall = Record<"unit" | "limit" | "left", string>;

/** Reads it from the members of a refusal, in any of the hub's protocols. */
export function shortfallIn(members: unknown): Shortfall | undefined {
  const { unit, limit, left } = Object(members);
  const read = readBudget({ limit, left });
  return typeof unit !== "string" || unitFault(unit) || typeof read === "string"
    ? undefined
    : ({ unit, ...read } as Shortfall);
}

interface Particulars {
  /** The fields of the request that are wrong. */
  violations?: { field: string; description: string }[];
  /** Legate's stable name for the exact cause. */
  rule?: string;
  shortfall?: Shortfall;
  /** The task that the request opened before it failed. */
  task?: string;
  /** Of `TASK_NOT_FOUND`: the replica of a library agent that says so. Another may have the task. */
  replica?: string;
  /** Seconds until it is worth trying again. */
  retryAfter?: number;
  /** The HTTP status of an answer that was a web server's or a proxy's, with no A2A error in it. */
  bareStatus?: number;
  /** Only the HTTP status gave the reason, which the body did not name. */
  byStatus?: true;
  /** The other party sent this error, so it is not a reader's word on what that party sent. */
  sent?: true;
  /** The agent's own code has run and thrown this, so it says nothing of what the agent's server can do. */
  thrown?: true;
  /** It came as an SDK passes on what an agent's code throws: as an event of a stream, or with an `ErrorInfo`. */
  mayBeThrown?: true;
  /** For the HTTP reply, such as a challenge. */
  headers?: Record<string, string>;
}

export class A2AError extends Error {
  override name = "A2AError";
  readonly reason: Reason;
  readonly particulars: Particulars;

  constructor(reason: Reason, message: string, particulars: Particulars = {}) {
    super(message);
    this.reason = reason;
    this.particulars = particulars;
  }

  /** In the google.rpc error model (§3.3.2). */
  get details(): object[] {
    const { violations, rule, task, shortfall, replica } = this.particulars;
    const type = "type.googleapis.com/google.rpc.";
    return [
      {
        "@type": `${type}ErrorInfo`,
        reason: this.reason,
        domain: "a2a-protocol.org",
        ...((rule || task || replica) && {
          metadata: { ...(rule && { rule }), ...(task && { taskId: task }), ...(replica && { replica }), ...shortfall },
        }),
      },
      ...(violations ? [{ "@type": `${type}BadRequest`, fieldViolations: violations }] : []),
    ];
  }
}

/** The agent answered, and asking again would bring the same answer. */
export class UnreadableAnswer extends A2AError {
  constructor(fault: string) {
    super("INVALID_AGENT_RESPONSE", `the agent's answer ${fault}`);
  }
}

export class AnswerTooLarge extends UnreadableAnswer {
  constructor(maxBytes: number) {
    super(`is larger than ${maxBytes} bytes`);
  }
}

/** An agent that answers so has not heard the request, so it has not refused it either. */
const UNHEARD: Reason[] = ["UNAVAILABLE", "RATE_LIMITED", "UNAUTHENTICATED"];

/** The agent has heard the request and answered with an error, so there is no point in asking again. */
export const isRefusal = (error: unknown): error is A2AError =>
  error instanceof A2AError && !UNHEARD.includes(error.reason) && !isGatewayFailure(error.particulars.bareStatus);

/** The rule of an error after which the hub still follows the task, since its agent may be at work all the same. */
export const STALLED = "task_stalled";

/** The one answer both for a task that does not exist and for someone else's. */
export function taskNotFound(): A2AError {
  return new A2AError("TASK_NOT_FOUND", "Task not found");
}

export function invalidParams(...violations: { field: string; description: string }[]): A2AError {
  const message = violations.map(({ field, description }) => `${field}: ${description}`).join("; ");
  return new A2AError("INVALID_PARAMS", message, { violations });
}

/** The Go SDK's own JSON-RPC codes, and its own name for one reason. */
const GO_CODES = new Map<unknown, Reason>([
  [-31401, "UNAUTHENTICATED"],
  [-31403, "PERMISSION_DENIED"],
  ["UNAUTHORIZED", "PERMISSION_DENIED"],
]);

/** A JSON-RPC error may have only its code's name as its message, and the cause in its data: the Go SDK of 0.3 under `error`. */
function wordsOf(message: string, data: unknown): string {
  const cause: unknown = typeof data === "string" ? data : Object(data).error;
  if (typeof cause !== "string" || message.includes(cause)) return message;
  return cause.includes(message) ? cause : `${message}: ${cause}`;
}

/**
 * The error that another party sent, from whatever it gave: details, a JSON-RPC code, an HTTP status. `notFound` is
 * what a 404 means if nothing else says what was missing.
 */
export function errorFrom(
  sent: { message?: unknown; details?: unknown; code?: unknown; status?: number },
  notFound: Reason = "TASK_NOT_FOUND",
): A2AError {
  // In a stream, the Java SDK of 0.3 wraps each error in an internal one. An error with details is not from that SDK.
  const wrapped = sent.code === ERRORS.INTERNAL[0] && !Array.isArray(sent.details) && readJavaError(sent.message);
  if (wrapped && wrapped.reason !== "INTERNAL") {
    const error = errorFrom(
      { ...sent, code: ERRORS[wrapped.reason][0], message: wrapped.words || undefined },
      notFound,
    );
    error.particulars.thrown = true;
    return error;
  }
  const reasons = Object.keys(ERRORS) as Reason[];
  const details = Array.isArray(sent.details) ? sent.details : [];
  const info = details.find((detail) => reasons.includes(detail?.reason));
  const byStatus: Record<number, Reason> = {
    400: "INVALID_PARAMS",
    404: notFound,
    405: "METHOD_NOT_FOUND",
    422: "INVALID_PARAMS",
    502: "UNAVAILABLE",
    504: "UNAVAILABLE",
  };
  const named: Reason | undefined =
    info?.reason ??
    TRANSPORT_REASONS.find((name) => ERRORS[name][2] === sent.status && name !== "NO_SUCH_AGENT") ??
    reasons.find((name) => ERRORS[name][0] === sent.code && !TRANSPORT_REASONS.includes(name)) ??
    [sent.code, ...details.map((detail) => detail?.reason)].map((name) => GO_CODES.get(name)).find(Boolean);
  const reason = named ?? byStatus[sent.status ?? 0] ?? "INTERNAL";
  const message = wordsOf(typeof sent.message === "string" ? sent.message : reason, sent.details).slice(0, 1000);
  const { rule, replica } = Object(info?.metadata);
  return new A2AError(reason, message, {
    rule: typeof rule === "string" ? rule.slice(0, 64) : undefined,
    replica: typeof replica === "string" ? replica.slice(0, 64) : undefined,
    shortfall: shortfallIn(info?.metadata),
    sent: true,
    byStatus: named ? undefined : true,
    mayBeThrown: info && true,
  });
}

/** The stable name of an error's cause. */
export const ruleOf = ({ particulars, reason }: A2AError): string => particulars.rule ?? reason.toLowerCase();
