import { parseJson } from "../src/net/json.ts";

/** A whole number below the one given. */
type Random = (below: number) => number;

/** Marsaglia's xorshift, so that a seed gives the same inputs everywhere. */
export function randomFrom(seed: number): Random {
  let state = Math.imul(seed, 0x9e3779b1) || 1;
  return (below) => {
    state ^= state << 13;
    state ^= state >>> 17;
    state ^= state << 5;
    return Math.floor(((state >>> 0) / 2 ** 32) * below);
  };
}

export const pick = <T>(random: Random, items: readonly T[]): T => items[random(items.length)] as T;

/** Long enough that a parser whose time grows with the square of its input takes seconds. */
const PUMPED_LENGTH = 60_000;
const MAX_INPUT_BYTES = 256 * 1024;

const KEYS = ["__proto__", "constructor", "prototype", "toString", "toJSON", "valueOf", "length", "then", ""];
const WORDS = [
  ...KEYS,
  ..." \t\n\r\0*:/\\\"'%&=?#.,-+@{}[]$~a0\u00a0\u2028\ufeff\ud800😀",
  ...["\r\n", "%00", "%ff", "\\u0000", "-1", "1e999", "9007199254740993", "null", "\x1b["],
];
const VALUES = [
  ...["null", "true", "false", "0", "-1", "0.5", "1e999", "4294967296", "[]", "{}", "[null]", "[[]]", "[{}]"],
  ...['{"__proto__":{"polluted":true}}', '{"toString":1,"valueOf":1}', '{"length":1e9}'],
  `${"[".repeat(60)}${"]".repeat(60)}`,
  ...WORDS.map((word) => JSON.stringify(word)),
];

const pumped = (piece: string): string => piece.repeat(Math.ceil(PUMPED_LENGTH / (piece.length || PUMPED_LENGTH)));

function mutateText(random: Random, text: string, other: string, word: string): string {
  const at = random(text.length + 1);
  const end = at + 1 + random(pick(random, [1, 4, 16, 128]));
  const [before, piece, after] = [text.slice(0, at), text.slice(at, end), text.slice(end)];
  if (random(40) === 0) return before + pumped(pick(random, [piece, word, piece + word])) + after;
  const lines = text.split("\n");
  const line = random(lines.length);
  const from = random(other.length);
  return pick(random, [
    () => before + after,
    () => before + word + after,
    () => before + word + piece + after,
    () => before + piece + piece + after,
    () => before + String.fromCharCode(text.charCodeAt(at) ^ (1 << random(8))) + text.slice(at + 1),
    () => before + other.slice(from, from + random(200)) + after,
    () => before + text.slice(at).replace(/\d+/, String(pick(random, [0, 1, 2, 255, 2 ** 31, 1e20]))),
    () => before,
    () => lines.toSpliced(line, 1).join("\n"),
    () => lines.toSpliced(line, random(2), pick(random, other.split("\n"))).join("\n"),
  ])();
}

type Place = [parent: Record<string, unknown>, key: string];

function placesIn(value: unknown): Place[] {
  if (typeof value !== "object" || value === null) return [];
  const parent = value as Place[0];
  return Object.keys(parent).flatMap((key): Place[] => [[parent, key], ...placesIn(parent[key])]);
}

/** Changes one member, and leaves the text valid JSON, so that it gets past the first check. */
function mutateJson(random: Random, value: unknown, other: unknown): string {
  const root = { value };
  const [parent, key] = pick(random, placesIn(root));
  const [donor, given] = pick(random, placesIn({ value: other }));
  const old = parent[key];
  const put = (name: string, item: unknown): unknown =>
    Reflect.defineProperty(parent, name, { value: item, enumerable: true, writable: true, configurable: true });
  const some = (): unknown => JSON.parse(pick(random, VALUES));
  const retext = (): unknown =>
    put(key, typeof old === "string" ? mutateText(random, old, old, pick(random, WORDS)) : some());
  pick(random, [
    () => put(key, some()),
    () => put(key, donor[given]),
    () => put(key, [old, old]),
    () => Reflect.deleteProperty(parent, key),
    () => put(Array.isArray(parent) ? key : given, donor[given]),
    () => put(Array.isArray(parent) ? key : pick(random, KEYS), random(2) ? old : some()),
    retext,
    retext,
  ])();
  return JSON.stringify(root.value) ?? "";
}

/** One to four changes to `input`, some of which borrow from `other`. Bytes are read as Latin-1, which loses none. */
export function mutate(random: Random, input: Buffer, other: Buffer): Buffer {
  let bytes = input;
  for (let left = pick(random, [1, 1, 1, 2, 2, 4]); left > 0; left--) {
    const [parsed, donor] = [parseJson(bytes.toString()), parseJson(other.toString())];
    const word = Buffer.from(pick(random, WORDS)).toString("latin1");
    bytes =
      "value" in parsed && random(8) > 0
        ? Buffer.from(mutateJson(random, parsed.value, "value" in donor ? donor.value : null))
        : Buffer.from(mutateText(random, bytes.toString("latin1"), other.toString("latin1"), word), "latin1");
  }
  return bytes.subarray(0, MAX_INPUT_BYTES);
}
