import { type Amount, amountText, COUNTED_UNITS, readAmount, unitFault } from "../../../authority/budget.ts";
import type { TaskContext } from "../../agent/context.ts";

/** Past this, a sum of floating-point prices holds only noise. */
const DECIMALS = 12;

/** Turns a session's running totals into reports of what each has added. One report is under way at a time. */
export class UsageMeter {
  readonly #task: Pick<TaskContext, "reportUsage">;
  readonly #stop: (cause: string) => void;
  readonly #totals = new Map<string, Amount>();
  readonly #reported = new Map<string, Amount>();
  #reporting: Promise<void> = Promise.resolve();

  constructor(task: Pick<TaskContext, "reportUsage">, stop: (cause: string) => void) {
    this.#task = task;
    this.#stop = stop;
  }

  /** Resolves once the hub has all that has been counted. */
  get settled(): Promise<void> {
    return this.#reporting;
  }

  /** A total that falls gives nothing back. Returns false if no budget could hold this unit or amount. */
  total(unit: string, value: number): boolean {
    const amount = readAmount(Number.isFinite(value) && value.toFixed(DECIMALS));
    if (typeof amount === "string" || unitFault(unit) || COUNTED_UNITS.includes(unit)) return false;
    if (amount <= (this.#totals.get(unit) ?? 0n)) return true;
    this.#totals.set(unit, amount);
    this.#reporting = this.#reporting.then(() => this.#report(unit));
    return true;
  }

  async #report(unit: string): Promise<void> {
    const total = this.#totals.get(unit) as Amount;
    const added = total - (this.#reported.get(unit) ?? 0n);
    if (added === 0n) return;
    // A report that failed may have been counted, so it is not made again.
    this.#reported.set(unit, total);
    try {
      const { overdrawn } = await this.#task.reportUsage({ [unit]: amountText(added) });
      const used = [...this.#reported].map(([name, amount]) => `${amountText(amount)} ${name}`).join(" and ");
      if (overdrawn) this.#stop(`the budget is overdrawn, so the session was stopped; it has used ${used}`);
    } catch (error) {
      this.#stop(`the session was stopped, since its usage could not be counted: ${(error as Error).message}`);
    }
  }
}
