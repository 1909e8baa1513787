import { execFile } from "node:child_process";
import { mkdirSync, mkdtempSync, readdirSync, writeFileSync } from "node:fs";
import { dirname, join, resolve } from "node:path";
import { promisify } from "node:util";
import { AgentCard, Message } from "@a2a-js/sdk";
import { AgentEvent, DefaultRequestHandler, InMemoryTaskStore } from "@a2a-js/sdk/server";
import { decodeJwt } from "jose";
import { defineAgent } from "legate/agent";
import { createClient } from "legate/client";
import { createGuard } from "legate/guard";
import { beforeEach, expect, test, vi } from "vitest";
import { bin } from "../../package.json";
import { CALLBACK, PASSWORD, visitor } from "../identity/sign-in-parties.ts";
import { mcpClient } from "../mcp/client.ts";
import { post, serve } from "../support/agents.ts";
import { signedIn } from "../support/cli.ts";
import { closeAfter, removeAfter } from "../support/closing.ts";
import { tempFolder } from "../support/databases.ts";
import { testHub } from "../support/hub.ts";
import { freePort } from "../support/ports.ts";
import { stockAgent } from "../support/stock-agents.ts";
import { blocksIn } from "./pages.ts";

// Samples are saved inside the package, where "legate/agent" and the rest resolve as they do for its users.
const folder = mkdtempSync(resolve("dist/samples-"));
removeAfter(folder);

const loopback = async () => `http://127.0.0.1:${await freePort()}`;
const [summarizer, hookPort] = [closeAfter(await stockAgent()), await freePort()];
const [specialist, careful, repos, notes] = [await loopback(), await loopback(), await loopback(), await loopback()];
const [reporter, shop] = [await loopback(), await loopback()];
const hub = await testHub({
  approvals: { webhook: `http://127.0.0.1:${hookPort}/hook` },
  delegations: { maxTtl: "90d" },
  users: [
    { id: "user", scope: ["*"] },
    { id: "owner", scope: ["*"], password: PASSWORD },
    { id: "lead", groups: ["admin", "security"] },
  ],
  agents: [
    { id: "orchestrator", scope: ["*"], delegatesTo: ["careful"] },
    { id: "specialist", url: specialist, scope: ["*"] },
    { id: "careful", url: careful, scope: ["*"] },
    { id: "summarizer", url: summarizer.url, scope: ["*"] },
    { id: "nightly", scope: ["*"], delegatesTo: ["summarizer"], redirectUris: [CALLBACK] },
    { id: "notes", url: notes, scope: ["*"] },
    { id: "reporter", url: reporter, scope: ["*"] },
  ],
  resources: [
    { id: "repos", url: repos, scope: ["*"] },
    {
      id: "shop",
      protocol: "http",
      url: shop,
      scope: ["*"],
      operations: { read: { route: "GET /orders/{id}", scope: "shop:order:{id}" } },
    },
  ],
});
const portOf = (url) => Number(new URL(url).port);
await serve((request, response) => response.end(JSON.stringify(`read ${request.url}`)), portOf(shop));

let logged;
beforeEach(() => {
  logged = [];
  vi.spyOn(console, "log").mockImplementation((...values) => logged.push(values));
});

/** Runs a sample as a principal, and gives its exports. Only its addresses and its config's path are changed. */
function run(text, id, config = "") {
  for (const [name, value] of Object.entries(signedIn(hub.as(id)))) vi.stubEnv(name, value);
  const file = join(mkdtempSync(join(folder, "run-")), "sample.ts");
  const here = { 7420: portOf(hub.url), 8080: hookPort, "legate.yaml": config };
  writeFileSync(
    file,
    text.replace(/7420|8080|legate\.yaml/g, (found) => here[found]),
  );
  return import(file);
}

async function shell(text, env) {
  const options = { env: { PATH: process.env.PATH, ...env } };
  return JSON.parse((await promisify(execFile)("sh", ["-ec", text], options)).stdout);
}

async function approveAs(id) {
  const token = await hub.login(id);
  const pending = async () => (await hub.api(token, "GET", "approvals?status=pending&mayDecide=true")).body.items[0];
  const approval = await vi.waitUntil(pending, { timeout: 30_000 });
  await hub.api(token, "POST", `approvals/${approval.id}/decision`, { decision: "approve" });
}

/** What each sample must do, by the heading above it. */
const CHECKS = {
  async "Questions and approvals"(text) {
    closeAfter(await (await run(text, "careful")).careful.listen());
    const guard = closeAfter(createGuard(hub.as("repos")));
    const answer = (request, response) => response.end(JSON.stringify(request.url));
    await serve(guard.node("security-scan:pr-124", answer), portOf(repos));
    const options = { to: "careful", onQuestion: () => ({ depth: 2 }) };
    const [result] = await Promise.all([
      createClient(hub.as("user")).delegate("security-scan", { target: "pr-123" }, options),
      approveAs("lead").then(() => approveAs("user")),
    ]);
    expect(result).toEqual({ depth: 2, approvedBy: "lead", related: "/changes/pr-124" });
  },

  async "Giving a subprocess a token"(text) {
    closeAfter(await (await run(text, "reporter")).reporter.listen());
    expect(await createClient(hub.as("user")).delegate("report", {}, { to: "reporter" })).toBe('"read /orders/7"');
  },

  async "Ask once, and run many times"(text) {
    const [{ ask, remember }, browser, file] = [await run(text, "nightly"), visitor(hub), join(tempFolder(), "grant")];
    await browser.signIn("owner");
    const request = ask();
    await remember(request, await browser.answer(request.url), file);
    expect(await (await run(text, "nightly")).nightly(file)).toEqual({ findings: 2 });
    const env = signedIn(hub.as("owner"));
    const grants = (...args) =>
      promisify(execFile)(process.execPath, [resolve(bin.legate), "grants", ...args], { env });
    const { stdout } = await grants("list");
    expect(stdout).toContain("20 calls per run, 1 of 500 calls per month");
    await grants("revoke", /^[\da-f-]{36}/m.exec(stdout)[0]);
    await expect((await run(text, "nightly")).nightly(file)).rejects.toMatchObject({ code: "parent_ended" });
  },

  async "Exchange a task's token"(text) {
    const { body } = await hub.delegate(await hub.login("user"), "orchestrator", { scope: "invoices:*" });
    const held = await hub.exchange(body.access_token, { client: "orchestrator" });
    const env = { ...signedIn(hub.as("orchestrator")), TASK_TOKEN: held.body.access_token };
    const { access_token } = await shell(text.replace("audience=invoices", "audience=repos"), env);
    expect(decodeJwt(access_token)).toMatchObject({ aud: "repos", sub: "user", scope: "invoices:17:read" });
  },

  async "Following a task"(text) {
    const skills = { "security-scan": { description: "Scans", run: ({ target }) => `scanned ${target}` } };
    closeAfter(await defineAgent({ name: "Specialist", skills }).listen(hub.as("specialist")));
    await run(text, "user");
    expect(JSON.stringify(logged)).toMatch(/scanned pr-123.*TASK_STATE_COMPLETED/);
  },

  async "Receiving push"(text) {
    closeAfter((await run(text, "user")).webhook);
    const { body: root } = await hub.delegate(await hub.login("user"), "orchestrator");
    const held = (await hub.exchange(root.access_token, { client: "orchestrator" })).body.access_token;
    const asking = { action: "deploy", group: "admin" };
    const { body } = await hub.api(held, "POST", `delegations/${root.delegation_id}/approvals`, asking);
    const announced = [body.id, expect.any(Number), expect.objectContaining({ type: "approval.requested" })];
    await expect.poll(() => logged).toContainEqual(announced);
    expect((await fetch(`http://127.0.0.1:${hookPort}/hook`, { method: "POST", body: "{}" })).status).toBe(401);
  },

  async "Guard each route"(text) {
    const port = await freePort();
    const exported = text.replace("app.listen(7426", `export const server = app.listen(${port}`);
    const { guard, server } = await run(exported, "repos");
    for (const one of [guard, server]) closeAfter(one);
    const { body } = await hub.delegate(await hub.login("user"), "orchestrator", { scope: "invoices:17:read" });
    const held = await hub.exchange(body.access_token, { client: "orchestrator", audience: "repos" });
    const headers = { authorization: `Bearer ${held.body.access_token}` };
    const get = (number) => fetch(`http://127.0.0.1:${port}/invoices/${number}`, { headers });
    expect(await (await get(17)).json()).toEqual({ number: "17", askedBy: ["user", "orchestrator"] });
    expect((await get(18)).status).toBe(403);
  },

  async "Protecting an MCP server"(text) {
    const { guard, handle } = await run(text, "repos");
    closeAfter(guard);
    const { body } = await hub.delegate(await hub.login("user"), "orchestrator", { scope: "notes:read:7" });
    const held = await hub.exchange(body.access_token, { client: "orchestrator", audience: "repos" });
    const viaGuard = { fetch: (url, init) => handle(new Request(url, init)) };
    const { client } = await mcpClient(`${repos}/mcp`, held.body.access_token, viaGuard);
    const read = (id) => client.callTool({ name: "read_note", arguments: { id } });
    expect((await read("7")).content).toEqual([{ type: "text", text: "note 7" }]);
    await expect(read("8")).rejects.toThrow(/scope/i);
  },

  async "An agent on the official SDK"(text) {
    const execute = async ({ context }, bus) => {
      const parts = [{ text: context.user.access.chain.join(" -> ") }];
      bus.publish(AgentEvent.message(Message.fromJSON({ messageId: "2", role: "ROLE_AGENT", parts })));
      bus.finished();
    };
    const handler = new DefaultRequestHandler(AgentCard.fromJSON(summarizer.card), new InMemoryTaskStore(), {
      execute,
    });
    const { guarded } = await run(text, "notes");
    await serve(guarded(handler, closeAfter(createGuard())), portOf(notes));
    const message = { messageId: "1", role: "ROLE_USER", parts: [{ text: "Read" }] };
    const send = (token) => post(notes, token, { jsonrpc: "2.0", id: 1, method: "SendMessage", params: { message } });
    const { body } = await hub.delegate(await hub.login("user"), "notes", { scope: "notes:read" });
    expect((await send(body.access_token)).body.result.message.parts).toEqual([{ text: "user -> notes" }]);
    expect((await send("forged")).status).toBe(401);
  },

  async "`legate/hub`"(text) {
    const config = join(tempFolder(), "legate.yaml");
    writeFileSync(config, `url: ${await loopback()}\nlog: silent`);
    await run(text, "user", config);
    expect(readdirSync(dirname(config))).toContain("legate.db");
  },

  async "The hub's MCP server"(text) {
    await run(text, "user");
    expect(logged).toMatchObject([[{ structuredContent: { agent: "summarizer", state: "completed" } }]]);
  },

  async "Calling an agent"(text) {
    const { result } = await shell(text, { HUB: hub.url, TOKEN: await hub.login("user") });
    expect(result.task.status.state).toBe("TASK_STATE_COMPLETED");
  },

  async Grants(text) {
    expect(await shell(text, signedIn(hub.as("user")))).toMatchObject({
      scope: "security-scan:*",
      delegation_id: expect.any(String),
    });
  },
};

const calls = blocksIn("sh").filter(({ heading }) => heading in CHECKS);

test("no check has lost its sample", () => {
  expect([...blocksIn("ts"), ...calls].map(({ heading }) => heading).sort()).toEqual(Object.keys(CHECKS).sort());
});

test.each([...blocksIn("ts"), ...calls])("the sample in $page, $heading, runs", ({ heading, text }) =>
  CHECKS[heading](text),
);

test("the token in Concepts has the claims of a real one", async () => {
  const shown = JSON.parse(blocksIn("json").find(({ page }) => page === "docs/concepts.md").text);
  const exchange = async (token, form) => (await hub.exchange(token, form)).body.access_token;
  const root = await exchange(await hub.login("user"), { audience: "orchestrator", intent: "Where is my parcel?" });
  const child = await exchange(root, { client: "orchestrator", audience: "careful" });
  const real = decodeJwt(await exchange(child, { client: "careful", audience: "repos" }));
  expect(Object.keys(shown).sort()).toEqual(Object.keys(real).sort());
  const act = { sub: "careful", act: { sub: "orchestrator" } };
  expect(real).toMatchObject({ kind: shown.kind, intent_digest: shown.intent_digest, sub: "user", act });
});

test("the samples, and tests/docs/typed-app.ts, compile against the package's declarations", async () => {
  const project = join(folder, "types");
  mkdirSync(project);
  for (const [index, { lang, text }] of blocksIn("ts", "js").entries())
    writeFileSync(join(project, `${index}.${lang}`), text);
  // With an outDir, the compiler would go back from the declarations to the source.
  const compilerOptions = { outDir: null, noEmit: true, incremental: false, tsBuildInfoFile: null, checkJs: true };
  const include = [".", resolve("tests/docs/typed-app.ts")];
  writeFileSync(
    join(project, "tsconfig.json"),
    JSON.stringify({ extends: resolve("tsconfig.json"), compilerOptions, include, exclude: [] }),
  );
  const tsc = ["node_modules/typescript/bin/tsc", "--project", project, "--listFiles"];
  const { stdout } = await promisify(execFile)(process.execPath, tsc).catch((failure) => failure);
  expect(stdout.split("\n").filter((line) => / error /.test(line))).toEqual([]);
  const samples = blocksIn("ts", "js").map(({ lang }, index) => `/${index}.${lang}`);
  for (const file of [...samples, "/typed-app.ts", "/dist/src/sdk/agent/index.d.ts"]) expect(stdout).toContain(file);
});
