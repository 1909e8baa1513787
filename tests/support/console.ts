import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { expect, onTestFinished } from "vitest";

const AXE = readFileSync(createRequire(import.meta.url).resolve("axe-core/axe.min.js"), "utf8");

const WIDE = { viewport: { width: 1440, height: 900 } };
export const PHONE = { viewport: { width: 390, height: 800 }, isMobile: true, hasTouch: true };

/**
 * A page in a browser context of its own. The test fails if the page throws, breaks its content security policy, or
 * asks anyone but the hub for anything.
 */
export async function watchedPage(browser, hubUrl, options = {}) {
  const context = await browser.newContext({ ...WIDE, reducedMotion: "reduce", ...options });
  context.setDefaultTimeout(20_000);
  const faults = [];
  context.on("request", (request) => {
    if (!request.url().startsWith(`${hubUrl}/`)) faults.push(`asked for ${request.url()}`);
  });
  context.on("weberror", (error) => faults.push(error.error().stack));
  context.on("dialog", (dialog) => faults.push(`showed ${dialog.message()}`) && dialog.dismiss());
  context.on("console", (message) => {
    if (/Content Security Policy|Trusted/i.test(message.text())) faults.push(message.text());
  });
  onTestFinished(async () => {
    await context.close();
    expect(faults).toEqual([]);
  });
  return context.newPage();
}

/** A page of the console, signed in as `id` by a one-time link. */
export async function openConsole(browser, hub, id, path = "/", options = {}) {
  const page = await watchedPage(browser, hub.url, options);
  const link = await hub.api(await hub.login(id), "POST", "sign-in-links", { next: path });
  expect(link.status).toBe(201);
  await page.goto(link.body.url);
  await page.getByRole("navigation", { name: "Sections" }).waitFor();
  return page;
}

/** What axe-core finds serious or critical on the page as it stands, in light and in dark. */
export async function seriousFindings(page) {
  await page.evaluate(`window.axe || ${AXE.replace(/^\/\*[\s\S]*?\*\//, "")}`);
  const found = [];
  for (const colorScheme of ["dark", "light"]) {
    await page.emulateMedia({ colorScheme });
    const options = { preload: false, ...(colorScheme === "dark" && { runOnly: ["color-contrast"] }) };
    const { violations } = await page.evaluate((given) => window.axe.run(given), options);
    for (const { id, impact, nodes } of violations.filter(({ impact }) => ["serious", "critical"].includes(impact)))
      found.push(...nodes.map((node) => `${colorScheme} ${impact} ${id}: ${node.html} ${node.failureSummary}`));
  }
  return found;
}

/** Nothing makes the page, or its main part, scroll sideways. */
export const fitsItsWidth = (page) =>
  page.evaluate(() =>
    [document.documentElement, document.querySelector("main")].every((box) => box.scrollWidth <= box.clientWidth),
  );

export async function startTask(page, agent, request) {
  await page.getByRole("link", { name: "Rooms" }).click();
  await page.getByRole("searchbox").waitFor();
  await page.getByRole("button", { name: "Start a task" }).click();
  await page.getByLabel("Agent", { exact: true }).selectOption(agent);
  await page.getByLabel("Request").fill(request);
  await page.getByRole("button", { name: "Start", exact: true }).click();
}

/** The first two lines of each figure in the picture of the chain. */
export const figures = (page) =>
  page
    .locator(".figure")
    .allInnerTexts()
    .then((all) => all.map((text) => text.split("\n").slice(0, 2).join(" ")));
