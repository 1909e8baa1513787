import { expect, test } from "vitest";
import { startLegate } from "../support/cli.ts";

test("a small refund passes, a large one waits for approval and runs once, and one over budget and another order's are refused", async () => {
  const { output, done } = startLegate(["demo", "--scenario", "tools", "--json"]);
  await done;
  expect(output.stderr).toBe("");
  expect(JSON.parse(output.stdout)).toMatchObject({
    state: "completed",
    payouts: ["pays out 40 for the order A-1001", "pays out 900 for the order A-1002"],
    approved: [{ order: "A-1002", amount: 900 }],
    outcomes: {
      "A-1001": "refunded 40",
      "A-1002": "refunded 900",
      "A-1003": "budget_exceeded: 60 of 1000 usd left",
      "B-2001": "insufficient_scope",
    },
  });
});
