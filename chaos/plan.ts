import { Random } from "./random.ts";

const EVERYWHERE = ["pause hub", "kill stock", "kill library", "kill connected", "cut clients", "cut agents"] as const;
const ON_POSTGRES = ["restart postgres", "crash postgres", "cut database"] as const;

export type Fault = "kill hub" | (typeof EVERYWHERE)[number] | (typeof ON_POSTGRES)[number];

export interface Step {
  fault: Fault;
  node: number;
  /** How long the load runs first. */
  afterMs: number;
  /** A killed hub's successor is not loaded beforehand, so the kill comes sooner and the node stays away longer. */
  cold: boolean;
}

/** Each other fault comes once in this many kills, and once in a shorter run. Cuts come once more in every five. */
const ROUND = 15;

/** The faults of a run, in order. It depends on its arguments alone. */
export function planFaults(seed: number, database: "sqlite" | "postgres", nodes: number, kills: number): Step[] {
  const random = new Random(seed, "plan");
  const others: Fault[] = database === "postgres" ? [...EVERYWHERE, ...ON_POSTGRES] : [...EVERYWHERE];
  const cuts = others.filter((fault) => fault.startsWith("cut"));
  const faults: Fault[] = [];
  for (let left = kills; left > 0; left -= ROUND) {
    const count = Math.min(left, ROUND);
    const moreCuts = Array.from({ length: Math.floor(count / 5) }, () => cuts).flat();
    faults.push(...random.shuffled([...Array<Fault>(count).fill("kill hub"), ...others, ...moreCuts]));
  }
  return faults.map((fault) => ({
    fault,
    node: random.between(0, nodes - 1),
    afterMs: random.between(50, 700),
    cold: random.oneIn(5),
  }));
}
