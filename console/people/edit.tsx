import { useMutation } from "@tanstack/react-query";
import { type ReactNode, useState } from "react";
import { api, at } from "../api/client.ts";
import { visible } from "../content/visible.ts";
import { submitting } from "../ui/fields.tsx";
import { Modal } from "../ui/modal.tsx";
import { Facts } from "../ui/page.tsx";
import { Effects } from "./effects.tsx";
import { DetailFields, type Details, detailsIn, EmailField } from "./fields.tsx";
import { type Person, refreshPeople } from "./reads.ts";

const LABELS = { name: "Name", email: "Email", scope: "Scope", groups: "Groups", budgets: "Budgets" };
type Key = keyof typeof LABELS;

export function inWords(value: Details[Key] | undefined): string {
  const items = [value ?? []].flat();
  const words = items.map((item) => (typeof item === "string" ? item : `${item.limit} ${item.unit} per ${item.per}`));
  return visible(words.join(", "));
}

/** Only what was changed in the form is sent, so another admin's change to a different field stays. */
export function EditPerson({ person, onClose }: { person: Person; onClose(): void }): ReactNode {
  const [before] = useState(person);
  const [changes, setChanges] = useState<Partial<Details>>();
  const fromProvider = person.origin === "provider";
  const saving = useMutation({
    mutationFn() {
      const patch = Object.entries(changes ?? {}).map(([key, value]) => [key, value ?? null]);
      return api.PATCH("/api/v1/users/{id}", { ...at(person.id), body: Object.fromEntries(patch) });
    },
    onSuccess: onClose,
    onSettled: refreshPeople,
  });
  function review(fields: FormData): void {
    const after = detailsIn(fields);
    const keys = (fromProvider ? ["email"] : Object.keys(LABELS)) as Key[];
    const changed = keys.filter((key) => inWords(after[key]) !== inWords(before[key]));
    saving.reset();
    if (changed.length === 0) onClose();
    else setChanges(Object.fromEntries(changed.map((key) => [key, after[key]])));
  }
  const described = (Object.keys(changes ?? {}) as Key[]).map((key) => [
    LABELS[key],
    <>
      <bdi>{inWords(changes?.[key]) || "none"}</bdi>{" "}
      <span className="soft">
        (was <bdi>{inWords(before[key]) || "none"}</bdi>)
      </span>
    </>,
  ]);
  return (
    <Modal title={`Change ${person.id}`} onClose={onClose}>
      <div hidden={changes !== undefined}>
        <form className="stack long-form" onSubmit={submitting(review)}>
          {fromProvider ? (
            <EmailField
              person={before}
              hint="If their provider gives an address, it replaces this at their next sign-in."
            />
          ) : (
            <DetailFields person={before} />
          )}
          <div className="row end">
            <button type="submit" className="button primary">
              Review the change
            </button>
          </div>
        </form>
      </div>
      {changes && (
        <form className="stack" onSubmit={submitting(() => saving.mutate())}>
          <Facts of={Object.fromEntries(described)} />
          <Effects
            person={person}
            change={changes}
            action="Save"
            sending={saving}
            cancel={{ label: "Back", onClick: () => setChanges(undefined) }}
          />
        </form>
      )}
    </Modal>
  );
}
