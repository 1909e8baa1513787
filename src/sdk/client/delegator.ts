import { type Span, SpanKind } from "@opentelemetry/api";
import { scopeFor } from "../../a2a/extension.ts";
import { isTerminal, type SendResult, type StreamEvent } from "../../a2a/model.ts";
import type { HubLink } from "../hub-link.ts";
import type { OnWaiting } from "../polling.ts";
import { currentTrace, spanning, startSpan } from "../trace.ts";
import { converse, type Question } from "./converse.ts";
import { type Discovered, discover } from "./discover.ts";
import { Handoff } from "./handoff.ts";
import { type HandoffOptions, routeTo } from "./route.ts";
import { outputOf, wordingOf } from "./work.ts";

export interface Child {
  agent: string;
  task: string;
}

export interface DelegateOptions extends Omit<HandoffOptions, "work"> {
  /** Default: the scope that the skill's card asks for, which is usually `<skill>:<input.target>`. */
  scope?: string | string[];
  /** The agent's id. Default: a registered agent that has the skill. */
  to?: string;
  /** Aborting cancels the task. */
  signal?: AbortSignal;
  onEvent?(event: StreamEvent): void;
  /** Answers the agent's questions, with text or data; `undefined` leaves one to the room. Inside a skill, the default passes them up; for a client, they fail the call. */
  onQuestion?(question: Question): unknown;
  /**
   * How a resumable skill finds its child again, and after which errors the child is left running.
   * @internal
   */
  rejoin?: { messageId: string; task?: string; onOpened(child: Child): void; keeps(error: unknown): boolean };
}

/** Hands work to agents: for a user, with their own authority; inside a skill, with the task's. */
export interface Delegator {
  /** Finds a registered agent, by id or by skill, and reads its card. */
  discover(agent: string | { skill: string }): Promise<Discovered>;
  /** Opens a delegation, for a caller who wants to stream, cancel or continue the task itself. */
  handoff(agent: string | Discovered, options?: HandoffOptions): Promise<Handoff>;
  /** Discovers, hands off, waits, and gives the result's data or text. Throws a `LegateError` unless the task completes. */
  delegate<Output = unknown>(skill: string, input: object | string, options?: DelegateOptions): Promise<Output>;
}

/** `parent` gives the token whose authority is handed on. */
export function delegator(link: HubLink, parent: () => Promise<string>, onWaiting?: OnWaiting): Delegator {
  async function handoff(to: string | Discovered, options: HandoffOptions = {}): Promise<Handoff> {
    const agent = typeof to === "string" ? await discover(link, to) : to;
    return new Handoff(link, agent, await routeTo(link, parent, agent, options, onWaiting));
  }

  async function delegate<Output>(
    span: Span,
    skill: string,
    input: object | string,
    options: DelegateOptions = {},
  ): Promise<Output> {
    options.signal?.throwIfAborted();
    const agent = await discover(link, options.to ?? { skill });
    const { rejoin } = options;
    const work = { skill, messageId: rejoin?.messageId, ...(typeof input === "string" ? { text: input } : { input }) };
    const opened = await handoff(agent, {
      ...options,
      work,
      scope: options.scope ?? scopeFor(agent.card, skill, typeof input === "string" ? { text: input } : input),
      intent: options.intent ?? wordingOf(skill, input),
    });
    let result: SendResult | undefined;
    try {
      let known = rejoin?.task;
      if (known) opened.join(known);
      result = await converse(opened, known ? undefined : work, {
        ...options,
        onEvent(event) {
          if (event.task && !known) rejoin?.onOpened({ agent: agent.id, task: event.task.id });
          known ??= event.task?.id;
          options.onEvent?.(event);
        },
      });
      return outputOf(agent.id, result) as Output;
    } catch (error) {
      if (rejoin?.keeps(error)) throw error;
      // Nobody is left to follow the task, so neither it nor its authority may stay.
      const close = (): Promise<void> => opened.close().catch(() => {});
      await (result?.task && isTerminal(result.task.status.state) ? close() : opened.cancel().catch(close));
      throw error;
    } finally {
      span.setAttributes({
        "legate.agent.id": agent.id,
        "legate.delegation.id": opened.id,
        "legate.task.id": result?.task?.id,
      });
    }
  }

  return {
    discover: (agent) => discover(link, agent),
    handoff,
    delegate(skill, input, options) {
      const span = startSpan("delegate", SpanKind.CLIENT, currentTrace(), { "legate.skill": skill });
      return spanning(span, () => delegate(span, skill, input, options));
    },
  };
}
