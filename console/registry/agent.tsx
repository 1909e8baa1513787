import "./registry.css";
import { useMutation } from "@tanstack/react-query";
import { FileQuestion, Play, RefreshCw } from "lucide-react";
import { type ReactNode, useState } from "react";
import { Link, useParams } from "react-router";
import { api, apiUrl, at, body } from "../api/client.ts";
import { queries, refresh, seqCursor, useList } from "../api/queries.ts";
import { Quoted } from "../content/quoted.tsx";
import { visible } from "../content/visible.ts";
import { StartTask } from "../rooms/start-task.tsx";
import { useMe } from "../shell/session.tsx";
import { Badge } from "../ui/badge.tsx";
import { Copyable } from "../ui/copy.tsx";
import { Chain, Chips } from "../ui/names.tsx";
import { Facts, Page } from "../ui/page.tsx";
import { Empty, Loaded, More, Refusal } from "../ui/states.tsx";
import { Relative } from "../ui/time.tsx";
import { Card } from "./card.tsx";
import { Changes } from "./changes.tsx";
import { credentialName } from "./credentials.tsx";
import type { Managed } from "./edit.tsx";
import { Manage } from "./manage.tsx";
import { ConnectCommand } from "./secret.tsx";
import { type Agent, Health, Presence, Problems, Signature, Untried, useAgent } from "./status.tsx";
import { Theirs } from "./theirs.tsx";

/** A change to the card is unfolded for this long. */
const RECENT_MS = 24 * 3_600_000;

function Delegates({ ids = [] }: { ids?: string[] }): ReactNode {
  if (ids.includes("*")) return "any agent";
  if (ids.length === 0) return <span className="soft">nobody</span>;
  return (
    <span className="row">
      {[...new Set(ids)].map((id) => (
        <Link key={id} to={`/registry/${encodeURIComponent(id)}`}>
          {id}
        </Link>
      ))}
    </span>
  );
}

function AgentStatus({ agent }: { agent: Agent & Managed }): ReactNode {
  const { isAdmin } = useMe();
  const { health, presence, card, cardUrl, ownScope = [], labels = [], budgets = [] } = agent;
  return (
    <section className="card stack">
      <h2>At this hub</h2>
      <Facts
        of={{
          Partner: agent.peer && <Theirs peer={agent.peer} />,
          Health: (
            <span className="row">
              <Health of={agent} />
              {health.checkedAt && (
                <span className="soft small">
                  checked <Relative at={health.checkedAt} />
                </span>
              )}
            </span>
          ),
          Presence: presence && <Presence of={presence} />,
          Replicas: presence?.connected && <Chips of={presence.replicas.map(({ id }) => id)} />,
          Signature: card && <Signature is={agent.signature} explained />,
          Scope: <Chips of={agent.scope} />,
          "For its own work": ownScope.length > 0 && <Chips of={ownScope} />,
          "Delegates to": !agent.peer && <Delegates ids={agent.delegatesTo} />,
          Labels: labels.length > 0 && <Chips of={labels} />,
          Budgets: budgets.length > 0 && (
            <Chips of={budgets.map(({ limit, unit, per }) => `${limit} ${unit} per ${per}`)} />
          ),
          Credentials: agent.credentials?.map(credentialName).join(", "),
          "Key binding": agent.binding && { dpop: "DPoP", mtls: "Mutual TLS" }[agent.binding],
          Gateway: <Copyable what="the gateway's URL" text={agent.gateway} />,
          "Card from": (cardUrl ?? agent.url) && <code>{visible(cardUrl ?? agent.url ?? "")}</code>,
          Registered: agent.peer
            ? "by its hub's offer"
            : agent.origin === "config"
              ? "in the config file"
              : "in the console or through the API",
        }}
      />
      <Untried of={agent} />
      <Problems title="Problems" tone="bad" of={health.problems} />
      {isAdmin && presence?.connected === false && !agent.disabled && <ConnectCommand kind="agent" id={agent.id} />}
      <Problems title="Warnings about its card" tone="warn" of={agent.warnings} />
    </section>
  );
}

function RecentWork({ agent }: { agent: string }): ReactNode {
  const { isAdmin } = useMe();
  const work = useList(
    ["delegations", "to", agent],
    (cursor) =>
      body(api.GET("/api/v1/delegations", { params: { query: { agent, cursor: seqCursor(cursor), limit: 5 } } })),
    { live: true },
  );
  return (
    <section className="card stack">
      <div className="row apart">
        <h2>Recent work</h2>
        {isAdmin && <Link to={`/audit?${new URLSearchParams({ agent })}`}>All its entries</Link>}
      </div>
      <Loaded query={work} what="its work">
        {(items) =>
          items.length === 0 ? (
            <p className="soft">Nothing has been handed to it{isAdmin ? "" : " in your rooms"}.</p>
          ) : (
            <ul className="recent">
              {items.map(({ id, room, chain, intent, status, outcome, createdAt }) => (
                <li key={id}>
                  <div className="row">
                    <Link to={`/rooms/${room}?hop=${id}`}>
                      <Chain of={chain} />
                    </Link>
                    <span className="soft small">
                      <Relative at={createdAt} />
                    </span>
                    <Badge state={outcome ?? status} />
                  </div>
                  {intent && (
                    <Quoted>
                      <p className="gist">
                        <span>{visible(intent)}</span>
                      </p>
                    </Quoted>
                  )}
                </li>
              ))}
            </ul>
          )
        }
      </Loaded>
      <More list={work} />
    </section>
  );
}

export default function AgentPage(): ReactNode {
  const id = useParams().agent as string;
  const { isAdmin } = useMe();
  const [starting, setStarting] = useState(false);
  const queryKey = ["agent", id];
  const agent = useAgent(id);
  const refreshing = useMutation({
    mutationFn: () => body(api.POST("/api/v1/agents/{id}/refresh", { ...at(id), body: {} })),
    onSuccess(fresh) {
      queries.setQueryData(queryKey, fresh);
      refresh("agents");
    },
  });
  const actions = agent.data && (
    <>
      {isAdmin && (
        <button type="button" className="button" disabled={refreshing.isPending} onClick={() => refreshing.mutate()}>
          <RefreshCw className={refreshing.isPending ? "spin" : undefined} />
          Refresh the card
        </button>
      )}
      <button
        type="button"
        className="button primary"
        disabled={agent.data.disabled || !agent.data.card}
        onClick={() => setStarting(true)}
      >
        <Play />
        Start a task
      </button>
    </>
  );

  return (
    <Page title={id} lead={<Link to="/registry">← All agents</Link>} actions={actions}>
      <Refusal error={refreshing.error} />
      {refreshing.data && String(refreshing.data.health.problems) === String(agent.data?.health.problems) && (
        <p className={`notice ${refreshing.data.health.problems.length > 0 ? "warn" : "good"}`} role="status">
          {refreshing.data.health.problems.length > 0
            ? "The hub asked again, and found a problem."
            : "The card is up to date."}
        </p>
      )}
      <Loaded query={agent} what="the agent">
        {(found) => (
          <>
            {isAdmin && <Manage key={id} of={found} />}
            <div className="columns agent">
              <AgentStatus agent={found} />
              <section className="card stack">
                <div className="row apart">
                  <h2>Card</h2>
                  {found.card && (
                    <a href={apiUrl(`agents/${encodeURIComponent(id)}/card`)} download={`${id}-card.json`}>
                      Download it as it was received
                    </a>
                  )}
                </div>
                {found.card && found.previousCard && found.cardChangedAt && (
                  <details className="card-change" open={Date.now() - Date.parse(found.cardChangedAt) < RECENT_MS}>
                    <summary>
                      Its card changed <Relative at={found.cardChangedAt} />
                    </summary>
                    <Changes
                      before={{ ...found.previousCard, signatures: undefined }}
                      after={{ ...found.card, signatures: undefined }}
                    />
                  </details>
                )}
                {found.card ? (
                  <Card card={found.card} />
                ) : (
                  <Empty icon={FileQuestion} title="The hub has no card for this agent">
                    Until the hub has one, the agent cannot be called through the gateway.
                  </Empty>
                )}
              </section>
              <RecentWork agent={id} />
            </div>
          </>
        )}
      </Loaded>
      {starting && <StartTask agent={id} onClose={() => setStarting(false)} />}
    </Page>
  );
}
