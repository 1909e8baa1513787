import { headerText } from "../../net/challenge.ts";
import type { Denial, Rule } from "../delegation/rules.ts";

type Code =
  | "invalid_request"
  | "invalid_client"
  | "invalid_grant"
  | "unauthorized_client"
  | "unsupported_grant_type"
  | "invalid_scope"
  | "invalid_target";

/** An RFC 6749 §5.2 error. `rule` is Legate's stable name for the exact cause. */
export class OAuthError extends Error {
  override name = "OAuthError";
  readonly code: Code;
  readonly rule: string | undefined;
  /** The decision has already put it in the journal. */
  recorded = false;

  constructor(code: Code, description: string, rule?: string) {
    super(headerText(description));
    this.code = code;
    this.rule = rule;
  }
}

const CODES: Record<Rule, Code> = {
  parent_ended: "invalid_grant",
  unknown_delegate: "invalid_target",
  unknown_resource: "invalid_target",
  unknown_room: "invalid_request",
  may_not_delegate: "unauthorized_client",
  no_delegation: "invalid_target",
  loop: "invalid_grant",
  too_deep: "invalid_grant",
  scope_too_wide: "invalid_scope",
  no_common_scope: "invalid_scope",
  ttl_too_long: "invalid_request",
};

export function denied({ rule, reason }: Denial): OAuthError {
  return Object.assign(new OAuthError(CODES[rule], reason, rule), { recorded: true });
}
