import { foreignId, homeOf } from "../../../../authority/ids.ts";
import { sameUrl } from "../../../../net/same-url.ts";
import type { Authority } from "../../../domain/access/caller.ts";
import { checkActorToken } from "../../../domain/credentials/callers.ts";
import { type IssuedToken, issueAfterStepUp, issueDelegated, issueHeld } from "../../../domain/credentials/issue.ts";
import { OAuthError } from "../../../domain/credentials/oauth-error.ts";
import {
  issueForProviderUser,
  providerOf,
  userOfProviderToken,
} from "../../../domain/credentials/providers/access-tokens.ts";
import type { Agent, Resource } from "../../../domain/directory/principal.ts";
import { findPrincipal, listPrincipals } from "../../../domain/directory/principals.ts";
import type { Uses } from "../../../domain/services.ts";
import type { Provider } from "../../../platform/config/providers.ts";
import type { Form } from "../form.ts";
import { type OAuthRequest, requireClient } from "../request.ts";
import { type GrantType, JWT_TYPE, type Parent, type Verified, verifyParent, verifyReference } from "./grant-type.ts";

const ACCESS_TOKEN = "urn:ietf:params:oauth:token-type:access_token";
const MAX_URL_LENGTH = 2048;
const TOKEN_TYPES = [ACCESS_TOKEN, JWT_TYPE];

function checkTypes(form: Form, byReference: boolean): void {
  const types = {
    subject_token_type: byReference ? undefined : form.require("subject_token_type"),
    actor_token_type: form.get("actor_token") && form.require("actor_token_type"),
    requested_token_type: form.get("requested_token_type"),
  };
  for (const [name, type] of Object.entries(types)) {
    if (type !== undefined && !TOKEN_TYPES.includes(type))
      throw new OAuthError("invalid_request", `${name} must be ${ACCESS_TOKEN}`);
  }
}

/** Its own URL and, for a resource that the hub serves, its URLs at the hub. */
function urlsOf(hub: string, principal: Agent | Resource): (string | undefined)[] {
  const [own, served] = [principal.url, `${hub}/resources/${principal.id}`];
  if (principal.kind !== "resource" || principal.protocol === undefined) return [own];
  return principal.protocol === "mcp" ? [own, served, `${served}/mcp`] : [own, served];
}

/** The principal that `audience` names by id, or `resource` (RFC 8707) by URL; undefined for the hub. */
async function targetOf({ store, config }: Uses<"store" | "config">, form: Form): Promise<string | undefined> {
  if ((form.get("resource")?.length ?? 0) > MAX_URL_LENGTH)
    throw new OAuthError("invalid_target", `resource is longer than ${MAX_URL_LENGTH} characters`);
  const [audience, url] = [form.get("audience"), form.get("resource")];
  if (url === undefined) return audience === config.url ? undefined : audience;
  // In identity chaining, `resource` is the other domain's authorization server.
  const peer = config.peers.find(({ issuer }) => sameUrl(issuer, url));
  if (peer && audience !== undefined && (homeOf(audience).peer ?? peer.id) === peer.id)
    return foreignId(homeOf(audience).name, peer.id);
  if (peer) throw new OAuthError("invalid_target", `audience must name an agent of ${peer.id}`, "unknown_delegate");
  if (audience !== undefined) throw new OAuthError("invalid_target", "give audience or resource, not both");
  if (sameUrl(url, config.url)) return undefined;
  const known = [...(await listPrincipals(store, "resource")), ...(await listPrincipals(store, "agent"))];
  const [match, other] = known.filter((principal) =>
    urlsOf(config.url, principal).some((own) => own && sameUrl(own, url)),
  );
  const reason = "resource is not the URL of exactly one agent or resource";
  if (!match || other) throw new OAuthError("invalid_target", reason, "unknown_resource");
  return match.id;
}

/** For an agent it opens a delegation; for a resource, or for the hub, it gives the delegate a held token. */
async function exchangeOwn(
  context: Uses<"store" | "config" | "keys" | "drain">,
  { form, client, possession }: OAuthRequest,
  by: Authority,
): Promise<IssuedToken> {
  const actorToken = form.get("actor_token");
  if (actorToken !== undefined) await checkActorToken(context, possession, actorToken, by.principal);
  const stepUp = form.get("delegation_id");
  if (stepUp !== undefined) {
    requireClient(client, "a held token");
    form.refuseBudget();
    return issueAfterStepUp(context, possession, by, stepUp);
  }
  const [scope, target] = [form.scope(), await targetOf(context, form)];
  if (target !== undefined && (await findPrincipal(context.store, target))?.kind !== "resource") {
    const draining = context.drain.refusal(by);
    if (draining) throw draining;
    const handoff = { by, to: target, scope, ...form.handoff(), waitLease: form.waitLease() };
    return issueDelegated(context, possession, { action: "delegate", endpoint: "token", ...handoff }, "handoff-nested");
  }
  requireClient(client, "a held token");
  form.refuseBudget();
  if (target === undefined) return issueHeld(context, possession, by, scope);
  return issueDelegated(context, possession, { action: "access", resource: target, by, scope }, "held");
}

async function exchangeProviders(
  context: Uses<"store" | "config" | "keys">,
  { form, client, possession }: OAuthRequest,
  provider: Provider,
): Promise<IssuedToken> {
  if (form.get("actor_token") !== undefined)
    throw new OAuthError("invalid_request", "actor_token is refused: a provider's token is its own user's to exchange");
  form.refuseBudget();
  const [token, targets] = [form.require("subject_token"), [form.get("audience"), form.get("resource")]];
  const verified = await userOfProviderToken(context, possession, provider, { token, client, targets });
  return issueForProviderUser(context, possession, verified, form.scope());
}

/** RFC 8693. The subject token is one of the hub's own, or an identity provider's access token. */
export const tokenExchange: GrantType<Parent | (Verified & { provider: Provider })> = {
  // RFC 8693 §2.2.2, for a subject token that is invalid or unacceptable.
  invalidGrantCode: "invalid_request",
  readsBudget: true,
  async verify(context, request) {
    const referenced = request.form.get("subject_token") === undefined && (await verifyReference(context, request));
    checkTypes(request.form, Boolean(referenced));
    if (referenced) return referenced;
    const token = request.form.require("subject_token");
    const provider = providerOf(context.config, token);
    return provider ? { provider } : verifyParent(context, request, token);
  },
  async issue(context, request, found) {
    const issued = await ("by" in found
      ? exchangeOwn(context, request, found.by)
      : exchangeProviders(context, request, found.provider));
    return { ...issued, issuedTokenType: request.form.get("requested_token_type") ?? ACCESS_TOKEN };
  },
};
