import type { Context } from "../../context.ts";
import { append } from "../../journal/append.ts";
import { tidy } from "../../tidy.ts";
import type { Peer } from "./settings.ts";

const WINDOW_MS = 60_000;
/** Anyone can claim to be a hub, so what proves nothing gets only so many entries. */
const UNPROVED = { entries: 20, ofACause: 1 };
/** A peer's signature does not prove who shows it: any of its users has an old token to send again and again. */
const SIGNED = { entries: 200, ofACause: 5 };

export interface PeerRefusal {
  rule: string;
  reason: string;
  /** Whose signature it bears. */
  peer?: Peer;
  /** Whom it claims to be from. */
  issuer?: string;
  handoff?: string;
}

const windows = new WeakMap<Context | Peer, { since: number; entries: number; causes: Map<string, number> }>();

/** Each peer has a share of its own, and strangers have one between them. */
function hasRoom(whose: Context | Peer, most: typeof SIGNED, cause: string): boolean {
  let window = windows.get(whose);
  if (!window || Date.now() - window.since > WINDOW_MS) {
    window = { since: Date.now(), entries: 0, causes: new Map() };
    windows.set(whose, window);
  }
  const times = window.causes.get(cause) ?? 0;
  if (window.entries >= most.entries || times >= most.ofACause) return false;
  window.entries++;
  window.causes.set(cause, times + 1);
  return true;
}

/** Journals the refusal of something that another hub sent. */
export async function recordPeerRefusal(
  context: Context,
  route: string,
  { rule, reason, peer, issuer, handoff }: PeerRefusal,
): Promise<void> {
  const recorded = peer
    ? hasRoom(peer, SIGNED, `${route} ${handoff} ${reason}`)
    : issuer !== undefined && hasRoom(context, UNPROVED, `${route} ${rule} ${issuer}`);
  if (!recorded) return;
  await context.store.write((batch) =>
    append(batch, {
      type: "peer.refused",
      data: { route, peer: peer?.id ?? null, handoff, rule, reason },
      content: peer ? null : { issuer: tidy(issuer as string) },
    }),
  );
}
