import { fetchCard } from "../../a2a/card/fetch.ts";
import { defaultScope, fillScope, skillTerms } from "../../a2a/extension.ts";
import type { StreamEvent } from "../../a2a/model.ts";
import { canCall } from "../../a2a/remote.ts";
import { LegateError, rethrow } from "../error.ts";
import type { HubLink } from "../hub-link.ts";
import { DirectHandoff, type Discovered, type Handoff } from "./handoff.ts";
import { outputOf, wordingOf } from "./work.ts";

export interface HandoffOptions {
  /** Default: all that the caller and the agent's ceiling have in common. */
  scope?: string | string[];
  /** What is being asked, in words. A first handoff's is the intent that every later hop can read. */
  intent?: string;
  /** For a first handoff: a room that the caller is in. Default: a new one. */
  room?: string;
  /** How long the delegation lasts, in seconds. Default: as long as its parent, or the hub's `delegations.ttl`. */
  ttl?: number;
  /** How the token is got. With "delegation" it is also good at resources that accept handoff tokens. Default: "exchange". */
  grant?: "exchange" | "delegation";
}

export interface DelegateOptions extends HandoffOptions {
  /** Default: the scope that the skill's card asks for, which is usually `<skill>:<input.target>`. */
  scope?: string | string[];
  /** The agent's id. Default: a registered agent that has the skill. */
  to?: string;
  /** Aborting cancels the task. */
  signal?: AbortSignal;
  onEvent?(event: StreamEvent): void;
}

/** Hands work to agents: for a user, with their own authority; inside a skill, with the task's. */
export interface Delegator {
  /** Finds a registered agent, by id or by skill, and reads its card. */
  discover(agent: string | { skill: string }): Promise<Discovered>;
  /** Opens a delegation, for a caller who wants to stream, cancel or continue the task itself. */
  handoff(agent: string | Discovered, options?: HandoffOptions): Promise<Handoff>;
  /** Discovers, hands off, waits, and gives the result's data or text. Throws a `LegateError` unless the task completes. */
  delegate<Output = unknown>(skill: string, input: object | string, options?: DelegateOptions): Promise<Output>;
}

interface Listed {
  id: string;
  url?: string;
  disabled: boolean;
}

async function read({ id, url }: Listed): Promise<Discovered> {
  if (!url) throw new LegateError("unreachable", `${id} has no url at the hub`);
  const found = await fetchCard(url).catch(rethrow);
  if (!found.card.supportedInterfaces.some(canCall))
    throw new LegateError("version_not_supported", `the card of ${id} has no interface that can be called`);
  return { id, card: found.card, cardUrl: found.url };
}

async function findBySkill(link: HubLink, skill: string): Promise<Discovered> {
  for await (const agent of link.list<Listed>("agents")) {
    const found = agent.disabled || agent.id === link.id ? undefined : await read(agent).catch(() => undefined);
    if (found?.card.skills.some(({ id }) => id === skill)) return found;
  }
  throw new LegateError("unknown_skill", `no registered agent that can be reached has the skill ${skill}`);
}

/** The narrowest scope that the skill is known to need. */
function scopeFor({ card }: Discovered, skill: string, input: object | string): string | undefined {
  const terms = skillTerms(card, skill);
  const fields = typeof input === "string" ? { text: input } : input;
  const template = terms?.scope ?? ("target" in fields ? defaultScope(skill, fields) : undefined);
  const filled = template === undefined ? undefined : fillScope(template, fields);
  return filled && "scope" in filled ? filled.scope : undefined;
}

/** `parent` gives the token whose authority is handed on. */
export function delegator(link: HubLink, parent: () => Promise<string>): Delegator {
  async function discover(agent: string | { skill: string }): Promise<Discovered> {
    if (typeof agent !== "string") return findBySkill(link, agent.skill);
    const listed = await link.api<Listed>("GET", `agents/${encodeURIComponent(agent)}`).catch((error: LegateError) => {
      throw error.status === 404
        ? new LegateError("unknown_delegate", `unknown delegate: ${agent} is not a registered agent`, 404)
        : error;
    });
    return read(listed);
  }

  async function handoff(to: string | Discovered, options: HandoffOptions = {}): Promise<Handoff> {
    const { scope, intent, room, ttl, grant } = options;
    // The token endpoint reads an empty scope as none named, which would give more, not less.
    if (scope?.length === 0) throw new LegateError("invalid_scope", "scope is empty; name one, or leave it out");
    const agent = typeof to === "string" ? await discover(to) : to;
    const fields = {
      scope: Array.isArray(scope) ? scope.join(" ") : scope,
      intent,
      room,
      delegation_ttl: ttl?.toString(),
    };
    const token = link.renewing(async () =>
      grant === "delegation"
        ? link.form("/token", { grant_type: "delegation", delegate_to: agent.id, ...fields }, await parent())
        : link.exchange(await parent(), { audience: agent.id, ...fields }),
    );
    return new DirectHandoff(link, agent, token, await token.reply());
  }

  async function delegate<Output>(
    skill: string,
    input: object | string,
    options: DelegateOptions = {},
  ): Promise<Output> {
    options.signal?.throwIfAborted();
    const agent = await discover(options.to ?? { skill });
    const opened = await handoff(agent, {
      ...options,
      scope: options.scope ?? scopeFor(agent, skill, input),
      intent: options.intent ?? wordingOf(skill, input),
    });
    try {
      return outputOf(
        agent.id,
        await opened.send(typeof input === "string" ? { skill, text: input } : { skill, input }, options),
      ) as Output;
    } catch (error) {
      // Nobody is left to follow the task, so neither it nor its authority may stay.
      await opened.cancel().catch(() => opened.close().catch(() => {}));
      throw error;
    }
  }

  return { discover, handoff, delegate };
}
