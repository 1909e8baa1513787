import type { ReactNode } from "react";
import type { Entry } from "../api/client.ts";
import { Headline, who } from "../rooms/describe.tsx";

/** The entries that no room has, each as a sentence about its actor and its target. */
const SENTENCES: Partial<Record<Entry["type"], string>> = {
  "agent.connected": "{actor} connected",
  "agent.disconnected": "{target} disconnected",
  "agent.flapped": "{target} connected and disconnected repeatedly",
  "agent.problem": "The hub found a problem with {target}",
  "api_key.issued": "{actor} issued an API key for {target}",
  "api_key.revoked": "{actor} revoked an API key of {target}",
  "card.adopted": "{actor} read the card of {target}",
  "card.changed": "{actor} found that the card of {target} had changed",
  "card.refused": "The hub refused the card of {target}",
  "definition.accepted": "{actor} accepted a tool's definition at {target}",
  "definition.changed": "A tool's definition changed at {target}",
  "definition.pinned": "The hub pinned a tool's definition at {target}",
  "definition.restored": "A tool at {target} returned to its pinned definition",
  "grant.given": "{actor} gave a grant",
  "grant.revoked": "{actor} revoked a grant of {target}",
  "hub.moved": "The hub's address changed",
  "hub.rekeyed": "The encryption key was changed",
  "hub.restored": "The hub was restored from a backup",
  "hub.resumed": "{actor} let work start again",
  "hub.stopped": "{actor} stopped all work",
  "key.added": "{actor} added a signing key",
  "key.revoked": "{actor} withdrew a signing key",
  "key.superseded": "A signing key was replaced",
  "policies.loaded": "{actor} loaded the policies",
  "policies.refused": "The hub refused the policies",
  "principal.added": "{actor} added {target}",
  "principal.changed": "{actor} changed {target}",
  "session.closed": "A session of {actor} ended",
  "session.opened": "{actor} signed in",
  "sign_in.link_issued": "{actor} got a sign-in link",
  "tasks.removed": "The hub removed old tasks",
  "token.revoked": "{actor} revoked a token",
};

export function HubHeadline({ entry }: { entry: Entry }): ReactNode {
  const { type, actor, target } = entry;
  const named = target === null ? "A sign-in was refused" : "A sign-in as {target} was refused";
  const sentence = type === "sign_in.refused" ? named : SENTENCES[type];
  if (!sentence) return <Headline entry={entry} />;
  const names: Record<string, ReactNode> = { "{actor}": who(actor), "{target}": who(target) };
  return sentence
    .split(/(\{\w+\})/)
    .filter(Boolean)
    .map((piece) => <span key={piece}>{names[piece] ?? piece}</span>);
}
