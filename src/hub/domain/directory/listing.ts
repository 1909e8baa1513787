import { interfacesAt } from "../../../a2a/card/interfaces.ts";
import type { AgentCard } from "../../../a2a/card/model.ts";
import type { SignatureState } from "../../../a2a/card/signature.ts";
import { gatewayUrl } from "../../../a2a/extension.ts";
import { parseExact } from "../../../authority/exact-json.ts";
import { query, type Sql } from "../../platform/store/index.ts";
import type { Services } from "../services.ts";
import { type Adopted, type CardRow, cardBehind, cardRow, NOT_CONNECTED } from "./card-records.ts";
import { missingCredentials } from "./card-security.ts";
import { checkEarly, fetchMissing } from "./cards.ts";
import { hasCredential, outboundAuthOf } from "./outbound-auth.ts";
import { type Presence, presenceOf } from "./presence.ts";
import type { Agent } from "./principal.ts";

export const HEALTH_STATES = ["healthy", "degraded", "unavailable", "unknown"] as const;

export interface Health {
  status: (typeof HEALTH_STATES)[number];
  problems: string[];
  checkedAt: string | null;
  /** The latest check got no answer. */
  down?: true;
  /** It has an `auth`, which it has neither taken nor refused yet. */
  untried?: true;
}

export type AgentListing = Agent & {
  card: AgentCard | null;
  cardUrl: string | null;
  cardChangedAt: string | null;
  signature: SignatureState;
  health: Health;
  /** Null unless it is registered with `connect`. */
  presence: Presence | null;
  warnings: string[];
  gateway: string;
};

const COLUMNS = [
  "agent_id",
  "digest",
  "signature",
  "url",
  "warnings",
  "fault",
  "reported",
  "undelivered",
  "admitted",
  "restricted",
  "down",
  "changed_at",
  "checked_at",
] as const;
type Head = Pick<CardRow, (typeof COLUMNS)[number]>;

async function headsOf(sql: Sql, agents: Agent[]): Promise<Map<string, Head>> {
  const all = query.selectFrom("cards").select(COLUMNS);
  const few =
    agents.length <= 1_000
      ? all.where(
          "agent_id",
          "in",
          agents.map(({ id }) => id),
        )
      : all;
  return new Map((agents.length === 0 ? [] : await sql.all(few)).map((head) => [head.agent_id, head]));
}

/** An agent that has taken a task needs nothing more: it may check the hub's own token, or a proxy may add the rest. */
function lackOf(context: Services, agent: Agent, adopted: Adopted | undefined): string | undefined {
  if (!adopted || adopted.admitted || agent.peer) return undefined;
  return missingCredentials(adopted.card, { ...outboundAuthOf(context, agent), fixedHeaders: agent.fixedHeaders });
}

/** A connected agent's own addresses would name something else on the reader's network. */
const shownCard = (card: AgentCard, gateway: string): AgentCard =>
  card.supportedInterfaces[0]?.connected ? { ...card, supportedInterfaces: interfacesAt(gateway) } : card;

function healthOf(head: Head | undefined, presence: Presence | null, lack: string | undefined): Health {
  if (presence && !presence.connected) {
    const problem = presence.cause === null ? NOT_CONNECTED : `${NOT_CONNECTED}: ${presence.cause}`;
    return { status: "unavailable", problems: [problem], checkedAt: presence.lastSeen };
  }
  if (!head?.checked_at) return { status: "unknown", problems: [], checkedAt: null };
  const problems = [...(head.fault && head.fault !== NOT_CONNECTED ? [head.fault] : []), ...JSON.parse(head.reported)];
  if (head.undelivered) problems.push(head.undelivered);
  if (lack) problems.push(lack);
  const status = !head.digest ? "unavailable" : problems.length > 0 ? "degraded" : "healthy";
  return { status, problems, checkedAt: new Date(head.checked_at).toISOString(), ...(head.down ? { down: true } : {}) };
}

/** Agents with their cards and health. Those without a card are asked first, so one that has just started is found. */
export async function describeAgents(context: Services, agents: Agent[]): Promise<AgentListing[]> {
  const { store, config } = context;
  let heads = await headsOf(store, agents);
  const presences = await presenceOf(
    store,
    agents.filter(({ connect }) => connect).map(({ id }) => id),
  );
  const missing = agents.filter(({ id }) => heads.get(id)?.digest === null && presences.get(id)?.connected !== false);
  if (missing.length > 0) {
    await fetchMissing(context, missing);
    heads = await headsOf(store, agents);
  }
  return Promise.all(
    agents.map(async (agent) => {
      const head = heads.get(agent.id);
      const adopted = await cardBehind(store, agent.id, head);
      const presence = presences.get(agent.id) ?? null;
      const base = gatewayUrl(config.url, agent.id);
      const card = adopted?.card ?? null;
      const health = healthOf(head, presence, lackOf(context, agent, adopted));
      const untried =
        health.status === "healthy" && !adopted?.admitted && hasCredential(outboundAuthOf(context, agent).auth);
      return {
        ...agent,
        card: card && shownCard(card, base),
        cardChangedAt: adopted && head?.changed_at ? new Date(head.changed_at).toISOString() : null,
        cardUrl: (adopted && head?.url) ?? null,
        signature: adopted?.signature ?? "none",
        health: untried ? { ...health, untried } : health,
        presence,
        warnings: adopted && head ? JSON.parse(head.warnings) : [],
        gateway: `${base}/`,
      };
    }),
  );
}

/** The card that the one in force took the place of. */
export async function previousCard({ store, config }: Services, id: string): Promise<AgentCard | null> {
  const row = await cardRow(store, id);
  return row?.digest && row.previous ? shownCard(parseExact(row.previous), gatewayUrl(config.url, id)) : null;
}

/** For a reader who is watching: what the checks that this starts find shows in a later reading. */
export function watchAgents(context: Services, agents: AgentListing[]): void {
  const since = Date.now() - context.config.cards.minRefresh;
  const isStale = ({ card, presence, health: { checkedAt } }: AgentListing): boolean =>
    card !== null && presence?.connected !== false && Date.parse(checkedAt ?? "") <= since;
  checkEarly(context, agents.filter(isStale));
}
