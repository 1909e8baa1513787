import "./inbox.css";
import { ArrowLeft, CheckCheck, CircleHelp, MousePointerClick, ShieldQuestion } from "lucide-react";
import type { ReactNode } from "react";
import { Link, NavLink, useParams } from "react-router";
import { visible } from "../content/visible.ts";
import { Chain } from "../ui/names.tsx";
import { Page } from "../ui/page.tsx";
import { Empty, Loaded } from "../ui/states.tsx";
import { Relative } from "../ui/time.tsx";
import { Who } from "../ui/who.tsx";
import { Approval } from "./approval.tsx";
import { ApprovalTitle } from "./context.tsx";
import { Question } from "./question.tsx";
import { MOST, useWaiting, type Waiting } from "./waiting.ts";

const pathOf = ({ kind, id }: Waiting): string => `/inbox/${kind}/${id}`;

function Queue({ of }: { of: Waiting[] }): ReactNode {
  if (of.length === 0)
    return (
      <Empty icon={CheckCheck} title="Nothing is waiting on you">
        When an agent needs your approval or has a question for you, it shows here.
      </Empty>
    );
  return (
    <ul>
      {of.map((item) => (
        <li key={item.id}>
          <NavLink to={pathOf(item)}>
            {item.kind === "approvals" ? <ShieldQuestion /> : <CircleHelp />}
            <b>
              {item.approval ? (
                <ApprovalTitle of={item.approval} />
              ) : (
                <>
                  <Who id={item.chain.at(-1) as string} /> has a question
                </>
              )}
            </b>
            <q className="gist small">{visible(item.gist)}</q>
            <span className="soft small">
              <Chain of={item.chain} /> · <Relative at={item.since} />
            </span>
          </NavLink>
        </li>
      ))}
    </ul>
  );
}

export function Inbox(): ReactNode {
  const { kind, id } = useParams();
  const waiting = useWaiting();
  const Open = id && (kind === "approvals" ? Approval : kind === "questions" ? Question : undefined);
  const next = waiting.data?.items.find((item) => item.id !== id);
  return (
    <div className={Open ? "inbox open" : "inbox"}>
      <Page title="Inbox" lead="Approvals and questions that wait on you, the oldest first.">
        {waiting.data?.hasOlder && (
          <p className="notice warn" role="status">
            Only the newest {MOST} of each kind are listed. Older ones come in as these are settled.
          </p>
        )}
        <div className="panes">
          <section className="queue card" aria-label="Waiting on you">
            <Loaded query={waiting} what="your inbox">
              {({ items }) => <Queue of={items} />}
            </Loaded>
          </section>
          {Open ? (
            <div className="stack">
              <Link className="back" to="/inbox">
                <ArrowLeft /> Inbox
              </Link>
              <div className="card">
                <Open key={id} id={id} next={next && pathOf(next)} />
              </div>
            </div>
          ) : (
            next && <Empty icon={MousePointerClick} title="Choose a request to see what it asks" />
          )}
        </div>
      </Page>
    </div>
  );
}
