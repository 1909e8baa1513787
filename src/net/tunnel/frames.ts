import { isObject, parseJson } from "../json.ts";

/** What the hub and a connector send each other. One binary WebSocket message is one frame: kind, call, payload. */

export const SUBPROTOCOL = "legate.connect.v1";
export const CONNECT_PATH = "/connect";
export const REPLICA_PATTERN = /^[A-Za-z0-9][\w.-]{0,63}$/;

export const HANDSHAKE = {
  replica: "legate-replica",
  /** Where the replica finds its card. */
  card: "legate-card",
  /** Sent by a connector that keeps replies: an id that lasts as long as they do. */
  keeper: "legate-keeper",
  /** Sent by a connector that has come back only to hand over its replies. */
  leaving: "legate-leaving",
  /** From the hub, in ms. */
  heartbeat: "legate-heartbeat",
} as const;

/** Close codes (RFC 6455 §7.4). */
export const CLOSE = { away: 1001, violation: 1002, refused: 4001, replaced: 4002 } as const;

/**
 * @limit Connectors: One connection carries {TUNNEL_LIMITS.calls} calls at once, and more work waits. A frame holds
 * {TUNNEL_LIMITS.payloadBytes}, and {TUNNEL_LIMITS.windowBytes} of a body may be unread.
 */
export const TUNNEL_LIMITS = {
  payloadBytes: 64 * 1024,
  /** How much of one body may be on its way, or unread. */
  windowBytes: 128 * 1024,
  calls: 1_024,
} as const;

/**
 * @limit Connectors: A connector keeps {KEPT_LIMITS.replies} replies, of {KEPT_LIMITS.bytes} in all, that the hub has
 * yet to store. Past that a reply is only passed on.
 */
export const KEPT_LIMITS = { replies: 4_096, bytes: 320 * 1024 * 1024 } as const;

/** The reason with which a connector resets a call that asks for a reply which it does not have. */
export const NOT_KEPT = "the connector has not kept the reply";

const HEADER_BYTES = 7;
export const MAX_FRAME_BYTES = HEADER_BYTES + TUNNEL_LIMITS.payloadBytes;

export type Headers = Record<string, string>;

/** With `keep`, a request has the connector keep its reply under that key. With `collect`, it only asks for that reply. */
export type Frame = { call: number } & (
  | { kind: "request"; method: string; path: string; headers: Headers; keep?: string; collect?: string }
  | { kind: "reply"; status: number; headers: Headers }
  | { kind: "data"; bytes: Buffer }
  /** The last of a body. */
  | { kind: "end"; bytes: Buffer }
  | { kind: "credit"; amount: number }
  | { kind: "reset"; reason: string; maybeSent: boolean }
  /** The connector takes no more calls, but for those that collect a reply. From the hub, it says that another has replaced it. */
  | { kind: "leaving" }
  /** The hub will not collect the reply that is kept under this key. */
  | { kind: "release"; key: string }
  /** The connector that is leaving has a reply under this key. */
  | { kind: "kept"; key: string }
);

const KINDS: Frame["kind"][] = ["request", "reply", "data", "end", "credit", "reset", "leaving", "release", "kept"];

export function writeFrame({ kind, call, ...fields }: Frame): Buffer {
  const payload = "bytes" in fields ? fields.bytes : Buffer.from(JSON.stringify(fields));
  const frame = Buffer.allocUnsafe(HEADER_BYTES + payload.length);
  frame.writeUInt8(KINDS.indexOf(kind));
  frame.writeUIntBE(call, 1, 6);
  payload.copy(frame, HEADER_BYTES);
  return frame;
}

const isHeaders = (value: unknown): value is Headers =>
  isObject(value) && Object.values(value).every((item) => typeof item === "string");

const isWithin = (value: unknown, min: number, max: number): value is number =>
  Number.isInteger(value) && (value as number) >= min && (value as number) <= max;

const isKey = (value: unknown): value is string => typeof value === "string" && /^[\w/-]{1,128}$/.test(value);
const isOptionalKey = (value: unknown): value is string | undefined => value === undefined || isKey(value);

/** Undefined if it is malformed. */
export function readFrame(frame: Buffer): Frame | undefined {
  if (frame.length < HEADER_BYTES) return undefined;
  const [kind, call, bytes] = [KINDS[frame.readUInt8()], frame.readUIntBE(1, 6), frame.subarray(HEADER_BYTES)];
  if (kind === "data" || kind === "end") return { kind, call, bytes };
  const parsed = parseJson(bytes.toString(), 2);
  if ("fault" in parsed || !isObject(parsed.value)) return undefined;
  const { method, path, headers, status, amount, reason, maybeSent, keep, collect, key } = parsed.value;
  if (kind === "request" && typeof method === "string" && typeof path === "string" && isHeaders(headers))
    return isOptionalKey(keep) && isOptionalKey(collect)
      ? { kind, call, method, path, headers, keep, collect }
      : undefined;
  if ((kind === "release" || kind === "kept") && isKey(key)) return { kind, call, key };
  if (kind === "reply" && isWithin(status, 200, 599) && isHeaders(headers)) return { kind, call, status, headers };
  if (kind === "credit" && isWithin(amount, 1, TUNNEL_LIMITS.windowBytes)) return { kind, call, amount };
  if (kind === "reset" && typeof reason === "string" && typeof maybeSent === "boolean")
    return { kind, call, reason, maybeSent };
  return kind === "leaving" ? { kind, call } : undefined;
}
