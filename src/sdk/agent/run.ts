import { A2AError } from "../../a2a/errors.ts";
import { WAITING_KEY } from "../../a2a/extension.ts";
import type { Message, TaskState } from "../../a2a/model.ts";
import { checkAnswers } from "../../a2a/task-rules.ts";
import { LegateError } from "../error.ts";
import type { Assignment } from "./assignment.ts";
import { notHere } from "./resumable.ts";
import type { Steps } from "./steps.ts";
import type { StatusText, TaskLog } from "./task-log.ts";

/** One task, from the start of its skill to its one outcome. */
export class Run {
  readonly log: TaskLog;
  readonly assignment: Assignment;
  /** Its result is given as a direct message. */
  readonly replies: boolean;
  /** Set if the task can be resumed. */
  steps: Steps | undefined;
  /** This process has let go of the task, which is still open. */
  isLeft = false;
  readonly #stop = new AbortController();
  readonly #onEnd: () => void;
  #ending: Promise<void> | undefined;
  /** Set while the task waits for input. It throws if it will not take the message. */
  #onAnswer: ((message: Message) => Promise<void>) | undefined;
  #turns: Promise<unknown> = Promise.resolve();
  /** What the task is waiting to have approved. */
  readonly #gates = new Set<StatusText>();

  constructor(log: TaskLog, assignment: Assignment, replies: boolean, onEnd: () => void) {
    this.log = log;
    this.assignment = assignment;
    this.replies = replies;
    this.#onEnd = onEnd;
  }

  /** Aborts once the outcome is decided, or the task is left. */
  get signal(): AbortSignal {
    return this.#stop.signal;
  }

  /** The task is waiting for someone, so that nothing else may show it as working. */
  get isPaused(): boolean {
    return this.#onAnswer !== undefined || this.#gates.size > 0;
  }

  async start(work: () => Promise<void>): Promise<void> {
    if (this.#ending) return;
    this.log.setStatus("TASK_STATE_WORKING");
    try {
      await work();
      this.steps?.requireReplayed("it returned");
      await this.end("TASK_STATE_COMPLETED");
    } catch (error) {
      this.steps?.requireReplayed(`it failed (${error instanceof Error ? error.message : String(error)})`);
      // A refusal or a cancelled child can bring the news of a revocation before the feed does.
      const status = this.#ending ? undefined : await this.assignment.ending();
      if (status) await this.loseAuthority(status);
      else await this.end("TASK_STATE_FAILED", error instanceof Error ? error.message : String(error));
    }
  }

  /** A task asks one question at a time, so those that come together wait their turn. */
  inTurn<T>(asking: () => Promise<T>): Promise<T> {
    const turn = this.#turns.then(asking);
    this.#turns = turn.catch(() => {});
    return turn;
  }

  pause(question: StatusText, onAnswer: (message: Message) => Promise<void>): void {
    this.#onAnswer = onAnswer;
    this.log.setStatus("TASK_STATE_INPUT_REQUIRED", question);
  }

  resume(): void {
    if (!this.#onAnswer) return;
    this.#onAnswer = undefined;
    this.#showState();
  }

  async answer(message: Message): Promise<void> {
    checkAnswers(message, this.log.fold.status);
    if (this.isLeft) throw notHere("the task has passed to another replica");
    const take = this.#ending ? undefined : this.#onAnswer;
    if (!take) throw new A2AError("UNSUPPORTED_OPERATION", "the task is not waiting for input");
    await take(message);
    this.log.remember(message);
    // The caller's stream begins after this, and must not begin with the question that it has just answered.
    if (this.#onAnswer === take) this.resume();
  }

  /** Shows the task as auth-required, until the returned function is called. */
  waitAtGate(text: string): () => void {
    const gate = { text: text || "waiting for authorization", metadata: { [WAITING_KEY]: true } };
    this.#gates.add(gate);
    this.#showState();
    return () => this.#gates.delete(gate) && this.#showState();
  }

  #showState(): void {
    if (this.#onAnswer || this.#ending) return;
    const [gate] = this.#gates;
    this.log.setStatus(gate ? "TASK_STATE_AUTH_REQUIRED" : "TASK_STATE_WORKING", gate);
  }

  loseAuthority(status: string): Promise<void> {
    return this.end("TASK_STATE_CANCELED", `the delegation has ended: it is ${status}`);
  }

  /** Stops the skill, and gives the task no outcome: another attempt goes on with it. */
  leave(): void {
    if (this.#ending) return;
    this.#ending = Promise.resolve();
    this.isLeft = true;
    this.log.leave();
    this.#stop.abort(new LegateError("task_moved", "the task goes on in another process"));
    this.#onEnd();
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
