import { beforeAll, expect, test } from "vitest";
import { legate } from "../support/cli.ts";
import { onEachDatabase } from "../support/databases.ts";
import { onAgent } from "../support/policies.ts";
import { shop } from "./scene.ts";

onEachDatabase("usage", (engine) => {
  let [hub, room] = [];
  const get = async (id, path) =>
    fetch(`${hub.url}/api/v1/${path}`, { headers: { authorization: `Bearer ${await hub.login(id)}` } });
  const csv = async (id, asked = "") => (await (await get(id, `usage.csv?${asked}`)).text()).replaceAll('"', "");
  const rows = async (id, asked?) => (await csv(id, asked)).trim().split("\r\n").slice(1);

  beforeAll(async () => {
    hub = await shop({
      engine,
      policy: onAgent("payer", '@approval("finance")'),
      budgets: { user: [{ unit: "usd", limit: 100, per: "366d" }] },
    });
    const root = await hub.start();
    room = root.room;
    const child = await root.hand("specialist");
    for (const amount of [0.1, 0.2]) await child.call("refund", { amount });
    await root.call("read");
    await root.call("down/refund", { amount: 4 });
    await root.call("refund", { amount: 1000 });
    await root.hand("payer");
    const [pending] = (await hub.apiAs("lead", "GET", "approvals?status=pending")).body.items;
    await hub.decide(pending.id, "lead", "deny");
    await (await hub.start(undefined, "specialist", "other")).call("refund", '{"amount":9007199254740993}');
    await hub.apiAs("lead", "POST", `delegations/${root.id}/revoke`, {});
  });

  test("totals are exact and current, and leave out what was refused or given back", async () => {
    expect(await rows("lead", "by=user,agent,resource")).toEqual([
      "user,specialist,billing,calls,2,0,2",
      "other,specialist,billing,calls,1,0,1",
      "user,orchestrator,billing,calls,1,0,1",
      "other,,,handoffs,1,0,1",
      "user,,,handoffs,1,0,1",
      "user,orchestrator,,handoffs,1,0,1",
      "other,specialist,billing,usd,9007199254740993,0,9007199254740993",
      "user,specialist,billing,usd,0.3,0,0.3",
    ]);
    expect(await (await get("lead", "usage?unit=usd")).text()).toContain('"total":9007199254740993.3}');
    expect(await rows("lead", "agent=orchestrator&resource=billing")).toEqual(["calls,1,0,1"]);
    expect(await rows("lead", "until=2h")).toEqual([]);
  });

  test("a person reads their own, and an agent or a narrowed token nothing", async () => {
    expect(await rows("user", "by=user&unit=calls")).toEqual(["user,calls,3,0,3"]);
    expect(await rows("lead", "user=other&unit=calls")).toEqual(["calls,1,0,1"]);
    const asked = { grant_type: "client_credentials", scope: "billing:read" };
    const narrowed = (await hub.form("/token", asked, { client: "user" })).body.access_token;
    for (const path of ["usage", "usage.csv", "usage/budgets"]) {
      expect((await get("specialist", path)).status).toBe(403);
      expect((await hub.api(narrowed, "GET", path)).body.rule).toBe("insufficient_scope");
    }
    for (const path of ["usage", "usage.csv"]) expect((await get("user", `${path}?user=other`)).status).toBe(403);
  });

  test("a person sees what is left of their budgets", async () => {
    expect((await hub.apiAs("user", "GET", "usage/budgets")).body.items).toMatchObject([
      { unit: "usd", per: "366d", limit: 100, spent: 0.3, left: 99.7 },
    ]);
  });

  test.each(["by=room", "unit=USD", "since=lately", "interval=week", "user=%00"])("%s is refused", async (asked) => {
    const { status, body } = await hub.apiAs("lead", "GET", `usage?${asked}`);
    expect([status, body.detail]).toEqual([400, expect.stringContaining(asked.split("=")[0])]);
  });

  test("an erasure and a restart change no total", async () => {
    const before = await csv("lead", "by=agent");
    expect((await hub.apiAs("lead", "POST", "audit/erasures", { room })).body.erased).toBeGreaterThan(0);
    await hub.restart();
    expect(await csv("lead", "by=agent")).toBe(before);
  });

  test("the command prints a table with bars, CSV, JSON, and why a period is bad", async () => {
    const { hub: url, id, secret } = hub.as("lead");
    const run = (...args) =>
      legate(["usage", ...args], { env: { LEGATE_HUB: url, LEGATE_ID: id, LEGATE_SECRET: secret } });
    const [table, asCsv, json, bad] = await Promise.all([
      run("--since", "7d"),
      run("--by", "user", "--by", "agent", "--csv"),
      run("--interval", "month", "--unit", "usd", "--user", "other", "--json"),
      run("--since", "2026-02-30"),
    ]);
    expect(table.stdout).toMatch(/calls +user +3 +0 +3 +█{20}\ncalls +other +1 +0 +1 +█{7}\n/);
    expect(asCsv.stdout.replaceAll('"', "")).toBe(await csv("lead", "by=user,agent"));
    expect(json.stdout).toContain('-01T00:00:00.000Z","unit":"usd","enforced":9007199254740993,');
    expect([bad.code, bad.stdout, bad.stderr]).toEqual([1, "", expect.stringContaining("since must be a time ago")]);
  });
});
