import type { ReactNode } from "react";
import { LAPSED } from "../../src/authority/approval-text.ts";
import type { Schemas } from "../api/client.ts";
import { Plain, Quoted } from "../content/quoted.tsx";
import { Chips } from "../ui/names.tsx";
import { Relative } from "../ui/time.tsx";
import { Who } from "../ui/who.tsx";

type Approval = Schemas["Approval"];

/** Each gate, with the hub's own count of the votes. */
export function Tally({ approval: { tally, kind } }: { approval: Approval }): ReactNode {
  return tally.map(({ policy, group, quorum, approvals }) => (
    <div key={`${policy} ${group} ${quorum}`}>
      {quorum} of <b>{group}</b>
      {kind !== "action" && (
        <>
          , by the policy <Chips of={[policy]} />
        </>
      )}{" "}
      <span className="soft">(it has {approvals})</span>
    </div>
  ));
}

export function Votes({ approval: { votes, lateVotes } }: { approval: Approval }): ReactNode {
  const all = [
    ...votes.map((vote) => ({ ...vote, why: vote.lapsed && LAPSED[vote.lapsed] })),
    ...lateVotes.map((vote) => ({ ...vote, why: "came too late, and changed nothing" })),
  ];
  return all.map(({ by, decision, at, comment, why }) => (
    <div key={`${by} ${decision}`} className={why ? "vote soft" : "vote"}>
      <b>
        <Who id={by} />
      </b>{" "}
      voted to {decision} <Relative at={at} />.{why && <b> This vote {why}.</b>}
      {comment && (
        <Quoted>
          <Plain text={comment} />
        </Quoted>
      )}
    </div>
  ));
}
