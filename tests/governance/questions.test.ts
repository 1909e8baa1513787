import { beforeAll, describe, expect, onTestFinished, test, vi } from "vitest";
import { z } from "zod";
import * as reading from "../../src/hub/domain/delegation/delegations.ts";
import * as accepting from "../../src/hub/domain/tasks/accept.ts";
import { hubOver } from "../gateway/caller.ts";
import { stopped, testAgents } from "../support/agents.ts";
import { onEachDatabase } from "../support/databases.ts";
import { mockAgent, state } from "../support/mock-agent.ts";
import { stockAgent } from "../support/stock-agents.ts";

const CHAIN = ["user", "orchestrator", "specialist", "intern"];
const never = () => new Promise(() => {});

/** Calls the API as any principal, and finds a room's questions. */
function desk(hub) {
  const api = async (id, ...call) => hub.api(await hub.login(id), ...call);
  const listed = async (room, more = "") => (await api("lead", "GET", `questions?room=${room}${more}`)).body.items;
  return {
    api,
    listed,
    answer: (id, question, answer) => api(id, "POST", `questions/${question.id}/answer`, { answer }),
    /** The open questions, newest first, once there are that many. */
    async open(room, count = 1) {
      let found;
      await expect.poll(async () => (found = room() && (await listed(room(), "&status=open")))).toHaveLength(count);
      return found;
    },
  };
}

onEachDatabase("questions", (engine) => {
  let world, api, listed, answer, open;
  beforeAll(async () => {
    world = await testAgents({ engine });
    ({ api, listed, answer, open } = desk(world.hub));
  });

  test.each(["other", "intern"])("a direct call cannot ask %s, who is not a person in the room", async (to) => {
    const { target } = world.job({ intern: (task) => task.ask("May I?", { to }) });
    await expect(world.client().delegate("assist", { target })).rejects.toThrow("is not a person in the room");
  });

  test("a gateway task's delegate cannot ask, withdraw or report as a direct one does", async () => {
    const { target, runs } = world.job({ intern: (task) => task.ask("Which branch?") });
    const result = world.client().delegate("assist", { target }, { via: "gateway", onQuestion: never });
    const [question] = await open(() => runs[0]?.task.room);
    for (const [path, body] of [
      [`delegations/${question.delegation}/questions`, { text: "May I?" }],
      [`delegations/${question.delegation}/reports`, { event: "progress", task: "any", text: "Halfway" }],
      [`questions/${question.id}/withdraw`],
      [`questions/${question.id}/received`, { answer: "dev" }],
    ]) {
      const refusal = await api("intern", "POST", path, body);
      expect([refusal.status, JSON.stringify(refusal.body)]).toEqual([409, expect.stringContaining("not_direct")]);
    }
    await answer("user", question, "main");
    expect(await result).toBe("main");
  });

  test("an agent cannot report its delegator's answer to a question that is for someone else", async () => {
    const { id: room } = (await api("user", "POST", "rooms", {})).body;
    await api("user", "POST", `rooms/${room}/participants`, { id: "other" });
    const { target } = world.job({ intern: (task) => task.ask("May I?", { to: "other" }) });
    const result = world.client().delegate("assist", { target }, { via: "direct", room, onQuestion: never });
    const [question] = await open(() => room);
    expect((await api("intern", "POST", `questions/${question.id}/received`, { answer: "yes" })).body).toMatchObject({
      status: 403,
      rule: "not_asked",
      detail: "this question is for other",
    });
    expect(await listed(room)).toMatchObject([{ status: "open" }]);
    await answer("other", question, "no");
    expect(await result).toBe("no");
  });

  test("an answer that is overtaken inside the hub is not taken for the next question's", async () => {
    const { target } = world.job({ intern: async (task) => [await task.ask("Which?"), await task.ask("Delete it?")] });
    const handoff = await world.client().handoff("intern", { via: "gateway" });
    await handoff.send({ input: { target } });
    const [first] = await open(() => handoff.room);

    // The answer is held after its question was read as open, and before its task is read.
    let release;
    const { readUnder } = reading;
    const hold = vi.spyOn(reading, "readUnder").mockImplementationOnce(async (...given) => {
      await new Promise((resolve) => (release = resolve));
      return readUnder(...given);
    });
    onTestFinished(() => hold.mockRestore());
    const overtaken = answer("user", first, "yes");
    await expect.poll(() => release).toBeDefined();
    await handoff.send({ text: "main" });
    const accept = vi.spyOn(accepting, "accept");
    onTestFinished(() => accept.mockRestore());
    release();

    expect((await overtaken).body).toMatchObject({ status: 409, rule: "already_settled" });
    await expect(accept.mock.results[0].value).rejects.toThrow("the question is no longer open");
    expect(await listed(handoff.room, "&status=open")).toMatchObject([{ text: "Delete it?" }]);
    expect((await handoff.send({ text: "no" })).task.artifacts[0].parts[0].data).toEqual(["main", "no"]);
  });

  describe.each(["direct", "gateway"])("%s", (via) => {
    function start(skill, behaviours, options = {}) {
      const { target, runs } = world.job(behaviours);
      const result = world.client().delegate(skill, { target }, { via, ...options });
      result.catch(() => {});
      return { result, runs, room: () => runs[0]?.task.room };
    }
    const alone = (intern, options?) => start("assist", { intern }, options);
    const threeHops = (intern, options?, middle = {}) =>
      start(
        "review",
        {
          orchestrator: (task, target) => task.delegate("security-scan", { target }, { via }),
          specialist: (task, target) => task.delegate("assist", { target }, { via, ...middle }),
          intern,
        },
        options,
      );
    const which = (task) => task.ask("Which branch?");
    const leave = { onQuestion: never };

    test("text and structured answers resume the same task, and a misfit is asked for again", async () => {
      const [asked, answers] = [[], ["main", { depth: "deep" }, { depth: 3 }]];
      const { result, runs, room } = alone(
        async (task) => [await which(task), await task.ask("How?", { schema: z.object({ depth: z.number() }) })],
        { onQuestion: (question) => answers[asked.push(question) - 1] },
      );
      expect(await result).toEqual(["main", { depth: 3 }]);
      expect(runs).toHaveLength(1);
      expect(asked[1]).toMatchObject({ text: "How?", schema: { required: ["depth"] } });
      expect(asked[2].text).toContain("answer.depth");
      expect((await listed(room())).reverse()).toMatchObject(
        answers.map((answer, nth) => ({ status: nth === 1 ? "rejected" : "answered", answeredBy: "user", answer })),
      );
    });

    test("three hops: the client answers", async () => {
      const { result, room } = threeHops(which, { onQuestion: ({ text }) => `${text} main` });
      expect(await result).toBe("Which branch? main");
      expect((await listed(room())).map(({ answeredBy }) => answeredBy)).toEqual(CHAIN.slice(0, 3));
    });

    test("three hops: a delegator answers, and nobody above is asked", async () => {
      const { result, room } = threeHops(which, {}, { onQuestion: () => "dev" });
      expect(await result).toBe("dev");
      expect(await listed(room())).toMatchObject([{ chain: CHAIN, answeredBy: "specialist" }]);
    });

    test.each([0, 1, 2])("three hops: it shows with its chain, all wait, and copy %i is answered", async (copy) => {
      let prompt;
      const onQuestion = ({ signal }) => {
        prompt = signal;
        return never();
      };
      const { result, room } = threeHops(which, { onQuestion });
      const questions = await open(room, 3);
      await expect.poll(() => prompt).toBeDefined();
      expect(questions[2]).toMatchObject({ chain: CHAIN, to: "specialist", text: "Which branch?" });
      expect((await api("user", "GET", `rooms/${room()}`)).body.state).toBe("waiting");
      await api("user", "POST", `rooms/${room()}/messages`, { text: "main" });
      expect((await world.hub.entries(room())).filter(({ type }) => type === "task.ended")).toEqual([]);
      expect((await answer("user", questions[copy], "main")).body).toMatchObject({ answeredBy: "user" });
      expect(await result).toBe("main");
      expect(prompt.aborted).toBe(true);
      expect((await listed(room())).map(({ status }) => status)).toEqual(
        [0, 1, 2].map((index) => (index < copy ? "withdrawn" : "answered")),
      );
    });

    test.each(["client", "room"])("three hops, across a restart of the hub: the %s answers", async (who) => {
      let reply;
      const { result, room } = threeHops(which, { onQuestion: () => new Promise((resolve) => (reply = resolve)) });
      const questions = await open(room, 3);
      await expect.poll(() => reply).toBeDefined();
      await world.hub.close();
      if (who === "client") reply("main");
      await world.hub.restart();
      if (who === "room") expect((await answer("user", questions[2], "main")).status).toBe(200);
      expect(await result).toBe("main");
    });

    test("a question that is asked while the hub is away is put when it is back", async () => {
      let hubIsAway;
      const intern = (task) => new Promise((resolve) => (hubIsAway = resolve)).then(() => which(task));
      const { result } = alone(intern, { onQuestion: () => "main" });
      await expect.poll(() => hubIsAway).toBeDefined();
      await world.hub.close();
      hubIsAway();
      await world.hub.restart();
      expect(await result).toBe("main");
    });

    test("a question for a person is theirs alone", async () => {
      const { id } = (await api("user", "POST", "rooms", {})).body;
      await api("user", "POST", `rooms/${id}/participants`, { id: "other" });
      const { result, room } = threeHops((task) => task.ask("May I?", { to: "other" }), {
        room: id,
        onQuestion: () => "not mine",
      });
      const [question] = await open(room);
      for (const id of ["user", "specialist", "lead"])
        expect((await answer(id, question, "yes")).body).toMatchObject({ status: 403, rule: "not_asked" });
      expect((await api("other", "POST", `questions/${question.id}/pass`)).body.rule).toBe("nobody_above");
      await answer("other", question, { may: true });
      expect(await result).toBe('{"may":true}');
    });

    test("a question that names the caller reaches its handler", async () => {
      const { result } = alone((task) => task.ask("May I?", { to: "user" }), { onQuestion: () => "yes" });
      expect(await result).toBe("yes");
    });

    test("passing a question up takes it from the one who passed it", async () => {
      const { result, room } = threeHops(which, {}, { onQuestion: () => undefined });
      const [question] = await open(room);
      const pass = async (id) => (await api(id, "POST", `questions/${question.id}/pass`)).body;
      expect(await pass("orchestrator")).toMatchObject({ rule: "not_asked" });
      expect(await pass("specialist")).toMatchObject({ to: "orchestrator" });
      for (const id of ["specialist", "intern"]) expect((await answer(id, question, "x")).body.rule).toBe("not_asked");
      expect(await pass("orchestrator")).toMatchObject({ to: "user" });
      expect(await pass("user")).toMatchObject({ rule: "nobody_above" });
      await answer("user", question, "main");
      expect(await result).toBe("main");
    });

    test("of answers at once one counts, and the others are told why not", async () => {
      let reply;
      const { result, room } = alone(which, { onQuestion: () => new Promise((resolve) => (reply = resolve)) });
      const [question] = await open(room);
      await expect.poll(() => reply).toBeDefined();
      expect((await answer("other", question, "x")).status).toBe(404);
      expect((await answer("user", question, null)).status).toBe(400);
      const token = await world.hub.login("user");
      const posting = ["a", "b", "c"].map((answer) =>
        world.hub.api(token, "POST", `questions/${question.id}/answer`, { answer }),
      );
      reply("d");
      const [replies, taken] = [await Promise.all(posting), await result];
      expect(replies.map(({ body }) => body.rule ?? body.answer)).toEqual(
        ["a", "b", "c"].map((given) => (given === taken ? given : "already_settled")),
      );
      expect(await listed(room())).toMatchObject([{ answer: taken }]);
      expect((await answer("user", question, "e")).body.detail).toBe("the question is already answered");
    });

    test("a late answer is not taken for the next question's", async () => {
      const { target } = world.job({ intern: async (task) => [await which(task), await task.ask("Delete it?")] });
      const handoff = await world.client().handoff("intern", { via });
      const first = (await handoff.send({ input: { target } })).task.status.message;
      await answer("user", (await open(() => handoff.room))[0], "main");
      const second = (await handoff.wait()).task.status.message;
      const reply = (text, { messageId }) => handoff.send({ text, metadata: { "legate/answers": messageId } });
      await expect(reply("yes", first)).rejects.toMatchObject({ code: "already_settled" });
      expect((await reply("no", second)).task.artifacts[0].parts[0].data).toEqual(["main", "no"]);
    });

    test("it is withdrawn when its task ends", async () => {
      const abort = new AbortController();
      const { result, room, runs } = threeHops(which, { ...leave, signal: abort.signal });
      const questions = await open(room, 3);
      abort.abort(new Error("enough"));
      await expect(result).rejects.toThrow("enough");
      await Promise.all(runs.map(({ task }) => stopped(task)));
      for (const question of questions)
        expect((await answer("user", question, "x")).body.detail).toMatch(/^the question is already withdrawn/);
    });

    test("with no handler the call fails, and leaves nothing open", async () => {
      const { result, room } = alone(which);
      await expect(result).rejects.toMatchObject({ code: "task_input_required" });
      expect(await listed(room())).toMatchObject([{ status: "withdrawn" }]);
    });

    test.each(["client", "room"])("parallel children each get their own answer from the %s", async (who) => {
      const names = ["a", "b", "c"];
      const children = names.map((name) => world.job({ intern: (task) => task.ask(name) }).target);
      const specialist = (task) => Promise.all(children.map((target) => task.delegate("assist", { target }, { via })));
      const { result, room } = start(
        "security-scan",
        { specialist },
        { scope: "security-scan:*", onQuestion: ({ text }) => (who === "client" ? text.toUpperCase() : undefined) },
      );
      const asked = who === "room" ? (await open(room, 4)).filter(({ to }) => to === "specialist") : [];
      for (const question of asked) await answer("user", question, question.text.toUpperCase());
      expect(await result).toEqual(["A", "B", "C"]);
    });
  });
});

describe("an agent that knows nothing of Legate", () => {
  let hub, mock, api, answer, open;
  beforeAll(async () => {
    mock = await mockAgent();
    hub = await hubOver({ stock: await stockAgent(), mock });
    ({ api, answer, open } = desk(hub));
  });

  test("its input-required is a question, which the room answers across a restart", async () => {
    const message = { messageId: "1", role: "ROLE_USER", parts: [{ text: "ask" }] };
    const { task } = (await hub.to("stock").send(message)).result;
    await hub.restart();
    const [question] = await open(() => task.metadata["legate/room"]);
    expect(question).toMatchObject({ text: "which one?", to: "user", chain: ["user", "stock"] });
    expect((await answer("user", question, "that one")).status).toBe(200);
    await hub.to("stock").until(task.id, "completed");
  });

  test("its question for someone who is not there waits until they are added", async () => {
    const message = { messageId: "q", role: "ROLE_AGENT", parts: [{ text: "?" }], metadata: { "legate/to": "other" } };
    const job = mock.job((task, { taskId }) => {
      if (taskId) return task.status("completed");
      const { id, contextId } = task.snapshot;
      task.emit({ statusUpdate: { taskId: id, contextId, status: { state: state("input-required"), message } } });
    });
    const { task } = (await hub.to("mock").send(job.message())).result;
    const room = task.metadata["legate/room"];
    const [question] = await open(() => room);
    expect((await hub.to("mock").send(job.message({ taskId: task.id }))).error.message).toContain("is for other");
    await api("user", "POST", `rooms/${room}/participants`, { id: "other" });
    expect((await answer("other", question, "yes")).status).toBe(200);
    await expect.poll(() => job.callsOf("Send")[1]?.params.message.parts).toEqual([{ text: "yes" }]);
  });

  test("a held token neither answers nor passes a question of another tree", async () => {
    const room = (await api("user", "POST", "rooms", {})).body.id;
    const [mine, theirs] = [mock.job(), mock.job()];
    const held = [];
    for (const job of [mine, theirs]) {
      await hub.to("mock").start(job.message({ metadata: { "legate/room": room } }));
      held.push(job.calls[0].headers.authorization.slice("Bearer ".length));
    }
    await hub.api(held[1], "POST", `rooms/${room}/messages`, { text: "ask", mentions: ["stock"] });
    const [{ id }] = await open(() => room);
    expect((await hub.api(held[0], "POST", `questions/${id}/answer`, { answer: "x" })).status).toBe(403);
    expect((await hub.api(held[0], "POST", `questions/${id}/pass`)).status).toBe(403);
    expect((await hub.api(held[1], "POST", `questions/${id}/pass`)).body.to).toBe("user");
  });
});
