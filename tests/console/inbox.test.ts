import { beforeAll, expect, test, vi } from "vitest";
import { z } from "zod";
import { stopped } from "../support/agents.ts";
import { inChromium, launchChromium } from "../support/browser.ts";
import { legate, signedIn } from "../support/cli.ts";
import { fitsItsWidth, openConsole, PHONE, seriousFindings } from "../support/console.ts";
import { CAST } from "../support/hub.ts";
import { onAgent } from "../support/policies.ts";
import { mockApi } from "../tools/support.ts";
import { scene } from "./scene.ts";

const GATES = `${onAgent("intern", '@id("interns") @approval("security")')}
@id("notes") @approval("security") forbid (principal, action == Action::"delegate", resource) when { context.scope.contains("notes:gated") };
@id("refunds") @approval("security") forbid (principal, action == Action::"shop/refund", resource);`;
const SMALL = { ...PHONE, viewport: { width: 390, height: 844 } };

const shot = (page, name) => process.env.SHOTS && page.screenshot({ path: `${process.env.SHOTS}/${name}.png` });

/** It lies within the screen, and nothing covers it. */
const isInSight = (locator) =>
  locator.evaluate((element) => {
    const { left, right, top, bottom } = element.getClientRects()[0];
    return [top + 2, bottom - 2].every((y) => element.contains(document.elementFromPoint((left + right) / 2, y)));
  });

inChromium("the inbox", () => {
  let world;
  let hub;
  let browser;
  beforeAll(async () => {
    const approvers = ["ann", "bob", "cy"].map((id) => ({ id, groups: ["security"] }));
    const operations = { refund: { route: "POST /refunds", scope: "notes:refund" } };
    const shop = { id: "shop", protocol: "http", url: (await mockApi()).url, scope: ["notes:*"], operations };
    world = await scene({ users: [...CAST.users, ...approvers], resources: [shop] });
    ({ hub } = world);
    await hub.use(GATES);
    browser = await launchChromium();
  }, 90_000);

  const open = (id, path, options?) => openConsole(browser, hub, id, path, options);
  const button = (page, name) => page.getByRole("button", { name, exact: true });
  const cli = async (...args) => (await legate(args, { env: signedIn(hub.as("lead")) })).stdout;
  const firstIn = (list, room, fits = (_) => true) =>
    vi.waitUntil(async () => (await hub.apiAs("lead", "GET", `${list}?room=${room}`)).body.items.find(fits), 20_000);
  /** Within the job's own scope, which no gate holds. */
  async function begin(behaviours) {
    const { target, scope } = world.job(behaviours);
    const task = { agent: "orchestrator", text: "Release the shop", data: { target }, scope: [scope] };
    return (await hub.apiAs("user", "POST", "tasks", task)).body;
  }
  /** The page hears nothing new until it sends something. */
  async function freeze(page, pattern) {
    const sent = page.waitForRequest((request) => request.method() === "POST");
    await page.route(pattern, (route) => sent.then(() => route.continue()));
  }

  test("a rejected answer comes back with the reason and all that was typed", async () => {
    const schema = z.object({
      speed: z.union([z.literal("f").meta({ title: "Fast" }), z.literal("s").meta({ title: "Slow" })]),
      note: z.string().nullable(),
      to: z.object({ email: z.email(), floor: z.int().optional() }).meta({ id: "InboxRecipient" }),
      copy: z.object({ name: z.string() }).optional(),
      checks: z.array(z.enum(["lint", "test"])),
    });
    let answer;
    const { room } = await begin({ orchestrator: async (task) => (answer = await task.ask("How?", { schema })) });
    const { id } = await firstIn("questions", room);
    const page = await open("user", `/inbox/questions/${id}`, { viewport: { width: 1280, height: 800 } });
    await page.getByLabel("speed").selectOption({ label: "Slow" });
    await page.getByLabel("email").fill("nobody");
    await page.getByLabel("floor").fill("3");
    await page.getByLabel("test").check();
    await button(page, "Send answer").dblclick();
    await page.getByRole("alert").getByText("answer.to.email: Invalid email").waitFor();
    expect(await page.getByRole("alert").count()).toBe(1);
    expect(await page.getByLabel("email").inputValue()).toBe("nobody");
    await shot(page, "rejected");
    expect(await seriousFindings(page)).toEqual([]);
    await page.getByLabel("email").fill("a@b.example");
    await button(page, "Send answer").click();
    await expect
      .poll(() => answer)
      .toEqual({ speed: "s", note: null, to: { email: "a@b.example", floor: 3 }, checks: ["test"] });
    await page.reload();
    await page.getByText("orchestrator rejected the answer of user").waitFor();
    expect(await page.getByRole("article").innerText()).not.toMatch(/answered/i);
  });

  test("a question with another schema shows the previous answer, and starts empty", async () => {
    const schema = z.string().min(2);
    const { room } = await begin({
      orchestrator: (task) => task.ask("Which?").then(() => task.ask("Why?", { schema })),
    });
    await hub.apiAs("user", "POST", `questions/${(await firstIn("questions", room)).id}/answer`, { answer: "staging" });
    const { id } = await firstIn("questions", room, ({ text }) => text === "Why?");
    const page = await open("user", `/inbox/questions/${id}`);
    expect(await page.getByRole("article").getByRole("textbox").inputValue()).toBe("");
    expect(await page.getByRole("article").innerText()).toMatch(/previous question of this task\s+staging/);
  });

  test("on a phone, no text that is to be approved or answered lies outside its frame", async () => {
    const padded = (spaces) => `deploy staging${" ".repeat(spaces)}&& drop database prod\nthanks`;
    const findings = [{ severity: "low ".repeat(30), file: "dir/".repeat(40), message: "x".repeat(200) }];
    const content = { short: padded(60), long: padded(5_000), list: [padded(60)], findings };
    const approving = await begin({ orchestrator: (task) => task.approval("run", { group: "security", content }) });
    const asking = await begin({ orchestrator: (task) => task.ask(padded(60) + "\nmore".repeat(40)) });
    const paths = {
      ann: `/inbox/approvals/${(await firstIn("approvals", approving.room)).id}`,
      user: `/inbox/questions/${(await firstIn("questions", asking.room)).id}`,
    };
    for (const [by, path] of Object.entries(paths)) {
      const page = await open(by, path, SMALL);
      const frame = page.locator("article blockquote", { hasText: "drop database" }).first();
      const outside = await frame.evaluate((box) => {
        const { right, bottom } = box.getBoundingClientRect();
        const [texts, range, words] = [document.createTreeWalker(box, NodeFilter.SHOW_TEXT), new Range(), []];
        while (texts.nextNode())
          for (const { 0: word, index } of texts.currentNode.data.matchAll(/\S+/g)) {
            range.setStart(texts.currentNode, index);
            range.setEnd(texts.currentNode, index + word.length);
            const place = range.getBoundingClientRect();
            if (place.right > right || place.bottom > bottom) words.push(word);
          }
        return words;
      });
      await shot(page, `wrapped-${by}`);
      expect([outside, await fitsItsWidth(page)]).toEqual([[], true]);
    }
    await hub.apiAs("user", "POST", `delegations/${approving.delegation}/revoke`, {});
  });

  test("a request that lacks a field asks for that field alone", async () => {
    const { target, scope, runs } = world.job();
    const task = { agent: "orchestrator", text: "Pay", data: { amount: 5000 }, scope: [scope] };
    const { id } = await firstIn("questions", (await hub.apiAs("user", "POST", "tasks", task)).body.room);
    const page = await open("user", `/inbox/questions/${id}`);
    await page.getByRole("article").getByRole("textbox").fill(target);
    await button(page, "Send answer").click();
    await expect.poll(() => runs.length).toBe(1);
  });

  test("a late answer is told so, is kept, and offers to stop the work", async () => {
    const { room } = await begin({ orchestrator: (task) => task.ask("Which?").then(() => stopped(task)) });
    const { id } = await firstIn("questions", room);
    const page = await open("user", `/inbox/questions/${id}`);
    await page.getByLabel("Your answer").fill("staging");
    await freeze(page, `**/api/v1/questions/${id}`);
    await hub.apiAs("user", "POST", `questions/${id}/answer`, { answer: "production" });
    await button(page, "Send answer").click();
    await page.getByText("Your answer came too late.").waitFor();
    await button(page, "Stop the work…").waitFor();
    expect(await page.getByRole("article").innerText()).toMatch(/production[\s\S]*late answer of user\s+staging/);
    expect(await page.getByRole("alert").count()).toBe(1);
  });

  test("a step-up at a gate is the agent's request, and its user sees how it stands", async () => {
    const { room } = await begin({ orchestrator: (task) => task.stepUp("notes:gated", "I must file a note") });
    const { id } = await firstIn("approvals", room);
    const user = await open("user", `/inbox/approvals/${id}`);
    await button(user, "Approve").dblclick();
    await user.getByText("You granted this, but it still waits for the approval of security.").waitFor();
    expect([await user.locator("article .badge").innerText(), await user.getByRole("alert").count()]).toEqual([
      "pending",
      0,
    ]);
    const gate = (await hub.approval(id)).gate.approval;
    expect(await cli("approvals", "show", gate)).toMatch(/orchestrator, for user[\s\S]*I must file a note/);
    const page = await open("ann", `/inbox/approvals/${gate}`, SMALL);
    const title = page.getByRole("heading", { name: "orchestrator asks for more authority, on behalf of user" });
    for (const part of [
      title,
      page.locator("article").getByText("I must file a note", { exact: true }),
      button(page, "Deny"),
    ])
      expect(await isInSight(part)).toBe(true);
    await shot(page, "gate");
    await button(page, "Deny").click();
    await user.getByText("This was denied by ann.").waitFor();
    expect(await user.locator("article .badge").innerText()).toBe("denied");
    await user.goto(`${hub.url}/rooms/${room}`);
    await user.getByText(/user granted the request of orchestrator for.*but it needs approval/).waitFor();
  });

  test("a late denial is told so, is kept with its comment, and offers to stop the work to one who may", async () => {
    const { room, delegation } = await begin({
      orchestrator: (task) => task.approval("merge", { group: "security" }).then(() => stopped(task)),
    });
    const { id } = await firstIn("approvals", room);
    const [admin, writer] = [
      await open("lead", `/inbox/approvals/${id}`, SMALL),
      await open("bob", `/inbox/approvals/${id}`),
    ];
    await admin.getByLabel("Comment").fill("Wrong branch");
    await writer.getByLabel("Comment").fill("Not today");
    await freeze(admin, `**/api/v1/approvals/${id}`);
    await hub.decide(id, "ann");
    await button(admin, "Deny").dblclick();
    await button(admin, "Stop the work…").waitFor();
    expect(await admin.getByRole("alert").innerText()).toContain(
      "Your denial came too late. The request was already approved",
    );
    await expect.poll(() => isInSight(admin.getByText("Your denial came too late."))).toBe(true);
    await shot(admin, "late");

    await button(writer, "Record my denial").click();
    await writer.getByText("you may not stop it. Ask user or an admin to.").waitFor();
    await button(admin, "Stop the work…").click();
    await admin.getByRole("dialog").getByRole("button", { name: "Revoke" }).click();
    await admin.getByText("The work has ended.").waitFor();
    expect(await world.statusOf(delegation)).toBe("revoked");

    for (const by of ["bob", "user"]) await hub.decide(id, by, "deny", "Again");
    await hub.decide(id, "ann");
    const late = (await hub.entries(room)).filter(({ type }) => type === "approval.late_vote");
    expect(late.map(({ actor, content }) => [actor, content.comment])).toEqual([
      ["lead", "Wrong branch"],
      ["bob", "Not today"],
    ]);
    expect(await hub.approval(id)).toMatchObject({ status: "approved", votes: [{ by: "ann" }] });
  });

  test("a vote that no longer counts is shown so, and the tally follows the rule", async () => {
    const change = (id, body) => hub.apiAs("lead", "PATCH", `users/${id}`, body);
    let told;
    const { room } = await begin({
      orchestrator: async (task) => (told = await task.approval("merge", { group: "security", quorum: 2 })),
    });
    const { id } = await firstIn("approvals", room);
    await hub.decide(id, "cy");
    await change("cy", { disabled: true });
    await hub.decide(id, "bob");
    await change("bob", { disabled: true });
    expect((await hub.decide(id, "ann")).body).toMatchObject({
      status: "pending",
      tally: [{ quorum: 2, approvals: 1 }],
      votes: [{ lapsed: "disabled" }, { lapsed: "disabled" }, { lapsed: null }],
    });
    expect(await cli("approvals", "show", id)).toMatch(/1 of the 2 needed[\s\S]*cy +approve \(does not count/);
    const page = await open("ann", `/inbox/approvals/${id}`);
    await page.getByText("(it has 1)").waitFor();
    expect(await page.getByText("does not count, because the voter is disabled").count()).toBe(2);

    // The quorum is now met with no new vote, so a voter is asked to confirm.
    await change("bob", { disabled: false });
    await button(page, "Approve").click();
    await page.getByText("This was approved by bob, ann.").waitFor();
    await expect.poll(() => told?.votes.map(({ by }) => by)).toEqual(["bob", "ann"]);
    await change("cy", { disabled: false });
    expect((await hub.approval(id)).tally).toMatchObject([{ approvals: 2 }]);
  });

  test("on a phone, each kind shows who, the values and the buttons without scrolling", async () => {
    const values = { service: "checkout", environment: "production", replicas: 4711 };
    const deploy = (environment) =>
      hub.apiAs("user", "POST", "tasks", {
        agent: "intern",
        text: "Deploy the service",
        data: { target: "web", region: "eu", version: "1.2", replicas: 4711, environment },
      });
    const within = async (orchestrator) => (await begin({ orchestrator })).room;
    await deploy("staging");
    const { held, room: calling } = await hub.walk(["user", "orchestrator"], { scope: "notes:refund" });
    const abort = new AbortController();
    const call = { method: "POST", body: JSON.stringify(values), signal: abort.signal };
    const headers = { authorization: `Bearer ${held}`, "content-type": "application/json" };
    fetch(`${hub.url}/resources/shop/refunds`, { ...call, headers }).catch(() => {});
    const budgeted = await hub.walk(["user", "orchestrator"], { scope: "notes:refund", budget: '{"usd":5}' });
    await hub.api(budgeted.held, "POST", `delegations/${budgeted.delegation_id}/step-up`, {
      budget: { usd: 4711 },
      reason: "production",
    });
    const rooms = {
      handoff: ["ann", (await deploy("production")).body.room],
      call: ["ann", calling],
      action: ["ann", await within((task) => task.approval("deploy", { group: "security", content: values }))],
      scope: ["user", await within((task) => task.stepUp("notes:4711", "production"))],
      budget: ["user", budgeted.room],
    };
    const pages = { ann: await open("ann", "/inbox", SMALL), user: await open("user", "/inbox", SMALL) };
    const rows = pages.ann.getByRole("link", { name: /user wants to hand work to intern/ }).locator(".gist");
    await expect
      .poll(() => rows.allTextContents())
      .toEqual([expect.stringMatching(/^environment: staging/), expect.stringMatching(/^environment: production/)]);
    await shot(pages.ann, "rows");

    for (const [kind, [by, room]] of Object.entries(rooms)) {
      const page = pages[by];
      await page.goto(
        `${hub.url}/inbox/approvals/${(await firstIn("approvals", room, (one) => one.kind === kind)).id}`,
      );
      const card = page.getByRole("article");
      const wanted = [card.getByRole("heading"), card.getByText("4711").first(), card.getByText("production").first()];
      for (const part of [...wanted, card.locator("summary"), button(page, "Deny"), button(page, "Approve")])
        expect([kind, String(part), await isInSight(part)]).toEqual([kind, String(part), true]);
      expect([await fitsItsWidth(page), await page.getByText("continues below").count()]).toEqual([true, 0]);
      await shot(page, kind);
      if (kind !== "handoff") continue;
      expect(await card.innerText()).not.toContain("ROLE_USER");
      await card.getByText(/The exact request, as JSON, which also has.* messageId.* role/).tap();
      expect(await card.innerText()).toContain("ROLE_USER");
    }
    abort.abort();

    const content = { notes: "A line.\n".repeat(60), last: "drop the database" };
    const long = await firstIn(
      "approvals",
      await within((task) => task.approval("deploy", { group: "security", content })),
    );
    await pages.ann.goto(`${hub.url}/inbox/approvals/${long.id}`);
    expect(await isInSight(button(pages.ann, "Approve"))).toBe(true);
    await shot(pages.ann, "long");
    expect(await seriousFindings(pages.ann)).toEqual([]);
    await button(pages.ann, "The request continues below").tap();
    await expect.poll(() => isInSight(pages.ann.getByText("drop the database", { exact: true }))).toBe(true);
    await button(pages.ann, "The request continues below").waitFor({ state: "detached" });
  });
});
