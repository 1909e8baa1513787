import { randomUUID } from "node:crypto";
import type { AgentCard } from "../../../a2a/card/model.ts";
import { A2AError, type Reason } from "../../../a2a/errors.ts";
import { parseExact, writeExact } from "../../../authority/exact-json.ts";
import type { Job } from "../../platform/cluster/scheduler.ts";
import { type Batch, databaseNow, databaseNowPlus, query, type Tables } from "../../platform/store/index.ts";
import { type Delegation, findDelegation } from "../delegation/delegations.ts";
import { type RefreshOptions, refreshCard } from "../directory/card-refresh.ts";
import { holderElsewhere } from "../directory/presence.ts";
import type { Agent } from "../directory/principal.ts";
import { findEvenIfRemoved } from "../directory/principals.ts";
import type { Services } from "../services.ts";
import { readExtendedCard } from "./upstream.ts";

/** A call that belongs to no task is made, through the store, by the node that holds the agent's socket. */

type NodeCall = { refresh: RefreshOptions } | { extendedCardUnder: string };
type Outcome = { card?: AgentCard; error?: { reason: Reason; message: string; rule?: string } };

const WAIT_MS = 20_000;
const NODE_CALLS = "node calls";

async function perform(context: Services, agent: Agent, call: NodeCall): Promise<AgentCard | undefined> {
  if ("refresh" in call) return void (await refreshCard(context, agent, call.refresh));
  return readExtendedCard(context, agent, (await findDelegation(context.store, call.extendedCardUnder)) as Delegation);
}

export async function callAtNode(context: Services, agent: Agent, call: NodeCall): Promise<AgentCard | undefined> {
  const { store, closing } = context;
  const node = await holderElsewhere(context, agent);
  if (node === undefined) return perform(context, agent, call);
  const id = randomUUID();
  await store.write(async (batch) => {
    await batch.all(query.deleteFrom("errands").where("expires_at", "<", databaseNow));
    const row = {
      id,
      node,
      agent_id: agent.id,
      errand: JSON.stringify(call),
      outcome: null,
      expires_at: databaseNowPlus(WAIT_MS),
    };
    await batch.all(query.insertInto("errands").values(row));
    batch.notify(NODE_CALLS);
  });
  for await (const _ of store.watch(NODE_CALLS, 500, [closing], WAIT_MS)) {
    const row = await store.one(query.selectFrom("errands").select("outcome").where("id", "=", id));
    if (!row?.outcome) continue;
    await store.write((batch) => batch.all(query.deleteFrom("errands").where("id", "=", id)));
    const { card, error }: Outcome = parseExact(row.outcome);
    if (error) throw new A2AError(error.reason, error.message, { rule: error.rule });
    return card;
  }
  throw new A2AError("UNAVAILABLE", `the node that ${agent.id} is connected to did not answer`);
}

/** It waits for no call, so that a silent agent holds up no other. */
export function nodeCallJob(context: Services): Job {
  const { store, node, log } = context;
  const begun = new Set<string>();

  async function serve({ id, agent_id, errand }: Tables["errands"]): Promise<void> {
    const outcome = await perform(
      context,
      (await findEvenIfRemoved(store, agent_id)) as Agent,
      JSON.parse(errand),
    ).then(
      (card): Outcome => ({ card }),
      (error: unknown): Outcome => {
        if (!(error instanceof A2AError)) throw error;
        return { error: { reason: error.reason, message: error.message, rule: error.particulars.rule } };
      },
    );
    await store.write(async (batch) => {
      await batch.all(
        query
          .updateTable("errands")
          .set({ outcome: writeExact(outcome) })
          .where("id", "=", id),
      );
      batch.notify(NODE_CALLS);
    });
  }

  async function run(): Promise<void> {
    const rows = await store.all(
      query
        .selectFrom("errands")
        .selectAll()
        .where("node", "=", node)
        .where("outcome", "is", null)
        .where("expires_at", ">", databaseNow),
    );
    for (const id of begun) if (!rows.some((row) => row.id === id)) begun.delete(id);
    for (const row of rows.filter(({ id }) => !begun.has(id))) {
      begun.add(row.id);
      serve(row).catch((err: unknown) =>
        log.warn({ err, agent: row.agent_id }, "another node's call to an agent failed"),
      );
    }
  }
  return { topic: NODE_CALLS, everyMs: 2_000, run };
}

export async function forgetNodeCalls(batch: Batch): Promise<void> {
  await batch.all(query.deleteFrom("errands"));
}
