import { useQuery } from "@tanstack/react-query";
import type { ReactNode } from "react";
import { api, at, body, type Schemas } from "../api/client.ts";
import { POLL_MS } from "../api/queries.ts";
import { useMe } from "../shell/session.tsx";
import { counted } from "../ui/names.tsx";
import { Loaded, Refusal } from "../ui/states.tsx";
import { EndingWork } from "./ending-work.tsx";
import { groupsQuery, type Person } from "./reads.ts";

/** What a change to a person will end, and the buttons that make it. */

export interface Change {
  scope?: string[];
  groups?: string[];
  disabled?: boolean;
  newPassword?: boolean;
}

/** The groups in which the person counts now, and would not afterwards. */
function groupsLeft({ disabled, groups = [] }: Person, change: Change): string[] {
  if (disabled) return [];
  return groups.filter((group) => change.disabled || (change.groups && !change.groups.includes(group)));
}

function effectsOnGroup({ id, enabled, rules }: Schemas["Group"]): string[] {
  const enforced = rules.filter(({ logOnly }) => !logOnly);
  if (enforced.length === 0) return [];
  return [
    `They can no longer approve for ${id}, and their votes on its waiting requests stop counting.`,
    ...enforced
      .filter(({ quorum }) => quorum >= enabled)
      .map(({ policy }) => `The group ${id} will have too few enabled members for anything to pass ${policy}.`),
  ];
}

interface Props {
  person: Person;
  change: Change;
  action: string;
  sending: { isPending: boolean; error: Error | null };
  cancel: { label: string; onClick(): void };
}

/** The end of a form. The change can be made even if its preview cannot be read, since it may be urgent. */
export function Effects({ person, change, action, sending, cancel }: Props): ReactNode {
  const { scope, disabled, newPassword } = change;
  const asked = { scope, disabled, newPassword };
  const preview = useQuery({
    queryKey: ["preview", person.id, asked],
    queryFn: () => body(api.POST("/api/v1/users/{id}/preview", { ...at(person.id), body: asked })),
    refetchInterval: POLL_MS,
    gcTime: 0,
  });
  const left = groupsLeft(person, change);
  const groups = useQuery(groupsQuery).data?.filter(({ id }) => left.includes(id)) ?? [];
  const isLastAdmin = groups.some(({ id, enabled }) => id === "admin" && enabled <= 1);
  const locksMeOut = useMe().id === person.id && left.includes("admin");
  const effects = groups.flatMap(effectsOnGroup);
  if (left.includes("admin")) effects.unshift("They can no longer run the hub or read every room.");
  if (preview.data?.grants) effects.push(`${counted(preview.data.grants, "grant")} to programs or agents will end.`);
  return (
    <>
      {isLastAdmin ? (
        <p className="notice bad" role="alert">
          This is the only enabled admin, so nobody could run the hub afterwards. Make someone else an admin first.
        </p>
      ) : (
        <>
          {effects.length > 0 && (
            <ul className="effects">
              {effects.map((effect) => (
                <li key={effect}>{effect}</li>
              ))}
            </ul>
          )}
          <Loaded query={preview} what="what will end">
            {({ work }) => <EndingWork work={work} />}
          </Loaded>
          {locksMeOut && (
            <label className="check notice warn">
              <input type="checkbox" required />
              This is my own account. I understand that I lose my admin rights, and cannot undo this myself.
            </label>
          )}
        </>
      )}
      <Refusal error={sending.error} />
      <div className="row end">
        <button type="button" className="button" onClick={cancel.onClick}>
          {cancel.label}
        </button>
        <button
          type="submit"
          className={disabled ? "button primary bad" : "button primary"}
          disabled={sending.isPending || isLastAdmin || (preview.isPending && preview.failureCount === 0)}
        >
          {action}
        </button>
      </div>
    </>
  );
}
