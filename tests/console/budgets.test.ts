import { expect, test } from "vitest";
import { shop } from "../budgets/scene.ts";
import { inChromium, launchChromium } from "../support/browser.ts";
import { legate, signedIn } from "../support/cli.ts";
import { openConsole, seriousFindings } from "../support/console.ts";
import { scene } from "./scene.ts";

const LONG = "12345678901234567890.000000001";
const GATES = `@id("payers") @approval("finance") forbid (principal, action, resource == Agent::"payer");
@id("orders") @approval("finance") forbid (principal, action == Action::"billing/order", resource);`;

inChromium("budgets in the console", () => {
  test("each hop shows what it has spent as it spends, and approvers see a budget or a price", async () => {
    const budgets = { user: [{ unit: "calls", limit: 10, per: "request" }] };
    const [hub, browser] = await Promise.all([
      shop({ budgets, policy: GATES, calls: { hold: "1s" } }),
      launchChromium(),
    ]);
    const top = await hub.start({ usd: 100, tokens: LONG });
    const page = await openConsole(browser, hub, "user", `/rooms/${top.room}`);
    const meters = (name) => page.locator(".figure.hop", { hasText: name }).locator(".meter").allTextContents();
    await expect.poll(() => meters("orchestrator")).toContain("0 of 100 usd");

    const below = await top.hand("specialist", { usd: 40.5 });
    await below.call("refund", { amount: 40.5 });
    await top.call("refund", { amount: 0.0000001 });
    await top.call("down/refund", { amount: 7 });
    await expect
      .poll(() => meters("orchestrator"), { timeout: 20_000 })
      .toEqual(["2 of 10 calls", "40.5000001 of 100 usd", `0 of ${LONG} tokens`]);
    expect(await meters("specialist")).toEqual(["1 of 10 calls", "40.5 of 40.5 usd", `0 of ${LONG} tokens`]);
    const timeline = (await page.getByRole("log").innerText()).replace(/\s+/g, " ");
    for (const words of [
      "with a budget of 40.5 usd",
      "at billing for 0.0000001 usd",
      "not sent with a refund of 7 usd",
    ])
      expect(timeline).toContain(words);

    await page.locator(".figure.hop", { hasText: "orchestrator" }).click();
    const panel = page.getByRole("region", { name: "The selected hop" });
    await panel.getByText("Spent 40.5000001 of 100 usd; 59.4999999 left").waitFor();
    await panel.getByText(`Spent 0 of ${LONG} tokens`).waitFor();
    expect(await seriousFindings(page)).toEqual([]);

    // Reported use is marked. The hub's answer is given some, so that only the drawing is tested here.
    await page.route("**/api/v1/delegations?*", async (route) => {
      const json = await (await route.fetch()).json();
      for (const { to, budget } of json.items)
        budget.tokens = { limit: 5000, spent: 1200, reported: to === "specialist" ? 1200 : 200 };
      await route.fulfill({ json });
    });
    await top.call("read");
    await expect.poll(() => meters("specialist"), { timeout: 20_000 }).toContain("1200 of 5000 tokens1200 reported");
    expect(await meters("orchestrator")).toContain("1200 of 5000 tokens200 reported");
    await panel.getByText("Spent 1200 of 5000 tokens (200 reported)").waitFor();
    if (process.env.SHOT) await page.screenshot({ path: process.env.SHOT });
    await page.close();

    await top.hand("payer", { usd: 12.25 }, { intent: "Pay the supplier" });
    await top.call("order", { total: { value: 3 }, note: "paper" });
    for (const [words, shown] of [
      ["Pay the supplier", /Budget\s+12\.25 usd/],
      ["paper", /Price\s+3 usd, 0\.1 credits/],
    ]) {
      const { id } = await hub.pending(words);
      const inbox = await openConsole(browser, hub, "lead", `/inbox/approvals/${id}`);
      expect(await inbox.getByRole("article", { name: "Approval" }).innerText()).toMatch(shown);
      expect((await legate(["approvals", "show", id], { env: signedIn(hub.as("lead")) })).stdout).toMatch(shown);
    }
  });

  test("the start form takes a budget, refuses a wrong one, and warns of an unknown unit", async () => {
    const [{ hub }, browser] = await Promise.all([scene(), launchChromium()]);
    const page = await openConsole(browser, hub, "user", "/rooms");
    await page.getByRole("button", { name: "Start a task" }).first().click();
    await page.getByLabel("Agent", { exact: true }).selectOption("orchestrator");
    await page.getByLabel("Request").fill("Review it");
    await page.getByLabel("target").fill("pr-1");
    const [field, start] = [page.getByLabel("Budget"), page.getByRole("button", { name: "Start", exact: true })];
    await field.fill("calls=1,000");
    await start.click();
    await page.getByText("Write an amount with no comma or space").waitFor();
    await field.fill("handoffs=3 cals=5");
    await page.getByText("No operation charges cals").waitFor();
    expect(await page.getByText("No operation charges").count()).toBe(1);
    await start.click();
    await page.getByRole("alert").getByText("but the hub counts calls").waitFor();
    await field.fill("handoffs=3 tokens=5");
    await page.getByText("No operation charges tokens").waitFor();
    await start.click();
    await expect
      .poll(() => page.locator(".meter").allTextContents(), { timeout: 20_000 })
      .toEqual(["0 of 3 handoffs", "0 of 5 tokens"]);
  });
});
