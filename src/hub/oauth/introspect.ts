import { audiencesOf, chainOf } from "../../authority/claims.ts";
import type { Context } from "../context.ts";
import { isAdmin, type Principal } from "../directory/principal.ts";
import { whyEnded } from "./ended.ts";
import { tokenType } from "./grant.ts";

/** RFC 7662. By §4, a token is described only to those whom it concerns; to anyone else it is inactive. */
export async function introspect({ keys, store }: Context, asker: Principal, token: string): Promise<object> {
  const check = keys.checkToken(token);
  if (check.fault !== undefined) return { active: false };
  const { claims } = check;
  const chain = claims.kind === "login" || claims.kind === "guest" ? [claims.sub] : chainOf(claims);
  const concerned = isAdmin(asker) || chain.includes(asker.id) || audiencesOf(claims).includes(asker.id);
  if (!concerned || (await whyEnded(store, claims))) return { active: false };
  return { active: true, token_type: tokenType(claims.cnf), ...claims, chain };
}
