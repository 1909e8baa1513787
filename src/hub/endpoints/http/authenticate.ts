import { challengeHeaders, tokenIn } from "../../../net/possession.ts";
import type { Caller } from "../../domain/access/caller.ts";
import { recordRefusal } from "../../domain/access/refusals.ts";
import { callerOfApiKey, callerOfToken } from "../../domain/credentials/callers.ts";
import { underReference } from "../../domain/credentials/references.ts";
import type { TokenFault } from "../../domain/credentials/token-status.ts";
import type { Uses } from "../../domain/services.ts";
import { Unauthenticated } from "./problems.ts";
import { type Arrival, addressOf, presentedTo } from "./request.ts";

/** How the API, MCP, gateway and connect endpoints learn who is calling. `admission.ts` then holds them to their limits. */

interface Endpoint {
  /** Names it in the journal. */
  route: string;
  /** Its URL, if it also takes tokens that were made for it alone. */
  audience?: string;
  /** It is for a principal's own token, so neither an API key nor a task's reference counts there. */
  tokenOnly?: boolean;
  /** An agent whose reference is to a task that has ended is taken as itself, as if it had sent none. */
  outlastsTask?: boolean;
  /** More parameters for its challenge. */
  challenge?: Record<string, string>;
  /** Whether a refused token of this subject gets a journal entry. By default each does. */
  mayRecord?(subject: string): boolean;
}

/** Whether a request's credential is a secret or a key, and no token. A token that has merely expired is no guess. */
export const presentsSecret = ({ authorization, "x-api-key": apiKey }: Arrival["headers"]): boolean =>
  authorization === undefined ? apiKey !== undefined : !/^\S+ +eyJ[\w-]*\.[\w-]*\.[\w-]*$/.test(authorization);

/** The headers of the 401 that a fault gets. */
export function challengeFor(
  { rule, reason, unproved }: TokenFault,
  more?: Record<string, string>,
): Record<string, string> {
  const error = rule === "no_token" ? undefined : (unproved?.error ?? "invalid_token");
  return challengeHeaders({ realm: "legate", error, error_description: error && reason, ...more }, unproved);
}

/** @throws Unauthenticated once the failure is counted and on record, or Problem if its address has had too many. */
export async function authenticateCaller(
  context: Uses<"store" | "config" | "keys" | "limits">,
  from: Arrival,
  endpoint: Endpoint,
): Promise<Caller> {
  const { config, limits } = context;
  const { route, audience, tokenOnly, challenge, mayRecord } = endpoint;
  const presented = presentedTo(config, from);
  // A token comes first, so that an agent that always sends its key does not drop out of the chain that it was given.
  const apiKey = !tokenOnly && !tokenIn(presented) && from.headers["x-api-key"];
  const own = await (typeof apiKey === "string"
    ? callerOfApiKey(context, apiKey, addressOf(config, from))
    : callerOfToken(context, presented, audience));
  const found = "rule" in own || tokenOnly ? own : await underReference(context, own, from.headers);
  if (!("rule" in found)) return found;
  if (endpoint.outlastsTask && found.rule === "parent_ended" && !("rule" in own)) return own;

  // A failure counts against the address that it came from, and not against whomever the token names.
  const { rule, reason, claims, unproved } = found;
  const address = addressOf(config, from);
  if (rule === "invalid_api_key" || (!claims && presentsSecret(from.headers)))
    limits.refusals.recordFailure({ rule: "invalid_api_key", route, address });
  // A first request learns from its 401 where to get a token, or which nonce to use.
  if (rule !== "no_token" && !unproved?.nonce) limits.countFailure(address);
  if (claims && (mayRecord?.(claims.sub) ?? true)) await recordRefusal(context, { claims, route, rule, reason });
  throw new Unauthenticated(rule, reason, challengeFor(found, challenge));
}
