import type { Config } from "../config.ts";
import type { Agent } from "../directory/principal.ts";

/** How long work waits for an agent that cannot be reached. One that dials in, or is beyond another hub, may be away for a while. */
export function patienceFor({ gateway }: Config, agent: Agent): number {
  return agent.origin === "peer" || agent.connect ? gateway.absence : gateway.patience;
}
