import "../registry/registry.css";
import { useQuery } from "@tanstack/react-query";
import type { ReactNode } from "react";
import { Link, useParams } from "react-router";
import { api, at, BASE_PATH, body } from "../api/client.ts";
import { POLL_MS } from "../api/queries.ts";
import { visible } from "../content/visible.ts";
import { credentialName } from "../registry/credentials.tsx";
import { Manage } from "../registry/manage.tsx";
import { ConnectCommand } from "../registry/secret.tsx";
import { Presence } from "../registry/status.tsx";
import { useMe } from "../shell/session.tsx";
import { Badge } from "../ui/badge.tsx";
import { Copyable } from "../ui/copy.tsx";
import { Chips } from "../ui/names.tsx";
import { Facts, Page } from "../ui/page.tsx";
import { Loaded } from "../ui/states.tsx";
import { Operations } from "./operations.tsx";
import { operationsQuery, typeOf } from "./reads.ts";

export default function ResourcePage(): ReactNode {
  const id = useParams().resource as string;
  const { isAdmin } = useMe();
  const resource = useQuery({
    queryKey: ["resource", id],
    queryFn: () => body(api.GET("/api/v1/resources/{id}", at(id))),
    refetchInterval: POLL_MS,
  });
  const operations = useQuery({ ...operationsQuery(id), refetchInterval: POLL_MS });
  const credentials = operations.data?.credentials;
  return (
    <Page title={id} lead={<Link to="/tools">← All tools</Link>}>
      <Loaded query={resource} what="the resource">
        {(found) => {
          const { protocol, presence, url, labels = [], disabled } = found;
          const address = `${location.origin}${BASE_PATH}/resources/${id}/${protocol === "mcp" ? "mcp" : ""}`;
          return (
            <>
              {isAdmin && credentials && <Manage of={{ ...found, credentials }} />}
              <section className="card stack">
                <div className="row apart">
                  <h2>{typeOf(found)}</h2>
                  {disabled && <Badge state="disabled" />}
                </div>
                <Facts
                  of={{
                    Presence: presence && <Presence of={presence} />,
                    URL: url && <code>{visible(url)}</code>,
                    "Agents call": protocol && <Copyable what="the address at the hub" text={address} />,
                    Scope: <Chips of={found.scope} />,
                    Labels: labels.length > 0 && <Chips of={labels} />,
                    Credentials: credentials?.map(credentialName).join(", "),
                    Added: found.origin === "config" ? "in the config file" : "in the console or through the API",
                  }}
                />
                {isAdmin && presence?.connected === false && !disabled && <ConnectCommand kind="resource" id={id} />}
                {!protocol && (
                  <p className="soft">It checks the hub's tokens itself, so the hub lists no operations for it.</p>
                )}
              </section>
              {(protocol || operations.error) && (
                <Loaded query={operations} what="its operations">
                  {({ items, instructions }) => (
                    <Operations key={id} of={found} items={items} instructions={instructions} />
                  )}
                </Loaded>
              )}
            </>
          );
        }}
      </Loaded>
    </Page>
  );
}
