import { useMutation } from "@tanstack/react-query";
import { Plug } from "lucide-react";
import type { ReactNode } from "react";
import { api, at, body } from "../api/client.ts";
import { refresh } from "../api/queries.ts";
import { Badge } from "../ui/badge.tsx";
import { Page } from "../ui/page.tsx";
import { Empty, Loaded, Refusal } from "../ui/states.tsx";
import { Relative } from "../ui/time.tsx";
import { type Account, Connect, useAccounts, Whereabouts } from "./connect.tsx";

const UPSTREAM = {
  revoked: "The provider has revoked the hub's tokens.",
  unsupported: "The hub has deleted its token but cannot revoke it, so revoke it in that service's settings.",
  failed: "The hub has deleted its token, but the provider could not be told. Revoke it in that service's settings.",
};

function Card({ account }: { account: Account }): ReactNode {
  const { resource, connectedAt } = account;
  const leaving = useMutation({
    mutationFn: () => body(api.DELETE("/api/v1/accounts/{id}", at(resource))),
    onSettled: () => refresh("accounts"),
  });
  return (
    <section className="card stack" aria-label={resource}>
      <div className="row apart">
        <h2>{resource}</h2>
        {connectedAt ? (
          <Badge state="connected">
            connected <Relative at={connectedAt} />
          </Badge>
        ) : (
          <Badge state="not connected" />
        )}
      </div>
      <Whereabouts account={account} />
      {leaving.data && !connectedAt && (
        <p className={leaving.data.upstream === "revoked" ? "notice good" : "notice warn"} role="status">
          {UPSTREAM[leaving.data.upstream]}
        </p>
      )}
      <Refusal error={leaving.error} />
      <Connect account={account}>
        {connectedAt && (
          <button type="button" className="button bad" disabled={leaving.isPending} onClick={() => leaving.mutate()}>
            Disconnect<span className="unseen"> {resource}</span>
          </button>
        )}
      </Connect>
    </section>
  );
}

export default function Accounts(): ReactNode {
  const lead =
    "The hub uses these accounts for work that you start, within the scope that you hand over. No agent sees your tokens.";
  return (
    <Page title="My accounts" lead={lead}>
      <Loaded query={useAccounts()} what="your accounts">
        {(accounts) =>
          accounts.length === 0 ? (
            <Empty icon={Plug} title="You have no accounts to connect">
              A resource appears here when an admin sets it to use each user's own account.
            </Empty>
          ) : (
            accounts.map((account) => <Card key={account.resource} account={account} />)
          )
        }
      </Loaded>
    </Page>
  );
}
