import type { Access } from "./verifier.ts";

/** A task's owner: the root principal and the caller, so that two users of one orchestrator never meet. */
export function ownerOf({ chain }: Pick<Access, "chain">): string {
  return `${chain[0]}/${chain.at(-2)}`;
}
