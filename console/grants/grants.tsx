import "./grants.css";

import { useMutation } from "@tanstack/react-query";
import { type ReactNode, useEffect, useRef, useState } from "react";
import { Link } from "react-router";
import { api, at, body, type Schemas } from "../api/client.ts";
import { type List, refresh, seqCursor, useList } from "../api/queries.ts";
import { Dependents } from "../chain/dependents.tsx";
import { Plain, Quoted } from "../content/quoted.tsx";
import { visible } from "../content/visible.ts";
import { useMe } from "../shell/session.tsx";
import { Modal } from "../ui/modal.tsx";
import { Chips } from "../ui/names.tsx";
import { Page } from "../ui/page.tsx";
import { Loaded, More, Refusal } from "../ui/states.tsx";
import { Relative } from "../ui/time.tsx";

/** Something that a person has given, and can take back. */
interface Revocable {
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

function Revoke({ what: { title, effect, delegation, revoke }, onClose, onDone }: Props): ReactNode {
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

interface Row extends Revocable {
  id: string;
  /** For a screen reader, to tell one button from the next. */
  name: string;
  holder: ReactNode;
  allows: ReactNode;
  createdAt: string;
  expiresAt: string | null;
}

const WORK_STOPS =
  "It loses this authority at once, and so does every agent that it passed the work to. Their tasks end.";

function budgetText({ unit, limit, per, spent }: Schemas["Grant"]["budgets"][number]): string {
  if (per === "request") return `At most ${limit} ${unit} in each run`;
  return `Spent ${spent} of ${limit} ${unit} ${per === "grant" ? "in all" : `per ${per}`}`;
}

function grantRow(grant: Schemas["Grant"]): Row {
  const { id, client, scope } = grant;
  const common = {
    ...grant,
    allows: (
      <>
        <Chips of={scope} />
        {[...new Set(grant.budgets.map(budgetText))].map((text) => (
          <p key={text} className="soft small">
            {text}
          </p>
        ))}
      </>
    ),
    revoke: () => api.POST("/api/v1/grants/{id}/revoke", at(id)),
  };
  if (grant.kind === "delegation")
    return {
      ...common,
      name: `the grant to ${client}`,
      holder: (
        <>
          <Link className="name" to={`/registry/${encodeURIComponent(client)}`}>
            {client}
          </Link>
          <p className="soft small">An agent that acts for you</p>
        </>
      ),
      title: `Revoke your grant to ${client}?`,
      effect: <p>{WORK_STOPS} To act for you again, it must ask you again.</p>,
      done: `Your grant to ${client} is revoked.`,
    };
  const holder = (
    <Quoted caption="A program signed in as you. It calls itself">
      <Plain text={client} />
    </Quoted>
  );
  return {
    ...common,
    name: "a program's sign-in",
    holder,
    title: "Revoke this program's sign-in?",
    effect: (
      <>
        {holder}
        <p>
          Its tokens stop working, and it must ask you to sign in again. All work that it has started ends, including
          work that is waiting for approval.
        </p>
      </>
    ),
    done: "The program is signed out.",
  };
}

function workRow(delegation: Schemas["Delegation"]): Row {
  const { id, to, room, intent, scope } = delegation;
  return {
    ...delegation,
    name: `the work handed to ${to}`,
    holder: (
      <>
        <Link className="name" to={`/rooms/${room}?hop=${id}`}>
          {to}
        </Link>
        {intent && (
          <Quoted>
            <p className="wording">{visible(intent)}</p>
          </Quoted>
        )}
      </>
    ),
    allows: <Chips of={scope} />,
    title: `Revoke the work handed to ${to}?`,
    effect: (
      <>
        {intent && (
          <Quoted caption="The request">
            <Plain text={intent} />
          </Quoted>
        )}
        <p>{WORK_STOPS}</p>
      </>
    ),
    delegation: id,
    done: `The work handed to ${to} is revoked.`,
    revoke: () => api.POST("/api/v1/delegations/{id}/revoke", { ...at(id), body: {} }),
  };
}

function keyRow(key: Schemas["ApiKey"]): Row {
  const name = visible(key.name || key.id);
  return {
    ...key,
    name: `the key ${name}`,
    holder: (
      <>
        <span className="name">{key.name ? name : "Unnamed"}</span>
        <p className="soft">
          <code>{key.id}</code>
        </p>
      </>
    ),
    allows: "All that you may do",
    title: "Revoke this API key?",
    effect: (
      <p>
        The key <b>{name}</b> stops working, with the login tokens and the browser sessions that it got. Work that was
        started with it ends. Only an admin can issue another.
      </p>
    ),
    done: "The API key is revoked.",
    revoke: () => api.DELETE("/api/v1/api-keys/{id}", at(key.id)),
  };
}

interface GivenProps<Item> {
  title: string;
  /** The heading of the first column. */
  holder: string;
  none: string;
  list: List<Item>;
  rowsOf(items: Item[]): Row[];
}

function Given<Item>({ title, holder, none, list, rowsOf }: GivenProps<Item>): ReactNode {
  const [chosen, choose] = useState<Row>();
  const [revoked, setRevoked] = useState<Row>();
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
        <p ref={notice} className="notice good" role="status" tabIndex={-1}>
          {revoked.done}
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
          onDone={() => {
            setRevoked(chosen);
            choose(undefined);
          }}
        />
      )}
    </section>
  );
}

export default function Grants(): ReactNode {
  const from = useMe().id;
  const grants = useList(["grants"], (cursor) =>
    body(api.GET("/api/v1/grants", { params: { query: { cursor: seqCursor(cursor) } } })),
  );
  const work = useList(["delegations", "from", from], (cursor) =>
    body(api.GET("/api/v1/delegations", { params: { query: { from, status: "active", cursor: seqCursor(cursor) } } })),
  );
  const keys = useList(["api-keys"], () => body(api.GET("/api/v1/api-keys")));
  const granted = new Set(grants.data?.map(({ delegation }) => delegation));

  return (
    <Page title="My grants" lead="Who and what can act in your name. You can take any of it back.">
      <Given
        title="Agents and programs"
        holder="Granted to"
        none="You have granted nothing. An agent or a program is listed here once it has asked, and you have allowed it."
        list={grants}
        rowsOf={(items) => items.map(grantRow)}
      />
      <Given
        title="Work in progress"
        holder="Handed to"
        none="No work of yours is running."
        list={work}
        rowsOf={(items) => items.filter(({ id }) => !granted.has(id)).map(workRow)}
      />
      <Given
        title="API keys"
        holder="Key"
        none="No key has been issued to you. One that is set with your account, as in the hub's config, is not listed."
        list={keys}
        rowsOf={(items) => items.map(keyRow)}
      />
    </Page>
  );
}
