import { LRUCache } from "lru-cache";
import type { AgentCard } from "../../../a2a/card/model.ts";
import { type Quirks, quirksOf } from "../../../a2a/card/quirks.ts";
import type { SignatureState } from "../../../a2a/card/signature.ts";
import { digest } from "../../../authority/claims.ts";
import { parseExact, writeExact } from "../../../authority/exact-json.ts";
import { append } from "../../platform/journal/append.ts";
import { type Batch, prepared, query, type Sql, type Tables } from "../../platform/store/index.ts";
import type { Agent } from "./principal.ts";

export type CardRow = Tables["cards"];
export const CARDS_TOPIC = "cards";

/** The fault of a connected agent's card while no replica is there to ask. */
export const NOT_CONNECTED = "it is not connected";

export interface Adopted {
  card: AgentCard;
  quirks: Quirks;
  signature: SignatureState;
  /** Whether the latest delivery to the agent failed. */
  failing: boolean;
  /** The agent is known to take what the hub presents now, whatever its card requires. */
  admitted: boolean;
  /** The agent shows it only to those with credentials. */
  restricted: boolean;
}

const rowOf = prepared(($: { id: string }) => query.selectFrom("cards").selectAll().where("agent_id", "=", $.id));
const HEAD = ["digest", "signature", "undelivered", "admitted", "restricted"] as const;
type Head = Pick<CardRow, (typeof HEAD)[number]>;
const headOf = prepared(($: { id: string }) => query.selectFrom("cards").select(HEAD).where("agent_id", "=", $.id));

type Parsed = Pick<Adopted, "card" | "quirks">;

const adoptedFrom = ({ card, quirks }: Parsed, { signature, undelivered, admitted, restricted }: Head): Adopted => ({
  card,
  quirks,
  signature,
  failing: undelivered !== null,
  admitted: admitted === 1,
  restricted: restricted === 1,
});

const parsedByDigest = new LRUCache<string, Parsed>({ maxSize: 64 * 1024 * 1024 });

export const cardRow = (sql: Sql, id: string): Promise<CardRow | undefined> => sql.one(rowOf({ id }));

export async function updateCard(batch: Batch, id: string, change: Partial<CardRow>): Promise<void> {
  await batch.all(query.updateTable("cards").set(change).where("agent_id", "=", id));
}

/** The card of a row that was read without it. It is shared, and must not be modified. */
export async function cardBehind(sql: Sql, id: string, head: Head | undefined): Promise<Adopted | undefined> {
  if (!head?.digest) return undefined;
  const known = parsedByDigest.get(head.digest);
  if (known) return adoptedFrom(known, head);
  const row = await cardRow(sql, id);
  if (!row?.digest || !row.card) return undefined;
  const card: AgentCard = parseExact(row.card);
  const parsed = { card, quirks: quirksOf(card, Buffer.from(row.received ?? "", "base64").toString()) };
  parsedByDigest.set(row.digest, parsed, { size: row.card.length });
  return adoptedFrom(parsed, row);
}

/** The card in force for an agent. It does no network I/O, so a batch may call it. */
export async function adoptedCard(sql: Sql, id: string): Promise<Adopted | undefined> {
  // Null, since that an agent has no card is worth remembering too.
  const head = await sql.shared("cards", id, async () => (await sql.one(headOf({ id }))) ?? null);
  return head ? cardBehind(sql, id, head) : undefined;
}

/** Takes a card out of force until it is checked again. What it was signed with is remembered. */
const UNCHECKED = { digest: null, due_at: 0, failures: 0, fault: null, down: null, checked_at: null };

type Source = Pick<Agent, "url" | "connect" | "cardDigest" | "cardKeys" | "requireSignature" | "pin">;

export const digestOfSource = ({ url, connect, cardDigest, cardKeys, requireSignature, pin }: Source): string =>
  digest(JSON.stringify([url, !connect, cardDigest, cardKeys, requireSignature, pin?.url && pin]));

/** Keeps an agent's card in step with its settings. A removed agent keeps its card, by which its tasks are cancelled. */
export async function followSettings(
  batch: Batch,
  id: string,
  before: Source | undefined,
  after: Source,
  given: object | undefined,
): Promise<void> {
  batch.notify(CARDS_TOPIC);
  if (
    before &&
    before.url === after.url &&
    !before.connect === !after.connect &&
    before.cardDigest === after.cardDigest
  ) {
    const stale = digestOfSource(before) !== digestOfSource(after);
    return updateCard(batch, id, { reported: "[]", due_at: 0, ...(stale && { ...UNCHECKED, undelivered: null }) });
  }
  await batch.all(query.deleteFrom("cards").where("agent_id", "=", id));
  if (after.url === undefined && !after.connect && given === undefined) return;
  const row = {
    agent_id: id,
    given: given && writeExact(given),
    signature: "none",
    warnings: "[]",
    reported: "[]",
  } as const;
  await batch.all(query.insertInto("cards").values({ ...row, ...UNCHECKED }));
}

export const CREDENTIALS_REFUSED = "the latest delivery failed: the agent refused the hub's credentials";

/** What an agent made of the hub's credentials says nothing of new ones. */
export async function followCredentials(batch: Batch, id: string): Promise<void> {
  const refused = (await cardRow(batch, id))?.undelivered === CREDENTIALS_REFUSED;
  await updateCard(batch, id, { admitted: null, ...(refused && { undelivered: null }) });
}

/** A card that was adopted under other hub-wide rules of trust is checked again before it is used. */
export async function followTrust(batch: Batch, trust: string): Promise<void> {
  await batch.all(query.updateTable("cards").set(UNCHECKED).where("trust", "!=", trust));
}

/** Keeps why the latest delivery to an agent failed, or with null that it went well. Only a change touches the row. */
export async function recordDelivery(batch: Batch, id: string, undelivered: string | null): Promise<void> {
  const admitted = undelivered === null ? 1 : undelivered === CREDENTIALS_REFUSED ? null : undefined;
  const row = query.updateTable("cards").set({ undelivered, admitted }).where("agent_id", "=", id);
  await batch.all(
    row.where((where) =>
      where.or([
        where(where.fn.coalesce("undelivered", where.val("")), "!=", undelivered ?? ""),
        ...(admitted ? [where("admitted", "is", null)] : []),
      ]),
    ),
  );
}

/** @limit Registry: The hub records {MAX_REPORTED} problems for one card. */
const MAX_REPORTED = 5;

/** Whether a problem is one more to record. An agent that fails in ever new words cannot flood the journal. */
export function isNews(row: CardRow | undefined, problem: string): row is CardRow {
  const reported: string[] = JSON.parse(row?.reported ?? "[]");
  return row !== undefined && reported.length < MAX_REPORTED && !reported.includes(problem);
}

export async function recordProblem(batch: Batch, id: string, problem: string): Promise<void> {
  const row = await cardRow(batch, id);
  if (!isNews(row, problem)) return;
  await updateCard(batch, id, { reported: JSON.stringify([...JSON.parse(row.reported), problem]) });
  await append(batch, { type: "agent.problem", target: id, content: { problem } });
}
