import { useMutation, useQuery } from "@tanstack/react-query";
import type { ReactNode } from "react";
import { api, at, body, type Schemas } from "../api/client.ts";
import { POLL_MS, queries, refresh } from "../api/queries.ts";
import { delegationQuery } from "../api/reads.ts";
import { Attached } from "../content/parts.tsx";
import { Plain, Quoted } from "../content/quoted.tsx";
import { fieldsOf, valueIn } from "../content/schema-fields.ts";
import { SchemaFields } from "../content/schema-form.tsx";
import { Value } from "../content/value.tsx";
import { Badge, toneOf } from "../ui/badge.tsx";
import { Field, submitting } from "../ui/fields.tsx";
import { Chain } from "../ui/names.tsx";
import { Facts } from "../ui/page.tsx";
import { Loaded, Refusal } from "../ui/states.tsx";
import { Relative } from "../ui/time.tsx";
import { InRoom, type ItemProps, OriginalRequest, Outcome } from "./context.tsx";

type Found = Schemas["Question"];

function Answer({ question: { id, schema, chain } }: { question: Found }): ReactNode {
  const fields = schema && fieldsOf(schema);
  const answering = useMutation({
    async mutationFn(form: FormData) {
      const answer = fields ? valueIn(form, fields) : form.get("answer");
      return body(api.POST("/api/v1/questions/{id}/answer", { ...at(id), body: { answer } }));
    },
    onSuccess: (answered) => queries.setQueryData(["question", id], answered),
    onSettled: () => refresh("waiting", "question"),
  });
  return (
    <form className="stack" onSubmit={submitting((form) => answering.mutate(form))}>
      {fields ? (
        <SchemaFields fields={fields} caption={`A form by ${chain.at(-1)}`} otherwise="Your answer" />
      ) : (
        <Field label="Your answer">
          <textarea name="answer" rows={3} required />
        </Field>
      )}
      <p className="soft small">The agent and the room will see your answer. Never give a password or a key here.</p>
      <Refusal error={answering.error} />
      <div className="row end verdict">
        <button type="submit" className="button primary" disabled={answering.isPending}>
          Send answer
        </button>
      </div>
    </form>
  );
}

function statusText({ status, answeredBy, to }: Found): string {
  if (status === "open") return `This question is for ${to}.`;
  return status === "answered" ? `Answered by ${answeredBy}.` : "The question was withdrawn.";
}

function Shown({ question, next }: { question: Found; next?: string }): ReactNode {
  const { chain, status, delegation } = question;
  const hop = useQuery(delegationQuery(delegation));
  return (
    <article className="stack" aria-label="Question">
      <div className="row apart">
        <h2>{chain.at(-1)} has a question</h2>
        <Badge state={status} />
      </div>
      <Facts
        of={{
          Chain: <Chain of={chain} />,
          For: question.to,
          Asked: <Relative at={question.askedAt} />,
          Room: <InRoom {...question} />,
        }}
      />
      {hop.data && <OriginalRequest chain={chain} text={hop.data.rootIntent} />}
      <Quoted caption={`The question, in the words of ${chain.at(-1)}`}>
        <Plain text={question.text} />
        <Attached parts={question.parts} />
      </Quoted>
      {status === "answered" && (
        <Quoted caption="The answer">
          <Value of={question.answer} />
        </Quoted>
      )}
      {question.mayAnswer ? (
        <Answer question={question} />
      ) : (
        <Outcome tone={toneOf(status)} next={next}>
          {statusText(question)}
        </Outcome>
      )}
    </article>
  );
}

export function Question({ id, next }: ItemProps): ReactNode {
  const query = useQuery({
    queryKey: ["question", id],
    queryFn: () => body(api.GET("/api/v1/questions/{id}", at(id))),
    refetchInterval: ({ state }) => state.data?.status === "open" && POLL_MS,
  });
  return (
    <Loaded query={query} what="the question">
      {(question) => <Shown question={question} next={next} />}
    </Loaded>
  );
}
