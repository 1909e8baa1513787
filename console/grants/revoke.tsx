import { useMutation } from "@tanstack/react-query";
import type { ReactNode } from "react";
import { refresh } from "../api/queries.ts";
import { Dependents } from "../chain/dependents.tsx";
import { Modal } from "../ui/modal.tsx";
import { Refusal } from "../ui/states.tsx";

/** Something that a person has given, and can take back. */
export interface Revocable {
  title: string;
  /** What it is, and what stops with it. */
  effect: ReactNode;
  delegation?: string | null;
  /** Said afterwards. */
  done: string;
  revoke(): Promise<unknown>;
}

interface Props {
  what: Revocable;
  onClose(): void;
  onDone(): void;
}

export function Revoke({ what: { title, effect, delegation, revoke }, onClose, onDone }: Props): ReactNode {
  const revoking = useMutation({
    mutationFn: revoke,
    onSuccess: onDone,
    onSettled: () => refresh("grants", "delegations", "api-keys"),
  });
  return (
    <Modal title={title} onClose={onClose}>
      {effect}
      {delegation && <Dependents of={delegation} />}
      <Refusal error={revoking.error} />
      <div className="row end">
        <button type="button" className="button" onClick={onClose}>
          Keep it
        </button>
        <button
          type="button"
          className="button primary bad"
          disabled={revoking.isPending}
          onClick={() => revoking.mutate()}
        >
          Revoke
        </button>
      </div>
    </Modal>
  );
}
