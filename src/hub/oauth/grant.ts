import type { Claims, Shape } from "../../authority/claims.ts";
import type { Context } from "../context.ts";
import type { Ask, Authority } from "../delegation/ask.ts";
import { decide } from "../delegation/decide.ts";
import { mint } from "../delegation/mint.ts";
import type { Principal } from "../directory/principal.ts";
import { denied, OAuthError, pending } from "./error.ts";
import type { Form } from "./form.ts";
import { sealRenewal } from "./refresh-token.ts";
import { authorityOf } from "./tokens.ts";

export interface OAuthRequest {
  form: Form;
  /** Who authenticated with client credentials. */
  client?: Principal;
  bearer?: string;
  /** The genuine token that the request showed, once it has been read. */
  claims?: Claims;
}

export interface TokenReply {
  access_token: string;
  token_type: "Bearer";
  expires_in: number;
  scope: string;
  refresh_token?: string;
  issued_token_type?: string;
  delegation_id?: string;
  room?: string;
}

export type GrantHandler = (context: Context, request: OAuthRequest) => Promise<TokenReply>;

/** Reads the token that a grant builds on. */
export async function parentAuthority(context: Context, request: OAuthRequest, token: string): Promise<Authority> {
  const shown = await authorityOf(context, token, request.client);
  request.claims = shown.claims;
  if ("rule" in shown) {
    const unauthenticated = shown.rule === "handoff_needs_delegate" && !request.client;
    throw new OAuthError(unauthenticated ? "invalid_client" : "invalid_grant", shown.reason, shown.rule);
  }
  const named = request.form.get("client_id");
  if (named !== undefined && named !== shown.authority.principal) {
    throw new OAuthError(
      "invalid_grant",
      `client_id is not ${shown.authority.principal}, who holds the token`,
      "wrong_client",
    );
  }
  return shown.authority;
}

/** Puts a request to the decision, and answers with the token that it allows. */
export async function grant(context: Context, ask: Ask, shape: Shape): Promise<TokenReply> {
  const asked = { alsoAtResources: shape === "handoff-list", ...ask };
  const decision = await context.store.write((batch) => decide(batch, context.config, asked));
  if (decision.outcome === "deny") throw denied(decision);
  if (decision.outcome === "wait") throw pending(decision);
  const { delegation, scope } = decision;
  const { token, lifetime } = mint(context, decision, shape);
  const resource = ask.action === "access" ? ask.resource : undefined;
  return {
    access_token: token,
    token_type: "Bearer",
    expires_in: lifetime,
    scope: scope.join(" "),
    refresh_token: sealRenewal(context.keys, {
      client: ask.by.principal,
      delegation: delegation.id,
      shape,
      scope,
      resource,
    }),
    delegation_id: delegation.id,
    room: delegation.room,
  };
}
