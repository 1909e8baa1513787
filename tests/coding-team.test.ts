import { execFileSync } from "node:child_process";
import { readdirSync } from "node:fs";
import { expect, test, vi } from "vitest";
import { inChromium, launchChromium } from "./support/browser.ts";
import { legate, startLegate } from "./support/cli.ts";
import { figures, startTask, watchedPage } from "./support/console.ts";
import { tempFolder } from "./support/databases.ts";

const staying = tempFolder();
const { output, child, done } = startLegate(["demo", "--scenario", "coding-team", "--stay"], {
  env: { TMPDIR: staying },
});
const link = () => /(\S+)\/enter#\S+(?=\n$)/.exec(output.stdout);
await vi.waitUntil(() => link() || child.exitCode !== null, { timeout: 70_000 });

async function codingTeam(...args) {
  const TMPDIR = tempFolder();
  const result = await legate(["demo", "--scenario", "coding-team", ...args], { env: { TMPDIR } });
  expect(readdirSync(TMPDIR)).toEqual([]);
  return result;
}

test("the team fixes the tests, in the order that policy holds it to", () => {
  expect(output.stderr).toBe("");
  const story = [
    "The script answers as the approver and as the user",
    "2 pass, 2 fail",
    "refused by the hub: forbidden by policy: plan-first",
    "reviews the plan: it covers each failing test",
    "lead +approves the plan",
    "through MCP",
    "4 pass, 0 fail",
    "asks user: ",
    "delegation.refused",
    "approval.decided",
    "question.answered",
    "implementer: Fix the failing tests",
    "The task is completed",
  ];
  expect(output.stdout).toMatch(new RegExp(story.join(".*"), "s"));
});

inChromium("the console on the coding team", () => {
  test("people approve the coding team's plan, answer its question, and revoke a second run", async () => {
    const [browser, [url, hub]] = [await launchChromium(), link()];
    const page = await watchedPage(browser, hub);
    await page.goto(url);
    const git = (...args) =>
      execFileSync("git", ["-C", /at work on (.+)/.exec(output.stdout)[1], ...args], { encoding: "utf8" });
    await page.getByRole("heading", { name: "Make the failing tests pass" }).waitFor();
    const approver = { id: "approver", password: "a long enough password", groups: ["leads"] };
    const added = await page.evaluate(async (user) => {
      const { csrf } = await (await fetch("api/v1/session")).json();
      const headers = { "legate-csrf": csrf, "content-type": "application/json" };
      return (await fetch("api/v1/users", { method: "POST", headers, body: JSON.stringify(user) })).status;
    }, approver);
    expect(added).toBe(201);

    git("reset", "--hard", "HEAD~");
    await startTask(page, "planner", "Fix the tests once more");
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
    await startTask(page, "planner", "And again");
    await page.getByRole("button", { name: /planner\s*needs approval/ }).click();
    await page.getByRole("button", { name: "Revoke…" }).click();
    await page.getByRole("dialog").getByRole("button", { name: "Revoke" }).click();
    await expect.poll(() => figures(page)).toContain("planner revoked");
    expect(git("log", "--format=%s")).toBe("Add statistics\n");
  });
});

test("Ctrl-C stops the team, and leaves no file", async () => {
  child.kill("SIGINT");
  expect(await done).toMatchObject({ code: 130, stderr: "" });
  expect(readdirSync(staying)).toEqual([]);
});

test("--json prints the state and the longest chain", async () => {
  const { code, stdout } = await codingTeam("--json");
  expect(code).toBe(0);
  expect(JSON.parse(stdout)).toMatchObject({
    state: "completed",
    chain: ["user", "planner", "implementer", "tester"],
    answered_by: "script",
  });
});

test("the options of the other scenario are refused", async () => {
  expect(await codingTeam("--diff", "a.diff")).toMatchObject({ code: 2, stderr: expect.stringMatching(/pr-review/) });
});
