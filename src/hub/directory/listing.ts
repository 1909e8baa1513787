import type { AgentCard } from "../../a2a/card/model.ts";
import type { SignatureState } from "../../a2a/card/signature.ts";
import type { Context } from "../context.ts";
import { query, type Sql } from "../store/index.ts";
import { type CardRow, cardBehind } from "./card-records.ts";
import { fetchMissing } from "./cards.ts";
import type { Agent } from "./principal.ts";

export const HEALTH_STATES = ["healthy", "degraded", "unavailable", "unknown"] as const;

export interface Health {
  status: (typeof HEALTH_STATES)[number];
  problems: string[];
  checkedAt: string | null;
}

export type Listed = Agent & {
  card: AgentCard | null;
  cardUrl: string | null;
  signature: SignatureState;
  health: Health;
  warnings: string[];
  gateway: string;
};

const COLUMNS = ["agent_id", "digest", "signature", "url", "warnings", "fault", "reported", "checked_at"] as const;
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

function healthOf(head: Head | undefined): Health {
  if (!head?.checked_at) return { status: "unknown", problems: [], checkedAt: null };
  const problems = [...(head.fault ? [head.fault] : []), ...JSON.parse(head.reported)];
  const status = !head.digest ? "unavailable" : problems.length > 0 ? "degraded" : "healthy";
  return { status, problems, checkedAt: new Date(head.checked_at).toISOString() };
}

/** Agents with their cards and health. Those without a card are asked first, so one that has just started is found. */
export async function listed(context: Context, agents: Agent[]): Promise<Listed[]> {
  const { store, config } = context;
  let heads = await headsOf(store, agents);
  const missing = agents.filter(({ id }) => heads.get(id)?.digest === null);
  if (missing.length > 0) {
    await fetchMissing(context, missing);
    heads = await headsOf(store, agents);
  }
  return Promise.all(
    agents.map(async (agent) => {
      const head = heads.get(agent.id);
      const adopted = await cardBehind(store, agent.id, head);
      return {
        ...agent,
        card: adopted?.card ?? null,
        cardUrl: (adopted && head?.url) ?? null,
        signature: adopted?.signature ?? "none",
        health: healthOf(head),
        warnings: adopted && head ? JSON.parse(head.warnings) : [],
        gateway: `${config.url}/agents/${encodeURIComponent(agent.id)}/`,
      };
    }),
  );
}
