import { A2AError } from "../../a2a/errors.ts";
import type { Message, TaskState } from "../../a2a/model.ts";
import { LegateError } from "../error.ts";
import type { Assignment } from "./assignment.ts";
import type { Saying, TaskLog } from "./task-log.ts";

/** One task, from the start of its skill to its one outcome. */
export class Run {
  readonly log: TaskLog;
  readonly assignment: Assignment;
  /** Its result is given as a direct message. */
  readonly replies: boolean;
  readonly #stop = new AbortController();
  readonly #onEnd: () => void;
  #ending: Promise<void> | undefined;
  #onAnswer: ((message: Message) => void) | undefined;

  constructor(log: TaskLog, assignment: Assignment, replies: boolean, onEnd: () => void) {
    this.log = log;
    this.assignment = assignment;
    this.replies = replies;
    this.#onEnd = onEnd;
  }

  /** Aborts once the outcome is decided. */
  get signal(): AbortSignal {
    return this.#stop.signal;
  }

  /** The task is waiting for someone, so that nothing else may show it as working. */
  get isPaused(): boolean {
    return this.#onAnswer !== undefined;
  }

  async start(work: () => Promise<void>): Promise<void> {
    if (this.#ending) return;
    this.log.setStatus("TASK_STATE_WORKING");
    try {
      await work();
      await this.end("TASK_STATE_COMPLETED");
    } catch (error) {
      // A refusal or a cancelled child can bring the news of a revocation before the feed does.
      const status = this.#ending ? undefined : await this.assignment.ending();
      if (status) await this.loseAuthority(status);
      else await this.end("TASK_STATE_FAILED", error instanceof Error ? error.message : String(error));
    }
  }

  /** Pauses the task as input-required, until its owner sends the next message. */
  awaitInput(question: Saying): Promise<Message> {
    const { signal } = this;
    signal.throwIfAborted();
    if (this.#onAnswer) throw new LegateError("invalid_request", "a task asks one question at a time");
    this.log.setStatus("TASK_STATE_INPUT_REQUIRED", question);
    return new Promise((resolve, reject) => {
      const abandon = (): void => reject(signal.reason);
      signal.addEventListener("abort", abandon);
      this.#onAnswer = (message) => {
        signal.removeEventListener("abort", abandon);
        resolve(message);
      };
    });
  }

  answer(message: Message): void {
    const resume = this.#ending ? undefined : this.#onAnswer;
    if (!resume) throw new A2AError("UNSUPPORTED_OPERATION", "the task is not waiting for input");
    this.#onAnswer = undefined;
    this.log.remember(message);
    this.log.setStatus("TASK_STATE_WORKING");
    resume(message);
  }

  loseAuthority(status: string): Promise<void> {
    return this.end("TASK_STATE_CANCELED", `the delegation has ended: it is ${status}`);
  }

  /** The first outcome stands. The hub hears of it before the caller does, so the authority is gone by then. */
  end(state: TaskState, text?: string): Promise<void> {
    this.#ending ??= this.assignment.end(state, text, this.log.fold.view().artifacts).then(() => {
      this.log.setStatus(state, text ? { text } : undefined);
      this.#onEnd();
    });
    this.#stop.abort(new Error(text ?? "the task is over"));
    return this.#ending;
  }
}
