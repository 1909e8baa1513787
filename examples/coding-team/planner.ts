import { defineAgent, LegateError, type TaskContext } from "legate/agent";
import { type Shown, showChange } from "./change.ts";
import { runTests } from "./processes.ts";
import { type Brief, implementPrompt, planPrompt, reviewPrompt, verdictOf } from "./prompts.ts";
import type { Runs } from "./runs.ts";
import type { Workspace } from "./workspace.ts";

/** The whole workflow is here, in one skill. The hub knows none of it, and only holds it to the policy. */

export interface Team {
  runs: Runs;
  test: string;
  testSeconds: number;
  rounds: number;
  /** Tries to implement before the plan is approved, to show the refusal. */
  jumpsAhead: boolean;
  tell(who: string, text: string, details?: string): void;
}

/** What the skill gives. */
export interface Delivered {
  branch: string;
  commit: string;
}

const SCOPES = {
  architect: "code:read",
  implementer: "code:write",
  reviewer: "code:review",
  deliverer: "code:deliver",
};

const isCode = (error: unknown, code: string): error is LegateError =>
  error instanceof LegateError && error.code === code;

function commitMessage(request: string): string {
  const line = [...(request.split("\n")[0] as string)];
  return line.length <= 72 ? request.replace(/\n+/, "\n\n") : `${line.slice(0, 71).join("")}…\n\n${request}`;
}

async function work(team: Team, task: TaskContext, workspace: Workspace, request: string): Promise<Delivered> {
  const { test, rounds, tell } = team;

  async function prompt(to: keyof typeof SCOPES, intent: string, text: string, cwd: string): Promise<string> {
    task.progress(`${to}: ${intent}`);
    const options = { to, intent, scope: SCOPES[to], signal: task.signal };
    const answer = await task.delegate("code", { text, cwd }, options);
    return typeof answer === "string" ? answer.trim() : "";
  }

  const approval = (action: string, content: object): Promise<{ id: string }> =>
    task.approval(action, { group: "leads", content }).catch((error) => {
      throw isCode(error, "approval_denied") ? task.reject(error.message) : error;
    });

  async function approvedPlan(): Promise<Brief> {
    const plan = await workspace.inCopy(workspace.base, (copy) =>
      prompt("architect", "Plan the change", planPrompt(request, test), copy),
    );
    if (!plan) throw new Error("the architect gave no plan");
    tell("architect", "drafts a plan");
    const brief = { request, test, plan };
    if (team.jumpsAhead)
      await prompt("implementer", "Carry out the plan", implementPrompt(brief), workspace.worktree).catch((error) => {
        if (!isCode(error, "policy_forbids")) throw error;
        tell("planner", `hands the plan straight to the implementer, and is refused by the hub: ${error.message}`);
      });
    tell("planner", "asks the leads to approve the plan");
    await approval("plan", { plan });
    return brief;
  }

  /** A review with no verdict is asked for once more, since the implementer could do nothing about it. */
  async function review(brief: Brief, tree: string): Promise<string | undefined> {
    const text = reviewPrompt(brief, await showChange(workspace, tree));
    for (let attempt = 0; attempt < 2; attempt++) {
      const answer = await workspace.inCopy(tree, (copy) => prompt("reviewer", "Review the change", text, copy));
      const verdict = verdictOf(answer);
      tell("reviewer", verdict ? `${verdict}s` : "gives no verdict", answer);
      if (verdict) return verdict === "object" ? `The reviewer objects:\n${answer}` : undefined;
    }
    throw new Error("the reviewer twice gave no verdict, so the change is not approved");
  }

  async function objectionsTo(brief: Brief, tree: string): Promise<string | undefined> {
    if ((await workspace.diff(tree, "--name-only")).length === 0) return "No file has changed.";
    const nested = await workspace.nestedRepositories(tree);
    if (nested.length > 0) return `A git repository within the change cannot be delivered:\n${nested.join("\n")}`;
    task.progress("running the tests");
    const { passed, ending, output } = await workspace.inCopy(tree, (copy) =>
      runTests(test, copy, team.testSeconds, task.signal),
    );
    tell("planner", `runs the tests, which ${passed ? "pass" : `fail (${ending})`}`, passed ? undefined : output);
    return passed ? review(brief, tree) : `The tests fail (${ending}):\n${output}`;
  }

  async function acceptedTree(brief: Brief): Promise<string> {
    let objections: string | undefined;
    for (let round = 1; round <= rounds; round++) {
      tell(
        "planner",
        `hands ${objections ? "the objections" : "the plan"} to the implementer (round ${round} of ${rounds})`,
      );
      const intent = objections ? "Meet the objections" : "Carry out the plan";
      const answer = await prompt("implementer", intent, implementPrompt(brief, objections), workspace.worktree);
      tell("implementer", "has finished", answer);
      const tree = await workspace.snapshot();
      objections = await objectionsTo(brief, tree);
      if (!objections) return tree;
    }
    throw new Error(`round ${rounds} was the last, and the change is not ready. ${objections?.replace(/:\n.*/s, ".")}`);
  }

  const tree = await acceptedTree(await approvedPlan());
  // The commit is made first, so that the approval is of its hash, whatever happens in the worktree afterwards.
  const commit = await workspace.commit(tree, commitMessage(request));
  const { branch, base } = workspace;
  const approveDiff = (shown: Shown): Promise<{ id: string }> => approval("diff", { branch, base, commit, ...shown });
  tell("planner", "asks the leads to approve the diff");
  const { id } = await approveDiff(await showChange(workspace, tree)).catch(async (error) => {
    if (!isCode(error, "content_has_token")) throw error;
    return approveDiff(await showChange(workspace, tree, "it holds what looks like a key or a token"));
  });
  const options = { to: "deliverer", intent: "Deliver the approved commit", shareHistory: true, signal: task.signal };
  return task.delegate<Delivered>("deliver", { approval: id }, options);
}

export const planner = (team: Team): ReturnType<typeof defineAgent> =>
  defineAgent({
    name: "Planner",
    skills: {
      plan: {
        description: "Has a change planned, made, tested, reviewed and approved, and gives the branch that holds it",
        scope: "code:plan",
        delegates: Object.values(SCOPES),
        run({ text }, task) {
          const request = typeof text === "string" ? text.trim() : "";
          if (!request) task.reject("say in words what the team is to do");
          return team.runs.run(task.room, request, (workspace) => work(team, task, workspace, request));
        },
      },
    },
  });
