import { randomUUID } from "node:crypto";
import type { ArtifactUpdate, Part } from "../../a2a/model.ts";

export interface ArtifactOptions {
  name?: string;
  /** With bytes or a URL. */
  filename?: string;
  mediaType?: string;
  /** Adds to the artifact of this id, which an earlier call returned. */
  appendTo?: string;
  /** More chunks will follow. */
  more?: boolean;
}

function partOf(content: unknown): Part {
  if (typeof content === "string") return { text: content };
  if (content instanceof URL) return { url: content.href };
  if (content instanceof Uint8Array) return { raw: Buffer.from(content).toString("base64") };
  return { data: JSON.parse(JSON.stringify(content)), mediaType: "application/json" };
}

/** Text, bytes, a URL and any other value become a text, file, file and data part. */
export function artifactUpdate(
  content: unknown,
  { name, filename, mediaType, appendTo, more }: ArtifactOptions,
): Omit<ArtifactUpdate, "taskId"> {
  const part = { ...partOf(content), ...(filename && { filename }), ...(mediaType && { mediaType }) };
  const artifact = { artifactId: appendTo ?? randomUUID(), ...(name && { name }), parts: [part] };
  return { artifact, ...(appendTo && { append: true }), ...(!more && { lastChunk: true }) };
}
