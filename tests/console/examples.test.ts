import { expect, onTestFinished, test } from "vitest";
import { inChromium, launchChromium } from "../support/browser.ts";
import { startLegate } from "../support/cli.ts";
import { figures, seriousFindings, startTask, watchedPage } from "../support/console.ts";

inChromium("the console on the first example", () => {
  test("the demo's link opens its room, signed in, and a second review can be watched", async () => {
    const { output, child, done } = startLegate(["demo", "--stay"]);
    onTestFinished(async () => {
      child.kill("SIGINT");
      expect(await done).toMatchObject({ code: 130, stderr: "" });
    });
    const browser = await launchChromium();
    const link = () => /(\S+)\/enter#\S+(?=\n$)/.exec(output.stdout);
    await expect.poll(link, { timeout: 70_000 }).not.toBeNull();
    const [url, hub] = link();
    const page = await watchedPage(browser, hub);
    await page.goto(url);
    await page.getByRole("heading", { name: "Review PR #123 for security issues" }).waitFor();
    const review = [
      "user started the work",
      "orchestrator completed",
      "specialist completed",
      expect.stringMatching(/^repos accessed/),
    ];
    await expect.poll(() => figures(page)).toEqual(expect.arrayContaining([...review, "repos refused ×2"]));
    expect(await seriousFindings(page)).toEqual([]);

    await startTask(page, "orchestrator", "Look at PR #123 again");
    await page.getByRole("heading", { name: "Look at PR #123 again" }).waitFor();
    await expect.poll(() => figures(page), { timeout: 30_000 }).toEqual(expect.arrayContaining(review));
    await expect.poll(() => page.locator(".findings").last().innerText()).toContain("sql-injection");
  });
});
