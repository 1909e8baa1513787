import { readdirSync } from "node:fs";
import { expect, test, vi } from "vitest";
import { inChromium, launchChromium } from "./support/browser.ts";
import { startLegate } from "./support/cli.ts";
import { seriousFindings, watchedPage } from "./support/console.ts";
import { tempFolder } from "./support/databases.ts";

const TMPDIR = tempFolder();
const { output, child, done } = startLegate(["demo", "--scenario", "two-orgs", "--stay"], { env: { TMPDIR } });
const links = () => [...output.stdout.matchAll(/(\S+)\/enter#\S+(?=\n)/g)];
await vi.waitUntil(() => links().length === 2 || child.exitCode !== null, { timeout: 70_000 });

test("the work crosses, is approved there, comes back, and both records verify and match", () => {
  expect(output.stderr).toBe("");
  const story = [
    "finds specialist~globex",
    "under review:pr-123",
    "maps the scope to security-scan:pr-123",
    "officer +approves it \\(the script",
    "scans 4 files",
    "Acme +user -> orchestrator -> specialist~globex\n",
    "Globex +user-\\S{22}~acme -> orchestrator~acme -> specialist\n",
    "verify acme.jsonl[^\n]+\n +Verified",
    "verify globex.jsonl[^\n]+\n +Verified",
    "1 matched, 0 open, 0 differ",
    "sql-injection",
    "The task is completed",
  ];
  expect(output.stdout).toMatch(new RegExp(story.join(".*"), "s"));
  expect(new Set(links().map(([, hub]) => hub)).size).toBe(2);
});

inChromium("the console across the border", () => {
  test("each side's link shows whose each member is, and whose words", async () => {
    const browser = await launchChromium();
    const [acme, globex] = await Promise.all(
      links().map(async ([url, hub]) => {
        const page = await watchedPage(browser, hub);
        await page.goto(url);
        return page;
      }),
    );
    const foreign = (page) => expect.poll(() => page.locator(".figure.foreign").allTextContents());
    await foreign(acme).toEqual([expect.stringMatching(/^specialist.*at globex/)]);
    await acme.getByRole("link", { name: "Agents" }).click();
    await acme.getByText(`globex, at ${links()[1][1]}`).waitFor();

    await foreign(globex).toEqual(
      [/^user-.*at acme/, /^orchestrator.*at acme/].map((text) => expect.stringMatching(text)),
    );
    await globex.locator(".figure.hop").click();
    await globex.getByText("The partner's wording, by orchestrator~acme").waitFor();
    expect(await globex.getByText(/Friday|a receipt for/).count()).toBe(0);
    await globex.getByText("Every entry").click();
    await globex.getByText("The partner acme signed a receipt for the result").waitFor();
    expect(await seriousFindings(globex)).toEqual([]);
  });
});

test("Ctrl-C stops both hubs, and leaves no file", async () => {
  child.kill("SIGINT");
  expect(await done).toMatchObject({ code: 130, stderr: "" });
  expect(readdirSync(TMPDIR)).toEqual([]);
  for (const [, hub] of links()) await expect(fetch(hub)).rejects.toThrow("fetch failed");
});
