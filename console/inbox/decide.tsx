import { useMutation } from "@tanstack/react-query";
import { ArrowDown } from "lucide-react";
import { type ReactNode, type RefObject, useEffect, useRef, useState } from "react";
import { api, at, body, type Schemas } from "../api/client.ts";
import { queries, refresh } from "../api/queries.ts";
import { useMe } from "../shell/session.tsx";
import { useDraft } from "../ui/draft.ts";
import { Field, submitting } from "../ui/fields.tsx";
import { Refusal } from "../ui/states.tsx";

type Decision = "approve" | "deny";

interface Props {
  approval: Schemas["Approval"];
  /** Marks the end of what the approver must read. */
  end: RefObject<HTMLElement | null>;
}

/** The form stays in view while the page scrolls, so it says when it covers some of the request. */
function MoreBelow({ end }: Pick<Props, "end">): ReactNode {
  const own = useRef<HTMLDivElement>(null);
  const [covers, setCovers] = useState(false);
  useEffect(() => {
    const top = (element: Element | null | undefined): number => element?.getBoundingClientRect().top ?? 0;
    const measure = (): void => setCovers(top(end.current) > top(own.current?.parentElement) + 1);
    const sizes = new ResizeObserver(measure);
    for (const box of [document.body, own.current?.closest("article")]) if (box) sizes.observe(box);
    addEventListener("scroll", measure, { capture: true, passive: true });
    return () => {
      sizes.disconnect();
      removeEventListener("scroll", measure, { capture: true });
    };
  }, [end]);
  return (
    <div ref={own} className="more-below">
      {covers && (
        <button type="button" className="button small" onClick={() => end.current?.scrollIntoView({ block: "center" })}>
          <ArrowDown /> The request continues below
        </button>
      )}
    </div>
  );
}

/** The comment and the buttons. They stay for someone who is writing when another person settles the approval. */
export function Decide({ approval: { id, status, mayDecide, votes, lateVotes }, end }: Props): ReactNode {
  const me = useMe();
  const [comment, setComment] = useDraft(`vote/${id}`);
  const deciding = useMutation({
    mutationFn(decision: Decision) {
      const vote = { decision, comment: comment.trim() || undefined };
      return body(api.POST("/api/v1/approvals/{id}/decision", { ...at(id), body: vote }));
    },
    onSuccess(decided) {
      setComment("");
      queries.setQueryData(["approval", id], decided);
    },
    // A refusal is shown only once the approval has been read again, since the vote may be on record all the same.
    onError: () => queries.invalidateQueries({ queryKey: ["approval", id] }),
    onSettled: () => refresh("waiting"),
  });
  const { variables: sent, error, isPending } = deciding;
  const isRecorded = [...votes, ...lateVotes].some(({ by, decision }) => by === me.id && decision === sent);
  // What came of the vote is said at the top.
  useEffect(() => {
    if (isRecorded) end.current?.closest("article")?.firstElementChild?.scrollIntoView({ block: "center" });
  }, [isRecorded, end]);
  const refusal = <Refusal error={isRecorded ? null : error} />;
  const hasVoted = [...votes, ...lateVotes].some(({ by }) => by === me.id);
  const isLate = status !== "pending" && !isRecorded && (sent !== undefined || !hasVoted) && comment.trim() !== "";
  if (!mayDecide && !isLate) return refusal;
  return (
    <form
      className="decide stack"
      onSubmit={submitting((fields) => deciding.mutate(fields.get("decision") as Decision))}
    >
      <MoreBelow end={end} />
      {isLate && (
        <p className="notice warn" role="alert">
          This was {status} while you were writing. Your vote can no longer change that, but you can put it on record
          with your comment.
        </p>
      )}
      {/* Not an input, in which Enter would decide. */}
      <Field label="Comment (optional)">
        <textarea rows={1} maxLength={4096} value={comment} onChange={({ target }) => setComment(target.value)} />
      </Field>
      {refusal}
      <div className="row end verdict">
        <button type="submit" name="decision" value="deny" className="button bad" disabled={isPending}>
          {isLate ? "Record my denial" : "Deny"}
        </button>
        <button type="submit" name="decision" value="approve" className="button primary" disabled={isPending}>
          {isLate ? "Record my approval" : "Approve"}
        </button>
      </div>
    </form>
  );
}
