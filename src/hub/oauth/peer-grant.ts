import type { Confirmation } from "../../authority/claims.ts";
import { type CrossingTerms, grantClaims } from "../../authority/crossing.ts";
import { homeOf } from "../../authority/ids.ts";
import type { Context } from "../context.ts";
import { termsAbroad } from "../delegation/border.ts";
import { addCrossing, findCrossing } from "../delegation/crossings.ts";
import { type Delegation, findDelegation, under } from "../delegation/delegations.ts";
import { peerNamed } from "../directory/peers/settings.ts";
import { signForPeer } from "../directory/peers/statements.ts";
import { append } from "../journal/append.ts";
import { newSecret } from "../keys/secret.ts";

/**
 * A JWT authorization grant for the hub of a delegation's foreign agent (OAuth identity chaining). The crossing is on
 * disk before the grant exists, so the peer is told of the delegation's end whatever happens next.
 * Undefined if the delegation ended before anything crossed.
 */
export async function mintPeerGrant(
  context: Context,
  id: string,
  issuer: string,
  cnf?: Confirmation,
): Promise<string | undefined> {
  const { store, config, keys } = context;
  const salt = newSecret();
  const grant = await store.write(async (batch) => {
    const delegation = (await findDelegation(batch, id)) as Delegation;
    const key = { peer: homeOf(delegation.to).peer as string, side: "out", id } as const;
    const [peer, live] = [peerNamed(config, key.peer), delegation.status === "active"];
    let crossing = await findCrossing(batch, key);
    if (!crossing && live && peer) {
      const terms = termsAbroad(config, keys, peer, delegation);
      crossing = await addCrossing(batch, { ...key, terms, salt, delegation_id: id, expires_at: delegation.expiresAt });
      // Later grants say the same, and the gateway makes one for each try while the peer is away.
      const data = { kind: "grant", scope: delegation.scope, peer: key.peer };
      await append(batch, { type: "token.issued", actor: delegation.from, ...under(delegation), data });
    }
    if (!crossing) return undefined;
    return {
      handoff: id,
      terms: crossing.terms as CrossingTerms,
      salt: crossing.salt ?? salt,
      ended: !live || undefined,
    };
  });
  return grant && signForPeer(context, "grant", issuer, { ...grantClaims(grant, issuer), cnf });
}
