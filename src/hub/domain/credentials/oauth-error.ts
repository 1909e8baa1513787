import { headerText } from "../../../net/challenge.ts";
import { Problem } from "../../platform/problem.ts";
import type { Denial, Rule } from "../delegation/rules.ts";

type Code =
  | "invalid_request"
  | "invalid_client"
  | "invalid_grant"
  | "unauthorized_client"
  | "unsupported_grant_type"
  | "unsupported_response_type"
  | "invalid_redirect_uri"
  | "invalid_client_metadata"
  | "slow_down"
  | "invalid_scope"
  | "invalid_target"
  | "invalid_dpop_proof"
  | "use_dpop_nonce"
  | "temporarily_unavailable"
  | "access_denied"
  | "authorization_pending"
  | "expired_token";

interface Details {
  /** It is already in the journal, or is no refusal to put there. */
  recorded?: boolean;
  /** More members for the error response. */
  members?: object;
  /** The nonce that the next DPoP proof must hold (RFC 9449 §8). */
  nonce?: string;
}

/** A problem with an error code of RFC 6749 §5.2. Its `rule` is that code, unless a more exact cause is named. */
export class OAuthError extends Problem {
  override name = "OAuthError";
  readonly code: Code;
  readonly details: Details;

  constructor(code: Code, description: string, rule: string = code, details: Details = {}) {
    super("invalid", rule, headerText(description));
    this.code = code;
    this.details = details;
  }
}

/** The other rules refuse proxied calls, and never a token. */
const CODES: Partial<Record<Rule, Code>> = {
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
  binding_required: "invalid_request",
  fan_out: "invalid_grant",
  tree_too_large: "invalid_grant",
  hub_stopped: "access_denied",
  policy_forbids: "access_denied",
  policy_error: "access_denied",
  approval_needed: "access_denied",
  approval_denied: "access_denied",
  approval_expired: "expired_token",
  claims_local: "invalid_grant",
  not_transitive: "invalid_grant",
  not_offered: "invalid_target",
  unmapped_scope: "invalid_scope",
  replayed: "invalid_grant",
  too_many: "invalid_grant",
  content_too_large: "invalid_request",
  content_has_token: "invalid_request",
};

export const denied = ({ rule, reason, members }: Denial): OAuthError =>
  new OAuthError(CODES[rule] ?? "invalid_request", reason, rule, { recorded: true, members });

/** As in RFC 8628 §3.5, the client makes the same request again until it gets another answer. */
export const pending = (description: string, members?: object): OAuthError =>
  new OAuthError("authorization_pending", description, undefined, { recorded: true, members });
