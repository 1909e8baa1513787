import "../registry/registry.css";
import { useQuery } from "@tanstack/react-query";
import { Plus, Wrench } from "lucide-react";
import { type ReactNode, useState } from "react";
import { Link } from "react-router";
import { api, body } from "../api/client.ts";
import { POLL_MS, useList } from "../api/queries.ts";
import { type Issued, SecretShown } from "../registry/secret.tsx";
import { Presence } from "../registry/status.tsx";
import { pagePath } from "../registry/writes.ts";
import { useMe } from "../shell/session.tsx";
import { Badge } from "../ui/badge.tsx";
import { Chips, counted } from "../ui/names.tsx";
import { Facts, Page } from "../ui/page.tsx";
import { Empty, Loaded, More } from "../ui/states.tsx";
import { Add } from "./add.tsx";
import { operationsQuery, typeOf } from "./reads.ts";

/** Each tile asks for itself, so it asks less often than the list does. */
function ToReview({ id }: { id: string }): ReactNode {
  const { data } = useQuery({ ...operationsQuery(id), refetchInterval: 5 * POLL_MS });
  const { length } = [...(data?.items ?? []), data?.instructions].filter((one) => one?.state === "changed");
  return length > 0 && <Badge state="waiting">{counted(length, "change")} to review</Badge>;
}

export default function Resources(): ReactNode {
  const { isAdmin } = useMe();
  const [adding, setAdding] = useState(false);
  const [added, setAdded] = useState<Issued>();
  const resources = useList(
    ["resources"],
    (cursor) => body(api.GET("/api/v1/resources", { params: { query: { cursor, limit: 24 } } })),
    { live: true },
  );
  return (
    <Page
      title="Tools"
      lead="Agents use these MCP servers, HTTP APIs and guarded resources, within the scope that they were given."
      actions={
        isAdmin && (
          <button type="button" className="button primary" onClick={() => setAdding(true)}>
            <Plus />
            Add a resource
          </button>
        )
      }
    >
      <Loaded query={resources} what="the resources">
        {(items) =>
          items.length === 0 ? (
            <Empty icon={Wrench} title="No resources yet">
              {isAdmin ? "Add one here, or list it in the hub's config file." : "An admin can add one."}
            </Empty>
          ) : (
            <ul className="agents" aria-label="Resources">
              {items.map((resource) => (
                <li key={resource.id} className="card stack">
                  <div className="row apart">
                    <h2>
                      <Link to={pagePath("resource", resource.id)}>{resource.id}</Link>
                    </h2>
                    {resource.disabled ? (
                      <Badge state="disabled" />
                    ) : (
                      resource.protocol === "mcp" && <ToReview id={resource.id} />
                    )}
                  </div>
                  <Facts
                    of={{
                      Type: typeOf(resource),
                      Presence: resource.presence && <Presence of={resource.presence} />,
                      Scope: <Chips of={resource.scope} />,
                      Operations: resource.protocol && Object.keys(resource.operations ?? {}).length.toLocaleString(),
                    }}
                  />
                  <span />
                </li>
              ))}
            </ul>
          )
        }
      </Loaded>
      <More list={resources} />
      {adding && (
        <Add
          onIssued={(issued) => {
            setAdding(false);
            setAdded(issued);
          }}
          onClose={() => setAdding(false)}
        />
      )}
      {added && (
        <SecretShown title={`${added.id} is added`} issued={added} onClose={() => setAdded(undefined)}>
          <div className="row end">
            <Link className="button primary" to={pagePath("resource", added.id)}>
              Done
            </Link>
          </div>
        </SecretShown>
      )}
    </Page>
  );
}
