import { decodeJwt, exportJWK, generateKeyPair } from "jose";
import Provider from "oidc-provider";
import * as oauth from "openid-client";
import { afterEach, beforeAll, expect, test } from "vitest";
import { serve } from "../support/agents.ts";
import { inChromium, launchChromium } from "../support/browser.ts";
import { testHub } from "../support/hub.ts";
import { freePort } from "../support/ports.ts";
import { clientOf, codeRequest, PASSWORD, people, visitor } from "./sign-in-parties.ts";

/** A real provider, at which "grace" signs in unasked. */
async function identityProvider(port, callback) {
  const { privateKey } = await generateKeyPair("RS256", { extractable: true });
  const provider = new Provider(`http://127.0.0.1:${port}`, {
    clients: [{ client_id: "hub", client_secret: "provider-secret", redirect_uris: [callback] }],
    jwks: { keys: [await exportJWK(privateKey)] },
    cookies: { keys: ["for tests"] },
    ttl: { AccessToken: 600, Grant: 600, IdToken: 600, Interaction: 600, Session: 600 },
    claims: { profile: ["preferred_username"] },
    findAccount: (_, sub) => ({ accountId: sub, claims: () => ({ sub, preferred_username: sub }) }),
    features: { devInteractions: { enabled: false } },
  });
  const handle = provider.callback();
  await serve(async (request, response) => {
    if (!request.url.startsWith("/interaction/")) return handle(request, response);
    const grant = new provider.Grant({ accountId: "grace", clientId: "hub" });
    grant.addOIDCScope((await provider.interactionDetails(request, response)).params.scope);
    const result = { login: { accountId: "grace" }, consent: { grantId: await grant.save() } };
    await provider.interactionFinished(request, response, result);
  }, port);
}

inChromium("the pages", () => {
  let hub, page, site, redirect_uri, onward;
  let sitePage = "";
  const complaints = [];
  const press = (name) => page.getByRole("button", { name }).click();
  const heading = () => page.getByRole("heading").innerText();
  const sees = (title) => page.getByRole("heading", { name: title }).waitFor();

  beforeAll(async () => {
    const [sitePort, providerPort] = [await freePort(), await freePort()];
    await serve((_, response) => {
      if (onward) response.writeHead(302, { location: onward }).end();
      else response.setHeader("content-type", "text/html").end(sitePage);
    }, sitePort);
    site = `http://127.0.0.1:${sitePort}`;
    redirect_uri = `${site}/callback`;
    const corp = { id: "corp", name: "Corp", clientId: "hub", clientSecret: "provider-secret", everyone: {} };
    const identityProviders = [{ ...corp, issuer: `http://127.0.0.1:${providerPort}` }];
    hub = await testHub({ identityProviders, ...people([redirect_uri]) });
    await identityProvider(providerPort, `${hub.url}/sign-in/callback/corp`);
    page = await (await launchChromium()).newPage();
    page.on("console", (message) => /Content Security Policy/.test(message.text()) && complaints.push(message.text()));
  });

  afterEach(() => {
    onward = undefined;
  });

  test("a user signs in, reads what the agent asks for, and allows it", async () => {
    const intent = '<img src=x onerror="alert(1)"> Review PR #123';
    const asked = { redirect_uri, scope: "security-scan:pr-123", delegation_ttl: "5400", intent };
    const { url, redeem } = await codeRequest(await clientOf(hub, "orchestrator"), asked);
    await page.goto(url);
    await page.getByLabel("User name").fill("user");
    await page.getByLabel("Password").fill("not the password");
    await press("Sign in");
    expect(await page.getByRole("alert").innerText()).toBe("The user name or the password is wrong.");
    await page.getByLabel("Password").fill(PASSWORD);
    await press("Sign in");

    await sees("Let orchestrator act for you?");
    const shown = await page.getByRole("definition").allInnerTexts();
    expect(shown.slice(0, 4)).toEqual([
      asked.scope,
      "This grant sets no limit",
      "1 hour 30 minutes, unless you revoke it sooner",
      intent,
    ]);
    expect(await page.locator("img, script").count()).toBe(0);
    expect(await page.context().cookies()).toMatchObject([1, 2, 3].map(() => ({ httpOnly: true, sameSite: "Lax" })));
    await press("Allow");
    await page.waitForURL(`${redirect_uri}?*`);
    expect(decodeJwt((await redeem(page.url())).access_token)).toMatchObject({ kind: "held", scope: asked.scope });
    expect(complaints).toEqual([]);
  });

  test("a client's callback may redirect to another origin, after Allow, Deny or signing in", async () => {
    onward = `${await serve((_, response) => response.setHeader("content-type", "text/html").end("<h1>Back</h1>"))}/`;
    const ask = async (scope) => (await codeRequest(await clientOf(hub), { redirect_uri, scope })).url;
    for (const button of ["Allow", "Deny"]) {
      await page.goto(await ask("notes:1"));
      await press(button);
      await page.waitForURL(onward);
    }
    // A scope that the user lacks is refused once they are known, and so in answer to the sign-in form.
    await page.context().clearCookies();
    await page.goto(await ask("deploy:*"));
    await page.getByLabel("User name").fill("user");
    await page.getByLabel("Password").fill(PASSWORD);
    await press("Sign in");
    await page.waitForURL(onward);
    expect(complaints).toEqual([]);
  });

  test("a client's callback may redirect to an app's own scheme", async () => {
    onward = "legate-test://callback/done";
    const tab = await page
      .context()
      .browser()
      .newPage({ storageState: await page.context().storageState() });
    const devTools = await tab.context().newCDPSession(tab);
    await devTools.send("Network.enable");
    const [asked, said] = [new Map(), []];
    tab.on("console", (message) => said.push(message.text()));
    devTools.on("Network.requestWillBeSent", ({ requestId, request }) => asked.set(requestId, request.url));
    const ended = new Promise((resolve) => devTools.on("Network.loadingFailed", resolve));
    await tab.goto((await codeRequest(await clientOf(hub), { redirect_uri })).url);
    await tab.getByRole("button", { name: "Allow" }).click({ noWaitAfter: true });
    // No app has this scheme, so the navigation ends where the browser would hand it over.
    expect(asked.get((await ended).requestId)).toBe(onward);
    expect(said.join()).not.toContain("Content Security Policy");
    await tab.close();
  });

  test("another site can neither frame the consent page nor post its form", async () => {
    const { url } = await codeRequest(await clientOf(hub, "orchestrator"), { redirect_uri });
    sitePage = `<iframe src="${url}"></iframe><form method="post" action="${hub.url}/authorize">
      <input name="query" value="${new URL(url).search}"><button name="decision" value="allow">Win</button></form>`;
    await page.goto(site);
    expect(await page.frames()[1].getByRole("button", { name: "Allow" }).count()).toBe(0);
    await press("Win");
    await sees("That did not work");
    expect(await page.locator("main").innerText()).toContain("forged_form");
  });

  test("a user signs a device in, and signs out", async () => {
    const cli = await clientOf(hub);
    const started = await oauth.initiateDeviceAuthorization(cli, {});
    const tokens = oauth.pollDeviceAuthorizationGrant(cli, started);
    await page.goto(started.verification_uri);
    await page.getByLabel("The code that your device shows").fill(started.user_code);
    await press("Continue");
    await sees("Let a program sign in as you?");
    expect(await page.locator("main").innerText()).toMatch(new RegExp(`unverified.*${started.user_code}`, "s"));
    await press("Allow");
    expect((await hub.api((await tokens).access_token, "GET", "me")).body.id).toBe("user");
    await press("Sign out");
    await page.getByLabel("Password").waitFor();
    expect(await heading()).toBe("Sign in");
  });

  test("a provider's answer counts once, and only in the browser that asked", async () => {
    const { location } = await visitor(hub).open(`${hub.url}/sign-in/with/corp`);
    await page.goto(location);
    expect(await page.locator("main").innerText()).toContain("wrong_state");

    const { url, redeem } = await codeRequest(await clientOf(hub), { redirect_uri });
    await page.goto(url);
    const answered = page.waitForRequest((request) => request.url().startsWith(`${hub.url}/sign-in/callback/`));
    await page.getByRole("link", { name: "Continue with Corp" }).click();
    await press("Allow");
    await page.waitForURL(`${redirect_uri}?*`);
    expect(decodeJwt((await redeem(page.url())).access_token).sub).toContain("grace");
    await page.goto((await answered).url());
    expect(await page.locator("main").innerText()).toContain("wrong_state");
  });
});
