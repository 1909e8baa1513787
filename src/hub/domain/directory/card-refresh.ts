import { isDeepStrictEqual } from "node:util";
import CachePolicy from "http-cache-semantics";
import { type Checked, checkCard } from "../../../a2a/card/check.ts";
import { type Download, downloadCard, type Held, NoCardError } from "../../../a2a/card/download.ts";
import { forwardedInterfaces } from "../../../a2a/card/forwarded.ts";
import type { AgentCard } from "../../../a2a/card/model.ts";
import { digest } from "../../../authority/claims.ts";
import { writeExact } from "../../../authority/exact-json.ts";
import { backoffMs } from "../../../net/backoff.ts";
import { DeadlineError } from "../../../net/deadline.ts";
import { isGatewayFailure } from "../../../net/gateway-failure.ts";
import { headerOf, newDispatcher } from "../../../net/http.ts";
import { NetworkError } from "../../../net/network-error.ts";
import { append, excerpt } from "../../platform/journal/append.ts";
import { sanitize } from "../../platform/journal/redact.ts";
import type { Batch } from "../../platform/store/index.ts";
import type { Services, Uses } from "../services.ts";
import { type CardRow, cardRow, digestOfSource, NOT_CONNECTED, updateCard } from "./card-records.ts";
import {
  type CardRules,
  digestOfTrust,
  trustFor,
  whyRefused,
  withoutPlainEndpoints,
  withPinnedEndpoint,
} from "./card-trust.ts";
import { cardCredentials, outboundAuthOf } from "./outbound-auth.ts";
import { holderElsewhere } from "./presence.ts";
import type { Agent } from "./principal.ts";
import { findEvenIfRemoved } from "./principals.ts";

/** Getting an agent's card (from its URL, over its socket, or as it was given), and adopting or refusing it. */

const DEFAULT_LIFETIME_MS = 5 * 60_000;

/** However long an agent says that its card may be cached, a withdrawn key is noticed within this time. */
const MAX_LIFETIME_MS = 3_600_000;

const CACHE_HEADERS = ["etag", "last-modified", "cache-control", "expires"];

interface Fetched {
  checked: Checked;
  bytes: Buffer;
  url: string | null;
  cache: Record<string, string>;
  lifetime: number;
  restricted?: boolean;
}

function validatorsOf({ url, cache }: CardRow): Held | undefined {
  const { etag, "last-modified": modified } = JSON.parse(cache ?? "{}");
  const conditions = { ...(etag && { "if-none-match": etag }), ...(modified && { "if-modified-since": modified }) };
  return url === null ? undefined : { url, conditions };
}

/** RFC 9111 §4.3.4: a 304 updates the stored headers. */
function cachingOf(row: CardRow, { status, headers }: Download): Pick<Fetched, "cache" | "lifetime"> {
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

/** The oldest replica is asked, so that the card does not change hands each time that another comes and goes. */
async function fetchConnected(
  context: Uses<"config" | "keys" | "log" | "replicas" | "closing">,
  agent: Agent,
  row: CardRow,
): Promise<Fetched> {
  const replicas = context.replicas;
  const [replica] = replicas.usable(agent);
  if (!replica) throw new Error(NOT_CONNECTED);
  const credentials = cardCredentials(
    agent,
    outboundAuthOf(context, agent),
    row.card ? JSON.parse(row.card) : undefined,
  );
  const connection = { dispatcher: replicas.dispatcherTo(agent, replica.id), signal: context.closing, credentials };
  const found = await downloadCard(replica.cardUrl, connection);
  const { bytes, url } = found;
  const trust = trustFor(context.config.cards, agent, { url, ...connection });
  const checked = await checkCard(bytes, trust);
  if (checked.card)
    checked.card.supportedInterfaces = forwardedInterfaces(checked.card, url).map((one) => ({
      ...one,
      connected: true,
    }));
  return { checked, bytes, url: null, restricted: found.restricted, ...cachingOf(row, found) };
}

/** A card that has not changed is verified again all the same, since its key may have been withdrawn. */
async function fetchCard(
  { config, keys, log, closing }: Uses<"config" | "keys" | "log" | "closing">,
  agent: Agent,
  row: CardRow,
  force?: boolean,
): Promise<Fetched> {
  const outbound = outboundAuthOf({ keys, log }, agent);
  const tls = outbound.tls?.();
  const credentials = cardCredentials(agent, outbound, row.card ? JSON.parse(row.card) : undefined);
  const connection = { dispatcher: tls && newDispatcher(tls), signal: closing, credentials };
  const check = (bytes: Buffer, url: string | undefined): Promise<Checked> =>
    checkCard(bytes, trustFor(config.cards, agent, { url, ...connection }));
  try {
    if (row.given !== null) {
      const bytes = Buffer.from(row.given);
      const checked = withPinnedEndpoint(await check(bytes, agent.url), agent);
      return { checked, bytes, url: null, cache: {}, lifetime: MAX_LIFETIME_MS };
    }
    const found = await downloadCard(agent.url as string, connection, force ? undefined : validatorsOf(row));
    const bytes = found.status === 304 ? Buffer.from(row.received ?? "", "base64") : found.bytes;
    const read = withPinnedEndpoint(await check(bytes, found.url), agent, found.url);
    // An agent behind a proxy that ends TLS often names itself with http://, which its operator never chose.
    const wantsTls = new URL(found.url).protocol === "https:" && !config.allowPlainHttp && !agent.pin?.url;
    const checked = wantsTls ? withoutPlainEndpoints(read, tls !== undefined) : read;
    // A client certificate is shown on every connection, so the hub cannot tell whether the card needs it.
    const restricted = found.restricted || tls?.cert !== undefined;
    return { checked, bytes, url: found.url, restricted, ...cachingOf(row, found) };
  } catch (error) {
    // The agent may have refused a token that has not yet run out.
    if (!(error instanceof NetworkError)) outbound.oauth?.forget();
    throw error;
  } finally {
    await connection.dispatcher?.destroy();
  }
}

export interface RefreshOptions {
  /** Asks for the whole card, and forgets the problems that were reported. */
  force?: boolean;
  /** Adopts the card even if it has lost its signature. */
  allowUnsigned?: boolean;
  actor?: string;
}

/** What decides where a token goes and who may say so, and what callers and their models choose an agent by. */
const journaledParts = (card: AgentCard, key: string | null): Record<string, unknown> => ({
  endpoints: card.supportedInterfaces,
  key,
  security: { schemes: card.securitySchemes ?? {}, requirements: card.securityRequirements ?? [] },
  description: card.description,
  skills: card.skills,
});

const SECURITY_PARTS = ["endpoints", "key", "security"];

/** An agent may sign the same card anew each time that it starts. */
const unsigned = (card: string): object => ({ ...JSON.parse(card), signatures: undefined });

async function adopt(
  batch: Batch,
  rules: CardRules,
  before: CardRow,
  fetched: Fetched,
  { force, actor }: RefreshOptions,
): Promise<void> {
  const { signature, key = null, warnings } = fetched.checked;
  const card = writeExact(fetched.checked.card);
  const now = journaledParts(JSON.parse(card), key);
  const was = before.card === null ? undefined : journaledParts(JSON.parse(before.card), before.signed_by);
  const changed = Object.keys(now).filter((part) => !isDeepStrictEqual(now[part], was?.[part]));
  const replaces = before.card !== null && !isDeepStrictEqual(unsigned(before.card), unsigned(card));
  await updateCard(batch, before.agent_id, {
    card,
    digest: digest(card),
    received: fetched.bytes.toString("base64"),
    url: fetched.url,
    restricted: fetched.restricted ? 1 : null,
    cache: JSON.stringify(fetched.cache),
    signature,
    signed_by: key,
    trust: digestOfTrust(rules),
    warnings: JSON.stringify(warnings),
    fault: null,
    down: null,
    failures: 0,
    checked_at: batch.now,
    due_at: batch.now + Math.round(Math.min(Math.max(fetched.lifetime, rules.minRefresh), MAX_LIFETIME_MS)),
    ...((force || card !== before.card) && { reported: "[]" }),
    ...(replaces && { previous: before.card, changed_at: batch.now }),
    ...(changed.includes("security") && { admitted: null }),
  });
  if (changed.length === 0) return;
  const shown = (parts: string[]): Record<string, unknown> | undefined => {
    const of = (all: Record<string, unknown>): object => Object.fromEntries(parts.map((part) => [part, all[part]]));
    return excerpt({ before: was && of(was), after: of(now) });
  };
  await append(batch, {
    type: was ? "card.changed" : "card.adopted",
    actor,
    target: before.agent_id,
    data: { signature, key, ...(was && { changed }) },
    // Skills can be too long to keep, which must not cost the record of an endpoint.
    content: (was && shown([...SECURITY_PARTS, ...changed])) ?? shown(SECURITY_PARTS),
  });
}

/** Nothing answered, or only a proxy that has no agent behind it. */
const showsDown = (error: Error): boolean =>
  error instanceof NetworkError ||
  error instanceof DeadlineError ||
  (error instanceof NoCardError && error.statuses.every((status) => status === 503 || isGatewayFailure(status)));

async function recordFailure(
  batch: Batch,
  rules: CardRules,
  before: CardRow,
  fault: string,
  down: boolean,
): Promise<void> {
  const backoff = { firstMs: rules.minRefresh, maxMs: 8 * rules.minRefresh };
  const wait = Math.min(Math.max(backoffMs(backoff, before.failures), rules.minRefresh), MAX_LIFETIME_MS);
  await updateCard(batch, before.agent_id, {
    fault,
    down: down ? 1 : null,
    failures: before.failures + 1,
    checked_at: batch.now,
    due_at: batch.now + wait,
  });
}

/** Fetches and checks an agent's card, and adopts it or records why not. The card before stays in force meanwhile. */
export async function refreshCard(context: Services, agent: Agent, options: RefreshOptions = {}): Promise<void> {
  const { store, config, closing } = context;
  const row = await cardRow(store, agent.id);
  // The node that holds its socket sees to a connected agent.
  if (!row || (await holderElsewhere(context, agent))) return;
  let down = false;
  const fetched = await (agent.connect
    ? fetchConnected(context, agent, row)
    : fetchCard(context, agent, row, options.force)
  ).catch((error: Error) => {
    down = showsDown(error);
    return sanitize(error.message);
  });
  const faultOf = (before: CardRow): string | undefined => {
    if (typeof fetched === "string") return fetched;
    const fault = whyRefused(config.cards, agent, before, fetched.checked, options.allowUnsigned);
    return fault && sanitize(fault);
  };
  // Calls to an agent that is down must not each cost a write.
  const sameAgain = !options.force && row.fault === faultOf(row) && row.due_at > Date.now();
  if (closing.aborted || sameAgain) return;
  await store.write(async (batch) => {
    const before = await cardRow(batch, agent.id);
    const current = await findEvenIfRemoved(batch, agent.id);
    // The settings changed, or a check that began later has ended, while this one was under way.
    if (!before || digestOfSource(current as Agent) !== digestOfSource(agent)) return;
    if (!options.force && before.digest !== null && before.checked_at !== row.checked_at) return;
    const fault = faultOf(before);
    if (fault === undefined) return adopt(batch, config.cards, before, fetched as Fetched, options);
    await recordFailure(batch, config.cards, before, fault, down);
    if (typeof fetched === "string" || fault === before.fault) return;
    const data = { signature: fetched.checked.signature };
    await append(batch, { type: "card.refused", actor: options.actor, target: agent.id, data, content: { fault } });
  });
}
