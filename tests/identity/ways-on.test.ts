import { exportJWK, generateKeyPair } from "jose";
import Provider from "oidc-provider";
import * as oauth from "openid-client";
import { beforeAll, expect, onTestFinished, test } from "vitest";
import { run } from "../data/parts.ts";
import { serve } from "../support/agents.ts";
import { inChromium, launchChromium } from "../support/browser.ts";
import { CAST, testHub } from "../support/hub.ts";
import { freePort } from "../support/ports.ts";
import { accountProvider, served } from "../tools/account-parties.ts";
import { clientOf, codeRequest, PASSWORD, people } from "./sign-in-parties.ts";

/** A real provider. Whenever it asks who is there, `state.person` answers, and nobody cancels. Only "staff" is in a group. */
async function identityProvider(port, callback) {
  const state = { person: "staff" };
  const { privateKey } = await generateKeyPair("RS256", { extractable: true });
  const provider = new Provider(`http://127.0.0.1:${port}`, {
    clients: [{ client_id: "hub", client_secret: "provider-secret", redirect_uris: [callback] }],
    jwks: { keys: [await exportJWK(privateKey)] },
    cookies: { keys: ["for tests"] },
    ttl: { AccessToken: 600, Grant: 600, IdToken: 600, Interaction: 600, Session: 600 },
    scopes: ["openid"],
    claims: { openid: ["sub", "name", "groups"] },
    conformIdTokenClaims: false,
    findAccount: (_, sub) => ({ accountId: sub, claims: () => ({ sub, name: `The ${sub}`, groups: [sub] }) }),
    features: { devInteractions: { enabled: false } },
  });
  const handle = provider.callback();
  await serve(async (request, response) => {
    if (!request.url.startsWith("/interaction/")) return handle(request, response);
    const accountId = state.person;
    if (!accountId) return provider.interactionFinished(request, response, { error: "access_denied" });
    const grant = new provider.Grant({ accountId, clientId: "hub" });
    grant.addOIDCScope("openid");
    await provider.interactionFinished(request, response, {
      login: { accountId },
      consent: { grantId: await grant.save() },
    });
  }, port);
  return state;
}

inChromium("the sign-in and consent pages", () => {
  let hub, browser, page, corp, accounts, redirect_uri, onCallback;
  const press = (name) => page.getByRole("button", { name, exact: true }).click();
  const follow = (name) => page.getByRole("link", { name, exact: true }).click();
  const sees = (name) => page.getByRole("heading", { name }).waitFor();
  const says = (text) => expect.poll(() => page.getByRole("alert").innerText(), { timeout: 20_000 }).toContain(text);
  const ask = async (more = {}) => codeRequest(await clientOf(hub), { redirect_uri, ...more });
  const grantsGiven = async () => (await hub.entries()).filter(({ type }) => type === "grant.given").length;

  async function open(url) {
    const context = await browser.newContext({ viewport: { width: 390, height: 844 } });
    onTestFinished(() => context.close());
    context.setDefaultTimeout(20_000);
    page = await context.newPage();
    await page.goto(url);
  }

  async function signIn(user = "user", password = PASSWORD) {
    await page.getByLabel("User name").fill(user);
    await page.getByLabel("Password").fill(password);
    await press("Sign in");
  }

  /** As the first half of a double click does: the hub takes the form, and the page stays. Gives where it was sent. */
  async function firstClick(fields) {
    const [action, hidden] = await page
      .locator("main form")
      .evaluate((form) => [form.action, Object.fromEntries(new FormData(form))]);
    return (await page.request.post(action, { form: { ...hidden, ...fields }, maxRedirects: 0 })).headers().location;
  }

  beforeAll(async () => {
    const [port, providerPort] = [await freePort(), await freePort()];
    const site = await serve(async ({ url }, response) => {
      if (url.startsWith("/callback")) await onCallback?.(site + url);
      response.setHeader("content-type", "text/html").end("<h1>The app</h1>");
    });
    redirect_uri = `${site}/callback`;
    const client = { clientId: "hub", clientSecret: "provider-secret", groups: { staff: {} } };
    accounts = await accountProvider(`http://127.0.0.1:${port}`, ["crm"]);
    hub = await testHub({
      port,
      ...people([redirect_uri]),
      resources: [...CAST.resources, served("crm", accounts.api.url, { perUser: { oauth: accounts.oauth } })],
      identityProviders: [
        { id: "corp", name: "Corp", issuer: `http://127.0.0.1:${providerPort}`, ...client },
        { id: "down", name: "Down", issuer: `${site}/nothing`, ...client },
      ],
    });
    corp = await identityProvider(providerPort, `${hub.url}/sign-in/callback/corp`);
    browser = await launchChromium();
  }, 90_000);

  test("a double click on Allow, or Back, gives the app one code and shows no failure", async () => {
    const [lost, delivered] = [await ask(), await ask()];
    await open(lost.url);
    await signIn();
    await sees("Let a program sign in as you?");
    const [before, tokens] = [await grantsGiven(), []];
    // The second click came before the first one's redirect was followed.
    onCallback = async (url) => tokens.push(await lost.redeem(url));
    await firstClick({ decision: "allow" });
    await press("Allow");
    await sees("The app");
    await page.goBack();
    await page.reload();
    await sees("You have allowed this");

    // It came after the app had the code.
    await page.goto(delivered.url);
    onCallback = async (url) => tokens.push(await delivered.redeem(url));
    const reached = page.request.get(await firstClick({ decision: "allow" }));
    await press("Allow");
    await Promise.all([sees("You have allowed this"), reached]);
    expect([tokens.length, await grantsGiven()]).toEqual([2, before + 2]);
    for (const { access_token } of tokens) expect((await hub.api(access_token, "GET", "me")).status).toBe(200);

    await press("Answer again");
    await press("Allow");
    await sees("The app");
    expect([tokens.length, await grantsGiven()]).toEqual([3, before + 3]);
    onCallback = undefined;
  });

  test("Deny takes back an Allow whose code the app never brought", async () => {
    const { url, redeem } = await ask();
    await open(url);
    await signIn();
    await sees("Let a program sign in as you?");
    const callback = await firstClick({ decision: "allow" });
    await press("Deny");
    await page.waitForURL(/error=access_denied/);
    await expect(redeem(callback)).rejects.toMatchObject({ error: "invalid_grant" });
  });

  test("a double click on Sign in or on a device's Allow shows no failure, and a wrong code says what to do", async () => {
    const device = await oauth.initiateDeviceAuthorization(await clientOf(hub), {});
    await open(`${hub.url}/device?user_code=BBBB-BBBB`);
    await firstClick({ user: "user", password: PASSWORD });
    await signIn();
    await press("Continue");
    await says("That code is wrong");
    await page.getByText("start again on your device").waitFor();
    await page.getByLabel("The code that your device shows").fill(device.user_code);
    await press("Continue");
    await page.getByRole("button", { name: "Allow" }).waitFor();
    const before = await grantsGiven();
    await firstClick({ decision: "allow" });
    await press("Allow");
    await sees("Your device is signed in");
    await page.reload();
    await sees("Your device is signed in");
    expect(await grantsGiven()).toBe(before + 1);
  });

  test("an account's callback that comes twice connects once, and one that is not this session's leads back", async () => {
    await open(`${hub.url}/sign-in?next=/accounts`);
    await signIn();
    accounts.person = "user-there";
    const back = page.waitForRequest(/accounts\/callback/);
    await press("Connect crm");
    const callback = (await back).url();
    await page.getByRole("button", { name: "Reconnect crm" }).waitFor();
    await page.goto(callback);
    await page.getByRole("button", { name: "Reconnect crm" }).waitFor();
    expect(accounts.issued).toHaveLength(1);
    await page.goto(`${hub.url}/accounts/callback/crm?state=other&code=none`);
    await sees("No account was connected");
    await follow("Go to your accounts");
    await page.waitForURL(`${hub.url}/accounts`);
  });

  test("someone in no mapped group, or who is not the one named, switches account at the provider and goes on", async () => {
    await open((await ask()).url);
    corp.person = "visitor";
    await follow("Continue with Corp");
    await says("you are in no group that may use this hub. Ask an administrator");
    corp.person = "staff";
    await follow("Use another Corp account");
    await page.getByText("You are signed in as The staff").waitFor();
    await press("Not you?");
    corp.person = "visitor";
    await follow("Continue with Corp");
    await says("you are in no group");
    await signIn();
    await page.getByText("You are signed in as user.").waitFor();
  });

  test("a provider that refuses or is down, and a state that is old or replayed, each lead on", async () => {
    await open(`${hub.url}/sign-in?next=/device`);
    await follow("Continue with Down");
    await says("The identity provider is not answering as it should");
    corp.person = undefined;
    await follow("Continue with Corp");
    await says("cancelled or refused at your identity provider");
    await page.reload();
    await says("This sign-in was used already");

    corp.person = "staff";
    const leaving = await page.request.get(`${hub.url}/sign-in/with/corp?next=/device`, { maxRedirects: 0 });
    await run(hub.database, "update provider_visits set expires_at = 1");
    await page.goto(leaving.headers().location);
    await says("took too long");
    const back = page.waitForRequest(/sign-in\/callback/);
    await follow("Continue with Corp");
    await page
      .getByText(/The staff/)
      .first()
      .waitFor();
    await page.goto((await back).url());
    await sees("You are signed in");
  });

  test("a disabled user is told so, but only with their password, and a session that was ended says why", async () => {
    const lead = await hub.login("lead");
    await hub.api(lead, "POST", "users", { id: "leaver", password: PASSWORD });
    await open((await ask()).url);
    await signIn("leaver");
    await sees("Let a program sign in as you?");
    await hub.api(lead, "PATCH", "users/leaver", { disabled: true });
    await press("Allow");
    await page.getByText("your account was changed, disabled or suspended").waitFor();
    await signIn("leaver", "not the password");
    await says("The user name or the password is wrong.");
    await signIn("leaver");
    await says("leaver is disabled. Ask an administrator");
  });

  test("a bad request of an app, and a page that is out of date, offer ways on", async () => {
    const { url } = await ask();
    await open(url);
    await signIn();
    await sees("Let a program sign in as you?");
    const other = await page.context().newPage();
    await other.goto(url.replace("legate%3Acli", "nobody"));
    await other.getByText("This hub does not know the app that sent you here").waitFor();
    expect(await other.locator("main").innerText()).toContain("Go back to the app and start again");
    await other.getByRole("button", { name: "Not you?" }).click();
    await other.getByLabel("Password").waitFor();
    await press("Allow");
    await says("This page is out of date");
    await follow("Try again");
    await signIn();
    await sees("Let a program sign in as you?");
  });

  test("a browser that keeps no cookies is told so, with a password, a provider and a link", async () => {
    await open(`${hub.url}/sign-in`);
    await page.context().clearCookies();
    await signIn();
    await says("Allow cookies for this site");
    await follow("Try again");
    await page.context().clearCookies();
    corp.person = "staff";
    const leaving = await fetch(`${hub.url}/sign-in/with/corp`, { redirect: "manual" });
    await page.goto(leaving.headers.get("location"));
    await says("Allow cookies for this site");

    const link = (await hub.api(await hub.login("user"), "POST", "sign-in-links")).body.url;
    await page.route("**/api/v1/session", async (route) => {
      await page.context().clearCookies();
      await route.continue();
    });
    await page.goto(link);
    await says("Your browser did not keep the cookie");
    await page.goto("about:blank");
    await page.goto(link);
    await says("This link has been used already");
    await follow("Sign in another way");
    await sees("Sign in");
  });
});
