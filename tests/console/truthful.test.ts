import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { decodeJwt } from "jose";
import { beforeAll, describe, expect, test } from "vitest";
import { CLI_CALLBACK, clientOf, codeRequest, people, visitor } from "../identity/sign-in-parties.ts";
import { inChromium, launchChromium } from "../support/browser.ts";
import { legate, signedIn } from "../support/cli.ts";
import { fitsItsWidth, openConsole, seriousFindings, startTask } from "../support/console.ts";
import { testHub } from "../support/hub.ts";
import { completes, mockAgent } from "../support/mock-agent.ts";
import { governed, onAgent, policyFolder } from "../support/policies.ts";

const GATE = onAgent("intern", '@id("gate") @approval("security")') + onAgent("quick", '@approval("security")');

inChromium("the console says only what is so", () => {
  let [browser, hub, folder] = [];
  beforeAll(async () => {
    folder = policyFolder(GATE);
    const [cast, agent] = [people(), await mockAgent()];
    agent.next = agent.job(completes);
    const users = [...cast.users, { id: "reader", groups: ["auditors"] }];
    const agents = [...cast.agents, { id: "quick", scope: ["security-scan:*"], url: agent.url }];
    const settings = { ...cast, users, agents, policies: folder, audit: { readers: ["auditors"] } };
    [browser, hub] = await Promise.all([launchChromium(), testHub(settings)]);
    governed(hub, folder);
  });
  const press = (page, name) => page.getByRole("button", { name, exact: true }).click();

  describe("audit", () => {
    async function roomWith(notes) {
      const token = await hub.login("other");
      const { body } = await hub.delegate(token, "orchestrator", { intent: "Review PR 7" });
      const { room } = decodeJwt(body.access_token);
      const note = (text) => hub.api(token, "POST", `rooms/${room}/notes`, { kind: "context", text });
      await Promise.all(Array.from({ length: notes }, (_, index) => note(`Note ${index}`)));
      return { room, note };
    }
    const verify = (page) => page.getByRole("button", { name: /^Verify/ }).click();
    const verdict = (page, text) => page.getByRole("region", { name: "Proofs" }).getByText(text).waitFor();
    const green = (page) => page.locator(".proofs .good").count();

    test("no forged, added, altered or missing row is under a green verdict", async () => {
      const { room } = await roomWith(3);
      const page = await openConsole(browser, hub, "other", `/audit?room=${room}`);
      await verify(page);
      await verdict(page, "Verified 4 entries");
      let forge = (items) => items;
      await page.route("**/api/v1/entries?*", async (route) => {
        const json = await (await route.fetch()).json();
        await route.fulfill({ json: { ...json, items: forge(json.items) } });
      });
      const [oldest, , second, newest] = (await hub.entries(room)).map(({ id }) => id);
      const altered = (change) => (items) => items.with(1, { ...items[1], ...change });
      const forgeries = [
        [altered({ actor: "lead" }), `Entry ${second} is shown differently`],
        [(items) => items.slice(1), `Entry ${newest} is in the signed record, but missing`],
        [altered({ content: { text: "Pay me" } }), `Entry ${second} is shown differently`],
        [(items) => items.slice(0, -1), `Entry ${oldest} is in the signed record, but missing`],
        [altered({ data: { kind: "decided" } }), `Entry ${second} is shown differently`],
        [(items) => [...items, { ...items[0], id: 1 }], "Entry 1 is shown, but not in"],
        [(items) => [items[0], ...items], `Entry ${newest} is repeated`],
        [altered({ content: null, erased: true }), `Entry ${second} is unchecked`, "shown differently"],
        [(items) => [{ ...items[0], id: 99_999 }, ...items], "Entry 99999 is unchecked", "is shown, but not in"],
      ];
      for (const [forgery, said, onceVerified] of forgeries) {
        forge = forgery;
        await press(page, "Refresh");
        await verdict(page, said);
        expect(await green(page)).toBe(0);
        if (!onceVerified) continue;
        await verify(page);
        await verdict(page, onceVerified);
      }
      await page.getByRole("row", { name: /99999/ }).getByText("not in the record").waitFor();
      expect(await seriousFindings(page)).toEqual([]);
    });

    test("the verdict follows the rows through more pages, a filter and a new entry", async () => {
      const { room, note } = await roomWith(101);
      const exact = '{"kind":"context","text":"Long","data":{"n":12345678901234567890123,"2":1.10}}';
      const headers = { authorization: `Bearer ${await hub.login("other")}`, "content-type": "application/json" };
      const posted = (body) => fetch(`${hub.url}/api/v1/rooms/${room}/notes`, { method: "POST", headers, body });
      expect((await posted(exact)).ok).toBe(true);
      const page = await openConsole(browser, hub, "other", `/audit?room=${room}`);
      await verify(page);
      await verdict(page, "Verified 100 entries");
      await press(page, "Show more");
      await verdict(page, "Verified 103 entries");
      await note("Later");
      await press(page, "Refresh");
      await verdict(page, /Entry \d+ is unchecked/);
      expect(await green(page)).toBe(0);
      await page.locator("tr", { hasText: "Later" }).getByText("unchecked").waitFor();
      await verify(page);
      await verdict(page, "Verified 104 entries");
      await page.getByLabel("Agent", { exact: true }).fill("orchestrator");
      await press(page, "Apply");
      await verdict(page, "Verified 1 entry");
    });

    test("rows show the words, the room and what changed, and link only a room that opens", async () => {
      const { room } = await roomWith(0);
      for (const label of ["Draft", "Final"]) await hub.apiAs("other", "PATCH", `rooms/${room}`, { label });
      await hub.apiAs("lead", "POST", "users", {
        id: "ada",
        name: "Ada Old",
        groups: ["sales"],
        apiKey: "first-key-0123456789",
      });
      await hub.apiAs("lead", "PATCH", "users/ada", {
        name: "Ada New",
        groups: ["sales", "security"],
        apiKey: "second-key-0123456789",
        disabled: true,
      });
      await hub.use(GATE.replace('"gate"', '"renamed"'));
      await hub.use(GATE);
      expect(JSON.stringify(await hub.entries())).not.toMatch(/Ada (Old|New)|-key-0123/);

      const page = await openConsole(browser, hub, "lead", "/audit");
      for (const text of [
        "lead added Ada New (ada)",
        "The groups changed from sales to sales security.",
        "The status changed from active to disabled.",
        "The name changed.",
        "The secret or API key changed.",
        "The label changed from Draft to Final.",
        "The policy renamed was removed.",
      ])
        await page.getByText(text).waitFor();
      const opened = (on) => on.getByRole("row", { name: /delegation.opened/ }).first();
      await opened(page).locator(".quoted").getByText("Review PR 7").waitFor();
      expect(await opened(page).getByRole("link").getAttribute("href")).toBe(`/rooms/${room}`);
      expect(await seriousFindings(page)).toEqual([]);
      await page.setViewportSize({ width: 390, height: 844 });
      expect(await fitsItsWidth(page)).toBe(true);

      const reading = await openConsole(browser, hub, "reader", "/audit?type=delegation.opened");
      await opened(reading)
        .getByText(`Room ${room.slice(-6)}`)
        .waitFor();
      await opened(reading).getByRole("button").click();
      await reading.getByRole("link", { name: "Audit this room" }).waitFor();
      expect(await reading.locator('main a[href^="/rooms/"]').count()).toBe(0);
    });
  });

  describe("policies", () => {
    test("an answer stands only under its own fields", async () => {
      const page = await openConsole(browser, hub, "user", "/policies?chain=user+orchestrator");
      const [chain, answer] = [page.getByLabel("Chain"), page.locator(".verdict")];
      await answer.getByText("Yes, it would be allowed").waitFor();
      await chain.fill("user intern");
      expect(await answer.innerText()).toBe("");
      await press(page, "Check");
      await answer.getByRole("link", { name: "gate" }).click();
      await chain.fill("user orchestrator");
      await page.getByLabel("Room").fill("not-mine");
      await press(page, "Check");
      await answer.getByText("user is in no room with that id").waitFor();
      await page.goBack();
      await answer.getByText("Only after approval").waitFor();
      expect([await chain.inputValue(), await page.getByLabel("Room").inputValue()]).toEqual(["user intern", ""]);

      await chain.fill("user orchestrator repos");
      await page.getByLabel("Operation").fill("push");
      await page.getByLabel("Arguments").fill("[1]");
      await press(page, "Check");
      await page.getByRole("alert").getByText("The arguments must be a JSON object").waitFor();
      await page.getByLabel("Arguments").fill("{}");
      await press(page, "Check");
      await answer.getByText("unknown_operation").waitFor();
    });

    test("a reload says what it changed, whatever the page had read", async () => {
      const page = await openConsole(browser, hub, "lead", "/policies");
      await page.getByRole("article", { name: "gate", exact: true }).waitFor();
      await hub.use("");
      writeFileSync(join(folder, "rules.cedar"), GATE);
      await press(page, "Reload the files");
      await page.getByText("The new set is in force").waitFor();
      await hub.use(`${GATE}\n`);
      await press(page, "Reload the files");
      await page.getByText(/This reload changed no policy.*had changed since this page/).waitFor();
      await page.route("**/reload", (route) => route.abort());
      await press(page, "Reload the files");
      await page.getByText("The hub did not confirm the reload").waitFor();
    });
  });

  describe("grants", () => {
    async function granted(id, parameters) {
      const person = visitor(hub);
      await person.signIn();
      const request = await codeRequest(await clientOf(hub, id), parameters);
      return (await request.redeem(await person.answer(request.url))).access_token;
    }
    const confirm = (page) => page.getByRole("dialog").getByRole("button", { name: "Revoke" }).click();

    test("a handoff that is approved after its caller has gone is nowhere shown as running", async () => {
      const login = await hub.login("other");
      const ask = async () => (await hub.delegate(login, "intern", { intent: "Left at the gate" })).body;
      const { approval_id, delegation_id, room } = await ask();
      await hub.decide(approval_id, "lead");
      const states = async () => [
        (await hub.api(login, "GET", `rooms/${room}`)).body.state,
        (await hub.api(login, "GET", "rooms?state=active")).body.items.some(({ id }) => id === room),
        (await hub.apiAs("other", "GET", "grants/work")).body.items.find(({ id }) => id === delegation_id).state,
        (await hub.approval(approval_id)).uncollected,
      ];
      expect(await states()).toEqual(["idle", false, "not_started", true]);
      const page = await openConsole(browser, hub, "other", "/grants");
      await page.locator("tr", { hasText: /approved, not started.*Left at the gate/ }).waitFor();
      await page.goto(`${hub.url}/rooms/${room}`);
      await page.locator(".figure", { hasText: /intern.*approved/ }).waitFor();
      await page.goto(`${hub.url}/inbox/approvals/${approval_id}`);
      await page.getByText("Nothing has run yet").waitFor();

      expect(await ask()).toHaveProperty("access_token");
      expect(await states()).toEqual(["active", true, "running", false]);
      await page.getByText("Nothing has run yet").waitFor({ state: "detached" });

      const revoked = (await hub.delegate(login, "intern", { intent: "Never taken up" })).body;
      await hub.decide(revoked.approval_id, "lead");
      await hub.api(login, "POST", `delegations/${revoked.delegation_id}/revoke`, {});
      await page.goto(`${hub.url}/inbox/approvals/${revoked.approval_id}`);
      await page.getByText("It never ran").waitFor();
      const shown = await legate(["approvals", "show", revoked.approval_id], { env: signedIn(hub.as("lead")) });
      expect(shown.stdout).toMatch(/Ran\W+no/);
    });

    test("all work is listed with what started it, and a revoke says what happened", async () => {
      const held = await granted("orchestrator", { scope: "security-scan:*" });
      expect((await hub.apiAs("user", "GET", "grants/work")).body.items).toEqual([]);
      const below = (await hub.delegate(held, "specialist", { intent: "Under a consent" })).body;
      const specialist = (await hub.exchange(below.access_token, { client: "specialist" })).body.access_token;
      await hub.delegate(specialist, "intern");
      const app = { client_name: "Planner", redirect_uris: [CLI_CALLBACK], token_endpoint_auth_method: "none" };
      const registering = {
        method: "POST",
        headers: { "content-type": "application/json" },
        body: JSON.stringify(app),
      };
      const { client_id } = await (await fetch(`${hub.url}/register`, registering)).json();
      const login = await granted(client_id, { redirect_uri: CLI_CALLBACK });
      await hub.delegate(login, "intern", { intent: "From an app" });
      const { key } = (await hub.apiAs("lead", "POST", "api-keys", { principal: "user", name: "laptop" })).body;
      const byKey = await hub.form("/token", {
        grant_type: "client_credentials",
        client_id: "user",
        client_secret: key,
      });
      await hub.delegate(byKey.body.access_token, "orchestrator", { intent: "From a key" });

      const page = await openConsole(browser, hub, "user", "/rooms");
      await startTask(page, "quick", "From a browser");
      const { id: approval, delegation } = await hub.pending("From a browser");
      await page.goto(`${hub.url}/grants`);
      const row = (name) => page.getByRole("region", { name: "Unfinished work" }).locator("tr", { hasText: name });
      for (const said of [
        /waiting for approval.*Under a consent.*orchestrator started it under your grant/,
        /waiting for approval.*From an app.*A program that calls itself Planner/,
        /running.*From a key.*It was started with your API key laptop/,
        /waiting for approval.*From a browser.*You started it in this browser session/,
      ])
        await row(said).waitFor();
      expect(await seriousFindings(page)).toEqual([]);
      expect((await hub.apiAs("user", "GET", "grants/work")).body.items[0].startedBy).toMatchObject({
        type: "session",
        isThisSession: false,
      });
      expect((await hub.apiAs("other", "GET", "grants/work?user=user")).status).toBe(403);
      expect((await hub.api(login, "GET", "grants/work")).status).toBe(403);

      await row(/From a browser/)
        .getByRole("button")
        .click();
      await hub.decide(approval, "lead");
      const id = delegation.id ?? delegation;
      await expect
        .poll(async () => (await hub.apiAs("user", "GET", `delegations/${id}`)).body.outcome)
        .toBe("completed");
      await confirm(page);
      await page.getByText("Nothing was revoked, because the work handed to quick had already completed").waitFor();

      await press(page, "Revoke the grant to orchestrator");
      await confirm(page);
      await page.getByText("Your grant to orchestrator is revoked. That ended 1 piece of work.").waitFor();
      await press(page, "Revoke a program's sign-in");
      const env = signedIn(hub.as("user"));
      const [ofGrant, ofWork] = await Promise.all([
        legate(["grants", "revoke", decodeJwt(login).grant_id], { env }),
        legate(["delegations", "revoke", id], { env }),
      ]);
      expect([ofGrant.stdout, ofWork.stdout].join()).toMatch(/ended 1 piece of work.*Nothing was revoked.*completed/s);
      await confirm(page);
      await page.getByText("The program's sign-in had already ended.").waitFor();
      await expect.poll(() => row(/started/).count()).toBe(1);
    });
  });
});
