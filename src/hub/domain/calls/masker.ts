import { LRUCache } from "lru-cache";
import { parseExact, writeExact } from "../../../authority/exact-json.ts";

const MASK = "[credential]";
/** Masking anything shorter would garble ordinary answers, and would let the value be read off what was masked. */
const MIN_LENGTH = 8;

const inJson = (text: string): string => JSON.stringify(text).slice(1, -1);

/** The part of a value's base64 that is the same whatever surrounds it, at each of the three alignments. */
function inBase64(value: string): string[] {
  return [0, 1, 2].flatMap((offset) => {
    const bytes = Buffer.concat([Buffer.alloc(offset), Buffer.from(value)]);
    const stable = (text: string): string =>
      text.slice(Math.ceil((offset * 4) / 3), Math.floor((bytes.length * 4) / 3));
    return [stable(bytes.toString("base64")), stable(bytes.toString("base64url"))];
  });
}

/** As servers commonly write a value back: as it is, in a URL, in JSON (PHP's and Go's too), in HTML and in base64. */
function spellingsOf(value: string): string[] {
  const escaped = (pattern: RegExp, write: (code: string) => string): string =>
    inJson(value).replace(pattern, (character) => write(character.charCodeAt(0).toString(16)));
  const json = [
    inJson(value),
    inJson(value).replaceAll("/", "\\/"),
    escaped(/[<>&]/g, (code) => `\\u00${code}`),
    escaped(/[<>&=']/g, (code) => `\\u00${code}`),
  ];
  const inUrl = encodeURIComponent(value);
  const html = value.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;").replaceAll('"', "&quot;");
  const inForm = new URLSearchParams({ "": value }).toString().slice(1);
  return [
    value,
    ...json,
    ...json.map(inJson),
    inUrl,
    inUrl.replace(/%../g, (code) => code.toLowerCase()),
    inForm,
    html,
    ...inBase64(value),
  ];
}

/** The secrets within a header's value. */
function secretsIn(name: string, value: string): string[] {
  if (name === "cookie") return [value.slice(value.indexOf("=") + 1)];
  const [, scheme = "", secret = value] = (name === "authorization" && /^(\S+) +(.+)/.exec(value)) || [];
  if (!/^basic$/i.test(scheme)) return [secret];
  const pair = Buffer.from(secret, "base64").toString();
  const [user, password] = [pair.slice(0, pair.indexOf(":")), pair.slice(pair.indexOf(":") + 1)];
  // Some APIs take their key as the user name, with no password or a fixed one.
  return [secret, pair, password.length < MIN_LENGTH && user.length >= 2 * MIN_LENGTH ? user : password];
}

const byCredential = new LRUCache<string, Masker>({ max: 4_096 });

const escapeRegExp = (text: string): string => text.replace(/[^\w]/g, "\\$&");
const asBytes = (text: string): string => Buffer.from(text).toString("latin1");

/** Takes a resource's credential out of what the resource answers, since some echo it. */
export class Masker {
  /** Each spelling's UTF-8 bytes, as Latin-1 text. */
  readonly #spellings: string[];
  readonly #inText: RegExp | undefined;
  readonly #inBytes: RegExp | undefined;

  static of(headers: Record<string, string>, query: Record<string, string> = {}): Masker {
    const key = JSON.stringify([headers, query]);
    let masker = byCredential.get(key);
    if (!masker) {
      masker = new Masker([
        ...Object.entries(headers).flatMap(([name, value]) => secretsIn(name, value)),
        ...Object.values(query),
      ]);
      byCredential.set(key, masker);
    }
    return masker;
  }

  constructor(secrets: string[]) {
    const spellings = [...new Set(secrets.filter(({ length }) => length >= MIN_LENGTH).flatMap(spellingsOf))];
    // The longest first, since one may hold another.
    spellings.sort((a, b) => b.length - a.length);
    this.#spellings = spellings.map(asBytes);
    if (spellings.length === 0) return;
    this.#inText = new RegExp(spellings.map(escapeRegExp).join("|"), "g");
    this.#inBytes = new RegExp(this.#spellings.map(escapeRegExp).join("|"), "g");
  }

  text(text: string): string {
    return this.#inText ? text.replace(this.#inText, MASK) : text;
  }

  /** Masks a parsed value's strings and keys, however the resource had escaped them. */
  json<T>(value: T): T {
    if (!this.#inText) return value;
    const json = writeExact(value);
    if (json === undefined || this.text(json) === json) return value;
    return parseExact(
      json.replace(/"[^"\\]*(?:\\.[^"\\]*)*"/g, (string) => JSON.stringify(this.text(JSON.parse(string)))),
    );
  }

  /** Holds back only a chunk's end that could be the start of a secret, so that an event stream is not delayed. */
  async *stream(chunks: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
    const pattern = this.#inBytes;
    if (!pattern) return yield* chunks;
    let kept = "";
    for await (const chunk of chunks) {
      const text = kept + chunk.toString("latin1");
      const cut = this.#cutOf(text, pattern);
      kept = text.slice(cut);
      if (cut > 0) yield Buffer.from(text.slice(0, cut).replace(pattern, MASK), "latin1");
    }
    if (kept) yield Buffer.from(kept.replace(pattern, MASK), "latin1");
  }

  /** For text that is still arriving: how many characters at its end must be held back, as `stream` would. */
  unfinished(text: string): number {
    if (!this.#inBytes) return 0;
    const bytes = asBytes(text);
    return Buffer.from(bytes.slice(this.#cutOf(bytes, this.#inBytes)), "latin1").toString().length;
  }

  #cutOf(text: string, pattern: RegExp): number {
    let cut = this.#unfinishedFrom(text);
    // A whole secret that lies across the cut is held back with it.
    if (cut < text.length)
      for (const { index, 0: found } of text.matchAll(pattern))
        if (index < cut && cut < index + found.length) cut = index;
    return cut;
  }

  /** The first position from which the rest of the text is a proper start of some spelling. */
  #unfinishedFrom(text: string): number {
    let first = text.length;
    for (const spelling of this.#spellings) {
      const initial = spelling[0] as string;
      let at = text.indexOf(initial, Math.max(0, text.length - spelling.length + 1));
      while (at >= 0 && at < first && !spelling.startsWith(text.slice(at))) at = text.indexOf(initial, at + 1);
      if (at >= 0) first = Math.min(first, at);
    }
    return first;
  }
}
