import { readdirSync } from "node:fs";
import { expect, test, vi } from "vitest";
import { legate } from "./support/cli.ts";
import { tempFolder } from "./support/databases.ts";

vi.setConfig({ testTimeout: 60_000 });

async function codingTeam(...args) {
  const TMPDIR = tempFolder();
  const result = await legate(["demo", "--scenario", "coding-team", ...args], { env: { TMPDIR } });
  expect(readdirSync(TMPDIR)).toEqual([]);
  return result;
}

test("the team fixes the tests, in the order that policy holds it to", async () => {
  const { code, stdout, stderr } = await codingTeam();
  expect([code, stderr]).toEqual([0, ""]);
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
  expect(stdout).toMatch(new RegExp(story.join(".*"), "s"));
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
