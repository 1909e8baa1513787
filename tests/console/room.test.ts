import { readFileSync } from "node:fs";
import { beforeAll, expect, test } from "vitest";
import { stopped } from "../support/agents.ts";
import { inChromium, launchChromium } from "../support/browser.ts";
import { fitsItsWidth, openConsole, PHONE, seriousFindings } from "../support/console.ts";
import { onAgent } from "../support/policies.ts";
import { DEPTH, entryIds, FINDINGS, handOn, PATCH, REQUEST, scene } from "./scene.ts";

inChromium("a room and the inbox, under a path", () => {
  let world;
  let hub;
  let browser;
  beforeAll(async () => {
    [world, browser] = await Promise.all([scene({ path: "/legate" }), launchChromium()]);
    ({ hub } = world);
    await hub.use(onAgent("intern", '@id("interns-need-security") @approval("security")'));
  });
  const open = (id, path, options?) => openConsole(browser, hub, id, path, options);
  const hop = (page, name) => page.getByRole("region", { name: "The chain" }).getByRole("button", { name });
  const post = (room, text) => hub.apiAs("user", "POST", `rooms/${room}/messages`, { text });
  const newRoom = async (title) => (await hub.apiAs("user", "POST", "rooms", { title })).body.id;

  test("a person starts a task, and watches the chain narrow and the results arrive", async () => {
    let release;
    const held = new Promise((resolve) => (release = resolve));
    const { target, scope } = world.job({
      orchestrator: handOn,
      async specialist(task) {
        await task.resource("repos").get(`/pulls/${target}`);
        await held;
        task.artifact("# Summary\n\nIt is **bad**.\n\n| a | b |\n|-|-|\n| 1 | 2 |", {
          name: "summary.md",
          mediaType: "text/markdown",
        });
        task.artifact(PATCH, { name: "fix.patch" });
        return { findings: FINDINGS };
      },
    });
    const page = await open("user", "/", { viewport: { width: 1440, height: 1600 } });
    await page.getByText("You are in no room yet").waitFor();
    await page.getByRole("button", { name: "Start a task" }).click();
    await page.getByLabel("Agent", { exact: true }).selectOption("orchestrator");
    await page.getByLabel("Request").fill(REQUEST);
    await page.getByLabel("target").fill(target);
    await page.getByLabel("Scope").fill("payments:*");
    await page.getByRole("button", { name: "Start", exact: true }).click();
    await page.getByRole("alert").getByText("payments:* is beyond what user holds").waitFor();
    expect(await seriousFindings(page)).toEqual([]);
    await page.getByLabel("Scope").fill("security-scan:*");
    await page.getByRole("button", { name: "Start", exact: true }).click();

    await hop(page, /specialist\s*working/).waitFor();
    await page.locator(".figure.resource", { hasText: /repos\s*accessed/ }).waitFor();
    await expect.poll(() => page.locator(".edge-scope").allTextContents()).toEqual(["security-scan:*", scope, scope]);
    await hop(page, /specialist/).click();
    const panel = page.getByRole("region", { name: "The selected hop" });
    await expect.poll(() => panel.locator("blockquote").allTextContents()).toEqual([REQUEST, "Scan this one change"]);
    expect(await panel.textContent()).toMatch(/Decided by.+Timing.+open for.+Expiry.+in 24 hours/);

    release();
    await hop(page, /orchestrator\s*completed/).waitFor();
    const result = page.locator('[data-type="task.ended"]').first();
    expect(await result.locator(".markdown b").allTextContents()).toEqual(["Summary", "bad"]);
    expect(await result.locator(".markdown td").allTextContents()).toEqual(["1", "2"]);
    expect(await result.locator(".diff .good").textContent()).toContain("id = $1");
    expect(await result.locator(".findings td:nth-child(2)").allTextContents()).toEqual([
      "src/users.js:14",
      "src/config.js:3",
    ]);
    const [download] = await Promise.all([
      page.waitForEvent("download"),
      result.getByRole("link", { name: "Download" }).nth(1).click(),
    ]);
    expect(readFileSync(await download.path(), "utf8")).toBe(PATCH);
    expect(await seriousFindings(page)).toEqual([]);

    // The selection is in the URL.
    await page.reload();
    await panel.getByText("its task is completed").waitFor();
  });

  test("an approver decides on a phone, with everything on one screen", async () => {
    const toIntern = (task, target) =>
      task.delegate("assist", { target }, { intent: "Check the licences", via: "gateway" });
    const { target, runs, room } = await world.begin(
      { orchestrator: handOn, specialist: toIntern },
      "Audit the payments",
    );
    const { id } = await hub.pending(target);

    const own = await open("user", `/rooms/${room}?approval=${id}`);
    await own.getByText("You are in its chain, so someone else must decide it.").waitFor();
    expect(await own.getByRole("button", { name: "Approve" }).count()).toBe(0);

    const page = await open("lead", "/inbox", PHONE);
    await page.getByRole("link", { name: /specialist wants to hand work to intern/ }).click();
    const card = page.getByRole("article", { name: "Approval" });
    await card.getByLabel("Comment").fill("Fine by me");
    for (const fact of [
      "orchestrator",
      `security-scan:${target}`,
      "interns-need-security",
      "Audit the payments",
      "Check the licences",
    ])
      expect(await card.innerText()).toContain(fact);
    expect([await fitsItsWidth(page), await seriousFindings(page)]).toEqual([true, []]);
    expect(runs.map((run) => run.id)).not.toContain("intern");
    await card.getByRole("button", { name: "Approve" }).click();
    await card.getByText("This was approved").waitFor();

    await own.getByText("This was approved").waitFor();
    await expect.poll(() => runs.map((run) => run.id)).toContain("intern");
    expect((await hub.approval(id)).votes).toMatchObject([{ by: "lead", decision: "approve", comment: "Fine by me" }]);
    await page.getByRole("link", { name: "Inbox" }).last().click();
    await page.getByText("Nothing is waiting on you").waitFor();

    // As if there were always a further page of questions.
    const question = { room, text: "Which?", chain: ["lead", "intern"], askedAt: new Date().toISOString() };
    const questions = () => Array.from({ length: 100 }, () => ({ ...question, id: crypto.randomUUID() }));
    await page.route("**/questions?*", (route) => route.fulfill({ json: { items: questions(), next: "1" } }));
    await page.reload();
    await page.getByText("Older ones come in as these are settled").waitFor();
  });

  test("a denial reaches the agent", async () => {
    let refusal;
    const { target } = await world.begin({
      orchestrator: (task, content) =>
        task.approval("merge", { group: "security", content }).catch((error) => (refusal = error.code)),
    });
    const page = await open("lead", `/inbox/approvals/${(await hub.pending(target)).id}`);
    await page.getByRole("button", { name: "Deny" }).click();
    await expect.poll(() => refusal).toBe("approval_denied");
  });

  test("a question with a schema is a form, and can be found and answered by keyboard", async () => {
    let answer;
    await world.begin(
      { orchestrator: async (task) => (answer = await task.ask("How deep?", { schema: DEPTH })) },
      "Look into the ledger",
    );
    const page = await open("user", "/rooms?show=mine");
    await page.getByRole("link", { name: "1 question" }).waitFor();
    expect(await page.locator("tbody .name").allTextContents()).toEqual(["Look into the ledger"]);
    expect(await seriousFindings(page)).toEqual([]);
    await page.getByRole("link", { name: "Look into the ledger" }).press("Enter");
    await page.getByRole("button", { name: "Answer", exact: true }).press("Enter");
    await page.getByLabel("depth").press("w");
    await page.keyboard.press("Tab");
    await page.keyboard.type("99");
    await page.keyboard.press("Enter");
    expect(await page.getByLabel("minutes").evaluate((input) => input.validity.rangeOverflow)).toBe(true);
    expect(await seriousFindings(page)).toEqual([]);
    await page.getByLabel("minutes").fill("20");
    await page.keyboard.press("Enter");
    await expect.poll(() => answer).toEqual({ depth: "whole files", minutes: 20 });
    await page.getByText("user gave this answer.").waitFor();
    await page.keyboard.press("Escape");
    await hop(page, /orchestrator\s*completed/).waitFor();
  });

  test("a revocation that comes after the work has ended says that it stopped nothing", async () => {
    const { room, delegation } = await world.begin({ orchestrator: stopped });
    const page = await open("user", `/rooms/${room}?hop=${delegation}`);
    await page.getByRole("button", { name: "Revoke…" }).click();
    await page.getByRole("list", { name: "What will stop" }).waitFor();
    await hub.apiAs("user", "POST", `delegations/${delegation}/close`);
    await page.getByRole("button", { name: "Revoke", exact: true }).click();
    await page.getByText("This work had already ended").waitFor();
    expect(await world.statusOf(delegation)).toBe("closed");
  });

  test.each([
    ["Revoke", "revoked"],
    ["Cancel task", "closed"],
  ])("%s shows what will stop, and stops it", async (verb, status) => {
    const { room, delegation, runs } = await world.begin({ orchestrator: handOn, specialist: stopped });
    await expect.poll(() => runs.length).toBe(2);
    const page = await open("user", `/rooms/${room}?hop=${delegation}`, PHONE);
    await page.getByRole("button", { name: `${verb}…` }).click();
    expect(page.url()).toBe(`${hub.url}/rooms/${room}?hop=${delegation}`);
    const listed = page.getByRole("list", { name: "What will stop" }).locator(".chain");
    await expect.poll(() => listed.allTextContents()).toEqual(["userorchestrator", "userorchestratorspecialist"]);
    expect([await fitsItsWidth(page), await seriousFindings(page)]).toEqual([true, []]);
    expect(await world.statusOf(delegation)).toBe("active");
    await page.getByLabel("Reason").fill("Wrong repository");
    await page.getByRole("dialog").getByRole("button", { name: verb }).click();
    await expect.poll(() => runs.map(({ task }) => task.signal.aborted)).toEqual([true, true]);
    await page.getByText(`user ${status} it`).last().waitFor();
    expect(await world.statusOf(delegation)).toBe(status);
  });

  test("a direct call's long text is in the room whole", async () => {
    const [progress, reason] = ["p", "r"].map((letter) => `${letter.repeat(40_000)} end`);
    const { target } = world.job({
      specialist(task) {
        task.progress(progress);
        task.reject(reason);
      },
    });
    const handoff = await world.client().handoff("specialist");
    await handoff.send({ input: { target } }).catch(() => {});
    const page = await open("user", `/rooms/${handoff.room}`, { viewport: { width: 1440, height: 1600 } });
    expect(await page.locator('[data-type="task.ended"] blockquote').textContent()).toBe(reason);
    expect(await page.locator('[data-type="task.progress"] blockquote').textContent()).toBe(progress);
  });

  test("a mention gives an agent a task, and someone who is added can then see the room", async () => {
    const room = await newRoom("Quarterly review");
    const outsider = await open("other", `/rooms/${room}`);
    await outsider
      .getByRole("alert")
      .getByText(/no such room/i)
      .waitFor();
    await outsider.getByRole("link", { name: "Rooms" }).click();
    await outsider.getByText("You are in no room yet").waitFor();

    const page = await open("user", "/rooms");
    await page.getByRole("searchbox").fill("QUARTERLY");
    await expect.poll(() => page.locator("tbody .name").allTextContents()).toEqual(["Quarterly review"]);
    expect(page.url()).toBe(`${hub.url}/rooms?q=QUARTERLY`);
    await page.getByRole("link", { name: "Quarterly review" }).click();
    await page.getByLabel("Mention an agent").selectOption("specialist");
    await page.keyboard.type("have a look");
    await page.keyboard.press("Enter");
    await hop(page, /specialist/).waitFor();

    await page.getByRole("button", { name: /participants/ }).click();
    await page.getByLabel("Add a person").fill("nobody");
    await page.keyboard.press("Enter");
    await page.getByRole("alert").getByText("nobody is not a registered").waitFor();
    await page.getByLabel("Add a person").fill("other");
    await page.getByLabel("Also let them read").check();
    await page.keyboard.press("Enter");
    await outsider.getByRole("link", { name: "Quarterly review" }).click();
    await outsider.getByText("@specialist have a look").first().waitFor();
  });

  test("erased content leaves the screen", async () => {
    const room = await newRoom("Erasure");
    const { body } = await post(room, "a home address");
    const page = await open("user", `/rooms/${room}`);
    await page.getByText("a home address").waitFor();
    await hub.apiAs("lead", "POST", "audit/erasures", { entries: [body.id] });
    await page.getByText("Its content has been erased.").waitFor();
    expect(await page.getByText("a home address").count()).toBe(0);
  });

  test("after a restart of the hub, each entry is there once", async () => {
    const room = await newRoom("Restart");
    const page = await open("user", `/rooms/${room}?show=all`);
    await post(room, "before");
    await page.getByText("before", { exact: true }).waitFor();
    await page.getByLabel("Message").fill("a draft");
    await hub.close();
    await page.getByText("Reconnecting…").waitFor();
    await page.context().setOffline(true);
    await hub.restart();
    await post(room, "missed");
    await page.context().setOffline(false);
    await page.getByText("Live", { exact: true }).waitFor();
    await post(room, "after");
    const ids = (await hub.entries(room)).map(({ id }) => id);
    expect(ids).toHaveLength(4);
    await expect.poll(() => entryIds(page)).toEqual(ids);
    expect(await page.getByLabel("Message").inputValue()).toBe("a draft");
  });

  test("a link works once, replaces a session only when asked, and signing out ends the session", async () => {
    const page = await open("user", "/inbox");
    const { url } = (await hub.apiAs("other", "POST", "sign-in-links", { next: "/grants" })).body;
    await page.goto(url);
    await page.getByText("You are already signed in").waitFor();
    expect([page.url(), await seriousFindings(page)]).toEqual([`${hub.url}/enter`, []]);
    await page.getByRole("button", { name: "Use the link" }).click();
    await page.getByTitle("Signed in as other").waitFor();
    expect(await page.evaluate(() => [document.cookie, { ...localStorage }])).toEqual(["", {}]);

    // The page's other requests learn of it first.
    await page.route("**/api/v1/session", (route) =>
      route.request().method() === "DELETE" ? route.fetch() : route.continue(),
    );
    await page.getByRole("button", { name: "Sign out" }).click();
    await page.waitForURL(`${hub.url}/sign-in`);
    await page.goto(url);
    await page.getByText("This link did not sign you in").waitFor();
    await page.goto(`${hub.url}/inbox`);
    await page.waitForURL(`${hub.url}/sign-in?next=%2Finbox`);

    // A link that is pasted over a spent one changes only the fragment.
    await page.goto(url);
    await page.getByText("This link did not sign you in").waitFor();
    await page.goto((await hub.apiAs("user", "POST", "sign-in-links", {})).body.url);
    await page.getByTitle("Signed in as user").waitFor();
  });
});
