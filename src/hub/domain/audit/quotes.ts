import { isObject } from "../../../net/json.ts";
import type { Entry } from "../../platform/journal/entry.ts";

/** An explanation may quote a request, a file or another party. So a sink gets it only if it asks for content. */

type Data = Entry["data"];

const EXPLANATIONS = new Set(["reason", "faults", "problem", "journalFault"]);
/** The `cause` of these is another server's answer. */
const CAUSED_OUTSIDE = new Set<Entry["type"]>(["push.failed", "notification.failed", "account.disconnected"]);

const isCode = (value: unknown): boolean => typeof value === "string" && /^[a-z]+(_[a-z]+)+$/.test(value);

function mayQuote(type: Entry["type"], data: Data, key: string): boolean {
  if (key === "cause") return CAUSED_OUTSIDE.has(type) || (type === "delegation.ended" && data.status === "denied");
  return EXPLANATIONS.has(key) && !(key === "reason" && isCode(data.reason));
}

/** An entry's ids, rules and fixed words. */
export function withoutQuotes(type: Entry["type"], data: Data): Data {
  const kept = Object.fromEntries(Object.entries(data).filter(([key]) => !mayQuote(type, data, key)));
  if (Array.isArray(kept.accesses)) kept.accesses = kept.accesses.map((access: Data) => withoutQuotes(type, access));
  if (isObject(kept.settings)) kept.settings = { ...kept.settings, card: undefined };
  return kept;
}
