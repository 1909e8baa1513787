import { useQuery } from "@tanstack/react-query";
import { Plus, RefreshCw } from "lucide-react";
import { type ReactNode, useState } from "react";
import { api, body, type Schemas } from "../api/client.ts";
import { queries } from "../api/queries.ts";
import { ExactJson, Quoted } from "../content/quoted.tsx";
import { asText } from "../content/shapes.ts";
import { visible } from "../content/visible.ts";
import { Confirm } from "../registry/confirm.tsx";
import { change } from "../registry/writes.ts";
import { useMe } from "../shell/session.tsx";
import { Badge } from "../ui/badge.tsx";
import { Modal } from "../ui/modal.tsx";
import { Chips } from "../ui/names.tsx";
import { Facts } from "../ui/page.tsx";
import { Refusal } from "../ui/states.tsx";
import { OperationForm } from "./operation-form.tsx";
import { type Operation, operationsQuery } from "./reads.ts";
import { isInstructions, Review } from "./review.tsx";
import { whyUncallable } from "./template.ts";

const STATES: Partial<Record<Operation["state"], [badge: string, text: string, meaning?: string]>> = {
  pinned: ["approved", "pinned"],
  changed: [
    "waiting",
    "changed",
    "The server has changed this definition. The hub refuses calls to the tool until an admin accepts the change.",
  ],
  missing: ["unavailable", "missing", "The server does not offer this tool now."],
  unseen: ["unknown", "not seen yet", "The hub has not yet read this tool's definition from the server."],
};

interface RowProps {
  operation: Operation;
  fault?: string;
  children: ReactNode;
}

function Row({ operation, fault, children }: RowProps): ReactNode {
  const { name, state, route, scope, charge = {}, description, pinned, offered } = operation;
  const [badge, text, meaning] = STATES[state] ?? [];
  const instructions = isInstructions(operation);
  const title = instructions ? "The server's instructions" : visible(name);
  const definition = (state === "unlisted" ? offered : pinned)?.definition;
  const prices = Object.entries(charge).map(([unit, price]) => `${price} ${unit}`);
  return (
    <li className="stack" aria-label={title}>
      <div className="row apart">
        <div className="row">
          <h3>{instructions ? title : <code>{title}</code>}</h3>
          {badge && <Badge state={badge}>{text}</Badge>}
        </div>
        <div className="row">{children}</div>
      </div>
      {meaning && (
        <p className="soft">
          {instructions ? "Agents get the earlier instructions until an admin accepts the new ones." : meaning}
        </p>
      )}
      {fault && <p className="notice warn">{visible(fault)}</p>}
      <Facts
        of={{
          Route: route && <code>{visible(route)}</code>,
          Scope: scope && <Chips of={[scope].flat()} />,
          Charge: prices.length > 0 && <Chips of={prices} />,
          Description: description && visible(description),
        }}
      />
      {asText(definition?.description) && (
        <Quoted>
          <p className="gist">
            <span>{visible(asText(definition?.description))}</span>
          </p>
        </Quoted>
      )}
      {definition && <ExactJson noun="definition" value={definition} />}
    </li>
  );
}

interface Props {
  of: Schemas["Principal"] & { presence?: { connected: boolean } | null };
  items: Operation[];
  instructions: Operation | null;
}

/** A dialog keeps the operation as it was when it opened, so nothing changes under the person who is reading it. */
type Open = { dialog: "form"; operation?: Operation } | { dialog: "review" | "remove"; operation: Operation };

export function Operations({ of: resource, items, instructions }: Props): ReactNode {
  const { id, protocol, origin, disabled, presence } = resource;
  const { isAdmin } = useMe();
  const [open, setOpen] = useState<Open>();
  const close = (): void => setOpen(undefined);
  const mayEdit = isAdmin && origin === "api";
  const mayAsk = isAdmin && protocol === "mcp" && !disabled && presence?.connected !== false;
  const asking = useQuery({
    queryKey: ["asking", id, resource.url],
    enabled: mayAsk,
    retry: false,
    gcTime: 0,
    async queryFn() {
      await body(
        api.GET("/api/v1/resources/{id}/operations", { params: { path: { id }, query: { refresh: "true" } } }),
      );
      await queries.invalidateQueries({ queryKey: operationsQuery(id).queryKey });
      return null;
    },
  });
  const unlisted = items.filter(({ state }) => state === "unlisted");
  const listed = items.filter(({ state }) => state !== "unlisted");
  const told = instructions?.state === "changed" || instructions?.pinned?.definition.description ? [instructions] : [];
  const rows = [...listed, ...told].sort((a, b) => Number(b.state === "changed") - Number(a.state === "changed"));
  const button = (text: string, next: Open, tone = ""): ReactNode => (
    <button type="button" className={`button small ${tone}`} onClick={() => setOpen(next)}>
      {text}
    </button>
  );
  return (
    <>
      <section className="card stack">
        <div className="row apart">
          <h2>Operations</h2>
          {mayAsk && (
            <button type="button" className="button" disabled={asking.isFetching} onClick={() => asking.refetch()}>
              <RefreshCw className={asking.isFetching ? "spin" : undefined} />
              Ask the server again
            </button>
          )}
          {mayEdit && protocol === "http" && (
            <button type="button" className="button" onClick={() => setOpen({ dialog: "form" })}>
              <Plus />
              Add an operation
            </button>
          )}
        </div>
        {mayAsk && <Refusal error={asking.error} />}
        {listed.length === 0 && <p className="soft">No operation is listed, so agents can call nothing here.</p>}
        <ul className="operations" aria-label="Operations">
          {rows.map((operation) => (
            <Row
              key={operation.name}
              operation={operation}
              fault={whyUncallable(resource, operation, [operation.scope ?? []].flat())}
            >
              {isAdmin &&
                operation.state === "changed" &&
                button("Review the change", { dialog: "review", operation }, "primary")}
              {mayEdit && !isInstructions(operation) && (
                <>
                  {button("Edit", { dialog: "form", operation })}
                  {button("Remove", { dialog: "remove", operation }, "bad")}
                </>
              )}
            </Row>
          ))}
        </ul>
      </section>
      {unlisted.length > 0 && (
        <section className="card stack">
          <h2>Tools that are not listed</h2>
          <p className="soft">
            The server offers these too. Agents cannot see or call one until you list it
            {mayEdit ? "." : " under this resource's operations in the config file."}
          </p>
          <ul className="operations" aria-label="Tools that are not listed">
            {unlisted.map((operation) => (
              <Row key={operation.name} operation={operation}>
                {mayEdit && button("List this tool", { dialog: "form", operation })}
              </Row>
            ))}
          </ul>
        </section>
      )}
      {open?.dialog === "form" && <OperationForm resource={resource} operation={open.operation} onClose={close} />}
      {open?.dialog === "review" && <Review resource={id} operation={open.operation} onClose={close} />}
      {open?.dialog === "remove" && (
        <Modal title={`Remove ${open.operation.name}?`} onClose={close}>
          <Confirm
            id={id}
            effects={[
              `Agents will no longer see or call ${open.operation.name}, and the hub will forget its scope and its charges.`,
            ]}
            verb={`Remove ${open.operation.name}`}
            act={() => change("resource", id, { operations: { [open.operation.name]: null } }).then(close)}
            back="Cancel"
            onBack={close}
          />
        </Modal>
      )}
    </>
  );
}
