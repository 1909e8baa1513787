import { extension, lookup } from "mime-types";
import { essenceOf } from "../../../authority/media-type.ts";

/** Types that the registry lacks, or for which its first extension is not the one in use. */
const EXTENSIONS = new Map([
  ["audio/mpeg", "mp3"],
  ["application/x-ndjson", "ndjson"],
  ["application/yaml", "yaml"],
  ["text/x-diff", "diff"],
  ["text/x-patch", "patch"],
  ["text/x-python", "py"],
  ["text/x-typescript", "ts"],
]);

/** These say too little to overrule a name. */
const GENERIC = ["", "text/plain", "application/octet-stream"];

interface Named {
  filename?: string;
  /** Any words, such as an artifact's name. */
  name: string;
  mediaType?: string;
}

/** A filename keeps its extension. Any other name gets that of the media type, or else `fallback`. */
export function fileNameOf({ filename, name, mediaType = "" }: Named, fallback: string): string {
  if (filename && /\.\w+$/.test(filename)) return filename;
  const stem = filename || name;
  const type = essenceOf(mediaType);
  const known = GENERIC.includes(type)
    ? undefined
    : (EXTENSIONS.get(type) ?? (extension(type) || /\+(json|xml)$/.exec(type)?.[1]));
  // The end of "Report v1.2" is no extension.
  const own = /\.([a-z][a-z\d]{0,7}|7z)$/i.exec(stem)?.[1]?.toLowerCase();
  const suits = own && (!known || own === known || [type, false].includes(lookup(own)));
  return suits ? stem : `${stem}.${known ?? fallback}`;
}
