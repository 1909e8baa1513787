import { z } from "zod";
import { parseExact, writeExact } from "../../../authority/exact-json.ts";
import type { Transfer } from "../../../net/body.ts";
import { isObject } from "../../../net/json.ts";
import { closeSignal } from "../../../net/sse.ts";
import type { Caller } from "../../domain/access/caller.ts";
import { enter } from "../../domain/rooms/rooms.ts";
import type { Uses } from "../../domain/services.ts";
import { filledWithin, MAX_FILLED_BYTES } from "../../domain/tasks/contents.ts";
import { foldOf } from "../../domain/tasks/events.ts";
import { bytesApart } from "../../domain/tasks/parts.ts";
import { readTask } from "../../domain/tasks/tasks.ts";
import { readEntry } from "../../platform/journal/read.ts";
import { redactJson, redactSaid } from "../../platform/journal/redact.ts";
import { Allowance } from "../../platform/limits/bytes.ts";
import { keyOf } from "../../platform/limits/key.ts";
import { notFound, Problem } from "../../platform/problem.ts";
import { limitKeyOf } from "../http/admission.ts";
import { type Attachment, sendAttachment } from "./attachment.ts";
import { type Api, idParams } from "./route.ts";

/** A task's results as files. An agent that was called directly reports them in any shape that it likes. */

const position = z.coerce.number().int().min(0);
const artifactParams = idParams.extend({ entry: position, artifact: position });

const fieldOf = (value: unknown, name: string): unknown => (isObject(value) ? value[name] : undefined);
const listIn = (value: unknown, name: string): unknown[] => {
  const list = fieldOf(value, name);
  return Array.isArray(list) ? list : [];
};
const textIn = (value: unknown, name: string): string | undefined => {
  const text = fieldOf(value, name);
  return typeof text === "string" ? text : undefined;
};

const erased = (): Problem => new Problem("gone", "erased", "this task's results have been erased");

const notReported = (): Problem =>
  new Problem(
    "not_found",
    "not_reported",
    "the agent was called directly and reported only this artifact's name; get it from the caller, or call through the gateway",
  );

async function findArtifact(
  { store }: Uses<"store">,
  caller: Caller,
  params: z.output<typeof artifactParams>,
  admit: (bytes: number) => Promise<void>,
): Promise<unknown> {
  const since = await enter(store, params.id, caller);
  const entry = params.entry >= since ? await readEntry(store, params.entry) : undefined;
  if (entry?.room !== params.id || entry.type !== "task.ended") throw notFound("artifact");
  if (entry.erased) throw erased();
  const listed = listIn(entry.content, "artifacts");
  const isAbridged = listed.length > 0 && listed.every((artifact) => listIn(artifact, "parts").length === 0);
  // The task that a reported entry names could be anyone's.
  if (entry.source === "reported" || !isAbridged) {
    if (params.artifact >= listed.length) throw notFound("artifact");
    if (isAbridged && listed.every((artifact) => Array.isArray(fieldOf(artifact, "parts")))) throw notReported();
    return listed[params.artifact];
  }
  const task = await readTask(store, entry.data.task as string);
  // Retention has removed it.
  if (!task) throw erased();
  const { artifacts } = (await foldOf(store, task.id, task.last_event)).view({ historyLength: 0 });
  if (!artifacts) throw erased();
  if (params.artifact >= artifacts.length) throw notFound("artifact");
  const wanted = artifacts.slice(params.artifact, params.artifact + 1);
  const bytes = bytesApart(wanted.flatMap(({ parts }) => parts));
  // Secrets are masked in the whole, so it cannot go out a piece at a time.
  if (bytes > 0 && bytes <= MAX_FILLED_BYTES) await admit(bytes);
  const [artifact] = (await filledWithin(store, task.id, wanted, MAX_FILLED_BYTES)) ?? [];
  if (!artifact)
    throw new Problem(
      "unprocessable",
      "content_too_large",
      "the artifact is too large to download here; get its task at the gateway",
    );
  // The room is shown no more than an entry would have held.
  return parseExact(redactJson(writeExact(redactSaid(task.agent_id, artifact))));
}

const asText = (name: string, text: string): Attachment => ({ name, extension: ".txt", bytes: Buffer.from(text) });
const asJson = (name: string, value: unknown): Attachment => ({
  name,
  extension: ".json",
  bytes: Buffer.from(writeExact(value)),
});

const nameOf = (artifact: unknown, part: unknown): string =>
  textIn(part, "filename") || textIn(artifact, "name") || "artifact";

/** Undefined for what is no part. */
function fileOfPart(artifact: unknown, part: unknown): Attachment | undefined {
  const name = nameOf(artifact, part);
  const [text, raw, data] = [textIn(part, "text"), textIn(part, "raw"), fieldOf(part, "data")];
  if (text !== undefined) return asText(name, text);
  if (raw !== undefined)
    return /^[\w+/-]*={0,2}$/.test(raw) ? { name, extension: ".bin", bytes: Buffer.from(raw, "base64") } : undefined;
  if (textIn(part, "url") !== undefined)
    throw new Problem("unprocessable", "url_part", "this part only names a URL, and the hub fetches none for an agent");
  return data === undefined ? undefined : asJson(name, data);
}

function fileOfArtifact(artifact: unknown): Attachment {
  const parts = listIn(artifact, "parts");
  const texts = parts.map((part) => textIn(part, "text"));
  // A streamed text comes as many parts, cut anywhere.
  if (parts.length > 1 && !texts.includes(undefined)) return asText(nameOf(artifact, parts[0]), texts.join(""));
  const sole = parts.length === 1 ? fileOfPart(artifact, parts[0]) : undefined;
  return sole ?? asJson(`${nameOf(artifact, undefined).replace(/\.json$/, "")}.json`, artifact);
}

export function artifactRoutes(api: Api, context: Uses<"store" | "limits">): void {
  const bytes = z.unknown().meta({ type: "string", format: "binary" });
  const schema = {
    tags: ["rooms"],
    summary: "Download an artifact of a task.ended entry",
    params: artifactParams,
    response: { 200: { description: "An attachment", content: { "application/octet-stream": { schema: bytes } } } },
  };
  api.get("/rooms/:id/entries/:entry/artifacts/:artifact", { schema }, async ({ caller, params }, reply) => {
    const { limits } = context;
    const [limitKey, closed] = [limitKeyOf(caller), closeSignal(reply.raw)];
    const allowance = new Allowance(limits.bytes, keyOf(limitKey));
    const transfer: Transfer = { bytes: 0, isOver: false, refuse: () => void reply.raw.destroy() };
    function free(): void {
      transfer.isOver = true;
      allowance.free();
    }
    try {
      const admit = (bytes: number) => limits.admitBytes(allowance, limitKey, bytes, closed);
      const file = fileOfArtifact(await findArtifact(context, caller, params, admit));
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
  });
}
