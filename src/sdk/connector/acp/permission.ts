import type { PermissionOption, RequestPermissionOutcome, ToolCallUpdate } from "@agentclientprotocol/sdk/unstable";
import { LRUCache } from "lru-cache";
import { writeExact } from "../../../authority/exact-json.ts";
import type { TaskContext } from "../../agent/context.ts";

/** Policies see an action's name, so it is never one of the agent's choosing. */
export const TOOL_CALL_ACTION = "acp.tool-call";

/** @limit Coding agents: A session's unfinished tool calls may hold {MAX_OPEN_CALL_BYTES} in all. */
const MAX_OPEN_CALL_BYTES = 64 * 1024 * 1024;

const SHOWN = ["title", "name", "kind", "rawInput", "locations", "content"] as const;

export type ToolCall = Pick<ToolCallUpdate, "toolCallId" | (typeof SHOWN)[number]>;

/** What the agent has said of its tool calls. An update holds only the fields that have changed. */
export class ToolCalls {
  /** Set once a call had to be forgotten, after which no request could be shown whole for certain. */
  overflowed = false;
  readonly #open = new LRUCache<string, ToolCall>({
    maxSize: MAX_OPEN_CALL_BYTES,
    sizeCalculation: (call) => writeExact(call).length + 200,
    dispose: (_call, _id, reason) => {
      this.overflowed ||= reason === "evict";
    },
  });

  merge(update: ToolCallUpdate): ToolCall {
    const { toolCallId, status } = update;
    const known = this.#open.get(toolCallId);
    const fields = SHOWN.map((name) => [name, update[name] ?? known?.[name]]);
    const call: ToolCall = { toolCallId, ...Object.fromEntries(fields.filter(([, value]) => value !== undefined)) };
    if (status === "completed" || status === "failed") this.#open.delete(toolCallId);
    else this.overflowed ||= !this.#open.set(toolCallId, call).has(toolCallId);
    return call;
  }
}

/** An option for one use. One whose id another option shares could be taken for that other. */
function once(options: PermissionOption[], kind: "allow_once" | "reject_once"): RequestPermissionOutcome | undefined {
  const isOnly = (id: string): boolean => options.every((other) => other.optionId !== id || other.kind === kind);
  const option = options.find((one) => one.kind === kind && isOnly(one.optionId));
  return option && { outcome: "selected", optionId: option.optionId };
}

/** An agent may keep a `reject_always` for other people's sessions, so `cancelled` stands in for a missing rejection. */
export const rejection = (options: PermissionOption[]): RequestPermissionOutcome =>
  once(options, "reject_once") ?? { outcome: "cancelled" };

/** Puts a tool call to its approvers. Throws unless they approve it. */
export async function approveOnce(
  task: Pick<TaskContext, "approval">,
  group: string | undefined,
  call: ToolCall,
  options: PermissionOption[],
  signal: AbortSignal,
): Promise<RequestPermissionOutcome> {
  const allowed = once(options, "allow_once");
  if (!allowed) throw new Error("the agent offered no way to allow it just once");
  await task.approval(TOOL_CALL_ACTION, { group, content: call, signal });
  return allowed;
}
