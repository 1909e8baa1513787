import fc from "fast-check";
import { expect, test } from "vitest";
import { amountNumber, amountOf, amountText, ONE, readAmount } from "../../src/authority/budget.ts";
import { parseExact, writeExact } from "../../src/authority/exact-json.ts";
import { count, countersOf, refund } from "../../src/hub/domain/budgets/counters.ts";
import { beyondBudget, countersOfNew, openBudget, refundHandoff } from "../../src/hub/domain/budgets/handoffs.ts";
import { chargeFor } from "../../src/hub/domain/budgets/prices.ts";
import { leftOf, shortfall } from "../../src/hub/domain/budgets/rules.ts";
import { placeFor } from "../../src/hub/domain/delegation/open.ts";
import { WorkingSet } from "../../src/hub/platform/store/working-set.ts";

const seed = 20;

test("an amount comes back from text and from JSON, however it is spelled", () => {
  const digits = fc.stringMatching(/^\d{1,30}$/);
  const spellings = fc.property(digits, digits, (padded, fraction) => {
    const whole = BigInt(padded);
    const amount = whole * ONE + (BigInt(fraction) * ONE) / 10n ** BigInt(fraction.length);
    const text = `${whole}.${fraction}`;
    const scientific = `${BigInt(padded + fraction)}e-${fraction.length}`;
    const again = [amountText(amount), parseExact(writeExact(amountNumber(amount)))];
    for (const given of [text, parseExact(text), parseExact(scientific), ...again])
      expect(readAmount(given)).toBe(amount);
    expect(amountOf(amountText(amount))).toBe(amount);
    if (amount > 0n) expect(readAmount(parseExact(`-${text}`))).toBe("must not be negative");
    expect(readAmount(`${whole}.${fraction.padEnd(30, "0")}1`)).toMatch(/at most 30 digits/);
  });
  fc.assert(spellings, { seed, numRuns: 500 });
});

const HOUR = 3_600_000;
const [USERS, AGENTS] = [
  ["ann", "bob"],
  ["a", "b", "c", "d"],
];
const UNITS = ["usd", "calls", "handoffs"];

/** The model counts usd in cents, and the rest in ones. */
const textOf = (unit, whole) => String(unit === "usd" ? whole / 100 : whole);
const limit = fc.oneof(
  fc.record({ unit: fc.constant("usd"), most: fc.nat(60) }),
  fc.record({ unit: fc.constantFrom("calls", "handoffs"), most: fc.nat(6) }),
);
const standing = fc.array(fc.tuple(limit, fc.constantFrom("request", "1h", "60m", "2h")), { maxLength: 2 });
const step = fc.record({
  kind: fc.constantFrom(..."root hand hand hand stepUp call call call call unsent approve end wait lift".split(" ")),
  pick: fc.nat(99),
  who: fc.nat(11),
  cents: fc.nat(30),
  gated: fc.nat(3).map((drawn) => drawn === 0),
  given: fc.option(limit, { nil: undefined, freq: 2 }),
});

/** Keeps every payment, and no totals. Each names the delegations and the principals that answer for it. */
class Model {
  payments = new Set<{ hops: object[]; payers: string[]; request?: object; at: number; cost: object }>();
  /** Whose limits an admin has taken away for now. What they pay meanwhile never counts. */
  lifted = new Set<string>();
  readonly budgets;

  constructor(budgets) {
    this.budgets = budgets;
  }

  /** What each limit on a unit has left for such a payment, which is negative if it was overspent. */
  room({ hops, payers, request, at }, unit, periods = true): number[] {
    const spent = (counts) => [...this.payments].filter(counts).reduce((sum, { cost }) => sum + (cost[unit] ?? 0), 0);
    const left = hops
      .filter(({ given }) => given?.unit === unit)
      .map((hop) => hop.given.most - spent((paid) => paid.hops.includes(hop)));
    for (const payer of payers)
      for (const [{ unit: limited, most }, per] of this.budgets[payer]) {
        if (limited !== unit || (per === "request" ? !request : !periods)) continue;
        const window = (time) => Math.floor(time / (per === "2h" ? 2 * HOUR : HOUR));
        const isWithin = (paid) => (per === "request" ? paid.request === request : window(paid.at) === window(at));
        left.push(most - spent((paid) => paid.payers.includes(payer) && isWithin(paid)));
      }
    return left;
  }

  fits(payment, periods = true): boolean {
    const units = Object.entries<number>(payment.cost);
    return units.every(([unit, cost]) => this.room(payment, unit, periods).every((left) => cost <= left));
  }
}

test("no order of handoffs, charges, refunds, lifted limits and endings overspends, or refuses what fits", async () => {
  const seen = { allowed: 0, refused: 0, refunded: 0 };

  async function play(budgets, steps) {
    const [model, rows] = [new Model(budgets), new WorkingSet(async () => [])];
    const principal = (id) => ({
      id,
      kind: "agent",
      budgets: model.lifted.has(id)
        ? undefined
        : budgets[id].map(([{ unit, most }, per]) => ({ unit, limit: textOf(unit, most), per })),
    });
    const batch = {
      now: 0,
      find: rows.find.bind(rows),
      change: rows.change.bind(rows),
      shared: async (_, id) => principal(id),
    };
    const [opened, inFlight] = [[], []];
    const under = ({ hops, payers, request }, cost = {}) => ({
      hops,
      payers: payers.filter((id) => !model.lifted.has(id)),
      request,
      at: batch.now,
      cost,
    });

    async function open({ who, gated, given }, parent?, served?) {
      const above = parent ?? served;
      const from = parent?.place.chain ?? [served?.place.chain[0] ?? USERS[who % 2]];
      const free = AGENTS.filter((id) => !from.includes(id));
      const to = served?.place.chain.at(-1) ?? free[who % free.length];
      if (!to) return;
      const budget = given && { [given.unit]: textOf(given.unit, given.most) };
      const place = placeFor(parent?.place, [...from, to], { budget, serves: served?.place });
      const hop = { place, given, status: gated ? "pending" : "active" };
      Object.assign(hop, {
        hops: [...(above?.hops ?? []), hop],
        payers: [...new Set([...(above?.payers ?? from), to])],
        request: above?.request ?? {},
        payment: under(above ?? { hops: [], payers: from }, served ? {} : { handoffs: 1 }),
      });
      const ceiling = under({ ...hop, hops: above?.hops ?? [] }, given && { [given.unit]: given.most });
      const counters = await countersOfNew(batch, place);
      const fits = model.fits(hop.payment) && model.fits(ceiling, false);
      expect(beyondBudget(counters, place, budget) === undefined).toBe(fits);
      if (!fits) return;
      hop.countedIn = openBudget(batch, counters, place, budget);
      model.payments.add(hop.payment);
      opened.push(hop);
    }

    async function call(hop, cents) {
      const payment = under(hop, { usd: cents, calls: 1 });
      const charge = chargeFor(new Map([["usd", amountOf(textOf("usd", cents))]]));
      const [counters, fits] = [await countersOf(batch, hop.place, batch.now), model.fits(payment)];
      expect(shortfall(counters, charge, "it needs") === undefined).toBe(fits);
      seen[fits ? "allowed" : "refused"]++;
      if (!fits) return;
      inFlight.push({ countedIn: count(batch, counters, charge, "charged"), charge, payment });
      model.payments.add(payment);
    }

    for (const next of steps) {
      const { kind, pick, cents } = next;
      const among = (...statuses) => {
        const found = opened.filter(({ status }) => statuses.includes(status));
        return found[pick % found.length];
      };
      const hop = among("active");
      if (kind === "root" || !hop) await open(next);
      else if (kind === "hand") await open(next, hop);
      else if (kind === "stepUp") await open({ ...next, gated: false }, undefined, hop);
      else if (kind === "call") await call(hop, cents);
      else if (kind === "wait") batch.now += cents * 300_000;
      else if (kind === "lift") {
        const id = hop.payers[next.who % hop.payers.length];
        if (!model.lifted.delete(id)) model.lifted.add(id);
      } else if (kind === "approve") Object.assign(among("pending") ?? {}, { status: "active" });
      else if (kind === "unsent")
        for (const { countedIn, charge, payment } of inFlight.splice(pick % inFlight.length, 1)) {
          await refund(batch, countedIn, charge);
          model.payments.delete(payment);
          seen.refunded++;
        }
      else {
        const top = among("active", "pending");
        for (const below of opened.filter(({ hops }) => hops.includes(top))) {
          if (below.status === "pending") {
            await refundHandoff(batch, below.countedIn);
            model.payments.delete(below.payment);
          }
          below.status = "ended";
        }
      }
    }
    model.lifted.clear();
    for (const hop of opened) {
      const left = leftOf(await countersOf(batch, hop.place, batch.now));
      for (const unit of UNITS) {
        const least = Math.min(...model.room(under(hop), unit));
        expect(least).toBeGreaterThanOrEqual(0);
        expect(left.get(unit)).toBe(least === Infinity ? undefined : amountOf(textOf(unit, least)));
      }
    }
  }

  const budgets = fc.record(Object.fromEntries([...USERS, ...AGENTS].map((id) => [id, standing])));
  await fc.assert(fc.asyncProperty(budgets, fc.array(step, { maxLength: 60, size: "max" }), play), {
    seed,
    numRuns: 320,
  });
  for (const times of Object.values(seen)) expect(times).toBeGreaterThan(100);
});
