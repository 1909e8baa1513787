import { ANSWERS_KEY, type Rejection, rejectionIn, SCHEMA_KEY, TO_KEY } from "../../a2a/extension.ts";
import { type SendResult, type StreamEvent, stateOf, type Task, textOf } from "../../a2a/model.ts";
import { isObject } from "../../net/json.ts";
import { LegateError } from "../error.ts";
import type { Handoff } from "./handoff.ts";
import type { Work } from "./work.ts";

export interface Question {
  /**
   * The id of the message that asks.
   * @internal
   */
  id?: string;
  /**
   * Set if it is asked again because its answer was rejected. The text says so too.
   * @internal
   */
  rejected?: Rejection;
  text: string;
  /** The JSON Schema of the answer. */
  schema?: Record<string, unknown>;
  /** Aborts if the question is answered in the room first, or its task ends. */
  signal: AbortSignal;
}

export interface ConverseOptions {
  signal?: AbortSignal;
  onEvent?(event: StreamEvent): void;
  /** Answers the agent's question, with text or data. `undefined` leaves it to the room. */
  onQuestion?(question: Question): unknown;
}

/** Refusals of an answer after which the task goes on, or ends, without it. */
const OVERTAKEN = ["already_settled", "not_asked", "parent_ended", "unsupported_operation"];

const never = (): Promise<never> => new Promise(() => {});

/** Someone in the room may answer before the handler does, so the task is watched meanwhile. */
async function settleQuestion(handoff: Handoff, { status }: Task, options: ConverseOptions): Promise<SendResult> {
  const { signal, onEvent, onQuestion } = options;
  const [watch, moved] = [new AbortController(), new AbortController()];
  const watching = handoff.wait({
    signal: signal ? AbortSignal.any([signal, watch.signal]) : watch.signal,
    onEvent(event) {
      if ((stateOf(event) ?? status.state) !== status.state) moved.abort();
      if (moved.signal.aborted) onEvent?.(event);
    },
  });
  const schema = status.message?.metadata?.[SCHEMA_KEY];
  const question = {
    id: status.message?.messageId,
    text: textOf(status.message),
    schema: isObject(schema) ? schema : undefined,
    rejected: rejectionIn(status.message?.metadata),
    signal: moved.signal,
  };
  const answering = (async () => ({ answer: await onQuestion?.(question) }))();
  try {
    // A person may take longer than a hub stays away, so losing the watch does not lose the question.
    const watched = watching.catch((error: unknown) =>
      signal?.aborted || moved.signal.aborted ? Promise.reject(error) : never(),
    );
    const first = await Promise.race([
      watched,
      answering.catch((error: unknown) => (moved.signal.aborted ? never() : Promise.reject(error))),
    ]);
    if (!("answer" in first)) return first;
    const { answer } = first;
    if (moved.signal.aborted || answer === undefined) return await watching;
    // Two readers must not fold events into one task.
    watch.abort();
    const overtaken = await watching.catch(() => undefined);
    if (overtaken) return overtaken;
    const parts = [typeof answer === "string" ? { text: answer } : { data: answer }];
    const metadata = status.message && { [ANSWERS_KEY]: status.message.messageId };
    return await handoff.send({ parts, metadata }, options).catch((error: unknown) => {
      if (error instanceof LegateError && OVERTAKEN.includes(error.code)) return handoff.wait(options);
      throw error;
    });
  } finally {
    watch.abort();
    moved.abort();
  }
}

/** Sends work, and sees each question answered, until the task is over or asks one that nobody here can answer. With no work, it follows the handoff's task. */
export async function converse(
  handoff: Handoff,
  work: Work | undefined,
  options: ConverseOptions,
): Promise<SendResult> {
  let result = await (work === undefined ? handoff.wait(options) : handoff.send(work, options));
  while (result.task?.status.state === "TASK_STATE_INPUT_REQUIRED") {
    // A question for a named person is theirs alone.
    const to = result.task.status.message?.metadata?.[TO_KEY] ?? handoff.from;
    if (to !== handoff.from) result = await handoff.wait(options);
    else if (options.onQuestion) result = await settleQuestion(handoff, result.task, options);
    else break;
  }
  return result;
}
