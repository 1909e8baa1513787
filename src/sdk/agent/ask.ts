import { A2AError } from "../../a2a/errors.ts";
import { SCHEMA_KEY, TO_KEY } from "../../a2a/extension.ts";
import { answerIn } from "../../a2a/model.ts";
import { digest } from "../../authority/claims.ts";
import { LegateError } from "../error.ts";
import { notHere } from "./resumable.ts";
import type { Run } from "./run.ts";
import { describeViolations, jsonSchemaOf, type Schema, validate } from "./schema.ts";
import type { Running } from "./steps.ts";

export interface AskOptions<Answer> {
  /** The shape of the answer. An answer that does not fit is asked for again, with what is wrong. */
  schema?: Schema<Answer>;
  /** A person in the room. Default: the delegator, who can answer or pass the question up. */
  to?: string;
}

interface QuestionRequest {
  text: string;
  schema?: Record<string, unknown>;
  to?: string;
  /** Of a question that is passed up: the id under which the task below asked it. */
  id?: string;
  /** Takes the question back. */
  signal?: AbortSignal;
}

/** The id makes a resumed task ask the very question that it asked before. An answer is acknowledged once it is kept. */
interface Recording {
  messageId: string;
  keep(answered: Answered): Promise<void>;
}

interface Answered {
  answer: unknown;
  messageId?: string;
}

export async function askOnce(run: Run, question: QuestionRequest): Promise<unknown> {
  const { steps } = run;
  if (!steps) return pause(run, question);
  const { id, text, to } = question;
  if (id === undefined) {
    const asking = async ({ key, finish }: Running): Promise<Answered> => ({
      answer: await pause(run, question, { messageId: key, keep: finish }),
    });
    return (await steps.run({ kind: "ask", name: "question", args: { text, to } }, asking)).answer;
  }
  const step = { key: digest(`passed ${id}`), kind: "passed", name: "question" } as const;
  const known = steps.recalled<Answered>(step.key);
  return known
    ? known.answer
    : pause(run, question, { messageId: step.key, keep: (answered) => steps.keep(step, answered) });
}

function whyNotKept(run: Run, error: LegateError): never {
  if (run.isLeft) throw notHere(error.message);
  throw new A2AError(error.code === "invalid_step_result" ? "TOO_LARGE" : "UNSUPPORTED_OPERATION", error.message);
}

/**
 * Pauses the task until it is answered, by an A2A message or in the room. The gateway brings both as a message.
 * In a direct call the hub has the question too, and decides which answer came first.
 */
function pause(
  run: Run,
  { text, schema, to, signal: takeBack }: QuestionRequest,
  recording?: Recording,
): Promise<unknown> {
  const { assignment } = run;
  return run.inTurn(async () => {
    const over = new AbortController();
    const signal = AbortSignal.any([run.signal, over.signal, ...(takeBack ? [takeBack] : [])]);
    signal.throwIfAborted();
    const question = assignment.relayed ? undefined : await assignment.ask({ text, schema, to }, signal);
    const metadata = { ...(schema && { [SCHEMA_KEY]: schema }), ...(to && { [TO_KEY]: to }) };
    try {
      return await new Promise((resolve, reject) => {
        signal.addEventListener("abort", () => reject(signal.reason));
        signal.throwIfAborted();
        let arriving: Promise<unknown> | undefined;
        run.pause({ text, metadata, messageId: recording?.messageId }, (message) => {
          const answer = answerIn(message);
          const kept = recording
            ?.keep({ answer, messageId: message.messageId })
            .catch((error) => whyNotKept(run, error));
          const taken = Promise.resolve(kept ?? question?.received(answer)).then(() => resolve(answer));
          arriving = Promise.allSettled([arriving, taken]);
          return taken;
        });
        question?.settled(signal).then(async ({ status, answer }) => {
          // The message that settled it has the answer as it was sent, and the journal only a copy without tokens.
          await arriving;
          if (status === "answered") resolve(answer);
          else reject(new LegateError("question_withdrawn", "the question was withdrawn"));
        }, reject);
      });
    } catch (error) {
      if (takeBack?.aborted) await question?.withdraw();
      throw error;
    } finally {
      run.resume();
      over.abort();
    }
  });
}

export async function ask<Answer>(
  run: Run,
  question: string,
  { schema, to }: AskOptions<Answer> = {},
): Promise<Answer> {
  for (let text = question; ; ) {
    const answer = await askOnce(run, { text, schema: jsonSchemaOf(schema), to });
    if (!schema) return (typeof answer === "string" ? answer : JSON.stringify(answer)) as Answer;
    const checked = await validate(schema, answer, "answer");
    if ("value" in checked) return checked.value;
    text = `${question}\nThat answer does not fit: ${describeViolations(checked.violations)}`;
  }
}
