import { useQuery } from "@tanstack/react-query";
import { Shield, ShieldAlert, ShieldCheck, ShieldQuestion } from "lucide-react";
import type { ReactNode } from "react";
import { api, body, type Schemas } from "../api/client.ts";
import { POLL_MS } from "../api/queries.ts";
import { Plain, Quoted } from "../content/quoted.tsx";
import { Badge, toneOf } from "../ui/badge.tsx";
import { counted } from "../ui/names.tsx";
import { Relative } from "../ui/time.tsx";

/** What the hub has found out about an agent and its card. */

export type Agent = Schemas["Agent"];

export const useAgent = (id: string) =>
  useQuery({
    queryKey: ["agent", id],
    queryFn: () => body(api.GET("/api/v1/agents/{id}", { params: { path: { id }, query: { watch: "true" } } })),
    refetchInterval: POLL_MS,
  });

const SIGNATURES = {
  valid: { icon: ShieldCheck, name: "Signed", meaning: "A trusted key signed the card." },
  invalid: { icon: ShieldAlert, name: "Bad signature", meaning: "The card does not match its signature." },
  unverified: { icon: ShieldQuestion, name: "Unknown signer", meaning: "The card is signed, but by no trusted key." },
  none: { icon: Shield, name: "Unsigned", meaning: "Nothing shows who wrote the card." },
};

export function Signature({ is, explained }: { is: Agent["signature"]; explained?: boolean }): ReactNode {
  const { icon: Icon, name, meaning } = SIGNATURES[is];
  return (
    <>
      <span className={`signature ${toneOf(is)}`} title={meaning}>
        <Icon />
        {name}
      </span>
      {explained && <p className="soft small">{meaning}</p>}
    </>
  );
}

export function Health({ of: { disabled, health } }: { of: Agent }): ReactNode {
  if (disabled) return <Badge state="disabled" />;
  return health.down ? <Badge state="unavailable">down</Badge> : <Badge state={health.status} />;
}

export function Untried({ of: { health } }: { of: Agent }): ReactNode {
  return (
    health.untried && (
      <p className="notice">
        Its credential has not been tried yet. Its first task will show whether the agent takes it.
      </p>
    )
  );
}

/** Of an agent that dials the hub. */
export function Presence({
  of: { connected, replicas, since, lastSeen },
}: {
  of: NonNullable<Agent["presence"]>;
}): ReactNode {
  const at = since ?? lastSeen;
  return (
    <span className="row">
      <Badge state={connected ? "connected" : "away"} />
      <span className="soft small">
        {connected ? `${counted(replicas.length, "replica")}, since ` : at ? "last seen " : "never connected"}
        {at && <Relative at={at} />}
      </span>
    </span>
  );
}

/** The hub finds these, but they repeat what the agent sent. */
export function Problems({ title, tone, of }: { title: string; tone: "warn" | "bad"; of: string[] }): ReactNode {
  return (
    of.length > 0 && (
      <div className={`problems ${tone}`}>
        <Quoted caption={title}>
          {[...new Set(of)].map((problem) => (
            <Plain key={problem} text={problem} />
          ))}
        </Quoted>
      </div>
    )
  );
}
