import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, expect, test } from "vitest";
import { inChromium, launchChromium } from "../support/browser.ts";
import { fitsItsWidth, openConsole, PHONE, seriousFindings } from "../support/console.ts";
import { testHub } from "../support/hub.ts";
import { onAgent, policyFolder } from "../support/policies.ts";

const RULES =
  onAgent("specialist", '@id("scans need security") @approval("security") @quorum("2")') +
  onAgent("intern", '@id("no-interns") @owner("<b>us</b>")');

inChromium("the console's policies", () => {
  let [browser, hub, folder] = [];
  beforeAll(async () => {
    folder = policyFolder(RULES);
    [browser, hub] = await Promise.all([launchChromium(), testHub({ policies: folder })]);
  });
  const inView = (locator) =>
    locator.evaluate((box) => box.getBoundingClientRect().top > 0 && box.getBoundingClientRect().bottom < innerHeight);

  test("a user asks what would be allowed, and follows the answer to its policy", async () => {
    const page = await openConsole(browser, hub, "user", "/policies", PHONE);
    await page.getByLabel("Chain").fill("user -> orchestrator specialist");
    await page.getByLabel("Scope").fill("security-scan:pr-1");
    await page.keyboard.press("Enter");
    await page.getByText("Only after approval").waitFor();
    await page.reload();
    const hops = page.getByRole("list", { name: "Hops" }).getByRole("listitem");
    await expect.poll(() => hops.locator(".badge").allTextContents()).toEqual(["allowed", "needs approval"]);
    expect(await hops.last().innerText()).toMatch(/security-scan:pr-1.*2 members of security/s);
    await hops.getByRole("link", { name: "scans need security" }).click();
    await expect.poll(() => inView(page.getByRole("article", { name: "scans need security" }))).toBe(true);
    expect(await seriousFindings(page)).toEqual([]);
    expect(await fitsItsWidth(page)).toBe(true);
    expect(await page.getByRole("button", { name: "Reload" }).count()).toBe(0);

    await page.goto(`${hub.url}/policies?chain=user+intern#no-interns`);
    await page.getByText("No, it would be denied").waitFor();
    await expect.poll(() => inView(page.getByRole("article", { name: "no-interns" }))).toBe(true);
    await page.goto(`${hub.url}/policies?chain=other+intern`);
    expect(await page.getByRole("alert").innerText()).toContain("admin");
  });

  test("an admin sees each warning by its policy, and reloads; a bad file changes nothing", async () => {
    const page = await openConsole(browser, hub, "lead", "/policies?chain=user+intern#gone");
    const policy = page.getByRole("article", { name: "no-interns" });
    expect(await policy.innerText()).toMatch(/<b>us<\/b>.*@owner means nothing.*rules\.cedar, line 2/s);
    await page.getByText("No policy named gone").waitFor();
    const reload = (text) => {
      writeFileSync(join(folder, "rules.cedar"), text);
      return page.getByRole("button", { name: "Reload the files" }).click();
    };
    await reload("\nforbid (");
    expect(await page.getByRole("alert").innerText()).toContain("rules.cedar:2");
    expect(await seriousFindings(page)).toEqual([]);
    expect(await policy.count()).toBe(1);
    await reload("");
    await page.getByText("The new set is in force").waitFor();
    await page.getByText("Yes, it would be allowed").waitFor();
    expect(await policy.count()).toBe(0);

    // The page's own example loads, and a misspelt annotation is not reported as plain success.
    const example = await page.locator("details[open] pre").innerText();
    await reload(example.replace("@approval", "@approvers"));
    await page.locator(".notice.warn[role=status]").getByText("may not do what you meant").waitFor();
    await reload(example);
    await page.getByRole("article", { name: "ask-first" }).getByText("needs 1 member of reviewers").waitFor();
  });

  test("a log-only policy is shown as such, and so is what it would have done", async () => {
    const own = await testHub({ policies: policyFolder(onAgent("orchestrator", '@id("tried") @logOnly')) });
    const page = await openConsole(browser, own, "user", "/policies?chain=user+orchestrator");
    await page.getByText("Yes, it would be allowed.").waitFor();
    expect(await page.getByRole("list", { name: "Hops" }).innerText()).toMatch(/Log only\s+tried would deny it/i);
    await page.getByRole("article", { name: "tried" }).getByText("log only: would deny").waitFor();
  });
});
