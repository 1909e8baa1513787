import { useQuery } from "@tanstack/react-query";
import type { ReactNode } from "react";
import { Link } from "react-router";
import type { Schemas } from "../api/client.ts";
import { visible } from "../content/visible.ts";
import { Badge } from "../ui/badge.tsx";
import { Chips, counted } from "../ui/names.tsx";
import { Loaded } from "../ui/states.tsx";
import { Who } from "../ui/who.tsx";
import { groupsQuery, pathOf } from "./reads.ts";

type Group = Schemas["Group"];
type Rule = Group["rules"][number];

const HELD: Record<string, [string, string]> = {
  delegate: ["handoffs to", "any agent"],
  access: ["uses of", "any resource"],
};

function Target({ rule: { actions, targets, conditional } }: { rule: Rule }): ReactNode {
  const operations = actions.filter((action) => !Object.hasOwn(HELD, action));
  const some = conditional ? "some" : "all";
  if (operations.length > 0 && operations.length === actions.length)
    return (
      <>
        {some} calls of <Chips of={operations} />
      </>
    );
  const [what, any] = (actions.length === 1 && HELD[actions[0] as string]) || ["requests to", "any agent or resource"];
  // Its conditions may well name the target that its head leaves open.
  if (conditional && targets.length === 0) return `some ${what.split(" ")[0]}, which the policy's text selects`;
  return (
    <>
      {actions.length > 1 ? "some" : some} {what} {targets.length > 0 ? <Chips of={targets} /> : any}
    </>
  );
}

function shortfall({ id, enabled }: Group, { quorum }: Rule): ReactNode {
  if (enabled > quorum) return null;
  return enabled < quorum ? (
    <p className="notice bad">
      No request can pass this rule: it needs {counted(quorum, "approval")}, and {id} has{" "}
      {counted(enabled, "enabled member")}.
    </p>
  ) : (
    <p className="notice warn">
      Nobody may approve their own request, so a request from a member of {id} cannot pass this rule.
    </p>
  );
}

export function Rules({ group }: { group: Group }): ReactNode {
  return (
    <ul className="lines" aria-label={`What ${group.id} approves`}>
      {group.rules.map((rule) => (
        <li key={rule.policy} className="stack">
          <p>
            <Chips of={[rule.policy]} /> {rule.logOnly ? "only logs for now. It would ask" : "asks"} for{" "}
            {counted(rule.quorum, "approval")} from {group.id} for <Target rule={rule} />.
          </p>
          {!rule.logOnly && shortfall(group, rule)}
          <details>
            <summary>The policy</summary>
            <pre>{visible(rule.text)}</pre>
          </details>
        </li>
      ))}
    </ul>
  );
}

function Card({ group }: { group: Group }): ReactNode {
  const { id, size, enabled, members, readsJournal, rules } = group;
  return (
    <section className="card stack" aria-label={`The group ${id}`}>
      <div className="row apart">
        <h2>{id}</h2>
        <span className="soft">
          {counted(enabled, "enabled member")}
          {size > enabled && `, ${size - enabled} disabled`}
        </span>
      </div>
      {readsJournal && <p>Its members {id === "admin" && "run the hub, and "}read the whole journal.</p>}
      {size > 0 && (
        <ul className="members" aria-label="Members">
          {members.map((member) => (
            <li key={member.id}>
              <Link to={pathOf(member.id)}>
                <Who id={member.id} />
              </Link>{" "}
              {member.disabled && <Badge state="disabled" />}
            </li>
          ))}
          {size > members.length && (
            <li>
              <Link to={`/people?${new URLSearchParams({ q: id })}`}>and {size - members.length} more</Link>
            </li>
          )}
        </ul>
      )}
      {rules.length > 0 ? <Rules group={group} /> : <p className="soft">No policy asks this group for approval.</p>}
    </section>
  );
}

export function Groups(): ReactNode {
  return (
    <>
      <p className="soft">
        To change a group's members, open a person and change their groups. An agent can also ask any group to approve
        an action of its own.
      </p>
      <Loaded query={useQuery(groupsQuery)} what="the groups">
        {(groups) => groups.map((group) => <Card key={group.id} group={group} />)}
      </Loaded>
    </>
  );
}
