import { setTimeout as sleep } from "node:timers/promises";
import type { Job } from "../../platform/cluster/scheduler.ts";
import { sanitize } from "../../platform/journal/redact.ts";
import { query } from "../../platform/store/index.ts";
import type { CardFetch, Services, Uses } from "../services.ts";
import {
  type Adopted,
  adoptedCard,
  CARDS_TOPIC,
  cardRow,
  digestOfSource,
  isNews,
  recordProblem,
} from "./card-records.ts";
import { refreshCard } from "./card-refresh.ts";
import type { Agent } from "./principal.ts";
import { activePrincipal } from "./principals.ts";

/** When cards are fetched: on demand while an agent has none, and in the background when one is due. */

/** @limit Registry: The hub fetches one agent's card once at a time, at least {GAP_MS} apart. */
const GAP_MS = 100;
/** The longest that a listing waits for a card. */
const LISTING_WAIT_MS = 1_500;
/**
 * @limit Registry: A node starts {MAX_AT_ONCE} fetches of cards at a time, and a listing waits {LISTING_WAIT_MS} for
 * them. A fetch that hangs for that long makes room for another, up to {MAX_OPEN}.
 */
const MAX_AT_ONCE = 32;
/** With those that hang, which are not counted among the others. */
const MAX_OPEN = 512;

/** The fetch that is under way, or a new one. */
function attemptFor(context: Services, agent: Agent): CardFetch {
  const last = context.cardFetches.get(agent.id);
  const source = digestOfSource(agent);
  if (last && !last.over && last.source === source) return last;
  const wait = Math.max(0, (last?.startsAt ?? Number.NEGATIVE_INFINITY) + GAP_MS - performance.now());
  const attempt: CardFetch = {
    source,
    startsAt: performance.now() + wait,
    over: false,
    done: sleep(wait)
      .then(() => refreshCard(context, agent))
      .catch((err: unknown) => {
        if (!context.closing.aborted) context.log.error({ err, agent: agent.id }, "a card could not be stored");
      })
      .finally(() => {
        attempt.over = true;
      }),
  };
  context.cardFetches.set(agent.id, attempt);
  return attempt;
}

async function demand(context: Services, agent: Agent): Promise<void> {
  const asked = performance.now();
  const attempt = attemptFor(context, agent);
  await attempt.done;
  // A fetch that began before the question may have missed an agent that was starting, or hung on a socket that a
  // connected agent has since replaced.
  const early = attempt.startsAt < asked && (agent.connect || performance.now() - attempt.startsAt < LISTING_WAIT_MS);
  if (early && !(await adoptedCard(context.store, agent.id))) await attemptFor(context, agent).done;
}

/** The card in force, which must not be modified. An agent that has none yet is asked for it. */
export async function cardOf(context: Services, agent: Agent): Promise<Adopted | { fault: string }> {
  const { store } = context;
  const adopted = await adoptedCard(store, agent.id);
  if (adopted) return adopted;
  if (agent.url === undefined && !agent.connect && agent.cardDigest === undefined)
    return { fault: "it is registered with neither a url nor a card" };
  await demand(context, agent);
  return (
    (await adoptedCard(store, agent.id)) ?? {
      fault: (await cardRow(store, agent.id))?.fault ?? "its registration has changed",
    }
  );
}

/** Asks agents that have no card for one, those asked longest ago first, and waits a short while for the answers. */
export async function fetchMissing(context: Services, agents: Agent[]): Promise<void> {
  const attempts = context.cardFetches;
  const startOf = ({ id }: Agent): number => attempts.get(id)?.startsAt ?? 0;
  const hangs = (agent: Agent): boolean =>
    attempts.get(agent.id)?.over === false && performance.now() - startOf(agent) > LISTING_WAIT_MS;
  const asked = agents
    .filter((agent) => !agent.disabled && !hangs(agent))
    .sort((a, b) => startOf(a) - startOf(b))
    .slice(0, MAX_AT_ONCE);
  const all = Promise.allSettled(asked.map((agent) => demand(context, agent)));
  await Promise.race([all, sleep(LISTING_WAIT_MS, undefined, { ref: false })]);
}

/** Checks these agents' cards in the background, though none is due. No card is checked twice within `minRefresh`. */
export function checkEarly(context: Services, agents: Agent[]): void {
  const attempts = context.cardFetches;
  const startOf = ({ id }: Agent): number => attempts.get(id)?.startsAt ?? -Number.MAX_VALUE;
  const open = [...attempts.values()].filter(({ over }) => !over).length;
  const stale = agents
    .filter((agent) => !agent.disabled && attempts.get(agent.id)?.over !== false)
    .filter((agent) => performance.now() - startOf(agent) >= context.config.cards.minRefresh)
    .sort((a, b) => startOf(a) - startOf(b));
  for (const agent of stale.slice(0, Math.max(0, MAX_AT_ONCE - open))) attemptFor(context, agent);
}

/** Journals something wrong with an agent, once. It shows in its health until its card or its settings change. */
export async function reportProblem({ store }: Uses<"store">, agent: string, text: string): Promise<void> {
  const problem = sanitize(text);
  if (isNews(await cardRow(store, agent), problem)) await store.write((batch) => recordProblem(batch, agent, problem));
}

/** Refreshes the cards that are due. It waits for none of them, so that a silent agent holds up no other. */
export function cardJob(context: Services): Job {
  async function run(): Promise<void> {
    const open = [...context.cardFetches].filter(([, { over }]) => !over);
    const busy = open.filter(([, { startsAt }]) => performance.now() - startsAt < LISTING_WAIT_MS).length;
    if (busy >= MAX_AT_ONCE || open.length >= MAX_OPEN) return;
    const due = query
      .selectFrom("cards")
      .innerJoin("principals", "principals.id", "cards.agent_id")
      .select("agent_id")
      .where("status", "=", "active")
      .where("due_at", "<=", Date.now())
      .orderBy("due_at")
      .limit(MAX_AT_ONCE + open.length);
    const asked = new Set(open.map(([id]) => id));
    const waiting = (await context.store.all(due)).filter(({ agent_id }) => !asked.has(agent_id));
    for (const { agent_id } of waiting.slice(0, MAX_AT_ONCE)) {
      const agent = await activePrincipal(context.store, agent_id);
      if (agent?.kind === "agent") attemptFor(context, agent);
    }
  }
  return { topic: CARDS_TOPIC, everyMs: Math.min(1_000, context.config.cards.minRefresh), run };
}
