import type { Confirmation } from "../../authority/claims.ts";
import { type Nonces, noncesBy, PROOF_MEMORY_MS, type Proof } from "../../authority/dpop.ts";
import { certificateThumbprint, proofIn, tokenIn, type Unproved } from "../../net/possession.ts";
import type { Presented } from "../../net/presented.ts";
import type { Context } from "../context.ts";
import type { Principal } from "../directory/principal.ts";
import { OAuthError } from "./error.ts";
import { isFirstUse } from "./single-use.ts";

/** Key binding at the hub. Whoever proves a key gets tokens that are bound to it, never a bearer one in silence. */

export const noncesOf = ({ keys }: Context): Nonces => noncesBy((period) => keys.mac("nonce", period));

export const REPLAYED: Unproved = {
  error: "invalid_dpop_proof",
  reason: "the DPoP proof has been used before",
  dpop: true,
};

export function spend(context: Context, owner: string, { jkt, jti }: Proof): Promise<boolean> {
  return isFirstUse(context, owner, `proof ${jkt} ${jti}`, Date.now() + PROOF_MEMORY_MS);
}

/** Why a token with this confirmation is not one that the principal may hold, if it is not. */
export function bindingFault({ id, binding }: Principal, cnf: Confirmation | undefined): string | undefined {
  if (binding === undefined || (binding === "dpop" ? cnf?.jkt : cnf?.["x5t#S256"]) !== undefined) return undefined;
  return `${id} holds only tokens that are bound to ${binding === "dpop" ? "a DPoP key" : "a client certificate"}`;
}

/** The keys that a request to an OAuth endpoint proves. */
export class Possession {
  /** What the tokens that it is given are bound to. */
  readonly cnf: Confirmation | undefined;
  readonly #certificate: string | undefined;
  #unspent: Proof | undefined;

  private constructor(proof: Proof | undefined, certificate: string | undefined) {
    this.#unspent = proof;
    this.#certificate = certificate;
    this.cnf = proof ? { jkt: proof.jkt } : certificate ? { "x5t#S256": certificate } : undefined;
  }

  /** It comes before client authentication, so that being asked for a nonce does not use up an assertion. */
  static async of(context: Context, presented: Presented): Promise<Possession> {
    const shown = tokenIn(presented);
    const needed = presented.headers.dpop !== undefined || shown?.scheme === "DPoP";
    const proof = needed
      ? await proofIn(presented, noncesOf(context), shown?.scheme === "DPoP" ? shown.token : undefined)
      : undefined;
    if (proof && "error" in proof) {
      const code = proof.error === "use_dpop_nonce" ? proof.error : "invalid_dpop_proof";
      throw Object.assign(new OAuthError(code, proof.reason), {
        headers: proof.nonce ? { "dpop-nonce": proof.nonce } : {},
      });
    }
    const certificate = presented.certificate?.();
    return new Possession(proof, certificate && certificateThumbprint(certificate));
  }

  /** Whether the request proves the key that a token is bound to. */
  proves(cnf: Confirmation | undefined): boolean {
    return !cnf || (cnf.jkt === undefined ? cnf["x5t#S256"] === this.#certificate : cnf.jkt === this.cnf?.jkt);
  }

  /**
   * Uses the proof up, as soon as someone is known who answers for the room that this takes. Left until the grant, the
   * proof of a request that was refused could be shown again, with another form.
   */
  async spendFor(context: Context, owner: string): Promise<void> {
    const proof = this.#unspent;
    this.#unspent = undefined;
    if (proof && !(await spend(context, owner, proof)))
      throw new OAuthError("invalid_dpop_proof", REPLAYED.reason, "not_proved");
  }

  /** Call it before a token is made for `holder`. It holds them to their `binding`. */
  async confirmFor(context: Context, holder: Principal): Promise<Confirmation | undefined> {
    const fault = bindingFault(holder, this.cnf);
    if (fault)
      throw new OAuthError(
        holder.binding === "dpop" ? "invalid_dpop_proof" : "invalid_request",
        fault,
        "binding_required",
      );
    await this.spendFor(context, holder.id);
    return this.cnf;
  }
}
