/** Each agent's entries about its connections, so that one that flaps cannot flood the journal. */
export const ALLOWANCE = { entries: 20, withinMs: 600_000 } as const;

export class Allowance {
  readonly #periods = new Map<string, { from: number; events: number }>();

  /** Whether this event gets an entry of its own. */
  take(agent: string): boolean {
    const period = this.#periods.get(agent) ?? { from: Date.now(), events: 0 };
    this.#periods.set(agent, period);
    return ++period.events <= ALLOWANCE.entries;
  }

  /** Ends the periods that are over, or all, and gives how many events of each agent's had no entry. */
  settle(all: boolean): { agent: string; unrecorded: number; from: number }[] {
    const over = [...this.#periods].filter(([, { from }]) => all || Date.now() - from >= ALLOWANCE.withinMs);
    for (const [agent] of over) this.#periods.delete(agent);
    return over
      .map(([agent, { from, events }]) => ({ agent, from, unrecorded: events - ALLOWANCE.entries }))
      .filter(({ unrecorded }) => unrecorded > 0);
  }
}
