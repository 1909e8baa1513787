import { randomUUID } from "node:crypto";
import { EventEmitter, once } from "node:events";
import type { SpanContext } from "@opentelemetry/api";
import { A2AError } from "../../a2a/errors.ts";
import { Fold } from "../../a2a/fold.ts";
import {
  type ArtifactUpdate,
  isTerminal,
  type Message,
  type StreamEvent,
  stateOf,
  type TaskState,
} from "../../a2a/model.ts";
import type { Numbered } from "../../a2a/operations.ts";

/** @limit Library and CLI: An agent's task has at most {MAX_EVENTS} events. */
const MAX_EVENTS = 200_000;

/** What the agent says with a change of state. */
export interface StatusText {
  text: string;
  messageId?: string;
  metadata?: Message["metadata"];
}

/** One task's events, in memory, for any number of readers. */
export class TaskLog {
  /** Where its skill's work is traced, if it is. */
  trace: SpanContext | undefined;
  readonly id: string;
  readonly contextId: string;
  readonly fold: Fold;
  readonly #events: StreamEvent[];
  readonly #changes = new EventEmitter().setMaxListeners(0);
  #left = false;

  constructor(id: string, message: Message) {
    this.id = id;
    this.contextId = message.contextId ?? randomUUID();
    const { contextId } = this;
    const status = { state: "TASK_STATE_SUBMITTED", timestamp: new Date().toISOString() } as const;
    const task = { id, contextId, status, history: [{ ...message, taskId: id, contextId }] };
    this.fold = new Fold(task);
    this.#events = [{ task }];
  }

  get state(): TaskState {
    return this.fold.status.state;
  }

  get length(): number {
    return this.#events.length;
  }

  /** Adds a message of the caller to the history. Streams do not repeat it. */
  remember(message: Message): void {
    this.fold.apply({ message: { ...message, taskId: this.id, contextId: this.contextId } });
  }

  setStatus(state: TaskState, statusText?: StatusText): void {
    const ids = { taskId: this.id, contextId: this.contextId };
    const message: Message | undefined = statusText && {
      ...ids,
      messageId: statusText.messageId ?? randomUUID(),
      role: "ROLE_AGENT",
      parts: [{ text: statusText.text }],
      metadata: statusText.metadata,
    };
    this.#add({ statusUpdate: { ...ids, status: { state, message, timestamp: new Date().toISOString() } } });
  }

  addArtifact(update: Omit<ArtifactUpdate, "taskId" | "contextId">): void {
    this.#add({ artifactUpdate: { taskId: this.id, contextId: this.contextId, ...update } });
  }

  /** The task goes on elsewhere, so its readers here are let go with no last state. */
  leave(): void {
    this.#left = true;
    this.#changes.emit("event");
  }

  /** Resolves when the task's state passes `test`. */
  async reaches(test: (state: TaskState) => boolean, signal: AbortSignal): Promise<void> {
    while (!test(this.state)) {
      if (this.#left) throw new A2AError("UNAVAILABLE", "the task has passed to another replica");
      await once(this.#changes, "event", { signal });
    }
  }

  /** The events after number `after`; without it, the task as it stands and then what follows. */
  follow(
    after: number | undefined,
    signal: AbortSignal,
    isLast: (state: TaskState) => boolean,
  ): AsyncGenerator<Numbered> {
    const first = after === undefined ? { id: this.length, event: { task: this.fold.view() } } : undefined;
    return this.#from(first, Math.min(after ?? this.length, this.length), signal, isLast);
  }

  async *#from(
    first: Numbered | undefined,
    seen: number,
    signal: AbortSignal,
    isLast: (state: TaskState) => boolean,
  ): AsyncGenerator<Numbered> {
    const ends = (event: StreamEvent): boolean => isLast(stateOf(event) ?? "TASK_STATE_WORKING");
    if (first) {
      yield first;
      if (ends(first.event)) return;
    }
    for (let id = seen; !signal.aborted; ) {
      const event = this.#events[id];
      if (event) {
        yield { id: ++id, event };
        if (ends(event)) return;
      } else if (isTerminal(this.state) || this.#left) return;
      else await once(this.#changes, "event", { signal }).catch(() => {});
    }
  }

  #add(event: StreamEvent): void {
    if (isTerminal(this.state) || this.#left) return;
    if (this.length >= MAX_EVENTS && !isTerminal(stateOf(event) ?? this.state))
      throw new Error(`a task has at most ${MAX_EVENTS} events`);
    this.#events.push(event);
    this.fold.apply(event);
    this.#changes.emit("event");
  }
}
