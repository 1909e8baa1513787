import { defineAgent, type TaskContext } from "legate/agent";
import { LegateError } from "legate/client";
import { input, log, serve } from "../stage/cues.ts";
import { draftPlan } from "./draft.ts";
import type { Review, TestReport } from "./plan.ts";

const repository = (await input<string>()) as string;

/** Gives undefined if policy refuses the handoff. */
async function implement(task: TaskContext): Promise<object | undefined> {
  try {
    const options = { scope: ["code:write", "code:test"], shareHistory: true };
    return await task.delegate<object>("implement", "Carry out the plan in this room", options);
  } catch (error) {
    if (!(error instanceof LegateError) || error.code !== "policy_forbids") throw error;
    await log(`is refused by the hub: ${error.message}`);
    return undefined;
  }
}

const planner = defineAgent({
  name: "Planner",
  skills: {
    plan: {
      description: "Gets a repository's failing tests fixed",
      scope: "code:plan",
      async run(_, task) {
        const { failing } = await task.delegate<TestReport>("test", "Run the tests");
        if (failing.length === 0) return "No test fails, so there is nothing to do.";

        const plan = await draftPlan(repository, failing);
        for (const { why, fixes } of plan.edits) await task.note("believed", `"${fixes.join('", "')}" fails: ${why}`);

        // The planner does not know the team's rules. The hub holds it to them.
        await log("drafts a plan, and tries to hand it straight to the implementer");
        const early = await implement(task);
        if (early) return early;

        const { objections } = await task.delegate<Review>("review", plan, { scope: "code:review" });
        if (objections.length > 0) task.reject(`the reviewer objects: ${objections.join("; ")}`);

        await log("asks the group leads to approve the plan, and waits");
        await task.approval("plan", { group: "leads", content: plan }).catch((error: LegateError) => {
          throw error.code === "approval_denied" ? task.reject(error.message) : error;
        });
        await log("hands the approved plan to the implementer");
        return (await implement(task)) ?? task.reject("policy still forbids implementing");
      },
    },
  },
});

await serve(() => planner.listen());
