import { parseExact, writeExact } from "../../../authority/exact-json.ts";
import { isObject } from "../../../net/json.ts";
import type { Entry } from "../../platform/journal/entry.ts";
import { readEntry } from "../../platform/journal/read.ts";
import { redactJson, redactSaid } from "../../platform/journal/redact.ts";
import { notFound, Problem } from "../../platform/problem.ts";
import type { Sql } from "../../platform/store/index.ts";
import type { Caller } from "../access/caller.ts";
import { findDelegation } from "../delegation/delegations.ts";
import { enter } from "../rooms/rooms.ts";
import { filledWithin, MAX_FILLED_BYTES } from "./contents.ts";
import { eventsOf, foldOf } from "./events.ts";
import { bytesApart, type StoredPart } from "./parts.ts";
import { readTask, type TaskRow } from "./tasks.ts";

/**
 * Finds an entry's message or artifact whole: in the entry, or else in the task that the entry has a preview of. An
 * agent that was called directly reports its artifacts in any shape that it likes.
 */

export interface Wanted {
  room: string;
  entry: number;
  /** Default: the entry's message. */
  artifact?: number;
  /** Default: all the parts. */
  part?: number;
}

interface Download {
  /** The message or artifact, with only the part that was asked for. */
  holder: unknown;
  /** The media type of text that names none. */
  textType?: string;
}

/** Waits until this much may be read into memory. */
type Admit = (bytes: number) => Promise<void>;
type Holder = { parts: StoredPart[] };

export const fieldOf = (value: unknown, name: string): unknown => (isObject(value) ? value[name] : undefined);
export const listIn = (value: unknown, name: string): unknown[] => {
  const list = fieldOf(value, name);
  return Array.isArray(list) ? list : [];
};

const erased = (): Problem => new Problem("gone", "erased", "this task's results have been erased");

const notReported = (): Problem =>
  new Problem(
    "not_found",
    "not_reported",
    "the agent was called directly and did not report all of this artifact; get it from the caller, or call through the gateway",
  );

function withPart<T>(holder: T, part: number | undefined): T {
  if (part === undefined) return holder;
  const parts = listIn(holder, "parts").slice(part, part + 1);
  if (parts.length === 0) throw notFound("part");
  return { ...holder, parts };
}

/** A preview's part, if it is whole. */
function fromPreview(listed: unknown, part: number | undefined): object | undefined {
  const found = part === undefined ? undefined : listIn(listed, "preview")[part];
  return isObject(found) && !found.omitted ? { name: fieldOf(listed, "name"), parts: [found] } : undefined;
}

async function fromTask(
  sql: Sql,
  entry: Entry,
  part: number | undefined,
  admit: Admit,
  pick: (task: TaskRow) => Promise<Holder | undefined>,
): Promise<unknown> {
  const id = (await findDelegation(sql, entry.delegation as string))?.task;
  const task = id ? await readTask(sql, id) : undefined;
  // Retention has removed the task, or an erasure has emptied it.
  const found = task && (await pick(task));
  if (!task || !found) throw erased();
  const wanted = withPart(found, part);
  const bytes = bytesApart(wanted.parts);
  // Secrets are masked in the whole, so it cannot go out a piece at a time.
  if (bytes > 0 && bytes <= MAX_FILLED_BYTES) await admit(bytes);
  const [whole] = (await filledWithin(sql, task.id, [wanted], MAX_FILLED_BYTES)) ?? [];
  if (!whole)
    throw new Problem(
      "unprocessable",
      "content_too_large",
      "this is too large to download at once; ask for one part, or get the task at the gateway",
    );
  // The room is shown no more than an entry would have held.
  return parseExact(redactJson(writeExact(redactSaid(task.agent_id, whole))));
}

function artifactOf(sql: Sql, entry: Entry, place: number, part: number | undefined, admit: Admit): unknown {
  const all = listIn(entry.content, "artifacts");
  const isOnlyNamed = (artifact: unknown): boolean =>
    Array.isArray(fieldOf(artifact, "parts")) && listIn(artifact, "parts").length === 0;
  if (place < all.length && !isOnlyNamed(all[place])) return withPart(all[place], part);
  // Entries in format 1 name the first artifacts, and do not count the rest.
  const count =
    entry.content?.artifactCount ?? (entry.source === "hub" && all.some(isOnlyNamed) ? Infinity : all.length);
  if (place >= Number(count)) throw notFound("artifact");
  const previewed = fromPreview(all[place], part);
  if (previewed) return previewed;
  // The task that a reported entry names could be anyone's.
  if (entry.source === "reported") throw notReported();
  return fromTask(sql, entry, part, admit, async ({ id, last_event }) => {
    const { artifacts } = (await foldOf(sql, id, last_event)).view({ historyLength: 0 });
    if (artifacts && place >= artifacts.length) throw notFound("artifact");
    return artifacts?.[place];
  });
}

function messageOf(sql: Sql, entry: Entry, part: number | undefined, admit: Admit): unknown {
  const { text, parts, event } = entry.content ?? {};
  if (entry.source === "hub" && typeof event === "number")
    return (
      fromPreview(entry.content, part) ??
      fromTask(sql, entry, part, admit, async ({ id }) => {
        const { value } = await eventsOf(sql, id, event - 1, event).next();
        const { message, statusUpdate, task } = value?.event ?? {};
        const found = message ?? statusUpdate?.status.message ?? task?.history?.[0];
        return found && { parts: found.parts };
      })
    );
  if (Array.isArray(parts)) return withPart({ parts }, part);
  if (typeof text === "string") return withPart({ parts: [{ text }] }, part);
  throw notFound("message");
}

/** @throws Problem if the caller may not read the entry, or the hub does not have what is wanted. */
export async function findDownload(sql: Sql, caller: Caller, wanted: Wanted, admit: Admit): Promise<Download> {
  const { room, artifact, part } = wanted;
  const entry = wanted.entry >= (await enter(sql, room, caller)) ? await readEntry(sql, wanted.entry) : undefined;
  if (entry?.room !== room || (artifact !== undefined && entry.type !== "task.ended"))
    throw notFound(artifact === undefined ? "message" : "artifact");
  if (entry.erased) throw erased();
  const holder = await (artifact === undefined
    ? messageOf(sql, entry, part, admit)
    : artifactOf(sql, entry, artifact, part, admit));
  return { holder, textType: entry.content?.textType as string | undefined };
}
