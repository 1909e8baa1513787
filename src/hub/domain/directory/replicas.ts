import { LRUCache } from "lru-cache";
import type { Dispatcher } from "undici";
import { CallError } from "../../../net/tunnel/call.ts";
import { type Keeping, TunnelDispatcher } from "../../../net/tunnel/dispatcher.ts";
import { NOT_KEPT } from "../../../net/tunnel/frames.ts";
import type { Tunnel } from "../../../net/tunnel/tunnel.ts";
import type { Agent, Resource } from "./principal.ts";

/** One copy of a connected agent or resource, on a socket that this node holds. */
export interface Replica {
  agent: string;
  id: string;
  /** The agent's epoch when it signed in. */
  epoch: number;
  /** As the connector knows it. The hub never dials it. */
  cardUrl: string;
  /** Names the connector's process, if it can keep a reply until the hub has stored it. */
  keeper: string | undefined;
  tunnel: Tunnel;
}

/** A disabled agent is still told to cancel. After a change of credentials, the old ones get nothing. */
const isTrusted = (agent: Agent | Resource, { epoch }: Replica): boolean => agent.disabled || epoch >= agent.epoch;

export const replicasTopic = (agent: string): string => `replicas:${agent}`;

/**
 * How this node reaches connected agents. Every call to one goes through `usable` and `dispatcherTo`, which know only
 * this node's sockets. A task for any other is handed to the node that holds it.
 */
export class Replicas {
  /** Each agent's, the oldest first. */
  readonly #byAgent = new Map<string, Replica[]>();
  readonly #leftAt = new LRUCache<string, number>({ max: 10_000 });
  /** The replica of each kept reply that was released while that replica was away. */
  readonly #unreleased = new LRUCache<string, string>({ max: 10_000 });
  readonly #startedAt = Date.now();
  readonly #turns = new Map<string, number>();

  of(agent: string): Replica[] {
    return this.#byAgent.get(agent) ?? [];
  }

  /** The sockets under one replica's name, the oldest first. All but one are leaving. */
  named(agent: string, id: string): Replica[] {
    return this.of(agent).filter((replica) => replica.id === id);
  }

  /** Of every agent, the sockets that are leaving and whose connectors keep replies. */
  leavingKeepers(): Replica[] {
    return [...this.#byAgent.values()].flat().filter(({ keeper, tunnel }) => keeper && tunnel.isLeaving);
  }

  add(replica: Replica): void {
    this.#byAgent.set(replica.agent, [...this.of(replica.agent), replica]);
    for (const [key, owner] of [...this.#unreleased])
      if (owner === `${replica.agent} ${replica.id}` && this.#unreleased.delete(key))
        this.release(replica.agent, replica.id, key);
  }

  remove(replica: Replica): void {
    this.#byAgent.set(
      replica.agent,
      this.of(replica.agent).filter((other) => other !== replica),
    );
    this.#leftAt.set(`${replica.agent} ${replica.id}`, Date.now());
  }

  /** How long a replica that is not here has had to come back. */
  awayFor(agent: string, id: string): number {
    return Date.now() - (this.#leftAt.get(`${agent} ${id}`) ?? this.#startedAt);
  }

  /** Those that take calls: all, or the one named. */
  usable(agent: Agent | Resource, id?: string): Replica[] {
    const replicas = id === undefined ? this.of(agent.id) : this.named(agent.id, id);
    return replicas.filter((replica) => !replica.tunnel.isLeaving && isTrusted(agent, replica));
  }

  /** The socket of that replica's, leaving or not, whose connector is known to keep this reply. */
  keeperOf(agent: Agent | Resource, id: string, key: string): Replica | undefined {
    return this.named(agent.id, id).findLast((replica) => replica.tunnel.kept.has(key) && isTrusted(agent, replica));
  }

  /** The one with the fewest calls under way. Equals take turns. */
  leastBusy(agent: Agent | Resource): Replica | undefined {
    const usable = this.usable(agent);
    const fewest = Math.min(...usable.map(({ tunnel }) => tunnel.calls));
    const idle = usable.filter(({ tunnel }) => tunnel.calls === fewest);
    const turn = (this.#turns.get(agent.id) ?? -1) + 1;
    this.#turns.set(agent.id, turn);
    return idle[turn % idle.length];
  }

  /** Calls go to that replica, on whichever socket it has at the time. With none, they fail as not sent. */
  dispatcherTo(agent: Agent | Resource, id: string | undefined, keeping?: Keeping): Dispatcher {
    const tunnel = (): Tunnel => {
      if (id === undefined) throw new CallError("it is not connected", false);
      const replica = (keeping?.collects && this.keeperOf(agent, id, keeping.key)) || this.usable(agent, id)[0];
      if (!replica) throw new CallError(`its replica ${id} is not connected`, false);
      if (keeping?.collects && !replica.keeper) throw new CallError(NOT_KEPT, true);
      return replica.tunnel;
    };
    return new TunnelDispatcher(agent.id, tunnel, keeping);
  }

  /** Tells a replica to let go of a reply that it keeps, now or when it returns to this node. Elsewhere it does so in time by itself. */
  release(agent: string, id: string, key: string): void {
    const told = this.named(agent, id).filter(({ keeper, tunnel }) => !keeper || tunnel.release(key));
    if (told.length === 0) this.#unreleased.set(key, `${agent} ${id}`);
  }
}
