import { isUtf8 } from "node:buffer";
import type { ContentBlock, PromptCapabilities } from "@agentclientprotocol/sdk/unstable";
import type { Part } from "../../../a2a/model.ts";
import { writeExact } from "../../../authority/exact-json.ts";

type Refusal = { refused: string };

/**
 * An agent takes text that starts with a slash, or Gemini CLI with a dollar sign, for a command of its own. It runs that
 * with no permission request, and some commands install code or change its settings for every later task.
 */
const textBlock = (text: string): ContentBlock => ({
  type: "text",
  text: /^\s*[/$]/.test(text) ? `The request says:\n${text}` : text,
});

function blockOf(part: Part, place: number, can: PromptCapabilities): ContentBlock | Refusal {
  const { text, url, raw, data, filename, mediaType: mimeType } = part;
  const name = filename ?? `part ${place}`;
  const uri = `attachment:///${encodeURIComponent(Buffer.from(name).toString())}`;
  const asText = (content: string, type = mimeType): ContentBlock =>
    can.embeddedContext
      ? { type: "resource", resource: { uri, mimeType: type, text: content } }
      : textBlock(filename ? `${filename}:\n${content}` : content);
  const refuse = (why: string): Refusal => ({ refused: `${name}${mimeType ? ` (${mimeType})` : ""}: ${why}` });

  if (text !== undefined) return textBlock(text);
  // Agents read a link to a file without asking, so a caller may not name one of the connector's machine.
  if (url !== undefined)
    return /^https?:\/\//i.test(url)
      ? { type: "resource_link", uri: url, name, mimeType }
      : refuse("a link must start with http:// or https://");
  if (raw === undefined) return asText(writeExact(data ?? null), "application/json");
  const bytes = Buffer.from(raw, "base64");
  const medium = (["image", "audio"] as const).find((type) => mimeType?.toLowerCase().startsWith(`${type}/`));
  if (medium && can[medium]) return { type: medium, mimeType: mimeType as string, data: bytes.toString("base64") };
  if (medium) return refuse(`the agent takes no ${medium} input`);
  if (isUtf8(bytes) && !bytes.includes(0)) return asText(bytes.toString());
  if (can.embeddedContext) return { type: "resource", resource: { uri, mimeType, blob: bytes.toString("base64") } };
  return refuse("the agent takes no binary files");
}

/** A message's parts as a prompt. If the agent cannot take them all, it names those that it cannot. */
export function promptOf(parts: Part[], can: PromptCapabilities = {}): ContentBlock[] | Refusal {
  const blocks = parts.map((part, index) => blockOf(part, index + 1, can));
  const refused = blocks.flatMap((block) => ("refused" in block ? block.refused : []));
  return refused.length > 0 ? { refused: `cannot pass on ${refused.join("; ")}` } : (blocks as ContentBlock[]);
}
