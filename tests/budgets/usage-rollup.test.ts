import { copyFileSync, readFileSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { expect, test } from "vitest";
import { amountText, ONE } from "../../src/authority/budget.ts";
import { bucketOf, DAY_MS, HOUR_MS, usageCsv } from "../../src/authority/usage.ts";
import { rollUp } from "../../src/hub/domain/usage/rollup.ts";
import { totalsOf } from "../../src/hub/domain/usage/totals.ts";
import { restore } from "../../src/hub/maintenance/backup/index.ts";
import { append } from "../../src/hub/platform/journal/append.ts";
import { openStore, query } from "../../src/hub/platform/store/index.ts";
import { configOf, run } from "../data/parts.ts";
import { closeAfter } from "../support/closing.ts";
import { newDatabase, onEachDatabase } from "../support/databases.ts";

const START = Date.parse("2026-01-30");
const ALL = { since: START, until: START + 10 * DAY_MS, by: [] };
const open = async (database) => closeAfter(await openStore(database));

/** Journals each entry at its own `at`. */
const journal = (store, entries) =>
  store.write(async (batch) => {
    for (const { at = START, ...entry } of entries)
      await append({ ...batch, now: at }, { room: "room", chain: ["user", "agent"], ...entry });
  });
const report = (usage, more?) => ({ type: "usage.reported", source: "reported", data: { usage }, ...more });
const lines = (totals) =>
  totals.map(({ start, names, unit, enforced, reported }) =>
    [start ?? [], names, unit, amountText(enforced), amountText(reported)].flat().join(" "),
  );

onEachDatabase("adding up the journal", (engine) => {
  test("nodes that race count each entry once, and any period has the sum of its entries", async () => {
    const database = await newDatabase(engine);
    const nodes = [await open(database), await open(database)];
    const use = fc.record({
      hour: fc.nat(119),
      user: fc.constantFrom("a", "b", "c"),
      tokens: fc.integer({ min: 1, max: 999 }),
    });
    const uses = fc.sample(use, { seed: 1, numRuns: 900 });
    for (let done = 0; done < uses.length; done += 300) {
      const entries = uses
        .slice(done, done + 300)
        .map(({ hour, user, tokens }) =>
          report(
            { tokens: `${tokens}`, a: "1", b: "1" },
            { at: START + hour * HOUR_MS + tokens, chain: [user, "agent"] },
          ),
        );
      await journal(nodes[0], entries);
      await Promise.all([...nodes, ...nodes].map((node) => rollUp(node)));
    }
    const interval = fc.constantFrom(undefined, "hour", "day", "month");
    await fc.assert(
      fc.asyncProperty(fc.nat(119), fc.integer({ min: 1, max: 120 }), interval, async (first, hours, interval) => {
        const sums = new Map();
        for (const { hour, user, tokens } of uses.filter(({ hour }) => hour >= first && hour < first + hours)) {
          const key = interval ? `${bucketOf(START + hour * HOUR_MS, interval)} ${user}` : user;
          sums.set(key, (sums.get(key) ?? 0) + tokens);
        }
        const period = { since: START + first * HOUR_MS, until: START + (first + hours) * HOUR_MS };
        const totals = await totalsOf(nodes[1], { ...period, by: ["user"], unit: "tokens", interval });
        expect(lines(totals).sort()).toEqual([...sums].map(([key, sum]) => `${key} tokens 0 ${sum}`).sort());
      }),
      { seed: 1, numRuns: 40 },
    );
  });

  test("a refund comes off the hour of its charge, reports stay apart, and a step-up is no handoff", async () => {
    const store = await open(await newDatabase(engine));
    const call = (id, usd, at) => ({ type: "call.started", target: "api", at, data: { call: id, charge: { usd } } });
    await journal(store, [call("first", "5", START), call("second", "0.25", START + HOUR_MS)]);
    await rollUp(store);
    const refund = { call: "first", outcome: "not_sent", refund: { usd: "5" } };
    await journal(store, [
      { type: "call.ended", target: "api", at: START + DAY_MS, data: refund },
      report({ usd: "2" }, { at: START + HOUR_MS }),
      { type: "delegation.opened", data: { door: "step-up" } },
      { type: "delegation.opened", data: { door: "token", skill: '"door":"step-up"' } },
    ]);
    expect(lines(await totalsOf(store, { ...ALL, interval: "hour" }))).toEqual([
      `${START + HOUR_MS} calls 1 0`,
      `${START} handoffs 1 0`,
      `${START + HOUR_MS} usd 0.25 2`,
    ]);
  });
});

test("a report that is incomplete or too long is refused", async () => {
  const store = await open(await newDatabase());
  await journal(store, [report({ tokens: "1" })]);
  await expect(totalsOf(store, ALL, AbortSignal.abort())).rejects.toMatchObject({ rule: "usage_not_ready" });
  const units = Object.fromEntries(Array.from({ length: 10_000 }, (_, nth) => [`u${nth}`, "1"]));
  await journal(store, [report(units)]);
  await expect(totalsOf(store, ALL)).rejects.toThrow("more than 10000 rows");
  expect(lines(await totalsOf(store, { ...ALL, unit: "u7" }))).toEqual(["u7 0 1"]);
});

const inFormat1 = (name) => join(import.meta.dirname, "../fixtures/format-1", name);

/** The fixture has one handoff that waits for approval, which each of these tests ends. */
async function expectAllHandoffsButOne(database) {
  const store = await open(database);
  const opened = await store.all(query.selectFrom("delegations").selectAll().where("door", "!=", "step-up"));
  const since = bucketOf(opened[0].created_at, "day");
  expect(await totalsOf(store, { since, until: since + 2 * DAY_MS, by: [] })).toMatchObject([
    { unit: "handoffs", enforced: BigInt(opened.length - 1) * ONE },
  ]);
}

test("the handoffs of format 1 are counted, but for one that was denied before the upgrade", async () => {
  const file = await newDatabase();
  copyFileSync(inFormat1("hub.sqlite"), file);
  await run(
    file,
    `insert into entries (seq, at, type, source, delegation_id, chain, data)
      select (select seq + 1 from journal_head), 0, 'approval.settled', 'hub', d.id, d.chain,
        json_object('approval', a.id, 'status', 'denied')
      from approvals a join delegations d on d.id = a.delegation_id where d.status = 'pending'`,
  );
  await run(file, "update journal_head set seq = seq + 1");
  await expectAllHandoffsButOne(file);
});

test("a restore gives back the handoff that was waiting, once", async () => {
  const database = await newDatabase();
  const encryptionKey = readFileSync(inFormat1("throwaway.key"), "utf8").trim();
  await restore(configOf(database, encryptionKey), inFormat1("hub.backup"));
  await expectAllHandoffsButOne(database);
});

test("no name is a formula in CSV, and no amount has an exponent", () => {
  const items = [{ user: "=1+1", unit: "usd", enforced: 1e-7, reported: 0, total: 1e-7 }];
  expect(usageCsv({ by: ["user"], interval: null, items })).toContain(`"'=1+1","usd",0.0000001,0,0.0000001\r\n`);
});
