import type { ReactNode } from "react";
import { Link } from "react-router";
import { ApiError, api, at, body, type Schemas } from "../api/client.ts";
import { Plain, Quoted } from "../content/quoted.tsx";
import { visible } from "../content/visible.ts";
import { Badge } from "../ui/badge.tsx";
import { Chips, counted } from "../ui/names.tsx";
import { Who } from "../ui/who.tsx";
import type { Row } from "./given.tsx";

/** The rows of a grant, a piece of work and an API key, each with what revoking it does. */

const WORK_STOPS =
  "The agent loses this authority at once, and so does every agent that it passed the work to. Their tasks end.";

function budgetText({ unit, limit, per, spent }: Schemas["Grant"]["budgets"][number]): string {
  if (per === "request") return `At most ${limit} ${unit} in each run`;
  return `Spent ${spent} of ${limit} ${unit} ${per === "grant" ? "in all" : `per ${per}`}`;
}

/** What has ended is no longer on record, so a repeat, or a revoke from a list that is out of date, finds nothing. */
async function unlessGone(noun: string, revoking: Promise<string>): Promise<string> {
  try {
    return await revoking;
  } catch (error) {
    if (error instanceof ApiError && error.status === 404) return `${noun} had already ended.`;
    throw error;
  }
}

async function revokeGrant(id: string, done: string): Promise<string> {
  const { endedWork } = await body(api.POST("/api/v1/grants/{id}/revoke", at(id)));
  return `${done} ${endedWork === 0 ? "No work was under way with it." : `That ended ${counted(endedWork, "piece")} of work.`}`;
}

export function grantRow(grant: Schemas["Grant"]): Row {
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
  };
  if (grant.kind === "delegation")
    return {
      ...common,
      name: `the grant to ${client}`,
      holder: (
        <>
          <Link className="name" to={`/registry/${encodeURIComponent(client)}`}>
            <Who id={client} />
          </Link>
          <p className="soft small">This agent acts for you.</p>
        </>
      ),
      title: `Revoke your grant to ${client}?`,
      effect: <p>{WORK_STOPS} To act for you again, it must ask you again.</p>,
      revoke: () => unlessGone(`Your grant to ${client}`, revokeGrant(id, `Your grant to ${client} is revoked.`)),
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
    revoke: () => unlessGone("The program's sign-in", revokeGrant(id, "The program is signed out.")),
  };
}

function Starter({ of: { type, id, name, isThisSession } }: { of: Schemas["Work"]["startedBy"] }): ReactNode {
  const called = name && <code>{visible(name)}</code>;
  switch (type) {
    case "agent":
      return (
        <>
          <Who id={name ?? ""} /> started it under your grant.
        </>
      );
    case "app":
      return <>A program that calls itself {called} started it.</>;
    case "key":
      return <>It was started with your API key {called || <code>{id}</code>}.</>;
    case "session":
      return isThisSession ? "You started it in this browser session." : "You started it in another browser session.";
    case "step-up":
      return "You granted it when a task asked for more scope.";
    case "login":
      return "It was started with a sign-in that is not listed here, such as your account's own API key.";
  }
}

/** The work may have ended by itself while the dialog was open. */
async function revokeWork(id: string, to: string): Promise<string> {
  const { status, outcome, ended } = await body(api.POST("/api/v1/delegations/{id}/revoke", { ...at(id), body: {} }));
  const work = `work handed to ${to}`;
  if (status === "revoked") return `The ${work} ${ended.length > 0 ? "is" : "had already been"} revoked.`;
  if (outcome === "completed") return `Nothing was revoked, because the ${work} had already completed.`;
  return `Nothing was revoked, because the ${work} had already ended (${outcome ?? status}).`;
}

const WORK_STATES = { running: "running", waiting: "waiting for approval", not_started: "approved, not started" };

export function workRow(work: Schemas["Work"]): Row {
  const { id, chain, room, intent, scope, state, isGrant, startedBy } = work;
  const to = chain.at(-1) as string;
  return {
    ...work,
    name: `the work handed to ${to}`,
    holder: (
      <>
        <Link className="name" to={`/rooms/${room}?hop=${id}`}>
          <Who id={to} />
        </Link>{" "}
        <Badge state={state === "running" ? "active" : state}>{WORK_STATES[state]}</Badge>
        {state === "not_started" && (
          <p className="soft small">It starts only if the program that asked comes back for it.</p>
        )}
        {intent && (
          <Quoted>
            <p className="wording">{visible(intent)}</p>
          </Quoted>
        )}
        <p className="soft small starter">
          <Starter of={startedBy} />
        </p>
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
        {isGrant && <p>This work is done directly under your grant to {to}, so the grant ends too.</p>}
      </>
    ),
    delegation: id,
    revoke: () => revokeWork(id, to),
  };
}

export function keyRow(key: Schemas["ApiKey"]): Row {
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
    revoke: () =>
      unlessGone(
        "The API key",
        api.DELETE("/api/v1/api-keys/{id}", at(key.id)).then(() => "The API key is revoked."),
      ),
  };
}
