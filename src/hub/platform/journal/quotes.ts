import { isObject } from "../../../net/json.ts";
import type { Entry } from "./entry.ts";

/**
 * An explanation may quote a request, a file or another party, wherever it was made. So it belongs to an entry's
 * `content`, which can be erased and which a sink gets only if it asks.
 */

type Members = Entry["data"];

const EXPLANATIONS = new Set(["reason", "faults", "problem", "journalFault"]);
/** The `cause` of these is another server's answer. */
const CAUSED_OUTSIDE = new Set<Entry["type"]>(["push.failed", "notification.failed", "account.disconnected"]);

const isCode = (value: unknown): boolean => typeof value === "string" && /^[a-z]+(_[a-z]+)+$/.test(value);

function mayQuote(type: Entry["type"], data: Members, key: string): boolean {
  if (key === "cause") return CAUSED_OUTSIDE.has(type) || (type === "delegation.ended" && data.status === "denied");
  return EXPLANATIONS.has(key) && !(key === "reason" && isCode(data.reason));
}

function split(members: Members, isQuote: (key: string) => boolean): { data: Members; quotes?: Members } {
  const keys = Object.keys(members).filter((key) => members[key] != null && isQuote(key));
  if (keys.length === 0) return { data: members };
  return {
    data: Object.fromEntries(Object.entries(members).filter(([key]) => !keys.includes(key))),
    quotes: Object.fromEntries(keys.map((key) => [key, members[key]])),
  };
}

/** Parts an entry's facts into ids, rules and fixed words, and the text that may hold someone's words. */
export function setQuotesApart(type: Entry["type"], facts: Members): { data: Members; quotes?: Members } {
  let { data, quotes } = split(facts, (key) => mayQuote(type, facts, key));
  if (Array.isArray(data.accesses)) {
    const accesses = data.accesses.map((access: Members) => setQuotesApart(type, access));
    data = { ...data, accesses: accesses.map((access) => access.data) };
    if (accesses.some((access) => access.quotes))
      quotes = { ...quotes, reasons: accesses.map((access) => access.quotes?.reason ?? null) };
  }
  if (isObject(data.settings)) {
    const settings = split(data.settings, (key) => key === "card");
    data = { ...data, settings: settings.data };
    if (settings.quotes) quotes = { ...quotes, settings: settings.quotes };
  }
  return { data, quotes };
}
