import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, test } from "vitest";
import { serve, stopped, testAgents } from "../support/agents.ts";

const world = await testAgents();
const { hub, job } = world;
const scan = (target, options = {}, at = world) => at.client().delegate("security-scan", { target }, options);
const toSpecialist = (task, target) => task.delegate("security-scan", { target });

test("a skill sees the chain and the user's intent, and its progress and access are in the room", async () => {
  const { target, scope, runs } = job({
    orchestrator: toSpecialist,
    specialist(task) {
      task.progress("reading the change");
      return task.resource("repos").get(`pulls/${target}`);
    },
  });
  const chain = ["user", "orchestrator", "specialist"];
  const options = { intent: "Review it, s'il vous plaît", scope: ["security-scan:*"] };
  expect(await world.client().delegate("review", { target }, options)).toMatchObject({ chain, kind: "held" });
  const { task } = runs[1];
  expect(task).toMatchObject({ chain, scope: [scope], intent: options.intent });
  await expect
    .poll(() => hub.entries(task.room))
    .toEqual(
      expect.arrayContaining([
        expect.objectContaining({
          type: "task.progress",
          source: "reported",
          chain,
          content: { text: "reading the change" },
        }),
        expect.objectContaining({ type: "resource.accessed", chain }),
      ]),
    );
});

test.each(["cancel", "revoke"])("a %s of A -> B -> C stops all three", async (how) => {
  const { target, runs } = job({
    orchestrator: toSpecialist,
    specialist: (task) => task.delegate("assist", { target }, { signal: new AbortController().signal }),
    intern: stopped,
  });
  const handoff = await world.client().handoff("orchestrator");
  const outcome = handoff.send({ input: { target } });
  await expect.poll(() => runs).toHaveLength(3);
  await (how === "cancel" ? handoff.cancel() : world.revoke(handoff.id));
  expect((await outcome).task.status.state).toBe("TASK_STATE_CANCELED");
  await expect.poll(() => runs.map(({ task }) => task.signal.aborted)).toEqual([true, true, true]);
  const ends = async () => (await hub.entries(handoff.room)).filter(({ type }) => type === "task.ended");
  await expect.poll(async () => (await ends()).map(({ data }) => data.state)).toEqual(Array(3).fill("canceled"));
});

test("a result that the hub will not store still closes the delegation", async () => {
  const deep = JSON.parse(`${'{"a":'.repeat(200)}1${"}".repeat(200)}`);
  const { target } = job({ specialist: () => deep });
  const handoff = await world.client().handoff("specialist");
  await handoff.invoke("security-scan", { target }).catch(() => {});
  expect(await world.statusOf(handoff.id)).toBe("closed");
});

describe("task.resource", () => {
  test("sends its token nowhere but below the resource's URL", async () => {
    const strays = [];
    const elsewhere = await serve((request, response) => response.end(String(strays.push(request.url))));
    const { repos } = world.urls;
    const paths = [
      ...[
        `${elsewhere}/api/x`,
        `${repos}/apix`,
        `${repos}/api/../x`,
        `${repos}@${new URL(elsewhere).host}/api/x`,
        "http:",
      ],
      ...["../x", "a/../../x", "%2e%2e/x", "..\\x", "..%2fx", "a%2F%2e.%2F..%5Cx", "..;/x", ".\t./x"],
    ];
    const { target } = job({
      async specialist(task) {
        const resource = task.resource("repos");
        const codes = await Promise.all(paths.map((path) => resource.fetch(path).catch(({ code }) => code)));
        const redirected = await resource.fetch(`${repos}/api/pulls/${target}?redirect=${elsewhere}`);
        return { codes, status: redirected.status };
      },
    });
    world.requests.length = 0;
    expect(await scan(target)).toEqual({ codes: paths.map(() => "invalid_request"), status: 302 });
    expect(world.requests).toHaveLength(1);
    expect(strays).toEqual([]);
  });

  test("names a refusal, and an answer that is not JSON", async () => {
    const reading = (path) => job({ specialist: (task, target) => task.resource("repos").get(path(target)) }).target;
    await expect(scan(reading(() => "pulls/pr-9"))).rejects.toThrow("HTTP 403: the token lacks the scope");
    await expect(scan(reading((target) => `pulls/${target}?html`))).rejects.toThrow("repos is not valid JSON");
  });

  test("shows the handoff token when asked to", async () => {
    const { target } = job({
      specialist: (task) => task.resource("repos", { token: "handoff" }).get(`pulls/${target}`),
    });
    expect(await scan(target, { grant: "delegation" })).toMatchObject({ kind: "handoff" });
  });

  test("sends nothing once the task is over, whatever signal it is given", async () => {
    const { target, runs } = job({ specialist: (task) => task.resource("repos").get(`pulls/${target}`) });
    await scan(target);
    world.requests.length = 0;
    const late = runs[0].task.resource("repos").fetch(`pulls/${target}`, { signal: new AbortController().signal });
    await expect(late).rejects.toThrow("the task is over");
    expect(world.requests).toEqual([]);
  });
});

test("a task outlasts several token lifetimes, and after a refused renewal no token is given out", async () => {
  const brief = await testAgents({ tokens: { ttl: "2s" } });
  const { target } = brief.job({
    async specialist(task) {
      for (const until = Date.now() + 4_500; Date.now() < until; await sleep(250))
        await task.resource("repos").get(`pulls/${target}`);
      return task.delegate("assist", { target });
    },
  });
  const idle = await brief.client().handoff("specialist");
  await brief.revoke(idle.id);
  expect(await scan(target, {}, brief)).toEqual({ by: "intern", target });
  expect(new Set(brief.requests.map(({ authorization }) => authorization)).size).toBeGreaterThan(2);
  for (const _ of [1, 2]) await expect(idle.token()).rejects.toMatchObject({ code: "parent_ended" });
});

test("an agent that shuts down fails its tasks and closes their delegations", async () => {
  const { target, runs } = job({ intern: stopped });
  const handoff = await world.client().handoff("intern");
  const outcome = handoff.send({ input: { target } });
  await expect.poll(() => runs).toHaveLength(1);
  await world.agents.intern.close();
  expect((await outcome).task.status).toMatchObject({ state: "TASK_STATE_FAILED" });
  expect(await world.statusOf(handoff.id)).toBe("closed");
});
