import { invalidParams } from "../../a2a/errors.ts";
import {
  ANSWERS_KEY,
  CHAIN_KEY,
  INTENT_KEY,
  ROOM_KEY,
  SCOPE_KEY,
  SHARE_KEY,
  SKILL_KEY,
  WORDING_KEY,
} from "../../a2a/extension.ts";
import { type Message, type Metadata, type SendRequest, textOf } from "../../a2a/model.ts";
import { isForeign } from "../../authority/ids.ts";
import { scopesFault, splitScopes } from "../../authority/scope.ts";
import { type Delegation, MAX_INTENT_LENGTH, rootIntent } from "../delegation/delegations.ts";
import type { Keys } from "../keys/index.ts";
import type { Sql } from "../store/index.ts";
import { type Account, ownTask, type TaskRow, tasksOf } from "./tasks.ts";

/** What a caller's message asks of the hub, and the request that its agent gets. */

const CALLERS_KEYS = [SCOPE_KEY, SKILL_KEY, ROOM_KEY, ANSWERS_KEY];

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

/** The caller's own words for the handoff; else the message's text; else its data. */
function wordingOf(message: Message): string {
  const data = (): string =>
    message.parts.flatMap((part) => (part.data === undefined ? [] : JSON.stringify(part.data))).join("\n");
  const given = message.metadata?.[WORDING_KEY] ?? undefined;
  if (given !== undefined && typeof given !== "string") throw wrong(WORDING_KEY, "must be text");
  return (given || textOf(message) || data()).slice(0, MAX_INTENT_LENGTH).replace(/[\0\p{Surrogate}]/gu, "\uFFFD");
}

export function termsIn(message: Message): {
  scope?: string[];
  skill?: string;
  room?: string;
  share: boolean;
  intent: string;
} {
  const { metadata = {} } = message;
  return {
    scope: scopeAt(metadata),
    skill: nameAt(metadata, SKILL_KEY),
    room: nameAt(metadata, ROOM_KEY),
    share: nameAt(metadata, SHARE_KEY) === "history",
    intent: wordingOf(message),
  };
}

/** Whatever else a caller puts under `legate/` could pass for the hub's word. */
export function callersOwn(metadata: Metadata | undefined): Metadata | undefined {
  return (
    metadata &&
    Object.fromEntries(
      Object.entries(metadata).filter(([key]) => !key.startsWith("legate/") || CALLERS_KEYS.includes(key)),
    )
  );
}

/** The agent's names for what a message refers to. */
export interface RemoteIds {
  taskId?: string;
  contextId?: string;
  referenceTaskIds?: string[];
}

/** Looks each id up by owner, so that an agent never sees two owners under one context, nor another's task. */
export async function remoteIdsFor(
  sql: Sql,
  keys: Keys,
  account: Account,
  message: Message,
  task?: TaskRow,
): Promise<RemoteIds> {
  const ids: RemoteIds = { taskId: task?.remote_id ?? undefined, contextId: task?.remote_context_id ?? undefined };
  if (!task && message.contextId !== undefined) {
    const earlier = tasksOf(account)
      .select("remote_context_id")
      .where("context_id", "=", message.contextId)
      .where("remote_context_id", "is not", null);
    ids.contextId =
      (await sql.one(earlier.orderBy("id").limit(1)))?.remote_context_id ??
      keys.mac("context", `${account.owner} ${account.agent} ${message.contextId}`);
  }
  for (const id of message.referenceTaskIds ?? []) {
    const { remote_id } = await ownTask(sql, account, id);
    if (remote_id !== null) ids.referenceTaskIds = [...(ids.referenceTaskIds ?? []), remote_id];
  }
  return ids;
}

/** Another hub learns the chain from the grant alone, and nothing of the room or of the original request. */
function forPeer(metadata: Metadata | undefined): Metadata | undefined {
  const { [SCOPE_KEY]: _scope, [ROOM_KEY]: _room, ...rest } = callersOwn(metadata) ?? {};
  return metadata && rest;
}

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
