import type { FastifyReply } from "fastify";
import { z } from "zod";
import { writeExact } from "../../../authority/exact-json.ts";
import type { Transfer } from "../../../net/body.ts";
import { closeSignal } from "../../../net/sse.ts";
import type { Caller } from "../../domain/access/caller.ts";
import type { Uses } from "../../domain/services.ts";
import { fieldOf, findDownload, listIn, type Wanted } from "../../domain/tasks/downloads.ts";
import { Allowance } from "../../platform/limits/bytes.ts";
import { keyOf } from "../../platform/limits/key.ts";
import { Problem } from "../../platform/problem.ts";
import { limitKeyOf } from "../http/admission.ts";
import { type Attachment, sendAttachment } from "./attachment.ts";
import { fileNameOf } from "./file-name.ts";
import { type Api, idParams } from "./route.ts";

/** An entry's message and artifacts as files. */

const position = z.coerce.number().int().min(0);

const textIn = (value: unknown, name: string): string | undefined => {
  const text = fieldOf(value, name);
  return typeof text === "string" ? text : undefined;
};

/** Undefined for what is no part. */
function fileOfPart(part: unknown, name: string, textType: string | undefined): Attachment | undefined {
  const [filename, mediaType] = [textIn(part, "filename"), textIn(part, "mediaType")];
  const file = (bytes: Buffer, type: string | undefined, fallback: string): Attachment => ({
    name: fileNameOf({ filename, name, mediaType: type }, fallback),
    extension: `.${fallback}`,
    bytes,
  });
  const [text, raw, data] = [textIn(part, "text"), textIn(part, "raw"), fieldOf(part, "data")];
  if (text !== undefined) return file(Buffer.from(text), mediaType || textType, "txt");
  if (raw !== undefined)
    return /^[\w+/-]*={0,2}$/.test(raw) ? file(Buffer.from(raw, "base64"), mediaType, "bin") : undefined;
  if (textIn(part, "url") !== undefined)
    throw new Problem("unprocessable", "url_part", "this part only names a URL, and the hub fetches none for an agent");
  return data === undefined ? undefined : file(Buffer.from(writeExact(data)), "application/json", "json");
}

/** A message's texts are lines. An artifact's are chunks of a stream, cut anywhere. */
function fileOf(noun: "message" | "artifact", holder: unknown, textType: string | undefined): Attachment {
  const [name, parts] = [textIn(holder, "name") || noun, listIn(holder, "parts")];
  const texts = parts.map((part) => textIn(part, "text"));
  const filenames = new Set(parts.flatMap((part) => textIn(part, "filename") || []));
  const isOneText = parts.length > 1 && !texts.includes(undefined) && filenames.size <= 1;
  const sole = isOneText ? [{ ...(parts[0] as object), text: texts.join(noun === "message" ? "\n" : "") }] : parts;
  const file = sole.length === 1 ? fileOfPart(sole[0], name, textType) : undefined;
  return (
    file ?? { name: `${name.replace(/\.json$/, "")}.json`, extension: ".json", bytes: Buffer.from(writeExact(holder)) }
  );
}

export function artifactRoutes(api: Api, { store, limits }: Uses<"store" | "limits">): void {
  async function download(caller: Caller, wanted: Wanted, reply: FastifyReply): Promise<FastifyReply> {
    const [limitKey, closed] = [limitKeyOf(caller), closeSignal(reply.raw)];
    const allowance = new Allowance(limits.bytes, keyOf(limitKey));
    const transfer: Transfer = { bytes: 0, isOver: false, refuse: () => void reply.raw.destroy() };
    function free(): void {
      transfer.isOver = true;
      allowance.free();
    }
    try {
      const admit = (bytes: number) => limits.admitBytes(allowance, limitKey, bytes, closed);
      const { holder, textType } = await findDownload(store, caller, wanted, admit);
      const file = fileOf(wanted.artifact === undefined ? "message" : "artifact", holder, textType);
      if (!allowance.isHeld) return sendAttachment(reply, file);
      limits.watchPace(limitKey, transfer, transfer.refuse);
      return sendAttachment(reply, file, transfer);
    } catch (error) {
      // A caller who leaves the queue is no failure of the hub's.
      if (error === closed.reason) return reply.hijack();
      throw error;
    } finally {
      // Not before the artifact is read, or callers who hang up would leave their copies uncounted.
      if (closed.aborted) free();
      else closed.addEventListener("abort", free);
    }
  }

  const bytes = z.unknown().meta({ type: "string", format: "binary" });
  const params = idParams.extend({ entry: position });
  const common = {
    tags: ["rooms"],
    querystring: z.object({ part: position.optional().describe("Only this part, counting from 0") }),
    response: { 200: { description: "An attachment", content: { "application/octet-stream": { schema: bytes } } } },
  };
  api.get(
    "/rooms/:id/entries/:entry/artifacts/:artifact",
    {
      schema: {
        ...common,
        summary: "Download an artifact of a task.ended entry",
        params: params.extend({ artifact: position }),
      },
    },
    ({ caller, params: { id: room, entry, artifact }, query }, reply) =>
      download(caller, { room, entry, artifact, part: query.part }, reply),
  );
  api.get(
    "/rooms/:id/entries/:entry/message",
    { schema: { ...common, summary: "Download the whole message of an entry", params } },
    ({ caller, params: { id: room, entry }, query }, reply) =>
      download(caller, { room, entry, part: query.part }, reply),
  );
}
