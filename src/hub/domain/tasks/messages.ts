import { randomUUID } from "node:crypto";
import type { AgentCard } from "../../../a2a/card/model.ts";
import { invalidParams } from "../../../a2a/errors.ts";
import {
  ANSWERS_KEY,
  BUDGET_KEY,
  CHAIN_KEY,
  INTENT_KEY,
  onlyLegateKeys,
  ROOM_KEY,
  SCOPE_KEY,
  SHARE_KEY,
  SKILL_KEY,
  WORDING_KEY,
} from "../../../a2a/extension.ts";
import { type Message, type Metadata, type SendRequest, textOf } from "../../../a2a/model.ts";
import { type Budget, readBudget } from "../../../authority/budget.ts";
import { cutText } from "../../../authority/cut-text.ts";
import { writeExact } from "../../../authority/exact-json.ts";
import { isForeign } from "../../../authority/ids.ts";
import { scopesFault, splitScopes } from "../../../authority/scope.ts";
import { redact } from "../../platform/journal/redact.ts";
import type { Keys } from "../../platform/keys/index.ts";
import type { Sql } from "../../platform/store/index.ts";
import type { Caller } from "../access/caller.ts";
import { type Declared, declaredIn } from "../delegation/declared.ts";
import { type Delegation, MAX_INTENT_LENGTH, rootIntent } from "../delegation/delegations.ts";
import { scopeOfDirect } from "../delegation/views.ts";
import type { Agent } from "../directory/principal.ts";
import { accountOf, mayReadTask, type TaskRow, taskFor, tasksOf } from "./tasks.ts";

/** What a caller's message asks of the hub. */

const wrong = (key: string, description: string): Error =>
  invalidParams({ field: `message.metadata["${key}"]`, description });

function nameAt(metadata: Metadata, key: string): string | undefined {
  const value = metadata[key] ?? undefined;
  if (value !== undefined && (typeof value !== "string" || !/^[^\p{Cc}\p{Surrogate}]{1,128}$/u.test(value)))
    throw wrong(key, "must be 1 to 128 characters");
  return value;
}

function scopeAt(metadata: Metadata): string[] | undefined {
  const value = metadata[SCOPE_KEY] ?? undefined;
  if (value === undefined) return undefined;
  const scope = typeof value === "string" ? splitScopes(value) : value;
  if (!Array.isArray(scope) || scope.length === 0 || !scope.every((item) => typeof item === "string"))
    throw wrong(SCOPE_KEY, "must be a scope or a list of scopes");
  const fault = scopesFault(scope);
  if (fault) throw wrong(SCOPE_KEY, fault);
  return scope;
}

function budgetAt(metadata: Metadata): Budget | undefined {
  const value = metadata[BUDGET_KEY] ?? undefined;
  const budget = value === undefined ? undefined : readBudget(value);
  if (typeof budget === "string") throw wrong(BUDGET_KEY, budget);
  return budget;
}

/** The caller's own words for the handoff; else the message's text; else its data. */
function wordingOf(message: Message): string {
  const data = (): string =>
    message.parts.flatMap((part) => (part.data === undefined ? [] : writeExact(part.data))).join("\n");
  const given = message.metadata?.[WORDING_KEY] ?? undefined;
  if (given !== undefined && typeof given !== "string") throw wrong(WORDING_KEY, "must be text");
  return cutText(redact(given || textOf(message) || data()), MAX_INTENT_LENGTH)
    .replaceAll("\0", "\uFFFD")
    .toWellFormed();
}

export function handoffIn(
  message: Message,
  card: AgentCard,
): {
  declared?: Declared;
  scope?: string[];
  budget?: Budget;
  skill?: string;
  room?: string;
  share: boolean;
  intent: string;
} {
  const { metadata = {} } = message;
  const skill = nameAt(metadata, SKILL_KEY);
  return {
    declared: declaredIn(card, skill, message.parts),
    scope: scopeAt(metadata),
    budget: budgetAt(metadata),
    skill,
    room: nameAt(metadata, ROOM_KEY),
    share: nameAt(metadata, SHARE_KEY) === "history",
    intent: wordingOf(message),
  };
}

/** The request that an agent gets for a caller's message. */

const CALLERS_KEYS = [SCOPE_KEY, SKILL_KEY, ROOM_KEY, ANSWERS_KEY];

export const callersOwn = (metadata: Metadata | undefined): Metadata | undefined =>
  onlyLegateKeys(metadata, CALLERS_KEYS);

/** The agent's names for what a message refers to. */
export interface RemoteIds {
  taskId?: string;
  contextId?: string;
  referenceTaskIds?: string[];
}

/** Some agents take nothing but a UUID as a context's id, and some only one of version 4. */
function asUuid(mac: string): string {
  const hex = Buffer.from(mac, "base64url").toString("hex");
  return hex.replace(/^(.{8})(.{4})(.{3})(.{3})(.{12}).*/, "$1-$2-4$3-8$4-$5");
}

/**
 * An agent remembers what was said in a context, so joining one is reading its tasks. A caller who may not read them
 * all gets another context at the agent, under the same id at the hub.
 */
async function remoteContextFor(sql: Sql, keys: Keys, caller: Caller, agent: string, context: string): Promise<string> {
  const account = accountOf(caller, agent);
  const relayed = await sql.all(
    tasksOf(account)
      .select(["remote_context_id", "scope"])
      .where("context_id", "=", context)
      .where("remote_context_id", "is not", null)
      .groupBy(["remote_context_id", "scope"])
      .orderBy(({ fn }) => fn.min("delegations.seq")),
  );
  // A context that is named after the caller's own direct handoff is known to the agent by that name.
  const direct = caller.place ? undefined : await scopeOfDirect(sql, context, caller.principal.id, agent);
  const earlier = direct === undefined ? relayed : [{ remote_context_id: context, scope: direct }, ...relayed];
  const closed = new Set(
    earlier.filter(({ scope }) => !mayReadTask(caller, scope)).map((row) => row.remote_context_id),
  );
  return (
    earlier.find((row) => !closed.has(row.remote_context_id))?.remote_context_id ??
    asUuid(keys.mac("context", `${account.owner} ${agent} ${context}${closed.size > 0 ? `\0${closed.size}` : ""}`))
  );
}

/** Looks each id up as the caller, so that an agent never sees two owners under one context, nor another's task. */
export async function remoteIdsFor(
  sql: Sql,
  keys: Keys,
  caller: Caller,
  { id: agent, contextHeader }: Agent,
  message: Message,
  task?: TaskRow,
): Promise<RemoteIds> {
  const ids: RemoteIds = { taskId: task?.remote_id ?? undefined, contextId: task?.remote_context_id ?? undefined };
  if (!task && message.contextId !== undefined)
    ids.contextId = await remoteContextFor(sql, keys, caller, agent, message.contextId);
  // The first call carries the header too, so the agent cannot be left to name the context.
  else if (!task && contextHeader) ids.contextId = randomUUID();
  for (const id of message.referenceTaskIds ?? []) {
    const { remote_id } = (await taskFor(sql, caller, "task.read", agent, id)).row;
    if (remote_id !== null) ids.referenceTaskIds = [...(ids.referenceTaskIds ?? []), remote_id];
  }
  return ids;
}

/** Another hub learns the chain from the grant alone, and nothing of the room or of the original request. */
const forPeer = (metadata: Metadata | undefined): Metadata | undefined =>
  onlyLegateKeys(metadata, [SKILL_KEY, ANSWERS_KEY]);

export async function requestFor(
  sql: Sql,
  delegation: Delegation,
  { message, configuration, metadata }: SendRequest,
  ids: RemoteIds,
): Promise<SendRequest> {
  const { taskId, contextId, referenceTaskIds } = ids;
  const [passed, told] = isForeign(delegation.to)
    ? [forPeer, { [WORDING_KEY]: delegation.intent }]
    : [callersOwn, { [CHAIN_KEY]: delegation.chain, [INTENT_KEY]: await rootIntent(sql, delegation) }];
  return {
    message: Object.assign({}, message, {
      taskId,
      contextId,
      referenceTaskIds,
      metadata: Object.assign({}, passed(message.metadata), told),
    }),
    configuration: configuration?.acceptedOutputModes && { acceptedOutputModes: configuration.acceptedOutputModes },
    metadata: passed(metadata),
  };
}
