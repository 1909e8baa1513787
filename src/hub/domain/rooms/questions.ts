import { v7 as uuid } from "uuid";
import { z } from "zod";
import { digest } from "../../../authority/claims.ts";
import { writeExact } from "../../../authority/exact-json.ts";
import { isForeign } from "../../../authority/ids.ts";
import { append, excerpt } from "../../platform/journal/append.ts";
import type { Entry } from "../../platform/journal/entry.ts";
import { readEntry } from "../../platform/journal/read.ts";
import { Problem } from "../../platform/problem.ts";
import { type Batch, type Finder, query, type Sql, type Tables, table } from "../../platform/store/index.ts";
import { authorize, type DelegationFacts, problemFor, type QuestionFacts } from "../access/authorize.ts";
import type { Caller, Place } from "../access/caller.ts";
import { notifyOfQuestion, stopNotifying } from "../approvals/notify.ts";
import { type Delegation, findDelegation, noteDependent } from "../delegation/delegations.ts";
import { activePrincipal } from "../directory/principals.ts";
import { memberSince } from "./rooms.ts";

/** A question's words and its answer are in the journal; its row says who is asked and how it stands. */
export type Question = Tables["questions"];

export const questionTopic = (id: string): string => `question:${id}`;

export interface Asked {
  text: string;
  /** What else its entry holds of the message that asks, such as its parts. */
  message?: object;
  /** The JSON Schema of the answer. */
  schema?: Record<string, unknown>;
  /** A person in the room. Default: the delegator. */
  to?: string;
  /** The task does not pause: its agent collects the answer from the hub, so no message to the task can be one. */
  aside?: boolean;
  /** Of the status message that asked, by which a gateway task's agent knows the question. */
  messageId?: string;
  /** It is asked again. `question` is the id of the earlier question, or of the status message that asked it. */
  rejected?: { question: string; reason: string };
  /** It is still open at the agent, since sending the answer to the earlier `question` failed. */
  undelivered?: { question: string; reason: string };
}

const placeOf = ({ room_id, delegation_id, chain }: Question): Place => ({
  room: room_id,
  delegation: delegation_id,
  chain: JSON.parse(chain),
});

const openUnder = table("questions", { key: ["id"] }).by(["delegation_id"], { where: { closed_seq: null } });

export function findQuestion(sql: Sql, id: string): Promise<Question | undefined> {
  return sql.one(query.selectFrom("questions").selectAll().where("id", "=", id));
}

/** At most two: the one for which the task has paused, and one asked aside. */
export function openQuestions(rows: Finder, delegation: string): Promise<readonly Question[]> {
  return openUnder(rows, delegation);
}

export function openQuestionsIn(sql: Sql, room: string): Promise<Question[]> {
  const open = query.selectFrom("questions").selectAll().where("closed_seq", "is", null);
  return sql.all(open.where("room_id", "=", room).orderBy("seq", "desc"));
}

/** The question for which the task has paused. */
export async function openQuestion(sql: Finder, delegation: string): Promise<Question | undefined> {
  return (await openQuestions(sql, delegation)).find(({ aside }) => !aside);
}

async function close(batch: Batch, { id }: Question, status: Question["status"], seq: number): Promise<void> {
  await batch.all(query.updateTable("questions").set({ status, closed_seq: seq }).where("id", "=", id));
  await stopNotifying(batch, id);
  batch.notify(questionTopic(id));
}

/** A question between agents tells nobody. */
async function notifyIfPerson(batch: Batch, question: string, to: string): Promise<void> {
  if ((await activePrincipal(batch, to))?.kind === "user") await notifyOfQuestion(batch, question, to);
}

/** The task has ended, or has gone on without an answer. */
export async function withdrawQuestion(
  batch: Batch,
  delegation: string,
  only?: Pick<Question, "aside">,
): Promise<void> {
  for (const question of await openQuestions(batch, delegation)) {
    if (only && only.aside !== question.aside) continue;
    const seq = await append(batch, {
      type: "question.withdrawn",
      ...placeOf(question),
      data: { question: question.id },
    });
    await close(batch, question, "withdrawn", seq);
  }
}

/** A question that names whom it is for must name a person in the room. */
export async function whyNotAskable(sql: Sql, room: string, to: string | undefined): Promise<Problem | undefined> {
  if (to === undefined) return undefined;
  const person = await activePrincipal(sql, to);
  if (person?.kind === "user" && (await memberSince(sql, room, person)) !== undefined) return undefined;
  return new Problem("invalid", "invalid_request", `to: ${to} is not a person in the room`);
}

/** An agent can reject only an answer that its own task was given. It may repeat that, if a response was lost. */
function answeredUnder(sql: Sql, { room, delegation }: Place, id: string): Promise<Question | undefined> {
  const inRoom = query.selectFrom("questions").selectAll().where("room_id", "=", room);
  return sql.one(
    inRoom
      .where("delegation_id", "=", delegation)
      .where("status", "in", ["answered", "rejected"])
      .where((where) => where.or([where("id", "=", id), where("message_digest", "=", digest(id))]))
      .orderBy("seq", "desc")
      .limit(1),
  );
}

export async function askQuestion(
  batch: Batch,
  place: Place,
  source: "hub" | "reported",
  { text, message, schema, to, aside, messageId, rejected, undelivered }: Asked,
): Promise<Question> {
  await withdrawQuestion(batch, place.delegation, { aside: aside ? 1 : 0 });
  const id = uuid();
  const [delegator, asker] = place.chain.slice(-2) as [string, string];
  const target = to ?? delegator;
  const earlier = rejected && (await answeredUnder(batch, place, rejected.question));
  const unsent = undelivered && (await answeredUnder(batch, place, undelivered.question));
  const seq = await append(batch, {
    type: "question.asked",
    source,
    actor: asker,
    target,
    ...place,
    data: { question: id, rejects: earlier?.id, reopens: unsent?.id },
    content: {
      ...message,
      text,
      schema,
      rejected: earlier && rejected?.reason,
      undelivered: unsent && undelivered?.reason,
    },
  });
  if (earlier)
    await batch.all(
      query.updateTable("questions").set({ status: "rejected", rejected_seq: seq }).where("id", "=", earlier.id),
    );
  const question: Question = {
    id,
    seq,
    room_id: place.room,
    delegation_id: place.delegation,
    chain: JSON.stringify(place.chain),
    to_id: target,
    personal: to === undefined ? 0 : 1,
    aside: aside ? 1 : 0,
    status: "open",
    closed_seq: null,
    message_digest: messageId === undefined ? null : digest(messageId),
    rejected_seq: null,
    late_seqs: null,
  };
  await batch.all(query.insertInto("questions").values(question));
  await noteDependent(batch, place.delegation);
  await notifyIfPerson(batch, id, target);
  return question;
}

/** What `authorize` needs to know of a question. */
export function questionFacts(question: Question, delegation: DelegationFacts): QuestionFacts {
  return { delegation, to: question.to_id, personal: question.personal === 1 };
}

/** Why the caller cannot answer a question, or pass it up, as it now stands. */
export function whyNotAnswerable(
  caller: Caller,
  question: Question,
  delegation: DelegationFacts,
  action: "question.answer" | "question.pass" = "question.answer",
): Problem | undefined {
  const refusal = authorize(caller, action, questionFacts(question, delegation));
  return refusal ? problemFor(refusal) : whyNotOpen(question);
}

export function whyNotOpen({ status }: Question): Problem | undefined {
  return status === "open"
    ? undefined
    : new Problem(
        "conflict",
        "already_settled",
        `the question is already ${status === "withdrawn" ? status : "answered"}`,
      );
}

export async function recordAnswer(
  batch: Batch,
  question: Question,
  by: string,
  source: "hub" | "reported",
  answer: unknown,
): Promise<void> {
  const place = placeOf(question);
  // An agent that reports an answer only says who gave it.
  const [actor, data] = [source === "hub" ? by : place.chain.at(-1), { question: question.id, by }];
  await close(
    batch,
    question,
    "answered",
    await append(batch, { type: "question.answered", source, actor, ...place, data, content: { answer } }),
  );
}

const lateSeqs = ({ late_seqs }: Question): number[] => JSON.parse(late_seqs ?? "[]");

const lateEntries = async (sql: Sql, question: Question): Promise<Entry[]> =>
  (await Promise.all(lateSeqs(question).map((seq) => readEntry(sql, seq)))).filter((entry) => entry !== undefined);

/**
 * Puts on record a person's first answer to a question that is no longer open, and says whether it did. A repeat of
 * their own answer is not late. The agent is not sent it.
 */
export async function recordLateAnswer(
  batch: Batch,
  question: Question,
  by: string,
  answer: unknown,
): Promise<boolean> {
  const closing = await readEntry(batch, question.closed_seq as number);
  if (closing?.data.by === by && writeExact(closing.content?.answer) === writeExact(answer)) return false;
  if ((await lateEntries(batch, question)).some(({ actor }) => actor === by)) return false;
  const seq = await append(batch, {
    type: "question.late_answer",
    actor: by,
    ...placeOf(question),
    data: { question: question.id },
    content: { answer: excerpt(answer) },
  });
  const late_seqs = JSON.stringify([...lateSeqs(question), seq]);
  await batch.all(query.updateTable("questions").set({ late_seqs }).where("id", "=", question.id));
  return true;
}

/** Hands a question to the next one up the chain. */
export async function passUp(
  batch: Batch,
  caller: Caller,
  question: Question,
  delegation: DelegationFacts,
): Promise<Problem | undefined> {
  const [place, by] = [placeOf(question), caller.principal];
  const refusal = whyNotAnswerable(caller, question, delegation, "question.pass");
  const above = question.personal ? undefined : place.chain[place.chain.indexOf(by.id) - 1];
  // A question reaches another hub only as the input-required of the task that crossed.
  if (refusal || above === undefined || isForeign(above))
    return refusal ?? new Problem("conflict", "nobody_above", "there is nobody to pass this question up to");
  await batch.all(query.updateTable("questions").set({ to_id: above }).where("id", "=", question.id));
  await notifyIfPerson(batch, question.id, above);
  await append(batch, {
    type: "question.passed",
    actor: by.id,
    target: above,
    ...place,
    data: { question: question.id },
  });
  return undefined;
}

export const questionView = z
  .object({
    id: z.string(),
    status: z
      .enum(["open", "answered", "rejected", "withdrawn"])
      .describe("`rejected`: the agent did not accept the answer, and asked again"),
    room: z.string(),
    delegation: z.string(),
    chain: z.array(z.string()).describe("The one who asks is last"),
    to: z.string(),
    text: z.string(),
    parts: z.array(z.unknown()).optional().describe("The A2A parts of a question that is more than plain text"),
    schema: z.record(z.string(), z.unknown()).nullable(),
    answer: z.unknown(),
    answeredBy: z.string().nullable(),
    rejection: z
      .object({ reason: z.string(), askedAgain: z.string().describe("The question that took this one's place") })
      .nullable()
      .describe("Why the agent rejected the answer, in its own words"),
    repeats: z.string().nullable().describe("The earlier question whose answer the agent rejected"),
    follows: z
      .string()
      .nullable()
      .describe(
        "The task's previous question, if it was answered and the agent did not say that it rejects the answer",
      ),
    followedBy: z.string().nullable().describe("The question that `follows` this one"),
    undelivered: z.string().nullable().describe("Why sending the answer failed, so that the question was opened again"),
    lateAnswers: z
      .array(z.object({ by: z.string(), at: z.string(), answer: z.unknown() }))
      .describe("Answers that came when it was no longer open. The agent was not sent them."),
    mayAnswer: z.boolean(),
    askedAt: z.string(),
  })
  .meta({ id: "Question" });

export async function mayAnswer(sql: Sql, caller: Caller, question: Question): Promise<boolean> {
  if (question.status !== "open") return false;
  const delegation = (await findDelegation(sql, question.delegation_id)) as Delegation;
  return !authorize(caller, "question.answer", questionFacts(question, delegation));
}

/** The question that the task asked just before this one, or just after it. */
function neighbourOf(
  sql: Sql,
  { room_id, delegation_id, aside, seq }: Question,
  side: "<" | ">",
): Promise<Pick<Question, "id" | "status" | "seq"> | undefined> {
  const inRoom = query.selectFrom("questions").select(["id", "status", "seq"]).where("room_id", "=", room_id);
  const ofTask = inRoom.where("delegation_id", "=", delegation_id).where("aside", "=", aside);
  return sql.one(
    ofTask
      .where("seq", side, seq)
      .orderBy("seq", side === "<" ? "desc" : "asc")
      .limit(1),
  );
}

export async function describeQuestion(
  sql: Sql,
  reader: Caller,
  question: Question,
): Promise<z.output<typeof questionView>> {
  const asked = await readEntry(sql, question.seq);
  const hasAnswer = question.status === "answered" || question.status === "rejected";
  const answered = hasAnswer ? await readEntry(sql, question.closed_seq as number) : undefined;
  const again = question.rejected_seq === null ? undefined : await readEntry(sql, question.rejected_seq);
  const previous = asked?.data.rejects ? undefined : await neighbourOf(sql, question, "<");
  const next = question.status === "answered" ? await neighbourOf(sql, question, ">") : undefined;
  const reopened = next && (await readEntry(sql, next.seq));
  return {
    id: question.id,
    status: question.status,
    room: question.room_id,
    delegation: question.delegation_id,
    chain: JSON.parse(question.chain),
    to: question.to_id,
    text: (asked?.content?.text as string) ?? "",
    parts: (asked?.content?.parts ?? asked?.content?.preview) as unknown[] | undefined,
    schema: (asked?.content?.schema as Record<string, unknown>) ?? null,
    answer: answered?.content?.answer ?? null,
    answeredBy: (answered?.data.by as string) ?? null,
    rejection: again
      ? { reason: (again.content?.rejected as string) ?? "", askedAgain: again.data.question as string }
      : null,
    repeats: (asked?.data.rejects as string) ?? null,
    follows: previous?.status === "answered" ? previous.id : null,
    followedBy: next?.id ?? null,
    undelivered: reopened?.data.reopens === question.id ? ((reopened.content?.undelivered as string) ?? "") : null,
    lateAnswers: (await lateEntries(sql, question)).map(({ actor, at, content }) => ({
      by: actor as string,
      at,
      answer: content?.answer ?? null,
    })),
    mayAnswer: await mayAnswer(sql, reader, question),
    askedAt: asked?.at ?? "",
  };
}
