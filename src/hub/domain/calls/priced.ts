import { type Amount, type Amounts, amountOf, readAmount } from "../../../authority/budget.ts";
import { isObject } from "../../../net/json.ts";
import { argumentOf } from "../../platform/config/budgets.ts";
import type { Input, Operation } from "./operations.ts";
import { foldName, type Shape } from "./shape.ts";

/** A price is taken from the one place where the server reads that argument, or the caller could name its own. */

/** A dot leads into an object, unless the operation declares an argument with the dot in its name. */
function placeOf(name: string, { route, query }: Operation, shape: Shape | undefined): string[] | undefined {
  if (route?.includes(`{${name}}`) || query?.includes(name) || shape?.names.has(name)) return [name];
  const steps = name.split(".");
  let within = shape;
  for (const [depth, step] of steps.entries()) {
    const isFreeForm = within?.names.size === 0 && (within.open || depth > 0);
    if (within && !within.names.has(step) && !isFreeForm) return undefined;
    within = within?.member(step);
  }
  return steps;
}

/** A name without all that decoders and form parsers ignore, or take for a step into an object. */
const squashed = (name: string): string =>
  /^[a-zA-Z\d]*$/.test(name) ? name.toUpperCase() : foldName(name.replace(/\0.*|[-_.\s[\]]/gs, ""));

/**
 * The path of an undeclared member that a server could take for the one at `place`, such as `total[value]` or
 * `Total.VALUE` for `total.value`. `wanted` is the squashed rest of that place, and `place` is empty once off it.
 */
function rivalIn(value: unknown, wanted: string, place: string[], shape: Shape | undefined): string | undefined {
  if (!isObject(value)) return undefined;
  for (const name of Object.keys(value)) {
    const isOnPath = name === place[0];
    if (isOnPath ? place.length === 1 : shape?.names.has(name)) continue;
    const own = squashed(name);
    if (!isOnPath) {
      // In `amount[0]`, the brackets lead into the wanted member.
      let head = "";
      for (const part of name.split("[")) {
        head += squashed(part);
        if (head === wanted) return name;
        if (!wanted.startsWith(head)) break;
      }
    }
    if (own === "" || !wanted.startsWith(own)) continue;
    for (const member of [value[name]].flat()) {
      const inner = rivalIn(member, wanted.slice(own.length), isOnPath ? place.slice(1) : [], shape?.member(name));
      if (inner !== undefined) return `${name}.${inner}`;
    }
  }
  return undefined;
}

const memberAt = (value: unknown, name: string): unknown =>
  isObject(value) && Object.hasOwn(value, name) ? value[name] : undefined;

/** The amounts that a call is charged besides being counted, or why its arguments give none. */
export function priceOf(operation: Operation, input: Input, shape?: Shape): { price: Amounts } | { fault: string } {
  const price = new Map<string, Amount>();
  for (const [unit, given] of Object.entries(operation.charge ?? {})) {
    const name = argumentOf(given);
    if (name === undefined) {
      price.set(unit, amountOf(given));
      continue;
    }
    const place = placeOf(name, operation, shape);
    if (!place)
      return { fault: `${operation.name} is charged by ${name}, which its schema lacks; an admin must correct that` };
    const value = place.reduce(memberAt, input) ?? null;
    const amount = value === null ? "is required" : readAmount(value);
    if (typeof amount === "string") return { fault: `${name} ${amount}, since the call is charged that many ${unit}` };
    const rival = rivalIn(input, squashed(name), place, shape)?.slice(0, 200);
    if (rival !== undefined)
      return { fault: `a server could read ${rival} as ${name}; leave it out, or have an admin declare it` };
    price.set(unit, amount);
  }
  return { price };
}
