import { fetchCard } from "../../a2a/card/check.ts";
import type { AgentCard } from "../../a2a/card/model.ts";
import { extensionOf } from "../../a2a/extension.ts";
import { isForeign } from "../../authority/ids.ts";
import { withPlainNumbers } from "../../net/json.ts";
import { LegateError, withAdvice } from "../error.ts";
import type { HubLink, Page } from "../hub-link.ts";

/** A registered agent. */
export interface Discovered {
  id: string;
  card: AgentCard;
  /** Where the card came from; null if it was given to the hub directly. */
  cardUrl: string | null;
  /** How a handoff reaches it by default. */
  via: "direct" | "gateway";
  /** It dials the hub, so only the gateway can reach it. */
  connect?: boolean;
}

interface Listed {
  id: string;
  disabled: boolean;
  connect?: boolean;
  card: AgentCard | null;
  cardUrl: string | null;
}

/** An agent that checks this hub's tokens itself is called directly, if it can be reached from here. */
async function resolveAgent(link: HubLink, { id, card, cardUrl, connect }: Listed): Promise<Discovered> {
  if (!card)
    throw withAdvice(
      new LegateError("unreachable", `the hub has no usable card of ${id}`),
      `start the agent, and run \`legate agents refresh ${id}\`, which names any other cause`,
    );
  if (connect) return { id, card, cardUrl, via: "gateway", connect };
  const own =
    cardUrl && extensionOf(card)?.hub === link.url
      ? await fetchCard(cardUrl, { dispatcher: link.identity.dispatcher }).catch(() => undefined)
      : undefined;
  if (!own) return { id, card, cardUrl, via: "gateway" };
  const { supportedInterfaces, securitySchemes, securityRequirements } = card;
  // Its own card has the latest skills. Where a token or a secret goes is decided only by the card that the hub has verified.
  return {
    id,
    card: { ...withPlainNumbers(own.card), supportedInterfaces, securitySchemes, securityRequirements },
    cardUrl,
    via: "direct",
  };
}

async function bySkill(link: HubLink, skill: string): Promise<Listed> {
  const [{ items }, self] = await Promise.all([
    link.api<Page<Listed>>("GET", `agents?${new URLSearchParams({ skill })}`),
    link.api<{ delegatesTo?: string[] }>("GET", "me"),
  ]);
  const offering = items.filter(
    ({ id, disabled, card }) => !disabled && id !== link.id && card?.skills.some((offered) => offered.id === skill),
  );
  const { delegatesTo = ["*"] } = self;
  const allowed = offering.filter(({ id }) => delegatesTo.includes("*") || delegatesTo.includes(id));
  // A partner must not draw work out of the organisation by claiming a skill that an agent here has.
  // With none that it may use, the hub's refusal says more than "not found" would.
  const found = allowed.find(({ id }) => !isForeign(id)) ?? allowed[0] ?? offering[0];
  if (!found)
    throw withAdvice(
      new LegateError("unknown_skill", `no registered agent has the skill ${skill}`),
      "find the skill's id with `legate agents search`",
    );
  return found;
}

function byId(link: HubLink, id: string): Promise<Listed> {
  return link.api<Listed>("GET", `agents/${encodeURIComponent(id)}`).catch((error: LegateError) => {
    throw error.code === "not_found"
      ? withAdvice(
          new LegateError("unknown_delegate", `unknown delegate: ${id} is not a registered agent`, 404),
          "find the id with `legate agents list`, or register the agent with `legate agents add`",
        )
      : error;
  });
}

export async function discover(link: HubLink, agent: string | { skill: string }): Promise<Discovered> {
  return resolveAgent(link, await (typeof agent === "string" ? byId(link, agent) : bySkill(link, agent.skill)));
}
