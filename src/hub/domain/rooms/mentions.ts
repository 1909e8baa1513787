import { z } from "zod";
import { A2AError, ruleOf } from "../../../a2a/errors.ts";
import { askersOf, withoutAddress } from "../../../authority/mention-text.ts";
import { append } from "../../platform/journal/append.ts";
import { Problem } from "../../platform/problem.ts";
import type { Sql } from "../../platform/store/index.ts";
import type { Caller } from "../access/caller.ts";
import { unknownDelegate } from "../delegation/rules.ts";
import { findPrincipal } from "../directory/principals.ts";
import type { Services } from "../services.ts";
import { newConversationView } from "../tasks/conversation.ts";
import { startTask } from "../tasks/operations.ts";
import { answerQuestion, visibleQuestion } from "../tasks/questions.ts";
import type { Relays } from "../tasks/relays.ts";
import { mentionableIn, type Named, nearest } from "./names.ts";
import { mentionsIn, type messagePost, postMessage } from "./posts.ts";
import { mayAnswer, openQuestionsIn, type Question, whyNotAnswerable } from "./questions.ts";
import { enter, memberSince } from "./rooms.ts";

type Post = z.output<typeof messagePost>;

const refusal = z.object({
  rule: z.string(),
  reason: z.string(),
  suggestion: z.string().optional().describe("The id that may have been meant"),
});
type Refusal = z.output<typeof refusal>;

export const postedView = z.object({
  id: z.number(),
  tasks: z.array(
    z.object({
      agent: z.string(),
      task: z.string().optional(),
      answered: z.string().optional().describe("The question that the message answered"),
      refused: refusal.optional(),
      newConversation: newConversationView.optional(),
    }),
  ),
  unreached: z
    .array(refusal.extend({ name: z.string() }))
    .describe("The mentions of people outside the room, and each @word that is nobody's id"),
});
type Posted = z.output<typeof postedView>;

const chainOf = (question: Question): string[] => JSON.parse(question.chain);

const askersIn = (question: Question): string[] => askersOf({ chain: chainOf(question), to: question.to_id });

/** @throws Problem unless the poster is a person who may answer that question of this room. */
async function questionToAnswer(sql: Sql, caller: Caller, room: string, id: string): Promise<Question> {
  if (caller.principal.kind !== "user")
    throw new Problem("forbidden", "forbidden", "an agent's message is never an answer; answer the question itself");
  const { question, delegation } = await visibleQuestion(sql, caller, id);
  if (question.room_id !== room)
    throw new Problem("invalid", "invalid_request", "answers: the question was asked in another room");
  const refused = whyNotAnswerable(caller, question, delegation);
  if (refused) throw refused;
  return question;
}

/** @throws Problem if a mention could as well be a reply to an open question. The hub does not guess which it is. */
async function checkNoQuestionWaits(sql: Sql, caller: Caller, room: string, names: string[]): Promise<void> {
  if (caller.principal.kind !== "user" || names.length === 0) return;
  for (const question of await openQuestionsIn(sql, room)) {
    const agent = askersIn(question).find((id) => names.includes(id));
    if (agent === undefined || !(await mayAnswer(sql, caller, question))) continue;
    const why = `${agent} is waiting for an answer to the question ${question.id}, so nothing was posted; answer the question, or ask for a new task`;
    throw new Problem("conflict", "question_open", why, undefined, { question: question.id });
  }
}

async function orRefusal<Done>(work: Promise<Done>): Promise<Done | { refused: Refusal }> {
  try {
    return await work;
  } catch (error) {
    if (!(error instanceof A2AError || error instanceof Problem)) throw error;
    return { refused: { rule: error instanceof Problem ? error.rule : ruleOf(error), reason: error.message } };
  }
}

/**
 * Whoever reads the message must also learn which of its mentions came to nothing, or started a new conversation.
 * A name in `unknown` is recorded by its place in that list, so that erasing the message erases its only copy.
 */
async function recordOutcomes(
  { store }: Services,
  caller: Caller,
  room: string,
  { id: message, tasks, unreached }: Posted,
  unknown: string[],
): Promise<void> {
  const refusals = [
    ...tasks.flatMap(({ agent, refused }) => (refused ? { name: agent, ...refused } : [])),
    ...unreached,
  ];
  const anew = tasks.flatMap(({ agent, newConversation }) =>
    newConversation ? { message, name: agent, previous: newConversation.previous } : [],
  );
  if (refusals.length + anew.length === 0) return;
  const by = { actor: caller.principal.id, ...caller.place, room };
  await store.write(async (batch) => {
    for (const { name, rule, reason, suggestion } of refusals) {
      const data = { message, rule, suggestion };
      const told = unknown.includes(name)
        ? { data: { ...data, unknown: unknown.indexOf(name) } }
        : { data: { ...data, name }, content: { reason } };
      await append(batch, { type: "mention.refused", ...by, ...told });
    }
    for (const data of anew) await append(batch, { type: "mention.new_conversation", ...by, data });
  });
}

/** Posts a message, and gives each agent that it mentions a task in the room. Their answers appear there. */
export async function postAndMention(
  context: Services,
  relays: Relays,
  caller: Caller,
  room: string,
  post: Post,
): Promise<Posted> {
  const { store } = context;
  const { text, answers, newTask, newContext } = post;
  const mentions = mentionsIn(caller, post);
  const skills = new Map(Object.entries(post.skills ?? {}));

  // 1. Tell an answer from a new task, before anything is posted.
  await enter(store, room, caller, "room.post");
  const question = answers === undefined ? undefined : await questionToAnswer(store, caller, room, answers);
  const names = mentions.filter((name) => !question || !askersIn(question).includes(name));
  if (!newTask && !newContext) await checkNoQuestionWaits(store, caller, room, names);

  // 2. Post the message, and give the answer.
  const principals = await Promise.all(mentions.map((name) => findPrincipal(store, name)));
  const unknown = mentions.filter((_, place) => !principals[place]);
  const ids = mentions.filter((_, place) => principals[place]);
  const id = await store.write((batch) => postMessage(batch, caller, room, { text, mentions: ids, unknown }));
  const posted: Posted = { id, tasks: [], unreached: [] };
  if (question) {
    const answering = answerQuestion(context, relays, caller, question.id, withoutAddress(text));
    const outcome = await orRefusal(answering.then(() => ({ answered: question.id })));
    posted.tasks.push({ agent: chainOf(question).at(-1) as string, ...outcome });
  }

  // 3. Start each agent's task, and say why any other name reaches nobody.
  let known: Promise<Named[]> | undefined;
  async function mention(name: string): Promise<Partial<Posted>> {
    const found = principals[mentions.indexOf(name)];
    if (found?.kind === "agent") {
      const starting = startTask(context, relays, caller, found, { text, room, newContext, skill: skills.get(name) });
      return { tasks: [{ agent: name, ...(await orRefusal(starting)) }] };
    }
    if (found?.kind === "user" && !found.disabled) {
      if (name === caller.principal.id || (await memberSince(store, room, found)) !== undefined) return {};
      const reason = `${name} is not in this room, and cannot read the message until someone adds them`;
      return { unreached: [{ name, rule: "not_in_room", reason }] };
    }
    known ??= mentionableIn(store, room);
    const suggestion = nearest(name, await known);
    const hint = suggestion === undefined ? "" : `; did you mean @${suggestion}?`;
    const { rule, reason } = unknownDelegate(name);
    // An @word in the text need not be meant for an agent.
    return post.mentions
      ? { tasks: [{ agent: name, refused: { rule, reason: reason + hint, suggestion } }] }
      : { unreached: [{ name, rule, reason: `no agent or person has the id ${name}${hint}`, suggestion }] };
  }
  for (const { tasks = [], unreached = [] } of await Promise.all(names.map(mention))) {
    posted.tasks.push(...tasks);
    posted.unreached.push(...unreached);
  }
  await recordOutcomes(context, caller, room, posted, unknown);
  return posted;
}
