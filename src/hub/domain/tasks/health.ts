import { CREDENTIALS_REFUSED } from "../directory/card-records.ts";
import type { Failure } from "./upstream.ts";

/** What deliveries say of an agent's health. Anyone who is signed in reads it, so it never quotes the agent. */

export const LOST = "the agent stopped answering about a task that it had begun";

/** Nothing for an error that the agent itself gave, which may be the message's fault and shows that the agent is there. */
export function healthProblemOf({ outcome, reason, rule }: Failure): string | undefined {
  if (rule === "agent_credentials") return CREDENTIALS_REFUSED;
  if (rule === "wrong_endpoint")
    return "the latest delivery failed: the agent serves no A2A at the URL that the hub calls";
  // A wrong version is reported as a problem of its own.
  if (rule === "version_mismatch") return undefined;
  if (outcome === "not sent") return "the latest delivery failed: the agent could not be reached, or took no work";
  if (["UNAVAILABLE", "INVALID_AGENT_RESPONSE"].includes(reason))
    return "the latest delivery failed: the agent gave no usable answer";
  return undefined;
}
