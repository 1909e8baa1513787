/** One line on who wants what, for the inbox and for notifications. */

interface Asked {
  kind: "handoff" | "message" | "access" | "call" | "account" | "action" | "scope" | "budget";
  requester: string;
  target: string;
  /** Set on a handoff that an agent asked its user for. */
  stepUp?: object | null;
}

export function approvalTitle({ kind, requester, target, stepUp }: Asked): string {
  if (stepUp) return `${target} asks for more authority, on behalf of ${requester}`;
  return {
    handoff: `${requester} wants to hand work to ${target}`,
    message: `${requester} wants to send ${target} a further message`,
    access: `${requester} wants access to ${target}`,
    call: `${requester} wants to make a call to ${target}`,
    account: `${requester} needs your account at ${target}`,
    action: `${requester} wants to take an action`,
    scope: `${requester} asks for more authority`,
    budget: `${requester} asks for a larger budget`,
  }[kind];
}
