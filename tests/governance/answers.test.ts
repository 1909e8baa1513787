import { defineAgent } from "legate/agent";
import { createClient } from "legate/client";
import { describe, expect, test, vi } from "vitest";
import { z } from "zod";
import { testAgents } from "../support/agents.ts";
import { CAST, closeAfter } from "../support/hub.ts";
import { freePort } from "../support/ports.ts";

const world = await testAgents();
const { hub } = world;
const url = `http://127.0.0.1:${await freePort()}`;
const agents = CAST.agents.map((agent) => ({ ...agent, url: world.urls[agent.id] }));
await hub.restart({ agents: [...agents, { id: "payer", url, scope: ["notes:*"] }] });

const Bank = z.object({ iban: z.string(), bic: z.string() }).meta({ id: "PayerBank" });
const many = Object.fromEntries([..."abcdefghijkl"].map((key) => [`${key}.x`, z.int()]));
const INPUTS = {
  pay: z.object({ target: z.string(), amount: z.number(), reference: z.string().min(3), note: z.string().optional() }),
  nested: z.object({ payment: z.object({ amount: z.number(), bank: Bank }) }),
  strict: z.strictObject({ target: z.string(), dryRun: z.boolean().optional() }),
  either: z
    .object({ amount: z.number(), iban: z.string().optional(), card: z.string().optional() })
    .refine(({ iban, card }) => iban || card, "give iban or card"),
  range: z.object({ from: z.int(), to: z.int() }).refine(({ from, to }) => from < to),
  many: z.object(many),
};
const skill = (input) => ({ description: "Pays", scope: "notes:pay", input, run: (given) => given });
const skills = Object.fromEntries(Object.entries(INPUTS).map(([id, input]) => [id, skill(input)]));
closeAfter(await defineAgent({ name: "Payer", skills }).listen(hub.as("payer")));
const client = createClient(hub.as("user"));
await vi.waitFor(() => client.discover({ skill: "pay" }), 30_000);

const token = await hub.login("user");
const questionsIn = async (room) => (await hub.api(token, "GET", `questions?room=${room}`)).body.items.reverse();
const answer = (id, given) => hub.api(token, "POST", `questions/${id}/answer`, { answer: given });
const open = (room, text = "") =>
  vi.waitUntil(
    async () => (await questionsIn(room)).findLast((one) => one.status === "open" && one.text.includes(text)),
    20_000,
  );

describe.each(["direct", "gateway"])("%s", (via) => {
  /** Sends a request, gives each answer in the room in turn, and tells what ran and what is on record. */
  async function mended(id, input, answers) {
    const handoff = await client.handoff("payer", { via, scope: "notes:pay" });
    await handoff.send({ input, metadata: { "legate/skill": id } });
    for (const given of answers) expect((await answer((await open(handoff.room)).id, given)).status).toBe(200);
    await expect.poll(async () => (await handoff.wait()).task.status.state).toBe("TASK_STATE_COMPLETED");
    const ran = (await handoff.wait()).task.artifacts[0].parts[0].data;
    return { ran, questions: await questionsIn(handoff.room) };
  }

  test("only what is at fault is asked for, and an answer that changes the rest is rejected on record", async () => {
    const answers = [{ amount: 50, reference: "r-1" }, { amout: 50, reference: "r-1" }, { reference: "r" }, "r-2"];
    const { ran, questions } = await mended("pay", { target: "t", amount: 5000, note: 7 }, [
      ...answers,
      { amount: 5000, reference: "r-3" },
    ]);
    expect(ran).toEqual({ target: "t", amount: 5000, reference: "r-3" });
    expect(Object.keys(questions[0].schema.properties)).toEqual(["reference", "note"]);
    expect(questions[0].text).toContain("keep the values that were sent: target, amount.");
    expect(questions.map(({ status, rejection }) => [status, rejection?.reason])).toEqual([
      ["rejected", expect.stringContaining("cannot change amount")],
      ["rejected", expect.stringContaining("does not take amout")],
      ["rejected", expect.stringContaining("input.reference")],
      ["rejected", expect.stringContaining("must be an object")],
      ["answered", undefined],
    ]);
    expect(questions.slice(1).map(({ repeats }) => repeats)).toEqual(questions.slice(0, -1).map(({ id }) => id));
    expect(questions[0]).toMatchObject({ answer: answers[0], rejection: { askedAgain: questions[1].id } });
  });

  test("a fault within an object leaves its other fields as they were sent", async () => {
    const bank = { bic: "b" };
    const { ran, questions } = await mended("nested", { payment: { amount: 5000, bank: { iban: "i" } } }, [
      { payment: { amount: 50, bank } },
      { payment: { bank } },
    ]);
    expect(ran).toEqual({ payment: { amount: 5000, bank: { iban: "i", bic: "b" } } });
    const only = (key, schema) => ({ type: "object", properties: { [key]: schema }, required: [key] });
    expect(questions[0].schema).toEqual(only("payment", only("bank", only("bic", { type: "string" }))));
    expect(questions[0].rejection.reason).toContain("cannot change payment.amount");
  });

  test("an object that is missing is asked for with its definition", async () => {
    const bank = { iban: "i", bic: "b" };
    const { ran, questions } = await mended("nested", { payment: { amount: 1 } }, [{ payment: { bank } }]);
    expect(ran).toEqual({ payment: { amount: 1, bank } });
    expect(questions[0].schema.$defs.PayerBank.required).toEqual(["iban", "bic"]);
  });

  test("a forbidden field is left out, and no other with it", async () => {
    const { ran, questions } = await mended("strict", { target: "t", dryRun: true, stray: 1 }, [
      { target: "other" },
      { target: "t" },
    ]);
    expect(questions[0].rejection.reason).toContain("cannot change target");
    expect(ran).toEqual({ target: "t", dryRun: true });
    expect(questions[0].text).toContain("will be left out: stray.");
  });

  test("a fault of the whole request asks for the fields that it lacks", async () => {
    const { ran, questions } = await mended("either", { amount: 5 }, [{ card: "c" }]);
    expect([ran, Object.keys(questions[0].schema.properties)]).toEqual([{ amount: 5, card: "c" }, ["iban", "card"]]);
  });

  test("a fault that no answer could mend rejects the task", async () => {
    const handoff = await client.handoff("payer", { via, scope: "notes:pay" });
    await handoff.send({ input: { from: 5, to: 1 }, metadata: { "legate/skill": "range" } });
    const { state, message } = (await handoff.wait()).task.status;
    expect([state, message.parts[0].text]).toEqual([
      "TASK_STATE_REJECTED",
      expect.stringContaining("start a new task"),
    ]);
  });

  test("every field at fault can be mended, whatever their number and names", async () => {
    const all = (value) => Object.fromEntries(Object.keys(many).map((key) => [key, value]));
    expect((await mended("many", all("x"), [all(1)])).ran).toEqual(all(1));
  });

  test("a rejection goes to the right one of two questions, and to its copy above", async () => {
    const schema = z.int();
    const { target, scope } = world.job({
      orchestrator: (task) => task.delegate("security-scan", { target }, { via }),
      specialist: (task) => Promise.all([task.ask("First?", { schema }), task.ask("Second?", { schema })]),
    });
    const handoff = await client.handoff("orchestrator", { via, scope });
    await handoff.send({ input: { target } });
    const copies = async () => (await questionsIn(handoff.room)).filter(({ chain }) => chain.length === 2);
    for (const [place, given] of ["one", 2, 1].entries())
      await answer((await vi.waitUntil(async () => (await copies())[place], 20_000)).id, given);
    await expect.poll(async () => (await handoff.wait()).task.artifacts?.[0].parts[0].data).toEqual([1, 2]);
    const all = await questionsIn(handoff.room);
    for (const length of [2, 3])
      expect(all.filter(({ chain }) => chain.length === length).map(({ status, answer }) => [status, answer])).toEqual([
        ["rejected", "one"],
        ["answered", 2],
        ["answered", 1],
      ]);
  });

  test("a person's late answer is put on record once, and a repeat of their answer is not", async () => {
    const { target, scope } = world.job({ intern: (task) => task.ask("Which?") });
    const handoff = await client.handoff("intern", { via, scope });
    await handoff.send({ input: { target } });
    const { id } = await open(handoff.room);
    await answer(id, "main");
    const details = [];
    for (const given of ["main", "next", "third"]) details.push((await answer(id, given)).body.detail);
    expect(details.map((detail) => detail.includes("it is on record"))).toEqual([false, true, false]);
    expect(await questionsIn(handoff.room)).toMatchObject([
      { answer: "main", lateAnswers: [{ by: "user", answer: "next" }] },
    ]);
  });
});

test("an agent cannot reject the answer to another task's question in its room", async () => {
  const { target, scope } = world.job({ intern: (task) => task.ask("Which?") });
  const handoff = await client.handoff("intern", { scope });
  await handoff.send({ input: { target } });
  const { id } = await open(handoff.room);
  await answer(id, "main");
  const other = (await hub.delegate(token, "specialist", { room: handoff.room })).body;
  const held = (await hub.exchange(other.access_token, { client: "specialist" })).body.access_token;
  const asked = { text: "Again?", rejected: { question: id, reason: "No" } };
  expect((await hub.api(held, "POST", `delegations/${other.delegation_id}/questions`, asked)).status).toBe(201);
  expect(await questionsIn(handoff.room)).toMatchObject([{ status: "answered", rejection: null }, { repeats: null }]);
});
