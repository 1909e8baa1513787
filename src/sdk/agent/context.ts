import type { Message } from "../../a2a/model.ts";
import { digest } from "../../authority/claims.ts";
import { type DelegateOptions, type Delegator, delegator } from "../client/delegator.ts";
import { ownerOf } from "../guard/stock-agent.ts";
import type { HubLink } from "../hub-link.ts";
import type { Assignment } from "./assignment.ts";
import { type Resource, type ResourceOptions, resourceAt } from "./resource.ts";
import type { TaskLog } from "./task-log.ts";

/** What a running skill can see and do. */
export interface TaskContext extends Delegator {
  readonly id: string;
  /** The same for all tasks of one conversation, and never shared by two owners, whatever id a caller sends. */
  readonly contextId: string;
  readonly message: Message;
  /** The user first, this agent last. */
  readonly chain: readonly string[];
  readonly scope: readonly string[];
  /** The user's original request, checked against the digest in the token. */
  readonly intent: string;
  readonly room: string;
  /** Aborts when the task is cancelled or its delegation ends. */
  readonly signal: AbortSignal;
  /** Tells the caller and the room how the work is going. */
  progress(text: string): void;
  /** A protected API. Its token is got and renewed as needed. */
  resource(id: string, options?: ResourceOptions): Resource;
}

export function contextFor(
  link: HubLink,
  assignment: Assignment,
  log: TaskLog,
  message: Message,
  signal: AbortSignal,
): TaskContext {
  const { access, held } = assignment;
  const contextId = digest(`${ownerOf(access)}\n${log.contextId}`);
  const onward = delegator(link, () => held.get());
  const resources = new Map<string, Resource>();

  function open(id: string, { scope, token }: ResourceOptions): Resource {
    if (token === "handoff") return resourceAt(link, id, async () => assignment.handoffToken, signal);
    const exchanged = link.renewing(async () => link.exchange(await held.get(), { audience: id, scope }));
    return resourceAt(link, id, () => exchanged.get(), signal);
  }

  return {
    ...onward,
    id: log.id,
    contextId,
    message: { ...message, contextId },
    chain: access.chain,
    scope: access.scope,
    intent: assignment.intent,
    room: access.room,
    signal,
    delegate: <Output>(skill: string, input: object | string, options: DelegateOptions = {}) =>
      onward.delegate<Output>(skill, input, {
        ...options,
        signal: options.signal ? AbortSignal.any([signal, options.signal]) : signal,
      }),
    progress(text) {
      if (signal.aborted) return;
      log.setStatus("TASK_STATE_WORKING", text);
      assignment.progress(text);
    },
    resource(id, options = {}) {
      const key = JSON.stringify([id, options.scope, options.token]);
      if (!resources.has(key)) resources.set(key, open(id, options));
      return resources.get(key) as Resource;
    },
  };
}
