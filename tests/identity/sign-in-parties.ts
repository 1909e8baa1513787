import * as oauth from "openid-client";
import { CAST, secretOf } from "../support/hub.ts";

export const PASSWORD = "correct horse battery";
export const CALLBACK = "https://app.example/callback";
export const CLI_CALLBACK = "http://127.0.0.1:49152/callback";

export const people = (redirectUris = [CALLBACK]) => ({
  users: CAST.users.map((user) => (user.id === "user" ? { ...user, password: PASSWORD } : user)),
  agents: CAST.agents.map((agent) => ({ ...agent, redirectUris })),
});

/** `openid-client` as an agent, or as a public client. */
export function clientOf(hub, id = "legate:cli") {
  const authentication = id.includes(":") ? oauth.None() : oauth.ClientSecretBasic(secretOf(id));
  const options = { algorithm: "oauth2", execute: [oauth.allowInsecureRequests] };
  return oauth.discovery(new URL(hub.url), id, undefined, authentication, options);
}

export async function codeRequest(client, parameters = {}) {
  const checks = { pkceCodeVerifier: oauth.randomPKCECodeVerifier(), expectedState: oauth.randomState() };
  const { href } = oauth.buildAuthorizationUrl(client, {
    redirect_uri: client.clientMetadata().client_id === "legate:cli" ? CLI_CALLBACK : CALLBACK,
    code_challenge: await oauth.calculatePKCECodeChallenge(checks.pkceCodeVerifier),
    code_challenge_method: "S256",
    state: checks.expectedState,
    ...parameters,
  });
  const redeem = (callback, changes = {}, options?) =>
    oauth.authorizationCodeGrant(client, new URL(callback), { ...checks, ...changes }, undefined, options);
  return { url: href, redeem, verifier: checks.pkceCodeVerifier };
}

const unescaped = (text) => text.replace(/&#(\d+);/g, (_, code) => String.fromCharCode(code));

/** Keeps cookies and posts forms over plain HTTP. It follows redirects within the hub, and no others. */
export function visitor(hub, always = {}) {
  const cookies = new Map();
  async function open(url, { headers, ...init } = {}) {
    const sent = { cookie: [...cookies.values()].join("; "), ...always, ...headers };
    const response = await fetch(url, { ...init, headers: sent, redirect: "manual" });
    for (const line of response.headers.getSetCookie()) cookies.set(line.split("=")[0], line.split(";")[0]);
    const [location, text] = [response.headers.get("location"), await response.text()];
    if (location?.startsWith(`${hub.url}/`)) return open(location);
    const forms = [...text.matchAll(/<form method="post" action="(.*?)"[^>]*>(.*?)<\/form>/gs)].map(
      ([, action, inner]) => ({
        action,
        hidden: Object.fromEntries(
          [...inner.matchAll(/"hidden" name="(\w+)" value="(.*?)"/g)].map(([, name, value]) => [
            name,
            unescaped(value),
          ]),
        ),
      }),
    );
    const submit = (fields, { form = 0, headers = {} } = {}) =>
      open(forms[form].action, {
        method: "POST",
        headers,
        body: new URLSearchParams({ ...forms[form].hidden, ...fields }),
      });
    return { url, status: response.status, headers: response.headers, location, text, forms, submit };
  }
  return {
    open,
    cookies,
    signIn: async (user = "user", password = PASSWORD) => (await open(`${hub.url}/sign-in`)).submit({ user, password }),
    isSignedIn: async () => (await open(`${hub.url}/sign-in`)).url === `${hub.url}/`,
    answer: async (url, decision = "allow") => (await (await open(url)).submit({ decision })).location,
    async answerDevice(url, decision = "allow") {
      const user_code = new URL(url).searchParams.get("user_code");
      return (await (await open(url)).submit({ user_code })).submit({ decision });
    },
  };
}
