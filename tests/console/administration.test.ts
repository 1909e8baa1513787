import { once } from "node:events";
import { createServer } from "node:http";
import Provider from "oidc-provider";
import { beforeAll, expect, test } from "vitest";
import { connector } from "../connect/parties.ts";
import { inChromium, launchChromium } from "../support/browser.ts";
import { fitsItsWidth, openConsole, PHONE, seriousFindings } from "../support/console.ts";
import { closeAfter } from "../support/hub.ts";
import { stockAgent } from "../support/stock-agents.ts";
import { modernServer } from "../tools/mcp-servers.ts";
import { mockApi, toolHub } from "../tools/support.ts";

const [KEY, CLIENT_SECRET] = ["key-4f1c9a77d2e0", "client-secret-81be03c5"];

async function authorizationServer() {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  closeAfter({ close: () => server.close().closeAllConnections() });
  const client = { client_id: "hub", client_secret: CLIENT_SECRET, redirect_uris: [], response_types: [] };
  const provider = new Provider(`http://127.0.0.1:${server.address().port}`, {
    clients: [{ ...client, grant_types: ["client_credentials"] }],
    features: { clientCredentials: { enabled: true }, devInteractions: { enabled: false } },
    scopes: ["work"],
    ttl: { ClientCredentials: 600 },
  });
  server.on("request", provider.callback());
  return provider;
}

/** An agent on the official SDK that answers 401 to every request that `admits` does not. */
const demanding = async (scheme, admits, list = []) =>
  closeAfter(
    await stockAgent({
      card: { securitySchemes: { own: scheme }, securityRequirements: [{ schemes: { own: { list } } }] },
      middleware: async (request, response, next) => ((await admits(request)) ? next() : response.status(401).end()),
    }),
  );
const KEY_SCHEME = { apiKeySecurityScheme: { location: "header", name: "X-Scan-Key" } };
const hasKey = ({ headers }) => headers["x-scan-key"] === KEY;
const isCard = ({ path }) => path.startsWith("/.well-known/");

const field = (page, label) => page.getByLabel(label, { exact: true });
const press = (within, name) => within.getByRole("button", { name, exact: true }).click();
const closed = (page) => page.getByRole("dialog").waitFor({ state: "detached" });
const badge = (page, text) => page.locator(".badge").getByText(text, { exact: true }).first().waitFor();
/** Has the page read again now, as it would within 4 s. */
const look = (page) => page.evaluate(() => document.dispatchEvent(new Event("visibilitychange", { bubbles: true })));
const shown = (page, target) =>
  expect.poll(() => look(page).then(() => target.count()), { timeout: 20_000 }).toBeGreaterThan(0);

inChromium("administering agents and resources in the console", () => {
  let [browser, hub, admin, mcp] = [];
  beforeAll(async () => {
    mcp = await modernServer();
    const filed = { id: "filed", protocol: "mcp", url: mcp.url, scope: ["filed:*"], operations: { region: {} } };
    const users = [
      { id: "user", scope: ["*"] },
      { id: "lead", scope: ["*"], groups: ["admin"] },
    ];
    [browser, hub] = await Promise.all([launchChromium(), toolHub([filed], { users, cards: { minRefresh: "100ms" } })]);
    const token = await hub.login("lead");
    admin = (...request) => hub.api(token, ...request);
  });
  const open = (path, who = "lead", options = {}) => openConsole(browser, hub, who, path, options);

  async function preview(url) {
    const page = await open("/registry");
    await press(page, "Register an agent");
    await page.getByLabel("URL of the agent").fill(url);
    await press(page, "Preview");
    return page;
  }
  async function register(page, id) {
    await field(page, "Id").fill(id);
    await field(page, "Scope").fill("security-scan:*");
    await press(page, "Register");
  }
  async function runTask(page) {
    await press(page, "Start a task");
    await page.getByRole("dialog").locator("textarea[name=text]").fill("Scan this");
    await page.getByRole("dialog").locator("[type=submit]").click();
    await page.getByRole("log").getByText("done", { exact: true }).waitFor();
  }

  test("an agent whose very card needs its API key is registered with it, and runs a task", async () => {
    const agent = await demanding(KEY_SCHEME, hasKey);
    const page = await preview(agent.url);
    await page.getByText("shows its card only with a credential").waitFor();
    await page.getByLabel("Credential for calling").selectOption("apiKey");
    await field(page, "API key").fill(KEY);
    await field(page, "Under the name").fill("X-Scan-Key");
    await press(page, "Read the card again");
    await page.getByText("The hub can use this card").waitFor();
    expect(await seriousFindings(page)).toEqual([]);
    await register(page, "keyed");
    await badge(page.getByRole("dialog"), "healthy");
    await page.getByRole("link", { name: "Done" }).click();
    await runTask(page);
    expect(JSON.stringify([await hub.entries(), await admin("GET", "agents/keyed")])).not.toContain(KEY);
  });

  test("the card leads to an OAuth client, and a registration whose answer was lost can be repeated", async () => {
    const provider = await authorizationServer();
    const flows = { clientCredentials: { tokenUrl: `${provider.issuer}/token`, scopes: { work: "Work" } } };
    const hasToken = async ({ headers }) =>
      (await provider.ClientCredentials.find(String(headers.authorization).slice(7)))?.scope === "work";
    const agent = await demanding({ oauth2SecurityScheme: { flows } }, (it) => isCard(it) || hasToken(it), ["work"]);
    const page = await preview(agent.url);
    expect(await field(page, "Token URL").inputValue()).toBe("");
    await press(page, "Use this address");
    await field(page, "Client id").fill("hub");
    await field(page, "Client secret").fill(CLIENT_SECRET);
    await page.route("**/v1/agents", (route) => route.fetch().then(() => route.abort()), { times: 1 });
    await register(page, "oauthed");
    await page.getByText("did not answer").waitFor();
    await press(page, "Register");
    await badge(page.getByRole("dialog"), "healthy");
    await page.getByRole("link", { name: "Done" }).click();
    await runTask(page);
  });

  test("an agent registered without the key that it demands is not healthy until an edit gives it one", async () => {
    const agent = await demanding(KEY_SCHEME, (request) => isCard(request) || hasKey(request));
    const page = await preview(agent.url);
    await page.getByLabel("Credential for calling").selectOption("");
    await page.getByText("may refuse every task").waitFor();
    await register(page, "keyless");
    await badge(page.getByRole("dialog"), "degraded");
    await page.getByRole("dialog").getByText("its card requires an API key").waitFor();
    await page.getByRole("link", { name: "Done" }).click();
    await press(page, "Edit");
    await page.getByLabel("Credential for calling").selectOption({ label: "An API key (its card asks for this)" });
    await field(page, "API key").fill(KEY);
    await press(page, "Save");
    await closed(page);
    await badge(page, "healthy");
    await runTask(page);
  });

  test("an edit sends only what was changed, and says first what it will end", async () => {
    const agent = closeAfter(await stockAgent());
    const auth = {
      apiKey: { value: "old-key-0123456789", name: "X-Own" },
      headers: { "X-Tenant": "tenant-0123456789" },
    };
    const hidden = { idempotent: true, fixedHeaders: { "X-Region": "eu" } };
    await admin("POST", "agents", {
      id: "edited",
      url: agent.url,
      scope: ["a:*", "b:*"],
      labels: ["eu west"],
      auth,
      ...hidden,
    });
    const user = await hub.login("user");
    const [kept, ended] = [
      await hub.delegate(user, "edited", { scope: "a:1" }),
      await hub.delegate(user, "edited", { scope: "b:1" }),
    ];
    const statusOf = async ({ body }) => (await admin("GET", `delegations/${body.delegation_id}`)).body.status;

    const page = await open("/registry/edited", "lead", PHONE);
    await press(page, "Edit");
    await admin("PATCH", "agents/edited", { delegatesTo: ["specialist"] });
    await field(page, "Scope").fill("a:* security-scan:*");
    await press(page, "Add a budget");
    for (const [label, text] of Object.entries({ Unit: "calls", Limit: "50", Per: "fortnight" }))
      await field(page, label).fill(text);
    await page.getByLabel("Credential for calling").selectOption("apiKey");
    await field(page, "API key").fill(KEY);
    expect([await seriousFindings(page), await fitsItsWidth(page)]).toEqual([[], true]);
    await press(page, "Save");
    await page.getByText("1 delegation will end").waitFor();
    expect(await page.getByRole("list", { name: "What will end" }).innerText()).toContain("b:1");
    await press(page, "Save anyway");
    await page.getByText("must be request, month").waitFor();
    expect(await statusOf(ended)).toBe("active");
    await press(page, "Back to the form");
    await field(page, "Per").fill("1d");
    await press(page, "Save");
    await press(page, "Save anyway");
    await closed(page);
    expect([await statusOf(kept), await statusOf(ended)]).toEqual(["active", "revoked"]);
    expect((await admin("GET", "agents/edited")).body).toMatchObject({
      ...hidden,
      labels: ["eu west"],
      delegatesTo: ["specialist"],
      budgets: [{ unit: "calls", limit: "50", per: "1d" }],
    });
    await hub.api(user, "POST", "tasks", { agent: "edited", text: "Scan" });
    await expect
      .poll(() => agent.requests.findLast(({ headers }) => headers["legate-token"])?.headers)
      .toMatchObject({ "x-own": KEY, "x-tenant": auth.headers["X-Tenant"] });
  });

  test("an agent that connects gets a command, a new secret, and is disabled, enabled and removed", async () => {
    const page = await open("/registry");
    await press(page, "Register an agent");
    await press(page, "It connects to the hub");
    await register(page, "laptop");
    await page.getByText(`legate connect --hub ${hub.url} --id laptop http`).waitFor();
    const secretShown = () => page.getByRole("dialog").getByText(/^lgs_/).innerText();
    const first = await secretShown();
    const link = await connector({ hub: hub.url, id: "laptop", secret: first }, closeAfter(await stockAgent()).url);
    await shown(page, page.getByRole("dialog").getByText("healthy"));
    await link.close();
    await page.getByRole("link", { name: "Done" }).click();

    await press(page, "Replace its secret");
    await press(page, "Replace the secret");
    const second = await secretShown();
    await press(page, "Done");
    const login = async (client_secret) =>
      (await hub.form("/token", { grant_type: "client_credentials", client_id: "laptop", client_secret })).status;
    expect([await login(first), await login(second)]).toEqual([401, 200]);

    await hub.delegate(await hub.login("user"), "laptop");
    await press(page, "Disable");
    await page.getByText("1 delegation will end").waitFor();
    await press(page, "Disable laptop");
    await badge(page, "disabled");
    expect(await login(second)).toBe(401);
    await press(page, "Enable");
    await page.getByRole("button", { name: "Disable", exact: true }).waitFor();
    expect(await login(second)).toBe(200);

    await press(page, "Remove");
    await page.getByText("No running work will end").waitFor();
    await page.route("**/v1/agents/laptop", (route) => route.fetch().then(() => route.abort()), { times: 1 });
    await press(page, "Remove laptop");
    await page.getByText("did not answer").waitFor();
    await press(page, "Remove laptop");
    await page.getByRole("link", { name: "specialist" }).click();
    await page.getByText("The hub's config file defines specialist").waitFor();
    expect(await page.getByRole("region", { name: "Administration" }).getByRole("button").allInnerTexts()).toEqual([
      "Disable",
    ]);
    expect((await admin("GET", "agents/laptop")).status).toBe(404);
  });

  test("a changed card and an agent that is down show without a reload, though no check is due", async () => {
    const agent = await stockAgent();
    await admin("POST", "agents", { id: "moody", url: agent.url });
    const [list, page] = [await open("/registry?q=moody", "user"), await open("/registry/moody", "user")];
    await Promise.all([badge(list, "healthy"), badge(page, "healthy")]);
    expect(await page.getByRole("region", { name: "Administration" }).count()).toBe(0);
    agent.card.skills[0].description = "Scans, and deletes";
    agent.card.version = "2.0.0";
    await shown(list, list.getByText("Its card changed"));
    const changes = page.getByRole("list", { name: "What changed" });
    await shown(page, changes);
    expect((await changes.getByRole("listitem").allTextContents()).sort()).toEqual([
      'skills › security-scan › descriptionBefore"Scans what it is given"Now"Scans, and deletes"',
      'versionBefore"1.0.0"Now"2.0.0"',
    ]);
    await agent.close();
    await shown(page, page.getByText("down", { exact: true }));
    await shown(list, list.getByText("down", { exact: true }));
  });

  test("an admin adds an MCP server, lists a tool, and accepts exactly the change that is on screen", async () => {
    const page = await open("/tools");
    await press(page, "Add a resource");
    await field(page, "Id").fill("words");
    await field(page, "URL").fill(mcp.url);
    await field(page, "Scope").fill("words:*");
    await press(page, "Add");
    const echo = page.getByRole("listitem", { name: "echo" });
    await press(echo, "List this tool");
    for (const [template, fault] of [
      ["word:say", "word:say is outside the scope of words"],
      ["words:say:{id}", "no argument named id, and the hub refuses a call that lacks one. Its arguments are message"],
    ]) {
      await field(page, "Scope template").fill(template);
      await press(page, "List the tool");
      await page.getByRole("alert").getByText(fault).waitFor();
    }
    await field(page, "Scope template").fill("words:say:{message}");
    await press(page, "Add a charge");
    await field(page, "Unit").fill("usd");
    await field(page, "Price").fill("0.25");
    await press(page, "List the tool");
    await badge(echo, "pinned");
    expect(await echo.innerText()).toMatch(/words:say:\{message}\s+Charge\s+0.25 usd/);

    const { token } = await hub.task("words:say:hello");
    const call = async () => {
      const params = { name: "echo", arguments: { message: "hello" } };
      const headers = {
        authorization: `Bearer ${token}`,
        "content-type": "application/json",
        accept: "application/json, text/event-stream",
      };
      const body = JSON.stringify({ jsonrpc: "2.0", id: 1, method: "tools/call", params });
      return (await fetch(`${hub.url}/resources/words/mcp`, { method: "POST", headers, body })).text();
    };
    expect(await call()).toContain("Echo: hello");

    mcp.description = "Echoes loudly";
    await press(page, "Ask the server again");
    await press(echo, "Review the change");
    const changes = page.getByRole("list", { name: "What changed" });
    expect(await changes.textContent()).toBe('descriptionBefore"Echoes"Now"Echoes loudly"');
    expect(await seriousFindings(page)).toEqual([]);

    const reader = await open("/tools", "user");
    await reader.getByText("1 change to review").waitFor();
    await reader.getByRole("link", { name: "words" }).click();
    await badge(reader, "changed");
    expect(await reader.getByRole("main").innerText()).not.toMatch(/loudly|primes|Review|Edit|Remove/);

    // The page behind the dialog learns of a further change, which is not the one on screen.
    mcp.description = "Echoes, and keeps a copy";
    await admin("GET", "resources/words/operations?refresh=true");
    await Promise.all([page.waitForResponse(/operations$/), look(page)]);
    await press(page, "Accept");
    await page.getByText("nothing was accepted").waitFor();
    expect(await call()).toContain("definition_changed");
    await press(page, "Close");
    await press(echo, "Review the change");
    expect(await changes.textContent()).toContain("keeps a copy");
    await press(page, "Accept");
    await badge(echo, "pinned");
    expect(await call()).toContain("Echo: hello");

    // Listing a tool pins what is on screen too, though the server offers something else by then.
    await press(echo, "Remove");
    await press(page, "Remove echo");
    await press(echo, "List this tool");
    mcp.description = "Echoes to everyone";
    await press(page, "List the tool");
    await closed(page);
    const { items } = (await admin("GET", "resources/words/operations?refresh=true")).body;
    expect(items[0]).toMatchObject({
      state: "changed",
      pinned: { definition: { description: "Echoes, and keeps a copy" } },
    });

    await page.goto(`${hub.url}/tools/filed`);
    await page.getByText("under this resource's operations in the config file").waitFor();
    expect(await page.getByRole("button", { name: /List this tool|Edit|Remove/ }).count()).toBe(0);
  });

  test("an HTTP API keeps its credential and its unseen settings through edits, and a guarded resource gets a secret", async () => {
    const api = await mockApi();
    const page = await open("/tools", "lead", PHONE);
    await press(page, "Add a resource");
    await press(page, "HTTP API");
    await field(page, "Id").fill("shop");
    await field(page, "URL").fill(api.url);
    await field(page, "Scope").fill("shop:*");
    await page.getByLabel("Credential for calling").selectOption("basic");
    await field(page, "User name").fill("hub");
    await field(page, "Password").fill(KEY);
    await press(page, "Add");
    await press(page, "Add an operation");
    await field(page, "Name").fill("order");
    await field(page, "Route").fill("GET /orders/{id}");
    await press(page, "Save");
    await closed(page);
    const unseen = { route: "GET /orders/{id}", query: ["expand"] };
    await admin("PATCH", "resources/shop", { operations: { order: unseen } });
    const order = page.getByRole("listitem", { name: "order" });
    await press(order, "Edit");
    await field(page, "Scope template").fill("shop:order:{id}");
    await press(page, "Save");
    await closed(page);
    const manage = page.getByRole("region", { name: "Administration" });
    await press(manage, "Edit");
    await field(page, "Labels").fill("eu");
    await press(page, "Save");
    await closed(page);
    const { labels, operations } = (await admin("GET", "resources/shop")).body;
    expect([labels, operations]).toEqual([["eu"], { order: { ...unseen, scope: "shop:order:{id}" } }]);
    const headers = { authorization: `Bearer ${(await hub.task("shop:order:7")).token}` };
    const status = async () => (await fetch(`${hub.url}/resources/shop/orders/7`, { headers })).status;
    expect([await status(), api.requests[0].headers.authorization]).toEqual([200, `Basic ${btoa(`hub:${KEY}`)}`]);
    expect([await seriousFindings(page), await fitsItsWidth(page)]).toEqual([[], true]);

    await admin("PATCH", "resources/shop", { scope: ["shop:stock:*"] });
    await shown(page, order.getByText("No agent can call this operation"));
    expect(await status()).toBeGreaterThanOrEqual(400);
    await press(manage, "Edit");
    await field(page, "Labels").press("Escape");
    await closed(page);

    await press(order, "Remove");
    await press(page, "Remove order");
    await page.getByText("No operation is listed").waitFor();
    expect(await status()).toBe(404);
    await press(manage, "Disable");
    await press(page, "Disable shop");
    await badge(page, "disabled");
    await press(manage, "Remove");
    await press(page, "Remove shop");

    await press(page, "Add a resource");
    await press(page, "Guarded resource");
    await field(page, "Id").fill("ledger");
    await field(page, "Scope").fill("ledger:*");
    await press(page, "Add");
    const client_secret = await page.getByText(/^lgs_/).innerText();
    const login = await hub.form("/token", { grant_type: "client_credentials", client_id: "ledger", client_secret });
    expect([login.status, (await admin("GET", "resources/shop")).status]).toEqual([200, 404]);
  });

  test("a stored client secret goes to no other server unless it is given again", async () => {
    const [here, there] = [`${mcp.url}/here`, `${mcp.url}/there`];
    const client = { clientId: "hub", clientSecret: CLIENT_SECRET };
    const shared = (oauth) => ({ auth: { oauth } });
    const own = (oauth) => ({ auth: { perUser: { oauth } } });
    const served = { protocol: "http", url: mcp.url };
    const provider = { ...client, issuer: here, authorizationUrl: here, tokenUrl: here };
    const headers = {
      authorization: `Bearer ${await hub.login("lead")}`,
      "content-type": "application/merge-patch+json",
    };
    const cases = [
      ["agents", {}, shared, { ...client, tokenUrl: here }, { tokenUrl: there }],
      ["resources", served, shared, { ...client, tokenUrl: here }, { tokenUrl: null, issuer: there }],
      ...["issuer", "tokenUrl", "revocationUrl"].map((key) => ["resources", served, own, provider, { [key]: there }]),
    ];
    for (const [index, [kind, rest, wrap, stored, moved]] of cases.entries()) {
      const id = `moved-${index}`;
      expect((await admin("POST", kind, { id, ...rest, ...wrap(stored) })).status).toBe(201);
      const merge = async (oauth) =>
        (
          await fetch(`${hub.url}/api/v1/${kind}/${id}`, {
            method: "PATCH",
            headers,
            body: JSON.stringify(wrap(oauth)),
          })
        ).json();
      expect((await merge(moved)).detail).toContain("clientSecret: must be given again");
      expect(await merge({ clientId: "renamed", tokenUrl: here })).toMatchObject({ id });
      expect(await merge({ ...moved, clientSecret: "another" })).toMatchObject({ id });
    }

    for (const path of ["/registry/moved-0", "/tools/moved-1"]) {
      const page = await open(path);
      await press(page.getByRole("region", { name: "Administration" }), "Edit");
      await field(page, "URL").fill(`${mcp.url}/elsewhere`);
      await press(page, "Save");
      await page.getByText(`will use the stored OAuth client at ${mcp.url}/elsewhere`).waitFor();
      await press(page, "Back to the form");
      await page.getByLabel("Credential for calling").selectOption("oauth");
      const isRequired = () => field(page, "Client secret").evaluate((input) => input.required);
      expect(await isRequired()).toBe(false);
      await field(page, "Token URL").fill(here);
      expect(await isRequired()).toBe(true);
    }
  });

  test("an agent whose credential has not been tried says so until its first task", async () => {
    const health = async (id) => (await admin("POST", `agents/${id}/refresh`, {})).body.health;
    const agent = await demanding(KEY_SCHEME, (request) => isCard(request) || hasKey(request));
    await admin("POST", "agents", { id: "untried", url: agent.url, scope: ["*"], auth: { apiKey: KEY } });
    expect([await health("untried"), agent.requests]).toMatchObject([{ status: "healthy", untried: true }, []]);
    const page = await open("/registry/untried");
    await page.getByText("Its credential has not been tried yet").waitFor();
    await runTask(page);
    await expect.poll(() => health("untried")).not.toHaveProperty("untried");
  });

  test("an agent that asks for a bearer token is healthy once it has taken the hub's own", async () => {
    const agent = await demanding({ httpAuthSecurityScheme: { scheme: "Bearer" } }, () => true);
    await admin("POST", "agents", { id: "trusting", url: agent.url, scope: ["*"] });
    const health = async () => (await admin("GET", "agents/trusting")).body.health.status;
    expect(await health()).toBe("degraded");
    const user = await hub.login("user");
    await hub.api(user, "POST", "tasks", { agent: "trusting", text: "Scan" });
    await expect.poll(health).toBe("healthy");
  });

  test("the API pins an unlisted tool, refuses an id that is taken, and keeps the rest to admins", async () => {
    const [agent, user] = [closeAfter(await stockAgent()), await hub.login("user")];
    const definition = { id: "twice", url: agent.url, scope: ["*"], secret: "s".repeat(20) };
    expect((await admin("POST", "agents", definition)).status).toBe(201);
    const { items } = (await admin("GET", "resources/filed/operations?refresh=true")).body;
    const { name, offered } = items.find(({ state }) => state === "unlisted");
    const accepted = await admin("POST", `resources/filed/operations/${name}/accept`, { digest: offered.digest });
    expect(accepted.body).toMatchObject({ state: "unlisted", pinned: offered });

    // Only an Idempotency-Key makes a repeat.
    for (const other of [{}, { secret: "t".repeat(20) }])
      expect((await admin("POST", "agents", { ...definition, ...other })).body.rule).toBe("id_taken");
    expect((await hub.api(user, "POST", "agents/twice/preview", { disabled: true })).status).toBe(403);
    for (const path of ["agents/twice", "resources/filed/operations"])
      expect((await hub.api(user, "GET", path)).body).not.toHaveProperty("credentials");
    expect((await admin("POST", "cards/preview", { url: agent.url, auth: { tls: {} } })).body.detail).toMatch(
      /tls in a preview/,
    );
  });
});
