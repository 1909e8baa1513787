import { randomUUID } from "node:crypto";
import { fileURLToPath } from "node:url";
import { build } from "vite";
import { beforeAll, expect, test } from "vitest";
import { inChromium, launchChromium } from "../support/browser.ts";
import { openConsole } from "../support/console.ts";
import { mockAgent } from "../support/mock-agent.ts";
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
    await page.getByText("This task had already been sent").waitFor();
    expect(keys).toEqual([keys[0], keys[0]]);
    expect((await hub.apiAs("user", "GET", `rooms?q=${target}`)).body.items).toHaveLength(1);
    await expect.poll(() => runs).toHaveLength(1);
  });

  test("a mention starts one task, also after a reload, and the same words sent afterwards start another", async () => {
    // The library's agents ask for their input, and an open question would hold the second mention back.
    const stock = await mockAgent();
    stock.next = stock.job((task) => task.status("completed"));
    await hub.apiAs("lead", "POST", "agents", { id: "stock", url: stock.url, scope: ["security-scan:*"] });
    const room = (await hub.apiAs("user", "POST", "rooms", {})).body.id;
    const page = await openConsole(browser, hub, "user", `/rooms/${room}`);
    await losingFirst(page, "rooms/*/messages");
    const box = page.getByRole("textbox", { name: "Message" });
    async function send() {
      await box.fill("@stock have a look");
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
      const notices = () => page.getByText("This message had already been sent").count();
      await expect.poll(notices).toBe(times === 1 ? 1 : 0);
    }
  });

  test("a repeat after other messages says that it was sent before, and can then be sent anew", async () => {
    const room = (await hub.apiAs("user", "POST", "rooms", {})).body.id;
    const page = await openConsole(browser, hub, "user", `/rooms/${room}`);
    await losingFirst(page, "rooms/*/messages");
    const box = page.getByRole("textbox", { name: "Message" });
    for (const [at, words] of ["continue", "something else", "continue"].entries()) {
      await box.fill(words);
      await box.press("Enter");
      if (at === 0) await page.getByText(SAFE).waitFor();
      else await expect.poll(() => box.inputValue()).toBe("");
    }
    await page.getByText("This message had already been sent").waitFor();
    expect(await count(room, "message.posted")).toBe(2);
    await box.fill("continue");
    await box.press("Enter");
    await expect.poll(() => count(room, "message.posted")).toBe(3);
  });

  test("a message that was sent as the answer is repeated as the answer, also after a reload", async () => {
    const { room } = await world.begin({ orchestrator: (task) => task.ask("Which branch?") });
    await expect.poll(() => count(room, "question.asked")).toBe(1);
    const page = await openConsole(browser, hub, "user", `/rooms/${room}`);
    const box = page.getByRole("textbox", { name: "Message" });
    await box.fill("@orchestrator main");
    await box.press("Enter");
    await page.getByRole("button", { name: "Send as the answer" }).waitFor();
    const keys = await losingFirst(page, "rooms/*/messages");
    await press(page, "Send as the answer");
    await page.getByText(SAFE).waitFor();
    await page.reload();
    await box.press("Enter");
    await expect.poll(() => box.inputValue()).toBe("");
    expect(keys).toEqual([keys[0], keys[0]]);
    expect([await count(room, "question.answered"), await count(room, "delegation.opened")]).toEqual([1, 1]);
    expect(await page.evaluate(() => JSON.stringify({ ...sessionStorage }))).not.toContain("meaning");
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
    await page.getByText(/gave this answer/).waitFor();
    expect([await count(room, "question.answered"), await page.getByRole("alert").count()]).toEqual([1, 0]);
  });

  /** Posts through the console's own client, as any screen does. */
  const post = (page, path, body, method = "POST") =>
    page.evaluate(`(async () => {
      ${client};
      client.rememberCsrf((await client.body(client.api.GET("/api/v1/session"))).csrf);
      return client.body(client.api.${method}("/api/v1/${path}", { body: ${JSON.stringify(body)} })).catch((error) => error.message);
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

  test.each(["users", "agents", "resources"])(
    "one of the %s is added once despite other writes, and anew after its deletion",
    async (kind) => {
      const page = await openConsole(browser, hub, "lead");
      for (const deleted of [false, true]) {
        const id = `new-${kind}-${deleted}`;
        await page.unrouteAll();
        const keys = await losingFirst(page, kind);
        expect(await post(page, kind, { id })).toMatch(SAFE);
        await (deleted ? post(page, `${kind}/${id}`, undefined, "DELETE") : post(page, "rooms", {}));
        const again = await post(page, kind, { id });
        expect(new Set(keys).size).toBe(deleted ? 2 : 1);
        if (!deleted) expect(again).toMatchObject({ id });
      }
    },
  );

  test("a POST that only reads has no key, and leaves the keys of unanswered writes", async () => {
    const page = await openConsole(browser, hub, "lead");
    const keys = await losingFirst(page, "policies/reload");
    expect(await post(page, "policies/reload", undefined)).toMatch(SAFE);
    for (const [path, body] of [
      ["policies/explain", { chain: ["user", "orchestrator"] }],
      ["agents/orchestrator/preview", { disabled: true }],
    ]) {
      const [response] = await Promise.all([page.waitForResponse(`**/${path}`), post(page, path, body)]);
      expect([response.status(), response.request().headers()["idempotency-key"]]).toEqual([200, undefined]);
    }
    await post(page, "policies/reload", undefined);
    expect(keys).toEqual([keys[0], keys[0]]);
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
