import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { createClient } from "legate/client";
import { beforeAll, expect, test } from "vitest";
import { caller, chunksIn, chunksOf, wordsOf } from "../gateway/caller.ts";
import { legate, signedIn } from "../support/cli.ts";
import { onEachDatabase, tempFolder } from "../support/databases.ts";
import { completes, state } from "../support/mock-agent.ts";
import { onAgent } from "../support/policies.ts";
import { claimsIn, redeem, SPECIALIST, tokenIn, twoHubs } from "./hubs.ts";

const handoffOf = (task) => task.metadata["legate/delegation"];
const scoped = (scope) => ({ metadata: { "legate/scope": scope } });

onEachDatabase("a handoff to another hub", (engine) => {
  let world;
  let acme;
  let globex;
  let mock;
  beforeAll(async () => {
    world = await twoHubs({ engine });
    ({ acme, globex, mock } = world);
  });

  test("a partner's agent is found by search, marked as theirs, and only the offered one", async () => {
    const { items } = (await acme.apiAs("user", "GET", "agents?skill=mock")).body;
    expect(items.filter(({ peer }) => peer)).toMatchObject([
      {
        id: SPECIALIST,
        origin: "peer",
        peer: { id: "globex", issuer: globex.url },
        scope: ["review:*"],
        signature: "valid",
      },
    ]);
    expect(JSON.stringify(items.find(({ peer }) => peer))).not.toContain(mock.url);
    expect((await acme.apiAs("lead", "PATCH", `agents/${SPECIALIST}`, { scope: ["*"] })).body.rule).toBe("from_peer");
    expect((await acme.apiAs("lead", "POST", "agents", { id: "mine~globex" })).status).toBe(400);
    expect((await acme.apiAs("user", "GET", "peers")).status).toBe(403);
    expect((await legate(["peers"], { env: signedIn(acme.as("lead")) })).stdout).toMatch(
      /globex +http\S+ +outbound +0\n/,
    );
  });

  test("a search by skill sends work to a partner only if no agent at home has the skill", async () => {
    const home = await twoHubs({ engine, acme: { agents: [] } });
    const finder = createClient(home.acme.as("user"));
    expect((await finder.discover({ skill: "mock" })).id).toBe(SPECIALIST);
    // Its id sorts after the partner's.
    await home.acme.apiAs("lead", "POST", "agents", { id: "worker", url: mock.url, scope: ["review:*"] });
    expect((await finder.discover({ skill: "mock" })).id).toBe("worker");
  });

  test("the chain continues, qualified, narrowed and in the peer's words, under the peer's own token", async () => {
    const [asOrchestrator, job] = [await world.orchestrator(), mock.job()];
    const stream = await asOrchestrator.stream("SendStreamingMessage", { message: job.message(scoped("review:pr-7")) });
    const { task } = await stream.next();
    await expect.poll(() => job.task).toBeDefined();
    const [call] = job.calls;
    const claims = claimsIn(call);
    expect(claims).toMatchObject({
      iss: globex.url,
      sub: "user~acme",
      act: { sub: "specialist", act: { sub: "orchestrator~acme" } },
      scope: "scan:pr-7",
    });
    const home = (await acme.apiAs("user", "GET", `delegations/${handoffOf(task)}`)).body;
    expect(home.chain).toEqual(["user", "orchestrator", SPECIALIST]);
    expect(claims.exp * 1000).toBeLessThanOrEqual(Date.parse(home.expiresAt));

    // It goes on there as any delegation does, for as deep as the peer allows.
    const onward = (token, to, scope?) => globex.delegate(token, to, { scope });
    expect((await onward(tokenIn(call), "helper", "scan:*")).body.rule).toBe("scope_too_wide");
    const below = await onward(tokenIn(call), "orchestrator");
    const held = await globex.exchange(below.body.access_token, { client: "orchestrator" });
    expect((await onward(held.body.access_token, "helper")).body.rule).toBe("too_deep");
    const stepUp = await globex.api(tokenIn(call), "POST", `delegations/${claims.delegation_id}/step-up`, {
      scope: ["scan:*"],
      reason: "more",
    });
    expect(stepUp.body.rule).toBe("may_not_delegate");

    // Each chunk is passed on as it comes.
    job.task.chunk("one");
    let event = await stream.next();
    while (!event.artifactUpdate) event = await stream.next();
    job.task.chunk("two");
    completes(job.task);
    expect(chunksIn([event, ...(await stream.rest())])).toEqual(["one", "two"]);
    expect(chunksOf(await asOrchestrator.until(task.id, "completed"))).toEqual(["one", "two"]);
    expect(await globex.statusOf(below.body.delegation_id)).toBe("closed");

    // Each side has its own room, and nothing of the other's.
    await Promise.all(
      [acme, globex].map((hub) => hub.recorded("receipt.received", `${handoffOf(task)}","stage":"result`)),
    );
    const [ours, theirs] = [
      JSON.stringify(await acme.entries(asOrchestrator.room)),
      JSON.stringify([await globex.entries(), call.params]),
    ];
    for (const inside of ["merger", asOrchestrator.room, asOrchestrator.root, task.id])
      expect(theirs).not.toContain(inside);
    for (const inside of ["scan:", "helper", claims.room, claims.delegation_id]) expect(ours).not.toContain(inside);
    expect((await globex.apiAs("user", "GET", `rooms/${claims.room}`)).status).toBe(404);
  });

  test("the library and a mention use it like any other agent", async () => {
    mock.next = mock.job((task) => {
      task.chunk("done");
      completes(task);
    });
    const client = createClient(acme.as("user"));
    expect(await client.delegate("mock", "Please", { to: SPECIALIST })).toBe("done");
    await expect(client.handoff(SPECIALIST, { via: "direct" })).rejects.toThrow("is called through the gateway");
    const room = (await acme.apiAs("user", "POST", "rooms", {})).body.id;
    const { body } = await acme.apiAs("user", "POST", `rooms/${room}/messages`, { text: `Ask @${SPECIALIST}.` });
    expect(body.tasks).toEqual([{ agent: SPECIALIST, task: expect.any(String) }]);
    await acme.recorded("task.ended", body.tasks[0].task);
    expect(mock.next.callsOf("Send").map((call) => claimsIn(call).sub)).toEqual(["user~acme", "user~acme"]);
  });

  test("a question crosses, and is answered in the room at home", async () => {
    const job = mock.job((task, { taskId }) =>
      taskId ? completes(task) : task.status("input-required", "Which branch?"),
    );
    const asOrchestrator = await world.orchestrator();
    const { task } = (await asOrchestrator.send(job.message())).result;
    const [question] = (await acme.apiAs("user", "GET", `questions?room=${asOrchestrator.room}`)).body.items;
    expect(question).toMatchObject({
      text: "Which branch?",
      chain: ["user", "orchestrator", SPECIALIST],
      mayAnswer: true,
    });
    const [theirs] = (await globex.apiAs("lead", "GET", "questions?status=open")).body.items;
    expect((await globex.apiAs("user", "POST", `questions/${theirs.id}/answer`, { answer: "x" })).status).toBe(404);
    await acme.apiAs("user", "POST", `questions/${question.id}/answer`, { answer: "main" });
    await asOrchestrator.until(task.id, "completed");
    expect(job.callsOf("Send")[1].params.message.parts).toEqual([{ text: "main" }]);
  });

  test("a question for the peer's own lead is not put to ours, and neither it nor its answer crosses", async () => {
    const job = mock.job((task, { taskId }) => {
      if (taskId) return completes(task);
      const message = {
        messageId: "q",
        role: "ROLE_AGENT",
        parts: [{ text: "Is this client in arrears?" }],
        metadata: { "legate/to": "lead" },
      };
      task.snapshot.status = { state: state("input-required"), message };
      task.emit({ task: task.snapshot });
    });
    const asOrchestrator = await world.orchestrator();
    const { task } = (await asOrchestrator.send(job.message())).result;
    expect([task.status.state, wordsOf(task)]).toEqual([
      state("auth-required"),
      "waiting for a person at the partner's hub",
    ]);
    const [question] = (await globex.apiAs("lead", "GET", "questions?mayAnswer=true")).body.items;
    await globex.apiAs("lead", "POST", `questions/${question.id}/answer`, { answer: "Badly" });
    const seen = [await asOrchestrator.until(task.id, "completed"), await acme.entries(asOrchestrator.room)];
    expect(JSON.stringify(seen)).not.toMatch(/arrears|Badly|question\.asked/);
  });

  test("the peer's own policy and approvers decide anew, and stay unnamed", async () => {
    const fromAcme = (scope) => `when { context.peers.contains("acme") && context.exactScope.contains("${scope}") }`;
    await globex.use(
      onAgent("specialist", '@id("secret-gate") @approval("security")', fromAcme("scan:gated")) +
        onAgent("specialist", '@id("secret-ban")', fromAcme("scan:banned")),
    );
    const [asOrchestrator, job] = [await world.orchestrator(), mock.job(completes)];
    const refused = await asOrchestrator.send(job.message(scoped("review:banned")));
    expect(refused.error.message).toBe("the partner's hub refused this (policy_forbids)");
    expect(await globex.recorded("delegation.refused", "secret-ban")).toMatchObject([
      { chain: ["user~acme", "orchestrator~acme"] },
    ]);

    const stock = caller(acme, SPECIALIST, (await acme.walk(["user", "orchestrator"])).held);
    const signIn = mock.job((task) => task.status("auth-required", "Sign in"));
    const asked = (await stock.send(signIn.message(), { returnImmediately: true })).result.task;
    expect(wordsOf(await stock.until(asked.id, "auth-required"))).toBe("Sign in");
    await stock.rpc("CancelTask", { id: asked.id });
    const held = mock.job(completes).message({ ...scoped("review:gated"), parts: [{ text: "Held" }] });
    const { id } = (await stock.send(held, { returnImmediately: true })).result.task;
    const stored = async () => (await stock.rpc("GetTask", { id }, { "legate-approval": "auth-required" })).result;
    await expect.poll(stored).toMatchObject({ status: { state: state("auth-required") } });
    expect((await stock.get(id)).status).toEqual({ state: state("working"), timestamp: expect.any(String) });
    await globex.decide((await globex.pending("Held")).id, "lead", "deny");

    for (const [decision, end] of [
      ["deny", "rejected"],
      ["approve", "completed"],
    ]) {
      const { task } = (
        await asOrchestrator.send(job.message({ ...scoped("review:gated"), parts: [{ text: `To ${decision}` }] }))
      ).result;
      expect([task.status.state, job.calls]).toEqual([state("auth-required"), []]);
      const approval = await globex.pending(`To ${decision}`);
      expect(approval).toMatchObject({
        chain: ["user~acme", "orchestrator~acme", "specialist"],
        scope: ["scan:gated"],
      });
      await globex.decide(approval.id, "lead", decision);
      await asOrchestrator.until(task.id, end);
    }
    expect(job.callsOf("Send")).toHaveLength(1);
    expect(JSON.stringify(await acme.entries(asOrchestrator.room))).not.toMatch(/secret-|security|lead/);
  });

  test("a handoff that is denied at home is never heard of there", async () => {
    await acme.use(
      onAgent(
        SPECIALIST,
        '@id("exports") @approval("security")',
        'when { context.exactScope.contains("review:held") }',
      ),
    );
    const asOrchestrator = await world.orchestrator();
    const { task } = (await asOrchestrator.send(mock.job().message(scoped("review:held")))).result;
    await acme.decide((await acme.pending("review:held")).id, "lead", "deny");
    await asOrchestrator.until(task.id, "rejected");
    expect((await asOrchestrator.send(mock.job().message(scoped("notes:all")))).error.message).toContain(
      `beyond the ceiling of ${SPECIALIST}`,
    );
    expect(
      (await acme.entries(asOrchestrator.room)).filter(
        ({ type, data }) => type === "receipt.issued" || data.kind === "grant",
      ),
    ).toEqual([]);
  });

  test.each(["cancelled at home", "revoked at home", "revoked at the peer"])(
    "when it is %s, both sides stop",
    async (how) => {
      // The agent will not cancel, so only the hubs can end its authority.
      const [asOrchestrator, job] = [
        await world.orchestrator(),
        mock.job(undefined, { CancelTask: (call) => call.refuse(-32002, "No") }),
      ];
      const task = await asOrchestrator.start(job.message());
      const theirs = claimsIn(job.calls[0]).delegation_id;
      if (how === "cancelled at home") await asOrchestrator.rpc("CancelTask", { id: task.id });
      else if (how === "revoked at home") await acme.apiAs("user", "POST", `delegations/${asOrchestrator.root}/revoke`);
      else await globex.apiAs("lead", "POST", `delegations/${theirs}/revoke`);
      await expect
        .poll(async () => [await acme.statusOf(handoffOf(task)), await globex.statusOf(theirs)])
        .toEqual(["revoked", "revoked"]);
      await expect.poll(() => job.callsOf("CancelTask").length).toBe(1);
      expect((await globex.delegate(tokenIn(job.calls[0]), "helper")).body.rule).toBe("parent_ended");
      job.task.status("canceled");
      await acme.recorded("task.ended", task.id);
    },
  );

  test("a caller can exchange for the grant, redeem it once, and be stopped from home", async () => {
    const { token, root } = await world.orchestrator();
    const exchanged = await acme.exchange(token, {
      resource: globex.url,
      audience: "specialist",
      scope: "review:pr-9",
    });
    expect(exchanged.body).toMatchObject({
      token_type: "N_A",
      issued_token_type: "urn:ietf:params:oauth:token-type:jwt",
      expires_in: 60,
    });
    expect((await acme.exchange(token, { resource: globex.url })).body.error).toBe("invalid_target");
    const grant = exchanged.body.access_token;
    const redeemed = await redeem(globex, grant);
    expect(redeemed.body).toEqual({
      access_token: expect.any(String),
      token_type: "Bearer",
      expires_in: 300,
      scope: "review:pr-9",
    });
    expect((await redeem(globex, grant)).body).toMatchObject({ error: "invalid_grant", rule: "replayed" });
    for (const [hub, shown] of [
      [acme, grant],
      [globex, grant],
      [globex, token],
    ])
      expect((await hub.api(shown, "GET", "me")).status).toBe(401);

    const [there, job] = [caller(globex, "specialist", redeemed.body.access_token), mock.job()];
    const task = await there.start(job.message());
    const renewed = await acme.form(
      "/token",
      { grant_type: "refresh_token", refresh_token: exchanged.body.refresh_token },
      { bearer: token },
    );
    const again = caller(globex, "specialist", (await redeem(globex, renewed.body.access_token)).body.access_token);
    expect((await again.send(job.message())).error.message).toContain("already opened its task");
    await acme.apiAs("user", "POST", `delegations/${root}/revoke`);
    await again.until(task.id, "canceled");
    expect(job.callsOf("Send")).toHaveLength(1);
  });

  test("a directly redeemed handoff closes at home when its task ends", async () => {
    const { body } = await acme.exchange(await acme.login("user"), { audience: SPECIALIST });
    const there = caller(globex, "specialist", (await redeem(globex, body.access_token)).body.access_token);
    await there.send(mock.job(completes).message());
    await expect
      .poll(async () => (await acme.apiAs("user", "GET", `delegations/${body.delegation_id}`)).body.outcome)
      .toBe("completed");
  });

  test("an auditor matches the two exports offline, whole or by room", async () => {
    const folder = tempFolder();
    async function save(name, hub, path) {
      const response = await fetch(`${hub.url}/${path}`, {
        headers: { authorization: `Bearer ${await hub.login("lead")}` },
      });
      writeFileSync(join(folder, name), await response.text());
    }
    const match = (...args) => legate(["audit", "match", ...args], { cwd: folder });
    await save("a.json", acme, ".well-known/jwks.json");
    await save("b.json", globex, ".well-known/jwks.json");
    const [asOrchestrator, job] = [await world.orchestrator(), mock.job()];
    const task = await asOrchestrator.start(job.message());
    job.task.chunk("found");
    completes(job.task);
    await Promise.all(
      [acme, globex].map((hub) => hub.recorded("receipt.received", `${handoffOf(task)}","stage":"result`)),
    );
    await save("a", acme, "api/v1/audit/export");
    await save("b", globex, "api/v1/audit/export");
    await save("a-room", acme, `api/v1/rooms/${asOrchestrator.room}/export`);
    await save("b-room", globex, `api/v1/rooms/${claimsIn(job.calls[0]).room}/export`);

    const whole = JSON.parse((await match("a", "b", "--jwks", "a.json", "b.json", "--json")).stdout);
    expect(whole.items.filter(({ outcome }) => outcome !== "matched")).toEqual([]);
    expect(new Set(whole.items.map((item) => item.state))).toEqual(
      new Set(["completed", "rejected", "canceled", null]),
    );
    expect(await match("b-room", "a-room", "--jwks", "b.json", "a.json")).toMatchObject({
      code: 0,
      stdout: expect.stringContaining("1 matched, 0 open, 0 differ"),
    });
    expect(await match("a", "b", "--jwks", "b.json", "a.json")).toMatchObject({
      code: 1,
      stderr: expect.stringContaining("a does not verify"),
    });
    expect(await match("a", "a-room", "--jwks", "a.json", "a.json")).toMatchObject({
      code: 1,
      stderr: expect.stringContaining("both exports are of"),
    });
  });
});
