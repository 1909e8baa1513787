import { setTimeout as sleep } from "node:timers/promises";
import type { FastifyInstance, FastifyReply } from "fastify";
import { recordRefusal } from "../../../domain/access/refusals.ts";
import { describedClient } from "../../../domain/credentials/client-documents.ts";
import { type Client, findClient } from "../../../domain/credentials/clients.ts";
import {
  audienceOf,
  consentFor,
  digestOfConsent,
  grantForRequest,
  hasReachedClient,
  issueCode,
  requestOfAgent,
} from "../../../domain/credentials/consent.ts";
import { type Grant, revokeGrant } from "../../../domain/credentials/grants.ts";
import { OAuthError } from "../../../domain/credentials/oauth-error.ts";
import type { Services } from "../../../domain/services.ts";
import { isLoopbackUri, isRegistered } from "../../../platform/config/redirect-uri.ts";
import { Form } from "../form.ts";
import { BrowserRequest } from "../sign-in/browser-request.ts";
import { allowedPage, consentPage } from "./consent-page.ts";

const PATH = "/authorize";
/** @limit Tokens and sign-in: The query of an authorization request has at most {MAX_QUERY_LENGTH} characters. */
const MAX_QUERY_LENGTH = 8 * 1024;
/** @limit Tokens and sign-in: A second Allow sends the same code again if the client has not brought it within {REDEEM_WAIT_MS}. */
const REDEEM_WAIT_MS = 3_000;
const SHA_256 = /^[\w-]{43}$/;

/** RFC 6749 §4.1.2.1: until the client and its URI are known to be right, an error is shown, and never sent on. */
function redirectUriOf({ redirectUris }: Client, form: Form): string {
  // RFC 6749 §3.1.2.3.
  if (form.get("redirect_uri") === undefined && redirectUris.length === 1) return redirectUris[0] as string;
  const redirectUri = form.require("redirect_uri");
  if (!isRegistered(redirectUris, redirectUri))
    throw new OAuthError("invalid_request", "redirect_uri is not exactly one that is registered for the client");
  return redirectUri;
}

/** RFC 9700 §2.1.1: PKCE for every client, and never `plain`. RFC 9449 §10 for `dpop_jkt`. */
function checkCodeRequest(form: Form): Pick<Grant, "challenge" | "cnf"> {
  if (form.fault) throw form.fault;
  if (form.require("response_type") !== "code")
    throw new OAuthError("unsupported_response_type", "response_type must be code");
  if ((form.get("response_mode") ?? "query") !== "query")
    throw new OAuthError("invalid_request", "response_mode must be query");
  const [challenge, jkt] = [form.require("code_challenge"), form.get("dpop_jkt")];
  if (form.get("code_challenge_method") !== "S256")
    throw new OAuthError("invalid_request", "code_challenge_method must be S256");
  if (!SHA_256.test(challenge) || !SHA_256.test(jkt ?? challenge))
    throw new OAuthError("invalid_request", "code_challenge and dpop_jkt must each be a SHA-256 digest in base64url");
  return { challenge, cnf: jkt === undefined ? null : JSON.stringify({ jkt }) };
}

/**
 * A second click cuts the first one's redirect short, before or after it has reached the client. A client that got the
 * code redeems it at once, and must not get it again, since a code that is used twice revokes its grant.
 */
async function onceDelivered(read: () => Promise<Grant | undefined>): Promise<Grant | undefined> {
  for (const until = Date.now() + REDEEM_WAIT_MS; ; await sleep(100)) {
    const grant = await read();
    if (grant && hasReachedClient(grant)) return grant;
    if (!grant || Date.now() >= Math.min(until, grant.created_at + REDEEM_WAIT_MS)) return undefined;
  }
}

/** Checks the request from the start, both to show the page and to take its `answer`. */
async function authorize(browser: BrowserRequest, query: string, answer?: Form): Promise<FastifyReply> {
  const { context } = browser;
  const { config } = context;
  if (query.length > MAX_QUERY_LENGTH)
    throw new OAuthError("invalid_request", `the query is longer than ${MAX_QUERY_LENGTH} characters`);
  const form = new Form(query);
  const named = await findClient(context, form.require("client_id"));
  if (!named)
    throw new OAuthError(
      "invalid_client",
      "client_id is not an enabled agent, a registered client, or the URL of a metadata document that this hub takes",
    );
  const user = await browser.user();
  if (named.publisher && !user) return browser.toSignIn(`${PATH}?${query}`);
  const client = named.publisher && user ? await describedClient(context, named, user) : named;
  const redirectUri = redirectUriOf(client, form);

  function respond(fields: Record<string, string>): FastifyReply {
    const state = form.get("state");
    // RFC 9207: `iss` tells the client which server answered.
    const added = new URLSearchParams({ ...fields, ...(state && { state }), iss: config.url });
    return browser.redirect(`${redirectUri}${redirectUri.includes("?") ? "&" : "?"}${added}`);
  }

  try {
    const code = {
      ...checkCodeRequest(form),
      redirect_uri: redirectUri,
      redirect_implied: form.get("redirect_uri") ? 0 : 1,
    };
    const asked = { client, scope: form.signInScope(), audience: audienceOf(config, form.get("resource")) };
    if (!client.agent && (form.get("budget") ?? form.get("budgets")))
      throw new OAuthError("invalid_request", "only a consent to an agent takes budget or budgets");
    const request = client.agent
      ? requestOfAgent(config, asked, { ...form.handoff(), budgets: form.budgets() })
      : asked;
    if (!user) return browser.toSignIn(`${PATH}?${query}`);
    const session = browser.cookie("session");
    const request_digest = context.keys.mac("authorization request", `${session} ${query}`);
    const readGrant = () => grantForRequest(context.store, user, request_digest);
    const [earlier, again] = [await readGrant(), answer?.get("again")];
    if (earlier && hasReachedClient(earlier) && earlier.id !== again)
      return allowedPage(browser, user, earlier, { path: PATH, query });
    if (answer && answer.get("decision") !== "allow") {
      if (earlier && !hasReachedClient(earlier))
        await context.store.write((batch) => revokeGrant(batch, earlier, "the user then said no", user.id));
      throw new OAuthError("access_denied", "the user said no");
    }
    const consent = consentFor(config, request, user);
    if (answer?.get("shown") !== digestOfConsent(consent))
      return consentPage(browser, consent, { path: PATH, query, redirectUri, again });
    const issued = await issueCode(context, session, consent, { ...code, request_digest }, again);
    const delivered = issued.isRepeat && (await onceDelivered(readGrant));
    return delivered ? allowedPage(browser, user, delivered, { path: PATH, query }) : respond({ code: issued.code });
  } catch (error) {
    if (!(error instanceof OAuthError)) throw error;
    const refusal = { actor: user?.id, route: PATH, rule: error.rule, reason: error.message };
    if (!error.details.recorded) await recordRefusal(context, refusal);
    // RFC 9700 §4.11.2: anyone can register a URI, so the hub sends nobody there who has not been shown it.
    if (!client.agent && !isLoopbackUri(redirectUri) && !answer) throw error;
    return respond({ error: error.code, error_description: error.message });
  }
}

/** RFC 6749 §4.1. Consent is asked for every time, since a public client cannot prove that it is the same one. */
export function authorizeRoutes(app: FastifyInstance, context: Services): void {
  app.get(PATH, (_, reply) => {
    const browser = new BrowserRequest(context, reply);
    return authorize(browser, browser.query);
  });
  app.post(PATH, async (_, reply) => {
    const browser = new BrowserRequest(context, reply);
    const answer = await browser.posted();
    return authorize(browser, new URLSearchParams(answer.get("query")).toString(), answer);
  });
}
