import { rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { beforeAll, expect, test } from "vitest";
import { configOf } from "../../src/hub/platform/config/schema.ts";
import { testHub } from "../support/hub.ts";
import { governed, onAgent, policyFolder } from "../support/policies.ts";

const rules = (...ids) => ids.map((id) => onAgent("intern", `@id("${id}")`)).join("");
const write = (text) => writeFileSync(join(folder, "rules.cedar"), text);
const inForce = async () => (await hub.apiAs("lead", "GET", "policies")).body.items.map(({ id }) => id).sort();
const refusals = async () => (await hub.entries()).filter(({ type }) => type === "policies.refused").length;
const watchPolicies = { interval: "10ms", settle: "1h" };

let hub, folder;

beforeAll(async () => {
  folder = policyFolder(rules("a", "b"));
  hub = governed(await testHub({ policies: folder, watchPolicies }), folder);
});

test("a change to the folder is put in force, also where it removes a policy", async () => {
  write(rules("b", "c"));
  await expect.poll(inForce).toEqual(["b", "c"]);
});

test("a bad or missing folder is refused once, and the old policies stay", async () => {
  write("forbid (");
  await expect.poll(refusals).toBe(1);
  const gone = policyFolder(rules("b", "c"));
  await hub.restart({ policies: gone });
  rmSync(gone, { recursive: true });
  await expect.poll(refusals).toBe(2);
  await sleep(100);
  expect([await refusals(), await inForce()]).toEqual([2, ["b", "c"]]);
});

test("a folder that a node starts with removes nothing until it has settled", async () => {
  write(rules("b"));
  await hub.restart({ policies: folder });
  await sleep(100);
  expect(await inForce()).toEqual(["b", "c"]);
  await hub.restart({ watchPolicies: { ...watchPolicies, settle: "50ms" } });
  await expect.poll(inForce).toEqual(["b"]);
});

test("a folder that was refused for an unknown operation is put in force once that is registered", async () => {
  const before = await refusals();
  write('@id("later") forbid (principal, action == Action::"shop/refund", resource);');
  await expect.poll(refusals).toBe(before + 1);
  const operations = { refund: { route: "POST /refunds" } };
  const shop = { id: "shop", protocol: "http", url: hub.url, scope: ["shop:*"], operations };
  expect((await hub.apiAs("lead", "POST", "resources", shop)).status).toBe(201);
  await expect.poll(inForce).toEqual(["later"]);
  expect(await refusals()).toBe(before + 1);
});

test("watching no folder would remove every policy, and is refused", () => {
  expect(() => configOf({ url: hub.url, watchPolicies: {} })).toThrow("watchPolicies: needs policies");
});
