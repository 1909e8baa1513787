import { writeExact } from "../../src/authority/exact-json.ts";

export interface Difference {
  path: string[];
  /** Undefined where there was, or is, nothing. */
  before: unknown;
  after: unknown;
}

const isPlain = (value: unknown): value is Record<string, unknown> =>
  typeof value === "object" && value !== null && Object.getPrototypeOf(value) === Object.prototype;

/** A list whose items each have an id of their own, such as a card's skills, by those ids. */
function byId(list: unknown): Map<string, unknown> | undefined {
  if (!Array.isArray(list) || !list.every((item) => isPlain(item) && typeof item.id === "string")) return undefined;
  const items = new Map<string, unknown>(list.map((item) => [item.id, item]));
  return items.size === list.length ? items : undefined;
}

function membersOf(before: unknown, after: unknown): [Map<string, unknown>, Map<string, unknown>] | undefined {
  if (isPlain(before) && isPlain(after)) return [new Map(Object.entries(before)), new Map(Object.entries(after))];
  const [was, now] = [byId(before), byId(after)];
  if (!was || !now) return undefined;
  // A new order is a change too, and only the whole list shows it.
  const order = (of: typeof was, other: typeof was): string =>
    JSON.stringify([...of.keys()].filter((id) => other.has(id)));
  return order(was, now) === order(now, was) ? [was, now] : undefined;
}

/** Every place at which two JSON values differ. The order of an object's keys does not count. */
export function differences(before: unknown, after: unknown, path: string[] = []): Difference[] {
  const members = membersOf(before, after);
  if (!members) return writeExact(before) === writeExact(after) ? [] : [{ path, before, after }];
  const [was, now] = members;
  return [...new Set([...was.keys(), ...now.keys()])].flatMap((key) =>
    differences(was.get(key), now.get(key), [...path, key]),
  );
}
