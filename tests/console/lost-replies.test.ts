import { randomUUID } from "node:crypto";
import { fileURLToPath } from "node:url";
import { build } from "vite";
import { beforeAll, expect, test } from "vitest";
import { inChromium, launchChromium } from "../support/browser.ts";
import { openConsole } from "../support/console.ts";
import { onAgent } from "../support/policies.ts";
import { scene } from "./scene.ts";

const SAFE = /It is safe to try again/;

/** The hub gets every write to this path, and the page loses the reply to the first. Gives the keys that were sent. */
async function losingFirst(page, path) {
  const keys = [];
  await page.route(`**/api/v1/${path}`, async (route) => {
    const request = route.request();
    if (request.method() !== "POST") return route.continue();
    if (keys.push(request.headers()["idempotency-key"]) > 1) return route.continue();
    await route.fetch();
    await route.abort("connectionreset");
  });
  return keys;
}

/** Keeps the page from learning the outcome by reading, as it would be kept by a network that is down. */
const blind = (page, path) => page.route(`**/api/v1/${path}`, (route) => route.abort());

inChromium("a write whose reply is lost", () => {
  let world, hub, browser, client;
  const count = async (room, type) => (await hub.entries(room)).filter((entry) => entry.type === type).length;
  const press = (page, name) => page.getByRole("button", { name, exact: true }).click();

  beforeAll(async () => {
    [world, browser] = await Promise.all([scene(), launchChromium()]);
    hub = world.hub;
    const lib = {
      entry: fileURLToPath(new URL("../../console/api/client.ts", import.meta.url)),
      name: "client",
      formats: ["iife"],
    };
    client = (await build({ configFile: false, logLevel: "silent", build: { write: false, lib } }))[0].output[0].code;
  }, 90_000);

  test("a task starts once", async () => {
    const [{ target, runs }, page] = [world.job(), await openConsole(browser, hub, "user")];
    const keys = await losingFirst(page, "tasks");
    await press(page, "Start a task");
    await page.getByLabel("Agent", { exact: true }).selectOption("orchestrator");
    await page.getByLabel("Request").fill(target);
    await page.getByLabel("target").fill(target);
    await press(page, "Start");
    await page.getByText(SAFE).waitFor();
    await press(page, "Start");
    await page.waitForURL(/rooms\/./);
    expect(keys).toEqual([keys[0], keys[0]]);
    expect((await hub.apiAs("user", "GET", `rooms?q=${target}`)).body.items).toHaveLength(1);
    await expect.poll(() => runs).toHaveLength(1);
  });

  test("a mention starts one task, also after a reload, and the same words sent afterwards start another", async () => {
    const room = (await hub.apiAs("user", "POST", "rooms", {})).body.id;
    const page = await openConsole(browser, hub, "user", `/rooms/${room}`);
    await losingFirst(page, "rooms/*/messages");
    const box = page.getByRole("textbox", { name: "Message" });
    async function send() {
      await box.fill("@orchestrator have a look");
      await box.press("Enter");
    }
    await send();
    await page.getByText(SAFE).waitFor();
    expect(await page.evaluate(() => sessionStorage.getItem("legate-unanswered"))).not.toContain("have a look");
    await page.reload();
    for (const times of [1, 2]) {
      await send();
      await expect.poll(() => box.inputValue()).toBe("");
      expect([await count(room, "message.posted"), await count(room, "delegation.opened")]).toEqual([times, times]);
    }
  });

  test("a vote is cast once, and its repeat is no failure", async () => {
    await hub.use(onAgent("intern", '@approval("security")'));
    const { approval_id: id, room } = (await hub.delegate(await hub.login("user"), "intern")).body;
    const page = await openConsole(browser, hub, "lead", `/inbox/approvals/${id}`);
    await page.getByRole("button", { name: "Approve", exact: true }).waitFor();
    await Promise.all([losingFirst(page, "approvals/*/decision"), blind(page, `approvals/${id}`)]);
    await press(page, "Approve");
    await page.getByText(SAFE).waitFor();
    await press(page, "Approve");
    await page
      .getByText(/approved by/i)
      .first()
      .waitFor();
    expect([await count(room, "approval.decided"), await page.getByRole("alert").count()]).toEqual([1, 0]);
  });

  test("an answer is given once, and its repeat is no failure", async () => {
    const { room } = await world.begin({ orchestrator: (task) => task.ask("Which branch?") });
    const open = async () => (await hub.apiAs("user", "GET", `questions?room=${room}`)).body.items[0]?.id;
    await expect.poll(open).toBeDefined();
    const id = await open();
    const page = await openConsole(browser, hub, "user", `/inbox/questions/${id}`);
    await page.getByLabel("Your answer").fill("main");
    await Promise.all([losingFirst(page, "questions/*/answer"), blind(page, `questions/${id}`)]);
    await press(page, "Send answer");
    await page.getByText(SAFE).waitFor();
    await press(page, "Send answer");
    await page.getByText(/^Answered by/).waitFor();
    expect([await count(room, "question.answered"), await page.getByRole("alert").count()]).toEqual([1, 0]);
  });

  /** Posts through the console's own client, as any screen does. */
  const post = (page, path, body) =>
    page.evaluate(`(async () => {
      ${client};
      client.rememberCsrf((await client.body(client.api.GET("/api/v1/session"))).csrf);
      return client.body(client.api.POST("/api/v1/${path}", { body: ${JSON.stringify(body)} })).catch((error) => error.message);
    })()`);

  test("a new room and a new API key are made once, and the repeat gets the secret", async () => {
    const [page, name] = [await openConsole(browser, hub, "lead"), randomUUID()];
    for (const [path, body, list] of [
      ["rooms", { title: name }, `rooms?q=${name}`],
      ["api-keys", { principal: "other", name }, "api-keys?principal=other"],
    ]) {
      await losingFirst(page, path);
      expect(await post(page, path, body)).toMatch(SAFE);
      const made = await post(page, path, body);
      expect((await hub.apiAs("lead", "GET", list)).body.items).toMatchObject([{ id: made.id }]);
      if (path === "api-keys")
        expect((await fetch(`${hub.url}/api/v1/me`, { headers: { "x-api-key": made.key } })).status).toBe(200);
    }
  });

  test("a stop that was undone meanwhile runs anew", async () => {
    const page = await openConsole(browser, hub, "lead");
    await losingFirst(page, "stop");
    expect(await post(page, "stop", { reason: "drill" })).toMatch(SAFE);
    await post(page, "resume", undefined);
    await post(page, "stop", { reason: "drill" });
    expect((await hub.apiAs("lead", "GET", "stop")).body.stopped).toBe(true);
    await hub.apiAs("lead", "POST", "resume");
  });
});
