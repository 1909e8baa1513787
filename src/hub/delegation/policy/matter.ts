import type { Agent, Principal, Resource } from "../../directory/principal.ts";

/** A handoff, or an access to a resource, as policy sees it. */
export interface Matter {
  by: Principal;
  target: Agent | Resource;
  /** For a handoff, with the delegate. */
  chain: string[];
  depth: number;
  scope: string[];
  skill?: string | null;
  room?: string;
  /** The root delegation, unless this handoff is to be one. */
  tree?: string;
}
