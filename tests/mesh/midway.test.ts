import { generateKeyPairSync } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { contentDigest } from "../../src/authority/claims.ts";
import { Prover } from "../../src/authority/dpop.ts";
import { findDelegation } from "../../src/hub/domain/delegation/delegations.ts";
import { guestTokens } from "../../src/hub/domain/federation/guest-tokens.ts";
import { checkConfig } from "../../src/hub/platform/config/schema.ts";
import { openStore } from "../../src/hub/platform/store/index.ts";
import { caller, wordsOf } from "../gateway/caller.ts";
import { mcpClient } from "../mcp/client.ts";
import { closeAfter } from "../support/closing.ts";
import { completes, state } from "../support/mock-agent.ts";
import { onAgent } from "../support/policies.ts";
import { claimsIn, JWT_BEARER, redeem, SPECIALIST, tokenIn, twoHubs } from "./hubs.ts";

const handoffOf = (task) => task.metadata["legate/delegation"];

/** Each hub's own receipt for the result, home's first. */
async function resultsOf({ acme, globex }, handoff) {
  const issued = [acme, globex].map((hub) => hub.recorded("receipt.issued", `${handoff}","stage":"result`));
  return (await Promise.all(issued)).map(([{ data }]) => data.receipt);
}

describe("while a task is at another hub", () => {
  let world;
  let acme;
  let globex;
  let mock;
  beforeAll(async () => {
    world = await twoHubs({ globex: { tokens: { ttl: "2s" } } });
    ({ acme, globex, mock } = world);
  });

  test("it outlives its guest tokens", async () => {
    const [asOrchestrator, job] = [await world.orchestrator(), mock.job()];
    const task = await asOrchestrator.start(job.message());
    await sleep(3_100);
    job.task.chunk("late");
    expect((await asOrchestrator.rpc("CancelTask", { id: task.id })).result.status.state).toBe(state("canceled"));
    const [ours, theirs] = await resultsOf(world, handoffOf(task));
    expect(ours).toEqual(theirs);
  });

  test("home lets go of it when the peer has given up on its agent", async () => {
    const [asOrchestrator, job] = [await world.orchestrator(), mock.job()];
    const task = await asOrchestrator.start(job.message());
    job.on.any = (call) => call.refuse(-32001, "Task not found");
    job.task.breakStreams();
    await acme.recorded("task.ended", task.id);
    expect(await acme.statusOf(handoffOf(task))).toBe("closed");
    expect(await resultsOf(world, handoffOf(task))).toMatchObject([{ state: "unknown" }, { state: "unknown" }]);
  });

  test("it ends at home when its authority is closed at the peer, though its agent goes on", async () => {
    const asOrchestrator = await world.orchestrator();
    const job = mock.job(undefined, { CancelTask: (call) => call.refuse(-32002, "No") });
    const task = await asOrchestrator.start(job.message());
    const [call] = job.calls;
    expect((await globex.api(tokenIn(call), "POST", `delegations/${claimsIn(call).delegation_id}/close`)).status).toBe(
      200,
    );
    await expect.poll(() => acme.statusOf(handoffOf(task))).toBe("closed");
    completes(job.task);
    await asOrchestrator.until(task.id, "completed");
  });

  test("a question for a name that is nobody's goes to the delegator", async () => {
    const job = mock.job((task) => {
      const metadata = { "legate/to": "whoever is there" };
      const message = { messageId: "q", role: "ROLE_AGENT", parts: [{ text: "Which?" }], metadata };
      task.snapshot.status = { state: state("input-required"), message };
      task.emit({ task: task.snapshot });
    });
    const { task } = (await (await world.orchestrator()).send(job.message())).result;
    expect([task.status.state, wordsOf(task)]).toEqual([state("input-required"), "Which?"]);
  });

  test("a question asked aside, or passed up, stops at the border", async () => {
    const [asOrchestrator, job] = [await world.orchestrator(), mock.job()];
    await asOrchestrator.start(job.message());
    const token = tokenIn(job.calls[0]);
    const specialist = await mcpClient(`${globex.url}/mcp`, token);
    expect(JSON.stringify(await specialist.refused("ask", { text: "Which?", wait: 0 }))).toContain("at another hub");
    const below = mock.job((task) => task.status("input-required", "From below"));
    await caller(globex, "helper", token).send(below.message());
    const [question] = (await globex.api(token, "GET", "questions?status=open")).body.items;
    expect((await globex.api(token, "POST", `questions/${question.id}/pass`)).body.rule).toBe("nobody_above");
  });

  test("a result that is only a message is in both receipts, also through MCP", async () => {
    const parts = [{ text: "All clear" }];
    mock.next = mock.job(undefined, {
      any: (call) => call.answer({ message: { messageId: "m", role: "ROLE_AGENT", parts } }),
    });
    const user = await mcpClient(`${acme.url}/mcp`, await acme.login("user"));
    expect(await user.call("delegate", { agent: SPECIALIST, text: "Directly" })).toMatchObject({
      state: "completed",
      text: "All clear",
    });
    const [{ delegation }] = await acme.recorded("delegation.opened", "Directly");
    const results = await resultsOf(world, delegation);
    const [{ content }] = await acme.recorded("receipt.issued", `${delegation}","stage":"handoff`);
    expect(results.map(({ result }) => result)).toEqual(Array(2).fill(contentDigest([content.salt, [], parts])));
  });

  test("no guest token is asked for under a delegation that ended before anything crossed", async () => {
    await acme.use(onAgent(SPECIALIST, '@approval("security")'));
    onTestFinished(() => acme.use(""));
    const { approval_id } = await acme.walk(["user", "orchestrator", SPECIALIST]);
    const { delegation: id } = (await acme.decide(approval_id, "lead", "deny")).body;
    const store = closeAfter(await openStore(acme.database));
    const { config } = checkConfig({ url: acme.url, peers: [world.peers.globex] });
    await expect(
      guestTokens({ store, config }, globex.url).options(await findDelegation(store, id)),
    ).rejects.toMatchObject({
      reason: "UNAVAILABLE",
      message: "the delegation has ended",
    });
    expect(
      (await acme.entries()).filter(({ type, delegation }) => type === "token.issued" && delegation === id),
    ).toEqual([]);
    expect(JSON.stringify(await globex.entries())).not.toContain(id);
  });

  test("explain follows a chain to a partner's agent", async () => {
    const chain = ["user", "orchestrator", SPECIALIST];
    expect((await acme.apiAs("lead", "POST", "policies/explain", { chain })).body.hops).toMatchObject([
      { outcome: "allow" },
      { to: SPECIALIST, outcome: "allow", scope: ["review:*"] },
    ]);
  });

  test("a grant holds no skill that the peer could not read, and its renewal tells its real scope", async () => {
    const bearer = await acme.login("user");
    expect((await acme.exchange(bearer, { audience: SPECIALIST, skill: "a\tb" })).body.error).toBe("invalid_request");
    const { refresh_token } = (await acme.exchange(bearer, { audience: SPECIALIST })).body;
    const renewal = { grant_type: "refresh_token", refresh_token, scope: "review:pr-1" };
    const { body } = await acme.form("/token", renewal, { bearer });
    expect(body.scope).toBe((await redeem(globex, body.access_token)).body.scope);
  });

  test("a caller that proves a key gets a grant and a guest token that are bound to it", async () => {
    const prover = new Prover(generateKeyPairSync("ec", { namedCurve: "P-256" }).privateKey);
    async function proved(url, body, token?, headers = {}) {
      async function post(nonce?) {
        const dpop = await prover.prove("POST", url, token, nonce);
        return fetch(url, { method: "POST", body, headers: { ...headers, dpop } });
      }
      return (await post((await post()).headers.get("dpop-nonce"))).json();
    }
    const exchange = new URLSearchParams({
      grant_type: "urn:ietf:params:oauth:grant-type:token-exchange",
      subject_token: await acme.login("user"),
      subject_token_type: "urn:ietf:params:oauth:token-type:access_token",
      audience: SPECIALIST,
    });
    const assertion = (await proved(`${acme.url}/token`, exchange)).access_token;
    expect((await redeem(globex, assertion)).body.rule).toBe("not_proved");
    const redeemed = await proved(`${globex.url}/token`, new URLSearchParams({ grant_type: JWT_BEARER, assertion }));
    expect(redeemed.token_type).toBe("DPoP");
    const token = redeemed.access_token;
    const request = {
      jsonrpc: "2.0",
      id: 1,
      method: "SendMessage",
      params: { message: mock.job(completes).message() },
    };
    expect((await caller(globex, "specialist", token).post(request)).status).toBe(401);
    const headers = { authorization: `DPoP ${token}`, "content-type": "application/json", "a2a-version": "1.0" };
    const { result } = await proved(`${globex.url}/agents/specialist/`, JSON.stringify(request), token, headers);
    expect(result.task.status.state).toBe(state("completed"));
  });

  test.each([
    ["acme", "approve"],
    ["acme", "deny"],
    ["globex", "approve"],
    ["globex", "deny"],
  ])("a follow-up waits for an approver at %s, who may %s it", async (name, decision) => {
    const [hub, asOrchestrator, job] = [world[name], await world.orchestrator(), mock.job()];
    const { id: taskId } = await asOrchestrator.start(job.message());
    await hub.use(onAgent(name === "acme" ? SPECIALIST : "specialist", '@id("gate") @approval("security")'));
    const text = `More at ${name} to ${decision}`;
    const { result } = await asOrchestrator.send(job.message({ taskId, parts: [{ text }] }));
    expect([result.task.status.state, job.callsOf("Send").length]).toEqual([state("auth-required"), 1]);
    await hub.decide((await hub.pending(text)).id, "lead", decision);
    await asOrchestrator.until(taskId, "working");
    await hub.use("");
    completes(job.task);
    await asOrchestrator.until(taskId, "completed");
    expect(job.callsOf("Send")).toHaveLength(decision === "approve" ? 2 : 1);
  });
});

test("an error in mid-stream is told in words for another hub", async () => {
  const { acme, globex, mock } = await twoHubs();
  const grant = (await acme.exchange(await acme.login("user"), { audience: SPECIALIST })).body.access_token;
  const there = caller(globex, "specialist", (await redeem(globex, grant)).body.access_token);
  const stream = await there.stream("SubscribeToTask", { id: (await there.start(mock.job().message())).id });
  await stream.next();
  const [events] = await Promise.all([stream.rest(), globex.restart()]);
  expect(events.at(-1).error.message).toMatch(/^the partner's hub .*\(shutting_down\)$/);
});

test.each(["removed", "no longer offered"])("home learns how a task ended whose agent is %s", async (how) => {
  const world = await twoHubs();
  const [{ acme, globex, mock, peers }, asOrchestrator] = [world, await world.orchestrator()];
  const job = mock.job(undefined, { CancelTask: (call) => call.refuse(-32002, "No") });
  const task = await asOrchestrator.start(job.message());
  await globex.restart(
    how === "removed" ? { agents: [] } : { peers: [{ ...peers.acme, inbound: { ...peers.acme.inbound, agents: [] } }] },
  );
  await expect.poll(async () => (await acme.apiAs("user", "GET", `agents/${SPECIALIST}`)).status).toBe(404);
  await acme.restart();
  job.task.status("canceled");
  expect(await resultsOf(world, handoffOf(task))).toMatchObject([{ state: "canceled" }, { state: "canceled" }]);
});
