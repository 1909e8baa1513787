import { z } from "zod";
import { testAgents } from "../support/agents.ts";
import { governed, policyFolder } from "../support/policies.ts";

export const REQUEST = "Review PR #123 for security issues";

export const FINDINGS = [
  {
    file: "src/users.js",
    line: 14,
    rule: "sql-injection",
    severity: "high",
    message: "Request data is joined into a query",
  },
  {
    file: "src/config.js",
    line: 3,
    rule: "secret-aws",
    severity: "critical",
    message: "An access key is in the source",
  },
];

export const PATCH = `--- a/src/users.js
+++ b/src/users.js
@@ -13,3 +13,3 @@
 function find(id) {
-  return db.query("select * from users where id = " + id);
+  return db.query("select * from users where id = $1", [id]);
 }
`;

export const DEPTH = z.object({
  depth: z.enum(["changed lines", "whole files"]).describe("How much to read"),
  minutes: z.int().min(1).max(60),
  tests: z.boolean().optional(),
});

/** A hub with three library agents and a guarded resource, whose work each test scripts. */
export async function scene(settings = {}) {
  const policies = policyFolder();
  const world = await testAgents({ policies, ...settings });
  const hub = governed(world.hub, policies);
  return {
    ...world,
    hub,
    /** Gives the orchestrator a task through the gateway, as `user`. */
    async begin(behaviours, text = REQUEST) {
      const job = world.job(behaviours);
      const { body } = await hub.apiAs("user", "POST", "tasks", {
        agent: "orchestrator",
        text,
        data: { target: job.target },
      });
      return { ...job, ...body };
    },
  };
}

/** An orchestrator that hands its target to the specialist. */
export const handOn = (task, target) => task.delegate("security-scan", { target }, { intent: "Scan this one change" });

export const entryIds = (page) =>
  page.locator("[data-entry]").evaluateAll((rows) => rows.map((row) => Number(row.dataset.entry)));
