import { randomUUID } from "node:crypto";
import { A2AError } from "../../a2a/errors.ts";
import { REJECTED_KEY, type Rejection, SCHEMA_KEY, TO_KEY } from "../../a2a/extension.ts";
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
  /** It is asked again, because its answer was rejected. */
  rejected?: Rejection;
  /** Takes the question back. */
  signal?: AbortSignal;
}

/** The id makes a resumed task ask the very question that it asked before. An answer is acknowledged once it is kept. */
interface Recording {
  messageId: string;
  keep?(answered: Answered): Promise<void>;
}

interface Answered {
  answer: unknown;
  /** Of the message that asked, and of the one that answered. */
  questionId: string;
  messageId?: string;
}

async function askOwn(run: Run, question: QuestionRequest): Promise<Answered> {
  const asking = async (recording: Recording): Promise<Answered> => ({
    answer: await pause(run, question, recording),
    questionId: recording.messageId,
  });
  if (!run.steps) return asking({ messageId: randomUUID() });
  const step = { kind: "ask", name: "question", args: { text: question.text, to: question.to } } as const;
  return run.steps.run(step, ({ key, finish }: Running) => asking({ messageId: key, keep: finish }));
}

const idOfCopy = (id: string): string => digest(`passed ${id}`);

/** Asks the delegator a copy of a question that a task below has asked. */
export async function passUp(run: Run, question: QuestionRequest): Promise<unknown> {
  const { id, rejected } = question;
  const copy = { ...question, rejected: rejected && { ...rejected, question: idOfCopy(rejected.question) } };
  if (id === undefined) return (await askOwn(run, copy)).answer;
  const { steps } = run;
  const step = { key: idOfCopy(id), kind: "passed", name: "question" } as const;
  const known = steps?.recalled<Answered>(step.key);
  return known
    ? known.answer
    : pause(run, copy, { messageId: step.key, keep: steps && ((answered) => steps.keep(step, answered)) });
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
  { text, schema, to, rejected, signal: takeBack }: QuestionRequest,
  { messageId, keep }: Recording,
): Promise<unknown> {
  const { assignment } = run;
  return run.inTurn(async () => {
    const over = new AbortController();
    const signal = AbortSignal.any([run.signal, over.signal, ...(takeBack ? [takeBack] : [])]);
    signal.throwIfAborted();
    const question = assignment.relayed
      ? undefined
      : await assignment.ask(messageId, { text, schema, to, rejected }, signal);
    const metadata = {
      ...(schema && { [SCHEMA_KEY]: schema }),
      ...(to && { [TO_KEY]: to }),
      ...(rejected && { [REJECTED_KEY]: rejected }),
    };
    try {
      return await new Promise((resolve, reject) => {
        signal.addEventListener("abort", () => reject(signal.reason));
        signal.throwIfAborted();
        let arriving: Promise<unknown> | undefined;
        run.pause({ text, metadata, messageId }, (message) => {
          const answer = answerIn(message);
          const kept = keep?.({ answer, questionId: messageId, messageId: message.messageId }).catch((error) =>
            whyNotKept(run, error),
          );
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

/** Asks again, with the reason, each time that `check` rejects the answer. */
export async function askUntilAccepted<Value>(
  run: Run,
  first: QuestionRequest,
  check: (answer: unknown) => Promise<{ value: Value } | { reason: string }>,
): Promise<Value> {
  for (let question = first; ; ) {
    const { answer, questionId } = await askOwn(run, question);
    const checked = await check(answer);
    if ("value" in checked) return checked.value;
    const { reason } = checked;
    const text = `${first.text}\nThat answer does not fit: ${reason}`;
    question = { ...first, text, rejected: { question: questionId, reason } };
  }
}

export function ask<Answer>(run: Run, text: string, { schema, to }: AskOptions<Answer> = {}): Promise<Answer> {
  return askUntilAccepted<Answer>(run, { text, schema: jsonSchemaOf(schema), to }, async (answer) => {
    if (!schema) return { value: (typeof answer === "string" ? answer : JSON.stringify(answer)) as Answer };
    const checked = await validate(schema, answer, "answer");
    return "value" in checked ? checked : { reason: describeViolations(checked.violations) };
  });
}
