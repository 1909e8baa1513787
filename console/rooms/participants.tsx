import { useMutation } from "@tanstack/react-query";
import type { ReactNode } from "react";
import { api, at, body } from "../api/client.ts";
import { queries } from "../api/queries.ts";
import { Field, submitting, typed } from "../ui/fields.tsx";
import { Modal } from "../ui/modal.tsx";
import { Chips } from "../ui/names.tsx";
import { Refusal } from "../ui/states.tsx";

interface Props {
  room: string;
  participants: string[];
  onClose(): void;
}

export function Participants({ room, participants, onClose }: Props): ReactNode {
  const adding = useMutation({
    mutationFn(fields: FormData) {
      const joining = { id: typed(fields, "who") ?? "", history: fields.has("history") };
      return body(api.POST("/api/v1/rooms/{id}/participants", { ...at(room), body: joining }));
    },
    onSuccess: (changed) => queries.setQueryData(["room", room], changed),
  });
  return (
    <Modal title="Participants" onClose={onClose}>
      <Chips of={participants} />
      <form
        className="stack"
        onSubmit={submitting((fields, form) => adding.mutate(fields, { onSuccess: () => form.reset() }))}
      >
        <Field label="Add a person or an agent" hint="By their id. They will read the room from now on.">
          <input name="who" required maxLength={128} autoComplete="off" autoCapitalize="none" spellCheck={false} />
        </Field>
        <label className="check">
          <input type="checkbox" name="history" />
          Also let them read what has happened so far
        </label>
        <Refusal error={adding.error} />
        <div className="row end">
          <button type="submit" className="button primary" disabled={adding.isPending}>
            Add
          </button>
        </div>
      </form>
    </Modal>
  );
}
