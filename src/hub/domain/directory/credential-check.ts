import { randomUUID } from "node:crypto";
import type { AgentCard } from "../../../a2a/card/model.ts";
import { A2AError } from "../../../a2a/errors.ts";
import { extensionOf } from "../../../a2a/extension.ts";
import { callAgent } from "../../../a2a/remote.ts";
import { withDeadline } from "../../../net/deadline.ts";
import type { Sql } from "../../platform/store/index.ts";
import type { Uses } from "../services.ts";
import { adoptedCard, type CardRow, CHECK_FAILED, cardRow, updateCard } from "./card-records.ts";
import { declaredKeyOf, missingCredentials } from "./card-security.ts";
import { endpointOf } from "./endpoint.ts";
import { lowerCased, outboundAuthOf, present } from "./outbound-auth.ts";
import type { Agent } from "./principal.ts";
import { findEvenIfRemoved } from "./principals.ts";

/** Trying an agent's `auth` before its first task does, by asking for a task that does not exist. */

type Context = Uses<"store" | "keys" | "log" | "closing">;

/** @limit Registry: An agent has {CHECK_MS} to answer the request with which the hub tries its credentials. */
const CHECK_MS = 3_000;

/** Such an agent refuses any request without a delegation's token, so its refusal would say nothing of `auth`. */
const needsDelegation = (agent: Agent, card: AgentCard): boolean =>
  agent.binding !== undefined ||
  extensionOf(card) !== undefined ||
  /"legate-token"/i.test(JSON.stringify(card.securitySchemes ?? {}));

/** What was found out, if anything. */
async function tryCredentials(context: Context, agent: Agent, card: AgentCard): Promise<Partial<CardRow> | undefined> {
  const outbound = outboundAuthOf(context, agent);
  const { auth, oauth, dispatcher } = outbound;
  if (!(auth.apiKey ?? auth.bearer ?? auth.basic ?? oauth)) return undefined;
  if (missingCredentials(card, { auth, fixedHeaders: agent.fixedHeaders })) return undefined;
  const presented = await present(agent.id, outbound, declaredKeyOf(card)).catch(() => undefined);
  if (!presented) return { undelivered: CHECK_FAILED.noToken };
  if (agent.connect || needsDelegation(agent, card)) return { undelivered: null };
  const headers = { ...lowerCased(agent.fixedHeaders), ...presented.headers };
  const options = { headers, query: presented.query, dispatcher, tls: outbound.tls?.() };
  const reason = await withDeadline(CHECK_MS, "the agent did not answer", context.closing, (signal) =>
    callAgent(endpointOf(agent, card), "GetTask", { id: randomUUID() }, { ...options, signal }),
  ).catch((error: unknown) => error instanceof A2AError && error.reason);
  if (reason === "TASK_NOT_FOUND") return { undelivered: null, admitted: 1 };
  if (reason !== "UNAUTHENTICATED") return undefined;
  oauth?.forget();
  return { undelivered: CHECK_FAILED.refused };
}

/** No delivery has yet said anything of the agent. */
const isOpen = (row: CardRow | undefined): row is CardRow =>
  row?.admitted === null && [null, ...Object.values(CHECK_FAILED)].includes(row.undelivered);

/** Comes after a card was adopted, since credentials go only to the endpoint of the card in force. */
export async function checkCredentials(context: Context, agent: Agent): Promise<void> {
  const { store, closing } = context;
  if (agent.encrypted === undefined || agent.disabled) return;
  const stillHolds = async (sql: Sql): Promise<boolean> => {
    const current = (await findEvenIfRemoved(sql, agent.id)) as Agent | undefined;
    return current?.encrypted === agent.encrypted && current?.url === agent.url;
  };
  const [row, adopted] = [await cardRow(store, agent.id), await adoptedCard(store, agent.id)];
  if (!isOpen(row) || !adopted || !(await stillHolds(store))) return;
  const found = await tryCredentials(context, agent, adopted.card);
  if (!found || closing.aborted || (!found.admitted && found.undelivered === row.undelivered)) return;
  await store.write(async (batch) => {
    const now = await cardRow(batch, agent.id);
    if (isOpen(now) && now.digest === row.digest && (await stillHolds(batch))) await updateCard(batch, agent.id, found);
  });
}
