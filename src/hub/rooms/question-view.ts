import { z } from "zod";
import type { Principal } from "../directory/principal.ts";
import { readEntry } from "../journal/read.ts";
import type { Sql } from "../store/index.ts";
import { type Question, whyNotAnswerable } from "./questions.ts";

export const questionView = z
  .object({
    id: z.string(),
    status: z.enum(["open", "answered", "withdrawn"]),
    room: z.string(),
    delegation: z.string(),
    chain: z.array(z.string()).describe("The one who asks is last"),
    to: z.string(),
    text: z.string(),
    schema: z.record(z.string(), z.unknown()).nullable(),
    answer: z.unknown(),
    answeredBy: z.string().nullable(),
    mayAnswer: z.boolean(),
    askedAt: z.string(),
  })
  .meta({ id: "Question" });

export async function describeQuestion(
  sql: Sql,
  reader: Principal,
  question: Question,
): Promise<z.output<typeof questionView>> {
  const asked = await readEntry(sql, question.seq);
  const answered = question.status === "answered" ? await readEntry(sql, question.closed_seq as number) : undefined;
  return {
    id: question.id,
    status: question.status,
    room: question.room_id,
    delegation: question.delegation_id,
    chain: JSON.parse(question.chain),
    to: question.to_id,
    text: (asked?.content?.text as string) ?? "",
    schema: (asked?.content?.schema as Record<string, unknown>) ?? null,
    answer: answered?.content?.answer ?? null,
    answeredBy: (answered?.data.by as string) ?? null,
    mayAnswer: !whyNotAnswerable(question, reader),
    askedAt: asked?.at ?? "",
  };
}
