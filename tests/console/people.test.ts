import { beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { realProvider } from "../identity/recheck-parties.ts";
import { clientOf, codeRequest, PASSWORD, people, visitor } from "../identity/sign-in-parties.ts";
import { inChromium, launchChromium } from "../support/browser.ts";
import { legate } from "../support/cli.ts";
import { fitsItsWidth, openConsole, PHONE, seriousFindings, watchedPage } from "../support/console.ts";
import { CAST, secretOf, testHub } from "../support/hub.ts";
import { governed, onAgent, policyFolder } from "../support/policies.ts";
import { freePort } from "../support/ports.ts";

let hub, idp;
beforeAll(async () => {
  const port = await freePort();
  idp = await realProvider(`http://127.0.0.1:${port}`, {
    claims: { openid: ["sub"], profile: ["groups", "name", "preferred_username"] },
  });
  const policies = policyFolder(
    onAgent("intern", '@id("two-for-interns") @approval("mentors") @quorum("2")') +
      onAgent("specialist", '@id("trial") @logOnly @approval("security")', "when { context.depth > 5 }"),
  );
  const settings = {
    port,
    policies,
    agents: people().agents,
    users: [...CAST.users, { id: "auditor", groups: ["auditors"] }],
    audit: { readers: ["auditors"] },
    identityProviders: [idp.settings],
  };
  hub = governed(await testHub(settings), policies);
});

const admin = async (...request) => (await hub.apiAs("lead", ...request)).body;
const statusOf = async ({ delegation_id }) => (await admin("GET", `delegations/${delegation_id}`)).status;
const newRoom = async (by = "user") => (await hub.apiAs(by, "POST", "rooms", { title: "Plans" })).body.id;
const add = async (room, id, history, by = "user") =>
  (await hub.apiAs(by, "POST", `rooms/${room}/participants`, { id, history })).body.added;

async function addUser(id, more = {}) {
  const user = { id, apiKey: secretOf(id), scope: ["security-scan:*", "notes:*"], ...more };
  expect(await admin("POST", "users", user)).toMatchObject({ id });
}

function fromProvider(claims) {
  const sub = idp.person(["dev"]);
  Object.assign(idp.people.get(sub), claims);
  return idp.signIn(hub, sub);
}

describe("the API for people", () => {
  const names = (...ids) => hub.apiAs("other", "GET", `names?${new URLSearchParams(ids.map((id) => ["id", id]))}`);

  test("gives a name and a handle for known ids, and neither an address nor a list", async () => {
    await addUser("ada", { name: "Ada Lovelace", email: "ada@example.com" });
    const { body } = await names("ada", "user", "orchestrator", "nobody", "ada");
    expect(body.items).toEqual([{ id: "ada", name: "Ada Lovelace", handle: "ada" }]);
    expect((await names()).status).toBe(400);
    expect((await names("%")).status).toBe(400);
    expect((await names(...Array(50).fill("ada"))).status).toBe(200);
    expect((await names(...Array(51).fill("ada"))).body.detail).toContain("at most 50");
  });

  test("keeps the names of a room's people from an agent in it", async () => {
    const { body } = await hub.delegate(await hub.login("user"), "orchestrator");
    const held = (await hub.exchange(body.access_token, { client: "orchestrator" })).body.access_token;
    const { room } = await admin("GET", `delegations/${body.delegation_id}`);
    expect((await hub.api(held, "GET", `rooms/${room}/entries`)).status).toBe(200);
    expect((await hub.api(held, "GET", `rooms/${room}/people`)).status).toBe(403);
    expect((await hub.apiAs("user", "GET", `rooms/${room}/people`)).body.items).toMatchObject([{ id: "user" }]);
  });

  test("shortens a provider's id only as far as it names nobody else", async () => {
    const handleOf = async ({ id }) => (await names(id)).body.items[0].handle;
    const first = await fromProvider({ preferred_username: "sam" });
    expect(await handleOf(first)).toBe("sam@corp");
    const second = await fromProvider({ preferred_username: "Sam" });
    expect(await handleOf(first)).not.toBe(await handleOf(second));
    await admin("DELETE", `users/${first.id}`);
    expect(await handleOf(second)).toMatch(/^sam\.[0-9a-f]{4,}@corp$/);
    await addUser("Kim@corp");
    expect(await handleOf(await fromProvider({ preferred_username: "kim" }))).toMatch(/^kim\.[0-9a-f]{4}@corp$/);
  });

  test("finds someone for a room by a whole name, and by a part of one only for an admin", async () => {
    await addUser("zoe", { name: "Zoë Quill", email: "quill@example.com" });
    await addUser("zoe2", { name: "Zoë Quill", disabled: true });
    const room = await newRoom();
    const find = (by, name) => hub.apiAs(by, "GET", `rooms/${room}/candidates?${new URLSearchParams({ name })}`);
    const found = async (...asked) => (await find(...asked)).body.items.map(({ id }) => id);
    expect(await found("user", " zoe  QUILL")).toEqual(["zoe"]);
    for (const text of ["Quill", "quill@example.com", "zoe2", "repos"]) expect(await found("user", text)).toEqual([]);
    expect(await found("lead", "Quill")).toEqual(["zoe"]);
    expect((await find("other", "zoe")).status).toBe(404);
    const page = await admin("GET", "users?q=quill&limit=1");
    const next = await admin("GET", `users?q=quill&limit=1&cursor=${page.next}`);
    expect([page.items[0].id, next.items[0].id, next.next]).toEqual(["zoe", "zoe2", null]);
  });

  test("says what someone who is added really reads, and journals no change that was none", async () => {
    await addUser("late");
    const room = await newRoom();
    const joins = async () => (await hub.entries(room)).filter(({ data }) => data.change === "joined");
    expect(await add(room, "other", false)).toEqual({ id: "other", changed: true, reads: "fromNow" });
    expect(await add(room, "late", true, "other")).toMatchObject({ changed: true, reads: "part" });
    expect(await add(room, "other", true)).toMatchObject({ changed: true, reads: "everything" });
    const before = await joins();
    for (const history of [false, true])
      expect(await add(room, "other", history)).toMatchObject({ changed: false, reads: "everything" });
    expect(await joins()).toEqual(before);
    for (const id of ["lead", "auditor"]) {
      expect(await add(room, id, false)).toMatchObject({ changed: true, reads: "everything" });
      expect((await joins()).at(-1).data).toMatchObject({ history: true, shared: false });
      expect((await hub.apiAs("user", "GET", `rooms/${room}/participants/${id}/removal`)).body.stillReads).toBe(true);
    }
    await hub.walk(["user", "orchestrator"], { room });
    expect(await add(room, "orchestrator", false)).toMatchObject({ changed: true, reads: "part" });
  });

  test("keeps work from before someone's time out of their preview of a removal", async () => {
    const { room } = await hub.walk(["user", "orchestrator"]);
    await add(room, "other", true);
    const preview = async (by, id) => (await hub.apiAs(by, "GET", `rooms/${room}/participants/${id}/removal`)).body;
    expect((await preview("other", "user")).refusal).toContain("only an admin may remove user");
    await hub.walk(["other", "orchestrator"], { room });
    await hub.apiAs("user", "DELETE", `rooms/${room}/participants/user`);
    await add(room, "user", false, "other");
    expect(await preview("user", "other")).toMatchObject({ refusal: null, work: { items: [], more: true } });
  });

  test.each([
    ["narrower", { scope: ["notes:*"] }, { scope: ["notes:*"] }],
    ["wider", { scope: ["*"] }, { scope: ["*"] }],
    ["disabled", { disabled: true }, { disabled: true }],
    ["rekeyed", { newPassword: true }, { password: `another ${PASSWORD}` }],
  ])("previews exactly what ends when a user is %s", async (id, asked, patch) => {
    await addUser(id, { password: PASSWORD });
    await hub.walk([id, "orchestrator", "specialist"], {}, { scope: "security-scan:x" });
    await hub.walk([id, "orchestrator"], { scope: "notes:x" });
    const browser = visitor(hub);
    await browser.signIn(id);
    for (const client of ["orchestrator", undefined]) {
      const { url, redeem } = await codeRequest(await clientOf(hub, client));
      const { access_token } = await redeem(await browser.answer(url));
      if (!client) await hub.delegate(access_token, "orchestrator", { scope: "notes:y" });
    }
    const live = async () => (await admin("GET", "delegations?status=active&limit=500")).items.map(({ id }) => id);
    const grants = async () => (await admin("GET", `grants?user=${id}`)).items.length;
    const [before, granted] = [await live(), await grants()];
    const preview = await admin("POST", `users/${id}/preview`, asked);
    expect([await live(), granted]).toEqual([before, 2]);
    await admin("PATCH", `users/${id}`, patch);
    const after = await live();
    const ended = before.filter((one) => !after.includes(one));
    expect(ended.length > 0).toBe(id !== "wider");
    expect(preview.work.items.map(({ id }) => id).sort()).toEqual(ended.sort());
    expect(preview.grants).toBe(granted - (await grants()));
  });
});

inChromium("running the hub's people", () => {
  let browser;
  beforeAll(async () => {
    browser = await launchChromium();
  });
  const press = (page, name) => page.getByRole("button", { name, exact: true }).last().click();
  const shown = (page, name) =>
    page.getByRole("dialog").locator("dt", { hasText: name }).locator("+ dd code").innerText();

  /** The hub does what is asked, and its answer never arrives. */
  async function loseAnswer(page, method, url) {
    let lost = false;
    await page.route(url, async (route) => {
      if (lost || route.request().method() !== method) return route.fallback();
      lost = true;
      await route.fetch();
      await route.abort();
    });
  }

  test("someone who is added can sign in, though the first answer was lost", async () => {
    const page = await openConsole(browser, hub, "lead", "/people");
    await press(page, "Add a person");
    await page.getByLabel("User name").fill("other");
    await page.getByLabel("Name", { exact: true }).fill("Mary Jackson");
    await press(page, "Add a budget");
    await page.getByLabel("Limit", { exact: true }).fill("50");
    await page.getByLabel("Unit", { exact: true }).fill("usd");
    await press(page, "Add");
    await page.getByRole("alert").getByText("other is taken").waitFor();
    expect(await seriousFindings(page)).toEqual([]);
    await page.getByLabel("User name").fill("mary");
    await loseAnswer(page, "POST", "**/api/v1/users");
    await press(page, "Add");
    await page.getByRole("alert").getByText("did not answer").waitFor();
    await press(page, "Add");
    const password = await shown(page, "Password");
    await press(page, "Done");
    expect((await admin("GET", "users/mary")).budgets).toEqual([{ unit: "usd", limit: "50", per: "1d" }]);

    const hers = await watchedPage(browser, hub.url);
    await hers.goto(`${hub.url}/people`);
    await hers.getByLabel("User name").fill("mary");
    await hers.getByLabel("Password").fill(password);
    await press(hers, "Sign in");
    await hers.getByText("Only an admin can see").waitFor();
    await hers.getByRole("region", { name: "Account" }).getByText("Mary Jackson (mary)").waitFor();
    const sections = await hers.getByRole("navigation").locator("a, button").filter({ visible: true }).allInnerTexts();
    expect(sections).toEqual(["Rooms", "Inbox", "Agents", "Tools", "Policies", "Audit", "Usage", "My grants"]);

    await press(page, "Add a person");
    await page.getByLabel("User name").fill("robin");
    await press(page, "An API key");
    await press(page, "Add");
    const [key, command] = [await shown(page, "API key"), await shown(page, "Command")];
    const { stdout } = await legate(command.split(" ").slice(1), { env: { LEGATE_SECRET: key } });
    expect(stdout).toContain(`${hub.url}/enter#`);
    await press(page, "Done");
    await page.getByRole("searchbox").fill("jackson");
    await expect.poll(() => page.locator("tbody .name").allInnerTexts()).toEqual(["Mary Jackson (mary)"]);
  });

  test("a second try at adding someone leaves alone an account that took the name meanwhile", async () => {
    const page = await openConsole(browser, hub, "lead", "/people");
    await press(page, "Add a person");
    await page.getByLabel("User name").fill("pat");
    await page.route("**/api/v1/users", (route) => route.abort(), { times: 1 });
    await press(page, "Add");
    await page.getByRole("alert").getByText("did not answer").waitFor();
    await addUser("pat", { name: "The other Pat" });
    await press(page, "Add");
    await page.getByRole("alert").getByText("pat is taken").waitFor();
    expect((await hub.apiAs("pat", "GET", "users/pat")).body.name).toBe("The other Pat");
  });

  test("a change first says what it will end, and touches only what was changed", async () => {
    await addUser("noor", { groups: ["mentors"] });
    await addUser("omar", { groups: ["mentors"] });
    const scan = await hub.walk(["noor", "orchestrator"], { scope: "security-scan:x" });
    const notes = await hub.walk(["noor", "orchestrator"], { scope: "notes:x" });
    const page = await openConsole(browser, hub, "lead", "/people/noor");
    await press(page, "Change");
    await page.getByLabel("Scope").fill("notes:*");
    await page.getByRole("textbox", { name: "Groups" }).fill("");
    await admin("PATCH", "users/noor", { name: "Noor Khan" });
    await press(page, "Review the change");
    await page.getByRole("list", { name: "What will end" }).getByText("security-scan:x").waitFor();
    await page.getByText("too few enabled members for anything to pass two-for-interns").waitFor();
    expect(await statusOf(scan)).toBe("active");
    await press(page, "Save");
    await page.getByRole("heading", { name: "Noor Khan (noor)" }).waitFor();
    expect([await statusOf(scan), await statusOf(notes)]).toEqual(["revoked", "active"]);

    await press(page, "Set a password");
    await press(page, "Set the password");
    const hers = visitor(hub);
    await hers.signIn("noor", await shown(page, "Password"));
    expect(await hers.isSignedIn()).toBe(true);
    await press(page, "Close");

    await press(page, "Disable");
    await page.getByText("1 delegation will end").waitFor();
    await press(page, "Disable");
    await press(page, "Enable");
    await page.getByText("enabled", { exact: true }).waitFor();
    expect([await statusOf(notes), await hers.isSignedIn()]).toEqual(["revoked", false]);

    await press(page, "Remove");
    await loseAnswer(page, "DELETE", "**/api/v1/users/noor");
    await press(page, "Remove for good");
    await page.getByRole("alert").getByText("did not answer").waitFor();
    await press(page, "Remove for good");
    await press(page, "Groups and approvers");
    const mentors = page.getByRole("region", { name: "The group mentors" });
    await mentors.getByText("two-for-interns asks for 2 approvals from mentors for all handoffs to intern").waitFor();
    await mentors.getByText("it needs 2 approvals, and mentors has 1 enabled member").waitFor();
    await page.getByText("trial only logs for now. It would ask for 1 approval from security for some").waitFor();
    expect(await seriousFindings(page)).toEqual([]);
  });

  test("the button of a long form stays in view, and so does its refusal", async () => {
    const page = await openConsole(browser, hub, "lead", "/people", PHONE);
    await press(page, "Add a person");
    await page.getByLabel("User name").fill("lead");
    await page.keyboard.press("Enter");
    const dialog = page.getByRole("dialog");
    for (const part of [dialog.getByRole("alert"), dialog.getByRole("button", { name: "Add", exact: true })]) {
      const [inner, outer] = [await part.boundingBox(), await dialog.boundingBox()];
      expect(inner.y + inner.height).toBeLessThan(outer.y + outer.height);
    }
  });

  test("the last admin cannot be disabled, and another must confirm that they lock themselves out", async () => {
    const page = await openConsole(browser, hub, "lead", "/people/lead");
    await page.getByText("The config file owns this person").waitFor();
    expect(await page.getByRole("main").locator(".row .button").allInnerTexts()).toEqual(["Disable"]);
    await press(page, "Disable");
    await page.getByRole("alert").getByText("the only enabled admin").waitFor();
    expect(await page.getByRole("dialog").getByRole("button", { name: "Disable" }).isDisabled()).toBe(true);

    await addUser("deputy", { groups: ["admin"] });
    const own = await openConsole(browser, hub, "deputy", "/people/deputy");
    await press(own, "Set a password");
    await own.getByLabel("New password").fill(PASSWORD);
    await own.getByLabel("The same again").fill(`${PASSWORD}!`);
    await press(own, "Set the password");
    await own.getByRole("alert").getByText("passwords differ").waitFor();
    await press(own, "Cancel");
    await press(own, "Change");
    await own.getByRole("textbox", { name: "Groups" }).fill("");
    await press(own, "Review the change");
    await press(own, "Save");
    expect((await admin("GET", "users/deputy")).groups).toEqual(["admin"]);
    await own.getByLabel("This is my own account").check();
    await press(own, "Save");
    await own.getByText("Only an admin can see").waitFor();
  });

  test("a provider's user is shown by name, and can be checked now", async () => {
    const { id, sub } = await fromProvider({ preferred_username: "grace", name: "Grace Hopper" });
    const page = await openConsole(browser, hub, "lead", "/people?q=grace@corp");
    await page.getByRole("link", { name: "Grace Hopper (grace@corp)" }).getByTitle(id).click();
    await page.getByText("The identity provider owns").waitFor();
    await page.getByText("The provider vouches for this person").waitFor();
    idp.people.delete(sub);
    await press(page, "Check now");
    await page.getByText("The check is done, and they are refused").waitFor();
    await page.getByText("They have no access until").waitFor();
    expect(await seriousFindings(page)).toEqual([]);
  });

  test("participants are added by name, told apart, and removed with their work", async () => {
    await addUser("jo", { name: "Jo March" });
    await addUser("mallory", { name: "Jo March" });
    await addUser("eve", { name: "Jo March (jo)\u202e" });
    const room = await newRoom();
    await add(room, "eve", false);
    const page = await openConsole(browser, hub, "user", `/rooms/${room}`);
    await page.getByRole("button", { name: /participants/ }).click();
    await page.getByRole("dialog").getByText("Jo March jo‹U+202E› (eve)").waitFor();
    await page.getByLabel("Add a person").fill("jo march");
    await page.getByLabel("Also let them read").check();
    await page.keyboard.press("Enter");
    await expect
      .poll(() => page.getByRole("list", { name: "People of that name" }).locator(".named").allInnerTexts())
      .toEqual(["Jo March (jo)", "Jo March (mallory)"]);
    expect(await seriousFindings(page)).toEqual([]);
    await press(page, "Add jo");
    await page.getByText("Jo March (jo) was added. They can read everything").waitFor();
    await page.getByLabel("Add a person").fill("jo");
    await page.keyboard.press("Enter");
    await page.getByText("is already a participant. They can read everything").waitFor();

    const work = await hub.walk(["jo", "orchestrator", "specialist"], {}, { room });
    await press(page, "Remove jo");
    await page.getByText("2 delegations will end").waitFor();
    await loseAnswer(page, "DELETE", "**/participants/jo");
    await press(page, "Remove");
    await page.getByRole("alert").getByText("did not answer").waitFor();
    await press(page, "Remove");
    await press(page, "Leave");
    expect(await statusOf(work)).toBe("revoked");
    await press(page, "Leave the room");
    await page.waitForURL(`${hub.url}/rooms`);
    expect((await hub.apiAs("user", "GET", `rooms/${room}`)).status).toBe(404);
  });

  test("the names on a page are fetched in batches", async () => {
    const ids = Array.from({ length: 55 }, (_, index) => `crowd-${index}`);
    const room = await newRoom();
    await Promise.all(ids.map((id) => addUser(id, { name: "One of many" }).then(() => add(room, id, false))));
    const page = await openConsole(browser, hub, "user", `/rooms/${room}`);
    let requests = 0;
    page.on("request", (request) => request.url().includes("/names?") && requests++);
    await page.getByRole("button", { name: /participants/ }).click();
    await expect.poll(() => page.getByRole("dialog").getByText("One of many").count()).toBe(55);
    expect(requests).toBeLessThan(10);
  });

  test("on a phone, an admin stops everything, and everyone sees it until the hub is resumed", async () => {
    onTestFinished(() => admin("POST", "resume"));
    const work = await hub.walk(["user", "orchestrator"]);
    const theirs = await openConsole(browser, hub, "other", "/inbox");
    const page = await openConsole(browser, hub, "lead", "/rooms", PHONE);
    const tabs = () => page.getByRole("navigation").locator("a, button").filter({ visible: true }).allInnerTexts();
    expect(await tabs()).toEqual(["Rooms", "Inbox", "Agents", "More"]);
    await press(page, "More");
    expect(await seriousFindings(page)).toEqual([]);
    await page.keyboard.press("Escape");
    await expect.poll(tabs).toHaveLength(4);
    await press(page, "More");
    await page.getByRole("link", { name: "People" }).click();
    await page.getByRole("table", { name: "People" }).waitFor();
    expect(await tabs()).toHaveLength(4);

    await press(page, "More");
    await press(page, "Stop everything");
    expect(await page.getByRole("button", { name: "Stop all work" }).isDisabled()).toBe(true);
    await page.getByLabel("Reason").fill("A key <b>leaked</b>");
    await press(page, "Stop all work");
    const banner = (of) => of.getByRole("region", { name: "The hub is stopped" });
    await banner(theirs).getByText("A key <b>leaked</b>").waitFor();
    expect([await statusOf(work), await banner(theirs).getByRole("button").count()]).toEqual(["revoked", 0]);
    expect([await fitsItsWidth(page), await seriousFindings(page)]).toEqual([true, []]);

    await press(page, "Resume");
    await page.getByLabel("Reason").fill("The key was replaced");
    await press(page, "Take new work");
    await banner(page).waitFor({ state: "detached" });
    await banner(theirs).waitFor({ state: "detached" });
    expect((await admin("GET", "entries?type=hub.resumed")).items[0].content).toEqual({
      reason: "The key was replaced",
    });
  });
});
