import { execFile } from "node:child_process";
import { chmodSync, readdirSync } from "node:fs";
import { describe, expect, test } from "vitest";
import { planFaults } from "../../chaos/plan.ts";
import { onEachDatabase, tempFolder } from "../support/databases.ts";

const MAIN = new URL("../../dist/chaos/main.js", import.meta.url).pathname;
/** The harness has its own limit, at which it clears up. */
const NO_LIMIT = { timeout: 0 };

function chaos(...args) {
  const folder = tempFolder();
  // PostgreSQL may run as another user.
  chmodSync(folder, 0o711);
  return new Promise((resolve) => {
    execFile(process.execPath, [MAIN, ...args], { env: { ...process.env, TMPDIR: folder } }, (error, stdout, stderr) =>
      resolve({ code: error?.code ?? 0, stdout, stderr, left: readdirSync(folder) }),
    );
  });
}

// A run is mostly waiting, for a pause or a lease to end.
describe.concurrent("the harness", () => {
  onEachDatabase("a short run", (database) => {
    test("has every fault, no violation, and leaves nothing behind", NO_LIMIT, async ({ expect }) => {
      const nodes = database === "postgres" ? ["--nodes", "2"] : [];
      const { code, stdout, stderr, left } = await chaos(
        "--seed=1",
        "--kills=2",
        "--database",
        database,
        "--json",
        ...nodes,
      );
      expect(stdout, stderr).not.toBe("");
      const report = JSON.parse(stdout);
      expect(report).toMatchObject({ kills: 2, violations: [] });
      expect(Object.keys(report.faults)).toHaveLength(database === "postgres" ? 10 : 7);
      expect(report.inFlight.requests.at(-1)).toBeGreaterThan(1);
      expect(report.inFlight.tasks.at(-1)).toBeGreaterThan(0);
      expect(report.outcomes.completed).toBeGreaterThan(0);
      expect([code, left]).toEqual([0, []]);
    });
  });
});

test("a proxy that repeats requests, and a database that is rolled back, are both found", NO_LIMIT, async () => {
  const { code, stdout, left } = await chaos("--seed=1", "--kills=0", "--plant=twice", "--plant=rollback", "--json");
  const found = JSON.parse(stdout).violations.map(({ property, detail }) => `${property}: ${detail}`);
  for (const wanted of [
    /^kept: op-\d+ reached an agent 2 times/,
    /^kept: .* the acknowledged task .* is not in the journal/,
    /^kept: the acknowledged note/,
    /^ordered: .*checkpoint/,
  ])
    expect(found).toContainEqual(expect.stringMatching(wanted));
  expect([code, left]).toEqual([1, []]);
});

test("a seed gives one plan, with the kills that were asked for", () => {
  const plan = planFaults(7, "postgres", 3, 200);
  expect(planFaults(7, "postgres", 3, 200)).toEqual(plan);
  expect(planFaults(8, "postgres", 3, 200)).not.toEqual(plan);
  expect(plan.filter(({ fault }) => fault === "kill hub")).toHaveLength(200);
});

test.each([
  ["--kills=many", "--kills must be a whole number from 0 to 2000"],
  ["--database=mysql", "--database must be sqlite or postgres"],
  ["--nodes=2", "--nodes needs --database postgres"],
  ["--database=postgres --plant=rollback", "--plant rollback needs --database sqlite"],
])("%s is refused", async (args, cause) => {
  expect(await chaos(...args.split(" "))).toMatchObject({ code: 2, stderr: expect.stringContaining(cause), left: [] });
});
