import { existsSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import * as oauth from "openid-client";
import { afterEach, beforeAll, expect, test, vi } from "vitest";
import { answerDevice, consentForUserCode } from "../../src/hub/domain/credentials/device-authorization.ts";
import { findPrincipal } from "../../src/hub/domain/directory/principals.ts";
import { HubLink } from "../../src/sdk/hub-link.ts";
import { contextOf, sessionOf } from "../hub/midway.ts";
import { legate, STARTING, startLegate } from "../support/cli.ts";
import { onEachDatabase, tempFolder } from "../support/databases.ts";
import { testHub } from "../support/hub.ts";
import { clientOf, codeRequest, people, visitor } from "./sign-in-parties.ts";

afterEach(() => void vi.useRealTimers());
const later = (ms) => vi.useFakeTimers({ toFake: ["Date"], now: Date.now() + ms });

onEachDatabase("the device flow", (engine) => {
  let hub, user, cli;
  const start = (parameters = {}) => oauth.initiateDeviceAuthorization(cli, parameters);
  const poll = ({ device_code }) =>
    oauth.genericGrantRequest(cli, "urn:ietf:params:oauth:grant-type:device_code", { device_code });
  const errorOf = (started) => poll(started).catch(({ error }) => error);

  beforeAll(async () => {
    hub = await testHub({ engine, signIn: { attemptsPerUser: 3 }, ...people() });
    [user, cli] = [visitor(hub), await clientOf(hub)];
    await user.signIn();
  });

  test("a device waits, is slowed down, and collects its token once", async () => {
    const started = await start({ scope: "notes:1" });
    expect([await errorOf(started), await errorOf(started)]).toEqual(["authorization_pending", "slow_down"]);
    const typed = started.user_code.toLowerCase().replace("-", " ");
    const page = await (await user.open(started.verification_uri)).submit({ user_code: typed });
    expect((await page.submit({ decision: "allow" })).text).toContain("Your device is signed in");
    const { access_token, scope } = await poll(started);
    expect([scope, (await hub.api(access_token, "GET", "me")).body.id]).toEqual(["notes:1", "user"]);
    expect(await errorOf(started)).toBe("invalid_grant");
    expect((await hub.api(access_token, "GET", "me")).status).toBe(401);
  });

  test("a refusal, a made-up code and another client get the standard errors", async () => {
    const started = await start();
    await user.answerDevice(started.verification_uri_complete, "deny");
    expect([await errorOf(started), await errorOf({ device_code: "x" })]).toEqual(["access_denied", "invalid_grant"]);
    const asAgent = await hub.form("/device_authorization", {}, { client: "orchestrator" });
    expect(asAgent.body.error).toBe("unauthorized_client");
  });

  /** A device's request, and the last step of allowing it, which comes after the page's own checks. */
  async function aboutToAllow(browser) {
    const [started, context, session] = [await start(), await contextOf(hub), sessionOf(browser)];
    const person = await findPrincipal(context.store, "user");
    const { consent, userCode } = await consentForUserCode(context, person, started.user_code, "127.0.0.1");
    return { started, allow: () => answerDevice(context, session, userCode, consent) };
  }
  const grants = async () => (await hub.api(await hub.login("user"), "GET", "grants")).body.items;

  test("an answer that another has overtaken grants nothing", async () => {
    const [{ started, allow }, before] = [await aboutToAllow(user), await grants()];
    await user.answerDevice(started.verification_uri_complete, "deny");
    expect(await allow()).toMatchObject({
      rule: "wrong_user_code",
      message: "That code is wrong, used or out of date.",
    });
    expect([await errorOf(started), await grants()]).toEqual(["access_denied", before]);
  });

  test("an answer that a sign-out has overtaken grants nothing", async () => {
    const leaver = visitor(hub);
    await leaver.signIn();
    const [{ started, allow }, before] = [await aboutToAllow(leaver), await grants()];
    await (await leaver.open(`${hub.url}/sign-in?next=/sign-in`)).submit({});
    await expect(allow()).rejects.toMatchObject({ rule: "signed_out", message: "You are no longer signed in." });
    expect([await errorOf(started), await grants()]).toEqual(["authorization_pending", before]);
  });

  test("guessing user codes is throttled", async () => {
    const [{ user_code }, page] = [await start(), await user.open(`${hub.url}/device`)];
    for (const _ of [1, 2, 3]) expect((await page.submit({ user_code: "AAAA-AAAA" })).status).toBe(400);
    expect((await page.submit({ user_code })).status).toBe(429);
  });

  test("a code that nobody collects takes its delegation with it", async () => {
    await user.answer((await codeRequest(await clientOf(hub, "orchestrator"))).url);
    const { delegation } = (await hub.entries()).findLast(({ type }) => type === "grant.given").data;
    const status = async () => (await hub.api(await hub.login("user"), "GET", `delegations/${delegation}`)).body.status;
    expect(await status()).toBe("active");
    later(61_000);
    await hub.restart();
    await expect.poll(status).toBe("revoked");
  });

  test("codes, device codes and sessions run out", async () => {
    const [started, { url, redeem }] = [await start(), await codeRequest(cli)];
    const callback = await user.answer(url);
    later(61_000);
    await expect(redeem(callback)).rejects.toMatchObject({ error: "invalid_grant" });
    later(540_000);
    expect([await errorOf(started), await user.isSignedIn()]).toEqual(["expired_token", true]);
    later(8 * 3_600_000);
    expect(await user.isSignedIn()).toBe(false);
  });
});

test("legate login signs the other commands in, until legate logout", async () => {
  const hub = await testHub(people());
  const user = visitor(hub);
  await user.signIn();
  const cwd = tempFolder();
  const file = join(cwd, "login.json");
  const login = startLegate(["login", "--hub", hub.url], { cwd });
  await expect.poll(() => login.output.stderr, STARTING).toContain("Waiting");
  await user.answerDevice(/Open (\S+)/.exec(login.output.stderr)[1]);
  expect(await login.done).toMatchObject({ code: 0, stdout: `Signed in to ${hub.url} as user.\n` });
  expect(statSync(file).mode & 0o777).toBe(0o600);

  // Both find the token stale, and only one may use the refresh token.
  writeFileSync(file, JSON.stringify({ ...JSON.parse(readFileSync(file, "utf8")), expiresAt: 0 }));
  const runs = await Promise.all([1, 2].map(() => legate(["agents", "list"], { cwd })));
  expect(runs).toMatchObject([1, 2].map(() => ({ code: 0, stdout: expect.stringContaining("orchestrator") })));
  expect((await legate(["agents", "list", "--hub", `${hub.url}/other`], { cwd })).code).toBe(2);

  const { accessToken } = JSON.parse(readFileSync(file, "utf8"));
  const signedIn = async () => ({ access_token: accessToken, expires_in: 300, scope: "" });
  const link = new HubLink({ hub: hub.url, id: "user", login: signedIn });
  const handoff = link.renewing(() => link.exchange(accessToken, { audience: "orchestrator" }));
  const first = await handoff.get();
  handoff.discard();
  expect(await handoff.get()).not.toBe(first);

  expect((await legate(["logout"], { cwd })).code).toBe(0);
  expect([existsSync(file), (await hub.api(accessToken, "GET", "me")).status]).toEqual([false, 401]);
});
