import { once } from "node:events";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { decodeJwt } from "jose";
import { beforeAll, expect, test } from "vitest";
import { caller } from "../gateway/caller.ts";
import { clientOf, codeRequest, PASSWORD, visitor } from "../identity/sign-in-parties.ts";
import { onEachDatabase } from "../support/databases.ts";
import { eventually } from "../support/eventually.ts";
import { closeAfter } from "../support/hub.ts";
import { scene } from "./scene.ts";

async function tokenFor(hub, { id, key }) {
  const fields = { grant_type: "client_credentials", client_id: "user", client_secret: key };
  return { id, token: (await hub.form("/token", fields)).body.access_token };
}
const issuedKey = async (hub, expiresIn?) =>
  tokenFor(hub, (await hub.apiAs("lead", "POST", "api-keys", { principal: "user", expiresIn })).body);
const rotate = async (hub, id, terms) => (await hub.apiAs("lead", "POST", `api-keys/${id}/rotate`, terms)).body;
const expiryOf = (hub, token) => eventually(async () => expect((await hub.api(token, "GET", "me")).status).toBe(401));
const entriesOf = async (hub, { room }, type) => (await hub.entries(room)).filter((entry) => entry.type === type);

/** Sends a further message to a task, which the agent turns away until `open` is called. */
async function queuedFollowUp(
  hub,
  task,
  token,
  agent = "worker",
  turnAway = (response) => response.writeHead(429).end(),
) {
  task.job.on.SendStreamingMessage = ({ response }) => turnAway(response);
  const taken = [];
  task.job.script = (_, { messageId }) => taken.push(messageId);
  const message = task.job.message({ taskId: task.id });
  const reply = caller(hub, agent, token).send(message, { returnImmediately: true });
  if (agent === "deployer") await reply.then(async () => hub.decide((await hub.pending(task.delegation)).id, "lead"));
  await eventually(() => expect(task.job.callsOf("Send").length).toBeGreaterThan(1));
  return { taken, id: message.messageId, open: () => delete task.job.on.SendStreamingMessage };
}

/** A webhook that keeps what it is sent, by path. */
async function receiver() {
  const heard = {};
  const server = createServer(async (request, response) => {
    const body = await text(request);
    heard[request.url] = (heard[request.url] ?? "") + body;
    response.end();
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  closeAfter({ close: () => new Promise((resolve) => server.close(resolve).closeAllConnections()) });
  return {
    heardAt: (name) => heard[`/${name}`] ?? "",
    async set(hub, token, taskId, id) {
      const config = { taskId, id, url: `http://127.0.0.1:${server.address().port}/${id}` };
      expect(
        (await caller(hub, "worker", token).rpc("CreateTaskPushNotificationConfig", config)).error,
      ).toBeUndefined();
    },
  };
}

onEachDatabase("what a credential set going in another's task", (engine) => {
  let hub, user;
  beforeAll(async () => {
    hub = await scene(engine);
    user = await hub.login("user");
  });

  async function working(agent) {
    const task = await hub.start(user, agent);
    if (agent === "deployer") await hub.decide((await hub.pending(task.delegation)).id, "lead");
    await caller(hub, agent, user).until(task.id, "working");
    return task;
  }

  test.each([
    ["an API key", "worker"],
    ["a grant", "worker"],
    ["an API key", "deployer"],
  ])("a queued follow-up is not sent once %s is revoked, and the task at %s goes on", async (kind, agent) => {
    const task = await working(agent);
    const { id, token } = kind === "a grant" ? await hub.app("user") : await issuedKey(hub);
    const { taken, open } = await queuedFollowUp(hub, task, token, agent);
    await (kind === "a grant"
      ? hub.api(user, "POST", `grants/${decodeJwt(token).grant_id}/revoke`)
      : hub.api(user, "DELETE", `api-keys/${id}`));
    await eventually(async () =>
      expect(await entriesOf(hub, task, "task.not_sent")).toMatchObject([
        { content: { text: expect.stringContaining("sent with was revoked") } },
      ]),
    );
    open();
    await caller(hub, agent, user).until(task.id, "working");
    expect([taken, await hub.statusOf(task)]).toEqual([[], "active"]);

    const next = task.job.message({ taskId: task.id });
    await caller(hub, agent, (await issuedKey(hub)).token).send(next, { returnImmediately: true });
    if (agent === "deployer") await hub.decide((await hub.pending(task.delegation)).id, "lead");
    await eventually(() => expect(taken).toEqual([next.messageId]));
  });

  test("the agent's question is open again when a queued answer is withdrawn", async () => {
    const [task, key] = [await hub.asking(user, "worker"), await issuedKey(hub)];
    const { taken, open } = await queuedFollowUp(hub, task, key.token);
    await hub.api(user, "DELETE", `api-keys/${key.id}`);
    open();
    await caller(hub, "worker", user).until(task.id, "input-required");
    expect((await hub.api(user, "GET", `questions?status=open&room=${task.room}`)).body.items).toHaveLength(1);
    expect([taken, (await entriesOf(hub, task, "task.not_sent")).length]).toEqual([[], 1]);
  });

  test("a follow-up that may have reached an idempotent agent is not sent again, nor recorded as unsent", async () => {
    const settings = { id: "repeater", url: hub.mock.url, scope: ["s:*"], idempotent: true };
    await hub.apiAs("lead", "POST", "agents", settings);
    const [task, key] = [await working("repeater"), await issuedKey(hub)];
    const { taken, open } = await queuedFollowUp(hub, task, key.token, "repeater", (response) => response.destroy());
    await hub.api(user, "DELETE", `api-keys/${key.id}`);
    await eventually(async () =>
      expect(JSON.stringify(await entriesOf(hub, task, "task.gap"))).toContain("not sent again"),
    );
    open();
    await caller(hub, "repeater", user).until(task.id, "working");
    expect([taken, await entriesOf(hub, task, "task.not_sent")]).toEqual([[], []]);
  });

  test("a queued follow-up is still sent after its key is rotated", async () => {
    const [task, key] = [await working("worker"), await issuedKey(hub)];
    const { taken, id, open } = await queuedFollowUp(hub, task, key.token);
    await rotate(hub, key.id, { overlap: "0s" });
    open();
    await eventually(() => expect(taken).toEqual([id]));
  });

  test("a webhook passes to the successors of its key, and ends with the last", async () => {
    const [task, first, hooks] = [await working("worker"), await issuedKey(hub), await receiver()];
    await hooks.set(hub, first.token, task.id, "before");
    const second = await rotate(hub, first.id, { overlap: "2500ms" });
    await hooks.set(hub, first.token, task.id, "during");
    const third = await rotate(hub, second.id, { overlap: "0s" });
    await hooks.set(hub, first.token, task.id, "late");
    await expiryOf(hub, first.token);
    task.job.task.status("working", "after rotation");
    for (const name of ["before", "during", "late"])
      await eventually(() => expect(hooks.heardAt(name)).toContain("after rotation"));
    await hub.api(user, "DELETE", `api-keys/${third.id}`);
    task.job.task.status("working", "after revocation");
    await eventually(async () => expect(await entriesOf(hub, task, "push.failed")).toHaveLength(3));
    expect(["before", "during", "late"].map(hooks.heardAt).join()).not.toContain("after revocation");
  });

  test.each([
    ["a new password", { password: `${PASSWORD} staple` }, "revoked"],
    ["removing the password", { password: null }, "revoked"],
    ["a new apiKey", { apiKey: "another-key-that-is-long-enough-0123456789" }, "active"],
    ["the same password", { password: PASSWORD }, "active"],
  ])("%s leaves the work of the user's grants as it should", async (name, change, status) => {
    const id = name.replaceAll(" ", "-").toLowerCase();
    await hub.apiAs("lead", "POST", "users", { id, password: PASSWORD, scope: ["s:*"] });
    const work = await grantedWork(hub, id);
    expect((await hub.apiAs("lead", "PATCH", `users/${id}`, change)).status).toBe(200);
    expect(await Promise.all(work.map(hub.statusOf))).toEqual([
      status,
      status === "active" ? "pending" : status,
      status,
    ]);
    const revoked = (await hub.entries()).filter(({ type, target }) => type === "grant.revoked" && target === id);
    expect(revoked.map(({ actor }) => actor)).toEqual(status === "revoked" ? ["lead", "lead"] : []);
  });
});

/** A running and a pending task of an app's, and a delegation to an agent by consent. */
async function grantedWork(hub, id) {
  const { token } = await hub.app(id);
  const browser = visitor(hub);
  await browser.signIn(id);
  await browser.answer((await codeRequest(await clientOf(hub, "scribe"))).url);
  const { data } = (await hub.entries()).findLast(({ type }) => type === "grant.given");
  return [await hub.start(token, "worker"), await hub.start(token, "deployer"), { delegation: data.delegation }];
}

test("a new password in the config file revokes that user's grants alone", async () => {
  const hub = await scene();
  const [theirs, others] = [await grantedWork(hub, "user"), await grantedWork(hub, "other")];
  const users = hub.users.map((user) => (user.id === "user" ? { ...user, password: `${PASSWORD} staple` } : user));
  await hub.restart({ users });
  expect(await Promise.all([...theirs, ...others].map(hub.statusOf))).toEqual([
    ...["revoked", "revoked", "revoked"],
    ...["active", "pending", "active"],
  ]);
});

test("webhooks, streams, waits and queued follow-ups end when their grant or key expires", async () => {
  const [hub, hooks] = [await scene(), await receiver()];
  await hub.restart({ signIn: { loginTtl: "4s" } });
  const user = await hub.login("user");
  const [task, other] = [await hub.start(user, "worker"), await hub.start(user, "worker")];
  const { question } = await hub.asking(user, "worker");
  const tokens = { grant: (await hub.app("user")).token, key: (await issuedKey(hub, "4s")).token };
  const [streams, waits] = [[], []];
  for (const [name, token] of Object.entries({ ...tokens, lasting: user })) await hooks.set(hub, token, task.id, name);
  for (const token of Object.values(tokens)) {
    streams.push((await caller(hub, "worker", token).stream("SubscribeToTask", { id: task.id })).rest());
    waits.push(hub.api(token, "GET", `questions/${question}?wait=20`));
  }
  const { taken, open } = await queuedFollowUp(hub, other, tokens.grant);
  task.job.task.status("working", "said before");
  for (const name of Object.keys(tokens)) await eventually(() => expect(hooks.heardAt(name)).toContain("said before"));

  for (const token of Object.values(tokens)) await expiryOf(hub, token);
  // A token's `exp` is in whole seconds, so it may pass just before its credential does.
  await sleep(1_000);
  open();
  task.job.task.status("working", "said afterwards");
  await hub.api(user, "POST", `questions/${question}/answer`, { answer: "said afterwards" });
  await eventually(() => expect(hooks.heardAt("lasting")).toContain("said afterwards"));
  expect((await Promise.all(waits)).map(({ status }) => status)).toEqual([401, 401]);
  expect(JSON.stringify(await Promise.all(streams))).not.toContain("said afterwards");
  await eventually(async () => expect(await entriesOf(hub, task, "push.failed")).toHaveLength(2));
  expect(hooks.heardAt("grant") + hooks.heardAt("key")).not.toContain("said afterwards");
  await eventually(async () => expect(await entriesOf(hub, other, "task.not_sent")).toHaveLength(1));
  expect(taken).toEqual([]);
});
