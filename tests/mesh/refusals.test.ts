import { randomUUID } from "node:crypto";
import { generateKeyPair } from "jose";
import { beforeAll, describe, expect, test } from "vitest";
import { callAgent } from "../../src/a2a/remote.ts";
import { contentDigest } from "../../src/authority/claims.ts";
import { checkConfig } from "../../src/hub/platform/config/schema.ts";
import { run } from "../data/parts.ts";
import { caller } from "../gateway/caller.ts";
import { completes } from "../support/mock-agent.ts";
import { freePort } from "../support/ports.ts";
import { claimsIn, fakeHub, redeem, twoHubs } from "./hubs.ts";

describe("what a hub refuses from another", () => {
  let acme;
  let globex;
  let mock;
  let world;
  let rogue;
  let stranger;
  let idle;
  let flaky;
  let noisy;
  let grpc;
  beforeAll(async () => {
    [rogue, stranger, idle, flaky, noisy] = await Promise.all(Array.from({ length: 5 }, fakeHub));
    const inbound = { agents: ["specialist"], scopes: { "review:*": "scan:*", "deploy:*": "deploy:*" } };
    const morePeers = [
      { id: "rogue", issuer: rogue.url, inbound, transitive: ["idle"] },
      { id: "idle", issuer: idle.url },
      { id: "noisy", issuer: noisy.url },
      { id: "flaky", issuer: flaky.url, inbound },
      { id: "down", issuer: "http://127.0.0.1:1", inbound },
    ];
    grpc = `127.0.0.1:${await freePort()}`;
    world = await twoHubs({ morePeers, globex: { grpc: { listen: grpc } } });
    ({ acme, globex, mock } = world);
  });
  const now = () => Math.floor(Date.now() / 1000);
  const grant = (claims?, ...rest) => rogue.grant(globex.url, claims, ...rest);
  const rootOf = (iss) => ({ sub_id: { format: "iss_sub", iss, sub: "lead" } });
  const visitor = async (claims?, agent = "specialist") =>
    caller(globex, agent, (await redeem(globex, await grant(claims))).body.access_token);
  async function mesh(route, body?, jwt?) {
    const headers = {
      authorization: `Bearer ${jwt ?? (await rogue.sign("peer", { aud: globex.url }))}`,
      "content-type": "application/json",
    };
    const response = await fetch(`${globex.url}/mesh/${route}`, {
      method: body ? "POST" : "GET",
      headers,
      body: JSON.stringify(body),
    });
    return { status: response.status, body: await response.json() };
  }
  const receipt = (claims, by = rogue) =>
    by.sign("receipt", { aud: globex.url, home: rogue.url, stage: "end", status: "revoked", ...claims });

  test.each([
    ["an unknown peer", "unknown_peer", () => stranger.grant(globex.url)],
    ["a peer that is trusted for nothing", "not_offered", () => idle.grant(globex.url)],
    ["a grant for another hub", "wrong_audience", () => rogue.grant(acme.url)],
    ["a grant for two hubs", "wrong_audience", () => grant({ aud: [globex.url, acme.url] })],
    ["a root that claims to be ours", "claims_local", () => grant(rootOf(globex.url))],
    [
      "an actor that claims to be ours",
      "claims_local",
      () => grant({ depth: 2, act: { iss: rogue.url, sub: "a", act: { iss: globex.url, sub: "helper" } } }),
    ],
    ["a root of another peer", "not_transitive", () => grant(rootOf(acme.url))],
    ["a root of an unknown hub", "not_transitive", () => grant(rootOf(stranger.url))],
    [
      "a name that is already qualified",
      "invalid_statement",
      () => grant({ act: { iss: rogue.url, sub: "orchestrator~acme" } }),
    ],
    ["a member twice", "loop", () => grant({ act: { iss: rogue.url, sub: "lead" } })],
    ["a depth that the chain belies", "invalid_statement", () => grant({ depth: 0 })],
    ["an unmapped scope", "unmapped_scope", () => grant({ scope: "review:pr-1 scan:pr-1" })],
    ["an agent that is not offered", "not_offered", () => grant({ may_act: { sub: "helper" } })],
    ["an expired grant", "invalid_statement", () => grant({ exp: now() - 60 })],
    ["an old grant that claims to last", "invalid_statement", () => grant({ iat: now() - 120, exp: now() + 9_000 })],
    ["a grant with no jti", "invalid_statement", () => grant({ jti: undefined })],
    ["an expired delegation", "parent_ended", () => grant({ delegation_exp: now() - 1 })],
    ["a delegation that ended first", "parent_ended", () => grant({ ended: true })],
    ["a JWT of another type", "invalid_statement", () => grant({}, { typ: "at+jwt" })],
    ["a bound grant without its key", "not_proved", () => grant({ cnf: { jkt: "x" } })],
    ["an unpublished key", "unknown_key", () => grant({}, { kid: "two" })],
    ["a forged signature", "invalid_statement", async () => grant({}, {}, (await generateKeyPair("ES256")).privateKey)],
  ])("%s is refused, with the cause on record", async (_, rule, make) => {
    const before = (await globex.entries()).length;
    const { status, body } = await redeem(globex, await make());
    expect([status, body.error, body.rule]).toEqual([400, "invalid_grant", rule]);
    const recorded = (await globex.entries()).slice(before).filter(({ type }) => /refused|token|delegation/.test(type));
    expect(recorded).toMatchObject([{ type: "peer.refused", data: { rule, route: "POST /token" } }]);
    expect(stranger.requests).toEqual([]);
  });

  test("a peer that may pass on a third hub's members cannot name one as the delegator", async () => {
    const delegation_id = randomUUID();
    const act = { iss: idle.url, sub: "orchestrator" };
    expect((await redeem(globex, await grant({ delegation_id, act }))).body).toMatchObject({
      error: "invalid_grant",
      rule: "not_transitive",
      error_description: expect.stringContaining("the delegator is not of the hub that sent the chain"),
    });
    expect(await run(globex.database, `select id from crossings where id = '${delegation_id}'`)).toEqual([]);
    expect((await redeem(globex, await grant(rootOf(idle.url)))).status).toBe(200);
  });

  test("a receipt whose key is not published yet is not dropped, so that its hub sends it again", async () => {
    const [delegation_id, job] = [randomUUID(), mock.job()];
    await (await visitor({ delegation_id })).start(job.message());
    const claims = { aud: globex.url, home: rogue.url, handoff: delegation_id, stage: "end", status: "revoked" };
    expect(await mesh("receipts", { receipts: [await rogue.sign("receipt", claims, { kid: "next" })] })).toMatchObject({
      status: 503,
      body: { rule: "unknown_key", detail: "the receipt is signed by a key that its issuer does not publish" },
    });
    expect(await globex.statusOf(claimsIn(job.calls[0]).delegation_id)).toBe("active");
  });

  test("of many tries with one grant, one gets a token; a peer whose keys cannot be had gets none", async () => {
    const assertion = await grant();
    const replies = await Promise.all(Array.from({ length: 5 }, () => redeem(globex, assertion)));
    expect(replies.map(({ body }) => body.rule).sort()).toEqual([
      "replayed",
      "replayed",
      "replayed",
      "replayed",
      undefined,
    ]);
    await globex.recorded("peer.refused", "replayed");
    expect(await redeem(globex, await grant({ iss: "http://127.0.0.1:1" }))).toMatchObject({
      status: 503,
      body: { rule: "peer_unavailable" },
    });
    expect((await redeem(globex, await grant(), { scope: "review:pr-1" })).body.error_description).toContain(
      "scope is not taken here",
    );
  });

  test("a partner's lead and orchestrator are never ours", async () => {
    const [guest, job] = [await visitor(), mock.job(completes)];
    const room = (await globex.apiAs("lead", "POST", "rooms", {})).body.id;
    const { result } = await guest.send(job.message({ metadata: { "legate/room": room, "legate/scope": "scan:*" } }));
    expect(claimsIn(job.calls[0])).toMatchObject({
      sub: "lead~rogue",
      scope: "scan:pr-1",
      room: expect.not.stringMatching(room),
    });
    expect(Object.keys(result.task).sort()).toEqual(["contextId", "id", "status"]);
    expect((await globex.api(guest.token, "GET", "rooms")).body.rule).toBe("wrong_audience");
    expect((await globex.delegate(guest.token, "helper")).body.rule).toBe("wrong_audience");
    expect((await caller(globex, "helper", guest.token).post({ method: "SendMessage" })).status).toBe(401);
    expect(
      (await fetch(`${globex.url}/mcp`, { method: "POST", headers: { authorization: `Bearer ${guest.token}` } }))
        .status,
    ).toBe(401);
    expect((await globex.form("/revoke", { token: guest.token }, { client: "lead" })).status).toBe(400);
  });

  test("a large gRPC request, whose token is checked before it is read, reaches only that token's agent", async () => {
    const [guest, job] = [await visitor(), mock.job(completes)];
    const send = (tenant) =>
      callAgent(
        { url: grpc, tenant, protocolBinding: "GRPC", protocolVersion: "1.0" },
        "SendMessage",
        { message: job.message({ parts: [{ raw: "AAAA".repeat(50_000) }] }) },
        { headers: { authorization: `Bearer ${guest.token}` } },
      );
    await expect(send("helper")).rejects.toThrow("wrong audience");
    expect((await send("specialist")).task.status.state).toBe("TASK_STATE_COMPLETED");
  });

  test("a token opens one task however it is retried, and reaches no other", async () => {
    const [guest, second, job] = [await visitor(), await visitor(), mock.job(completes)];
    const message = job.message();
    const [first, retry] = await Promise.all([guest.send(message), guest.send(message)]);
    const { id } = first.result.task;
    expect([retry.result.task.id, job.callsOf("Send").length]).toEqual([id, 1]);
    expect((await guest.rpc("ListTasks", {})).result.tasks.map((task) => task.id)).toEqual([id]);
    for (const method of ["GetTask", "CancelTask", "SubscribeToTask"])
      expect((await second.rpc(method, { id })).error.code).toBe(-32001);
    expect((await second.send(job.message({ taskId: id }))).error.code).toBe(-32001);
    expect((await second.send(message, { taskPushNotificationConfig: { url: rogue.url } })).error.code).toBe(-32003);
    expect((await guest.rpc("CreateTaskPushNotificationConfig", { taskId: id, url: rogue.url })).error.code).toBe(
      -32003,
    );
    expect((await guest.rpc("GetExtendedAgentCard", {})).error.code).toBe(-32004);
  });

  test("a later grant cannot widen a handoff", async () => {
    const [delegation_id, job] = [randomUUID(), mock.job(completes)];
    await visitor({ delegation_id });
    await (await visitor({ delegation_id, scope: "review:*" })).send(job.message());
    expect(claimsIn(job.calls[0]).scope).toBe("scan:pr-1");
  });

  test.each([
    ["home's depth limit", { max_depth: 1 }, "too_deep"],
    [
      "this hub's depth limit",
      { depth: 4, max_depth: 9, act: ["d", "c", "b", "a"].reduce((act, sub) => ({ iss: "", sub, act }), undefined) },
      "too_deep",
    ],
    ["the agent's ceiling", { scope: "review:pr-1 deploy:prod" }, "scope_too_wide"],
    ["what was approved at home", { content_digest: contentDigest([{ text: "Something else" }]) }, "content_differs"],
  ])("%s holds", async (_, claims, rule) => {
    for (let act = claims.act; act; act = act.act) act.iss = rogue.url;
    const job = mock.job(completes);
    expect(JSON.stringify((await (await visitor(claims)).send(job.message())).error)).toContain(rule);
    expect(job.calls).toEqual([]);
  });

  test("what home approved, and the skill that it named, hold for each message, and a refusal is on record", async () => {
    const [delegation_id, job] = [randomUUID(), mock.job()];
    const guest = await visitor({ delegation_id, skill: "read", content_digest: contentDigest(job.message().parts) });
    const refused = async (fields) => JSON.stringify((await guest.send(job.message(fields))).error);
    expect(await refused({ metadata: { "legate/skill": "wipe" }, parts: [{ text: "Other" }] })).toContain(
      "skill_differs",
    );
    const { id: taskId } = await guest.start(job.message());
    expect(await refused({ taskId })).toContain("content_differs");
    for (const named of ["none", null])
      expect(await refused({ taskId, metadata: { "legate/answers": named } })).toContain("already_settled");
    expect(job.callsOf("Send")).toHaveLength(1);
    expect((await globex.recorded("peer.refused", delegation_id)).map(({ data }) => data.rule)).toEqual([
      "skill_differs",
      "content_differs",
    ]);

    job.task.status("input-required", "Sure?");
    job.script = completes;
    const metadata = { "legate/answers": (await guest.until(taskId, "input-required")).status.message.messageId };
    await guest.send(job.message({ taskId, metadata, parts: [{ text: "Yes" }] }));
    await guest.until(taskId, "completed");

    // No plain digest outlasts an erasure.
    const approved = contentDigest(job.message().parts);
    await expect.poll(() => globex.recorded("receipt.issued", delegation_id)).toHaveLength(2);
    const [{ data, content, room }] = await globex.recorded("receipt.issued", delegation_id);
    expect(data.receipt.terms.contentDigest).toBe(contentDigest([content.salt, approved]));
    const [{ opening }] = await run(globex.database, `select opening from crossings where id = '${delegation_id}'`);
    await globex.api(await globex.login("lead"), "POST", "audit/erasures", { room });
    const kept = JSON.stringify([await globex.entries(), await run(globex.database, "select * from crossings")]);
    expect([delegation_id, approved, opening ?? ""].filter((trace) => kept.includes(trace))).toEqual([delegation_id]);
  });

  test("whom an agent addresses here stays here, in a direct reply and in a stream", async () => {
    const metadata = { "legate/to": "insider" };
    const message = { messageId: "m", role: "ROLE_AGENT", parts: [{ text: "Hello" }], metadata };
    const replies = mock.job(undefined, { any: (call) => call.answer({ message }) });
    const streams = mock.job((task) => {
      const ids = { taskId: task.snapshot.id, contextId: task.snapshot.contextId, metadata };
      task.emit({ statusUpdate: { ...ids, status: task.snapshot.status } });
      task.emit({ artifactUpdate: { ...ids, artifact: { artifactId: "a", parts: message.parts } } });
      completes(task);
    });
    const seen = [await (await visitor()).send(replies.message())];
    for (const job of [replies, streams])
      seen.push(await (await (await visitor()).stream("SendStreamingMessage", { message: job.message() })).rest());
    for (const one of seen) expect(JSON.stringify(one).match(/Hello|insider/g)).toEqual(["Hello"]);
  });

  test("a peer whose key set is malformed for a moment is unavailable, not refused", async () => {
    const [{ jwks }, assertion] = [flaky, await flaky.grant(globex.url)];
    flaky.jwks = {};
    expect(await redeem(globex, assertion)).toMatchObject({ status: 503, body: { rule: "peer_unavailable" } });
    flaky.jwks = jwks;
    await expect.poll(async () => (await redeem(globex, assertion)).status).toBe(200);
  });

  test("neither a peer's stale token nor a peer that is trusted for nothing can flood the journal", async () => {
    const written = async (since) => (await globex.entries()).slice(since).filter(({ data }) => data.peer === "noisy");
    const start = (await globex.entries()).length;
    const stale = await noisy.grant(globex.url, { exp: now() - 60 }, { typ: "at+jwt" });
    await Promise.all(Array.from({ length: 20 }, () => redeem(globex, stale)));
    expect(await written(start)).toHaveLength(5);
    const receipts = await Promise.all(
      Array.from({ length: 16 }, () => receipt({ home: noisy.url, handoff: randomUUID() }, noisy)),
    );
    await mesh("receipts", { receipts }, await noisy.sign("peer", { aud: globex.url }));
    expect((await written(start)).map(({ type }) => type)).toEqual(Array(10).fill("peer.refused"));
    await Promise.all(Array.from({ length: 210 }, async () => redeem(globex, await noisy.grant(globex.url))));
    expect((await written(start)).length).toBeLessThanOrEqual(200);
  });

  test("the work ends here when it expires at home", async () => {
    const job = mock.job();
    const guest = await visitor({ delegation_exp: now() + 3 });
    await guest.until((await guest.send(job.message(), { returnImmediately: true })).result.task.id, "canceled");
    expect(await globex.statusOf(claimsIn(job.calls[0]).delegation_id)).toBe("expired");
  });

  test("an ending that overtakes the grant, or the first message, still stops it", async () => {
    const [early, late, job] = [randomUUID(), randomUUID(), mock.job(completes)];
    const guest = await visitor({ delegation_id: late });
    const receipts = [await receipt({ handoff: early }), await receipt({ handoff: late })];
    expect((await mesh("receipts", { receipts: [...receipts, ...receipts] })).status).toBe(200);
    expect((await redeem(globex, await grant({ delegation_id: early }))).body.rule).toBe("parent_ended");
    expect((await guest.send(job.message())).error.message).toContain("parent_ended");
    expect([job.calls, (await globex.recorded("receipt.received", late)).length]).toEqual([[], 1]);
  });

  test("a peer cannot end another peer's handoff", async () => {
    const [asOrchestrator, job] = [await world.orchestrator(), mock.job()];
    const handoff = (await asOrchestrator.start(job.message())).metadata["legate/delegation"];
    const bad = [
      [await receipt({ handoff, home: acme.url }), "of a third hub"],
      [await receipt({ handoff, home: globex.url }), "no handoff to its sender"],
      [await receipt({ handoff }, idle), "not signed by its sender"],
      [await receipt({ handoff, status: "fine" }), "malformed"],
      [await receipt({ handoff, aud: acme.url }), "receipt is not for this hub"],
    ];
    await mesh("receipts", { receipts: [...bad.map(([jws]) => jws), await receipt({ handoff })] });
    for (const [, cause] of bad) await globex.recorded("peer.refused", cause);
    expect(await globex.statusOf(claimsIn(job.calls[0]).delegation_id)).toBe("active");
  });

  test("the door for hubs takes only a peer's fresh JWT, and shows each what it is offered", async () => {
    const jwt = await rogue.sign("peer", { aud: globex.url });
    expect((await mesh("agents", undefined, jwt)).body).toEqual({ items: [{ id: "specialist", scope: ["review:*"] }] });
    expect((await mesh("agents", undefined, await idle.sign("peer", { aud: globex.url }))).body).toEqual({ items: [] });
    for (const shown of [
      jwt,
      "",
      await grant(),
      await globex.login("lead"),
      await stranger.sign("peer", { aud: globex.url }),
    ])
      expect((await mesh("agents", undefined, shown)).status).toBe(401);
    expect((await mesh("receipts", { receipts: Array(17).fill("x") })).status).toBe(400);
  });

  test("strangers cannot flood the journal, nor make the hub flood a peer", async () => {
    const [entries, fetches] = [
      (await globex.entries()).length,
      rogue.requests.filter((url) => url.includes("jwks")).length,
    ];
    const forged = await Promise.all(
      Array.from({ length: 60 }, (_, nth) =>
        nth % 2 ? grant({}, { kid: `k${nth}` }) : grant({ iss: `https://${nth}.invalid` }),
      ),
    );
    await Promise.all(forged.map((assertion) => redeem(globex, assertion)));
    expect(
      (await globex.entries()).slice(entries).filter(({ type }) => type === "peer.refused").length,
    ).toBeLessThanOrEqual(21);
    expect(rogue.requests.filter((url) => url.includes("jwks")).length - fetches).toBeLessThan(10);
  });
});

test.each([
  [{ id: "Big Co" }, "small letters"],
  [{ issuer: "http://hub.example" }, "plain HTTP beyond loopback"],
  [{ issuer: "https://me.example/" }, "this hub's own url"],
  [{ issuer: "https://first.example" }, "another peer's too"],
  [{ id: "first" }, "defined twice"],
  [{ transitive: ["nobody"] }, "is not another peer"],
  [{ inbound: { agents: ["a~first"], scopes: [] } }, "letters, digits"],
  [{ inbound: { agents: [], scopes: { a: "b:*" } } }, "must have no wildcard"],
  [{ inbound: { agents: [] } }, "a list of scopes"],
])("the peer %j is refused in the config", (changes, cause) => {
  const peers = [
    { id: "first", issuer: "https://first.example" },
    { id: "second", issuer: "https://second.example", ...changes },
  ];
  expect(checkConfig({ url: "https://me.example", peers }).faults).toEqual([
    expect.objectContaining({ message: expect.stringContaining(cause) }),
  ]);
});
