import { useMutation, useQuery } from "@tanstack/react-query";
import type { ReactNode } from "react";
import { api, at } from "../api/client.ts";
import { dependentsQuery } from "../api/reads.ts";
import { Field, submitting, typed } from "../ui/fields.tsx";
import { Modal } from "../ui/modal.tsx";
import { Refusal } from "../ui/states.tsx";
import { Dependents } from "./dependents.tsx";
import type { Hop } from "./tree.ts";

export type Verb = "close" | "revoke";

const WORDS = {
  close: { title: "Cancel this task?", button: "Cancel task", record: "The record will say that you closed it." },
  revoke: { title: "Revoke this authority?", button: "Revoke", record: "The record will say that you revoked it." },
};

/** Shows what ending a hop would stop, and then ends it. */
export function Stop({ hop: { id }, verb, onClose }: { hop: Hop; verb: Verb; onClose(): void }): ReactNode {
  const { title, button, record } = WORDS[verb];
  const dependents = useQuery(dependentsQuery(id));
  const stopping = useMutation({
    mutationFn: (fields: FormData) =>
      api.POST(`/api/v1/delegations/{id}/${verb}`, { ...at(id), body: { reason: typed(fields, "reason") } }),
    onSuccess: onClose,
  });
  return (
    <Modal title={title} onClose={onClose}>
      <p>
        Its tokens stop working, as do those of every hop below it, and their agents are told to cancel. What they have
        already done is not undone. {record}
      </p>
      <Dependents of={id} />
      <form className="stack" onSubmit={submitting((fields) => stopping.mutate(fields))}>
        <Field label="Reason (optional)">
          <input name="reason" maxLength={1024} autoComplete="off" />
        </Field>
        <Refusal error={stopping.error} />
        <div className="row end">
          <button type="button" className="button" onClick={onClose}>
            Leave it running
          </button>
          <button type="submit" className="button primary bad" disabled={stopping.isPending || dependents.isPending}>
            {button}
          </button>
        </div>
      </form>
    </Modal>
  );
}
