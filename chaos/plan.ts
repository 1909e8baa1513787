import { Random } from "./random.ts";

const EVERYWHERE = ["pause hub", "kill stock", "kill library", "kill connected", "cut clients", "cut agents"] as const;
const ON_POSTGRES = ["restart postgres", "crash postgres", "cut database"] as const;

export type Fault = "kill hub" | (typeof EVERYWHERE)[number] | (typeof ON_POSTGRES)[number];

export interface Step {
  fault: Fault;
  node: number;
  /** The pause after each of the operations that are begun just before it. */
  gapsMs: number[];
  /** How long a killed hub stays away, beyond the time that it takes to start. */
  awayMs: number;
}

/** Each other fault comes once in this many kills, and once in a shorter run. Cuts come once more in every ten. */
const ROUND = 20;
const BURST = 5;

/** The faults of a run, in order. It depends on its arguments alone. */
export function planFaults(seed: number, database: "sqlite" | "postgres", nodes: number, kills: number): Step[] {
  const random = new Random(seed, "plan");
  const others: Fault[] = database === "postgres" ? [...EVERYWHERE, ...ON_POSTGRES] : [...EVERYWHERE];
  const cuts = others.filter((fault) => fault.startsWith("cut"));
  const faults: Fault[] = [];
  for (let left = kills; left > 0; left -= ROUND) {
    const count = Math.min(left, ROUND);
    const moreCuts = Array.from({ length: Math.floor(count / 10) }, () => cuts).flat();
    faults.push(...random.shuffled([...Array<Fault>(count).fill("kill hub"), ...others, ...moreCuts]));
  }
  return faults.map((fault) => ({
    fault,
    node: random.between(0, nodes - 1),
    // The last is short, so that the fault meets a message on its way.
    gapsMs: [...Array.from({ length: BURST - 1 }, () => random.between(20, 220)), random.between(0, 60)],
    awayMs: random.oneIn(10) ? 1_500 : 0,
  }));
}
