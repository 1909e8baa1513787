import { beforeAll, expect, test } from "vitest";
import { tree } from "../hub/flow.ts";
import { CLI_CALLBACK, clientOf, codeRequest, people, visitor } from "../identity/sign-in-parties.ts";
import { inChromium, launchChromium } from "../support/browser.ts";
import { fitsItsWidth, openConsole, PHONE, seriousFindings } from "../support/console.ts";
import { testHub } from "../support/hub.ts";

const NAME = '<img src="/planted.png"> Your bank';

inChromium("the console's grants", () => {
  let [browser, hub] = [];
  beforeAll(async () => {
    [browser, hub] = await Promise.all([launchChromium(), testHub(people())]);
  });

  async function granted(id, parameters) {
    const person = visitor(hub);
    await person.signIn();
    const request = await codeRequest(await clientOf(hub, id), parameters);
    return (await request.redeem(await person.answer(request.url))).access_token;
  }
  const works = async (token) => (await hub.api(token, "GET", "me")).status === 200;
  const confirm = (page, name = "Revoke") => page.getByRole("dialog").getByRole("button", { name }).click();

  test("a user sees what would stop, keeps a grant, then revokes it and a program's sign-in", async () => {
    const held = await granted("orchestrator", { scope: "security-scan:*" });
    await hub.delegate(held, "specialist");
    const registered = await fetch(`${hub.url}/register`, {
      method: "POST",
      headers: { "content-type": "application/json" },
      body: JSON.stringify({ client_name: NAME, redirect_uris: [CLI_CALLBACK], token_endpoint_auth_method: "none" }),
    });
    const login = await granted((await registered.json()).client_id, { redirect_uri: CLI_CALLBACK });

    const page = await openConsole(browser, hub, "user", "/grants");
    await page.locator(".quoted").getByText(NAME).waitFor();
    await page.getByText("orchestrator started it under your grant").waitFor();
    expect(await page.locator("main img").count()).toBe(0);
    expect(await seriousFindings(page)).toEqual([]);
    const revoke = page.getByRole("button", { name: "Revoke the grant to orchestrator" });
    await revoke.press("Enter");
    await page.getByText("2 delegations will end").waitFor();
    expect(await page.getByRole("dialog").innerText()).toContain("specialist");
    expect(await seriousFindings(page)).toEqual([]);
    await confirm(page, "Keep it");
    expect(await works(held)).toBe(true);

    await revoke.click();
    await confirm(page);
    await revoke.waitFor({ state: "detached" });
    await expect.poll(() => page.evaluate(() => document.activeElement.textContent)).toContain("is revoked");
    expect([await works(held), await works(login)]).toEqual([false, true]);
    await page.getByRole("button", { name: "Revoke a program's sign-in" }).click();
    await confirm(page);
    await page.getByText("You have granted nothing").waitFor();
    expect(await works(login)).toBe(false);
  });

  test("on a phone, a user revokes running work and an API key", async () => {
    const { root } = await tree(hub, { intent: "Review PR 123" });
    const admin = await hub.login("lead");
    const { key } = (await hub.api(admin, "POST", "api-keys", { principal: "user", name: "laptop" })).body;
    const page = await openConsole(browser, hub, "user", "/grants", PHONE);
    const work = page.getByRole("button", { name: "Revoke the work" });
    await expect.poll(() => work.count()).toBe(1);
    expect(await fitsItsWidth(page)).toBe(true);
    await work.click();
    await confirm(page);
    await page.getByText("No work of yours is running").waitFor();
    expect((await hub.api(admin, "GET", `delegations/${root.delegation_id}`)).body.status).toBe("revoked");

    const signIn = () =>
      hub.form("/token", { grant_type: "client_credentials", client_id: "user", client_secret: key });
    expect((await signIn()).status).toBe(200);
    await page.getByRole("button", { name: "Revoke the key laptop" }).click();
    await confirm(page);
    await page.getByText("No key has been issued").waitFor();
    expect((await signIn()).status).toBe(401);

    // Where storage is blocked, the theme still changes, and the page does not throw.
    await page.evaluate(() => {
      Storage.prototype.setItem = () => {
        throw new DOMException("blocked", "SecurityError");
      };
    });
    await page.getByRole("button", { name: "Change to light" }).click();
    expect(await page.locator("html").getAttribute("data-theme")).toBe("light");
  });
});
