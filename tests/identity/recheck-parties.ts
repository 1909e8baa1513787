import { randomUUID } from "node:crypto";
import { exportJWK, generateKeyPair, SignJWT } from "jose";
import Provider from "oidc-provider";
import { serve } from "../support/agents.ts";
import { freePort } from "../support/ports.ts";
import { visitor } from "./sign-in-parties.ts";

export const AUDIENCE = "https://legate.example/api";
export const now = () => Math.floor(Date.now() / 1000);
const { privateKey } = await generateKeyPair("RS256", { extractable: true });
export const jwk = { ...(await exportJWK(privateKey)), kid: "one" };

/**
 * A real provider for the hub at `hubUrl`. It rotates refresh tokens, and ends a grant whose token is used twice.
 * `people` holds each account's claims; one that is not there is disabled.
 */
export async function realProvider(hubUrl, options = {}) {
  const port = await freePort();
  const issuer = `http://127.0.0.1:${port}`;
  const logoutUri = `${hubUrl}/sign-out/back-channel/corp`;
  const people = new Map();
  /** `intercept` takes the place of the token endpoint, and `decline` picks the requests to refuse. */
  const state = { intercept: undefined, decline: undefined, signingIn: undefined, asked: [], logouts: [] };
  const provider = new Provider(issuer, {
    clients: ["hub", "another"].map((client_id) => ({
      client_id,
      client_secret: "s3cret",
      redirect_uris: [`${hubUrl}/sign-in/callback/corp`],
      grant_types: ["authorization_code", "refresh_token"],
      backchannel_logout_uri: logoutUri,
      backchannel_logout_session_required: true,
    })),
    jwks: { keys: [jwk] },
    cookies: { keys: ["for tests"] },
    ttl: { AccessToken: 600, Grant: 9e6, IdToken: 600, Interaction: 600, RefreshToken: 9e6, Session: 9e6 },
    claims: { openid: ["sub"], profile: ["groups", "oid"] },
    conformIdTokenClaims: false,
    findAccount: (_, sub) => people.get(sub) && { accountId: sub, claims: () => ({ sub, ...people.get(sub) }) },
    rotateRefreshToken: true,
    features: {
      devInteractions: { enabled: false },
      backchannelLogout: { enabled: true },
      rpInitiatedLogout: { logoutSource: (context, form) => Object.assign(context, { body: form }) },
    },
    // By default it calls no loopback address. This one may call the test's hub, and nothing else.
    async fetch(url, { method, headers, body }) {
      if (url !== logoutUri) throw new Error(`the provider may not call ${url}`);
      const response = await fetch(url, { method, headers, body });
      state.logouts.push(response.status);
      return response;
    },
    ...options,
  });
  const callback = provider.callback();
  await serve(async (request, response) => {
    if (request.url.startsWith("/auth?")) state.asked.push(new URL(request.url, issuer).searchParams);
    if (request.url === "/token" && state.intercept) return state.intercept(request, response, callback);
    if (!request.url.startsWith("/interaction/")) return callback(request, response);
    const { params } = await provider.interactionDetails(request, response);
    const error = state.decline?.(state.asked.at(-1));
    if (error) return provider.interactionFinished(request, response, { error });
    const grant = new provider.Grant({ accountId: state.signingIn, clientId: params.client_id });
    grant.addOIDCScope(params.scope);
    const result = { login: { accountId: state.signingIn }, consent: { grantId: await grant.save() } };
    await provider.interactionFinished(request, response, result);
  }, port);

  return {
    state,
    people,
    settings: {
      id: "corp",
      issuer,
      clientId: "hub",
      clientSecret: "s3cret",
      accessTokens: { audience: AUDIENCE },
      groups: { dev: { scope: ["security-scan:*"] }, writers: { scope: ["notes:*"], groups: ["security"] } },
    },
    person(groups = ["dev", "writers"]) {
      const sub = randomUUID();
      people.set(sub, { groups, oid: `oid-${sub}` });
      return sub;
    },
    sign: (claims, header = {}, key = privateKey) =>
      new SignJWT({ iss: issuer, iat: now(), exp: now() + 60, ...claims })
        .setProtectedHeader({ alg: "RS256", kid: "one", ...header })
        .sign(key),
    /** A new browser, and so a new session at the provider. */
    async signIn(hub, sub) {
      const [browser, there] = [visitor(hub), visitor({ url: "nowhere" })];
      state.signingIn = sub;
      for (let url = `${hub.url}/sign-in/with/corp`; url; ) {
        const { location } = await (url.startsWith(`${hub.url}/`) ? browser : there).open(url);
        url = location && new URL(location, issuer).href;
      }
      const me = () => browser.open(`${hub.url}/api/v1/me`);
      async function logOut() {
        const [, xsrf] = /name="xsrf" value="(.*?)"/.exec((await there.open(`${issuer}/session/end`)).text);
        const body = new URLSearchParams({ xsrf, logout: "yes" });
        await there.open(`${issuer}/session/end/confirm`, { method: "POST", body });
      }
      const { id } = JSON.parse((await me()).text);
      return { ...browser, id, sub, logOut, isSignedIn: async () => (await me()).status === 200 };
    },
  };
}
