import { readEntry } from "../../platform/journal/read.ts";
import { query, type Sql } from "../../platform/store/index.ts";
import type { Caller } from "../access/caller.ts";
import { grantBehind } from "../budgets/holders.ts";
import { type Delegation, listDelegations } from "../delegation/delegations.ts";
import { awaitingApproval, awaitingCaller } from "../delegation/work.ts";
import { liveApiKey } from "./api-keys.ts";
import { findGrant } from "./find-grant.ts";

/** The work that is under way in a user's name, and what each piece was started with. */

export interface Starter {
  type: "agent" | "app" | "key" | "session" | "step-up" | "login";
  /** Of the grant, the API key or the session. */
  id: string | null;
  name: string | null;
}

export interface Work {
  delegation: Delegation;
  state: "running" | "waiting" | "not_started";
  /** The delegation is the consent itself, so revoking it ends the grant. */
  isGrant: boolean;
  startedBy: Starter;
}

async function starterOf(sql: Sql, { endpoint, chain, drawsOn, credential, seq }: Delegation): Promise<Starter> {
  if (endpoint === "step-up") return { type: "step-up", id: null, name: null };
  if (drawsOn?.grant) return { type: "agent", id: drawsOn.grant.id, name: chain[1] as string };
  const grant = credential === null ? undefined : await findGrant(sql, credential);
  if (grant) return { type: "app", id: grant.id, name: grant.client_name };
  // A session that came from an issued key ends with that key, so it is named with it.
  const name = (credential && (await liveApiKey(sql, credential))?.name) ?? null;
  const session = (await readEntry(sql, seq))?.data.session;
  if (typeof session === "string") return { type: "session", id: session, name };
  return { type: credential === null ? "login" : "key", id: credential, name };
}

/** As much of it as the caller may see, newest first. A delegation whose revocation has yet to be recorded is among them. */
export async function workOf(
  sql: Sql,
  caller: Caller,
  user: string,
  page: { before?: number; limit: number },
): Promise<Work[]> {
  const grants = await sql.all(query.selectFrom("grants").select("delegation_id").where("user_id", "=", user));
  const consents = grants.flatMap(({ delegation_id }) => delegation_id ?? []);
  const found = await listDelegations(sql, caller, { ...page, work: { user, consents } });
  const rooms = found.map(({ room }) => room);
  const [waiting, unstarted] = [await awaitingApproval(sql, rooms), await awaitingCaller(sql, rooms)];
  return Promise.all(
    found.map(async (delegation) => ({
      delegation,
      state: waiting.has(delegation.id) ? "waiting" : unstarted.has(delegation.id) ? "not_started" : "running",
      isGrant: grantBehind(delegation) !== undefined,
      startedBy: await starterOf(sql, delegation),
    })),
  );
}
