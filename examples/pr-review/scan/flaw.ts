import type { SgNode } from "@ast-grep/napi";
import type { Finding } from "./report.ts";

/** A rule's match, before it is known whether the change added any of it. */
export type Flaw = Pick<Finding, "rule" | "severity" | "message"> & {
  /** The run-time values that end up as code. */
  values: SgNode[];
  /** The rest of what makes it a flaw: the string, the callee, an option. */
  sites: SgNode[];
};
