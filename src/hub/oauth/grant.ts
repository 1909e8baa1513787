import type { Claims, Confirmation, Shape } from "../../authority/claims.ts";
import type { Presented } from "../../net/presented.ts";
import type { Context } from "../context.ts";
import type { Ask, Authority } from "../delegation/ask.ts";
import { decide } from "../delegation/decide.ts";
import { mint } from "../delegation/mint.ts";
import type { Principal } from "../directory/principal.ts";
import { activePrincipal } from "../directory/principals.ts";
import { bindingFault, type Possession } from "./binding.ts";
import { denied, OAuthError, pending } from "./error.ts";
import type { Form } from "./form.ts";
import { sealRenewal } from "./refresh-token.ts";
import { authorityOf } from "./tokens.ts";

export interface OAuthRequest {
  form: Form;
  /** Who authenticated with client credentials. */
  client?: Principal;
  presented: Presented;
  possession: Possession;
  /** The token in `Authorization`. */
  bearer?: string;
  /** The genuine token that the request showed, once it has been read. */
  claims?: Claims;
}

export interface TokenReply {
  access_token: string;
  token_type: "Bearer" | "DPoP";
  expires_in: number;
  scope: string;
  refresh_token?: string;
  issued_token_type?: string;
  delegation_id?: string;
  room?: string;
}

export const tokenType = (cnf: Confirmation | undefined): TokenReply["token_type"] => (cnf?.jkt ? "DPoP" : "Bearer");

export type GrantHandler = (context: Context, request: OAuthRequest) => Promise<TokenReply>;

/** Reads the token that a grant builds on. */
export async function parentAuthority(context: Context, request: OAuthRequest, token: string): Promise<Authority> {
  const shown = await authorityOf(context, token, request.client);
  request.claims = shown.claims;
  if ("rule" in shown) {
    const unauthenticated = shown.rule === "handoff_needs_delegate" && !request.client;
    throw new OAuthError(unauthenticated ? "invalid_client" : "invalid_grant", shown.reason, shown.rule);
  }
  // A handoff token's key is its delegator's, and was proved to the delegate, who redeems it with its own.
  if (shown.claims.kind !== "handoff" && !request.possession.proves(shown.claims.cnf)) {
    throw new OAuthError("invalid_grant", "the token is bound to a key that this request does not prove", "not_proved");
  }
  await request.possession.spendFor(context, shown.authority.principal);
  const holder =
    shown.claims.kind === "handoff" ? undefined : await activePrincipal(context.store, shown.authority.principal);
  const unbound = holder && bindingFault(holder, shown.claims.cnf);
  if (unbound) throw new OAuthError("invalid_grant", unbound, "binding_required");
  const named = request.form.get("client_id");
  if (
    named !== undefined &&
    named !== shown.authority.principal &&
    !(shown.claims.kind === "login" && named === shown.claims.client_id)
  ) {
    throw new OAuthError(
      "invalid_grant",
      `client_id is not ${shown.authority.principal}, who holds the token`,
      "wrong_client",
    );
  }
  return shown.authority;
}

/** Puts a request to the decision, and answers with the token that it allows. */
export async function grant(
  context: Context,
  { possession }: OAuthRequest,
  ask: Ask,
  shape: Shape,
): Promise<TokenReply> {
  // One who is disabled is refused by the decision.
  const holder = await activePrincipal(context.store, ask.by.principal);
  const cnf = holder && (await possession.confirmFor(context, holder));
  const asked = { alsoAtResources: shape === "handoff-list", unbound: !cnf, ...ask };
  const decision = await context.store.write((batch) => decide(batch, context.config, asked));
  if (decision.outcome === "deny") throw denied(decision);
  if (decision.outcome === "wait") throw pending(decision);
  const { delegation, scope } = decision;
  const { token, lifetime } = mint(context, decision, shape, cnf);
  const resource = ask.action === "access" ? ask.resource : undefined;
  return {
    access_token: token,
    token_type: tokenType(cnf),
    expires_in: lifetime,
    scope: scope.join(" "),
    refresh_token: sealRenewal(context.keys, {
      client: ask.by.principal,
      delegation: delegation.id,
      shape,
      scope,
      resource,
      bound: cnf && true,
    }),
    delegation_id: delegation.id,
    room: delegation.room,
  };
}
