import type { PolicyJson, StatefulAuthorizationCall } from "@cedar-policy/cedar-wasm/nodejs";
import type { Slot } from "./arguments.ts";

/** A `forbid` that holds a request for people to approve. */
export interface Gate {
  policy: string;
  group: string;
  quorum: number;
  /** In milliseconds. */
  deadline?: number;
}

export interface Policy {
  id: string;
  file: string;
  line: number;
  text: string;
  gate?: Gate;
}

/** What policies read of `context.budget`: its units, and the comparisons that the hub makes for them, by name. */
export interface BudgetReads {
  units: Set<string>;
  tests: Map<string, Slot>;
}

/** A policy as Cedar read it. */
export interface Parsed {
  policy: Policy;
  /** For a policy on an operation, with slots in place of the arguments; for one on a budget, with its tests. */
  json: PolicyJson;
  /** The actions in its head that are operations, as `<resource>/<operation>`. */
  operations: string[];
  slots: Map<string, Slot>;
  budget?: BudgetReads;
  /** The same for two policies that differ only in their place, layout, comments or description. */
  meaning: string;
}

export type PolicyRequest = Omit<StatefulAuthorizationCall, "preparsedPolicySetId">;
