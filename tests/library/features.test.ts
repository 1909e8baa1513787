import { generateKeyPairSync } from "node:crypto";
import { defineAgent } from "legate/agent";
import { createClient, createPushReceiver } from "legate/client";
import { describe, expect, test } from "vitest";
import { z } from "zod";
import { post, rpc, serve, stopped, testAgents } from "../support/agents.ts";
import { CAST, closeAfter, testHub } from "../support/hub.ts";
import { freePort } from "../support/ports.ts";

const PAYMENTS = "https://example.com/ext/payments";
const [url, strictUrl] = [`http://127.0.0.1:${await freePort()}`, `http://127.0.0.1:${await freePort()}`];
const hub = await testHub({
  users: CAST.users.map((user) => ({ ...user, scope: ["*"] })),
  agents: [
    { id: "worker", url, scope: ["*"] },
    { id: "strict", url: strictUrl, scope: ["*"] },
  ],
});
const skill = (run, more = {}) => ({ description: "A skill", run, ...more });
const skills = {
  chunks: skill((_, task) => {
    const id = task.artifact("a", { more: true });
    task.artifact("b", { appendTo: id });
    task.artifact(new Uint8Array([1, 2]), { filename: "x.bin" });
    task.artifact(new URL("https://example.com/x"));
  }),
  ask: skill(async (_, task) => [
    await task.ask("Name?"),
    await task.ask("Age?", { schema: z.object({ age: z.number() }) }),
  ]),
  quick: skill(({ text }) => `re: ${text}`, { reply: true }),
  decline: skill((_, task) => task.reject("not today")),
  secret: skill(() => "found", { hidden: true }),
};
const signingKey = generateKeyPairSync("ec", { namedCurve: "P-256" }).privateKey.export({
  type: "pkcs8",
  format: "pem",
});
const route = ({ parts }) => (parts[0].text === "hello" ? "quick" : undefined);
closeAfter(
  await defineAgent({ name: "Worker", skills, route }).listen({
    ...hub.as("worker"),
    signingKey,
    outbound: { allow: ["127.0.0.1"] },
  }),
);
const strict = {
  name: "Strict",
  extensions: [{ uri: PAYMENTS, required: true }],
  skills: { pay: skill((_, task) => task.extensions) },
};
closeAfter(await defineAgent(strict).listen(hub.as("strict")));

const client = createClient(hub.as("user"));
const tokenFor = async (agent) => (await hub.delegate(await hub.login("user"), agent)).body.access_token;
const messageFor = (skill, parts = [{ text: "x" }]) => ({
  messageId: crypto.randomUUID(),
  role: "ROLE_USER",
  parts,
  metadata: { "legate/skill": skill },
});

describe.each(["direct", "gateway"])("a library agent, %s", (via) => {
  const send = async (work) => (await client.handoff("worker", { via })).send(work);

  test("sends chunks, files and URLs", async () => {
    const { task } = await send({ skill: "chunks" });
    expect(task.artifacts.map(({ parts }) => parts)).toEqual([
      [{ text: "a" }, { text: "b" }],
      [{ raw: "AQI=", filename: "x.bin" }],
      [{ url: "https://example.com/x" }],
    ]);
  });

  test("asks, and asks again until the answer fits", async () => {
    const handoff = await client.handoff("worker", { via });
    const said = ({ task }) => [task.status.state, task.status.message.parts[0].text];
    expect(said(await handoff.send({ skill: "ask" }))).toEqual(["TASK_STATE_INPUT_REQUIRED", "Name?"]);
    expect(said(await handoff.send("Ada"))[1]).toBe("Age?");
    expect(said(await handoff.send({ input: { age: "old" } }))[1]).toContain("answer.age");
    const { task } = await handoff.send({ input: { age: 36 } });
    expect(task.artifacts[0].parts[0].data).toEqual(["Ada", { age: 36 }]);
    expect((await hub.entries(handoff.room)).filter(({ type }) => type === "delegation.opened")).toHaveLength(1);
  });

  test("routes a plain message, and answers it directly", async () => {
    expect(await send("hello")).toMatchObject({ message: { role: "ROLE_AGENT", parts: [{ text: "re: hello" }] } });
  });

  test("rejects", async () => {
    await expect(client.delegate("decline", "x", { via })).rejects.toMatchObject({
      code: "task_rejected",
      message: expect.stringContaining("not today"),
    });
  });

  test("refuses a media type that it does not take", async () => {
    await expect(send({ skill: "quick", parts: [{ raw: "AA==", mediaType: "image/png" }] })).rejects.toMatchObject({
      code: "content_type_not_supported",
    });
  });

  test("refuses a scope that is not the skill's", async () => {
    await expect(client.delegate("quick", "x", { via, scope: "decline" })).rejects.toMatchObject({
      code: "insufficient_scope",
    });
  });
});

test("a hidden skill is in the extended card only", async () => {
  expect(await (await fetch(`${url}/.well-known/agent-card.json`)).text()).not.toContain("secret");
  const { body } = await rpc(url, await tokenFor("worker"), "GetExtendedAgentCard", {});
  expect(body.result.skills.map(({ id }) => id)).toContain("secret");
  expect((await rpc(strictUrl, await tokenFor("strict"), "GetExtendedAgentCard", {})).body.error.code).toBe(-32004);
});

test("a required extension must be asked for", async () => {
  const call = { jsonrpc: "2.0", id: 1, method: "SendMessage", params: { message: messageFor("pay") } };
  expect((await post(strictUrl, await tokenFor("strict"), call)).body.error.code).toBe(-32008);
  const { headers, body } = await post(strictUrl, await tokenFor("strict"), call, {
    "a2a-extensions": `${PAYMENTS}, urn:other`,
  });
  expect([headers.get("a2a-extensions"), body.result.task.artifacts[0].parts[0].data]).toEqual([PAYMENTS, [PAYMENTS]]);
});

test("pushes signed events in order, also after a failure, and only where it may", async () => {
  const received = [];
  let failed = false;
  const hook = await serve(async (request, response) => {
    const body = await new Response(request).text();
    if (failed) received.push(await createPushReceiver({ sender: url, url: hook }).verify(request.headers, body));
    response.writeHead(failed ? 204 : 500).end();
    failed = true;
  });
  const request = (skill) => ({
    message: messageFor(skill),
    configuration: { taskPushNotificationConfig: { url: hook } },
  });
  await rpc(url, await tokenFor("worker"), "SendMessage", request("chunks"));
  await expect.poll(() => received.at(-1)?.event.statusUpdate?.status.state).toBe("TASK_STATE_COMPLETED");
  expect(received.map(({ id }) => id)).toEqual([1, 2, 3, 4, 5, 6, 7]);

  const call = { jsonrpc: "2.0", id: 1, method: "SendMessage", params: request("pay") };
  expect(
    (await post(strictUrl, await tokenFor("strict"), call, { "a2a-extensions": PAYMENTS })).body.error.message,
  ).toContain("allow list");
});

test("a bad signing key is named", async () => {
  await expect(defineAgent(strict).listen({ ...hub.as("strict"), port: 0, signingKey: "nonsense" })).rejects.toThrow(
    "P-256",
  );
});

describe("library agents behind the gateway", async () => {
  const world = await testAgents();

  test("hand work on, reach a resource, and see the chain and the intent", async () => {
    const { target, scope } = world.job({
      orchestrator: (task, target) => task.delegate("security-scan", { target }, { via: "gateway" }),
      specialist: async (task, target) => ({
        intent: task.intent,
        access: await task.resource("repos").get(`/pulls/${target}`),
      }),
    });
    expect(
      await world.client().delegate("review", { target }, { via: "gateway", intent: "Look at this" }),
    ).toMatchObject({
      intent: "Look at this",
      access: { chain: ["user", "orchestrator", "specialist"], scope: [scope] },
    });
  });

  test("stop when the caller aborts", async () => {
    const { target, runs } = world.job({ specialist: stopped });
    const stop = new AbortController();
    const outcome = world
      .client()
      .delegate("security-scan", { target }, { via: "gateway", signal: stop.signal })
      .catch((error) => error);
    await expect.poll(() => runs.length).toBe(1);
    stop.abort(new Error("enough"));
    expect((await outcome).message).toBe("enough");
    await expect.poll(() => runs[0].task.signal.aborted).toBe(true);
  });
});
