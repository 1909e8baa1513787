import { useMutation } from "@tanstack/react-query";
import { type ReactNode, useState } from "react";
import type { Schemas } from "../api/client.ts";
import { queries } from "../api/queries.ts";
import { asRecord } from "../content/shapes.ts";
import { Field, submitting } from "../ui/fields.tsx";
import { Modal } from "../ui/modal.tsx";
import { Refusal } from "../ui/states.tsx";
import { boundsIn, Confirm, endingQuery } from "./confirm.tsx";
import { authIn, CredentialFields, credentialName } from "./credentials.tsx";
import {
  BudgetRows,
  budgetsIn,
  changedFrom,
  DelegatesField,
  EXACT,
  linesIn,
  namesIn,
  type Patch,
  ScopeField,
  textIn,
} from "./form.tsx";
import { change, type Kind } from "./writes.ts";

/** The form that edits an agent or a resource. It sends only what the person changed. */

export type Managed = Schemas["Principal"] & { credentials?: string[]; requires?: Schemas["RequiredCredential"][][] };

function patchIn(fields: FormData, before: Managed): Patch {
  const { kind, url = null, scope, labels = [], ownScope = [], delegatesTo = [], budgets = [] } = before;
  const shown = { url, scope, labels: labels.map((label) => label.trim()), ownScope, delegatesTo, budgets };
  const now = {
    url: textIn(fields, "url") || null,
    scope: namesIn(fields, "scope", scope),
    labels: linesIn(fields, "labels"),
    ...(kind === "agent" && {
      ownScope: namesIn(fields, "ownScope", [...ownScope, ...scope]),
      delegatesTo: namesIn(fields, "delegatesTo"),
      budgets: budgetsIn(fields),
    }),
  };
  return changedFrom(shown, now);
}

function effectsOf(patch: Patch, { id, kind, scope, credentials = [] }: Managed): string[] {
  const auth = asRecord(patch.auth);
  const deleted = credentials.filter((key) => auth[key] === null);
  const sent = credentials.filter((key) => !deleted.includes(key) && key !== "perUser");
  const lost = Array.isArray(patch.scope) ? scope.filter((one) => !(patch.scope as string[]).includes(one)) : [];
  return [
    ...deleted.map((key) => `The hub will delete the stored ${credentialName(key)}.`),
    ...(patch.url ? sent.map((key) => `The hub will use the stored ${credentialName(key)} at ${patch.url}.`) : []),
    kind === "agent" &&
      "url" in patch &&
      `Tasks that ${id} is running now may be lost, since the hub will ask about them only at its new address.`,
    credentials.includes("perUser") &&
      ("url" in patch || deleted.includes("perUser")) &&
      `Every user's account at ${id} will be disconnected.`,
    kind === "resource" &&
      lost.length > 0 &&
      `Calls that need ${lost.join(" or ")} will be refused, unless the new scope covers them.`,
  ].filter((effect) => effect !== false);
}

export function Edit({ of, onClose }: { of: Managed; onClose(): void }): ReactNode {
  // The page behind is read again while this is open, and another admin's change must not count as this one's.
  const [before] = useState(of);
  const { id, connect, protocol, credentials } = before;
  const kind = before.kind as Kind;
  const [asked, setAsked] = useState<{ patch: Patch; bounds?: Patch; effects: string[] }>();
  const save = (patch: Patch): Promise<void> => change(kind, id, patch).then(onClose);
  const saving = useMutation({
    gcTime: 0,
    async mutationFn(fields: FormData) {
      const auth = authIn(fields, credentials);
      const patch = { ...patchIn(fields, before), ...(auth && { auth }) };
      if (Object.keys(patch).length === 0) return onClose();
      const [bounds, effects] = [kind === "agent" ? boundsIn(patch) : undefined, effectsOf(patch, before)];
      const ends = bounds && (await queries.fetchQuery(endingQuery(id, bounds))).items.length > 0;
      return ends || effects.length > 0 ? setAsked({ patch, bounds, effects }) : save(patch);
    },
  });
  return (
    <Modal title={`Edit ${id}`} onClose={onClose}>
      {asked && (
        <Confirm
          id={id}
          bounds={asked.bounds}
          effects={asked.effects}
          verb="Save anyway"
          act={() => save(asked.patch)}
          back="Back to the form"
          onBack={() => setAsked(undefined)}
        />
      )}
      <form
        className="stack long-form"
        hidden={Boolean(asked)}
        onSubmit={submitting((fields) => saving.mutate(fields))}
      >
        {!connect && (
          <Field label="URL">
            <input name="url" type="url" required={Boolean(protocol)} defaultValue={before.url} />
          </Field>
        )}
        <ScopeField value={before.scope} example={`${id}:*`} />
        {kind === "agent" && (
          <>
            <Field
              label="Scope for its own work"
              hint="It may use these scopes when it starts work by itself, with no user behind it."
            >
              <input name="ownScope" defaultValue={before.ownScope?.join(" ")} {...EXACT} />
            </Field>
            <DelegatesField value={before.delegatesTo} />
            <BudgetRows value={before.budgets} limits="what the agent and those below it spend" />
          </>
        )}
        <Field label="Labels" hint="Policies can test these words. Write one on each line.">
          <textarea name="labels" rows={2} defaultValue={before.labels?.join("\n")} {...EXACT} />
        </Field>
        {(kind === "agent" || (protocol && !connect)) && (
          <CredentialFields of={kind} stored={credentials} requires={before.requires} />
        )}
        <div className="row end">
          <Refusal error={saving.error} />
          <button type="submit" className="button primary" disabled={saving.isPending}>
            Save
          </button>
        </div>
      </form>
    </Modal>
  );
}
