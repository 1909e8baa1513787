import { useMutation, useQuery } from "@tanstack/react-query";
import type { ReactNode } from "react";
import { POLL_MS, refresh } from "../api/queries.ts";
import { dependentsQuery } from "../api/reads.ts";
import { Modal } from "../ui/modal.tsx";
import { Chain, Chips, counted } from "../ui/names.tsx";
import { Loaded, Refusal } from "../ui/states.tsx";

const MAX_LISTED = 20;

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

function Dependents({ of }: { of: string }): ReactNode {
  const ending = useQuery({ ...dependentsQuery(of), refetchInterval: POLL_MS });
  return (
    <Loaded query={ending} what="what will stop">
      {({ items }) => (
        <>
          <h3>
            {items.length === 0 ? "Its work has already ended" : `${counted(items.length, "delegation")} will end`}
          </h3>
          <ul className="ending">
            {items.slice(0, MAX_LISTED).map(({ id, chain, scope }) => (
              <li key={id} className="row apart">
                <Chain of={chain} />
                <Chips of={scope} />
              </li>
            ))}
            {items.length > MAX_LISTED && <li className="soft">and {items.length - MAX_LISTED} more</li>}
          </ul>
        </>
      )}
    </Loaded>
  );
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
