import { z } from "zod";
import { mentionedNames } from "../../../authority/mention-text.ts";
import { anyId, text } from "../../platform/config/fields.ts";
import { append } from "../../platform/journal/append.ts";
import { Problem } from "../../platform/problem.ts";
import type { Batch, Store } from "../../platform/store/index.ts";
import type { Caller } from "../access/caller.ts";
import { enter } from "./rooms.ts";

/** What participants choose to share in a room. No post is ever read as an approval. */

/** @limit Rooms and the journal: A message mentions at most {MAX_MENTIONS} agents. */
const MAX_MENTIONS = 8;

export const messagePost = z.strictObject({
  text: text(16_384).min(1),
  mentions: z
    .array(anyId)
    .max(MAX_MENTIONS)
    .optional()
    .describe("Each agent here is given a task. For a person, the default is each @id in the text."),
  skills: z.record(anyId, text(128).min(1)).optional().describe("The skill to run, by the id of a mentioned agent"),
  answers: text(128).min(1).optional().describe("As a person, the id of the open question that this text answers"),
  newTask: z.boolean().optional().describe("Start a task even though a mentioned agent waits for your answer"),
  newContext: z.boolean().optional().describe("Start a new task and a new conversation with each mentioned agent"),
});

export const notePost = z.strictObject({
  kind: z.enum(["believed", "assumed", "decided", "context"]),
  text: text(65_536).min(1),
  data: z.unknown().optional(),
});

/** An agent's text may quote anyone, so only a person's is searched for mentions. */
export function mentionsIn({ principal }: Caller, post: z.output<typeof messagePost>): string[] {
  const mentions = [...new Set(post.mentions ?? (principal.kind === "user" ? mentionedNames(post.text) : []))];
  if (mentions.length > MAX_MENTIONS)
    throw new Problem(
      "invalid",
      "invalid_request",
      `a message has at most ${MAX_MENTIONS} mentions; put any other @word in backticks`,
    );
  const stray = Object.keys(post.skills ?? {}).find((agent) => !mentions.includes(agent));
  if (stray !== undefined)
    throw new Problem("invalid", "invalid_request", `skills: the message does not mention ${stray}`);
  return mentions;
}

interface Message {
  text: string;
  /** The ids of principals. */
  mentions: string[];
  /** The mentioned names that are nobody's id. One may be an address, so they are content, which can be erased. */
  unknown: string[];
}

export async function postMessage(
  batch: Batch,
  poster: Caller,
  room: string,
  { text, mentions, unknown }: Message,
): Promise<number> {
  await enter(batch, room, poster, "room.post");
  return append(batch, {
    type: "message.posted",
    actor: poster.principal.id,
    ...poster.place,
    room,
    data: { mentions },
    content: { text, ...(unknown.length > 0 && { unknown }) },
  });
}

export function postNote(
  store: Store,
  poster: Caller,
  room: string,
  { kind, ...content }: z.output<typeof notePost>,
): Promise<number> {
  return store.write(async (batch) => {
    await enter(batch, room, poster, "room.post");
    const by = { actor: poster.principal.id, ...poster.place };
    return append(batch, { type: "note.posted", source: "reported", ...by, room, data: { kind }, content });
  });
}
