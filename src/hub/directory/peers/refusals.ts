import type { Context } from "../../context.ts";
import { append } from "../../journal/append.ts";
import { tidy } from "../card-records.ts";
import type { Peer } from "./settings.ts";

const WINDOW_MS = 60_000;
/** Anyone can claim to be a hub, so what proves nothing gets only so many entries. */
const MAX_UNPROVED = 20;

export interface PeerRefusal {
  rule: string;
  reason: string;
  /** Who is proved to have asked. */
  peer?: Peer;
  /** Who is claimed to have. */
  issuer?: string;
  handoff?: string;
}

const windows = new WeakMap<Context, { since: number; told: Set<string> }>();

function isNews(context: Context, what: string): boolean {
  let window = windows.get(context);
  if (!window || Date.now() - window.since > WINDOW_MS) {
    window = { since: Date.now(), told: new Set() };
    windows.set(context, window);
  }
  return window.told.size < MAX_UNPROVED && window.told.size < window.told.add(what).size;
}

/** Journals the refusal of something that another hub sent. */
export async function recordPeerRefusal(
  context: Context,
  route: string,
  { rule, reason, peer, issuer, handoff }: PeerRefusal,
): Promise<void> {
  if (!peer && (issuer === undefined || !isNews(context, `${route} ${rule} ${issuer}`))) return;
  await context.store.write((batch) =>
    append(batch, {
      type: "peer.refused",
      data: { route, peer: peer?.id ?? null, handoff, rule, reason },
      content: peer ? null : { issuer: tidy(issuer as string) },
    }),
  );
}
