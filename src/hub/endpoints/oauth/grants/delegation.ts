import { issueDelegated } from "../../../domain/credentials/issue.ts";
import { OAuthError } from "../../../domain/credentials/oauth-error.ts";
import { type GrantType, type Parent, verifyParent, verifyReference } from "./grant-type.ts";

/** Legate's own grant: the parent token is the Bearer, and the new token's `sub` is the delegate. */
export const delegation: GrantType<Parent> = {
  readsBudget: true,
  verify(context, request) {
    if (request.bearer !== undefined) return verifyParent(context, request, request.bearer);
    const referenced = verifyReference(context, request);
    if (referenced) return referenced;
    throw new OAuthError(
      request.client ? "invalid_request" : "invalid_client",
      "grant_type=delegation needs the parent token as Authorization: Bearer, with any client credentials in the form; or an agent's credentials with Legate-Reference",
    );
  },
  issue(context, { form, possession }, { by }) {
    const draining = context.drain.refusal(by);
    if (draining) throw draining;
    const handoff = {
      by,
      to: form.require("delegate_to"),
      scope: form.scope(),
      ...form.handoff(),
      waitLease: form.waitLease(),
    };
    return issueDelegated(context, possession, { action: "delegate", endpoint: "token", ...handoff }, "handoff-list");
  },
};
