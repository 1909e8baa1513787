import { cpSync, rmSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { LEASE_MS } from "../src/hub/nodes.ts";
import type { Load } from "./load/load.ts";
import type { Fault, Step } from "./plan.ts";
import type { Node, System } from "./system/system.ts";

const PAUSE_MS = LEASE_MS + 1_000;
/** How long a fault waits for the load to show that it is moving. */
const WAIT_FOR_LOAD_MS = 5_000;

export const PLANTS = ["twice", "rollback"] as const;

export type Plant = (typeof PLANTS)[number];

/** What was under way at one kill. */
export interface InFlight {
  /** Clients' requests and streams at the node that died. */
  requests: number;
  /** Tasks that had been acknowledged, and whose end their clients had not seen. */
  tasks: number;
}

/** Does the faults to a running system. */
export class Faults {
  readonly done: Partial<Record<Fault, number>> = {};
  readonly atKills: InFlight[] = [];
  readonly #system: System;
  readonly #load: Load;
  readonly #signal: AbortSignal;
  /** Faults that last while others happen. */
  readonly #lasting = new Map<unknown, Promise<void>>();

  constructor(system: System, load: Load, signal: AbortSignal) {
    this.#system = system;
    this.#load = load;
    this.#signal = signal;
  }

  async inflict({ fault, node: index, afterMs, cold }: Step): Promise<void> {
    const { nodes, agents, wires, postgres } = this.#system;
    const node = nodes[index] as Node;
    if (fault.endsWith("hub") || nodes.length === 1) await this.#lasting.get(nodes.length === 1 ? nodes[0] : node);
    await Promise.all([
      sleep(afterMs, undefined, { signal: this.#signal }),
      fault === "kill hub" && !cold && node.child.prepare(),
    ]);
    if (fault === "kill hub") await this.#kill(node);
    else if (fault === "pause hub") this.#last(node, this.#pause(node));
    else if (fault === "restart postgres") await postgres?.restart("fast");
    else if (fault === "crash postgres") await postgres?.restart("immediate");
    else if (fault === "cut clients") wires.clients.cut();
    else if (fault === "cut database") wires.database?.cut();
    else if (fault === "cut agents") for (const wire of [wires.agents, wires.stock, wires.library]) wire.cut();
    else {
      const agent = agents[fault.slice("kill ".length) as keyof typeof agents];
      await this.#lasting.get(agent);
      await agent.kill();
      this.#last(agent, agent.start());
    }
    this.done[fault] = (this.done[fault] ?? 0) + 1;
  }

  /** Breaks a promise from outside the hub, so that the checker has something to find. */
  async plant(plant: Plant): Promise<void> {
    const { wires, nodes, data } = this.#system;
    if (plant === "twice") {
      wires.stock.repeats = true;
      wires.stock.cut();
      await this.#until(() => new Set(this.#system.received()).size < this.#system.received().length, 60_000);
      wires.stock.repeats = false;
      return void wires.stock.cut();
    }
    const [{ child }] = nodes as [Node];
    await child.kill();
    cpSync(data, `${data}-earlier`, { recursive: true });
    await child.start();
    const { sent, notes } = this.#load.history;
    const before = { sent: sent.length, notes: notes.length };
    const acknowledged = (): boolean =>
      notes.length > before.notes && sent.slice(before.sent).some(({ tasks, direct }) => tasks.length > 0 && !direct);
    await this.#until(acknowledged, 60_000);
    await this.#load.takeCheckpoint();
    await child.kill();
    rmSync(data, { recursive: true });
    cpSync(`${data}-earlier`, data, { recursive: true });
    await child.start();
  }

  /** Resolves when every part is running again. */
  async over(): Promise<void> {
    await Promise.all(this.#lasting.values());
  }

  #last(part: unknown, fault: Promise<void>): void {
    this.#lasting.set(part, fault);
    // Whoever next waits for the part is told.
    fault.catch(() => {});
  }

  async #until(test: () => boolean, withinMs: number): Promise<void> {
    for (const deadline = Date.now() + withinMs; !test() && Date.now() < deadline; )
      await sleep(5, undefined, { signal: this.#signal });
  }

  async #kill(node: Node): Promise<void> {
    const now = (): InFlight => ({ requests: this.#system.wires.clients.openTo(node.port), tasks: this.#load.open });
    // The kill follows closely on the sending of a new message, which is when most can go wrong.
    const { sent } = this.#load.history;
    const before = sent.length;
    await this.#until(() => sent.length > before && now().requests > 0 && now().tasks > 0, WAIT_FOR_LOAD_MS);
    await sleep(this.atKills.length % 40);
    this.atKills.push(now());
    await node.child.kill();
    await node.child.start();
  }

  async #pause({ child }: Node): Promise<void> {
    child.signal("SIGSTOP");
    await sleep(PAUSE_MS, undefined, { signal: this.#signal });
    child.signal("SIGCONT");
  }
}
