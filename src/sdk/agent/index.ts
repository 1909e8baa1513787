import { delegatesFault } from "../../a2a/extension.ts";
import { LegateError } from "../error.ts";
import type { AgentDefinition, Definition, Skill } from "./definition.ts";
import { type ListenOptions, listen, type RunningAgent } from "./server.ts";

export type { TaskContext } from "./context.ts";
export type { Resource } from "./resource.ts";
export type { AgentDefinition, ListenOptions, RunningAgent, Skill };
export { LegateError };

export interface Agent {
  /** Serves the card, the A2A bindings and `POST /invoke`: on a port or, with `connect`, to the hub alone. */
  listen(options?: ListenOptions): Promise<RunningAgent>;
}

/** An A2A agent that takes work only under a delegation of its hub. */
export function defineAgent<Inputs>(definition: AgentDefinition<Inputs>): Agent {
  const ids = Object.keys(definition.skills);
  if (ids.length === 0) throw new LegateError("not_configured", "an agent needs at least one skill");
  const odd = ids.find((id) => !/^[\w./-]{1,128}$/.test(id));
  if (odd !== undefined)
    throw new LegateError("not_configured", `the skill id "${odd}" must be 1 to 128 letters, digits or . _ / -`);
  for (const [id, { delegates = [] }] of Object.entries((definition as Definition).skills)) {
    const isList = Array.isArray(delegates) && delegates.every((one) => typeof one === "string");
    const fault = isList ? delegatesFault(delegates) : "it must be a list of scopes";
    if (fault) throw new LegateError("not_configured", `the delegates of the skill ${id}: ${fault}`);
  }
  return { listen: (options = {}) => listen(definition as Definition, options) };
}
