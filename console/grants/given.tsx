import { useMutation } from "@tanstack/react-query";
import { type ReactNode, useEffect, useRef, useState } from "react";
import { type List, refresh } from "../api/queries.ts";
import { Dependents } from "../chain/dependents.tsx";
import { Modal } from "../ui/modal.tsx";
import { Loaded, More, Refusal } from "../ui/states.tsx";
import { Relative } from "../ui/time.tsx";

/** Something that a person has given, and can take back. */
interface Revocable {
  title: string;
  /** What it is, and what stops with it. */
  effect: ReactNode;
  delegation?: string | null;
  /** Gives what has happened, by the hub's answer. */
  revoke(): Promise<string>;
}

interface Props {
  what: Revocable;
  onClose(): void;
  onDone(outcome: string): void;
}

function Revoke({ what: { title, effect, delegation, revoke }, onClose, onDone }: Props): ReactNode {
  const revoking = useMutation({
    mutationFn: revoke,
    onSuccess: (outcome) => onDone(outcome),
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

export interface Row extends Revocable {
  id: string;
  /** For a screen reader, to tell one button from the next. */
  name: string;
  holder: ReactNode;
  allows: ReactNode;
  createdAt: string;
  expiresAt: string | null;
}

interface GivenProps<Item> {
  title: string;
  /** The heading of the first column. */
  holder: string;
  none: string;
  list: List<Item>;
  rowsOf(items: Item[]): Row[];
}

export function Given<Item>({ title, holder, none, list, rowsOf }: GivenProps<Item>): ReactNode {
  const [chosen, choose] = useState<Row>();
  const [revoked, setRevoked] = useState<{ outcome: string }>();
  const notice = useRef<HTMLParagraphElement>(null);
  // The button that had the focus has gone with its row.
  useEffect(() => {
    const frame = revoked ? requestAnimationFrame(() => notice.current?.focus()) : 0;
    return () => cancelAnimationFrame(frame);
  }, [revoked]);

  const table = (rows: Row[]): ReactNode =>
    rows.length === 0 ? (
      <p className="card soft">{none}</p>
    ) : (
      <table className="table">
        <thead>
          <tr>
            <th>{holder}</th>
            <th>Allows</th>
            <th>Given</th>
            <th>Expires</th>
            <th>
              <span className="unseen">Actions</span>
            </th>
          </tr>
        </thead>
        <tbody>
          {rows.map((row) => (
            <tr key={row.id}>
              <td>{row.holder}</td>
              <td>{row.allows}</td>
              <td className="soft" data-label="Given">
                <Relative at={row.createdAt} />
              </td>
              <td className="soft" data-label="Expires">
                {row.expiresAt ? <Relative at={row.expiresAt} /> : "never"}
              </td>
              <td>
                <button
                  type="button"
                  className="button small bad"
                  aria-label={`Revoke ${row.name}`}
                  onClick={() => choose(row)}
                >
                  Revoke
                </button>
              </td>
            </tr>
          ))}
        </tbody>
      </table>
    );

  return (
    <section className="stack given" aria-label={title}>
      <h2>{title}</h2>
      {revoked && (
        <p ref={notice} className="notice plain" role="status" tabIndex={-1}>
          {revoked.outcome}
        </p>
      )}
      <Loaded query={list} what="the list">
        {(items) => table(rowsOf(items))}
      </Loaded>
      <More list={list} />
      {chosen && (
        <Revoke
          what={chosen}
          onClose={() => choose(undefined)}
          onDone={(outcome) => {
            setRevoked({ outcome });
            choose(undefined);
          }}
        />
      )}
    </section>
  );
}
