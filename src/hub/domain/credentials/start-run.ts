import type { Config } from "../../platform/config/schema.ts";
import type { Batch } from "../../platform/store/index.ts";
import { grantBehind } from "../budgets/holders.ts";
import { decide } from "../delegation/decide.ts";
import { findDelegation } from "../delegation/delegations.ts";
import type { DelegateRequest } from "../delegation/request.ts";
import { openRuns } from "../delegation/runs.ts";
import type { Principal } from "../directory/principal.ts";
import type { Uses } from "../services.ts";
import { recordReport } from "../tasks/direct.ts";
import { type IssuedToken, issueHeld, type Renewal } from "./issue.ts";
import { denied, OAuthError } from "./oauth-error.ts";
import type { Possession } from "./possession.ts";
import { checkRenewal } from "./redeem.ts";

/** @limit Tokens and sign-in: A run of a grant lasts at most {RUN_TTL_MS}, unless it asks for longer. */
const RUN_TTL_MS = 3_600_000;

export interface RunRequest extends Pick<DelegateRequest, "scope" | "intent" | "ttl" | "budget"> {
  /** The agent's name for the run. While the run is open, a request with the same name gets it again. */
  task?: string;
  /** In seconds. The run fails unless the agent keeps renewing this. */
  lease?: number;
}

/** Gives the id of the run's delegation. A refusal is returned, so that its entry is committed. */
async function openRun(
  batch: Batch,
  config: Config,
  renewal: Renewal,
  { task, lease, ...asked }: RunRequest,
): Promise<string | OAuthError> {
  const standing = await findDelegation(batch, renewal.delegation);
  if (!standing) return new OAuthError("invalid_grant", "the grant is no longer on record", "grant_ended");
  const grant = grantBehind(standing);
  if (!grant || renewal.client !== standing.to || renewal.shape !== "held" || renewal.resource !== undefined)
    return new OAuthError("invalid_grant", "a run needs the refresh token that came with a user's consent");
  const repeated = task && (await openRuns(batch, standing)).find(({ task_id }) => task_id === task);
  if (repeated) return repeated.id;

  const decision = await decide(batch, config, {
    ...asked,
    action: "delegate",
    endpoint: "token",
    by: { principal: standing.from, scope: renewal.scope, credential: { type: "grant", id: grant.id } },
    to: standing.to,
    intent: asked.intent ?? standing.intent,
    ttl: asked.ttl ?? Math.min(RUN_TTL_MS, config.delegations.ttl, standing.expiresAt - batch.now),
    grant,
    runOf: standing,
  });
  if (decision.outcome === "deny") return denied(decision);
  if (task) await recordReport(batch, decision.delegation, { event: "started", task, lease });
  return decision.delegation.id;
}

/** Opens a new root from a user to the agent that they consented to, and gives that agent its held token. */
export async function startRun(
  context: Uses<"store" | "config" | "keys">,
  possession: Possession,
  agent: Principal,
  renewal: Renewal,
  request: RunRequest,
): Promise<IssuedToken> {
  await checkRenewal(context.store, possession, renewal, { principal: agent.id });
  // No run is opened for a request that could not be given its token.
  await possession.confirmFor(context, agent);
  const delegation = await context.store.write((batch) => openRun(batch, context.config, renewal, request));
  if (delegation instanceof OAuthError) throw delegation;
  return issueHeld(context, possession, { principal: agent.id, scope: renewal.scope, delegation });
}
