import "./people.css";
import { useMutation, useQuery } from "@tanstack/react-query";
import { type ReactNode, useState } from "react";
import { Link, useParams } from "react-router";
import { api, at } from "../api/client.ts";
import { POLL_MS } from "../api/queries.ts";
import { Badge } from "../ui/badge.tsx";
import { Copyable } from "../ui/copy.tsx";
import { Chips } from "../ui/names.tsx";
import { Facts, Page } from "../ui/page.tsx";
import { Loaded, Refusal } from "../ui/states.tsx";
import { useName } from "../ui/who.tsx";
import { Disable, Remove, SetPassword } from "./access.tsx";
import { AdminsOnly } from "./admins-only.tsx";
import { Confirmation } from "./confirmation.tsx";
import { EditPerson, inWords } from "./edit.tsx";
import { Rules } from "./groups.tsx";
import { groupsQuery, type Person, personQuery, refreshPeople } from "./reads.ts";

const DIALOGS = { edit: EditPerson, password: SetPassword, disable: Disable, remove: Remove };
type Dialog = keyof typeof DIALOGS;

function Owner({ person: { origin, disabledBy } }: { person: Person }): ReactNode {
  if (origin === "provider")
    return (
      <p className="notice">
        The identity provider owns this person's name and sign-in. Their scope and groups follow from their groups
        there, as <code>identityProviders</code> in the config file maps them.
      </p>
    );
  if (origin !== "config") return null;
  return (
    <p className="notice">
      The config file owns this person. To change or remove them, edit <code>users</code> there and run{" "}
      <code>legate reload</code>.{" "}
      {disabledBy?.includes("config")
        ? "The file disables them, so they can be enabled only there."
        : "Here you can only disable them, and enable them again."}
    </p>
  );
}

function Actions({ person, open }: { person: Person; open(dialog: Dialog): void }): ReactNode {
  const { id, origin, disabled, disabledBy } = person;
  const enabling = useMutation({
    mutationFn: () => api.PATCH("/api/v1/users/{id}", { ...at(id), body: { disabled: false } }),
    onSettled: refreshPeople,
  });
  const button = (dialog: Dialog, label: string, tone: string = ""): ReactNode => (
    <button type="button" className={`button ${tone}`} onClick={() => open(dialog)}>
      {label}
    </button>
  );
  return (
    <>
      {disabled && <Refusal error={enabling.error} />}
      <div className="row">
        {origin !== "config" && button("edit", origin === "provider" ? "Change email" : "Change")}
        {origin === "api" && button("password", "Set a password")}
        {!disabled && button("disable", "Disable", "bad")}
        {disabledBy?.includes("api") && (
          <button type="button" className="button" disabled={enabling.isPending} onClick={() => enabling.mutate()}>
            {disabledBy.includes("config") ? "Leave it to the config file" : "Enable"}
          </button>
        )}
        {origin !== "config" && button("remove", "Remove", "bad")}
      </div>
    </>
  );
}

function Approves({ person }: { person: Person }): ReactNode {
  return (
    <section className="card stack" aria-label="What their groups approve">
      <h2>What their groups approve</h2>
      <Loaded query={useQuery(groupsQuery)} what="their groups">
        {(all) => {
          const groups = all.filter(({ id, rules }) => rules.length > 0 && person.groups?.includes(id));
          if (groups.length === 0) return <p className="soft">No policy asks a group of theirs for approval.</p>;
          return groups.map((group) => <Rules key={group.id} group={group} />);
        }}
      </Loaded>
    </section>
  );
}

function Details({ person, open }: { person: Person; open(dialog: Dialog): void }): ReactNode {
  const { id, name, email, scope, groups = [], budgets, disabled, origin } = person;
  return (
    <div className="columns">
      <section className="card stack clipped" aria-label="Details">
        <Facts
          of={{
            Status: <Badge state={disabled ? "disabled" : "valid"}>{disabled ? "disabled" : "enabled"}</Badge>,
            "User name": <Copyable what="the user name" text={id} />,
            Name: inWords(name),
            Email: email,
            Scope: <Chips of={scope} />,
            Groups: <Chips of={groups} />,
            Budgets: inWords(budgets) || <span className="soft">none</span>,
          }}
        />
        <Owner person={person} />
        <Actions person={person} open={open} />
      </section>
      <div className="stack">
        {origin === "provider" && <Confirmation id={id} />}
        <Approves person={person} />
      </div>
    </div>
  );
}

function Opened({ id }: { id: string }): ReactNode {
  const [dialog, setDialog] = useState<Dialog>();
  const Open = dialog && DIALOGS[dialog];
  const person = useQuery({ ...personQuery(id), refetchInterval: POLL_MS });
  return (
    <Page title={useName(id)} lead={<Link to="/people">All people</Link>}>
      <Loaded query={person} what="this person">
        {(found) => <Details person={found} open={setDialog} />}
      </Loaded>
      {/* It outlives the details, which go once a removal whose answer was lost is noticed. */}
      {Open && person.data && <Open person={person.data} onClose={() => setDialog(undefined)} />}
    </Page>
  );
}

export default function PersonPage(): ReactNode {
  const id = useParams().person as string;
  return (
    <AdminsOnly>
      <Opened key={id} id={id} />
    </AdminsOnly>
  );
}
