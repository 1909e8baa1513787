import { request } from "node:http";
import { createClient } from "legate/client";
import { expect, test } from "vitest";
import { serve, stopped, testAgents } from "../support/agents.ts";
import { freePort } from "../support/ports.ts";

const world = await testAgents();
const { hub, job } = world;
const client = world.client();

/** The specialist behind a proxy. `intercept` may return true to leave a request unanswered. */
async function proxied(intercept) {
  const url = await serve((incoming, response) => {
    if (intercept(incoming, response)) return;
    const { method, headers } = incoming;
    const onward = request(world.urls.specialist + incoming.url, { method, headers }, (reply) =>
      reply.on("error", () => {}).pipe(response.writeHead(reply.statusCode, reply.headers)),
    );
    incoming.pipe(onward.on("error", () => response.destroy()));
  });
  const found = await client.discover("specialist");
  const supportedInterfaces = [{ url, protocolBinding: "HTTP+JSON", protocolVersion: "1.0" }];
  return { ...found, card: { ...found.card, supportedInterfaces } };
}

test("discovers by id and by skill, and says what it cannot find", async () => {
  const found = await client.discover("specialist");
  expect(found).toMatchObject({ id: "specialist", card: { name: "specialist" } });
  expect(await client.discover({ skill: "security-scan" })).toEqual(found);
  await expect(client.discover("nobody")).rejects.toMatchObject({ code: "unknown_delegate" });
  await expect(client.discover({ skill: "juggle" })).rejects.toMatchObject({ code: "unknown_skill" });
});

test.each(["exchange", "delegation"])("delegates just the scope that the skill needs, by %s", async (grant) => {
  const { target, scope, runs } = job();
  expect(await client.delegate("security-scan", { target }, { grant })).toEqual({ by: "specialist", target });
  expect(runs[0].task.scope).toEqual([scope]);
});

test("refusals have stable codes", async () => {
  await expect(client.handoff("specialist", { scope: "deploy:prod" })).rejects.toMatchObject({
    code: "scope_too_wide",
  });
  await expect(client.handoff("specialist", { scope: [] })).rejects.toMatchObject({ code: "invalid_scope" });
  const stranger = createClient({ ...hub.as("user"), secret: "not-the-secret" });
  await expect(stranger.discover("specialist")).rejects.toMatchObject({ status: 401 });
  const { target } = job({ specialist: () => Promise.reject(new Error("no such change")) });
  await expect(client.delegate("security-scan", { target })).rejects.toMatchObject({ code: "task_failed" });
});

test("a mistake in signing in is named, with what to do about it", async () => {
  const foreign = await serve((_, response) => response.writeHead(401).end('{"error": {"code": 401}}'));
  const mistakes = [
    [{ hub: `http://127.0.0.1:${await freePort()}` }, "unreachable", "check that the hub is running"],
    [{ hub: hub.url.replace("http:", "https:") }, "unreachable", "does not speak TLS"],
    [{ hub: `${hub.url}/console` }, "not_a_hub", "use the url in the hub's config"],
    [{ hub: foreign }, "not_a_hub", "use the url in the hub's config"],
    [{ secret: "not-the-secret" }, "invalid_client", "check the id user and its credentials"],
  ];
  for (const [mistake, code, words] of mistakes) {
    const found = createClient({ ...hub.as("user"), ...mistake }).discover("specialist");
    await expect(found).rejects.toMatchObject({ code, message: expect.stringContaining(words) });
  }
});

test("a stream that is cut goes on where it stopped, though the task ends meanwhile", async () => {
  const connections = [];
  let release;
  const { target, runs } = job({
    async specialist(task) {
      const released = new Promise((resolve) => {
        release = resolve;
      });
      task.progress("one");
      await released;
      task.progress("two");
      return "done";
    },
  });
  const handoff = await client.handoff(await proxied((_, response) => void connections.push(response)));
  const seen = [];
  for await (const { task, statusUpdate: update, artifactUpdate } of handoff.stream({ input: { target } })) {
    const said = update?.status.message ?? artifactUpdate?.artifact;
    seen.push(said?.parts[0].text ?? (task ?? update).status.state.slice("TASK_STATE_".length));
    if (seen.at(-1) !== "one") continue;
    connections[0].destroy();
    release();
  }
  expect(seen).toEqual(["SUBMITTED", "WORKING", "one", "two", "done", "COMPLETED"]);
  expect([connections.length, runs.length]).toEqual([2, 1]);
  expect((await handoff.get()).artifacts).toHaveLength(1);
});

test("aborting cancels the task and ends its delegation", async () => {
  const [{ target, runs }, abort] = [job({ specialist: stopped }), new AbortController()];
  const outcome = client.delegate("security-scan", { target }, { signal: abort.signal });
  await expect.poll(() => runs).toHaveLength(1);
  abort.abort(new Error("enough"));
  await expect(outcome).rejects.toThrow("enough");
  await expect.poll(() => runs[0].task.signal.aborted).toBe(true);
  expect((await hub.entries(runs[0].task.room)).map(({ type }) => type)).toContain("delegation.ended");
});

test("an agent that leaves a cancel unanswered loses its authority all the same", async () => {
  const { target } = job({ specialist: stopped });
  const handoff = await client.handoff(await proxied(({ url }) => url.endsWith(":cancel")));
  for await (const _ of handoff.stream({ input: { target } })) break;
  await expect(handoff.cancel()).rejects.toMatchObject({ code: "unreachable" });
  expect(await world.statusOf(handoff.id)).toBe("closed");
});
