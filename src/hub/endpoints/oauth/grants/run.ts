import { readRenewal } from "../../../domain/credentials/issue.ts";
import { OAuthError } from "../../../domain/credentials/oauth-error.ts";
import { type RunRequest, startRun } from "../../../domain/credentials/start-run.ts";
import { leaseSeconds } from "../../../domain/tasks/direct.ts";
import type { Form } from "../form.ts";
import { requireClient } from "../request.ts";
import type { GrantType } from "./grant-type.ts";

function runIn(form: Form): RunRequest {
  const invalid = (reason: string): OAuthError => new OAuthError("invalid_request", reason);
  const foreign = ["room", "share", "skill", "content", "budgets"].find((name) => form.get(name) !== undefined);
  if (foreign) throw invalid(`a run takes no ${foreign}`);
  const [task, seconds] = [form.get("task"), form.get("lease")];
  if (task !== undefined && !/^[!-~]{1,128}$/.test(task))
    throw invalid("task must be at most 128 ASCII characters, with no space");
  const lease = seconds === undefined ? undefined : leaseSeconds.safeParse(Number(seconds)).data;
  if (seconds !== undefined && (lease === undefined || task === undefined))
    throw invalid("lease must be a whole number of seconds from 1 to 3600, and needs a task");
  const { intent, ttl, budget } = form.handoff();
  return { scope: form.scope(), intent, ttl, budget, task, lease };
}

/** Legate's own grant: an agent starts one run of the work that a user consented to. */
export const run: GrantType = {
  readsBudget: true,
  async verify(_, { client }) {
    requireClient(client, "a run");
    return {};
  },
  issue(context, { form, possession, client }) {
    const draining = context.drain.refusal({});
    if (draining) throw draining;
    const renewal = readRenewal(context.keys, form.require("refresh_token"));
    if (!renewal) throw new OAuthError("invalid_grant", "the refresh token is not one that this hub gave an agent");
    return startRun(context, possession, requireClient(client, "a run"), renewal, runIn(form));
  },
};
