import { essenceOf } from "../../src/authority/media-type.ts";
import { asList, asRecord, asText, type Loose } from "./shapes.ts";

/** A2A parts, as a reader meets them. */

export interface Piece extends Loose {
  /** Its position among the parts, unless it was joined from several. */
  place?: number;
  /** Without its parameters, and empty if nobody named one. */
  type: string;
}

/** An artifact's text may come as a stream of chunks, of which only the first need say what they are. */
function continues(last: Piece | undefined, part: Loose): last is Piece {
  const agrees = (field: string): boolean => !part[field] || part[field] === last?.[field];
  const areTexts = typeof last?.text === "string" && typeof part.text === "string";
  return areTexts && !last.omitted && agrees("mediaType") && agrees("filename");
}

/** `textType` is for text that names no media type. With `streamed`, chunks of text are joined. */
export function piecesOf(parts: unknown, textType: string, streamed: boolean): Piece[] {
  const all: Piece[] = [];
  for (const [place, part] of asList(parts).map(asRecord).entries()) {
    const last = all.at(-1);
    if (streamed && continues(last, part))
      Object.assign(last, { text: `${last.text}${part.text}`, omitted: part.omitted, place: undefined });
    else {
      const type = asText(part.mediaType) || (typeof part.text === "string" ? textType : "");
      all.push({ ...part, place, type: essenceOf(type) });
    }
  }
  return all;
}

export const isMarkdown = ({ text, type }: Piece): boolean =>
  typeof text === "string" && /^text\/(x-)?markdown$/.test(type);

/** Undefined unless it is a web address that can be followed without a surprise: not the hub's own, and with no user in it. */
export function linkTo(url: string, hubOrigin: string): URL | undefined {
  if (!URL.canParse(url)) return undefined;
  const parsed = new URL(url);
  const isPlain = /^https?:$/.test(parsed.protocol) && parsed.username === "" && parsed.password === "";
  return isPlain && parsed.origin !== hubOrigin ? parsed : undefined;
}
