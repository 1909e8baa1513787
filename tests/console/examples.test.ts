import { execFileSync } from "node:child_process";
import { beforeAll, expect, onTestFinished, test } from "vitest";
import { inChromium, launchChromium } from "../support/browser.ts";
import { startLegate } from "../support/cli.ts";
import { seriousFindings, watchedPage } from "../support/console.ts";

inChromium("the console on the examples", () => {
  let browser;
  beforeAll(async () => {
    browser = await launchChromium();
  });

  /** Runs an example to its end, and follows the link that it prints. */
  async function demo(scenario) {
    const { output, child, done } = startLegate(["demo", "--scenario", scenario, "--stay"]);
    onTestFinished(async () => {
      child.kill("SIGINT");
      expect(await done).toMatchObject({ code: 130, stderr: "" });
    });
    const link = () => /(\S+)\/enter#\S+(?=\n$)/.exec(output.stdout);
    await expect.poll(link, { timeout: 70_000 }).not.toBeNull();
    const [url, hub] = link();
    const page = await watchedPage(browser, hub);
    await page.goto(url);
    return { page, hub, printed: output.stdout };
  }

  async function start(page, agent, request) {
    await page.getByRole("link", { name: "Rooms" }).click();
    await page.getByRole("searchbox").waitFor();
    await page.getByRole("button", { name: "Start a task" }).click();
    await page.getByLabel("Agent", { exact: true }).selectOption(agent);
    await page.getByLabel("Request").fill(request);
    await page.getByRole("button", { name: "Start", exact: true }).click();
  }
  const figures = (page) =>
    page
      .locator(".figure")
      .allInnerTexts()
      .then((all) => all.map((text) => text.split("\n").slice(0, 2).join(" ")));

  test("the demo's link opens its room, signed in, and a second review can be watched", async () => {
    const { page } = await demo("pr-review");
    await page.getByRole("heading", { name: "Review PR #123 for security issues" }).waitFor();
    const review = [
      "user started the work",
      "orchestrator completed",
      "specialist completed",
      expect.stringMatching(/^repos accessed/),
    ];
    await expect.poll(() => figures(page)).toEqual(expect.arrayContaining([...review, "repos refused ×2"]));
    expect(await seriousFindings(page)).toEqual([]);

    await start(page, "orchestrator", "Look at PR #123 again");
    await page.getByRole("heading", { name: "Look at PR #123 again" }).waitFor();
    await expect.poll(() => figures(page), { timeout: 30_000 }).toEqual(expect.arrayContaining(review));
    await expect.poll(() => page.locator(".findings").last().innerText()).toContain("sql-injection");
  });

  test("people approve the coding team's plan, answer its question, and revoke a second run", async () => {
    const { page, hub, printed } = await demo("coding-team");
    const git = (...args) =>
      execFileSync("git", ["-C", /at work on (.+)/.exec(printed)[1], ...args], { encoding: "utf8" });
    await page.getByRole("heading", { name: "Make the failing tests pass" }).waitFor();
    const approver = { id: "approver", password: "a long enough password", groups: ["leads"] };
    const added = await page.evaluate(async (user) => {
      const { csrf } = await (await fetch("api/v1/session")).json();
      const headers = { "legate-csrf": csrf, "content-type": "application/json" };
      return (await fetch("api/v1/users", { method: "POST", headers, body: JSON.stringify(user) })).status;
    }, approver);
    expect(added).toBe(201);

    git("reset", "--hard", "HEAD~");
    await start(page, "planner", "Fix the tests once more");
    const lead = await watchedPage(browser, hub);
    await lead.goto(`${hub}/inbox`);
    await lead.getByLabel("User name").fill(approver.id);
    await lead.getByLabel("Password").fill(approver.password);
    await lead.keyboard.press("Enter");
    await lead.getByRole("link", { name: /planner wants to take an action/ }).click();
    await lead.getByRole("button", { name: "Approve" }).click();

    await page.getByRole("button", { name: "Open", exact: true }).click();
    await page.getByLabel("Your answer").fill("Mend the statistics");
    await page.getByRole("button", { name: "Send answer" }).click();
    await page.getByText("Answered by user.").waitFor();
    await page.keyboard.press("Escape");
    await expect.poll(() => figures(page), { timeout: 30_000 }).toContain("planner completed");
    expect(git("log", "-1", "--format=%s")).toBe("Mend the statistics\n");

    git("reset", "--hard", "HEAD~");
    await start(page, "planner", "And again");
    await page.getByRole("button", { name: /planner\s*needs approval/ }).click();
    await page.getByRole("button", { name: "Revoke…" }).click();
    await page.getByRole("dialog").getByRole("button", { name: "Revoke" }).click();
    await expect.poll(() => figures(page)).toContain("planner revoked");
    expect(git("log", "--format=%s")).toBe("Add statistics\n");
  });
});
