import { beforeAll, expect, test } from "vitest";
import { inChromium, launchChromium } from "../support/browser.ts";
import { fitsItsWidth, openConsole, PHONE } from "../support/console.ts";
import { scene } from "./scene.ts";

inChromium("a room that is being followed", () => {
  let world;
  let hub;
  let browser;
  beforeAll(async () => {
    [world, browser] = await Promise.all([scene(), launchChromium()]);
    ({ hub } = world);
  });
  const post = (room, text) => hub.apiAs("user", "POST", `rooms/${room}/messages`, { text });
  const belowView = (page) =>
    page.getByRole("log").evaluate((log) => Math.round(log.scrollHeight - log.scrollTop - log.clientHeight));

  test("stays at its end while entries arrive during the first scroll, and when the pane shrinks", async () => {
    let ask;
    const asked = new Promise((resolve) => (ask = resolve));
    const { room } = await world.begin({ orchestrator: (task) => asked.then(() => task.ask("Which branch?")) });
    const tall = (n) => post(room, `${n}${"\n\nline".repeat(n % 12)}`);
    for (let n = 0; n < 30; n++) await tall(n);
    const page = await openConsole(browser, hub, "user", `/rooms/${room}`, PHONE);
    await page.locator(".entry").first().waitFor({ state: "attached" });
    expect(await page.getByTestId("virtuoso-item-list").isVisible()).toBe(true);
    await page.getByTestId("virtuoso-item-list").evaluate((rows) => {
      window.wasBlank = false;
      new MutationObserver(() => (window.wasBlank ||= rows.children.length === 0)).observe(rows, { childList: true });
    });
    for (let n = 0; n < 30; n++) await tall(n).then(() => page.evaluate(() => new Promise(requestAnimationFrame)));
    await post(room, "The last word");
    await page.getByText("The last word").waitFor();
    await expect.poll(() => belowView(page)).toBeLessThan(2);

    expect(await page.evaluate(() => window.wasBlank)).toBe(false);

    ask();
    await page.getByText("Waiting on you:").waitFor();
    await expect.poll(() => belowView(page)).toBeLessThan(2);
    await page.setViewportSize({ width: 390, height: 600 });
    await expect.poll(() => belowView(page)).toBeLessThan(2);

    await page.getByRole("button", { name: "Chain", exact: true }).click();
    await post(room, "Said behind the chain");
    await page.getByRole("button", { name: "Timeline", exact: true }).click();
    await page.getByText("Said behind the chain").waitFor();
    await expect.poll(() => belowView(page)).toBeLessThan(2);
  });

  test("goes on when the list's own layout moves the view, and stops when the person does", async () => {
    const room = (await hub.apiAs("user", "POST", "rooms", { title: "Moves" })).body.id;
    for (let n = 0; n < 30; n++) await post(room, `${n}\n\nline`);
    const page = await openConsole(browser, hub, "user", `/rooms/${room}`);
    const [log, latest] = [page.getByRole("log"), page.getByRole("button", { name: "Latest" })];
    await log.getByText("29").first().waitFor();
    await expect.poll(() => belowView(page)).toBeLessThan(2);
    // The browser pulls the view up while the rows are short, and tells of that only once they are whole again.
    await page.getByTestId("virtuoso-item-list").evaluate(async (rows) => {
      rows.style.maxHeight = "0";
      rows.style.overflow = "hidden";
      rows.getBoundingClientRect();
      rows.style.maxHeight = rows.style.overflow = "";
      await new Promise(requestAnimationFrame);
    });
    await post(room, "Still followed");
    await expect.poll(() => log.getByText("Still followed").count()).toBe(1);
    await expect.poll(() => belowView(page)).toBeLessThan(2);
    expect(await latest.count()).toBe(0);

    // Rows that never come to rest do not take the wheel from the person.
    await log.evaluate((box) =>
      setInterval(() => box.firstElementChild.style.setProperty("--tick", `${Math.random()}`)),
    );
    await log.hover();
    await page.mouse.wheel(0, -500);
    await latest.waitFor();
    await expect.poll(() => belowView(page)).toBeGreaterThan(100);
  });

  test("erased content leaves the screen even if catching up breaks off after the erasure", async () => {
    const room = (await hub.apiAs("user", "POST", "rooms", { title: "Erasure" })).body.id;
    const { body } = await post(room, "a home address");
    const page = await openConsole(browser, hub, "user", `/rooms/${room}`);
    await page.getByText("a home address").waitFor();
    let reads = 0;
    await page.route("**/entries?*", async (route) => {
      if (++reads === 2) return route.abort();
      if (reads > 2) return route.continue();
      // As if a further page followed.
      const { items } = (await hub.apiAs("user", "GET", route.request().url().split("/v1/")[1])).body;
      return route.fulfill({ json: { items, next: String(items.at(-1).id) } });
    });
    await hub.apiAs("lead", "POST", "audit/erasures", { entries: [body.id] });
    await page.getByText("Its content has been erased.").waitFor();
    expect(await page.getByText("a home address").count()).toBe(0);
  });

  test("a draft outlives a dialog that cannot load, but is left behind on going straight to another room", async () => {
    const made = ["One", "Two"].map(async (title) => (await hub.apiAs("user", "POST", "rooms", { title })).body.id);
    const [one, two] = await Promise.all(made);
    const page = await openConsole(browser, hub, "user", `/rooms/${one}`);
    await page.getByLabel("Message").fill("for one only");
    await page.route("**/assets/dialog-*", (route) => route.abort());
    await page.getByRole("button", { name: /participants/ }).click();
    await page.getByRole("dialog").getByText("then reload the page").waitFor();
    await page.keyboard.press("Enter");
    await page.getByRole("dialog", { includeHidden: true }).waitFor({ state: "detached" });
    expect(await page.getByLabel("Message").inputValue()).toBe("for one only");

    await page.evaluate((path) => {
      history.pushState(null, "", path);
      dispatchEvent(new PopStateEvent("popstate"));
    }, `/rooms/${two}`);
    await page.getByRole("heading", { name: "Two" }).waitFor();
    expect(await page.getByLabel("Message").inputValue()).toBe("");
  });

  test("a session that is replaced elsewhere is taken up, and nothing is kept for another user", async () => {
    const room = (await hub.apiAs("user", "POST", "rooms", { title: "Shared" })).body.id;
    await hub.apiAs("user", "POST", `rooms/${room}/participants`, { id: "other", history: true });
    const page = await openConsole(browser, hub, "user", `/rooms/${room}`);
    const message = page.getByLabel("Message");
    /** Spends a link as another tab would, with this one's cookies. */
    async function replaceSession(id) {
      const { url } = (await hub.apiAs(id, "POST", "sign-in-links", {})).body;
      const options = { data: { code: new URL(url).hash.slice(1) }, headers: { origin: hub.url } };
      expect((await page.request.post(`${hub.url}/api/v1/session`, options)).ok()).toBe(true);
    }

    await message.fill("from the same user");
    await replaceSession("user");
    await Promise.all([
      page.waitForEvent("requestfinished", (sent) => sent.url().endsWith("/session")),
      message.press("Enter"),
    ]);
    await page.getByRole("alert").getByText("replaced in another tab").waitFor();
    await message.press("Enter");
    await page.getByRole("log").getByText("from the same user").waitFor();

    await message.fill("not for other to send");
    await replaceSession("other");
    await message.press("Enter");
    await page.getByTitle("Signed in as other").waitFor();
    expect(await message.inputValue()).toBe("");
    expect(JSON.stringify(await hub.entries(room))).not.toContain("not for other");
  });

  test("someone who joined late is told that hops are missing, and not that there are none", async () => {
    const { room } = await hub.walk(["user", "orchestrator"]);
    await hub.apiAs("user", "POST", `rooms/${room}/participants`, { id: "other", history: false });
    const page = await openConsole(browser, hub, "other", `/rooms/${room}`);
    await page.getByText("earlier hops are not shown").waitFor();
    expect(await page.getByText("No work has been handed on").count()).toBe(0);
  });

  test("an approver sees every field of what an agent declares, and a quorum waits for its second", async () => {
    const message = {
      messageId: "secret-1",
      role: "secret-2",
      parts: [{ text: "harmless", mediaType: "secret-3" }],
      metadata: { "legate/scope": "secret-4", "legate/wording": "secret-5" },
    };
    const { target } = await world.begin({
      orchestrator: (task, own) =>
        task.approval("merge", {
          group: "security",
          quorum: 2,
          content: { message, own, list: [`${"x ".repeat(90)}end`] },
        }),
    });
    const page = await openConsole(browser, hub, "lead", `/inbox/approvals/${(await hub.pending(target)).id}`, PHONE);
    const shown = page.locator(".requested > .quoted blockquote");
    await shown.waitFor();
    expect((await shown.innerText()).match(/secret-\d/g)?.sort()).toEqual([1, 2, 3, 4, 5].map((n) => `secret-${n}`));
    expect(
      await shown.evaluate((box) =>
        [box, ...box.querySelectorAll("pre")].every((one) => one.scrollWidth <= one.clientWidth),
      ),
    ).toBe(true);
    expect(await fitsItsWidth(page)).toBe(true);
    await page.getByRole("button", { name: "Approve" }).click();
    await page.getByText("It waits for others to approve too.").waitFor();
  });
});
