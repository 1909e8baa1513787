import { useMutation } from "@tanstack/react-query";
import { type ReactNode, useState } from "react";
import type { Schemas } from "../api/client.ts";
import { Json, Quoted } from "../content/quoted.tsx";
import { visible } from "../content/visible.ts";
import { changedFrom, EXACT, namesIn, type Patch, Rows, rowsIn, textIn } from "../registry/form.tsx";
import { change } from "../registry/writes.ts";
import { Field, submitting } from "../ui/fields.tsx";
import { Modal } from "../ui/modal.tsx";
import { Refusal } from "../ui/states.tsx";
import type { Operation } from "./reads.ts";
import { accept } from "./review.tsx";
import { argumentsOf, whyUncallable } from "./template.ts";

function chargeIn(fields: FormData, before: Record<string, string>): Patch {
  const rows = rowsIn(fields, "charge", ["unit", "price"]);
  const now = Object.fromEntries(rows.map(({ unit, price }) => [unit, price]));
  if (Object.keys(now).length < rows.length) throw new Error("Two charges have the same unit. Keep one of them");
  return changedFrom(before, { ...Object.fromEntries(Object.keys(before).map((unit) => [unit, null])), ...now });
}

function patchIn(fields: FormData, before: Partial<Operation>): Patch {
  const { scope = [], route = null, description, charge = {} } = before;
  const [known, prices] = [[scope].flat(), chargeIn(fields, charge)];
  const templates = namesIn(fields, "scope", known);
  const short = (all: string[]): string | string[] | null => (all.length > 1 ? all : (all[0] ?? null));
  const words = (text = ""): string | null => text.trim().replace(/\r\n?/g, "\n") || null;
  const changed = changedFrom(
    { scope: short(known), route, description: words(description) },
    {
      scope: short(templates),
      route: textIn(fields, "route") || null,
      description: words(textIn(fields, "description")),
    },
  );
  return Object.keys(prices).length > 0 ? { ...changed, charge: prices } : changed;
}

interface Props {
  resource: Schemas["Principal"];
  /** One to edit, or an unlisted tool to list. Without it, a route is added. */
  operation?: Operation;
  onClose(): void;
}

export function OperationForm({ resource, operation, onClose }: Props): ReactNode {
  const { id, protocol } = resource;
  const [taken] = useState(resource.operations ?? {});
  const listing = operation?.state === "unlisted";
  const saving = useMutation({
    async mutationFn(fields: FormData) {
      const name = operation?.name ?? textIn(fields, "name");
      if (!operation && Object.hasOwn(taken, name))
        throw new Error(`${id} already has an operation named ${name}. Choose another name, or edit that one`);
      const patch = patchIn(fields, operation ?? {});
      const fault = patch.scope && whyUncallable(resource, operation, [patch.scope as string | string[]].flat());
      if (typeof fault === "string") throw new Error(fault);
      if (listing) await accept(id, operation);
      if (!operation || listing || Object.keys(patch).length > 0)
        await change("resource", id, { operations: { [name]: patch } });
      onClose();
    },
  });
  const example = visible(argumentsOf(operation)?.[0] ?? "id");
  const title = operation ? `${listing ? "List" : "Edit"} ${visible(operation.name)}` : "Add an operation";
  return (
    <Modal title={title} onClose={onClose}>
      <form className="stack long-form" onSubmit={submitting((fields) => saving.mutate(fields))}>
        {listing && (
          <Quoted caption="Listing the tool accepts this definition">
            <Json value={operation.offered?.definition} />
          </Quoted>
        )}
        {!operation && (
          <Field label="Name" hint="Policies and the journal call the operation by this name.">
            <input name="name" required maxLength={128} placeholder="get-order" {...EXACT} />
          </Field>
        )}
        {protocol === "http" && (
          <Field label="Route" hint="Give a method and a path below the API's URL. A name in braces is an argument.">
            <input name="route" required defaultValue={operation?.route} placeholder="GET /orders/{id}" {...EXACT} />
          </Field>
        )}
        <Field
          label="Scope template"
          hint={`A call needs every scope that you list. An argument in braces, as in ${id}:read:{${example}}, stands for its value in the call. The resource's scope is ${resource.scope.join(" ") || "empty"}.`}
        >
          <input
            name="scope"
            defaultValue={[operation?.scope ?? []].flat().join(" ")}
            placeholder={visible(`${id}:${operation?.name ?? "its-name"}`)}
            {...EXACT}
          />
        </Field>
        <Rows
          name="charge"
          legend="Charges"
          noun="charge"
          hint="Each call draws this on the caller's budgets. A price is a number, or an argument in braces, such as {amount}."
          columns={{ unit: ["Unit", "usd"], price: ["Price", "0.01"] }}
          value={Object.entries(operation?.charge ?? {}).map(([unit, price]) => ({ unit, price }))}
        />
        <Field label="Description for approvers (optional)">
          <textarea name="description" rows={2} maxLength={4096} defaultValue={operation?.description} />
        </Field>
        <div className="row end">
          <Refusal error={saving.error} />
          <button type="submit" className="button primary" disabled={saving.isPending}>
            {listing ? "List the tool" : "Save"}
          </button>
        </div>
      </form>
    </Modal>
  );
}
