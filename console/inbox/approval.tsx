import { useMutation, useQuery } from "@tanstack/react-query";
import type { ReactNode } from "react";
import { approvalTitle } from "../../src/authority/approval-title.ts";
import { budgetText } from "../../src/authority/budget-text.ts";
import { api, at, body, type Schemas } from "../api/client.ts";
import { POLL_MS, queries, refresh } from "../api/queries.ts";
import { ExactJson, Plain, Quoted } from "../content/quoted.tsx";
import { amountsText, asList, asRecord, isRecord, type Loose } from "../content/shapes.ts";
import { Value } from "../content/value.tsx";
import { useMe } from "../shell/session.tsx";
import { Badge, toneOf } from "../ui/badge.tsx";
import { Field, submitting, typed } from "../ui/fields.tsx";
import { Chain, Chips } from "../ui/names.tsx";
import { Facts } from "../ui/page.tsx";
import { Loaded, Refusal } from "../ui/states.tsx";
import { Relative } from "../ui/time.tsx";
import { ConnectOrDecline } from "./account.tsx";
import { RequestedCall } from "./call.tsx";
import { InRoom, type ItemProps, OriginalRequest, Outcome } from "./context.tsx";

/** A message's parts come first. No field is left out: an agent may declare any content, and give any key a meaning. */
function partsAndRest(content: unknown): [unknown[], Loose] {
  const { message, ...request } = asRecord(content);
  if (!isRecord(message) || asList(message.parts).length === 0) return [content == null ? [] : [content], {}];
  const { parts, ...rest } = message;
  const shown = asList(parts).map((part) => {
    const { text, data } = asRecord(part);
    return Object.keys(asRecord(part)).length === 1 ? (text ?? data ?? part) : part;
  });
  return [
    shown,
    { ...(Object.keys(rest).length > 0 && { message: rest }), ...(Object.keys(request).length > 0 && { request }) },
  ];
}

/** What is to be approved. It is never read as Markdown, which can hide text, and never cut short. */
function Requested({ by, request }: { by: string; request: Loose | null }): ReactNode {
  if (request === null) return <p className="notice warn">What was asked for has been erased from the record.</p>;
  const { content, ...given } = request;
  const [parts, rest] = partsAndRest(content);
  const fields = Object.entries(given).filter(([, value]) => value !== null && value !== "" && !parts.includes(value));
  if (parts.length + fields.length === 0) return null;
  return (
    <div className="requested stack">
      <Quoted caption={`What ${by} asks for, in its own words`}>
        {fields.length > 0 && <Value of={Object.fromEntries(fields)} />}
        {[...parts.entries()].map(([place, part]) => (
          <Value key={place} of={part} />
        ))}
        {Object.keys(rest).length > 0 && <Value of={rest} />}
      </Quoted>
      {"content" in request && parts.length === 0 && (
        <p className="notice warn">{by} has not declared what it will send, so this approval does not bind that.</p>
      )}
      <ExactJson noun="request" value={request} />
    </div>
  );
}

type Found = Schemas["Approval"];

function Decide({ approval: { id } }: { approval: Found }): ReactNode {
  const deciding = useMutation({
    mutationFn(fields: FormData) {
      const decision = fields.get("decision") === "approve" ? "approve" : "deny";
      const vote = { decision, comment: typed(fields, "comment") } as const;
      return body(api.POST("/api/v1/approvals/{id}/decision", { ...at(id), body: vote }));
    },
    onSuccess: (decided) => queries.setQueryData(["approval", id], decided),
    onSettled: () => refresh("waiting", "approval"),
  });
  return (
    <form className="stack" onSubmit={submitting((fields) => deciding.mutate(fields))}>
      {/* Not an input, in which Enter would decide. */}
      <Field label="Comment (optional)">
        <textarea name="comment" rows={1} maxLength={4096} />
      </Field>
      <Refusal error={deciding.error} />
      <div className="row end verdict">
        <button type="submit" name="decision" value="deny" className="button bad" disabled={deciding.isPending}>
          Deny
        </button>
        <button type="submit" name="decision" value="approve" className="button primary" disabled={deciding.isPending}>
          Approve
        </button>
      </div>
    </form>
  );
}

function statusText({ status, reason, votes, chain, kind, user, gates }: Found, me: string): string {
  if (status !== "pending") return `This is ${status}${reason ? `: ${reason}` : ""}.`;
  if (votes.some(({ by }) => by === me)) return "You have approved it. It waits for others to approve too.";
  if (kind === "scope" || kind === "budget") return `Only ${user} can grant this.`;
  if (kind === "account") return `Only ${user} can connect their account.`;
  if (gates.length === 0) return `Only ${user}, who started the work, can decide this.`;
  if (chain.includes(me)) return "You are in its chain, so someone else must decide it.";
  return "You are not among those who are asked to decide it.";
}

function Shown({ approval, next }: { approval: Found; next?: string }): ReactNode {
  const me = useMe();
  const { status, kind, chain, scope, gates, votes } = approval;
  const approvers = gates.map(({ policy, group, quorum }) => (
    <div key={policy}>
      {quorum} of <b>{group}</b>
      {kind !== "action" && (
        <>
          , by the policy <Chips of={[policy]} />
        </>
      )}
    </div>
  ));
  return (
    <article className="stack" aria-label="Approval">
      <div className="row apart">
        <h2>{approvalTitle(approval)}</h2>
        <Badge state={status} />
      </div>
      <Facts
        of={{
          Chain: <Chain of={chain} />,
          "Could spend": approval.budget && <b>{amountsText(approval.budget)} more</b>,
          [kind === "scope" ? "Would gain" : "Scope"]: <Chips of={scope} />,
          Budget: approval.handoffBudget && budgetText(approval.handoffBudget),
          Price: approval.charge && budgetText(approval.charge),
          Needs:
            approvers.length > 0
              ? approvers
              : kind === "action" && (
                  <>
                    The approval of <b>{approval.user}</b>
                  </>
                ),
          Asked: <Relative at={approval.createdAt} />,
          Expires: status === "pending" && <Relative at={approval.deadline} />,
          Room: <InRoom {...approval} />,
        }}
      />
      <OriginalRequest chain={chain} text={approval.rootIntent} />
      {kind === "call" && approval.request ? (
        <RequestedCall by={approval.requester} request={approval.request} />
      ) : (
        <Requested by={approval.requester} request={approval.request} />
      )}
      {kind === "budget" && status === "pending" && (
        <p className="notice warn">
          Approving raises the limits of this task, and of those above it, until it can spend that much more. Other
          tasks under those limits share what is added.
        </p>
      )}
      {kind === "access" && (
        <p className="notice warn">
          This approval covers any number of calls to {approval.target} within this scope, with any arguments, until the
          task ends. The hub does not see those calls.
        </p>
      )}
      {votes.map(({ by, decision, at, comment }) => (
        <div key={by}>
          <b>{by}</b> {decision === "approve" ? "approved" : "denied"} it <Relative at={at} />
          {comment && (
            <Quoted>
              <Plain text={comment} />
            </Quoted>
          )}
        </div>
      ))}
      {approval.mayDecide && kind === "account" ? (
        <ConnectOrDecline approval={approval} />
      ) : approval.mayDecide ? (
        <Decide approval={approval} />
      ) : (
        <Outcome tone={toneOf(status)} next={next}>
          {statusText(approval, me.id)}
        </Outcome>
      )}
    </article>
  );
}

/** Everything that is needed to decide one approval. */
export function Approval({ id, next }: ItemProps): ReactNode {
  const query = useQuery({
    queryKey: ["approval", id],
    queryFn: () => body(api.GET("/api/v1/approvals/{id}", at(id))),
    // An approved handoff is still withdrawn if its caller turns out to have gone.
    refetchInterval: ({ state: { data } }) =>
      (data?.status === "pending" || (data?.status === "approved" && data.kind === "handoff")) && POLL_MS,
  });
  return (
    <Loaded query={query} what="the approval">
      {(approval) => <Shown approval={approval} next={next} />}
    </Loaded>
  );
}
