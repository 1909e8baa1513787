import { isNumber, Numeral } from "./exact-json.ts";
import { excess, intersect, literalSegment, SCOPE_LIMITS, scopeFault } from "./scope.ts";

/**
 * An operation's scope is one or more templates over a call's arguments. `{name}` is one encoded segment. The last
 * segment may be `{name*}`, a relative path, or `/{name*}`, an absolute one, with a segment for each folder.
 */

export type Templates = string | readonly string[];
type Arguments = Record<string, unknown>;

/** What a call needs. `paths` are those of its scopes that end in a path. */
export interface Needs {
  scope: string[];
  paths: string[];
}

/**
 * @limit Tool calls: One call needs at most {CALL_SCOPE_LIMITS.count} scopes, with {CALL_SCOPE_LIMITS.total}
 * characters in all.
 */
export const CALL_SCOPE_LIMITS = { count: 256, total: 65_536 } as const;

const PLACEHOLDER = /\{([^{}*:]+)\}/g;
const PATH = /(?<=^|:)(\/?)\{([^{}*:]+)\*\}$/;
/** The segment for a folder itself. No file has this name. */
const ITSELF = ".";

class Unfit extends Error {}

/** The scope that covers every call. A wildcard is a whole segment, so `pr-{n}` becomes `*`. */
export const widestScope = (template: string): string =>
  template
    .split(":")
    .map((segment) => (segment.includes("{") ? "*" : segment))
    .join(":");

/** Whether some call of the operation could lie within `held`. */
export const mayReach = (held: readonly string[], templates: Templates): boolean =>
  [templates].flat().every((template) => intersect(held, [widestScope(template)]).length > 0);

/** The names of the arguments that the scopes are made from. */
export const argumentsIn = (templates: Templates): string[] =>
  [templates].flat().flatMap((template) => template.match(/(?<=\{)[^{}*:]+/g) ?? []);

/** Why `template` is not one, or undefined if it is. */
export function templateFault(template: string): string | undefined {
  const sample = template.replace(PATH, "x").replace(PLACEHOLDER, "x");
  if (/[{}]/.test(sample)) return "write an argument as {name}, or a path as {name*}, which is the whole last segment";
  if (template.includes("}{")) return "two arguments in one segment need text between them, as in {owner}/{repo}";
  return scopeFault(sample);
}

/** The scopes of a call that `held` does not cover. Whoever holds everything in a folder may name the folder too. */
export const lacking = (held: readonly string[], { scope, paths }: Needs): string[] =>
  excess(held, scope).filter((one) => !paths.includes(one) || excess(held, [`${one}:*`]).length > 0);

/** The scopes by which a rule about everything in a folder also meets a call that names the folder. */
export const insideOf = (paths: readonly string[]): string[] => paths.map((path) => `${path}:${ITSELF}`);

/**
 * Servers differ in how often they decode a path, in what they take for a separator, and in what they strip from a
 * segment. So this is true of whatever any of them could read as "." or "..".
 */
export function couldClimb(segment: string): boolean {
  let text = segment.normalize("NFKC");
  for (let round = 0; round < 8; round++) {
    if (/(^|[/\\])\s*\.[\s.]*([/\\;?#\0]|$)/.test(text)) return true;
    const decoded = text.replace(/%u([0-9a-f]{4})|(?:%[0-9a-f]{2})+/gi, (run, unit?: string) =>
      unit ? String.fromCharCode(Number.parseInt(unit, 16)) : decodeLeniently(run),
    );
    if (decoded === text) return false;
    text = decoded.normalize("NFKC");
  }
  return true;
}

/** Some decoders take an overlong form, such as C0 AE for ".". */
function decodeLeniently(run: string): string {
  const shortest = run.replace(
    /%(?:c([01])|(?:e0|f0%80)%8([01]))%([89ab][0-9a-f])/gi,
    (_, two, more, last) =>
      `%${(Number(two ?? more) * 64 + (Number.parseInt(last, 16) & 63)).toString(16).padStart(2, "0")}`,
  );
  return Buffer.from(shortest.replaceAll("%", ""), "hex").toString();
}

function textOf(name: string, value: unknown): string {
  // Servers round other long numbers differently, so the scope might not name what the call acts on.
  if (value instanceof Numeral && !/^-?\d+$/.test(value.digits))
    throw new Unfit(`${name} has more digits than a double holds, so it must be a whole number in plain digits`);
  if (typeof value !== "string" && !isNumber(value) && typeof value !== "boolean")
    throw new Unfit(`${name} must be text, a number, true or false, or a list of those`);
  const text = String(value);
  if (text.length > SCOPE_LIMITS.length) throw new Unfit(`${name} is longer than ${SCOPE_LIMITS.length} characters`);
  if (/[\p{Cc}\p{Surrogate}]/u.test(text))
    throw new Unfit(`${name} must have no control character and no half of a surrogate pair`);
  return text;
}

const climbs = (name: string): Unfit => new Unfit(`${name} must have no ".." in any encoding, and no encoded "."`);

const foldersOf = (path: string): string[] => path.split("/").filter((part) => part !== "" && part !== ".");

/** A file has one spelling, or a rule that names it could be passed with another. */
function normalPath(name: string, value: unknown, absolute: boolean): string {
  if (typeof value !== "string") throw new Unfit(`${name} must be a path, or a list of paths`);
  const parts = foldersOf(textOf(name, value));
  if (parts.some(couldClimb)) throw climbs(name);
  if (value.includes("\\")) throw new Unfit(`${name} must have no backslash; separate folders with /`);
  const path = parts.join("/");
  if (/^["'\s]|\s$/.test(path)) throw new Unfit(`${name} must not start with a quote or a space, or end with a space`);
  if (absolute) {
    if (!value.startsWith("/")) throw new Unfit(`${name} must be an absolute path, which starts with /`);
    return `/${path}`;
  }
  if (value.startsWith("/") || /^(~[\w.-]*(\/|$)|[a-z]:|[a-z][\w+.-]*:\/)/i.test(path))
    throw new Unfit(`${name} must be relative to the resource's root, as docs/a.md is, with no leading /, ~ or drive`);
  return path || (value && ITSELF);
}

function itemsOf(input: Arguments, name: string): unknown[] {
  const value = Object.hasOwn(input, name) ? input[name] : undefined;
  const items = Array.isArray(value) ? value : [value];
  if (value === undefined || value === null || items.length === 0)
    throw new Unfit(`${name} is required, since the operation's settings name it`);
  if (items.length > CALL_SCOPE_LIMITS.count) throw tooMany();
  return items;
}

const tooMany = (): Unfit =>
  new Unfit(
    `a call needs at most ${CALL_SCOPE_LIMITS.count} scopes, of ${CALL_SCOPE_LIMITS.total} characters in all; split it`,
  );

/** `separator` is the text between this argument and the next in the same segment. */
function segmentOf(name: string, value: unknown, separator: string | undefined): string {
  const text = textOf(name, value);
  if (text === "") throw new Unfit(`${name} must not be empty`);
  // A server may well put it in a path.
  if (couldClimb(text)) throw climbs(name);
  const segment = literalSegment(text);
  if (separator && (segment + separator).indexOf(separator) < segment.length)
    throw new Unfit(`${name} must not contain ${JSON.stringify(separator)}`);
  return segment;
}

/** One scope for each combination of the items of the lists that the template names. */
function scopesOf(template: string, input: Arguments): string[] {
  const path = PATH.exec(template);
  const pieces = template.slice(0, path?.index).split(PLACEHOLDER);
  const choices = pieces.map((piece, index) => {
    if (index % 2 === 0) return [piece];
    const next = index + 2 < pieces.length ? pieces[index + 1] : undefined;
    return itemsOf(input, piece).map((item) => segmentOf(piece, item, next?.includes(":") ? undefined : next));
  });
  if (path) {
    const items = itemsOf(input, path[2] as string) as string[];
    choices.push(items.map((item) => foldersOf(item).map(literalSegment).join(":") || ITSELF));
  }
  if (choices.reduce((count, { length }) => count * length, 1) > CALL_SCOPE_LIMITS.count) throw tooMany();
  return choices.reduce((starts, ends) => starts.flatMap((start) => ends.map((end) => start + end)));
}

/** The scopes that a call needs, and its arguments as they are then to be sent; or why there are none. */
export function fillScope(templates: Templates, given: Arguments): (Needs & { input: Arguments }) | { fault: string } {
  const [all, input] = [[templates].flat(), { ...given }];
  try {
    for (const [, slash, name = ""] of all.map((template) => PATH.exec(template)).filter((found) => found !== null)) {
      const normal = itemsOf(input, name).map((item) => normalPath(name, item, slash === "/"));
      input[name] = Array.isArray(input[name]) ? normal : normal[0];
    }
    const filled = all.map((template) => ({ isPath: PATH.test(template), scopes: scopesOf(template, input) }));
    const scope = [...new Set(filled.flatMap(({ scopes }) => scopes))];
    if (scope.length > CALL_SCOPE_LIMITS.count || scope.join("").length > CALL_SCOPE_LIMITS.total) throw tooMany();
    const fault = scope.map(scopeFault).find((found) => found !== undefined);
    if (fault) return { fault: `the arguments make no scope: ${fault}` };
    const plain = new Set(filled.flatMap(({ isPath, scopes }) => (isPath ? [] : scopes)));
    return { scope, paths: scope.filter((one) => !plain.has(one)), input };
  } catch (error) {
    if (error instanceof Unfit) return { fault: error.message };
    throw error;
  }
}
