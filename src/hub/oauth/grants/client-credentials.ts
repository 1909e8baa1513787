import { mintLogin } from "../../delegation/mint.ts";
import { tooWide } from "../../delegation/rules.ts";
import { startingScope } from "../../directory/principal.ts";
import { requireClient } from "../client-authentication.ts";
import { OAuthError } from "../error.ts";
import { type GrantHandler, tokenType } from "../grant.ts";

/** RFC 6749 §4.4: a login token, good at the hub only. */
export const clientCredentials: GrantHandler = async (context, request) => {
  const client = requireClient(request.client, "client_credentials");
  const own = startingScope(client);
  const scope = request.form.scope() ?? own;
  const denial = tooWide(scope, own, `what ${client.id} may start work with`);
  if (denial) throw new OAuthError("invalid_scope", denial.reason, denial.rule);
  const cnf = await request.possession.confirmFor(context, client);
  const { token, lifetime } = await mintLogin(context, client, scope, cnf);
  return { access_token: token, token_type: tokenType(cnf), expires_in: lifetime, scope: scope.join(" ") };
};
