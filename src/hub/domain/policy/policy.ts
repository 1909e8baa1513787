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
  /** It takes no part in any decision. What it would have done is journaled. */
  logOnly?: true;
}

/** What a log-only policy would have done. To `fail` is to refuse too. A search relies on the order of these keys. */
export interface Logged {
  policy: string;
  would: "deny" | "wait" | "fail";
  /** It would have kept this resource out of a handoff token's audience. */
  resource?: string;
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
  /** What is wrong with its annotations. */
  slips: string[];
  /** The texts that it names, as it was written. */
  literals: string[];
}

export type PolicyRequest = Omit<StatefulAuthorizationCall, "preparsedPolicySetId">;
