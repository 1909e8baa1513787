import { beforeAll, expect, test } from "vitest";
import { inChromium, launchChromium } from "../support/browser.ts";
import { fitsItsWidth, openConsole, PHONE, seriousFindings } from "../support/console.ts";
import { read, served } from "../tools/account-parties.ts";
import { mockApi, toolHub } from "../tools/support.ts";

const HELP = "Make a token under <b>Settings</b>, with read access.";

inChromium("the console's accounts", () => {
  let [browser, hub, api] = [];
  beforeAll(async () => {
    [browser, api] = await Promise.all([launchChromium(), mockApi()]);
    const oauth = { issuer: api.url, clientId: "legate", scopes: ["read:repository"] };
    hub = await toolHub([
      served("git", api.url, { perUser: { oauth } }),
      served("tickets", api.url, { perUser: { token: { help: HELP } } }),
    ]);
  });

  test("a user connects from the inbox, the call goes on, and they disconnect", async () => {
    const held = read(hub, await hub.task("tickets:*"), "tickets");
    const page = await openConsole(browser, hub, "user", "/inbox");
    await page.getByRole("link", { name: "specialist needs your account at tickets" }).click();
    await page.getByText(HELP).waitFor();
    expect(await page.getByRole("button", { name: "Approve" }).count()).toBe(0);
    expect(await seriousFindings(page)).toEqual([]);

    const admin = await openConsole(browser, hub, "lead", new URL(page.url()).pathname);
    await admin.getByText("Only user can connect their account.").waitFor();
    await admin.getByText("Nothing is waiting on you").waitFor();

    await page.getByLabel("Your token for tickets").fill("pasted-0123456789");
    await page.getByRole("button", { name: "Connect tickets" }).click();
    expect((await held).status).toBe(200);
    await page.getByText("user connected their account").waitFor();
    await page.getByRole("link", { name: "Accounts" }).click();
    await page.getByRole("button", { name: "Disconnect tickets" }).waitFor();
    expect(await seriousFindings(page)).toEqual([]);
    await page.getByRole("button", { name: "Disconnect tickets" }).click();
    await page.getByText("cannot revoke it").waitFor();
  });

  test("on a phone, a user declines, and is told when a provider cannot be used", async () => {
    const held = read(hub, await hub.task("git:*", "other"), "git");
    const page = await openConsole(browser, hub, "other", "/inbox", PHONE);
    await page.getByRole("link", { name: "needs your account at git" }).click();
    await page.getByRole("button", { name: "Decline" }).click();
    expect((await held).rule).toBe("account_not_connected");
    await page.getByRole("button", { name: "More" }).click();
    await page.getByRole("link", { name: "Accounts" }).click();
    await page.getByRole("button", { name: "Connect git" }).click();
    await page.getByText("cannot be used").waitFor();
    expect(await fitsItsWidth(page)).toBe(true);
  });
});
