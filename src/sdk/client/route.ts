import type { AgentCard, AgentInterface } from "../../a2a/card/model.ts";
import {
  BUDGET_KEY,
  extensionOf,
  gatewayUrl,
  ROOM_KEY,
  resumes,
  SCOPE_KEY,
  SHARE_KEY,
  WORDING_KEY,
} from "../../a2a/extension.ts";
import type { Metadata } from "../../a2a/model.ts";
import { canCall } from "../../a2a/remote.ts";
import { type Budget, readBudget } from "../../authority/budget.ts";
import { writeExact } from "../../authority/exact-json.ts";
import { isForeign } from "../../authority/ids.ts";
import { LegateError } from "../error.ts";
import type { HubLink } from "../hub-link.ts";
import { type OnWaiting, untilApproved } from "../polling.ts";
import { type AgentAuth, agentAuthFor } from "./agent-auth.ts";
import type { Discovered } from "./discover.ts";
import { messageFor, type Work } from "./work.ts";

const MAX_DECLARED_BYTES = 32 * 1024;
/** @limit Library and CLI: A direct handoff that waits for approval ends {WAIT_LEASE_SECONDS} after its caller has died. */
const WAIT_LEASE_SECONDS = 15;

export interface HandoffOptions {
  /** Default: all that the caller and the agent's ceiling have in common. */
  scope?: string | string[];
  /** The most that the agent and all below it may spend, such as `{ usd: 50 }`. Decimal text keeps long amounts exact. */
  budget?: Record<string, number | string>;
  /** What is being asked, in words. A first handoff's is the intent that every later hop can read. */
  intent?: string;
  /** For a first handoff: a room that the caller is in. Default: a new one. */
  room?: string;
  /** The agent may read as much of the room's past as the caller can. Default: only what follows the handoff. */
  shareHistory?: boolean;
  /** What is going to be sent. A direct handoff is then limited to its skill, and an approver sees and approves just that. */
  work?: Work;
  /** The URIs of the A2A extensions to ask for. An agent refuses a task without those that its card requires. */
  extensions?: string[];
  /** Aborting gives up a wait for approval. */
  signal?: AbortSignal;
  /** Default: direct to a library agent that can be reached, unless the skill is resumable, or when `grant` or `ttl` is given; else the gateway. */
  via?: "direct" | "gateway";
  /** How long the delegation lasts, in seconds. Default: as long as its parent, or the hub's `delegations.ttl`. */
  ttl?: number;
  /** How the token is got. With "delegation" it is also good at resources that accept handoff tokens. Default: "exchange". */
  grant?: "exchange" | "delegation";
}

export interface DelegationInfo {
  id: string;
  room: string;
  scope: string[];
}

/** The way by which a handoff's messages go. */
export interface Route {
  via: "direct" | "gateway";
  endpoint: AgentInterface;
  streams: boolean;
  /** The other side is Legate's own: it answers a retry with the same task, and sends keep-alives. */
  native: boolean;
  token(): Promise<string>;
  /** What the agent's own authentication needs. The hub's token then goes in `Legate-Token`. */
  own?(): Promise<AgentAuth>;
  onWaiting?: OnWaiting;
  extensions?: string[];
  /** Added to the opening message. */
  metadata?: Metadata;
  /** Through the gateway, the delegation is opened by the first message. */
  delegation?: DelegationInfo;
}

/** What is too large for the token endpoint goes undeclared, and an approver is told so. */
function declared(work: Work | undefined): { skill?: string; content?: string } {
  if (work === undefined) return {};
  const content = writeExact(messageFor(work).parts);
  return {
    skill: typeof work === "string" ? undefined : work.skill,
    content: Buffer.byteLength(content) <= MAX_DECLARED_BYTES ? content : undefined,
  };
}

/** Read here, since JSON would drop an amount that is `undefined`, and all that a `Map` holds. */
export function budgetOf({ budget: given }: Pick<HandoffOptions, "budget">): Budget | undefined {
  if (given === undefined) return undefined;
  const budget = readBudget(Symbol.iterator in Object(given) ? undefined : given);
  if (typeof budget === "string") throw new LegateError("invalid_request", `budget ${budget}`);
  return budget;
}

function endpointOf(id: string, card: AgentCard): AgentInterface {
  const endpoint = card.supportedInterfaces.find(canCall);
  if (!endpoint)
    throw new LegateError(
      "version_not_supported",
      `the card of ${id} has no interface that can be called; run \`legate card check\` with its URL`,
    );
  return endpoint;
}

/** `parent` gives the token whose authority is handed on. */
export async function routeTo(
  link: HubLink,
  parent: () => Promise<string>,
  agent: Discovered,
  options: HandoffOptions,
  onWaiting?: OnWaiting,
): Promise<Route> {
  const { intent, room, ttl, grant, work, signal, extensions } = options;
  const share = options.shareHistory ? "history" : undefined;
  const scope = Array.isArray(options.scope) ? options.scope.join(" ") : options.scope;
  // The token endpoint reads an empty scope as none named, which would give more, not less.
  if (scope === "") throw new LegateError("invalid_scope", "scope is empty; name one, or leave it out");
  const budget = budgetOf(options);
  const needsDirect = grant !== undefined || ttl !== undefined;
  const own = agentAuthFor(link.identity, agent.id, agent.card);
  const unmet = typeof own === "object";
  const resumable = resumes(agent.card, typeof work === "string" ? undefined : work?.skill);
  const via = options.via ?? (needsDirect ? "direct" : unmet || resumable ? "gateway" : agent.via);
  if (via === "gateway") {
    if (needsDirect)
      throw new LegateError(
        "invalid_request",
        "grant and ttl are for direct calls; leave them out of a call through the gateway",
      );
    const endpoint = {
      url: `${gatewayUrl(link.url, agent.id)}/`,
      protocolBinding: "JSONRPC",
      protocolVersion: "1.0",
    };
    return {
      via,
      endpoint,
      streams: true,
      native: true,
      token: parent,
      onWaiting,
      extensions,
      metadata: {
        [SCOPE_KEY]: scope,
        [BUDGET_KEY]: budget,
        [ROOM_KEY]: room,
        [SHARE_KEY]: share,
        [WORDING_KEY]: intent,
      },
    };
  }

  if (isForeign(agent.id))
    throw new LegateError("invalid_request", `${agent.id} is another hub's, and is called through the gateway`);
  if (agent.connect)
    throw new LegateError(
      "invalid_request",
      `${agent.id} has no address of its own, and is called through the gateway`,
    );
  if (unmet) throw new LegateError("security_not_met", own.fault);
  const endpoint = endpointOf(agent.id, agent.card);
  const fields = {
    scope,
    budget: budget && writeExact(budget),
    intent,
    room,
    share,
    ...declared(work),
    delegation_ttl: ttl?.toString(),
    wait_lease: String(WAIT_LEASE_SECONDS),
  };
  const token = link.renewing(
    async () =>
      grant === "delegation"
        ? link.form("/token", { grant_type: "delegation", delegate_to: agent.id, ...fields }, await parent())
        : link.exchange(await parent(), { audience: agent.id, ...fields }),
    (request) =>
      untilApproved(request, { signal, onWaiting }, ({ delegation }) =>
        link.api("POST", `delegations/${delegation}/close`),
      ),
  );
  const granted = await token.reply();
  return {
    via,
    endpoint,
    streams: agent.card.capabilities.streaming === true,
    native: extensionOf(agent.card) !== undefined,
    token: () => token.get(),
    own,
    onWaiting,
    extensions,
    delegation: { id: granted.delegation_id as string, room: granted.room as string, scope: granted.scope.split(" ") },
  };
}
