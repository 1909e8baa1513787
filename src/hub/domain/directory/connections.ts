import type { Claims } from "../../../authority/claims.ts";
import { CLOSE } from "../../../net/tunnel/frames.ts";
import type { Job } from "../../platform/cluster/scheduler.ts";
import { append } from "../../platform/journal/append.ts";
import { sanitize } from "../../platform/journal/redact.ts";
import { type Batch, query } from "../../platform/store/index.ts";
import { bindingFault, whyCutOff } from "../credentials/token-status.ts";
import type { Services } from "../services.ts";
import { CARDS_TOPIC } from "./card-records.ts";
import { anyPresent, arrive, depart, departStranded, type Place, placesAt, stranded, touch } from "./presence.ts";
import { findPrincipal } from "./principals.ts";
import { type Replica, replicasTopic } from "./replicas.ts";

const RECHECK_MS = 500;
/** How often the time at which a replica was last seen is stored. */
const TOUCH_MS = 60_000;
/** A disabled agent's delegations are revoked. It keeps its socket this long, to be told to cancel their tasks. */
const GRACE_MS = 1_000;
/** @limit Connectors: Under one replica's name, {MAX_LEAVING} connectors that are leaving may still be connected to one node. */
const MAX_LEAVING = 4;
const REPLACED = { code: CLOSE.replaced, reason: "the same replica connected again" };

/**
 * A replica's new socket replaces its old one, which may be dead and not yet known to be. But the old socket of another
 * process stays until the answers that it owes are stored, and a connector that is leaving takes nobody's place.
 */
function makeWay(sockets: Replica[], next: Replica): void {
  for (const { keeper, tunnel } of sockets) {
    const owesAnswers = (): boolean => !!keeper && tunnel.kept.size > 0;
    if (keeper === next.keeper) tunnel.close(REPLACED.code, REPLACED.reason);
    else if (!next.tunnel.isLeaving && !tunnel.isLeaving) void tunnel.leave(REPLACED, 0, owesAnswers);
  }
  const leaving = [...sockets, next].filter(({ tunnel }) => tunnel.isLeaving);
  for (const { tunnel } of leaving.slice(0, -MAX_LEAVING)) tunnel.close(REPLACED.code, REPLACED.reason);
}

/** The life of each socket that was let in: its presence, its entries in the journal, and its end. */
export class Connections {
  readonly #context: Services;
  readonly #logins = new Map<Replica, Claims>();
  readonly #disabledAt = new WeakMap<Replica, number>();
  /** What must be stored before the hub stops. */
  readonly #departures = new Set<Promise<unknown>>();
  #touchedAt = performance.now();

  constructor(context: Services) {
    this.#context = context;
    context.limits.refusals.onFlapping((...excess) => this.#recordFlapping(...excess));
  }

  get jobs(): Job[] {
    return [
      { topic: "connections", everyMs: RECHECK_MS, run: () => this.#recheck() },
      { topic: "presence", everyMs: 2_000, run: () => this.#reconcilePresence() },
    ];
  }

  add(replica: Replica, claims: Claims): void {
    const { store, log, replicas } = this.#context;
    makeWay(replicas.named(replica.agent, replica.id), replica);
    replicas.add(replica);
    this.#logins.set(replica, claims);
    store.announce(replicasTopic(replica.agent));
    const failed = (err: unknown): void => log.error({ err, agent: replica.agent }, "presence could not be stored");
    this.#record(replica).catch(failed);
    const left = replica.tunnel.closed.then(({ reason }) => {
      replicas.remove(replica);
      this.#logins.delete(replica);
      return this.#record(replica, sanitize(reason)).catch(failed);
    });
    this.#departures.add(left);
    void left.then(() => this.#departures.delete(left));
  }

  async close(): Promise<void> {
    for (const { tunnel } of this.#logins.keys()) tunnel.close(CLOSE.away, "the hub is shutting down");
    await Promise.all(this.#departures);
  }

  /** Stores that a replica has come or, with a cause, gone. */
  #record({ agent, id }: Replica, cause?: string): Promise<void> {
    const { store, node, config, limits, closing } = this.#context;
    const place = { agent_id: agent, replica: id, node };
    const journaled = limits.refusals.allows("connection", agent);
    const others = this.#context.replicas.of(agent);
    const replaced = cause !== undefined && others.some((other) => other.id === id);
    return store.write(async (batch) => {
      if (cause === undefined) await arrive(batch, place);
      else if (!replaced) await depart(batch, place, cause, batch.now);
      // A restarted agent may have a new card, and each new card is an entry too.
      if (others.length > 0 && !closing.aborted) await cardDue(batch, agent, journaled ? 0 : config.cards.minRefresh);
      if (!journaled) return;
      const about = { target: agent, data: { replica: id, node } };
      await append(
        batch,
        cause === undefined
          ? { type: "agent.connected", actor: agent, ...about }
          : { type: "agent.disconnected", ...about, content: { cause } },
      );
    });
  }

  /** A socket outlasts the token that opened it, but not what that token rested on. */
  async #recheck(): Promise<void> {
    const { store } = this.#context;
    for (const [replica, claims] of this.#logins) {
      const agent = await findPrincipal(store, replica.agent);
      if (!agent || agent.kind === "user" || agent.disabled) {
        const since = this.#disabledAt.get(replica) ?? Date.now();
        this.#disabledAt.set(replica, since);
        if (Date.now() - since >= GRACE_MS)
          replica.tunnel.close(CLOSE.refused, `${replica.agent} was ${agent ? "disabled" : "removed"}`);
        continue;
      }
      const why = !agent.connect
        ? `${agent.id} is no longer registered with connect`
        : (bindingFault(agent, claims.cnf) ?? (await whyCutOff(this.#context, claims)));
      if (why) replica.tunnel.close(CLOSE.refused, why);
    }
  }

  async #reconcilePresence(): Promise<void> {
    const { store, node, lease } = this.#context;
    if (this.#logins.size === 0 && !(await anyPresent(store))) return;
    if (this.#logins.size > 0 && performance.now() - this.#touchedAt >= TOUCH_MS) {
      this.#touchedAt = performance.now();
      await store.write((batch) => touch(batch, node));
    }
    if (lease.mayTakeOver && (await stranded(store)).length > 0)
      await store.write(async (batch) => lease.mayTakeOver && departStranded(batch));
    // A node that was paused, or whose write was lost, may hold sockets that the table does not show, or the reverse.
    const listed = await placesAt(store, node);
    const held = (): Place[] =>
      [...this.#logins.keys()].map(({ agent, id }) => ({ agent_id: agent, replica: id, node }));
    if (lacking(listed, held()).length > 0 || lacking(held(), listed).length > 0)
      await store.write(async (batch) => {
        const stored = await placesAt(batch, node);
        for (const place of lacking(held(), stored)) await arrive(batch, place);
        for (const place of lacking(stored, held())) await depart(batch, place, "its connection closed", batch.now);
      });
  }

  #recordFlapping(agent: string, from: number, unrecorded: number): void {
    const { store, log } = this.#context;
    const replicas = this.#context.replicas.of(agent).length;
    const data = { unrecorded, since: new Date(from).toISOString(), replicas };
    store
      .write((batch) => append(batch, { type: "agent.flapped", target: agent, data }))
      .catch((err: unknown) => log.error({ err, agent }, "presence could not be stored"));
  }
}

function lacking(places: Place[], from: Place[]): Place[] {
  const known = new Set(from.map(({ agent_id, replica }) => `${agent_id} ${replica}`));
  return places.filter(({ agent_id, replica }) => !known.has(`${agent_id} ${replica}`));
}

async function cardDue(batch: Batch, agent: string, withinMs: number): Promise<void> {
  const at = batch.now + withinMs;
  await batch.all(
    query.updateTable("cards").set({ due_at: at }).where("agent_id", "=", agent).where("due_at", ">", at),
  );
  batch.notify(CARDS_TOPIC);
}
