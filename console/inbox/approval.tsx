import { useQuery } from "@tanstack/react-query";
import { type ReactNode, useRef } from "react";
import { Link } from "react-router";
import { budgetText } from "../../src/authority/budget-text.ts";
import { api, at, body, type Schemas } from "../api/client.ts";
import { POLL_MS } from "../api/queries.ts";
import { amountsText } from "../content/shapes.ts";
import { useMe } from "../shell/session.tsx";
import { Badge, toneOf } from "../ui/badge.tsx";
import { Chain, Chips } from "../ui/names.tsx";
import { Facts } from "../ui/page.tsx";
import { Loaded } from "../ui/states.tsx";
import { Relative } from "../ui/time.tsx";
import { useName, Who } from "../ui/who.tsx";
import { ConnectOrDecline } from "./account.tsx";
import { ApprovalTitle, InRoom, type ItemProps, OriginalRequest, Outcome } from "./context.tsx";
import { Decide } from "./decide.tsx";
import { sortRequest } from "./request.ts";
import { Requested } from "./requested.tsx";
import { StopWork } from "./stop-work.tsx";
import { Tally, Votes } from "./votes.tsx";

type Found = Schemas["Approval"];

/** A step-up that the user granted stands as its gate does. */
const stateOf = ({ status, gate }: Found): Found["status"] => gate?.status ?? status;

/** A vote's reason, such as "denied by ann", already has the status in it. */
const settledText = (status: string, reason: string | null | undefined): string =>
  reason?.startsWith(`${status} by `) ? `This was ${reason}.` : `This is ${status}${reason ? `: ${reason}` : ""}.`;

function statusText(
  { status, reason, votes, chain, kind, gates, gate, uncollected, delegationEnded, user: id }: Found,
  me: string,
  user: string,
): string {
  const granter = id === me ? "You" : user;
  if (gate?.status === "pending")
    return `${granter} granted this, but it still waits for the approval of ${gate.groups.join(" and ")}.`;
  if (gate && gate.status !== "approved")
    return `${settledText(gate.status, gate.reason)} ${granter} had granted it, but it also needed the approval of ${gate.groups.join(" and ")}.`;
  if (uncollected && delegationEnded)
    return `${settledText(status, reason)} It never ran: the work ended before the program that asked came back.`;
  if (uncollected)
    return `${settledText(status, reason)} Nothing has run yet: the program that asked must come back for it.`;
  if (status !== "pending") return settledText(status, reason);
  const mine = votes.find(({ by }) => by === me);
  if (mine?.lapsed) return "Your vote no longer counts, so this waits for others to approve it.";
  if (mine) return "You have approved it. It waits for others to approve too.";
  if (kind === "scope" || kind === "budget") return `Only ${user} can grant this.`;
  if (kind === "account") return `Only ${user} can connect their account.`;
  if (gates.length === 0) return `Only ${user}, who started the work, can decide this.`;
  if (chain.includes(me)) return "You are in its chain, so someone else must decide it.";
  return "You are not among those who are asked to decide it.";
}

function TooLate({ approval, vote }: { approval: Found; vote: Found["lateVotes"][number] }): ReactNode {
  const { status, granted, delegation } = approval;
  const denies = vote.decision === "deny";
  return (
    <div className="notice warn stack" role="alert">
      <p>
        <b>Your {denies ? "denial" : "approval"} came too late.</b> The request{" "}
        {status === "pending" ? "could no longer be decided" : `was already ${status}`}, and your vote did not change
        that. {vote.comment ? "Your vote and your comment are" : "Your vote is"} on record.
        {!denies && status !== "approved" && " For the work to go ahead, it must be asked for again."}
      </p>
      {denies && status === "approved" && <StopWork delegation={granted ?? delegation} />}
    </div>
  );
}

function Shown({ approval, next }: { approval: Found; next?: string }): ReactNode {
  const me = useMe();
  const end = useRef<HTMLDivElement>(null);
  const { status, kind, scope, gates, gate, stepUp, rootIntent } = approval;
  const user = useName(approval.user);
  const chain = stepUp?.chain ?? approval.chain;
  const state = stateOf(approval);
  const late = approval.lateVotes.findLast(({ by }) => by === me.id);
  return (
    <article className="stack" aria-label="Approval">
      <div className="row apart titled">
        <h2>
          <ApprovalTitle of={approval} />
        </h2>
        <Badge state={state} />
      </div>
      {!approval.mayDecide && (
        <Outcome tone={toneOf(state)} next={next}>
          {statusText(approval, me.id, user)}{" "}
          {gate && <Link to={`/inbox/approvals/${gate.approval}`}>See that approval</Link>}
        </Outcome>
      )}
      {late && <TooLate approval={approval} vote={late} />}
      <div className="asked stack">
        <Facts
          of={{
            Chain: <Chain of={chain} />,
            "Could spend": approval.budget && <b>{amountsText(approval.budget)} more</b>,
            [kind === "scope" || stepUp ? "Would gain" : "Scope"]: <Chips of={scope} />,
            "Granted by": stepUp && <Who id={approval.user} />,
            Budget: approval.handoffBudget && budgetText(approval.handoffBudget),
            Price: approval.charge && budgetText(approval.charge),
          }}
        />
        <Requested approval={approval} />
        {kind === "budget" && status === "pending" && (
          <p className="notice warn">
            Approving raises the limits of this task, and of those above it, until it can spend that much more. Other
            tasks under those limits share what is added.
          </p>
        )}
        {kind === "access" && (
          <p className="notice warn">
            This approval covers any number of calls to {approval.target} within this scope, with any arguments, until
            the task ends. The hub does not see those calls.
          </p>
        )}
        <div ref={end} className="end" />
      </div>
      {!(chain.length === 2 && kind === "handoff" && sortRequest(approval).values.includes(rootIntent)) && (
        <OriginalRequest chain={chain} text={rootIntent} />
      )}
      <Facts
        of={{
          Needs:
            gates.length > 0 ? (
              <Tally approval={approval} />
            ) : (
              kind === "action" && (
                <>
                  The approval of <b>{user}</b>
                </>
              )
            ),
          Asked: <Relative at={approval.createdAt} />,
          Expires: status === "pending" && <Relative at={approval.deadline} />,
          Room: <InRoom {...approval} />,
        }}
      />
      <Votes approval={approval} />
      {kind === "account" ? (
        approval.mayDecide && <ConnectOrDecline approval={approval} />
      ) : (
        <Decide approval={approval} end={end} />
      )}
    </article>
  );
}

/** Everything that is needed to decide one approval. */
export function Approval({ id, next }: ItemProps): ReactNode {
  const query = useQuery({
    queryKey: ["approval", id],
    queryFn: () => body(api.GET("/api/v1/approvals/{id}", at(id))),
    // Its caller may yet collect it, or turn out to have gone.
    refetchInterval: ({ state: { data } }) =>
      data !== undefined && (stateOf(data) === "pending" || (data.uncollected && !data.delegationEnded)) && POLL_MS,
  });
  return (
    <Loaded query={query} what="the approval">
      {(approval) => <Shown approval={approval} next={next} />}
    </Loaded>
  );
}
