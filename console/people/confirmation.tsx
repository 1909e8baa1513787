import { useMutation, useQuery } from "@tanstack/react-query";
import type { ReactNode } from "react";
import { api, at, body, type Schemas } from "../api/client.ts";
import { POLL_MS } from "../api/queries.ts";
import { visible } from "../content/visible.ts";
import { Badge } from "../ui/badge.tsx";
import { Facts } from "../ui/page.tsx";
import { Loaded, Refusal } from "../ui/states.tsx";
import { Relative } from "../ui/time.tsx";
import { refreshPeople } from "./reads.ts";

const STATUS = {
  confirmed: ["valid", "The provider vouches for this person."],
  unconfirmed: ["unverified", "The provider has not vouched for this person lately."],
  refused: ["refused", "The provider no longer vouches for this person. They have no access until they sign in again."],
  lapsed: [
    "refused",
    "The provider did not vouch for this person in time. They have no access until they sign in again.",
  ],
} as const;

function outcomeOf({ notAsked, problem, status }: Schemas["UserCheck"]): string {
  if (notAsked) return `The provider was not asked: ${notAsked}.`;
  return problem ? `The check gave no answer: ${problem}.` : `The check is done, and they are ${status}.`;
}

/** When a user's identity provider last vouched for them. */
export function Confirmation({ id }: { id: string }): ReactNode {
  const confirmation = useQuery({
    queryKey: ["people", "confirmation", id],
    queryFn: () => body(api.GET("/api/v1/users/{id}/confirmation", at(id))),
    refetchInterval: ({ state }) => state.data !== undefined && POLL_MS,
  });
  const checking = useMutation({
    mutationFn: () => body(api.POST("/api/v1/users/{id}/check", at(id))),
    onSettled: refreshPeople,
  });
  return (
    <section className="card stack" aria-label="Identity provider">
      <h2>Identity provider</h2>
      <Loaded query={confirmation} what="the provider's confirmation">
        {({ provider, status, confirmedAt, nextCheckAt, deadline, problem }) => (
          <>
            <p>
              <Badge state={STATUS[status][0]}>{status}</Badge> {STATUS[status][1]}
            </p>
            <Facts
              of={{
                Provider: provider,
                "Last confirmed": <Relative at={confirmedAt} />,
                "Next check": nextCheckAt ? <Relative at={nextCheckAt} /> : "None is planned.",
                "Access ends": deadline && (
                  <>
                    <Relative at={deadline} />, unless they are confirmed before
                  </>
                ),
                "Last problem": problem && visible(problem),
              }}
            />
            {checking.data && (
              <p className="notice" role="status">
                {visible(outcomeOf(checking.data))}
              </p>
            )}
            <Refusal error={checking.error} />
            <div className="row">
              <button type="button" className="button" disabled={checking.isPending} onClick={() => checking.mutate()}>
                Check now
              </button>
              <span className="soft small">If the provider no longer vouches for them, their work ends.</span>
            </div>
          </>
        )}
      </Loaded>
    </section>
  );
}
