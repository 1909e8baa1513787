import type { AgentCard, AgentSkill } from "../../../a2a/card/model.ts";
import { essenceOf } from "../../../authority/media-type.ts";
import { Problem } from "../../platform/problem.ts";
import type { Services } from "../services.ts";
import { type AgentListing, describeAgents } from "./listing.ts";
import { listPrincipals } from "./principals.ts";

interface Search {
  skill?: string;
  tag?: string;
  mediaType?: string;
  /** Words, of which at least one must occur. */
  q?: string;
}

/** @limit Registry: A search has at most {MAX_WORDS} words. It reads every agent, in memory. */
const MAX_WORDS = 16;

const wordsOf = (text: string): string[] =>
  text
    .normalize("NFKC")
    .toLowerCase()
    .match(/[\p{L}\p{M}\p{N}]+/gu) ?? [];

/** Either side may be a range, such as `image/*`. Early cards write a bare `text`. */
function sameMedia(a: string, b: string): boolean {
  const partsOf = (type: string): string[] => [...essenceOf(type).split("/"), "*"].slice(0, 2);
  const other = partsOf(b);
  return partsOf(a).every((part, index) => part === "*" || other[index] === "*" || part === other[index]);
}

type Field = { weight: number; words: string[]; text: string };
const fieldsByCard = new WeakMap<AgentCard, Field[]>();

const field = (weight: number, texts: string[]): Field => {
  const words = [...new Set(texts.flatMap(wordsOf))];
  return { weight, words, text: words.join(" ") };
};

function fieldsOf(card: AgentCard): Field[] {
  const fields = fieldsByCard.get(card) ?? [
    field(4, [card.name, ...card.skills.flatMap(({ id, name }) => [id, name])]),
    field(
      3,
      card.skills.flatMap(({ tags }) => tags),
    ),
    field(1, [
      card.description,
      ...card.skills.flatMap(({ description, examples = [] }) => [description, ...examples]),
    ]),
  ];
  fieldsByCard.set(card, fields);
  return fields;
}

/** A whole word counts double. A part of one counts too, as some scripts have no spaces. */
function wordScore(fields: Field[], word: string): number {
  const score = ({ weight, words, text }: Field): number =>
    weight * (words.includes(word) ? 2 : Number(text.includes(word)));
  return fields.reduce((sum, each) => sum + score(each), 0);
}

/** How well an agent fits a search, in whole numbers; 0 if not at all. One skill must meet all of the filters. */
function relevance(id: string, card: AgentCard | undefined, { skill, tag, mediaType, q }: Search): number {
  const fits = (candidate: Partial<AgentSkill>): boolean => {
    const inputs = candidate.inputModes?.length ? candidate.inputModes : (card?.defaultInputModes ?? []);
    const outputs = candidate.outputModes?.length ? candidate.outputModes : (card?.defaultOutputModes ?? []);
    return (
      (skill === undefined || candidate.id === skill) &&
      (tag === undefined || (candidate.tags ?? []).some((own) => own.toLowerCase() === tag.toLowerCase())) &&
      (mediaType === undefined || [...inputs, ...outputs].some((mode) => sameMedia(mode, mediaType)))
    );
  };
  if (!(card?.skills.length ? card.skills : [{}]).some(fits)) return 0;
  if (q === undefined) return 1;
  const fields = [field(4, [id]), ...(card ? fieldsOf(card) : [])];
  const scores = [...new Set(wordsOf(q))].slice(0, MAX_WORDS).map((word) => wordScore(fields, word));
  // More of the words always beats a better place for fewer.
  return scores.reduce((sum, score) => sum + (score && 1_000 + score), 0);
}

export type SearchResult = AgentListing & { rank: number; cursor: string };

/** The best first, then the healthy, then by id. A cursor is a rank and an id, so it outlives the agent it names. */
export async function searchAgents(
  context: Services,
  search: Search,
  cursor: string | undefined,
): Promise<SearchResult[]> {
  const [, lastRank = Number.POSITIVE_INFINITY, id = ""] = /^(\d+):(.+)$/.exec(cursor ?? "") ?? [];
  if (cursor !== undefined && id === "")
    throw new Problem("invalid", "invalid_request", "cursor: is not from this search");
  const order = (a: Pick<SearchResult, "rank" | "id">, b: typeof a): number =>
    b.rank - a.rank || Number(a.id > b.id) - Number(a.id < b.id);
  const enabled = (await listPrincipals(context.store, "agent")).filter(({ disabled }) => !disabled);
  return (await describeAgents(context, enabled))
    .flatMap((agent) => {
      const score = relevance(agent.id, agent.card ?? undefined, search);
      const rank = 2 * score + Number(agent.health.status === "healthy");
      return score === 0 ? [] : { ...agent, rank, cursor: `${rank}:${agent.id}` };
    })
    .filter((agent) => order(agent, { rank: Number(lastRank), id }) > 0)
    .sort(order);
}
