import { queryOptions, useMutation, useQuery } from "@tanstack/react-query";
import { type ReactNode, useState } from "react";
import { writeExact } from "../../src/authority/exact-json.ts";
import { api, at, body, type Schemas } from "../api/client.ts";
import { POLL_MS, queries, refresh } from "../api/queries.ts";
import { delegationQuery } from "../api/reads.ts";
import { Attached } from "../content/parts.tsx";
import { Plain, Quoted } from "../content/quoted.tsx";
import { fieldsOf, valueIn } from "../content/schema-fields.ts";
import { SchemaFields } from "../content/schema-form.tsx";
import { asText } from "../content/shapes.ts";
import { Value } from "../content/value.tsx";
import { useMe } from "../shell/session.tsx";
import { Badge, toneOf } from "../ui/badge.tsx";
import { discardDrafts, useFieldsDraft } from "../ui/draft.ts";
import { Field, submitting } from "../ui/fields.tsx";
import { Chain, Chips } from "../ui/names.tsx";
import { Facts } from "../ui/page.tsx";
import { Loaded, Refusal } from "../ui/states.tsx";
import { Relative } from "../ui/time.tsx";
import { useName, Who } from "../ui/who.tsx";
import { InRoom, type ItemProps, OriginalRequest, Outcome } from "./context.tsx";
import { StopWork } from "./stop-work.tsx";

type Found = Schemas["Question"];

/** An agent checks an answer as soon as it has it, so for a while the question is read more often. */
const CHECK = { forMs: 10_000, everyMs: 500 };

const questionQuery = (id: string) =>
  queryOptions({ queryKey: ["question", id], queryFn: () => body(api.GET("/api/v1/questions/{id}", at(id))) });

interface AnswerProps {
  question: Found;
  /** The earlier answer that the form starts with. */
  initial: unknown;
  onSend(): void;
}

/** The form stays for someone who is filling it in when the question is closed. */
function Answer({ question, initial, onSend }: AnswerProps): ReactNode {
  const { id, schema, chain, status, mayAnswer, answeredBy, lateAnswers } = question;
  const me = useMe();
  const agent = useName(chain.at(-1) as string);
  const [isTouched, setTouched] = useState(false);
  const [sent, setSent] = useState<string>();
  const fields = schema && fieldsOf(schema);
  const draft = useFieldsDraft(`answer/${id}`);
  const answering = useMutation({
    async mutationFn(form: FormData) {
      const answer = fields ? valueIn(form, fields) : form.get("answer");
      setSent(writeExact(answer));
      onSend();
      return body(api.POST("/api/v1/questions/{id}/answer", { ...at(id), body: { answer } }));
    },
    onSuccess(answered) {
      discardDrafts(`answer/${id}`);
      queries.setQueryData(["question", id], answered);
    },
    // A refusal is shown only once the question has been read again, since the answer may be on record all the same.
    onError: () => queries.invalidateQueries({ queryKey: ["question", id] }),
    onSettled: () => refresh("waiting"),
  });
  const isRecorded =
    answering.isSuccess ||
    [{ by: answeredBy, answer: question.answer }, ...lateAnswers].some(
      ({ by, answer }) => by === me.id && writeExact(answer) === sent,
    );
  const refusal = <Refusal error={isRecorded ? null : answering.error} />;
  const isLate = status !== "open" && isTouched && !isRecorded;
  if (!mayAnswer && !isLate) return refusal;
  return (
    <form
      ref={draft}
      className="stack"
      onChange={() => setTouched(true)}
      onSubmit={submitting((form) => answering.mutate(form))}
    >
      {fields ? (
        fields.length > 0 && (
          <SchemaFields fields={fields} caption={`A form by ${agent}`} otherwise="Your answer" initial={initial} />
        )
      ) : (
        <Field label="Your answer">
          <textarea name="answer" rows={3} required defaultValue={asText(initial)} />
        </Field>
      )}
      {isLate && !answering.isPending ? (
        <p className="notice warn" role="alert">
          This question was closed while you were writing. {agent} will not be sent your answer, but you can put it on
          record.
        </p>
      ) : (
        <p className="soft small">The agent and the room will see your answer. Never give a password or a key here.</p>
      )}
      {refusal}
      <div className="row end verdict">
        <button type="submit" className="button primary" disabled={answering.isPending}>
          {isLate ? "Record my answer" : "Send answer"}
        </button>
      </div>
    </form>
  );
}

const badgeOf = ({ status, undelivered, followedBy }: Found): string =>
  status !== "answered"
    ? status
    : undelivered !== null
      ? "sending failed"
      : followedBy
        ? "asked again"
        : "answer given";

function StatusText({
  question: { status, answeredBy, to, chain, followedBy, undelivered },
}: {
  question: Found;
}): ReactNode {
  const [agent, by] = [useName(chain.at(-1) as string), useName(answeredBy ?? to)];
  if (undelivered !== null) return `Sending the answer of ${by} to ${agent} failed, so the question was opened again.`;
  if (followedBy)
    return `${by} gave this answer. ${agent} then asked again, and did not say whether it accepted the answer.`;
  return {
    open: `This question is for ${by}.`,
    answered: `${by} gave this answer. If ${agent} rejects it, the question comes back.`,
    rejected: `${agent} rejected the answer of ${by}, and asked again.`,
    withdrawn: "The question was withdrawn.",
  }[status];
}

function LateAnswers({ question: { lateAnswers, status, chain, delegation } }: { question: Found }): ReactNode {
  const me = useMe();
  const agent = <Who id={chain.at(-1) as string} />;
  return lateAnswers.map(({ by, answer }) => (
    <div key={by} className="stack">
      {by === me.id && (
        <div className="notice warn stack" role="alert">
          <p>
            <b>Your answer came too late.</b> The question was already {status === "withdrawn" ? status : "answered"}.
            Your answer is on record, but it was not sent to {agent}.
          </p>
          <StopWork delegation={delegation} />
        </div>
      )}
      <Quoted
        caption={
          <span>
            The late answer of <Who id={by} />
          </span>
        }
      >
        <Value of={answer} />
      </Quoted>
    </div>
  ));
}

/** The library adds its reason to the question's text, for callers that read only the text. */
function wordsOf({ text }: Found, reason: string | undefined): string {
  const added = `\nThat answer does not fit: ${reason}`;
  return text.endsWith(added) ? text.slice(0, -added.length) : text;
}

/** What the task asked after this question was answered. */
const laterOf = ({ rejection, followedBy }: Found): string | null => rejection?.askedAgain ?? followedBy;

interface ShownProps {
  question: Found;
  next?: string;
  onSend(): void;
  onFollow(id: string): void;
}

function Shown({ question, next, onSend, onFollow }: ShownProps): ReactNode {
  const { chain, status, delegation, rejection, repeats, follows } = question;
  const me = useMe();
  const agent = useName(chain.at(-1) as string);
  const hop = useQuery(delegationQuery(delegation));
  const before = repeats ?? follows;
  // A copy from before that question was answered must not decide what the form starts with.
  const earlier = useQuery({ ...questionQuery(before ?? ""), enabled: before !== null, refetchOnMount: "always" });
  const reason = earlier.data?.rejection?.reason;
  const failure = earlier.data?.undelivered;
  // The agent gave no reason, so it may have rejected this answer or gone on to something else.
  const previous = follows !== null && earlier.data?.answeredBy === me.id ? earlier.data : undefined;
  const fits = previous !== undefined && writeExact(previous.schema) === writeExact(question.schema);
  const initial = repeats !== null || fits ? earlier.data?.answer : undefined;
  const later = laterOf(question);
  return (
    <article className="stack" aria-label="Question">
      <div className="row apart titled">
        <h2>{agent} has a question</h2>
        <Badge state={badgeOf(question)} />
      </div>
      <Facts
        of={{
          Chain: <Chain of={chain} />,
          Scope: hop.data && <Chips of={hop.data.scope} />,
          For: <Who id={question.to} />,
          Asked: <Relative at={question.askedAt} />,
          Room: <InRoom {...question} />,
        }}
      />
      {hop.data && <OriginalRequest chain={chain} text={hop.data.rootIntent} />}
      <div className="requested">
        <Quoted caption={`The question, in the words of ${agent}`}>
          <Plain text={wordsOf(question, reason)} />
          <Attached parts={question.parts} />
        </Quoted>
      </div>
      {status === "open" && reason !== undefined && (
        <div className="stack" role="alert">
          <p className="notice bad">{agent} rejected the last answer. Correct it below, and send it again.</p>
          <Quoted caption={`The reason, in the words of ${agent}`}>
            <Plain text={reason} />
          </Quoted>
        </div>
      )}
      {status === "open" && typeof failure === "string" && (
        <div className="stack" role="alert">
          <p className="notice bad">Sending the last answer to {agent} failed, and the question is still open.</p>
          <Quoted caption="The error">
            <Plain text={failure} />
          </Quoted>
        </div>
      )}
      {question.mayAnswer && previous && previous.answer !== null && (
        <Quoted
          caption={`Your answer to the previous question of this task${fits ? ". The form starts with it." : ""}`}
        >
          <Value of={previous.answer} />
        </Quoted>
      )}
      {question.answeredBy !== null && (
        <Quoted caption={rejection ? "The answer that was rejected" : "The answer"}>
          <Value of={question.answer} />
        </Quoted>
      )}
      {rejection && (
        <Quoted caption={`The reason, in the words of ${agent}`}>
          <Plain text={rejection.reason} />
        </Quoted>
      )}
      {!question.mayAnswer && (
        <Outcome tone={status === "answered" ? "plain" : toneOf(status)} next={next}>
          <StatusText question={question} />{" "}
          {later && (
            <button type="button" className="link" onClick={() => onFollow(later)}>
              See the new question
            </button>
          )}
        </Outcome>
      )}
      <LateAnswers question={question} />
      {/* A form takes its first values once, so it waits for them. */}
      {(before === null || earlier.isFetchedAfterMount) && (
        <Answer question={question} initial={initial} onSend={onSend} />
      )}
    </article>
  );
}

/** One question. If the agent asks again after an answer that was sent from here, the new question takes its place. */
export function Question({ id, next }: ItemProps): ReactNode {
  const me = useMe();
  const [sentAt, setSentAt] = useState(0);
  const [followed, setFollowed] = useState<string>();
  const query = useQuery({
    ...questionQuery(id),
    refetchInterval({ state: { data } }) {
      if (data?.status === "answered" && Date.now() < sentAt + CHECK.forMs) return CHECK.everyMs;
      return (data?.status === "open" || data?.status === "answered") && POLL_MS;
    },
  });
  const again = followed ?? (sentAt > 0 && query.data?.answeredBy === me.id ? laterOf(query.data) : null);
  if (again) return <Question id={again} next={next?.endsWith(again) ? undefined : next} />;
  return (
    <Loaded query={query} what="the question">
      {(question) => (
        <Shown question={question} next={next} onSend={() => setSentAt(Date.now())} onFollow={setFollowed} />
      )}
    </Loaded>
  );
}
