import type { ReactNode } from "react";
import { digitsOf, type Spending, spendingText } from "../../src/authority/budget-text.ts";
import type { Balance } from "./balances.ts";
import { UNITS_SHOWN } from "./layout.ts";

function Bar({ limit, spent }: Spending): ReactNode {
  const share = Number(spent) >= Number(limit) ? 1 : Number(spent) / Number(limit);
  return (
    <span className={`spent-bar${share === 1 ? " bad" : ""}`}>
      <span style={{ width: `${share * 100}%` }} />
    </span>
  );
}

/** In a hop's figure: a line and a bar for each of its first few units. */
export function Meters({ of }: { of: [string, Spending][] }): ReactNode {
  const more = of.length - UNITS_SHOWN;
  return (
    <span className="meters" title={of.map(([unit, spending]) => spendingText(unit, spending)).join("\n")}>
      {of.slice(0, UNITS_SHOWN).map(([unit, { reported, ...spending }]) => (
        <span key={unit} className="meter">
          <span className="amounts">{spendingText(unit, spending)}</span>
          <Bar {...spending} />
          {reported !== undefined && <i className="amounts">{digitsOf(reported)} reported</i>}
        </span>
      ))}
      {more > 0 && <span className="meter soft">and {more} more</span>}
    </span>
  );
}

/** In a hop's panel: every unit, with all of its digits. */
export function SpendingDetails({ of: { budget, budgetLeft }, live }: { of: Balance; live: boolean }): ReactNode {
  return Object.entries(budgetLeft).map(([unit, left]) => {
    const spending = Object.hasOwn(budget, unit) ? budget[unit] : undefined;
    return (
      <div key={unit}>
        {spending ? `Spent ${spendingText(unit, spending)}` : `A budget for the period limits ${unit}`}
        {live && <span className="soft">; {digitsOf(left)} left</span>}
      </div>
    );
  });
}
