import { describe, expect, test } from "vitest";
import { testAgents } from "../support/agents.ts";

const world = await testAgents();
const { hub, job } = world;
const [user, other, lead] = await Promise.all(["user", "other", "lead"].map(hub.login));
const decide = (token, id, decision) => hub.api(token, "POST", `approvals/${id}/decision`, { decision });

/** The specialist, two hops down and holding one pull request, finds that it needs another. */
function review(via, wanted = "security-scan:pr-related") {
  const { target, runs } = job({
    orchestrator: (task) => task.delegate("security-scan", { target }, { via }),
    async specialist(task) {
      const before = await task
        .resource("repos")
        .get("pulls/pr-related")
        .catch(({ code }) => code);
      const more = await task.stepUp(wanted, "It changes the same file");
      return { before, after: await more.resource("repos").get("pulls/pr-related") };
    },
  });
  const states = [];
  const onEvent = (event) => states.push((event.statusUpdate ?? event.task)?.status.state);
  const outcome = world
    .client()
    .delegate("review", { target }, { via, onEvent })
    .catch((error) => error);
  async function asked() {
    await expect.poll(() => states).toContain("TASK_STATE_AUTH_REQUIRED");
    return (await hub.api(user, "GET", `approvals?status=pending&room=${runs[0].task.room}`)).body.items[0];
  }
  return { outcome, asked, runs };
}

describe.each(["direct", "gateway"])("step-up, %s", (via) => {
  test("the root user grants a new delegation, the same task goes on, and the grant ends with it", async () => {
    const { outcome, asked, runs } = review(via);
    const approval = await asked();
    expect(approval).toMatchObject({
      kind: "scope",
      scope: ["security-scan:pr-related"],
      request: { reason: "It changes the same file" },
      mayDecide: true,
    });
    expect((await decide(lead, approval.id, "approve")).body.rule).toBe("not_an_approver");
    expect((await decide(other, approval.id, "approve")).status).toBe(404);
    expect((await decide(await hub.login("orchestrator"), approval.id, "approve")).body.rule).toBe("not_a_person");

    const { granted } = (await decide(user, approval.id, "approve")).body;
    expect(await outcome).toMatchObject({
      before: "insufficient_scope",
      after: { chain: ["user", "specialist"], delegation: granted, room: approval.room },
    });
    expect(runs.map(({ id }) => id)).toEqual(["orchestrator", "specialist"]);
    expect(await world.statusOf(granted)).toBe("closed");
  });

  test("a denial reaches the agent", async () => {
    const { outcome, asked } = review(via);
    await decide(user, (await asked()).id, "deny");
    expect((await outcome).message).toContain("denied by user");
  });
});

test("what the user or the agent may never hold is refused at once", async () => {
  expect((await review("direct", "payments:send").outcome).message).toContain(
    "payments:send is beyond what user holds",
  );
  expect((await review("direct", "notes:read").outcome).message).toContain("beyond the ceiling of specialist");
});

test("a user grants no more than the token that they decide with, and only the asking task collects", async () => {
  const open = async () => (await hub.delegate(user, "specialist", { scope: "security-scan:pr-1" })).body;
  const [mine, another] = [await open(), await open()];
  const specialist = await hub.login("specialist");
  const { id } = (
    await hub.api(specialist, "POST", `delegations/${mine.delegation_id}/step-up`, {
      scope: "security-scan:pr-2",
      reason: "More",
    })
  ).body;
  const narrow = await hub.form(
    "/token",
    { grant_type: "client_credentials", scope: "security-scan:pr-1 legate:approve" },
    { client: "user" },
  );
  expect((await decide(narrow.body.access_token, id, "approve")).body.rule).toBe("scope_too_wide");

  const { granted } = (await decide(user, id, "approve")).body;
  const collect = ({ access_token }) => hub.exchange(access_token, { client: "specialist", delegation_id: granted });
  expect((await collect(another)).body.rule).toBe("no_delegation");
  expect((await collect(mine)).body.scope).toBe("security-scan:pr-2");
  await world.revoke(mine.delegation_id);
  expect((await collect(mine)).body.rule).toBe("parent_ended");
});
