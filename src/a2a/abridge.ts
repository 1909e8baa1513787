import { startOf } from "../authority/cut-text.ts";
import { writeExact } from "../authority/exact-json.ts";
import type { Artifact, Part } from "./model.ts";

/** What a room's record keeps of parts that are too large for it. Whatever is left out is marked. */

/** @limit Rooms and the journal: A direct call's status, progress or question has at most {MAX_REPORTED_TEXT} characters. */
export const MAX_REPORTED_TEXT = 128 * 1024;
/**
 * @limit Rooms and the journal: Of a message or an artifact that is too large for its entry, the entry keeps a preview
 * of up to {PREVIEW_BYTES}. It lists up to {MAX_LISTED} such artifacts, and counts the rest.
 */
export const PREVIEW_BYTES = 128 * 1024;
const MAX_LISTED = 1_000;
const MAX_NAME = 256;
/** A text is masked this far past its cut, or half a secret would be left. */
const MASK_AHEAD = 16_384;

/** With `omitted`, the part's content is missing or, if it has text, that is only the start. */
export type PreviewPart = Part & { omitted?: true };

export interface Abridged {
  /** The first parts, each in its own position. */
  preview: PreviewPart[];
  partCount: number;
}

type Mask = (text: string) => string;

const bytesOf = (value: unknown): number => Buffer.byteLength(writeExact(value));
const shortened = (name: string | undefined): string | undefined => name && startOf(name, MAX_NAME);

/** Long content is not written out just to be measured. */
const sizeOf = (part: Part, most: number): number =>
  (part.raw ?? part.text ?? "").length > most ? Infinity : bytesOf(part) + 1;

/** The start of a text, masked, that takes at most `bytes` in JSON. */
export function headOf(text: string, bytes: number, mask: Mask = (same) => same): string {
  let head = mask(text.slice(0, bytes + MASK_AHEAD));
  if (text.length > bytes + MASK_AHEAD) head = startOf(head, head.length - MASK_AHEAD);
  for (let size = bytesOf(head); head !== "" && size > bytes; size = bytesOf(head))
    head = startOf(head, Math.floor((head.length * bytes) / size));
  return head;
}

/** The parts that fit in `bytes`. One large part takes only half of what is left, so that those after it are listed. */
export function abridge(parts: PreviewPart[], bytes: number = PREVIEW_BYTES, mask?: Mask): Abridged {
  const preview: PreviewPart[] = [];
  let left = bytes;
  for (const part of parts) {
    const kept: PreviewPart =
      sizeOf(part, left) <= left
        ? part
        : {
            text: part.text && headOf(part.text, Math.floor(left / 2), mask),
            filename: shortened(part.filename),
            mediaType: shortened(part.mediaType),
            omitted: true,
          };
    left -= sizeOf(kept, left);
    if (left < 0) break;
    preview.push(kept);
  }
  return { preview, partCount: parts.length };
}

export type ListedArtifacts = {
  /** One that is too large has `parts: []`, and a preview. */
  artifacts: (Artifact & Partial<Abridged>)[];
  /** Given if the list lacks the last ones. */
  artifactCount?: number;
};

/** The artifacts within `bytes`. A quarter of that is kept for names, so that large artifacts do not hide later ones. */
export function abridgeArtifacts(given: Artifact[], bytes: number, mask?: Mask): ListedArtifacts {
  const artifacts: ListedArtifacts["artifacts"] = [];
  let left = bytes;
  for (const artifact of given.slice(0, MAX_LISTED)) {
    const parts: PreviewPart[] = artifact.parts;
    const spare = Math.max(0, left - Math.floor(bytes / 4));
    const mayFit = parts.every((part) => !part.omitted && sizeOf(part, spare) <= spare);
    const kept =
      mayFit && bytesOf(artifact) <= spare
        ? artifact
        : {
            artifactId: startOf(artifact.artifactId, MAX_NAME),
            name: shortened(artifact.name),
            parts: [],
            ...abridge(parts, Math.min(PREVIEW_BYTES, spare), mask),
          };
    left -= bytesOf(kept) + 1;
    if (left < 0) break;
    artifacts.push(kept);
  }
  return artifacts.length < given.length ? { artifacts, artifactCount: given.length } : { artifacts };
}
