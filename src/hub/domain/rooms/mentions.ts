import { z } from "zod";
import { A2AError, ruleOf } from "../../../a2a/errors.ts";
import { askersOf, withoutAddress } from "../../../authority/mention-text.ts";
import { append } from "../../platform/journal/append.ts";
import { Problem } from "../../platform/problem.ts";
import type { Sql } from "../../platform/store/index.ts";
import type { Caller } from "../access/caller.ts";
import type { Agent, Principal } from "../directory/principal.ts";
import { findPrincipal } from "../directory/principals.ts";
import type { Services } from "../services.ts";
import { newConversationView } from "../tasks/conversation.ts";
import { startTask } from "../tasks/operations.ts";
import { answerQuestion, visibleQuestion } from "../tasks/questions.ts";
import type { Relays } from "../tasks/relays.ts";
import {
  markDelivered,
  markPending,
  type Origin,
  type Refusal,
  recordRefusedMention,
  refusalView,
  refusePending,
} from "./mention-records.ts";
import { mentionableIn, type Named, nearest } from "./names.ts";
import { mentionsIn, type messagePost, postMessage } from "./posts.ts";
import { mayAnswer, openQuestionsIn, type Question, whyNotAnswerable } from "./questions.ts";
import { enter, memberSince } from "./rooms.ts";

type Post = z.output<typeof messagePost>;

export const postedView = z.object({
  id: z.number(),
  tasks: z.array(
    z.object({
      agent: z.string(),
      task: z.string().optional(),
      answered: z.string().optional().describe("The question that the message answered"),
      refused: refusalView.optional(),
      newConversation: newConversationView.optional(),
    }),
  ),
  unreached: z
    .array(refusalView.extend({ name: z.string() }))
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

type Outcome = Posted["tasks"][number];

/** Does what a pending mention asks for. A refusal is put on record, unless the mention has one already. */
async function orRefusal(
  { store }: Services,
  origin: Origin,
  agent: string,
  work: Promise<Omit<Outcome, "agent">>,
): Promise<Outcome> {
  try {
    return { agent, ...(await work) };
  } catch (error) {
    if (!(error instanceof A2AError || error instanceof Problem)) throw error;
    const refused = { rule: error instanceof Problem ? error.rule : ruleOf(error), reason: error.message };
    await store.write((batch) => refusePending(batch, origin, agent, refused));
    return { agent, refused };
  }
}

/** Why each of these names, none of which is an agent's, reaches nobody. A person who is in the room is reached. */
async function unreachedOf(
  sql: Sql,
  caller: Caller,
  room: string,
  named: [string, Principal | undefined][],
): Promise<Posted["unreached"]> {
  const unreached: Posted["unreached"] = [];
  let known: Named[] | undefined;
  for (const [name, found] of named) {
    if (found?.kind === "user" && !found.disabled) {
      if (name === caller.principal.id || (await memberSince(sql, room, found)) !== undefined) continue;
      const reason = `${name} is not in this room, and cannot read the message until someone adds them`;
      unreached.push({ name, rule: "not_in_room", reason });
    } else {
      known ??= await mentionableIn(sql, room);
      const suggestion = nearest(name, known);
      const hint = suggestion === undefined ? "" : `; did you mean @${suggestion}?`;
      const reason = `no agent or person has the id ${name}${hint}`;
      unreached.push({ name, rule: "unknown_delegate", reason, suggestion });
    }
  }
  return unreached;
}

/** Posts a message, and gives each agent that it mentions a task in the room. Their answers appear there. */
export async function postAndMention(
  context: Services,
  relays: Relays,
  caller: Caller,
  room: string,
  post: Post,
): Promise<Posted> {
  const { store, node } = context;
  const { text, answers, newTask, newContext } = post;
  const mentions = mentionsIn(caller, post);
  const skills = new Map(Object.entries(post.skills ?? {}));

  // 1. Tell an answer from a new task, before anything is posted.
  await enter(store, room, caller, "room.post");
  const question = answers === undefined ? undefined : await questionToAnswer(store, caller, room, answers);
  const asker = question && (chainOf(question).at(-1) as string);
  const names = mentions.filter((name) => !question || !askersIn(question).includes(name));
  if (!newTask && !newContext) await checkNoQuestionWaits(store, caller, room, names);

  // 2. Find whom each name reaches.
  const principals = new Map<string, Principal | undefined>();
  for (const name of mentions) principals.set(name, await findPrincipal(store, name));
  const unknown = mentions.filter((name) => !principals.get(name));
  const named = [...principals].filter(([name]) => names.includes(name));
  const agents = named.flatMap(([, found]) => (found?.kind === "agent" ? found : []));
  const others = named.filter(([, found]) => found?.kind !== "agent");
  const missed = await unreachedOf(store, caller, room, others);

  // 3. Post the message, with the names that reach nobody, and with each agent's mention as pending.
  const origin = await store.write(async (batch): Promise<Origin> => {
    const ids = mentions.filter((name) => !unknown.includes(name));
    const message = await postMessage(batch, caller, room, { text, mentions: ids, unknown });
    const origin = { message, by: { actor: caller.principal.id, ...caller.place, room } };
    for (const { name, ...refusal } of missed)
      await recordRefusedMention(
        batch,
        origin,
        unknown.includes(name) ? { unknown: unknown.indexOf(name) } : name,
        refusal,
      );
    if (asker) await markPending(batch, node, message, asker);
    for (const { id } of agents) await markPending(batch, node, message, id);
    return origin;
  });

  // 4. Give the answer, and start each agent's task.
  const { message, by } = origin;
  async function answer({ id }: Question, agent: string): Promise<{ answered: string }> {
    await answerQuestion(context, relays, caller, id, withoutAddress(text), (batch) =>
      markDelivered(batch, message, agent),
    );
    return { answered: id };
  }
  const start = (agent: Agent): ReturnType<typeof startTask> =>
    startTask(context, relays, caller, agent, {
      ...{ text, room, newContext, skill: skills.get(agent.id) },
      async onStored(batch, newConversation) {
        await markDelivered(batch, message, agent.id);
        const data = { message, name: agent.id, previous: newConversation?.previous };
        if (newConversation || newContext) await append(batch, { type: "mention.new_conversation", ...by, data });
      },
    });
  const answered = question && asker ? [await orRefusal(context, origin, asker, answer(question, asker))] : [];
  const started = await Promise.all(agents.map((agent) => orRefusal(context, origin, agent.id, start(agent))));

  // A name in `mentions` was meant for an agent, which an @word in the text need not be.
  const isMeant = ({ rule }: Refusal): boolean => post.mentions !== undefined && rule === "unknown_delegate";
  const refused = missed.filter(isMeant).map(({ name, ...refusal }) => ({ agent: name, refused: refusal }));
  const inOrder = [...started, ...refused].sort((a, b) => names.indexOf(a.agent) - names.indexOf(b.agent));
  return { id: message, tasks: [...answered, ...inOrder], unreached: missed.filter((one) => !isMeant(one)) };
}
