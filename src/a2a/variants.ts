import { createHash } from "node:crypto";
import { isNumber, Numeral, writeExact } from "../authority/exact-json.ts";
import { isObject } from "../net/json.ts";

/**
 * What agents write in place of a field's proper form, where the meaning is plain. Each function gives the proper form,
 * or else the value as it came, for the schema to refuse by the field's name.
 */

/** Some SDKs send whatever an agent gives them, ids or none. One made of the content is the same at every poll. */
export const idOf = (content: unknown): string =>
  createHash("sha256").update(writeExact(content)).digest("base64url").slice(0, 22);

const MADE = "unnamed-";

/** The id of what has nothing but its content to tell it by. */
export const madeId = (content: unknown): string => MADE + idOf(content);
export const isMadeId = (id: string): boolean => id.startsWith(MADE);

/** Tells apart artifacts that share an id: the second is `id~2`, and so on. */
export class Numbering {
  readonly #taken: Set<string>;
  readonly #counts = new Map<string, number>();

  /** `earlier` are ids that have been given out already. */
  constructor(earlier: string[] = []) {
    this.#taken = new Set(earlier);
  }

  /** The id of the latest artifact that came as `id`. */
  latest(id: string): string {
    const count = this.#counts.get(id) ?? 1;
    return count === 1 ? id : `${id}~${count}`;
  }

  next(id: string): string {
    while (this.#taken.has(this.latest(id))) this.#counts.set(id, (this.#counts.get(id) ?? 1) + 1);
    this.#taken.add(this.latest(id));
    return this.latest(id);
  }
}

/** Gives a message or an artifact an id in `field`, if it has a number there or nothing. */
export function withId(value: unknown, field: string): unknown {
  if (!isObject(value)) return value;
  const given = value[field];
  if (isNumber(given)) return { ...value, [field]: String(given) };
  return given === undefined || given === "" ? { ...value, [field]: madeId(value) } : value;
}

/** A2A has two sides. Whatever a framework calls `assistant`, `model`, `tool` or `system` is on the agent's. */
export function properRole(role: unknown = ""): unknown {
  if (typeof role !== "string") return role === 0 ? "ROLE_AGENT" : role;
  return /^(role_)?(user|human)$/i.test(role) ? "ROLE_USER" : "ROLE_AGENT";
}

export function properState(state: unknown): unknown {
  if (typeof state !== "string") return state;
  const name = state
    .toUpperCase()
    .replace(/^TASK_STATE_/, "")
    .replace(/^(INPUT|AUTH)[- ]?REQUIRED$/, "$1_REQUIRED")
    .replace(/^CANCELLED$/, "CANCELED")
    .replace(/^(UNKNOWN)?$/, "UNSPECIFIED");
  return `TASK_STATE_${name}`;
}

/** As seconds this is the year 5138, and as milliseconds 1973. */
const FIRST_IN_MS = 1e11;

/** A time since the epoch becomes ISO 8601. A result is not worth losing for its time, so any other form is left out. */
export function properTimestamp(time: unknown): string | undefined {
  if (typeof time === "string") return time.length <= 64 ? time : undefined;
  const count = isObject(time)
    ? Number(time.seconds) + Number(time.nanos ?? 0) / 1e9
    : time instanceof Numeral
      ? Number(time)
      : time;
  if (typeof count !== "number") return undefined;
  const date = new Date(count < FIRST_IN_MS ? count * 1000 : count);
  return Number.isNaN(date.getTime()) ? undefined : date.toISOString();
}

/** PHP writes an empty map as a list. */
export const properMap = (map: unknown): unknown => (Array.isArray(map) && map.length === 0 ? undefined : map);

const CONTENTS = ["text", "raw", "url"];

/** A writer that prints default values puts empty strings beside a part's content. */
export function properPart(part: unknown): unknown {
  // The Go SDK writes an empty file so.
  if (isObject(part) && part.raw === null && !["text", "url", "data"].some((field) => field in part))
    return { ...part, raw: "" };
  if (!isObject(part) || !CONTENTS.some((field) => part[field] === "")) return part;
  const hasContent = part.data != null || CONTENTS.some((field) => part[field]);
  if (!hasContent) return part.text === "" ? { ...part, raw: null, url: null } : part;
  return Object.fromEntries(Object.entries(part).filter(([field, value]) => value !== "" || !CONTENTS.includes(field)));
}
