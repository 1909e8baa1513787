import type { ReactNode } from "react";
import { Link } from "react-router";
import { approvalTitle } from "../../src/authority/approval-title.ts";
import type { Schemas } from "../api/client.ts";
import { broughtBy, firstWording } from "../chain/federation.ts";
import { Plain, Quoted } from "../content/quoted.tsx";
import { useName } from "../ui/who.tsx";

/** What an approval and a question both show. */

export interface ItemProps {
  id: string;
  /** The path of the next item that waits, to offer once this one is settled. */
  next?: string;
}

export function ApprovalTitle({ of }: { of: Schemas["Approval"] }): ReactNode {
  return approvalTitle({ ...of, requester: useName(of.requester), target: useName(of.target) });
}

export function OriginalRequest({ chain, text }: { chain: string[]; text: string }): ReactNode {
  const user = useName(chain[0] as string);
  if (text === "") return <p className="soft">{broughtBy(chain) ?? user} gave no words with the request.</p>;
  return (
    <Quoted caption={firstWording(chain, "The original request", user)}>
      <Plain text={text} />
    </Quoted>
  );
}

export function InRoom({ room, delegation }: { room: string; delegation: string }): ReactNode {
  return <Link to={`/rooms/${room}?hop=${delegation}`}>See this work in its room</Link>;
}

export function Outcome({ tone, next, children }: { tone: string; next?: string; children: ReactNode }): ReactNode {
  return (
    <div className={`notice row apart ${tone}`} role="status">
      <span>{children}</span>
      {next && (
        <Link className="button" to={next}>
          Next in the inbox
        </Link>
      )}
    </div>
  );
}
