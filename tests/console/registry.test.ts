import { beforeAll, expect, test } from "vitest";
import { connector, hubFor } from "../connect/parties.ts";
import { inChromium, launchChromium } from "../support/browser.ts";
import { fitsItsWidth, openConsole, PHONE, seriousFindings } from "../support/console.ts";
import { CAST, testHub } from "../support/hub.ts";
import { completes, mockAgent } from "../support/mock-agent.ts";

const MARKUP = '<img src="/planted.png" onerror="alert(1)"> [click](javascript:alert(1)) \u202egnp.exe';
const SHOWN = MARKUP.replace("\u202e", "‹U+202E›");
const skill = (id, description) => ({ id, name: id, description, tags: [] });

inChromium("the console's agents", () => {
  let [browser, hub, scanner, hostile] = [];
  beforeAll(async () => {
    scanner = await mockAgent({ card: { skills: [skill("security-scan", "Finds vulnerabilities")] } });
    hostile = await mockAgent({
      card: {
        name: MARKUP,
        description: `${MARKUP} ${"x".repeat(500)}`,
        iconUrl: `${scanner.url}/planted.png`,
        documentationUrl: "javascript:alert(1)",
        provider: { organization: MARKUP, url: "/planted" },
        skills: [{ id: MARKUP, name: MARKUP, description: MARKUP, tags: [MARKUP], examples: [MARKUP] }],
      },
    });
    const urls = { specialist: scanner.url, intern: hostile.url };
    const agents = CAST.agents.map((agent) => ({ ...agent, url: urls[agent.id] }));
    [browser, hub] = await Promise.all([launchChromium(), testHub({ agents })]);
  });

  test("a user finds an agent by its skill, reads its card, and starts a task with it", async () => {
    scanner.next = scanner.job(completes);
    const page = await openConsole(browser, hub, "user", "/registry");
    const listed = () => page.getByRole("list", { name: "Agents" }).getByRole("link").allTextContents();
    await expect.poll(listed).toEqual(["intern", "orchestrator", "specialist"]);
    expect(await seriousFindings(page)).toEqual([]);
    await page.getByRole("searchbox").fill("nothing");
    await page.getByText("No agent matches").waitFor();
    await page.getByRole("searchbox").fill("");
    await expect.poll(listed).toHaveLength(3);
    await page.getByRole("combobox", { name: "Skill" }).selectOption("security-scan");
    await page.waitForURL(`${hub.url}/registry?skill=security-scan`);
    await expect.poll(listed).toEqual(["specialist"]);
    await page.getByRole("link", { name: "specialist" }).click();
    for (const text of [
      "Finds vulnerabilities",
      `${hub.url}/agents/specialist/`,
      "Unsigned",
      "Nothing has been handed",
    ])
      await page.getByText(text).waitFor();
    expect(await page.getByRole("button", { name: /Refresh|Register/ }).count()).toBe(0);

    await page.getByRole("button", { name: "Start a task" }).click();
    await page.getByRole("dialog").locator("textarea[name=text]").fill("Review PR 123");
    await page.getByRole("dialog").locator("[type=submit]").click();
    await page.waitForURL(/\/rooms\//);
    await page.goto(`${hub.url}/registry/specialist`);
    await page.getByText("Review PR 123").waitFor();
    expect(await page.locator(".recent a").getAttribute("href")).toMatch(/^\/rooms\/.+\?hop=./);
    expect(await seriousFindings(page)).toEqual([]);
  });

  test("a mistyped address leads a person back to the console, and gives a program a problem", async () => {
    const page = await openConsole(browser, hub, "user", "/registry");
    expect((await page.goto(`${hub.url}/regstry`)).status()).toBe(404);
    await page.getByRole("link", { name: "Open the console" }).click();
    await page.waitForURL(`${hub.url}/rooms`);
    expect((await (await fetch(`${hub.url}/regstry`)).json()).rule).toBe("not_found");
  });

  test("a hostile card is text, and fits a phone", async () => {
    const page = await openConsole(browser, hub, "user", "/registry", PHONE);
    await page.locator(".quoted").getByText(SHOWN).first().waitFor();
    expect(await fitsItsWidth(page)).toBe(true);
    await page.getByRole("link", { name: "intern" }).click();
    await page.getByText("The card as JSON").click();
    await page.getByText('"iconUrl"').waitFor();
    const text = await page.getByRole("main").innerText();
    expect(text.split(SHOWN).length).toBeGreaterThan(8);
    expect(text).not.toContain("\u202e");
    expect(await page.locator("main img, main .quoted a, [href*=planted], [href^=javascript]").count()).toBe(0);
    expect(await fitsItsWidth(page)).toBe(true);
  });

  test("an admin previews a card, registers the agent, is shown its secret once, and refreshes it", async () => {
    const agent = await mockAgent({ card: { supportedInterfaces: [] } });
    const page = await openConsole(browser, hub, "lead", "/registry", {
      permissions: ["clipboard-read", "clipboard-write"],
    });
    await page.getByRole("button", { name: "Register an agent" }).click();
    await page.getByLabel("URL of the agent").fill(agent.url);
    await page.keyboard.press("Enter");
    await page.getByText("The hub cannot use").waitFor();
    expect(await page.getByLabel("Scope", { exact: true }).count()).toBe(0);

    agent.card.supportedInterfaces = [{ url: `${agent.url}/rpc`, protocolBinding: "JSONRPC", protocolVersion: "1.0" }];
    await page.getByRole("button", { name: "Preview" }).click();
    await page.getByLabel("Scope", { exact: true }).fill("notes:* mock:*");
    await page.getByLabel("Id", { exact: true }).fill("intern");
    const kind = page.getByRole("combobox", { name: "Credential for calling the agent" });
    const readAgain = async () => {
      await Promise.all([
        page.waitForResponse("**/cards/preview"),
        page.getByRole("button", { name: "Preview" }).click(),
      ]);
      await page.getByRole("button", { name: "Register", exact: true, disabled: false }).waitFor();
    };
    await kind.selectOption({ label: "A bearer token" });
    const token = page.getByRole("dialog").locator("input[type=password]");
    await token.fill("for-this-address");
    await readAgain();
    expect(await token.inputValue()).toBe("for-this-address");
    // Another address gets no credential that was typed for the first. The rest of the form is kept.
    await page.getByLabel("URL of the agent").fill(`${agent.url}/`);
    expect(await page.getByLabel("Id", { exact: true }).isVisible()).toBe(false);
    await readAgain();
    expect([await token.count(), await page.getByLabel("Id", { exact: true }).inputValue()]).toEqual([0, "intern"]);
    await page.getByLabel("Id", { exact: true }).press("Enter");
    await page.getByText("is taken").waitFor();
    expect(await seriousFindings(page)).toEqual([]);
    await page.keyboard.press("Escape");
    expect(await page.getByRole("dialog").count()).toBe(1);

    // The dialog is closed while the hub has yet to answer.
    const held = new Promise((resolve) => page.route("**/v1/agents", resolve, { times: 1 }));
    await page.getByLabel("Id", { exact: true }).fill("newcomer");
    await page.keyboard.press("Enter");
    await page.getByRole("button", { name: "Close" }).press("Enter");
    await page.getByRole("dialog").waitFor({ state: "detached" });
    await (await held).continue();
    await page.getByRole("button", { name: "Copy the secret" }).press("Escape");
    await page.getByRole("button", { name: "Copy the secret" }).click();
    await page.getByText("Copied").waitFor({ state: "attached" });
    const client_secret = await page.evaluate(() => navigator.clipboard.readText());
    const login = await hub.form("/token", { grant_type: "client_credentials", client_id: "newcomer", client_secret });
    expect(login.status).toBe(200);

    await page.getByRole("link", { name: "Done" }).click();
    await page.getByRole("heading", { name: "At this hub" }).waitFor();
    await page.getByText("Does as it is scripted").waitFor();
    await page.getByText("mock:*").waitFor();
    expect(await page.content()).not.toContain(client_secret);
    await agent.close();
    await page.getByRole("button", { name: "Refresh the card" }).click();
    await page.getByText("found a problem").waitFor();
    expect(await page.locator(".badge").allTextContents()).toEqual(["down"]);
  });

  test("an agent that dials the hub shows whether it is there", async () => {
    const own = await hubFor({ laptop: {} });
    const page = await openConsole(browser, own, "user", "/registry");
    await page.getByText("never connected").waitFor();
    const link = await connector(own.as("laptop"), scanner.url, { replica: "kitchen" });
    await page.getByText("1 replica, since").waitFor();
    await page.getByRole("link", { name: "laptop" }).click();
    await page.getByText("kitchen").waitFor();
    await link.close();
    await page.getByText("last seen").waitFor();
    expect(await page.locator(".badge").allTextContents()).toEqual(["unavailable", "away"]);
    expect(await seriousFindings(page)).toEqual([]);
  });
});
