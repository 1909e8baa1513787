import { useQuery } from "@tanstack/react-query";
import { Plus, X } from "lucide-react";
import { type ReactNode, useState } from "react";
import { Field, typed, typedList } from "../ui/fields.tsx";
import { groupsQuery, type Person } from "./reads.ts";

/** The fields that adding a person and changing one share. */

export const VERBATIM = { autoComplete: "off", autoCapitalize: "none", spellCheck: false } as const;

type Budget = NonNullable<Person["budgets"]>[number];

export interface Details {
  name?: string;
  email?: string;
  scope: string[];
  groups: string[];
  budgets: Budget[];
}

export function detailsIn(fields: FormData): Details {
  const column = (name: string): string[] => fields.getAll(name).map((value) => String(value).trim());
  const [limits, periods] = [column("limit"), column("per")];
  return {
    name: typed(fields, "name"),
    email: typed(fields, "email"),
    // A scope may hold a comma.
    scope: typed(fields, "scope")?.split(/\s+/) ?? [],
    groups: [...new Set(typedList(fields, "groups"))],
    budgets: column("unit").map((unit, row) => ({ unit, limit: limits[row] ?? "", per: periods[row] ?? "" })),
  };
}

function Budgets({ initial }: { initial: Budget[] }): ReactNode {
  const [rows, setRows] = useState(() => initial.map((budget, key) => ({ ...budget, key })));
  const add = (): void => setRows([...rows, { unit: "", limit: "", per: "1d", key: (rows.at(-1)?.key ?? 0) + 1 }]);
  return (
    <fieldset className="field">
      <legend>Budgets</legend>
      {rows.map(({ key, unit, limit, per }, index) => (
        <div key={key} className="budget-row">
          <input
            name="limit"
            aria-label={`Limit of budget ${index + 1}`}
            placeholder="Limit"
            inputMode="decimal"
            required
            defaultValue={limit}
          />
          <input
            name="unit"
            aria-label={`Unit of budget ${index + 1}`}
            placeholder="Unit"
            required
            defaultValue={unit}
            {...VERBATIM}
          />
          <input
            name="per"
            aria-label={`Period of budget ${index + 1}`}
            placeholder="Period"
            required
            defaultValue={per}
            {...VERBATIM}
          />
          <button
            type="button"
            className="button quiet square"
            aria-label={`Remove budget ${index + 1}`}
            onClick={() => setRows(rows.filter((row) => row.key !== key))}
          >
            <X />
          </button>
        </div>
      ))}
      {rows.length > 0 && (
        <p className="soft">
          A unit is calls, handoffs, or one that tools charge, such as usd. A period is request, month, or a time such
          as 1d.
        </p>
      )}
      <div>
        <button type="button" className="button small" onClick={add}>
          <Plus /> Add a budget
        </button>
      </div>
    </fieldset>
  );
}

export function EmailField({ person, hint }: { person?: Person; hint?: string }): ReactNode {
  return (
    <Field label="Email" hint={hint}>
      <input name="email" type="email" maxLength={254} defaultValue={person?.email} {...VERBATIM} />
    </Field>
  );
}

export function DetailFields({ person }: { person?: Person }): ReactNode {
  const known = useQuery(groupsQuery).data?.map(({ id }) => id) ?? [];
  const inUse =
    known.length > 0 &&
    ` The groups in use are ${known.slice(0, 12).join(", ")}${known.length > 12 ? " and more" : ""}.`;
  return (
    <>
      <Field label="Name">
        <input name="name" maxLength={128} autoComplete="off" defaultValue={person?.name} />
      </Field>
      <EmailField person={person} />
      <Field
        label="Scope"
        hint="This is the most that they can hand to an agent, such as code:* notes:read. Put spaces between scopes."
      >
        <input name="scope" defaultValue={person?.scope.join(" ")} {...VERBATIM} />
      </Field>
      <Field label="Groups" hint={`Groups decide what they can approve. Members of admin run the hub.${inUse || ""}`}>
        <input name="groups" defaultValue={person?.groups?.join(" ")} {...VERBATIM} />
      </Field>
      <Budgets initial={person?.budgets ?? []} />
    </>
  );
}
