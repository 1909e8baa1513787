import { SCHEMA_KEY } from "../../a2a/extension.ts";
import { type Message, textOf } from "../../a2a/model.ts";
import type { Run } from "./run.ts";
import { jsonSchemaOf, type Schema, validate } from "./schema.ts";

export interface AskOptions<Answer> {
  /** The shape of the answer. An answer that does not fit is asked for again, with what is wrong. */
  schema?: Schema<Answer>;
}

const contentOf = (answer: Message): unknown =>
  answer.parts.findLast((part) => part.data !== undefined)?.data ?? textOf(answer);

/** Pauses the task, and resumes it with the answer. */
export async function ask<Answer>(run: Run, question: string, { schema }: AskOptions<Answer> = {}): Promise<Answer> {
  const jsonSchema = jsonSchemaOf(schema);
  for (let text = question; ; ) {
    const content = contentOf(await run.awaitInput({ text, metadata: jsonSchema && { [SCHEMA_KEY]: jsonSchema } }));
    if (!schema) return (typeof content === "string" ? content : JSON.stringify(content)) as Answer;
    const checked = await validate(schema, content, "answer");
    if ("value" in checked) return checked.value;
    text = `${question}\nThat answer does not fit: ${checked.violations.map(({ field, description }) => `${field}: ${description}`).join("; ")}`;
  }
}
