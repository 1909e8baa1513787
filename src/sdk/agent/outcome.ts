import { cutText } from "../../authority/cut-text.ts";
import { STEP_LIMITS } from "../../authority/steps.ts";
import { LegateError } from "../error.ts";

/** A step's result or error as JSON text. The skill gets it back from that text, on its first run as on a replay. */

const KEPT = ["name", "code", "status", "delegation", "retryAfter", "unit", "limit", "left"] as const;
const MAX_MESSAGE = 16_384;

export function failed(thrown: unknown): string {
  const message = cutText(thrown instanceof Error ? thrown.message : String(thrown), MAX_MESSAGE);
  const members = KEPT.map((key) => [key, Object(thrown)[key]]);
  const kept = members.filter(([, value]) => typeof value === "string" || typeof value === "number");
  return JSON.stringify({ error: { ...Object.fromEntries(kept), message } });
}

/** @throws LegateError if the value cannot be kept. */
export function succeeded(name: string, value: unknown): string {
  let why: string;
  try {
    const text = JSON.stringify({ value });
    if (Buffer.byteLength(text) <= STEP_LIMITS.resultBytes) return text;
    why = `is over ${STEP_LIMITS.resultBytes} bytes as JSON`;
  } catch (error) {
    why = `is not JSON (${(error as Error).message})`;
  }
  throw new LegateError(
    "invalid_step_result",
    `the result of "${name}" ${why}; keep it elsewhere, and give a reference`,
  );
}

export function resultOf<T>(outcome: string): T {
  const { value, error } = JSON.parse(outcome);
  if (!error) return value;
  const { message, ...members } = error;
  throw Object.assign(
    error.name === "LegateError" ? new LegateError(error.code, message) : new Error(message),
    members,
  );
}
