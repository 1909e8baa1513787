import "./people.css";
import { Plus, Users } from "lucide-react";
import { type ReactNode, useState } from "react";
import { Link } from "react-router";
import { api, body } from "../api/client.ts";
import { useList } from "../api/queries.ts";
import { Badge } from "../ui/badge.tsx";
import { Choice, SearchBox } from "../ui/fields.tsx";
import { Chips } from "../ui/names.tsx";
import { Page } from "../ui/page.tsx";
import { useParam } from "../ui/param.ts";
import { Empty, Loaded, More } from "../ui/states.tsx";
import { Who } from "../ui/who.tsx";
import { AddPerson } from "./add.tsx";
import { AdminsOnly } from "./admins-only.tsx";
import { Groups } from "./groups.tsx";
import { type Person, pathOf } from "./reads.ts";

const ORIGINS = { api: "Added here", config: "Config file", provider: "Identity provider", peer: "Another hub" };

function Row({ person: { id, email, groups = [], origin, disabled } }: { person: Person }): ReactNode {
  return (
    <tr>
      <td>
        <Link className="name" to={pathOf(id)}>
          <Who id={id} />
        </Link>{" "}
        {disabled && <Badge state="disabled" />}
      </td>
      <td className="soft">{email}</td>
      <td>{groups.length > 0 && <Chips of={groups} />}</td>
      <td className="fit soft">{ORIGINS[origin]}</td>
    </tr>
  );
}

function List(): ReactNode {
  const [q, setQ] = useParam("q");
  const people = useList(
    ["people", "list", q],
    (cursor) => body(api.GET("/api/v1/users", { params: { query: { q: q || undefined, cursor, limit: 50 } } })),
    { live: true },
  );
  return (
    <>
      <div className="row">
        <SearchBox label="Search by name, email or group" value={q} onSearch={setQ} />
      </div>
      <Loaded query={people} what="the people">
        {(items) =>
          items.length === 0 ? (
            <Empty icon={Users} title="Nobody matches this search" />
          ) : (
            <table className="table" aria-label="People" aria-busy={people.isPlaceholderData}>
              <thead>
                <tr>
                  {["Person", "Email", "Groups", "Comes from"].map((heading) => (
                    <th key={heading}>{heading}</th>
                  ))}
                </tr>
              </thead>
              <tbody>
                {items.map((person) => (
                  <Row key={person.id} person={person} />
                ))}
              </tbody>
            </table>
          )
        }
      </Loaded>
      <More list={people} />
    </>
  );
}

export default function People(): ReactNode {
  const [show, setShow] = useParam("show", "people");
  const [adding, setAdding] = useState(false);
  const actions = (
    <button type="button" className="button primary" onClick={() => setAdding(true)}>
      <Plus /> Add a person
    </button>
  );
  return (
    <AdminsOnly>
      <Page title="People" actions={actions}>
        <div>
          <Choice
            label="View"
            options={{ people: "People", groups: "Groups and approvers" }}
            value={show}
            onChoose={setShow}
          />
        </div>
        {show === "groups" ? <Groups /> : <List />}
        {adding && <AddPerson onClose={() => setAdding(false)} />}
      </Page>
    </AdminsOnly>
  );
}
