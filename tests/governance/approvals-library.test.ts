import express from "express";
import { createGuard } from "legate/guard";
import { expect, test } from "vitest";
import { stateOf } from "../../src/a2a/model.ts";
import { Numeral, writeExact } from "../../src/authority/exact-json.ts";
import { messageOn, post, rpc, serve, testAgents } from "../support/agents.ts";
import { closeAfter, secretOf } from "../support/hub.ts";
import { state } from "../support/mock-agent.ts";
import { governed, onAgent, policyFolder } from "../support/policies.ts";

const GATE = onAgent("specialist", '@approval("security")');
const folder = policyFolder(GATE);
const world = await testAgents({ policies: folder });
const hub = governed(world.hub, folder);

/** Starts a review, and gives its outcome and the states that the user sees. */
function review({ target }, options = {}) {
  const states = [];
  const onEvent = (event) => states.push(stateOf(event));
  const outcome = world
    .client()
    .delegate("review", { target }, { onEvent, ...options })
    .catch((error) => error);
  return { outcome, shows: (name) => expect.poll(() => states.at(-1)).toBe(state(name)) };
}

/** A handoff token for which this content was approved. */
async function approved(parts, fields = {}) {
  const ask = () => hub.walk(["user", "specialist"], { content: writeExact(parts), ...fields });
  await hub.decide((await ask()).approval_id, "lead");
  return (await ask()).access_token;
}

test.each([
  ["direct", "direct"],
  ["direct", "gateway"],
  ["gateway", "direct"],
  ["gateway", "gateway"],
])("a gate at hop two shows up the chain (%s, then %s), and a question passes it", async (first, second) => {
  const job = world.job({
    orchestrator: (task, target) =>
      task.delegate("security-scan", { target }, { via: second, onQuestion: () => "deep" }),
    specialist: (task) => task.ask("How?"),
  });
  const { outcome, shows } = review(job, { via: first });
  await shows("auth-required");
  const { id, request } = await hub.pending(job.target);
  expect(JSON.stringify(request.content)).toContain(job.target);
  expect(job.runs).toHaveLength(1);
  await hub.decide(id, "lead");
  expect(await outcome).toBe("deep");
  expect(job.runs).toHaveLength(2);
});

test.each(["direct", "gateway"])("a denial fails the call, and giving up withdraws the request (%s)", async (via) => {
  const [job, stop] = [world.job(), new AbortController()];
  const call = (signal?) =>
    world
      .client()
      .delegate("security-scan", { target: job.target }, { via, signal })
      .catch((error) => error);
  const abandoned = call(stop.signal);
  const { id } = await hub.pending(job.target);
  stop.abort(new Error("enough"));
  expect((await abandoned).message).toMatch("enough");
  expect((await hub.approval(id)).status).toBe("withdrawn");
  const denied = call();
  await hub.decide((await hub.pending(job.target)).id, "lead", "deny");
  expect((await denied).message).toMatch("denied by lead");
  expect(job.runs).toEqual([]);
});

test("a delegate's task that has ended is not asked to cancel, which would go on record as a refusal", async () => {
  const job = world.job({
    orchestrator: async (task, target) => {
      const { code } = await task.delegate("security-scan", { target }, { via: "gateway" }).catch((error) => error);
      return { code, types: (await task.readRoom()).map(({ type }) => type) };
    },
    specialist: (task) => task.reject("not today"),
  });
  const { outcome } = review(job);
  await hub.decide((await hub.pending(job.target)).id, "lead");
  const { code, types } = await outcome;
  expect(code).toBe("task_rejected");
  expect(types).toContain("task.ended");
  expect(types).not.toContain("request.refused");
});

test("a library agent runs the approved content and skill only", async () => {
  const [job, other] = [world.job(), world.job()];
  const token = await approved(messageOn(job.target).parts, { skill: "security-scan" });
  const send = async (message) => (await rpc(`${world.urls.specialist}/`, token, "SendMessage", { message })).body;
  expect((await send(messageOn(other.target))).error.message).toMatch("not the request that was approved");
  expect(
    (await post(`${world.urls.specialist}/invoke`, token, { task: "security-scan", target: other.target })).status,
  ).toBe(403);
  expect((await send(messageOn(job.target, { metadata: { "legate/skill": "wipe" } }))).error.message).toMatch(
    "is for the skill",
  );
  expect((await send(messageOn(job.target))).result.task.status.state).toBe(state("completed"));
  expect([job.runs.length, other.runs.length]).toEqual([1, 0]);
});

test("an approval covers a long id's digits, and the program behind it gets a plain number", async () => {
  const guard = closeAfter(createGuard(hub.as("specialist")));
  const [job, seen] = [world.job(), []];
  const guarded = await serve(
    express().use(guard.a2a(job.scope), ({ body }, response) => response.json(seen.push(body.params.message))),
  );
  for (const url of [`${world.urls.specialist}/`, guarded]) {
    const message = messageOn(job.target, {
      parts: [{ data: { target: job.target, id: new Numeral("9007199254740993") } }],
    });
    const token = await approved(message.parts, { skill: "security-scan" });
    const body = writeExact({ jsonrpc: "2.0", id: 1, method: "SendMessage", params: { message } });
    expect(JSON.stringify((await post(url, token, body.replace("740993", "740992"))).body)).toMatch("was approved");
    expect((await post(url, token, body)).status).toBe(200);
  }
  for (const { parts } of [job.runs[0].task.message, seen[0]]) expect(parts[0].data.id).toBe(2 ** 53);
});

test("guard.a2a lets the approved content through, once, and nothing else", async () => {
  const guard = closeAfter(createGuard(hub.as("specialist")));
  const url = await serve(express().use(guard.a2a("security-scan:a"), (_, response) => response.json({})));
  const [message, other] = [messageOn("a"), messageOn("b")];
  const token = await approved(message.parts);
  for (const body of [
    { message: other },
    { message, params: { message: other } },
    { message: { ...message, content: other.parts } },
    { message: { ...message, taskId: "t" } },
  ])
    expect((await post(url, token, body)).status).toBe(403);
  expect((await rpc(url, token, "SendMessage", { message })).status).toBe(200);
  expect((await rpc(url, token, "GetTask", { id: "t" })).status).toBe(200);
  expect((await rpc(url, token, "SendMessage", { message })).status).toBe(401);
});

test("a library agent marks its wait, so that a hub does not take it for a request for credentials", async () => {
  const job = world.job({ orchestrator: (task) => task.approval("merge", { group: "security" }) });
  const statuses = [];
  const onEvent = (event) => statuses.push((event.task ?? event.statusUpdate)?.status);
  const { outcome } = review(job, { via: "direct", onEvent });
  await expect
    .poll(() => statuses.at(-1))
    .toMatchObject({ state: state("auth-required"), message: { metadata: { "legate/waiting": true } } });
  await hub.decide((await hub.pending(job.target)).id, "lead");
  await outcome;
});

test.each(["direct", "gateway"])("an agent asks for approval in mid-task (%s)", async (via) => {
  for (const decision of ["approve", "deny"]) {
    const job = world.job({
      orchestrator: (task) => task.approval("merge", { group: "security", content: { sha: "abc" } }),
    });
    const { outcome, shows } = review(job, { via });
    await shows("auth-required");
    const asked = await hub.pending(job.target);
    expect(asked).toMatchObject({ kind: "action", request: { action: "merge", content: { sha: "abc" } } });
    await hub.decide(asked.id, "lead", decision, "because");
    expect(await outcome).toMatchObject(
      decision === "approve"
        ? { votes: [{ by: "lead", comment: "because" }] }
        : { message: expect.stringMatching(/denied by lead \(because\)/) },
    );
  }
});

test("a task waits at a gate on a resource, across a restart of the hub", async () => {
  await hub.use('@approval("security") forbid (principal, action == Action::"access", resource);');
  const job = world.job({ orchestrator: (task, target) => task.resource("repos").get(`pulls/${target}`) });
  const { outcome, shows } = review(job);
  await shows("auth-required");
  await hub.restart();
  const asked = await hub.pending(job.target);
  expect([asked.kind, asked.target, world.requests]).toEqual(["access", "repos", []]);
  await hub.decide(asked.id, "lead");
  expect(await outcome).toMatchObject({ chain: ["user", "orchestrator"] });
});

test("an agent that asks a group for approval shows it no more of the room than it can read itself", async () => {
  await hub.use("");
  const user = await hub.login("user");
  const { id: room } = (await hub.api(user, "POST", "rooms", { title: "Earlier" })).body;
  await hub.api(user, "POST", `rooms/${room}/messages`, { text: "before the agent came" });
  await hub.api(await hub.login("lead"), "POST", "users", {
    id: "clerk",
    apiKey: secretOf("clerk"),
    groups: ["clerks"],
  });
  const { delegation_id } = (await hub.delegate(user, "intern", { room })).body;
  await hub.api(await hub.login("intern"), "POST", `delegations/${delegation_id}/approvals`, {
    action: "look",
    group: "clerks",
  });
  const { items } = (await hub.api(await hub.login("clerk"), "GET", `rooms/${room}/entries`)).body;
  expect(items.map(({ type }) => type)).toEqual(["delegation.opened", "approval.requested"]);
});
