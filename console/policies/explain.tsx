import { useQuery } from "@tanstack/react-query";
import { type ReactNode, useState } from "react";
import { Link, useLocation, useSearchParams } from "react-router";
import { parseExact } from "../../src/authority/exact-json.ts";
import { ApiError, api, body } from "../api/client.ts";
import { isRecord, type Loose } from "../content/shapes.ts";
import { visible } from "../content/visible.ts";
import { useMe } from "../shell/session.tsx";
import { Badge, toneOf } from "../ui/badge.tsx";
import { Field, submitting } from "../ui/fields.tsx";
import { Chain, Chips, counted } from "../ui/names.tsx";
import { Facts } from "../ui/page.tsx";
import { Loading, Refusal } from "../ui/states.tsx";

const FIELDS = ["chain", "scope", "skill", "room", "operation", "input"];
const VERDICTS = { allow: "Yes, it would be allowed.", wait: "Only after approval.", deny: "No, it would be denied." };
const OUTCOMES = { allow: "allowed", wait: "needs approval", deny: "denied" };
const WOULD = { deny: "would deny it", wait: "would hold it for approval", fail: "would fail, and so deny it" };

export const approvers = ({ quorum, group }: { quorum: number; group: string }): string =>
  `${counted(quorum, "member")} of ${group}`;

type Question = Record<string, string>;

function ask(question: Question) {
  const [chain = "", scope, skill, room, operation, json] = FIELDS.map((name) => question[name] || undefined);
  // A chain may be pasted from a log, with its arrows.
  const ids = chain.split(/(?:->|[\s,>→])+/).filter(Boolean);
  const scopes = scope?.split(/[\s,]+/).filter(Boolean);
  const input = json === undefined ? undefined : argumentsIn(json);
  return body(
    api.POST("/api/v1/policies/explain", { body: { chain: ids, scope: scopes, skill, room, operation, input } }),
  );
}

function argumentsIn(json: string): Loose {
  try {
    const value: unknown = parseExact(json);
    if (isRecord(value)) return value;
  } catch {
    // It is refused below, like any other text that is no object.
  }
  throw new ApiError(400, 'the arguments must be a JSON object, such as {"amount": 900}');
}

type Hop = Awaited<ReturnType<typeof ask>>["hops"][number];

/** A wait with no gate is for something else, such as the user's account, which the hop's reason names. */
function verdictOn({ outcome, hops }: { outcome: Hop["outcome"]; hops: Hop[] }): string {
  return outcome === "wait" && hops.every(({ gates }) => gates.length === 0)
    ? "Not yet: it would wait."
    : VERDICTS[outcome];
}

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
        <Badge state={outcome}>{outcome === "wait" && gates.length === 0 ? "waits" : OUTCOMES[outcome]}</Badge>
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
  const asked: Question = Object.fromEntries(FIELDS.map((name) => [name, params.get(name)?.trim() ?? ""]));
  const over = JSON.stringify(asked);
  const [draft, setDraft] = useState<{ over: string; values: Question }>();
  // An edit belongs to one question. It does not come back with Back or Forward.
  if (draft && draft.over !== over) setDraft(undefined);
  const values = draft?.values ?? { ...asked, chain: asked.chain || `${me.id} ` };
  const wanted = FIELDS.map((name): [string, string] => [name, values[name]?.trim() ?? ""]);
  const isAsked = wanted.every(([name, value]) => value === asked[name]);
  const answer = useQuery({
    queryKey: ["explain", asked],
    queryFn: () => ask(asked),
    enabled: asked.chain !== "",
    gcTime: 0,
  });

  function submit(): void {
    if (isAsked) void answer.refetch();
    else setParams(wanted.filter(([, value]) => value));
  }
  const input = (name: string) => ({
    name,
    value: values[name],
    onChange: ({ target }: { target: { value: string } }) =>
      setDraft({ over, values: { ...values, [name]: target.value } }),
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
          hint={`Give ${me.isAdmin ? "a user's" : "your"} id, then those of the agents, and perhaps a resource's, with spaces between them.`}
        >
          <input {...input("chain")} required pattern=".*\w.*[\s,>→].*\w.*" title="At least two ids" />
        </Field>
        <Field label="Scope" hint="Every hop asks for this scope. If you leave it empty, each gets all that it can.">
          <input {...input("scope")} />
        </Field>
        <div className="optional call">
          <Field label="Operation">
            <input {...input("operation")} placeholder="None" maxLength={128} />
          </Field>
          <Field label="Arguments">
            <input {...input("input")} placeholder="A JSON object" />
          </Field>
        </div>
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
      <Refusal error={isAsked && !answer.isFetching ? answer.error : null} />
      {isAsked && answer.isFetching && <Loading what="the answer" />}
      <div className="stack verdict" aria-live="polite">
        {isAsked && answer.isSuccess && !answer.isFetching && (
          <>
            <p className={`notice ${toneOf(answer.data.outcome)}`}>
              <b>{verdictOn(answer.data)}</b>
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
