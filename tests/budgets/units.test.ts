import { expect, test } from "vitest";
import { examine } from "../../src/hub/maintenance/doctor/index.ts";
import { configFile, KEY } from "../data/parts.ts";
import { serve } from "../support/agents.ts";
import { legate, signedIn } from "../support/cli.ts";
import { testHub } from "../support/hub.ts";
import { shop } from "./scene.ts";

/** A mistyped unit, in a budget or in a charge, would leave the one that was meant with no limit. */

const limits = (...units) => units.map((unit) => ({ unit, limit: 5, per: "1d" }));
const charging = (id, unit) => ({
  id,
  protocol: "http",
  url: "http://127.0.0.1:7401",
  scope: [`${id}:*`],
  operations: { refund: { route: "POST /refund", charge: { [unit]: 1 } } },
});
const lead = (...units) => ({ id: "lead", groups: ["admin"], budgets: limits(...units) });

test.each([
  ["uds", "the operation refund of pay charges usd"],
  ["us", "the operation refund of pay charges usd"],
  ["call", "the hub counts calls"],
  ["handofs", "the hub counts handoffs"],
])("a hub does not start with the unit %s in a budget", async (typed, meant) => {
  await expect(testHub({ users: [lead(typed)], resources: [charging("pay", "usd")] })).rejects.toThrow(
    `the budgets of lead: no operation charges ${typed}, but ${meant}`,
  );
});

test("a handoff's mistyped unit is refused, unless both are limited, or it is limited further up", async () => {
  const hub = await shop();
  const refused = { rule: "unit_mistyped", error_description: expect.stringContaining("charges usd") };
  expect(await hub.start({ uds: 50 })).toMatchObject(refused);
  expect(await (await hub.start()).hand("specialist", { uds: 20 })).toMatchObject(refused);
  expect(await (await hub.start({ usd: 100 })).hand("specialist", { uds: 20 })).toMatchObject(refused);
  const both = await hub.start({ usd: 100, aud: 100, tokens: 9 });
  expect((await (await both.hand("specialist", { aud: 20 })).view()).budget.aud.limit).toBe(20);
});

test("a handoff is checked against the charges as they are now", async () => {
  const hub = await shop();
  expect(await hub.start({ uer: 5 })).toHaveProperty("token");
  expect((await hub.apiAs("lead", "POST", "resources", charging("shop", "eur"))).status).toBe(201);
  expect(await hub.start({ uer: 5 })).toMatchObject({ rule: "unit_mistyped" });
  expect((await hub.entries()).at(-1)).toMatchObject({ type: "delegation.refused", data: { rule: "unit_mistyped" } });
});

test("the API refuses a typo on either side, and never the removal of a charge", async () => {
  const hub = await testHub({ resources: [charging("pay", "usd")] });
  const login = await hub.login("lead");
  const admin = async (...request) => {
    const { status, body } = await hub.api(login, ...request);
    return status === 400 ? body.detail : status;
  };
  expect(await admin("POST", "users", { id: "ana", budgets: limits("aud") })).toContain("pay charges usd");
  expect(await admin("POST", "users", { id: "ana", budgets: limits("aud", "usd", "credits") })).toBe(201);
  expect(await admin("POST", "resources", charging("shop", "credist"))).toContain("the budgets of ana");
  expect(await admin("POST", "resources", charging("shop", "aud"))).toBe(201);
  expect(await admin("POST", "users", { id: "bo", budgets: limits("aud") })).toBe(201);
  expect(await admin("PATCH", "resources/shop", { operations: {} })).toBe(200);
  expect(await admin("PATCH", "users/bo", { name: "Bo" })).toBe(200);
});

test("a config's units are checked together with what the API has stored, by a start and by doctor alike", async () => {
  const first = await testHub({ encryptionKey: KEY, agents: [], resources: [charging("pay", "usd")] });
  const login = await first.login("lead");
  await first.api(login, "POST", "resources", charging("shop", "aud"));
  await first.api(login, "POST", "users", { id: "bo", budgets: limits("usd", "aud") });
  await first.close();
  const { database } = first;
  const url = await serve((_, response) => response.writeHead(404).end());
  const start = (settings) => testHub({ database, encryptionKey: KEY, agents: [], ...settings });
  const doctor = async (settings) =>
    (await examine(configFile(database, { url, ...settings })))
      .filter(({ check, status }) => check === "config" && status !== "ok")
      .map(({ status, message }) => `${status}: ${message}`);

  const mistyped = { users: [lead()], resources: [charging("pay", "uds")] };
  const fault = "the budgets of bo: no operation charges usd, but the operation refund of pay charges uds";
  expect(await doctor(mistyped)).toContainEqual(expect.stringContaining(`fail: ${fault}`));
  await expect(start(mistyped)).rejects.toThrow(fault);

  const sound = { users: [lead("aud", "dollars")], resources: [charging("pay", "usd")] };
  expect(await doctor(sound)).toEqual([expect.stringMatching(/^warn: No operation charges dollars/)]);
  expect((await (await start(sound)).api(undefined, "GET", "rooms")).status).toBe(401);
});

test("the CLI warns of a user's or an agent's budget that only reports count against", async () => {
  const env = signedIn((await shop()).as("lead"));
  for (const command of ["users add cy", "users edit cy", "agents add scout --connect"]) {
    const args = [...command.split(" "), "--budgets", "dollars=5/1d", "usd=5/1d"];
    expect(await legate(args, { env })).toMatchObject({
      code: 0,
      stderr: expect.stringMatching(/^warning: No operation charges dollars[^\n]+\n$/),
    });
  }
});
