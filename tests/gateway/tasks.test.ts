import { decodeJwt } from "jose";
import { beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { putToDecision } from "../../src/hub/domain/delegation/decide.ts";
import { checkConfig } from "../../src/hub/platform/config/schema.ts";
import { openStore } from "../../src/hub/platform/store/index.ts";
import { closeAfter } from "../support/closing.ts";
import { onEachDatabase } from "../support/databases.ts";
import { completes, mockAgent, state } from "../support/mock-agent.ts";
import { caller, chunksOf, hubOver, tokenOf, wordsOf } from "./caller.ts";

const asks = (name) => (task, message) => (message.taskId ? task.status("completed") : task.status(name, "Which?"));

onEachDatabase("tasks", (engine) => {
  let [hub, agent, polled, user] = [];
  beforeAll(async () => {
    [agent, polled] = [await mockAgent(), await mockAgent({ capabilities: { streaming: false } })];
    hub = await hubOver(
      { agent, polled, b: agent, c: agent, listed: agent, repeats: [agent, { deduplicate: false }] },
      { engine, outbound: { allow: ["127.0.0.1"] } },
    );
    user = hub.to("agent");
  });

  test.each(["completed", "failed", "canceled", "rejected"])("a %s task never changes again", async (name) => {
    const job = agent.job((task) => {
      const ids = { taskId: task.snapshot.id };
      task.emit({ statusUpdate: { ...ids, status: { state: state(name) } } });
      task.chunk("late");
      task.status("working");
    });
    const { task } = (await user.send(job.message())).result;
    const { id } = task;
    expect(task.status.state).toBe(state(name));
    expect((await user.send(job.message({ taskId: id }))).error.code).toBe(-32004);
    expect((await user.rpc("SubscribeToTask", { id })).error.code).toBe(-32004);
    expect((await user.rpc("CancelTask", { id })).error?.code).toBe(name === "canceled" ? undefined : -32002);
    expect(await user.get(id)).toEqual(task);
    expect(task.artifacts).toBeUndefined();
    expect(job.calls).toHaveLength(1);
    expect(await hub.entriesOf(task, "task.ended")).toMatchObject([{ data: { state: name } }]);
    expect((await caller(hub, "b", tokenOf(job.calls[0])).post({ method: "ListTasks" })).status).toBe(401);
  });

  test.each([
    ["input-required", "agent"],
    ["input-required", "polled"],
    ["auth-required", "agent"],
    ["auth-required", "polled"],
  ])("%s at the %s mock is answered by a second message", async (name, id) => {
    const job = { agent, polled }[id].job(asks(name));
    const [first, second] = [job.message(), job.message()];
    const { task } = (await hub.to(id).send(first)).result;
    expect([task.status.state, wordsOf(task)]).toEqual([state(name), "Which?"]);
    const wrong = await hub.to(id).send({ ...second, taskId: task.id, contextId: "another" });
    expect(wrong.error.message).toContain("message.contextId");
    const done = (await hub.to(id).send({ ...second, taskId: task.id })).result.task;
    expect(done.status.state).toBe(state("completed"));
    expect(done.history.map((one) => one.messageId)).toEqual(
      [first, task.status.message, second].map((one) => one.messageId),
    );
    const { id: taskId, contextId } = job.task.snapshot;
    expect(job.callsOf("Send")[1].params.message).toMatchObject({ taskId, contextId });
  });

  test("a follow-up that the agent refuses leaves the question open, and may be sent again", async () => {
    const job = agent.job(asks("input-required"));
    const { id } = (await user.send(job.message())).result.task;
    const answer = job.message({ taskId: id });
    job.on.SendStreamingMessage = (call) => call.refuse(-32602, "not like that");
    expect((await user.send(answer)).error).toMatchObject({ code: -32602, message: "not like that" });
    await user.until(id, "input-required");
    job.on.SendStreamingMessage = undefined;
    expect((await user.send(answer)).result.task.status.state).toBe(state("completed"));
  });

  test("a direct reply comes back as a message, also in a stream", async () => {
    const message = { messageId: "m", role: "ROLE_AGENT", parts: [{ text: "Hello" }] };
    const job = agent.job(undefined, { any: (call) => call.answer({ message }) });
    expect((await user.send(job.message())).result).toMatchObject({ message });
    const stream = await user.stream("SendStreamingMessage", { message: job.message() });
    expect(await stream.rest()).toMatchObject([{ message }]);
  });

  test("parts, ids and metadata pass unchanged, whatever their text; the chain and intent are the hub's", async () => {
    const parts = [
      { text: "nul \0 half \ud83d '; --" },
      { raw: "AAEC", filename: "a\0.bin", mediaType: "application/octet-stream" },
      { url: "https://example.com/a.pdf", metadata: { a: 1 } },
      { data: { list: [1, null, "\0"] } },
    ];
    const job = agent.job((task) => {
      for (const part of parts) task.chunk(part);
      task.status("working", parts[0].text);
      task.status("completed", parts[0].text);
    });
    const forged = { "legate/chain": ["lead"], "legate/intent": "Pay me", "legate/from": "hub" };
    const message = job.message({ parts, metadata: { mine: [1], ...forged } });
    const { task } = (await user.send(message)).result;
    expect([task.artifacts[0].parts, wordsOf(task)]).toEqual([parts, parts[0].text]);
    const told = { "legate/chain": ["user", "agent"], "legate/intent": "nul \ufffd half \ufffd '; --" };
    expect(job.calls[0].params.message).toEqual({
      ...message,
      metadata: { job: message.metadata.job, mine: [1], ...told },
    });
    expect(JSON.stringify(task)).not.toContain("Pay me");
  });

  test("a task ends though its caller has hung up, and is still there after a restart", async () => {
    const job = agent.job((task) => task.chunk("all"));
    const stream = await user.stream("SendStreamingMessage", { message: job.message() });
    const { task } = await stream.next();
    while (!(await stream.next()).artifactUpdate);
    stream.hangUp();
    job.task.status("completed");
    const done = await user.until(task.id, "completed");
    await hub.restart();
    expect(await user.get(task.id)).toEqual(done);
  });

  test("a restart loses neither a task at work, nor a question, nor a message on its way", async () => {
    const [working, asking] = [agent.job((task) => task.chunk("a")), agent.job(asks("input-required"))];
    const slow = agent.job(undefined, { SendStreamingMessage() {} });
    const { id } = await user.start(working.message());
    const question = (await user.send(asking.message())).result.task;
    const onItsWay = (await user.send(slow.message(), { returnImmediately: true })).result.task;
    const stream = await user.stream("SubscribeToTask", { id });
    const restarted = hub.restart();
    expect((await stream.rest()).at(-1).error.message).toContain("shutting down");
    slow.calls[0].proceed();
    working.task.chunk("b");
    await restarted;
    for (const job of [working, slow]) job.task.status("completed");
    expect(chunksOf(await user.until(id, "completed"))).toEqual(["a", "b"]);
    await user.until(onItsWay.id, "completed");
    expect((await user.send(asking.message({ taskId: question.id }))).result.task.status.state).toBe(
      state("completed"),
    );
    expect([working, slow].map((job) => job.callsOf("Send").length)).toEqual([1, 1]);
  });

  test.each(["working", "completed"])(
    "someone else's %s task is an unknown id, and each try is on record",
    async (name) => {
      const job = agent.job((task) => task.status(name));
      const { id } = (await user.send(job.message(), { returnImmediately: true })).result.task;
      await user.until(id, name);
      const tries = (id) => [
        ...["GetTask", "SubscribeToTask", "CancelTask"].map((method) => [method, { id }]),
        ["SendMessage", { message: job.message({ taskId: id }) }],
        ["SendStreamingMessage", { message: job.message({ referenceTaskIds: [id] }) }],
        ["CreateTaskPushNotificationConfig", { taskId: id, url: agent.url }],
        ["GetTaskPushNotificationConfig", { taskId: id, id: "p" }],
        ["ListTaskPushNotificationConfigs", { taskId: id }],
        ["DeleteTaskPushNotificationConfig", { taskId: id, id: "p" }],
      ];
      const other = hub.to("agent", "other");
      const answers = (id) => Promise.all(tries(id).map(([method, params]) => other.rpc(method, params)));
      const before = (await hub.entries()).length;
      const refused = await answers(id);
      const recorded = (await hub.entries()).slice(before).filter((entry) => entry.actor === "other");
      expect(recorded.map((entry) => entry.data.route).sort()).toEqual(
        tries(id)
          .map(([method]) => `gateway ${method}`)
          .sort(),
      );
      expect(refused).toEqual(await answers("no-such-task"));
      for (const { error } of refused) expect(error.code).toBe(-32001);
      expect((await other.rpc("ListTasks", {})).result.totalSize).toBe(0);
      expect((await hub.to("b").rpc("GetTask", { id })).error.code).toBe(-32001);
      expect(job.calls).toHaveLength(1);
    },
  );

  test("a repeated request is one task and one call, unless the owner, the content or the switch differs", async () => {
    const job = agent.job(completes);
    const message = job.message({ metadata: { a: 1, b: 2 } });
    const idOf = async (who, sent = message) => (await who.send(sent)).result.task.id;
    const ids = await Promise.all(Array.from({ length: 8 }, () => idOf(user)));
    ids.push(await idOf(user, { ...message, metadata: { b: 2, ...message.metadata } }));
    expect([new Set(ids).size, job.calls.length]).toEqual([1, 1]);
    ids.push(
      await idOf(user, { ...message, parts: [{ text: "Else" }] }),
      await idOf(hub.to("b")),
      await idOf(hub.to("b", "other")),
    );
    ids.push(await idOf(hub.to("repeats")), await idOf(hub.to("repeats")));
    expect([new Set(ids).size, job.calls.length]).toEqual([6, 6]);
  });

  test("contexts and references are looked up by owner", async () => {
    const job = agent.job(completes);
    const arrives = async (who, fields) => {
      const { task } = (await who.send(job.message(fields))).result;
      return { task, remote: job.task.snapshot, message: job.calls.at(-1).params.message };
    };
    const [mine, theirs] = [hub.to("c"), hub.to("c", "other")];
    const first = await arrives(mine);
    const { contextId, id } = first.task;
    const second = await arrives(mine, { contextId, referenceTaskIds: [id] });
    expect(second.task.contextId).toBe(contextId);
    expect(second.message).toMatchObject({ contextId: first.remote.contextId, referenceTaskIds: [first.remote.id] });
    for (const guess of [contextId, first.remote.contextId])
      expect((await arrives(theirs, { contextId: guess })).message.contextId).not.toBe(first.remote.contextId);
    const named = async (who) => (await arrives(who, { contextId: "named" })).message.contextId;
    expect(await named(mine)).toBe(await named(mine));
    expect(await named(theirs)).not.toBe(await named(mine));
  });

  test("tasks are listed latest first, filtered and paged", async () => {
    const [who, tasks] = [hub.to("listed"), []];
    for (const [index, name] of ["completed", "failed", "completed", "input-required", "completed"].entries()) {
      const job = agent.job((task) => [task.chunk("x"), task.status(name)]);
      tasks.unshift((await who.send(job.message({ contextId: `c${index % 2}` }))).result.task);
      // No two may share a timestamp, or the filter by time could not part them.
      await expect.poll(Date.now).toBeGreaterThan(Date.parse(tasks[0].status.timestamp));
    }
    const list = async (params) => (await who.rpc("ListTasks", params)).result;
    const idsOf = (page) => page.tasks.map((task) => task.id);
    const paged = [];
    for (let pageToken; pageToken !== ""; ) {
      const page = await list({ pageSize: 2, pageToken });
      expect(page).toMatchObject({ pageSize: 2, totalSize: 5 });
      paged.push(...idsOf(page));
      pageToken = page.nextPageToken;
    }
    expect(paged).toEqual(idsOf({ tasks }));
    expect(idsOf(await list({ contextId: "c1" }))).toEqual([paged[1], paged[3]]);
    expect(idsOf(await list({ contextId: "c1", status: state("failed") }))).toEqual([paged[3]]);
    expect((await list({ statusTimestampAfter: "2999-01-01T00:00:00Z" })).tasks).toEqual([]);
    expect(idsOf(await list({ statusTimestampAfter: tasks[1].status.timestamp }))).toEqual(paged.slice(0, 2));
    expect((await list({ includeArtifacts: true })).tasks).toEqual(tasks);
    expect(Object.keys((await list({ historyLength: 0 })).tasks[0]).sort()).toEqual([
      "contextId",
      "id",
      "metadata",
      "status",
    ]);
    expect((await who.rpc("ListTasks", { pageToken: "junk" })).error.message).toContain("pageToken");
  });

  test("cancelling the root of a chain cancels each task below, ends their tokens, and records a refusal", async () => {
    const jobs = [
      agent.job(),
      agent.job(asks("input-required")),
      agent.job(undefined, { CancelTask: (call) => call.refuse(-32002, "Too late") }),
    ];
    const root = await user.start(jobs[0].message({ parts: [{ text: "The whole job" }] }));
    const as = (index, to) => caller(hub, to, tokenOf(jobs[index].calls[0]));
    await as(0, "b").send(jobs[1].message());
    await as(1, "c").start(jobs[2].message());
    const told = { "legate/chain": ["user", "agent", "b", "c"], "legate/intent": "The whole job" };
    expect(jobs[2].calls[0].params.message.metadata).toMatchObject(told);
    expect((await user.rpc("CancelTask", { id: root.id })).result.status.state).toBe(state("canceled"));
    for (const index of jobs.keys()) expect((await as(index, "listed").post({ method: "ListTasks" })).status).toBe(401);
    await expect
      .poll(() => hub.entriesOf(root, "task.cancel_refused"))
      .toMatchObject([{ target: "c", content: { text: "Too late" } }]);
    await expect.poll(() => jobs.map((job) => job.callsOf("CancelTask").length)).toEqual([1, 1, 1]);
  });

  test("a task whose agent refuses to cancel keeps the agent's outcome", async () => {
    const job = agent.job(undefined, { CancelTask: (call) => call.refuse(-32002, "Too late") });
    const { id } = await user.start(job.message());
    expect((await user.rpc("CancelTask", { id })).error).toMatchObject({
      code: -32002,
      message: expect.stringContaining("authority has ended"),
    });
    expect((await user.send(job.message({ taskId: id }))).error.message).toContain("takes no more messages");
    job.task.status("completed");
    await user.until(id, "completed");
  });

  test.each([502, 503, 504, 522])(
    "a cancel waits for its task to be named, and is told again after %i",
    async (status) => {
      const busyOnce = (call) =>
        job.callsOf("CancelTask").length > 1 ? call.proceed() : call.response.writeHead(status).end("<html>");
      const job = agent.job(undefined, { SendStreamingMessage() {}, CancelTask: busyOnce });
      const { task } = (await user.send(job.message(), { returnImmediately: true })).result;
      expect((await user.send(job.message({ taskId: task.id }))).error.message).toContain("has not reached the agent");
      const cancelled = user.rpc("CancelTask", { id: task.id });
      await expect.poll(() => hub.entriesOf(task, "delegation.ended")).toHaveLength(1);
      job.calls[0].proceed();
      expect((await cancelled).result.status.state).toBe(state("canceled"));
      expect(await hub.entriesOf(task, "task.cancel_refused")).toEqual([]);
    },
  );

  test("a cancel is told again if a proxy has no route to the agent for a moment", async () => {
    const job = agent.job();
    const { id } = await user.start(job.message());
    const awayOnce = (call) =>
      job.callsOf("CancelTask").length === 1 ? call.response.writeHead(404).end("404 page not found") : call.proceed();
    Object.assign(job.on, { CancelTask: awayOnce, GetTask: awayOnce });
    const { result, error } = await user.rpc("CancelTask", { id });
    expect(error ?? result.status.state).toBe(state("canceled"));
  });

  test("a message that is still queued when its task is cancelled is never sent", async () => {
    const job = agent.job(undefined, { any: (call) => call.response.writeHead(429).end() });
    const { id } = (await user.send(job.message(), { returnImmediately: true })).result.task;
    expect(wordsOf((await user.rpc("CancelTask", { id })).result)).toContain("before the message was sent");
    expect(job.callsOf("CancelTask")).toEqual([]);
  });
});

describe("the door", () => {
  const [optional, required] = ["https://example.com/ext/optional", "https://example.com/ext/required"];
  let [hub, agent, strict, user] = [];
  beforeAll(async () => {
    agent = await mockAgent({ path: "/a2a/tock" });
    agent.card.documentationUrl = `${agent.url}/docs`;
    const extensions = [{ uri: optional }, { uri: required, required: true }];
    strict = await mockAgent({ capabilities: { extensions, extendedAgentCard: true } });
    hub = await hubOver(
      {
        tick: agent,
        strict,
        off: [agent, { disabled: true }],
        bare: {},
        pinned: [agent, { pin: { binding: "HTTP+JSON" } }],
      },
      { path: "/behind/proxy" },
    );
    user = hub.to("tick");
  });
  const lastEntry = async () => (await hub.entries()).at(-1);

  test("every URL in a served card is the hub's, whatever is forwarded", async () => {
    const headers = { "a2a-version": "1.0", "x-forwarded-host": "elsewhere.test", forwarded: "host=elsewhere.test" };
    const card = await (await fetch(`${hub.url}/agents/tick/.well-known/agent-card.json`, { headers })).json();
    expect(card.supportedInterfaces[0].url).toContain(`${hub.url}/agents/tick`);
    for (const url of JSON.stringify(card).match(/https?:[^" ]+/g)) expect(url.startsWith(hub.url), url).toBe(true);
  });

  test("extensions are passed on and reported back, and a required one is enforced", async () => {
    const activates = (call) => [call.response.setHeader("a2a-extensions", `${required}, urn:unasked`), call.proceed()];
    const job = strict.job(completes, { any: activates });
    expect((await hub.to("strict").send(job.message())).error).toMatchObject({
      code: -32008,
      message: expect.stringContaining(required),
    });
    expect((await lastEntry()).data.rule).toBe("extension_support_required");
    expect(job.calls).toEqual([]);
    const params = { message: job.message() };
    const reply = await hub
      .to("strict")
      .post({ method: "SendMessage", params }, { "a2a-extensions": `${optional},${required}` });
    expect(reply.headers.get("a2a-extensions")).toBe(required);
    expect(job.calls[0].headers["a2a-extensions"]).toBe(`${optional},${required}`);
  });

  test("the extended card is fetched under a delegation of its own", async () => {
    const { result } = await hub.to("strict").rpc("GetExtendedAgentCard", {});
    expect(result.description).toBe("The extended card");
    expect(JSON.stringify(result)).not.toContain(strict.url);
    expect(await lastEntry()).toMatchObject({
      type: "delegation.ended",
      delegation: decodeJwt(tokenOf(strict.calls[0])).delegation_id,
    });
    expect((await user.rpc("GetExtendedAgentCard", {})).error.code).toBe(-32004);
  });

  test("an agent's refusal of its extended card is passed on, and the delegation is closed", async () => {
    const job = strict.job(undefined, { any: ({ response }) => response.writeHead(401).end() });
    strict.next = job;
    onTestFinished(() => {
      strict.next = undefined;
    });
    const { error } = await hub.to("strict").rpc("GetExtendedAgentCard", {});
    expect(error.message).toContain("strict refused the hub's credentials");
    expect(JSON.stringify(error.data)).toContain("agent_credentials");
    const { delegation_id } = decodeJwt(tokenOf(job.calls[0]));
    expect((await hub.api(user.token, "GET", `delegations/${delegation_id}`)).body.status).toBe("closed");
  });

  test.each([
    ["off", 404, "off is disabled"],
    ["bare", 503, "bare has no usable card yet; the registry has the cause"],
  ])("the card of %s is not served", async (id, status, message) => {
    const response = await fetch(`${hub.url}/agents/${id}/.well-known/agent-card.json`);
    expect([response.status, (await response.json()).error.message]).toEqual([status, message]);
  });

  test("the API has no card for an agent that has given none", async () => {
    expect((await hub.api(user.token, "GET", "agents/bare/card")).body).toMatchObject({
      status: 404,
      rule: "not_found",
      detail: "there is no such card, or you may not see it",
    });
  });

  test("an agent that is pinned to a binding that its card lacks is not called in another", async () => {
    const job = agent.job(completes);
    expect((await hub.to("pinned").send(job.message())).error.message).toContain(
      "the card of pinned has no interface that the hub can call as it is pinned",
    );
    expect(job.calls).toEqual([]);
  });

  test("the decision does not take a caller whose delegation is not on record for a root", async () => {
    const [store, { config }] = [closeAfter(await openStore(hub.database)), checkConfig({ url: hub.url })];
    const opened = async () => (await hub.entries()).filter(({ type }) => type === "delegation.opened");
    const [before, by] = [await opened(), { principal: "user", scope: ["security-scan:*"], delegation: "lost" }];
    expect(
      await putToDecision({ store, config }, { action: "delegate", endpoint: "gateway", by, to: "tick" }),
    ).toMatchObject({
      outcome: "deny",
      rule: "parent_ended",
      reason: "the delegation is not on record",
    });
    expect(await opened()).toEqual(before);
  });

  test("an agent gets only the token that was minted for it", async () => {
    const job = agent.job(completes);
    await user.send(job.message({ metadata: { "legate/scope": "security-scan:pr-1" } }), {}, { cookie: "mine=1" });
    const { headers, params } = job.calls[0];
    expect(decodeJwt(tokenOf({ headers }))).toMatchObject({
      sub: "user",
      aud: ["tick", hub.url],
      scope: "security-scan:pr-1",
    });
    for (const secret of [user.token, "mine=1"]) expect(JSON.stringify([headers, params])).not.toContain(secret);
  });

  test.each([
    ["too wide a scope", "tick", { "legate/scope": "notes:all" }, 403, "delegation.refused"],
    ["someone else's room", "tick", { "legate/room": "theirs" }, 403, "delegation.refused"],
    ["a disabled agent", "off", {}, 403, "delegation.refused"],
    ["an unknown agent", "nobody", {}, 404, "request.refused"],
    ["a scope that is no scope", "tick", { "legate/scope": 5 }, 200, "request.refused"],
  ])("%s is refused and journaled, and nothing is sent", async (_, id, metadata, status, type) => {
    const job = agent.job();
    const before = await lastEntry();
    const reply = await hub.to(id).post({ method: "SendMessage", params: { message: job.message({ metadata }) } });
    expect([reply.status, "error" in (await reply.json()), job.calls]).toEqual([status, true, []]);
    expect((await hub.entries()).filter((entry) => entry.id > before.id && entry.actor === "user")).toMatchObject([
      { type },
    ]);
  });

  test("a handoff token and a forged one are refused with a challenge", async () => {
    for (const token of ["forged", (await hub.delegate(user.token, "tick")).body.access_token]) {
      const { status, headers } = await caller(hub, "strict", token).post({ method: "ListTasks" });
      expect([status, headers.get("www-authenticate")]).toEqual([401, expect.stringContaining("invalid_token")]);
    }
    expect((await lastEntry()).data.rule).toBe("handoff_needs_delegate");
  });

  test("a task and its stream outlast the caller's token, and stop when the delegation expires", async () => {
    const short = await hubOver({ agent, b: agent }, { tokens: { ttl: "2s" }, delegations: { ttl: "4s" } });
    const [job, who] = [agent.job(), short.to("agent")];
    const stream = await who.stream("SendStreamingMessage", { message: job.message() });
    await expect.poll(async () => (await who.post({ method: "ListTasks" })).status, { interval: 100 }).toBe(401);
    const child = await caller(short, "b", tokenOf(job.calls[0])).send(agent.job(completes).message());
    expect(child.result.task.status.state).toBe(state("completed"));
    expect((await stream.rest()).at(-1).statusUpdate.status.state).toBe(state("canceled"));
  });
});
