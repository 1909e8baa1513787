import type { AgentExtension } from "./card/model.ts";
import { A2AError, invalidParams } from "./errors.ts";
import { ANSWERS_KEY, BUDGET_KEY } from "./extension.ts";
import type { Metadata, SendRequest } from "./model.ts";
import { isTerminal, type Message, stateName, type TaskState, type TaskStatus } from "./model.ts";

/** What the specification asks of any server, whether it runs a task or brokers it. */

export const DEFAULT_PAGE_SIZE = 50;

/** A send's stream closes when the task ends or asks for input. It stays open while authorization is awaited (§7.6.1). */
export function endsSendStream(state: TaskState): boolean {
  return isTerminal(state) || state === "TASK_STATE_INPUT_REQUIRED";
}

/** §3.1.1 and §3.4.3. */
export function checkFollowUp(message: Message, contextId: string | undefined, state: TaskState): void {
  if (message.contextId !== undefined && message.contextId !== contextId) {
    throw invalidParams({ field: "message.contextId", description: "is not the context of the task" });
  }
  if (isTerminal(state))
    throw new A2AError("UNSUPPORTED_OPERATION", `the task is ${stateName(state)}, and takes no more messages`);
}

/** §3.1.6. A caller who resumes may still collect the events that it missed. */
export function checkSubscribable(state: TaskState, after: number | undefined): void {
  if (isTerminal(state) && after === undefined) {
    throw new A2AError("UNSUPPORTED_OPERATION", `the task is ${stateName(state)}, so there is nothing to subscribe to`);
  }
}

export function notCancelable(state: TaskState): A2AError {
  return new A2AError("TASK_NOT_CANCELABLE", `the task is already ${stateName(state)}`);
}

/** Where a page of tasks ends. Tasks are listed by their last change, the latest first (§3.1.4). */
export interface TaskCursor {
  updatedAt: number;
  id: string;
}

export function writePageToken({ updatedAt, id }: TaskCursor): string {
  return `${updatedAt}.${id}`;
}

export function readPageToken(token: string | undefined): TaskCursor | undefined {
  if (token === undefined) return undefined;
  const [, updatedAt, id] = /^(\d{1,15})\.(.+)$/.exec(token) ?? [];
  if (id === undefined)
    throw invalidParams({ field: "pageToken", description: "is not the nextPageToken of an earlier page" });
  return { updatedAt: Number(updatedAt), id };
}

export const requiredExtensions = (declared: AgentExtension[] = []): string[] =>
  declared.filter(({ required }) => required).map(({ uri }) => uri);

/** §3.3.4: a caller must ask for each extension that the card requires. */
export function checkExtensions(declared: AgentExtension[] | undefined, asked: string[]): void {
  const missing = requiredExtensions(declared).filter((uri) => !asked.includes(uri));
  if (missing.length > 0)
    throw new A2AError(
      "EXTENSION_SUPPORT_REQUIRED",
      `the agent requires these in A2A-Extensions: ${missing.join(", ")}`,
    );
}

/** A message that names the question which it answers is good for no other. */
export function checkAnswers({ metadata }: Message, { state, message: asked }: TaskStatus): void {
  const named = metadata?.[ANSWERS_KEY];
  if (named === undefined || (state === "TASK_STATE_INPUT_REQUIRED" && named === asked?.messageId)) return;
  throw new A2AError("UNSUPPORTED_OPERATION", "the question is no longer open", { rule: "already_settled" });
}

/** Why a budget in a message cannot apply, and where it can. */
export const MISPLACED_BUDGET = {
  request: "is not read here; put the budget in the metadata of the message",
  followUp:
    "is read only in a task's first message; start a new task with that budget, or let the agent ask the user for more",
  direct:
    "cannot limit a direct handoff, whose delegation is already open; give the budget when you ask for the token (the library's budget option), or send the message through the gateway",
} as const;

export const hasBudget = (metadata: Metadata | undefined): boolean => (metadata?.[BUDGET_KEY] ?? null) !== null;

/** A budget that cannot apply is refused, or its sender would take the work for limited. */
export function checkBudgetPlace({ message, metadata }: SendRequest, via: "gateway" | "direct"): void {
  const refuse = (field: string, why: keyof typeof MISPLACED_BUDGET): never => {
    throw invalidParams({ field: `${field}["${BUDGET_KEY}"]`, description: MISPLACED_BUDGET[why] });
  };
  const why = message.taskId !== undefined ? "followUp" : via === "direct" ? "direct" : undefined;
  if (hasBudget(metadata)) refuse("metadata", why ?? "request");
  if (why && hasBudget(message.metadata)) refuse("message.metadata", why);
}
