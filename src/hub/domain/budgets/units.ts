import { diffChars } from "diff";
import type { Budget } from "../../../authority/budget.ts";
import { enforcedUnits, type Priced, unitWarnings } from "../../../authority/budget-text.ts";
import type { Config } from "../../platform/config/schema.ts";
import type { Batch } from "../../platform/store/index.ts";
import { type Denial, deny } from "../delegation/rules.ts";
import type { Principal } from "../directory/principal.ts";
import { allResources } from "../directory/principals.ts";
import type { Counter } from "./holders.ts";

/** A mistyped unit, in a budget or in a charge, leaves the unit that was meant with no limit. */

/** A principal, stored or as the config defines it. */
interface Holder extends Priced {
  budgets?: { unit: string }[];
}

const unitsOf = (holder: Pick<Holder, "budgets"> | undefined): string[] => [
  ...new Set(holder?.budgets?.map(({ unit }) => unit)),
];

/** The units that nothing charges and that are almost an enforced one with no limit, unless the pair `isSettled`. */
function typosAmong(
  limited: string[],
  enforced: Map<string, string>,
  isSettled: (typed: string, meant: string) => boolean,
): string[] {
  const unlimited = [...enforced.keys()].filter((unit) => !limited.includes(unit));
  return limited.flatMap((typed) => {
    if (enforced.has(typed)) return [];
    const meant = unlimited.find((unit) => !isSettled(typed, unit) && diffChars(typed, unit, { maxEditLength: 2 }));
    return meant ? `no operation charges ${typed}, but ${enforced.get(meant)}, which has no limit here` : [];
  });
}

/** The typos that a change of the directory brings. To take a charge or a budget away is never one. */
export function unitTyposOfChange(before: Holder[], after: Holder[]): string[] {
  const [wasEnforced, enforced] = [enforcedUnits(before), enforcedUnits(after)];
  const earlier = new Map(before.map((holder) => [holder.id, holder]));
  return after.flatMap((holder) => {
    const had = unitsOf(earlier.get(holder.id));
    return typosAmong(unitsOf(holder), enforced, (typed, meant) => had.includes(typed) && wasEnforced.has(meant)).map(
      (typo) => `the budgets of ${holder.id}: ${typo}; correct whichever is mistyped, or limit both`,
    );
  });
}

/** What is wrong with the units once a config is applied, and which budgets the hub then cannot enforce. */
export function unitFindings(stored: Principal[], config: Config): { faults: string[]; warnings: string[] } {
  const defined: Holder[] = [...config.users, ...config.agents, ...config.resources];
  const ids = new Set(defined.map(({ id }) => id));
  const all: Holder[] = [...defined, ...stored.filter(({ id, origin }) => origin !== "config" && !ids.has(id))];
  return { faults: unitTyposOfChange(stored, all), warnings: unitWarnings([...new Set(all.flatMap(unitsOf))], all) };
}

/** A unit that is limited further up was checked there. */
export async function mistypedUnit(
  batch: Batch,
  counters: Counter[],
  { budget = {}, grant }: { budget?: Budget; grant?: Pick<Holder, "budgets"> },
): Promise<Denial | undefined> {
  const limited = [...Object.keys(budget), ...unitsOf(grant)];
  if (limited.length === 0) return undefined;
  const isLimitedAbove = (typed: string): boolean => counters.some(({ limits }) => limits.has(typed));
  const enforced = await batch.shared("principals", "enforced units", async () =>
    enforcedUnits(await allResources(batch)),
  );
  const [typo] = typosAmong(limited, enforced, isLimitedAbove);
  return typo === undefined ? undefined : deny("unit_mistyped", typo);
}
