import { isDeepStrictEqual } from "node:util";
import CachePolicy from "http-cache-semantics";
import { Agent as Pool } from "undici";
import { type Checked, checkCard } from "../../a2a/card/check.ts";
import { type Download, downloadCard, type Held } from "../../a2a/card/download.ts";
import { forwardedInterfaces } from "../../a2a/card/forwarded.ts";
import type { AgentCard } from "../../a2a/card/model.ts";
import { digest } from "../../authority/claims.ts";
import { headerOf } from "../../net/http.ts";
import type { Context } from "../context.ts";
import { append, excerpt } from "../journal/append.ts";
import type { Batch } from "../store/index.ts";
import { tidy } from "../tidy.ts";
import { type CardRow, cardRow, termsOf, updateCard } from "./card-records.ts";
import { holderElsewhere } from "./presence.ts";
import type { Agent } from "./principal.ts";
import { credentialsOf, findEvenIfRemoved } from "./principals.ts";
import { replicasOf } from "./replicas.ts";

type Rules = Context["config"]["cards"];

const DEFAULT_LIFETIME_MS = 5 * 60_000;
/** However long an agent says that its card may be cached, a withdrawn key is noticed within this time. */
const MAX_LIFETIME_MS = 3_600_000;
const CACHE_HEADERS = ["etag", "last-modified", "cache-control", "expires"];

export interface RefreshOptions {
  /** Asks for the whole card, and forgets the problems that were reported. */
  force?: boolean;
  /** Adopts the card even if it has lost its signature. */
  allowUnsigned?: boolean;
  actor?: string;
}

interface Received {
  checked: Checked;
  bytes: Buffer;
  url: string | null;
  cache: Record<string, string>;
  lifetime: number;
}

export const trustOf = ({ keys, requireSignature }: Rules): string => digest(JSON.stringify([keys, requireSignature]));

function heldOf({ url, cache }: CardRow): Held | undefined {
  const { etag, "last-modified": modified } = JSON.parse(cache ?? "{}");
  const conditions = { ...(etag && { "if-none-match": etag }), ...(modified && { "if-modified-since": modified }) };
  return url === null ? undefined : { url, conditions };
}

/** RFC 9111 §4.3.4: a 304 updates the stored headers. */
function cachingOf(row: CardRow, { status, headers }: Download): Pick<Received, "cache" | "lifetime"> {
  const cache: Record<string, string> = status === 304 ? JSON.parse(row.cache ?? "{}") : {};
  for (const name of CACHE_HEADERS) if (headers[name]) cache[name] = headerOf(headers, name) as string;
  if (!cache["cache-control"] && !cache.expires) return { cache, lifetime: DEFAULT_LIFETIME_MS };
  const response = {
    status: 200,
    headers: { ...cache, date: headerOf(headers, "date"), age: headerOf(headers, "age") },
  };
  const policy = new CachePolicy({ headers: {} }, response, { shared: false });
  return { cache, lifetime: (policy.maxAge() - policy.age()) * 1000 || 0 };
}

export const NOT_CONNECTED = "it is not connected";

/** The oldest replica is asked, so that the card does not change hands each time that another comes and goes. */
async function receiveConnected(context: Context, agent: Agent, row: CardRow): Promise<Received> {
  const replicas = replicasOf(context);
  const [replica] = replicas.usable(agent);
  if (!replica) throw new Error(NOT_CONNECTED);
  const connection = { dispatcher: replicas.dispatcherTo(agent, replica.id), signal: context.closing };
  const found = await downloadCard(replica.cardUrl, connection);
  const { bytes, url } = found;
  const trust = agent.cardKeys ? { keys: agent.cardKeys } : { keys: context.config.cards.keys, url, ...connection };
  const checked = await checkCard(bytes, trust);
  if (checked.card)
    checked.card.supportedInterfaces = forwardedInterfaces(checked.card, url).map((one) => ({
      ...one,
      connected: true,
    }));
  return { checked, bytes, url: null, ...cachingOf(row, found) };
}

/** A card that has not changed is verified again all the same, since its key may have been withdrawn. */
async function receive(
  { config, keys, closing }: Context,
  agent: Agent,
  row: CardRow,
  force?: boolean,
): Promise<Received> {
  const tls = credentialsOf(keys, agent)?.tls;
  const connection = { dispatcher: tls && new Pool({ connect: tls }), signal: closing };
  const check = (bytes: Buffer, url: string | undefined): Promise<Checked> =>
    checkCard(bytes, agent.cardKeys ? { keys: agent.cardKeys } : { keys: config.cards.keys, url, ...connection });
  try {
    if (row.given !== null) {
      const bytes = Buffer.from(row.given);
      return { checked: await check(bytes, agent.url), bytes, url: null, cache: {}, lifetime: MAX_LIFETIME_MS };
    }
    const found = await downloadCard(agent.url as string, connection, force ? undefined : heldOf(row));
    const bytes = found.status === 304 ? Buffer.from(row.received ?? "", "base64") : found.bytes;
    return { checked: await check(bytes, found.url), bytes, url: found.url, ...cachingOf(row, found) };
  } finally {
    await connection.dispatcher?.destroy();
  }
}

function objection(
  rules: Rules,
  agent: Agent,
  before: CardRow,
  checked: Checked,
  allowUnsigned?: boolean,
): string | undefined {
  const { errors, warnings, signature } = checked;
  if (errors.length > 0) return errors.join("; ");
  if (signature === "valid") return undefined;
  const lack = signature === "none" ? "the card is not signed" : warnings.at(-1);
  if (rules.requireSignature || agent.requireSignature || agent.cardKeys)
    return `a valid signature is required, and ${lack}`;
  const dropped = before.signature === "valid" || (before.signature === "unverified" && signature === "none");
  return dropped && !allowUnsigned ? `the card before was signed, and now ${lack}` : undefined;
}

/** What decides where a token goes, and who may say so. */
const essentials = (card: AgentCard, key: string | null): Record<string, unknown> => ({
  endpoints: card.supportedInterfaces,
  key,
  security: { schemes: card.securitySchemes ?? {}, requirements: card.securityRequirements ?? [] },
});

async function adopt(
  batch: Batch,
  rules: Rules,
  before: CardRow,
  received: Received,
  { force, actor }: RefreshOptions,
): Promise<void> {
  const { signature, key = null, warnings } = received.checked;
  const card = JSON.stringify(received.checked.card);
  await updateCard(batch, before.agent_id, {
    card,
    digest: digest(card),
    received: received.bytes.toString("base64"),
    url: received.url,
    cache: JSON.stringify(received.cache),
    signature,
    signed_by: key,
    trust: trustOf(rules),
    warnings: JSON.stringify(warnings),
    fault: null,
    failures: 0,
    checked_at: batch.now,
    due_at: batch.now + Math.round(Math.min(Math.max(received.lifetime, rules.minRefresh), MAX_LIFETIME_MS)),
    ...((force || card !== before.card) && { reported: "[]" }),
  });
  const now = essentials(JSON.parse(card), key);
  const was = before.card === null ? undefined : essentials(JSON.parse(before.card), before.signed_by);
  const changed = Object.keys(now).filter((part) => !isDeepStrictEqual(now[part], was?.[part]));
  if (changed.length === 0) return;
  await append(batch, {
    type: was ? "card.changed" : "card.adopted",
    actor,
    target: before.agent_id,
    data: { signature, key, ...(was && { changed }) },
    content: excerpt({ before: was, after: now }),
  });
}

async function fail(batch: Batch, rules: Rules, before: CardRow, fault: string): Promise<void> {
  const wait = Math.min(rules.minRefresh * 2 ** Math.min(before.failures, 3), MAX_LIFETIME_MS);
  await updateCard(batch, before.agent_id, {
    fault,
    failures: before.failures + 1,
    checked_at: batch.now,
    due_at: batch.now + wait,
  });
}

/** Fetches and judges an agent's card, and adopts it or records why not. The card before stays in force meanwhile. */
export async function refreshCard(context: Context, agent: Agent, options: RefreshOptions = {}): Promise<void> {
  const { store, config, closing } = context;
  const row = await cardRow(store, agent.id);
  // The node that holds its socket sees to a connected agent.
  if (!row || (await holderElsewhere(context, agent))) return;
  const received = await (agent.connect
    ? receiveConnected(context, agent, row)
    : receive(context, agent, row, options.force)
  ).catch((error: Error) => tidy(error.message));
  const faultOf = (before: CardRow): string | undefined => {
    if (typeof received === "string") return received;
    const fault = objection(config.cards, agent, before, received.checked, options.allowUnsigned);
    return fault && tidy(fault);
  };
  // Calls to an agent that is down must not each cost a write.
  const sameAgain = !options.force && row.fault === faultOf(row) && row.due_at > Date.now();
  if (closing.aborted || sameAgain) return;
  await store.write(async (batch) => {
    const before = await cardRow(batch, agent.id);
    const current = await findEvenIfRemoved(batch, agent.id);
    // The settings changed, or a check that began later has ended, while this one was under way.
    if (!before || termsOf(current as Agent) !== termsOf(agent)) return;
    if (!options.force && before.digest !== null && before.checked_at !== row.checked_at) return;
    const fault = faultOf(before);
    if (fault === undefined) return adopt(batch, config.cards, before, received as Received, options);
    await fail(batch, config.cards, before, fault);
    if (typeof received === "string" || fault === before.fault) return;
    const data = { signature: received.checked.signature };
    await append(batch, { type: "card.refused", actor: options.actor, target: agent.id, data, content: { fault } });
  });
}
