import { useQuery } from "@tanstack/react-query";
import type { ReactNode } from "react";
import { Link, useLocation, useSearchParams } from "react-router";
import { api, body } from "../api/client.ts";
import { visible } from "../content/visible.ts";
import { useMe } from "../shell/session.tsx";
import { Badge, toneOf } from "../ui/badge.tsx";
import { Field, submitting, typed } from "../ui/fields.tsx";
import { Chain, Chips, counted } from "../ui/names.tsx";
import { Facts } from "../ui/page.tsx";
import { Loading, Refusal } from "../ui/states.tsx";

const FIELDS = ["chain", "scope", "skill", "room"];
const VERDICTS = { allow: "Yes, it would be allowed.", wait: "Only after approval.", deny: "No, it would be denied." };
const OUTCOMES = { allow: "allowed", wait: "needs approval", deny: "denied" };
const WOULD = { deny: "would deny it", wait: "would hold it for approval", fail: "would fail, and so deny it" };

export const approvers = ({ quorum, group }: { quorum: number; group: string }): string =>
  `${counted(quorum, "member")} of ${group}`;

function ask(params: URLSearchParams) {
  const [chain = "", scope, skill, room] = FIELDS.map((name) => params.get(name) || undefined);
  // A chain may be pasted from a log, with its arrows.
  const ids = chain.split(/(?:->|[\s,>→])+/).filter(Boolean);
  const scopes = scope?.split(/[\s,]+/).filter(Boolean);
  return body(api.POST("/api/v1/policies/explain", { body: { chain: ids, scope: scopes, skill, room } }));
}

type Hop = Awaited<ReturnType<typeof ask>>["hops"][number];

function Decided({
  hop: { from, to, outcome, scope, rule, reason, policies, gates, logOnly },
}: {
  hop: Hop;
}): ReactNode {
  const { search } = useLocation();
  const link = (id: string): ReactNode => (
    <Link key={id} to={{ search, hash: encodeURIComponent(id) }}>
      <code>{visible(id)}</code>
    </Link>
  );
  return (
    <li>
      <div className="row apart">
        <Chain of={[from, to]} />
        <Badge state={outcome}>{OUTCOMES[outcome]}</Badge>
      </div>
      <Facts
        of={{
          Scope: scope.length > 0 && <Chips of={scope} />,
          Why: reason && visible(reason),
          Rule: rule && <code>{rule}</code>,
          Policies: policies.length > 0 && <span className="row">{policies.map(link)}</span>,
          "Log only": logOnly?.map(({ policy, would }) => (
            <p key={policy}>
              {link(policy)} {WOULD[would]}
            </p>
          )),
          Approvers:
            gates.length > 0 &&
            gates.map((gate) => (
              <p key={gate.policy}>
                {approvers(gate)}
                {gates.length > 1 && <>, for {link(gate.policy)}</>}
              </p>
            )),
        }}
      />
    </li>
  );
}

/** The question is kept in the URL, so that its answer can be shown to someone else. */
export function Explain(): ReactNode {
  const me = useMe();
  const [params, setParams] = useSearchParams();
  const question = FIELDS.map((name) => params.get(name));
  const answer = useQuery({
    queryKey: ["explain", question],
    queryFn: () => ask(params),
    enabled: Boolean(params.get("chain")),
    gcTime: 0,
  });

  function submit(fields: FormData): void {
    const asked = FIELDS.map((name) => [name, typed(fields, name) ?? null] as const);
    if (asked.every(([name, value]) => value === params.get(name))) void answer.refetch();
    else
      setParams(
        asked.filter((pair): pair is [string, string] => pair[1] !== null),
        { replace: true },
      );
  }
  const input = (name: string, byDefault = "") => ({
    name,
    defaultValue: params.get(name) ?? byDefault,
    autoComplete: "off",
    spellCheck: false,
  });

  return (
    <section className="card stack">
      <div>
        <h2>Would this be allowed?</h2>
        <p className="soft">The hub decides as it would for real, and changes nothing.</p>
      </div>
      <form className="stack" onSubmit={submitting(submit)}>
        <Field
          label="Chain"
          hint={`${me.isAdmin ? "A user" : "You"}, then agents, and perhaps a resource, with spaces between.`}
        >
          <input {...input("chain", `${me.id} `)} required pattern=".*\w.*[\s,>→].*\w.*" title="At least two ids" />
        </Field>
        <Field label="Scope" hint="Of the last hop. Left empty, it gets all that it can.">
          <input {...input("scope")} />
        </Field>
        <div className="optional">
          <Field label="Skill">
            <input {...input("skill")} placeholder="Any" maxLength={128} />
          </Field>
          <Field label="Room">
            <input {...input("room")} placeholder="A new one" maxLength={128} />
          </Field>
          <button type="submit" className="button primary">
            Check
          </button>
        </div>
      </form>
      <Refusal error={answer.error} />
      {answer.isFetching && <Loading what="the answer" />}
      <div className="stack verdict" aria-live="polite">
        {answer.isSuccess && !answer.isFetching && (
          <>
            <p className={`notice ${toneOf(answer.data.outcome)}`}>
              <b>{VERDICTS[answer.data.outcome]}</b>
            </p>
            <ol aria-label="Hops">
              {answer.data.hops.map((hop) => (
                <Decided key={`${hop.from} ${hop.to}`} hop={hop} />
              ))}
            </ol>
          </>
        )}
      </div>
    </section>
  );
}
