import { writeExact } from "../authority/exact-json.ts";
import { type CallOptions, MAX_ANSWER_BYTES } from "./bindings/call-options.ts";
import { A2AError, AnswerTooLarge } from "./errors.ts";
import { isSettled, isTerminal, type Message, type Part, type StreamEvent, type Task } from "./model.ts";
import type { Numbered } from "./operations.ts";
import { isMadeId, Numbering } from "./variants.ts";

/**
 * Reads what an agent streams in answer to one message. Whichever way the agent ends its turn, what comes out is either
 * one message, or events of one task with the outcome in a status.
 */

export interface TurnEvent extends Numbered {
  /** The message with which the agent ended its turn on a task. A direct blocking send returns it. */
  closing?: Message;
  /** Why a reply that is taken as whole may not be: its stream did not end in good order. */
  gap?: string;
}

/**
 * @limit Gateway: A reply of one message is taken as whole if its stream stays open for {HELD_OPEN_MS} with nothing
 * more, or for `gateway.silence` if that is shorter.
 */
const HELD_OPEN_MS = 600_000;
/** A stream that ends later than this after a message was ended by something else, such as a proxy's timeout. */
const CLOSING_MS = 2_000;

/** The Java SDK prints fields that are empty. */
const isPlainText = (part: Part | undefined): part is Part & { text: string } =>
  part?.text !== undefined && !part.filename && Object.keys(part.metadata ?? {}).length === 0;

/** Messages that follow one another, as the one message that they spell. */
class Pieces {
  message: Message | undefined;
  #count = 0;
  #size = 0;

  /** The specification's reply is one message, so this much may be all. */
  get mayBeWhole(): boolean {
    return this.#count === 1 && this.message?.parts.length !== 0;
  }

  add(piece: Message, maxBytes: number): void {
    this.#count++;
    this.#size += writeExact(piece).length;
    if (this.#size > maxBytes) throw new AnswerTooLarge(maxBytes);
    this.message ??= { ...piece, parts: [] };
    const { message } = this;
    for (const [index, part] of piece.parts.entries()) {
      const last = message.parts.at(-1);
      if (index === 0 && isPlainText(last) && isPlainText(part) && last.mediaType === part.mediaType)
        last.text += part.text;
      else message.parts.push({ ...part });
    }
    if (piece.contextId) message.contextId ??= piece.contextId;
    if (piece.metadata) message.metadata = Object.assign(message.metadata ?? {}, piece.metadata);
  }
}

const taskIdOf = ({ task, statusUpdate, artifactUpdate }: StreamEvent): string | undefined =>
  task?.id ?? (statusUpdate ?? artifactUpdate)?.taskId;

/** The next event if there is one, or a gap if the stream breaks or stays silent. */
async function nextIfAny(
  events: AsyncIterator<Numbered>,
  withinMs: number,
): Promise<{ value?: Numbered; gap?: string }> {
  let timer: NodeJS.Timeout | undefined;
  const silence = new Promise<{ gap: string }>((resolve) => {
    timer = setTimeout(resolve, withinMs, { gap: "the agent did not end its stream after its reply" });
  });
  try {
    return await Promise.race([events.next(), silence]);
  } catch (error) {
    // An error that the agent sent, or an event that cannot be read, shows that there was more.
    if ((error as Error).name !== "NetworkError") throw error;
    return { gap: `the agent's stream broke after its reply: ${(error as Error).message}` };
  } finally {
    clearTimeout(timer);
  }
}

/** @limit Gateway: After a question, an agent's stream that stays open gets {AFTER_QUESTION_MS} to say more. */
const AFTER_QUESTION_MS = 1_000;

/**
 * A question ends the turn, but the Python SDK lets an agent say more after it, such as a form to fill in. So the
 * question is held back until that has come. It is no generator, since every open stream has one.
 */
export class QuestionLast implements AsyncIterator<Numbered> {
  readonly #events: AsyncIterator<Numbered>;
  #question: Numbered | undefined;
  /** Read already, and to be given next. */
  #ahead: IteratorResult<Numbered> | undefined;

  constructor(events: AsyncIterator<Numbered>) {
    this.#events = events;
  }

  async next(): Promise<IteratorResult<Numbered>> {
    const question = this.#question;
    const read = this.#ahead ?? (await (question ? nextIfAny(this.#events, AFTER_QUESTION_MS) : this.#events.next()));
    this.#ahead = undefined;
    const next: Numbered | undefined = read.value;
    const status = next?.event.statusUpdate?.status;
    const asks = status?.state === "TASK_STATE_INPUT_REQUIRED";
    const asked = question?.event.statusUpdate?.status;
    if (asked && asks && !status.message) status.message = asked.message;
    else if (asked && (status || !next)) {
      // An agent that goes on to another state has not waited for an answer.
      if (status) asked.state = "TASK_STATE_WORKING";
      [this.#question, this.#ahead] = [undefined, resultOf(next)];
      return resultOf(question);
    }
    if (!asks) return resultOf(next);
    this.#question = next;
    return this.next();
  }
}

const resultOf = (value: Numbered | undefined): IteratorResult<Numbered> => (value ? { value } : { done: true, value });

/** An agent that has begun to answer has run the message, so its error must not pass for a refusal that allows a resend. */
const afterBeginning = (error: unknown): unknown =>
  error instanceof A2AError && error.reason !== "INVALID_AGENT_RESPONSE"
    ? new A2AError("INTERNAL", `the agent failed after it had begun its reply: ${error.message}`)
    : error;

/** The SDKs end a turn at a message and leave the stored task as it was, so only a settled state there says more. */
function closedBy(closing: Message, taskId: string, stored: Task | undefined, saidOnlyThis: boolean): TurnEvent {
  const completed = { state: "TASK_STATE_COMPLETED", message: closing } as const;
  if (!stored) return { event: { statusUpdate: { taskId, status: completed } }, closing };
  const { state, message } = stored.status;
  if (!isSettled(state)) return { event: { task: { ...stored, status: completed } }, closing };
  if (isTerminal(state) && state !== "TASK_STATE_COMPLETED") return { event: { task: stored } };
  // If a follow-up got only a message, the stored question is the one that it answered.
  const status = { ...stored.status, message: saidOnlyThis && !isTerminal(state) ? closing : (message ?? closing) };
  return { event: { task: { ...stored, status } }, closing };
}

/** `taskId` is that of a follow-up. The caller closes the connection behind `events`. */
export async function* readTurn(
  events: AsyncIterator<Numbered>,
  taskId: string | undefined,
  getTask: (id: string) => Promise<Task>,
  { maxAnswerBytes: maxBytes = MAX_ANSWER_BYTES, earlierArtifacts, quirks }: CallOptions = {},
): AsyncGenerator<TurnEvent> {
  let pieces: Pieces | undefined;
  let saidAt = 0;
  let saidOnlyMessages = true;
  /** An ending under another task's id. If nothing follows, it is this task's: the 0.3 JavaScript SDK fails a task so. */
  let stray: StreamEvent | undefined;
  let keepsMetadata = false;
  let gap: string | undefined;
  let lastArtifactId: string | undefined;
  let numbering: Numbering | undefined;
  for (let first = true; ; first = false) {
    const heldBack = taskId === undefined ? pieces : undefined;
    let next: Numbered | undefined;
    try {
      if (heldBack?.mayBeWhole) ({ value: next, gap } = await nextIfAny(events, HELD_OPEN_MS));
      else next = (await events.next()).value;
    } catch (error) {
      throw heldBack || stray ? afterBeginning(error) : error;
    }
    if (!next) break;
    const { event } = next;
    if (event.artifactUpdate) {
      // A chunk that names no artifact goes on with the last one.
      const { artifact, append } = event.artifactUpdate;
      if (append && lastArtifactId && isMadeId(artifact.artifactId)) artifact.artifactId = lastArtifactId;
      else if (isMadeId(artifact.artifactId) || (quirks?.listsEachArtifact && !append)) {
        numbering ??= new Numbering(await earlierArtifacts?.());
        artifact.artifactId = numbering.next(artifact.artifactId);
      } else if (numbering) artifact.artifactId = numbering.latest(artifact.artifactId);
      lastArtifactId = artifact.artifactId;
    }
    const about = taskIdOf(event);
    const state = (event.task ?? event.statusUpdate)?.status.state;
    // FastA2A opens a new task for each message, a follow-up too. The work goes on there.
    if (first && taskId !== undefined && event.task && state !== "TASK_STATE_FAILED") taskId = about;
    if (taskId !== undefined && about !== taskId && state && isTerminal(state)) {
      stray = event;
      continue;
    }
    if (stray) yield { event: stray };
    stray = undefined;
    if (event.message) {
      pieces ??= new Pieces();
      pieces.add(event.message, maxBytes);
      if (taskId !== undefined) yield next;
      saidAt = performance.now();
      continue;
    }
    if (taskId === undefined && (pieces || !event.task)) {
      // The stream did not open with its task. What was said before belongs to that task.
      const { contextId } = event.task ?? event.statusUpdate ?? event.artifactUpdate ?? {};
      const status = { state: "TASK_STATE_SUBMITTED", message: pieces?.message } as const;
      yield { event: { task: { id: about as string, contextId, status } } };
    }
    taskId ??= about;
    pieces = undefined;
    saidOnlyMessages = false;
    keepsMetadata ||= Object.keys(event.task?.metadata ?? {}).some((key) => !key.startsWith("legate/"));
    // Mastra puts a turn's usage and tool calls in its task's metadata, and no event tells of that.
    const { statusUpdate } = event;
    if (keepsMetadata && statusUpdate && !statusUpdate.metadata && isSettled(statusUpdate.status.state))
      statusUpdate.metadata = (await getTask(statusUpdate.taskId).catch(() => undefined))?.metadata;
    yield next;
  }

  const message = pieces?.message;
  if (taskId === undefined) {
    if (message) yield { event: { message }, gap };
  } else if (stray) {
    for (const artifact of stray.task?.artifacts ?? []) yield { event: { artifactUpdate: { taskId, artifact } } };
    const { status, metadata } = (stray.task ?? stray.statusUpdate) as Task;
    yield { event: { statusUpdate: { taskId, status, metadata } } };
  } else if (message && performance.now() - saidAt < CLOSING_MS) {
    const stored = await getTask(taskId).catch(() => undefined);
    yield closedBy(message, taskId, stored?.id === taskId ? stored : undefined, saidOnlyMessages);
  }
}
