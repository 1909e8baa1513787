import { randomUUID } from "node:crypto";
import express from "express";
import { defineAgent } from "legate/agent";
import { beforeAll, describe, expect, test } from "vitest";
import { z } from "zod";
import { inChromium, launchChromium } from "../support/browser.ts";
import { legate, signedIn } from "../support/cli.ts";
import { fitsItsWidth, openConsole, PHONE, seriousFindings } from "../support/console.ts";
import { CAST, closeAfter, testHub } from "../support/hub.ts";
import { onAgent, policyFolder } from "../support/policies.ts";
import { freePort } from "../support/ports.ts";
import { stockAgent } from "../support/stock-agents.ts";

const EXTENSION = "https://extensions.example/terms/v1";
const names = new Map();

/** What an agent that remembers a name by its context says. */
function recall(context, text) {
  const [, name] = /my name is (\w+)/.exec(text) ?? [];
  if (name) names.set(context, name);
  return name ? "Noted" : `You are ${names.get(context) ?? "a stranger"}`;
}

let hub;
let bot;
let slow = Promise.resolve();
const api = async (id, ...call) => hub.api(await hub.login(id), ...call);
const entries = async (room, type) => (await api("lead", "GET", `rooms/${room}/entries?type=${type}`)).body.items;
const say = (room, text, fields = {}, id = "user") => api(id, "POST", `rooms/${room}/messages`, { text, ...fields });

async function newRoom(...people) {
  const room = (await api("user", "POST", "rooms", { title: randomUUID() })).body.id;
  for (const id of people) await api("user", "POST", `rooms/${room}/participants`, { id });
  return room;
}

/** Waits for `count` tasks to have ended in the room, and gives all that the last one said. */
async function result(room, count) {
  await expect.poll(() => entries(room, "task.ended"), { timeout: 20_000 }).toHaveLength(count);
  return JSON.stringify((await entries(room, "task.ended")).at(-1).content);
}

async function openQuestion(room) {
  const open = async () => (await api("user", "GET", `questions?status=open&room=${room}`)).body.items;
  await expect.poll(open, { timeout: 20_000 }).toHaveLength(1);
  return (await open())[0].id;
}

beforeAll(async () => {
  bot = await stockAgent({
    card: { name: "Front Desk", capabilities: { streaming: true, extensions: [{ uri: EXTENSION, required: true }] } },
    onMessage: () => slow,
    reply: (context, text) => (text.includes("name") ? recall(context, text) : undefined),
  });
  const plain = closeAfter(await stockAgent({ reply: recall }));
  closeAfter(bot);
  const urls = {};
  for (const id of ["memo", "multi", "routed"]) urls[id] = `http://127.0.0.1:${await freePort()}`;
  function refuseSome({ body }, response, next) {
    const said = JSON.stringify(body?.params?.message ?? "");
    const error = { code: -32602, message: "there is no purple one" };
    if (said.includes("purple")) response.json({ jsonrpc: "2.0", id: body.id, error });
    else if (said.includes("secret")) response.sendStatus(401);
    else next();
  }
  const asker = closeAfter(await stockAgent({ middleware: [express.json(), refuseSome] }));
  hub = await testHub({
    policies: policyFolder(onAgent("gated", '@id("gated") @approval("security")')),
    users: [...CAST.users, { id: "g.34d7", name: "Grace Hopper", scope: ["notes:*"] }],
    agents: [
      { id: "bot", url: bot.url, scope: ["notes:*"] },
      { id: "plain", url: plain.url, scope: ["notes:*"] },
      { id: "gated", url: plain.url, scope: ["notes:*"] },
      { id: "asker", url: asker.url, scope: ["notes:*"] },
      { id: "payer", url: plain.url, scope: ["payments:*"] },
      ...Object.entries(urls).map(([id, url]) => ({ id, url, scope: ["notes:*"], ownScope: ["notes:*"] })),
    ],
  });
  const skill = (run, input?) => ({ description: "A skill", scope: "notes:read", input, run });
  const chat = skill(async ({ text }, task) =>
    text.includes("paint") ? `Painted ${await task.ask("Which colour?")}.` : recall(task.contextId, text),
  );
  const skills = {
    shout: skill(({ text }) => text.toUpperCase()),
    add: skill(({ a, b }) => `The sum is ${a + b}`, z.object({ a: z.number(), b: z.number() })),
    file: {
      ...skill(({ shelf }) => `Filed on ${shelf}`, z.object({ shelf: z.string() })),
      scope: "notes:{shelf}:write",
    },
  };
  closeAfter(await defineAgent({ name: "memo", skills: { chat } }).listen(hub.as("memo")));
  closeAfter(await defineAgent({ name: "multi", skills }).listen(hub.as("multi")));
  // A resumable skill is called through the gateway, and any other directly.
  const routed = { quick: chat, lasting: { ...chat, resumable: true } };
  closeAfter(await defineAgent({ name: "routed", skills: routed }).listen(hub.as("routed")));
  for (const id of Object.keys(urls)) await api("lead", "POST", `agents/${id}/refresh`);
});

describe("a conversation", () => {
  test("is one person's with one agent in one room, and outlasts a restart", async () => {
    const rooms = {};
    for (const agent of ["bot", "memo"]) {
      rooms[agent] = (await api("user", "POST", "tasks", { agent, text: "my name is Ada" })).body.room;
      await result(rooms[agent], 1);
    }
    await hub.restart();
    for (const [agent, room] of Object.entries(rooms)) {
      const [ask, elsewhere] = [`@${agent} what is my name?`, await newRoom()];
      await api("user", "POST", `rooms/${room}/participants`, { id: "other" });
      await say(room, ask, {}, "other");
      expect(await result(room, 2)).toContain("You are a stranger");
      await say(room, ask);
      expect(await result(room, 3)).toContain("You are Ada");
      await say(elsewhere, ask);
      expect(await result(elsewhere, 1)).toContain("You are a stranger");
      await api("user", "POST", "tasks", { agent, room, text: ask, newContext: true });
      expect(await result(room, 4)).toContain("You are a stranger");
      await say(room, ask);
      expect(await result(room, 5)).toContain("You are a stranger");
    }
  });

  test("takes in a message that is posted before the agent has named the context", async () => {
    const room = await newRoom();
    let release;
    slow = new Promise((resolve) => (release = resolve));
    await say(room, "@bot first");
    const second = say(room, "@bot second");
    await expect.poll(() => entries(room, "message.posted")).toHaveLength(2);
    release();
    expect((await second).body.tasks).toEqual([{ agent: "bot", task: expect.any(String) }]);
    await result(room, 2);
    const [one, two] = bot.messages.slice(-2);
    expect(one.contextId).toEqual(expect.any(String));
    expect(two.contextId).toBe(one.contextId);
  });

  test.each(["plain", "memo", "bot"])(
    "with %s goes on by the command that send prints, and by a mention",
    async (agent) => {
      const env = signedIn(hub.as("user"));
      const first = await legate(["send", agent, "my name is Lin"], { env });
      const args = /To continue: legate (.*) "\.\.\."/.exec(first.stderr)[1].split(" ");
      expect((await legate([...args, "what is my name?"], { env })).stdout).toContain("You are Lin");
      const [{ id: room }] = (await api("user", "GET", "rooms?limit=1")).body.items;
      const sent = (await entries(room, "delegation.opened")).length;
      await result(room, sent);
      for (const count of [sent + 1, sent + 2]) {
        await say(room, `@${agent} what is my name?`);
        expect(await result(room, count)).toContain("You are Lin");
      }
      const other = [...args.slice(0, 2), ...args.slice(-2), "what is my name?"];
      expect((await legate(other, { env: signedIn(hub.as("other")) })).stdout).toContain("You are a stranger");
    },
  );

  test.each([
    ["quick", "lasting"],
    ["lasting", "quick"],
  ])("goes on when send takes another route: %s, then %s", async (first, second) => {
    const send = (skill, ...args) =>
      legate(["send", "routed", "--skill", skill, ...args], { env: signedIn(hub.as("user")) });
    const { task, room } = JSON.parse((await send(first, "--json", `my name is ${first}`)).stdout);
    const context = ["--context", task.contextId];
    expect((await send(second, ...context, "what is my name?")).stdout).toContain(`You are ${first}`);
    const doors = (await api("user", "GET", "delegations?agent=routed&limit=2")).body.items.map(({ door }) => door);
    expect(doors).toEqual(["gateway", first === "quick" ? "token" : "gateway"]);
    const stranger = await legate(["send", "routed", "--skill", "lasting", ...context, "what is my name?"], {
      env: signedIn(hub.as("other")),
    });
    expect(stranger.stdout).toContain("You are a stranger");
    await say(room, "@routed what is my name?", { skills: { routed: second } });
    expect(await result(room, 2)).toContain(`You are ${first}`);
  });

  test("takes an answer only from the person who may give it, and only when they say that it is one", async () => {
    const [room, elsewhere] = [await newRoom("other", "multi"), await newRoom()];
    await say(room, "@memo paint it");
    const answers = await openQuestion(room);
    const refusals = [
      await say(room, "@memo blue"),
      await say(room, "@memo red", { answers }, "other"),
      await say(room, "red", { answers }, "multi"),
      await say(elsewhere, "@memo red", { answers }),
      await say(room, "hello", { skills: { memo: "chat" } }),
    ];
    expect(refusals.map(({ body }) => body.rule)).toEqual([
      "question_open",
      "not_asked",
      "forbidden",
      "invalid_request",
      "invalid_request",
    ]);
    expect(await entries(room, "message.posted")).toHaveLength(1);
    const started = [{ agent: "memo", task: expect.any(String) }];
    expect((await say(room, "@memo red", {}, "other")).body.tasks).toEqual(started);
    expect((await say(room, "@memo hello", { newTask: true })).body.tasks).toEqual(started);
    await result(room, 2);
    expect((await say(room, "@memo, blue", { answers })).body.tasks).toEqual([{ agent: "memo", answered: answers }]);
    expect(await result(room, 3)).toContain("Painted blue.");
    expect((await say(room, "@memo green", { answers })).body.rule).toBe("already_settled");
  });

  test("suggests a person's id only if they are in the room", async () => {
    const near = async (room) => (await say(room, "@grace @Memo @zzzzz")).body.unreached.map((one) => one.suggestion);
    expect(await near(await newRoom())).toEqual([undefined, "memo", undefined]);
    expect(await near(await newRoom("g.34d7"))).toEqual(["g.34d7", "memo", undefined]);
  });
});

inChromium("the composer", () => {
  let browser;
  beforeAll(async () => {
    browser = await launchChromium();
  });
  const open = (room, id = "user", options?) => openConsole(browser, hub, id, `/rooms/${room}`, options);
  const box = (page) => page.getByRole("textbox", { name: "Message" });
  const button = (page, name) => page.getByRole("button", { name, exact: true });
  const shown = (page, text) => page.getByRole("log").getByText(text).first().waitFor();
  async function send(page, text) {
    await box(page).fill(text);
    await box(page).press("Enter");
    await expect.poll(() => box(page).inputValue(), { timeout: 20_000 }).toBe("");
  }

  test("completes a mention by name, continues a conversation, and starts afresh", async () => {
    const page = await open(await newRoom("g.34d7"));
    await box(page).pressSequentially("@hop");
    await page.getByRole("option", { name: /Grace Hopper/ }).click();
    await page.keyboard.type("`@bo` @des");
    await page.getByRole("option", { name: /@bot Front Desk/ }).waitFor();
    expect(await seriousFindings(page)).toEqual([]);
    await page.keyboard.press("Enter");
    await page.keyboard.type("my name is Ada");
    expect(await box(page).inputValue()).toBe("@g.34d7 `@bo` @bot my name is Ada");
    await page.keyboard.press("Enter");
    await shown(page, "Noted");
    await send(page, "@bot what is my name?");
    await shown(page, "You are Ada");
    await box(page).fill("@bot what is my name?");
    await page.getByLabel("Start a new conversation").check();
    await button(page, "Send").click();
    await shown(page, "You are a stranger");
    await shown(page, /^This started a new conversation with [^,]*\.$/);
  });

  test("has a skill chosen and its input filled in, and asks what a reply to a question is", async () => {
    const room = await newRoom();
    const page = await open(room, "user", PHONE);
    await box(page).fill("@multi quiet words");
    await box(page).press("Enter");
    await page.getByLabel("Skill of multi").selectOption("shout");
    await button(page, "Send").click();
    await shown(page, /QUIET WORDS/);
    await box(page).fill("@multi add these");
    await page.getByLabel("Skill of multi").selectOption("add");
    expect(await fitsItsWidth(page)).toBe(true);
    await button(page, "Fill in the skill's input").click();
    await page.getByLabel("a", { exact: true }).fill("19");
    await page.getByLabel("b", { exact: true }).fill("23");
    await button(page, "Start").click();
    await shown(page, "The sum is 42");
    expect(await box(page).inputValue()).toBe("");

    await send(page, "@memo paint it");
    await openQuestion(room);
    await box(page).fill("@memo hello");
    await box(page).press("Enter");
    await button(page, "Send as a new task").click();
    await shown(page, "You are a stranger");
    await box(page).fill("@memo blue");
    await box(page).press("Enter");
    await page.getByRole("alert").getByText("Which colour?").waitFor();
    await button(page, "Send as the answer").click();
    await shown(page, "Painted blue.");
    expect(await entries(room, "delegation.opened")).toHaveLength(4);
  });

  test("opens the form of a skill that needs input, and hands over only the scope that the skill names", async () => {
    const room = await newRoom();
    const page = await open(room);
    await box(page).fill("@multi put this away");
    await page.getByLabel("Skill of multi").selectOption("file");
    await box(page).press("Enter");
    await page.getByLabel("shelf", { exact: true }).fill("top");
    await button(page, "Start").click();
    await shown(page, "Filed on top");
    expect((await entries(room, "delegation.opened")).map(({ data }) => data.scope)).toEqual([["notes:top:write"]]);
    expect(await page.locator('[data-type="delegation.opened"]').innerText()).toMatch(/shelf\s+top/);
  });

  test.each([true, false])("keeps what is typed while a message is on its way (answered: %s)", async (answered) => {
    const room = await newRoom();
    const page = await open(room);
    let release;
    const held = new Promise((resolve) => (release = resolve));
    await page.route("**/messages", (route) => held.then(() => (answered ? route.continue() : route.abort())));
    await box(page).fill("first");
    // On a busy page, keys come before timers.
    await page.evaluate(() => {
      const onTime = setTimeout;
      window.setTimeout = (run, ms, ...rest) => onTime(run, Math.max(ms ?? 0, 300), ...rest);
    });
    await box(page).press("Enter");
    await page.keyboard.type("and then");
    release();
    if (answered) await shown(page, "first");
    else await page.getByText("You have changed it since").waitFor();
    await expect.poll(() => box(page).inputValue()).toBe(answered ? "and then" : "first\nand then");
    expect((await entries(room, "message.posted")).map(({ content }) => content.text)).toEqual(
      answered ? ["first"] : [],
    );
  });

  test("keeps an unsent answer through a reload", async () => {
    const room = await newRoom();
    await say(room, "@memo paint it");
    const page = await openConsole(browser, hub, "user", `/inbox/questions/${await openQuestion(room)}`);
    const answer = page.getByRole("textbox", { name: "Your answer" });
    await answer.fill("ochre");
    await page.reload();
    expect(await answer.inputValue()).toBe("ochre");
    await button(page, "Send answer").click();
    expect(await result(room, 1)).toContain("Painted ochre.");
    await expect.poll(() => page.evaluate(() => JSON.stringify({ ...sessionStorage }))).not.toContain("ochre");
  });

  test("keeps an unsent comment, and tells a request and its denial once", async () => {
    const room = await newRoom();
    await say(room, "@gated ship it");
    await expect.poll(() => entries(room, "approval.requested")).toHaveLength(1);
    const [{ data }] = await entries(room, "approval.requested");
    const lead = await openConsole(browser, hub, "lead", `/inbox/approvals/${data.approval}`);
    await lead.getByLabel("Comment (optional)").fill("Not today");
    await lead.reload();
    await button(lead, "Deny").click();
    const page = await open(room);
    await shown(page, "Not today");
    await shown(page, "The message was not sent to");
    const text = await page.getByRole("log").innerText();
    expect([text.match(/ship it/g).length, text.match(/denied by/g).length]).toEqual([1, 1]);
    await button(page, "Show request").click();
    await page.getByText("This was denied by lead.").waitFor();
  });

  test("draws all of eight tasks within the picture", async () => {
    const room = await newRoom();
    for (let nth = 0; nth < 8; nth++) await say(room, "@plain hello");
    const page = await open(room);
    const inView = () =>
      page.locator(".picture").evaluate((picture) => {
        const { left, right, top, bottom } = picture.getBoundingClientRect();
        const boxes = [...picture.querySelectorAll(".figure")].map((figure) => figure.getBoundingClientRect());
        return boxes.filter((b) => b.left >= left && b.right <= right && b.top >= top && b.bottom <= bottom).length;
      });
    await expect.poll(inView, { timeout: 20_000 }).toBe(9);
  });

  test("shows every reader the mentions that came to nothing", async () => {
    const room = await newRoom("other");
    await say(room, "@payer pay, @bto look, @g.34d7 see `@memo` and me@memo");
    const page = await open(room, "other");
    const message = page.locator('[data-type="message.posted"]');
    await message.getByText(/not delivered to payer: .+/).waitFor();
    await message.getByText(/@bto reached nobody.*nearest id is @bot/).waitFor();
    await button(message, "Add them and share the room's history").click();
    await message.getByText("has since been added").waitFor();
    expect((await api("g.34d7", "GET", `rooms/${room}/entries?type=message.posted`)).body.items).toHaveLength(1);
    expect(await entries(room, "delegation.opened")).toEqual([]);
  });

  test("erasing a message erases the names in it that are nobody's", async () => {
    const room = await newRoom();
    const { id } = (await say(room, "@user, write to @jo.doe@mail.example and @zzzzz")).body;
    const page = await open(room);
    await shown(page, "@jo.doe@mail.example reached nobody");
    await shown(page, "@zzzzz reached nobody");
    await api("lead", "POST", "audit/erasures", { entries: [id] });
    const { items } = (await api("lead", "GET", `rooms/${room}/entries`)).body;
    expect(items.find((entry) => entry.id === id).data).toEqual({ mentions: ["user"] });
    expect(JSON.stringify(items)).not.toMatch(/jo\.doe|zzzzz/);
    await page.reload();
    await shown(page, "A mention in this message reached nobody.");
  });

  test("says when a message could not continue the conversation", async () => {
    const room = await newRoom();
    const told = async (...post) => (await say(room, ...post)).body.tasks[0].newConversation;
    expect(await told("@gated one")).toBeUndefined();
    expect(await told("@gated two")).toEqual({
      previous: "awaiting_approval",
      reason: expect.stringContaining("gated"),
    });
    expect(await told("@gated three", { newContext: true })).toBeUndefined();
    const start = async () => (await api("user", "POST", "tasks", { agent: "gated", room, text: "four" })).body;
    const { delegation, newConversation } = await start();
    expect(newConversation.previous).toBe("awaiting_approval");
    await api("user", "POST", `delegations/${delegation}/revoke`, {});
    await expect.poll(() => entries(room, "task.not_sent"), { timeout: 20_000 }).toHaveLength(1);
    expect((await start()).newConversation.previous).toBe("unanswered");
    const page = await open(room);
    const message = page.locator('[data-type="message.posted"]', { hasText: "@gated two" });
    await message.getByText(/started a new conversation with .*still awaiting approval/).waitFor();
    const marks = await entries(room, "mention.new_conversation");
    expect(marks.map(({ data }) => data.previous)).toEqual(["awaiting_approval", undefined]);
  });

  test("a question that follows an answer starts with that answer, and claims no rejection", async () => {
    const room = await newRoom();
    await api("user", "POST", "tasks", { agent: "asker", room, text: "ask" });
    const first = await openQuestion(room);
    const page = await openConsole(browser, hub, "user", `/inbox/questions/${first}`);
    await page.getByRole("textbox", { name: "Your answer" }).fill("ask me again");
    await button(page, "Send answer").click();
    await page.getByText("Your answer to the previous question").waitFor();
    expect(await page.getByRole("textbox", { name: "Your answer" }).inputValue()).toBe("ask me again");
    const text = await page.getByRole("article").innerText();
    expect(text).toMatch(/Your answer to the previous question.*\s+ask me again/);
    expect(text).not.toMatch(/reject/i);
    await page.reload();
    await page.getByText("then asked again, and did not say whether it accepted").waitFor();
    expect(await page.getByRole("article").innerText()).not.toMatch(/answered/i);
    await button(page, "See the new question").click();
    await button(page, "Send answer").waitFor();
  });

  test("an answer that a stock agent refuses with an error comes back with that error", async () => {
    const room = await newRoom();
    await api("user", "POST", "tasks", { agent: "asker", room, text: "ask" });
    const first = await openQuestion(room);
    const page = await openConsole(browser, hub, "user", `/inbox/questions/${first}`);
    const answer = page.getByRole("textbox", { name: "Your answer" });
    await answer.fill("the purple one");
    await button(page, "Send answer").click();
    await page.getByRole("alert").getByText("there is no purple one").waitFor();
    expect(await answer.inputValue()).toBe("the purple one");
    expect((await api("user", "GET", `questions/${first}`)).body.status).toBe("rejected");
    await answer.fill("the secret one");
    await button(page, "Send answer").click();
    await page.getByRole("alert").getByText("Sending the last answer to asker failed").waitFor();
    await page.getByRole("alert").getByText("refused the hub's credentials").waitFor();
    const asked = (await api("user", "GET", `questions?room=${room}`)).body.items;
    expect(asked.map(({ status, undelivered }) => [status, undelivered !== null])).toEqual([
      ["open", false],
      ["answered", true],
      ["rejected", false],
    ]);
    await answer.fill("the red one");
    await button(page, "Send answer").click();
    expect(await result(room, 1)).toContain("done");
  });

  test("keeps drafts through navigation and reload, for one session alone", async () => {
    const room = await newRoom("other");
    const page = await open(room);
    const stored = () => page.evaluate(() => JSON.stringify([{ ...sessionStorage }, { ...localStorage }]));
    async function signInAs(id) {
      await page.goto((await api(id, "POST", "sign-in-links", { next: `/rooms/${room}` })).body.url);
      await box(page).waitFor();
    }
    const fields = { Request: "secret sum", a: "7", "Scope (optional)": "notes:read", "Budget (optional)": "calls=3" };
    await box(page).fill("secret plan");
    await button(page, "Start a task").click();
    await page.getByLabel("Agent", { exact: true }).selectOption("multi");
    await page.getByLabel("Skill", { exact: true }).selectOption("add");
    for (const [label, value] of Object.entries(fields)) await page.getByLabel(label, { exact: true }).fill(value);
    await page.reload();
    await page.getByRole("link", { name: "Inbox" }).click();
    await page.goBack();
    expect(await box(page).inputValue()).toBe("secret plan");
    await button(page, "Start a task").click();
    for (const [label, value] of Object.entries(fields))
      expect(await page.getByLabel(label, { exact: true }).inputValue()).toBe(value);
    await page.getByLabel("b", { exact: true }).fill("1");
    await button(page, "Start").click();
    await shown(page, "The sum is 8");
    expect(await stored()).not.toContain("secret sum");

    await page.context().clearCookies();
    await signInAs("other");
    expect(await box(page).inputValue()).toBe("");
    expect(await stored()).not.toContain("secret");
    await box(page).fill("secret of another");
    expect(await stored()).toContain("secret");
    await button(page, "Sign out").click();
    await page.waitForURL(/sign-in/);
    expect(await stored()).not.toContain("secret");
  });
});
