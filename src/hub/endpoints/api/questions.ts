import { z } from "zod";
import { MAX_REPORTED_TEXT } from "../../../a2a/abridge.ts";
import type { Caller } from "../../domain/access/caller.ts";
import {
  describeQuestion,
  mayAnswer,
  type Question,
  questionTopic,
  questionView,
} from "../../domain/rooms/questions.ts";
import { listWaiting } from "../../domain/rooms/waiting.ts";
import type { Services } from "../../domain/services.ts";
import {
  answerQuestion,
  passQuestion,
  reportAnswer,
  reportQuestion,
  reportWithdrawal,
  visibleQuestion,
} from "../../domain/tasks/questions.ts";
import type { Relays } from "../../domain/tasks/relays.ts";
import { flag, id, text } from "../../platform/config/fields.ts";
import { bySeq, page, pageOf } from "./paging.ts";
import { type Api, awaited, idParams, waitQuery } from "./route.ts";

const { status } = questionView.shape;
const answerField = z.unknown().refine((value) => value !== undefined && value !== null, "is required: text, or data");

export function questionRoutes(api: Api, context: Services, relays: Relays): void {
  const { store } = context;
  const tags = ["questions"];
  const response = { 200: questionView };

  const view = (caller: Caller, question: Question) => describeQuestion(store, caller, question);
  const find = async (caller: Caller, id: string): Promise<Question> =>
    (await visibleQuestion(store, caller, id)).question;
  const current = async (caller: Caller, id: string) => view(caller, await find(caller, id));

  const querystring = bySeq.extend({
    status: status.optional(),
    room: text(128).optional(),
    to: id.optional(),
    mayAnswer: flag.optional().describe("Only those that the caller can, or cannot, answer now"),
  });
  api.get(
    "/questions",
    { schema: { tags, summary: "List questions, newest first", querystring, response: { 200: pageOf(questionView) } } },
    async ({ caller, query: { mayAnswer: mine, cursor: before, ...filter } }) => {
      const maySettle = (row: Question): Promise<boolean> => mayAnswer(store, caller, row);
      const read = (limit: number) =>
        listWaiting(store, caller, "questions", { ...filter, mine, maySettle, before, limit });
      const { items, next } = await page(filter.limit, read, (row) => row.seq);
      return { items: await Promise.all(items.map((row) => view(caller, row))), next };
    },
  );

  api.get(
    "/questions/:id",
    { schema: { tags, summary: "Get a question", params: idParams, querystring: waitQuery, response } },
    async ({ caller, params, query }, reply) => {
      const read = (): Promise<Question> => find(caller, params.id);
      return view(
        caller,
        await awaited(context, reply, questionTopic(params.id), query.wait, read, (found) => found.status !== "open"),
      );
    },
  );

  const answering = {
    tags,
    summary: "Answer a question, which resumes its task",
    params: idParams,
    body: z.strictObject({ answer: answerField }),
    response,
  };
  api.post("/questions/:id/answer", { schema: answering }, async ({ caller, params, body }) => {
    await answerQuestion(context, relays, caller, params.id, body.answer);
    return current(caller, params.id);
  });

  api.post(
    "/questions/:id/pass",
    { schema: { tags, summary: "Pass a question up the chain", params: idParams, response } },
    async ({ caller, params }) => {
      await passQuestion(store, caller, params.id);
      return current(caller, params.id);
    },
  );

  const asked = z.strictObject({
    text: z.string().min(1).max(MAX_REPORTED_TEXT),
    schema: z.record(z.string(), z.unknown()).optional(),
    to: id.optional(),
    rejected: z
      .strictObject({ question: text(128), reason: z.string().max(16_384) })
      .optional()
      .describe("When asking again: the question whose answer was not accepted, and why"),
  });
  const asking = {
    tags,
    summary: "As the delegate of a direct call, ask its delegator or a person in the room",
    params: idParams,
    body: asked,
    response: { 201: questionView },
  };
  api.post("/delegations/:id/questions", { schema: asking }, async ({ caller, params, body }, reply) => {
    const question = await reportQuestion(store, caller, params.id, body);
    return reply.code(201).send(await view(caller, question));
  });

  api.post(
    "/questions/:id/withdraw",
    { schema: { tags, summary: "As the one who asked, take a question back", params: idParams, response } },
    async ({ caller, params }) => {
      await reportWithdrawal(store, caller, params.id);
      return current(caller, params.id);
    },
  );

  const reporting = {
    tags,
    summary: "As the one who asked, report the answer that came in an A2A message",
    params: idParams,
    body: z.strictObject({ answer: answerField }),
    response,
  };
  api.post("/questions/:id/received", { schema: reporting }, async ({ caller, params, body }) => {
    await reportAnswer(context, caller, params.id, body.answer);
    return current(caller, params.id);
  });
}
