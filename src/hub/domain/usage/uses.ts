import { type SqlBool, sql } from "kysely";
import { type Amount, amountsIn, type Budget, ONE } from "../../../authority/budget.ts";
import { HOUR_MS } from "../../../authority/usage.ts";
import { entryFacts } from "../../platform/journal/read.ts";
import { query, type Sql } from "../../platform/store/index.ts";
import { findApproval } from "../approvals/approvals.ts";
import { delegationOpenings } from "../delegation/views.ts";
import { findPrincipal } from "../directory/principals.ts";

/** What a stretch of the journal says was used. It reads no entry's content, so an erasure changes no total. */

export interface Use {
  /** For a refund, the time of its charge. */
  at: number;
  user: string;
  /** Empty where there is none, as is `resource`. */
  agent: string;
  resource: string;
  unit: string;
  /** Negative for a refund. */
  amount: Amount;
  isReported: boolean;
}

export interface Stretch {
  after: number;
  through: number;
  /** The last entry that was written in format 1. */
  upgradedAt: number;
}

/** A quote within a JSON string is escaped, so nobody's text can match a member. */
const has = (member: string) => sql<SqlBool>`data like ${sql.lit(`%${member}%`)}`;

const entriesIn = ({ after, through }: Stretch) =>
  query.selectFrom(entryFacts).where("seq", ">", after).where("seq", "<=", through);

/** The delegate makes calls and reports. */
function usesBy(chain: string[], at: number, resource: string, amounts: Budget, sign: bigint): Use[] {
  const [user, agent] = [chain[0] as string, chain.at(-1) as string];
  return [...amountsIn(amounts)].map(([unit, amount]) => ({
    at,
    user,
    agent,
    resource,
    unit,
    amount: amount * sign,
    isReported: resource === "",
  }));
}

/** The delegator makes a handoff, and is no agent if it is the user. */
async function handoffs(store: Sql, chain: string[], at: number, count: number): Promise<Use> {
  const [user, from] = [chain[0] as string, chain.at(-2) as string];
  const agent = chain.length > 2 || (await findPrincipal(store, from))?.kind === "agent" ? from : "";
  return { at, user, agent, resource: "", unit: "handoffs", amount: BigInt(count) * ONE, isReported: false };
}

/** Handoffs and calls are most of a busy journal, so the database counts them. */
async function counted(store: Sql, stretch: Stretch): Promise<Use[]> {
  const groups = await store.all(
    entriesIn(stretch)
      .select(["type", "chain", "target", sql<number>`at - at % ${sql.lit(HOUR_MS)}`.as("hour")])
      .select(sql<number>`count(*)`.as("count"))
      .where(sql<SqlBool>`(type = 'call.started' or type = 'delegation.opened' and not ${has('"door":"step-up"')})`)
      .groupBy(["type", "chain", "target", "hour"]),
  );
  const uses: Use[] = [];
  for (const { type, chain, target, hour, count } of groups) {
    const ids: string[] = JSON.parse(chain as string);
    if (type === "call.started") uses.push(...usesBy(ids, hour, target as string, { calls: String(count) }, 1n));
    else uses.push(await handoffs(store, ids, hour, count));
  }
  return uses;
}

/** When a call was charged. The search goes back through its room, only as far as the call's start. */
async function startOf(store: Sql, room: string, before: number, call: string): Promise<number | undefined> {
  const earlier = query.selectFrom(entryFacts).select("at").where("room_id", "=", room).where("seq", "<", before);
  const start = earlier.where("type", "=", "call.started").where(sql<SqlBool>`replace(data, ${call}, '') <> data`);
  return (await store.one(start.orderBy("seq", "desc").limit(1)))?.at;
}

/** Prices, reports and refunds. In format 1, only its approval's outcome tells that a handoff was never approved. */
async function itemized(store: Sql, stretch: Stretch): Promise<Use[]> {
  const entries = await store.all(
    entriesIn(stretch)
      .selectAll()
      .where(
        sql<SqlBool>`(type = 'usage.reported'
          or type = 'call.started' and ${has('"charge":{')}
          or type in ('call.ended', 'call.resolved') and ${has('"outcome":"not_sent"')}
          or type = 'delegation.ended' and ${has('"neverApproved":true')}
          or type = 'approval.settled' and seq <= ${stretch.upgradedAt} and not ${has('"status":"approved"')})`,
      ),
  );
  const uses: Use[] = [];
  for (const { seq, at, type, target, room_id, delegation_id, ...texts } of entries) {
    const [chain, data] = [JSON.parse(texts.chain as string), JSON.parse(texts.data)];
    if (type === "usage.reported") uses.push(...usesBy(chain, at, "", data.usage, 1n));
    else if (type === "call.started") uses.push(...usesBy(chain, at, target as string, data.charge ?? {}, 1n));
    else if (type === "call.ended" || type === "call.resolved") {
      const charged = await startOf(store, room_id as string, seq, data.call);
      if (charged !== undefined)
        uses.push(...usesBy(chain, charged, target as string, { ...data.refund, calls: "1" }, -1n));
    } else if (type === "delegation.ended" || (await findApproval(store, data.approval))?.kind === "handoff") {
      const opened = await store.one(query.selectFrom(delegationOpenings).selectAll().where("id", "=", delegation_id));
      if (opened && opened.door !== "step-up") uses.push(await handoffs(store, chain, opened.created_at, -1));
    }
  }
  return uses;
}

export async function usesIn(store: Sql, stretch: Stretch): Promise<Use[]> {
  return [...(await counted(store, stretch)), ...(await itemized(store, stretch))];
}
