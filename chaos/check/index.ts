import type { History } from "../history.ts";
import { withinBudget } from "./budgets.ts";
import { callsEnded, callsKept } from "./calls.ts";
import { ended } from "./ended.ts";
import { Journal } from "./journal.ts";
import { kept } from "./kept.ts";
import { faultsOfLog } from "./log.ts";
import { ordered } from "./ordered.ts";
import { revoked } from "./revoked.ts";

export interface Violation {
  property: "kept" | "ended" | "revoked" | "ordered" | "budgeted" | "sound";
  detail: string;
}

/** Time may yet end a task, or bring a push, a feed's entry or a refund that was on its way. It mends nothing else. */
export const mayBeLate = ({ property, detail }: Violation): boolean =>
  property === "ended" ||
  (property === "ordered" && !detail.startsWith("the log ")) ||
  (property === "budgeted" && detail.startsWith("the counter "));

/** Judges a run by its history alone: it reads no clock, file or socket, and changes nothing. */
export async function check(history: History): Promise<Violation[]> {
  const journal = new Journal(history.journal);
  const under = (property: Violation["property"], details: Iterable<string>): Violation[] =>
    [...details].map((detail) => ({ property, detail }));
  return [
    ...under("kept", [...kept(history, journal), ...callsKept(history, journal)]),
    ...under("ended", [...ended(history, journal), ...callsEnded(journal)]),
    ...under("revoked", revoked(history, journal)),
    ...under("ordered", [...ordered(history, journal), ...(await faultsOfLog(history, journal))]),
    ...under("budgeted", withinBudget(history, journal)),
    ...under("sound", history.surprises),
  ];
}
