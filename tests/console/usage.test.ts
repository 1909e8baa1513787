import { readFileSync } from "node:fs";
import { beforeAll, expect, test } from "vitest";
import { shop } from "../budgets/scene.ts";
import { inChromium, launchChromium } from "../support/browser.ts";
import { fitsItsWidth, openConsole, PHONE, seriousFindings } from "../support/console.ts";

inChromium("the console's usage page", () => {
  let [browser, hub] = [];
  beforeAll(async () => {
    const budgets = { user: [{ unit: "usd", limit: 100, per: "366d" }] };
    [browser, hub] = await Promise.all([launchChromium(), shop({ budgets })]);
    const root = await hub.start();
    await root.call("refund", { amount: 12.5 });
    await (await root.hand("specialist")).call("refund", { amount: 0.1 });
    await (await hub.start(undefined, "payer", "other")).call("refund", '{"amount":9007199254740993}');
  });
  const rows = async (page) => (await page.locator("tbody tr").allInnerTexts()).map((row) => row.replace(/\s+/g, " "));

  test("an admin groups and filters everyone's usage, keeps the view in the URL, and downloads it", async () => {
    const page = await openConsole(browser, hub, "lead", "/usage");
    await expect.poll(() => rows(page)).toEqual(["user 2 0 2", "other 1 0 1"]);
    await page.getByLabel("Unit", { exact: true }).selectOption("usd");
    await page.getByRole("img", { name: "The most was 9,007,199,254,741,005.6 usd" }).waitFor();
    expect(await seriousFindings(page)).toEqual([]);

    await page.getByRole("button", { name: "Agent" }).click();
    await page.getByRole("button", { name: "24 hours" }).click();
    await expect.poll(() => page.getByLabel("Since").inputValue()).toBe("24h");
    await page.getByRole("textbox", { name: "User" }).fill("user");
    await page.getByRole("button", { name: "Apply" }).click();
    await page.waitForURL(/user=user/);
    await page.reload();
    await page.getByRole("heading", { name: "usd by hour" }).waitFor();
    expect(await rows(page)).toEqual(["orchestrator 12.5 0 12.5", "specialist 0.1 0 0.1"]);
    const [download] = await Promise.all([page.waitForEvent("download"), page.getByText("Download CSV").click()]);
    const csv = readFileSync(await download.path(), "utf8");
    expect(csv).toContain('"orchestrator","usd",12.5,0,12.5');
    expect(csv).not.toContain("payer");

    await page.getByLabel("Since").fill("lately");
    await page.keyboard.press("Enter");
    await page.getByRole("alert").getByText("since must be a time ago").waitFor();
  });

  test("a person sees their own usage and what is left, on a phone", async () => {
    const page = await openConsole(browser, hub, "user", "/usage?unit=usd", PHONE);
    await page.getByText("87.4 usd left").waitFor();
    await page.getByRole("img", { name: "The most was 12.6 usd" }).waitFor();
    expect(await rows(page)).toHaveLength(2);
    expect(await fitsItsWidth(page)).toBe(true);
    expect(await seriousFindings(page)).toEqual([]);
    await page.goto(`${hub.url}/usage?agent=payer`);
    await page.getByText("No usage matches").waitFor();
  });
});
