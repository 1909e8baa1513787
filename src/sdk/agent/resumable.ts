import { randomUUID } from "node:crypto";
import { A2AError, taskNotFound } from "../../a2a/errors.ts";
import { digest } from "../../authority/claims.ts";
import { STEP_LIMITS, STEP_MESSAGE } from "../../authority/steps.ts";
import { NetworkError } from "../../net/network-error.ts";
import type { Child, DelegateOptions, Delegator } from "../client/delegator.ts";
import { isTransient, LegateError } from "../error.ts";
import type { HubLink } from "../hub-link.ts";
import { untilAnswered } from "../polling.ts";
import type { Resource } from "./resource.ts";
import type { Claim, Steps } from "./steps.ts";

/** How a resumable task is claimed, and how its handoffs and its calls to resources differ from any other task's. */

/** The gateway takes this to mean that its message was not acted on, and tries again on a new connection. */
export const notHere = (why: string, rule: string = "not_ready"): A2AError =>
  new A2AError("UNAVAILABLE", why, { rule, headers: { connection: "close" } });

/** Claims tasks in the name of one running agent. */
export function claimant(link: HubLink, lease: number) {
  const holder = randomUUID();
  return (delegation: string, opening?: Pick<Claim, "skill" | "contextId" | "extensions">): Promise<Claim> =>
    link
      .api<Claim>("POST", `delegations/${delegation}/attempts`, { holder, lease, opening })
      .catch((error: LegateError) => {
        if (error.code === "not_resumable") throw taskNotFound();
        if (error.code === "task_held") throw notHere(error.message, error.code);
        // The gateway will learn of an ending by itself, and then cancel.
        if (isTransient(error) || error.code === "parent_ended") throw notHere(error.message);
        throw new A2AError("PERMISSION_DENIED", error.message, { rule: error.code });
      });
}

/** Records a whole skill as one step that may not be repeated, so that no later attempt runs it. */
export async function forbidResuming(link: HubLink, delegation: string, { attempt, skill }: Claim): Promise<void> {
  const step = { key: digest(delegation), kind: "step", name: skill.slice(0, STEP_LIMITS.name), repeatable: false };
  await link.api("POST", `delegations/${delegation}/steps`, { ...step, attempt }).catch((error: Error) => {
    throw notHere(error.message);
  });
}

const isHubAway = (error: unknown): boolean =>
  error instanceof LegateError &&
  (error.cause instanceof NetworkError ||
    (error.status ?? 0) >= 500 ||
    ["draining", "shutting_down", "overloaded"].includes(error.code));

/** A `delegate` that opens its child once, however often the agent or the hub restarts. `signal` is the task's. */
export function rejoining(steps: Steps, signal: AbortSignal, delegate: Delegator["delegate"]): Delegator["delegate"] {
  return async <Output>(skill: string, input: object | string, options: DelegateOptions = {}) => {
    const { to, scope, budget, via, grant, ttl, onEvent } = options;
    if (via === "direct" || grant !== undefined || ttl !== undefined)
      throw new LegateError(
        "invalid_request",
        "a resumable skill delegates through the gateway; leave out via, grant and ttl",
      );
    return steps.run({ kind: "delegate", name: skill, args: { input, to, scope, budget } }, ({ key }) => {
      const step = { key: digest(`child ${key}`), kind: "child", name: skill.slice(0, 128) } as const;
      const child = (): Child | undefined => steps.recalled(step.key);
      const mayRetry = (error: unknown): boolean => isHubAway(error) || (isTransient(error) && child() !== undefined);
      let onHeard!: () => void;
      steps.rejoins(
        new Promise<void>((resolve) => {
          onHeard = resolve;
        }),
      );
      const follow = (): Promise<Output> =>
        delegate<Output>(skill, input, {
          ...options,
          to: child()?.agent ?? to,
          via: "gateway",
          onEvent(event) {
            onHeard();
            onEvent?.(event);
          },
          rejoin: {
            messageId: STEP_MESSAGE + key,
            task: child()?.task,
            // Until this is recorded, the message's id finds the child.
            onOpened: (opened) => void steps.keep(step, opened).catch(() => {}),
            // The end of a task ends its children at the hub. One that is only left must keep them.
            keeps: (error) => signal.aborted || mayRetry(error),
          },
        });
      return untilAnswered(follow, signal, mayRetry).finally(onHeard);
    });
  };
}

/** What is not recorded would happen again at every attempt. */
export function requireStep(steps: Steps, what: string): void {
  if (steps.isInEffect) return;
  throw new LegateError(
    "step_required",
    `in a resumable skill, ${what} would be repeated at each restart; put it inside task.step`,
  );
}

/** A resource that can be read anywhere, and changed only inside a step. */
export function changedInSteps(steps: Steps, resource: Resource): Resource {
  return {
    ...resource,
    async fetch(path, init) {
      const method = init?.method?.toUpperCase() ?? "GET";
      if (!["GET", "HEAD", "OPTIONS"].includes(method)) requireStep(steps, `a ${method} request`);
      return resource.fetch(path, init);
    },
    async callTool(name, input, options) {
      requireStep(steps, `the call of ${name}`);
      return resource.callTool(name, input, options);
    },
  };
}
