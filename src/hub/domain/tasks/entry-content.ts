import {
  type Abridged,
  abridge,
  abridgeArtifacts,
  headOf,
  type ListedArtifacts,
  PREVIEW_BYTES,
  type PreviewPart,
} from "../../../a2a/abridge.ts";
import { FROM_KEY } from "../../../a2a/extension.ts";
import { type Artifact, type Message, type Part, textOf } from "../../../a2a/model.ts";
import { cutText } from "../../../authority/cut-text.ts";
import { essenceOf } from "../../../authority/media-type.ts";
import { excerpt, MAX_EXCERPT } from "../../platform/journal/append.ts";
import { redact, redactSaid } from "../../platform/journal/redact.ts";
import type { Sql } from "../../platform/store/index.ts";
import type { Delegation } from "../delegation/delegations.ts";
import { adoptedCard } from "../directory/card-records.ts";
import { filledWithin } from "./contents.ts";
import { bytesApart, piecesOf, type StoredPart, type Stub } from "./parts.ts";

/** What a journal entry holds of a task's messages and artifacts: all of them, or else a preview that says what is missing. */

/** A character takes up to three bytes, so large parts with more than this cannot fit in an entry. */
const MAX_EXCERPT_BYTES = 3 * MAX_EXCERPT;

const MARKDOWN = "text/markdown";

export type MessageContent = Partial<Abridged> & {
  /** The text parts, joined by line breaks. */
  text?: string;
  /** All the parts, unless `text` says everything. */
  parts?: Part[];
  /** With a preview, the number of the task's event that has the whole message. */
  event?: number;
  /** The media type of text that names none. */
  textType?: string;
};

/** Markdown, if the agent's card says so of the task's skill. A card that also offers plain text leaves it open. */
export async function textTypeOf(sql: Sql, { to, skill }: Delegation): Promise<string | undefined> {
  const card = (await adoptedCard(sql, to))?.card;
  if (!card) return undefined;
  const used = card.skills.length === 1 ? card.skills[0] : card.skills.find(({ id }) => id === skill);
  const modes = (used?.outputModes?.length ? used.outputModes : card.defaultOutputModes).map(essenceOf);
  return modes.includes(MARKDOWN) && !modes.includes("text/plain") ? MARKDOWN : undefined;
}

const withoutStub = ({ stub, ...part }: StoredPart): PreviewPart => (stub ? { ...part, omitted: true } : part);

/** The text in a large part's first piece, which may end within an escape. */
async function firstPieceOf(sql: Sql, task: string, stub: Stub): Promise<string> {
  const { value: json } = await piecesOf(sql, task, stub).next();
  if (Buffer.byteLength(json) === stub.bytes) return JSON.parse(json);
  const whole = (json as string).replace(/\\(?:u[\da-f]{4}|[^u])|(\\.{0,4}$)/g, (found, cut) => (cut ? "" : found));
  return JSON.parse(`${whole}"`);
}

/** Messages or artifacts with as much of their large parts as an entry could hold. It reads a bounded amount. */
export async function filledForEntry<T extends { parts: StoredPart[] }>(
  sql: Sql,
  task: string,
  agent: string,
  holders: T[],
): Promise<T[]> {
  let left = MAX_EXCERPT_BYTES;
  async function fill(part: StoredPart): Promise<PreviewPart> {
    const { stub } = part;
    if (!stub) return part;
    if (stub.bytes <= left) {
      left -= stub.bytes;
      return (await filledWithin(sql, task, [{ parts: [part] }], Infinity))?.[0]?.parts[0] as Part;
    }
    if (stub.field !== "text" || left <= 0) return withoutStub(part);
    left -= PREVIEW_BYTES;
    const text = headOf(await firstPieceOf(sql, task, stub), PREVIEW_BYTES / 4, (said) => redact(said, agent));
    return { ...withoutStub(part), text };
  }
  const filled: T[] = [];
  for (const holder of holders) {
    const parts: PreviewPart[] = [];
    for (const part of holder.parts) parts.push(part.stub ? await fill(part) : part);
    filled.push({ ...holder, parts });
  }
  return filled;
}

/** A caller's message. `stored` is the same parts with stubs, which spare it the measuring of large ones. */
export function requestContent(given: Part[], stored: StoredPart[]): Pick<MessageContent, "parts" | keyof Abridged> {
  if (bytesApart(stored) <= MAX_EXCERPT_BYTES && excerpt(given)) return { parts: given };
  const parts = stored.map((part, place) => (part.stub?.field === "text" ? (given[place] as Part) : withoutStub(part)));
  return abridge(parts, PREVIEW_BYTES, redact);
}

/** An agent's message, which is the task's event number `event`. Undefined if it says nothing. */
export function messageContent(
  agent: string,
  message: Message | undefined,
  event: number,
  textType: string | undefined,
): MessageContent | undefined {
  if (!message) return undefined;
  let parts = message.parts.map(withoutStub);
  // The hub's own words are plain, whatever the agent writes.
  if (textType && message.metadata?.[FROM_KEY] === "hub")
    parts = parts.map((part) => ({ ...part, mediaType: "text/plain" }));
  const isOnlyText = parts.every(
    ({ text, filename, mediaType }) =>
      text !== undefined && !filename && (!mediaType || essenceOf(mediaType) === (textType ?? "text/plain")),
  );
  const mask = (said: string): string => redact(said, agent);
  const text = mask(textOf({ parts })) || undefined;
  const isPartial = parts.some(({ omitted }) => omitted);
  if (isOnlyText && !isPartial && !text) return undefined;
  const whole = { text, parts: isOnlyText ? undefined : redactSaid(agent, parts), textType };
  if (!isPartial && excerpt(whole)) return whole;
  const isCut = parts.some((part) => part.omitted && part.text !== undefined);
  return {
    text: text && cutText(text, Math.min(PREVIEW_BYTES, isCut ? text.length - 1 : text.length)),
    ...redactSaid(agent, abridge(parts, PREVIEW_BYTES, mask)),
    event,
    textType,
  };
}

export function artifactsContent(agent: string, given: Artifact[]): ListedArtifacts {
  const isWhole = given.every(({ parts }) => parts.every((part: PreviewPart) => !part.omitted)) && excerpt(given);
  const listed = isWhole ? { artifacts: given } : abridgeArtifacts(given, MAX_EXCERPT, (said) => redact(said, agent));
  return redactSaid(agent, listed);
}
