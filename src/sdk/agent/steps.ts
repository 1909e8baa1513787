import { AsyncLocalStorage } from "node:async_hooks";
import { once } from "node:events";
import { setImmediate, setTimeout as sleep } from "node:timers/promises";
import canonicalize from "canonicalize";
import type { Message, TaskState } from "../../a2a/model.ts";
import { digest } from "../../authority/claims.ts";
import { OUTCOME_UNKNOWN, STEP_LIMITS, type Step } from "../../authority/steps.ts";
import { isTransient, LegateError } from "../error.ts";
import type { HubLink } from "../hub-link.ts";
import { untilAnswered } from "../polling.ts";
import { failed, resultOf, succeeded } from "./outcome.ts";
import { nameOf, Replay } from "./replay.ts";

/** The hub's answer to a claim: the number of this attempt, and what the earlier ones left. */
export interface Claim {
  attempt: number;
  skill: string;
  contextId: string;
  extensions: string[];
  steps: Step[];
  message?: Message;
}

interface Task {
  signal: AbortSignal;
  end(state: TaskState, text: string): Promise<void>;
  leave(): void;
}

export interface Call extends Pick<Step, "kind" | "name"> {
  /** What tells it from another step of that name. */
  args?: unknown;
  /** Default: true. */
  repeatable?: boolean;
}

export interface Running {
  /** The same at every attempt, and no other step's. */
  key: string;
  /** Records the result before the work returns it. */
  finish(value: unknown): Promise<void>;
}

/** How long a closing agent waits to tell the hub that it has let go of a task. */
const RELEASE_MS = 2_000;

/** The effect that the current code is part of. */
const effect = new AsyncLocalStorage<{ of: Steps; name: string }>();

export const changed = (what: string): string =>
  `the skill's code no longer matches the task's recorded steps: ${what}. Start the task again, or give a changed skill a new id`;

/** One attempt at a resumable task. It records each step at the hub, and gives back what is recorded already. */
export class Steps {
  readonly #link: HubLink;
  readonly #delegation: string;
  readonly #attempt: number;
  readonly #task: Task;
  readonly #recorded: Map<string, Step>;
  readonly #replay: Replay;
  readonly #counts = new Map<string, number>();
  /** The skill's own effects that are under way, each until its outcome is recorded. */
  readonly #effects = new Set<Promise<unknown>>();
  /** Until these settle, the task does not yet show what it showed before. */
  readonly #rejoining: Promise<unknown>[] = [];
  readonly #over: Promise<unknown>;
  #writes: Promise<unknown> = Promise.resolve();
  #firstNew: Step | undefined;
  #closing = false;

  constructor(link: HubLink, delegation: string, { attempt, steps }: Claim, task: Task, stallSeconds: number) {
    this.#link = link;
    this.#delegation = delegation;
    this.#attempt = attempt;
    this.#task = task;
    this.#recorded = new Map(steps.map((step) => [step.key, step]));
    this.#replay = new Replay(steps, stallSeconds * 1000, () =>
      this.requireReplayed(`for ${stallSeconds} s it ran on`),
    );
    this.#over = once(task.signal, "abort").then(() => this.#replay.stop());
  }

  get isReplaying(): boolean {
    return !this.#replay.isDone;
  }

  get isInEffect(): boolean {
    return effect.getStore()?.of === this;
  }

  /** Resolves once the task stands where the attempt before left it, or is over. */
  async caughtUp(): Promise<void> {
    if (this.#recorded.size === 0) return;
    await this.#replay.done;
    await setImmediate();
    await Promise.race([Promise.all(this.#rejoining), this.#over]);
    await setImmediate();
  }

  rejoins(done: Promise<unknown>): void {
    this.#rejoining.push(done);
  }

  /** Ends the task if an attempt before died in a step that may not run again. */
  requireKnown(): void {
    const cut = [...this.#recorded.values()].find(({ outcome, repeatable }) => outcome === undefined && !repeatable);
    if (cut) this.#failUnknown(cut);
  }

  /** Ends the task if the skill has left out a recorded step. */
  requireReplayed(instead: string): void {
    const { missed } = this.#replay;
    const did = this.#firstNew ? `it came to ${nameOf(this.#firstNew)}` : instead;
    if (missed) this.#fail(changed(`${did} without coming to ${nameOf(missed)} with the recorded arguments`));
  }

  /** An id that is the same at every attempt: equal things are told apart by their order. */
  idFor(...what: unknown[]): string {
    const same = digest(canonicalize(JSON.parse(JSON.stringify(what), wellFormed)) as string);
    const count = this.#counts.get(same) ?? 0;
    this.#counts.set(same, count + 1);
    return digest(`${this.#delegation} ${same} ${count}`);
  }

  /** Whether an earlier attempt took this message as an answer. */
  hasTaken(messageId: string): boolean {
    return [...this.#recorded.values()].some(
      ({ kind, outcome }) =>
        (kind === "ask" || kind === "passed") && outcome && JSON.parse(outcome).value?.messageId === messageId,
    );
  }

  /** The result of an inner step, if it has been recorded. */
  recalled<T>(key: string): T | undefined {
    const outcome = this.#recorded.get(key)?.outcome;
    return outcome === undefined ? undefined : resultOf<T>(outcome);
  }

  /** Records an inner step, which has a result and no start. */
  async keep(step: Omit<Step, "outcome" | "repeatable">, value: unknown): Promise<void> {
    const finished = { ...step, repeatable: true, outcome: succeeded(step.name, value) };
    await this.#save(finished);
    this.#recorded.set(step.key, finished);
  }

  /** The hub posts a note in the transaction that records it. */
  async note(note: { kind: string; text: string; data?: unknown }): Promise<void> {
    const step = await this.#reach({ kind: "note", name: note.kind });
    if (step.outcome === undefined) await this.#save({ ...step, outcome: succeeded(step.name, undefined) }, note);
  }

  /** Gives the recorded outcome, or else does the work: its start is on disk before, and its outcome before it is given. */
  async run<T>(call: Call, work: (running: Running) => T | Promise<T>): Promise<T> {
    const step = await this.#reach(call);
    if (step.outcome !== undefined) return resultOf(step.outcome);
    const isEffect = step.kind === "step" || step.kind === "say";
    const running = this.#perform(step, (given) =>
      isEffect ? effect.run({ of: this, name: step.name }, work, given) : work(given),
    );
    if (isEffect) this.#effects.add(running);
    return resultOf(await running.finally(() => this.#effects.delete(running)));
  }

  /** Starts nothing more, gives the effects under way this long to finish, and leaves the task to another replica. */
  async close(graceMs: number): Promise<void> {
    this.#closing = true;
    await Promise.race([Promise.allSettled(this.#effects), sleep(graceMs, undefined, { ref: false })]);
    this.#task.leave();
    const [path, attempt] = [`delegations/${this.#delegation}/release`, this.#attempt];
    // If the hub is away, the lease runs out.
    await this.#link.api("POST", path, { attempt }, AbortSignal.timeout(RELEASE_MS)).catch(() => {});
  }

  async #reach({ kind, name: given, args, repeatable = true }: Call): Promise<Step> {
    const { signal } = this.#task;
    signal.throwIfAborted();
    const name = given.replaceAll("\0", "").slice(0, STEP_LIMITS.name).toWellFormed();
    this.requireOutside(nameOf({ kind, name }));
    const step = { key: this.idFor(kind, given, args), kind, name, repeatable };
    const known = this.#recorded.get(step.key);
    if (known && known.outcome === undefined && !repeatable) this.#failUnknown(known);
    if (!known) this.#firstNew ??= step;
    await (known ? this.#replay.reach(known) : this.#replay.done);
    if (this.#closing) await this.#over;
    signal.throwIfAborted();
    return known ?? step;
  }

  /** A replay skips a finished step's code, and would skip this with it. */
  requireOutside(what: string): void {
    if (!this.isInEffect) return;
    throw new LegateError(
      "nested_step",
      `${what} is inside step "${effect.getStore()?.name}"; move it out of that step`,
    );
  }

  async #perform(step: Step, work: (running: Running) => unknown): Promise<string> {
    if (!this.#recorded.has(step.key)) await this.#save(step);
    this.#task.signal.throwIfAborted();
    let outcome: string | undefined;
    const record = async (text: string): Promise<void> => {
      await this.#save({ ...step, outcome: text });
      outcome ??= text;
    };
    let text: string;
    try {
      text = succeeded(
        step.name,
        await work({ key: step.key, finish: async (value) => record(succeeded(step.name, value)) }),
      );
    } catch (error) {
      text = failed(error);
    }
    if (outcome === undefined) await record(text);
    return outcome as string;
  }

  /** In order, and for as long as the hub is away. A skill must not go on from what the hub would not record. */
  #save(step: Step, note?: object): Promise<unknown> {
    const { signal } = this.#task;
    const body = { ...step, attempt: this.#attempt, note };
    const post = () => this.#link.api("POST", `delegations/${this.#delegation}/steps`, body, signal);
    const saved = this.#writes
      .then(() => untilAnswered(post, signal, isTransient))
      .catch((error: LegateError) => {
        if (error.code === "attempt_superseded") this.#task.leave();
        // A refused note has had no effect, and a delegation's end cancels the task by itself.
        else if (error.code === "steps_too_large" || !(note || signal.aborted || error.code === "parent_ended"))
          this.#fail(`${nameOf(step)} cannot be recorded: ${error.message}`);
        signal.throwIfAborted();
        throw error;
      });
    this.#writes = saved.catch(() => {});
    return saved;
  }

  #failUnknown(step: Step): void {
    this.#fail(
      `${OUTCOME_UNKNOWN}the agent stopped during ${nameOf(step)}, which is not repeatable; check whether it took effect`,
    );
  }

  #fail(text: string): void {
    void this.#task.end("TASK_STATE_FAILED", text);
  }
}

const wellFormed = (_: string, value: unknown): unknown => (typeof value === "string" ? value.toWellFormed() : value);
