import { useQuery } from "@tanstack/react-query";
import type { ReactNode } from "react";
import { BudgetRows, budgetsIn, EXACT } from "../registry/form.tsx";
import { Field, typed, typedList } from "../ui/fields.tsx";
import { groupsQuery, type Person } from "./reads.ts";

/** The fields that adding a person and changing one share. */

type Budget = NonNullable<Person["budgets"]>[number];

export interface Details {
  name?: string;
  email?: string;
  scope: string[];
  groups: string[];
  budgets: Budget[];
}

export function detailsIn(fields: FormData): Details {
  return {
    name: typed(fields, "name"),
    email: typed(fields, "email"),
    // A scope may hold a comma.
    scope: typed(fields, "scope")?.split(/\s+/) ?? [],
    groups: [...new Set(typedList(fields, "groups"))],
    budgets: budgetsIn(fields),
  };
}

export function EmailField({ person, hint }: { person?: Person; hint?: string }): ReactNode {
  return (
    <Field label="Email" hint={hint}>
      <input name="email" type="email" maxLength={254} defaultValue={person?.email} {...EXACT} />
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
        <input name="scope" defaultValue={person?.scope.join(" ")} {...EXACT} />
      </Field>
      <Field label="Groups" hint={`Groups decide what they can approve. Members of admin run the hub.${inUse || ""}`}>
        <input name="groups" defaultValue={person?.groups?.join(" ")} {...EXACT} />
      </Field>
      <BudgetRows value={person?.budgets} limits="the work that they start" />
    </>
  );
}
