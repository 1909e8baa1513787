import type { ReactNode } from "react";
import type { Budget } from "../../src/authority/budget.ts";
import { budgetText } from "../../src/authority/budget-text.ts";
import type { Entry } from "../api/client.ts";
import { amountsText, asList, asRecord, asText, asTexts } from "../content/shapes.ts";
import { visible } from "../content/visible.ts";
import { Badge } from "../ui/badge.tsx";
import { Chips, counted } from "../ui/names.tsx";
import { Who } from "../ui/who.tsx";

/** One line on an entry. It is made of the hub's words and of ids; anything else in it is set off as code. */

export const who = (id: string | null | undefined): ReactNode => <b>{id == null ? "The hub" : <Who id={id} />}</b>;
const chips = (names: unknown): ReactNode => {
  const given = asTexts([names].flat());
  return given.length > 0 && <Chips of={given} />;
};

/** Amounts are the hub's own text: checked units, and decimal digits. */
function amounts(lead: string, given: unknown): ReactNode {
  const text = budgetText(asRecord(given) as Budget);
  return text && `${lead} ${text}`;
}

const NOTES: Record<string, string> = { believed: "a belief", assumed: "an assumption", decided: "a decision" };

function access({ type, actor, chain, data, content }: Entry): ReactNode[] {
  const times = Number(data.count) > 1 && `${data.count} times`;
  const [first] = asList(data.accesses).map(asRecord);
  const [method, path] = first ? [first.method, asList(content?.paths)[0]] : [data.method, content?.path];
  const request = chips(`${asText(method)} ${asText(path)}`.trim());
  const deed = type === "resource.accessed" ? "was accessed by" : "refused";
  const what = first
    ? [`in a burst of ${counted(Number(data.count), "request")}, starting with`, request]
    : [request, times];
  return [who(actor), deed, who(chain?.at(-1) ?? "a caller"), ...what];
}

const notRun = (handoffs: unknown): ReactNode[] =>
  asList(handoffs)
    .map(asRecord)
    .flatMap(({ agent, status }) => [
      "but the handoff to",
      who(asText(agent)),
      `never ran (approval ${asText(status)})`,
    ]);

const OUTCOMES: Record<string, string> = { not_sent: "not sent", unknown: "outcome unknown" };

function call({ type, actor, target, data }: Entry): ReactNode[] {
  const what = [data.operation !== undefined && chips(data.operation), "at", who(target)];
  if (type === "call.started")
    return [who(actor), "called", ...what, data.approval !== undefined && "with approval", amounts("for", data.charge)];
  if (type === "call.refused") return [who(actor), "was refused a call", ...what, chips(data.rule)];
  if (type === "call.interrupted") return ["The answer to the call", ...what, "was cut short"];
  const outcome = asText(data.outcome);
  const badge = <Badge state={outcome}>{OUTCOMES[outcome] ?? outcome}</Badge>;
  return [
    type === "call.resolved" ? "The outcome is now known of the call" : "The call",
    ...what,
    badge,
    data.status !== undefined && `HTTP ${Number(data.status)}`,
    amounts("with a refund of", data.refund),
  ];
}

function roomChange({ actor, target, data, content }: Entry): ReactNode[] {
  if (data.change === "joined" && data.history && data.shared === false)
    return [
      who(actor),
      "added",
      who(target),
      "who can already read",
      data.reads === "part" && "some of",
      "the room's history",
    ];
  if (data.change === "joined")
    return [who(actor), "added", who(target), data.history === false && "without the room's history"];
  if (data.change === "removed" && actor === target) return [who(actor), "left the room"];
  if (data.change === "removed") return [who(actor), "removed", who(target), "from the room"];
  return data.change === "opened"
    ? [who(actor), "opened the room"]
    : [who(actor), "labelled the room", chips(content?.label)];
}

function receipt({ type, data }: Entry): ReactNode[] {
  const { stage, status, state } = asRecord(data.receipt);
  const peer = who(asText(data.peer));
  const outcome = asText(status ?? state);
  const badge = outcome && <Badge state={outcome} />;
  const received = type === "receipt.received";
  if (received && stage === "end") return ["The partner", peer, "ended the handoff", badge];
  const what = stage === "handoff" ? "the handoff" : stage === "end" ? "the handoff's end" : "the result";
  return received
    ? ["The partner", peer, `signed a receipt for ${what}`, badge]
    : ["The hub gave", peer, `a receipt for ${what}`, badge];
}

function token({ actor, target, data }: Entry): ReactNode[] {
  const peer = who(asText(data.peer));
  if (data.kind === "grant") return [who(actor), "got a grant for the partner", peer, chips(data.scope)];
  if (data.kind === "guest") return ["The partner", peer, "got a guest token, for", who(actor), chips(data.scope)];
  return [who(actor), "got a token", target && "for", target && who(target), chips(data.scope)];
}

const raisedLimits = (raised: unknown): ReactNode[] =>
  asList(raised)
    .map(asRecord)
    .map(({ unit, from, to }) => chips(`${asText(unit)}: ${asText(from)} → ${asText(to)}`));

function words(entry: Entry): ReactNode[] {
  const { type, actor, target, chain, data } = entry;
  const delegate = who(chain?.at(-1));
  const badge = (state: unknown): ReactNode => <Badge state={asText(state)} />;
  switch (type) {
    case "delegation.opened":
      if (data.stepUpOf)
        return [
          who(actor),
          "granted the request of",
          who(target),
          "for",
          chips(data.scope),
          data.status === "pending" && "but it needs approval",
        ];
      return [
        who(actor),
        data.status === "pending" ? "asked to hand work to" : "handed work to",
        who(target),
        chips(data.scope),
        amounts("with a budget of", data.budget),
      ];
    case "delegation.refused":
      return [who(actor), "was refused a handoff", target && "to", target && who(target)];
    case "delegation.ended":
      return ["The access of", who(target), "ended", badge(data.status)];
    case "task.requested":
      return [who(actor), "has a message for", who(target), "that is held for approval"];
    case "task.not_sent":
      return ["The message was not sent to", who(target), data.state !== undefined && badge(data.state)];
    case "task.started":
      return [delegate, "started its task", chips(data.skill)];
    case "task.continued":
      return [who(actor), "sent", who(target), "a further message"];
    case "task.progress":
      return data.state && data.state !== "working"
        ? ["The task of", delegate, "is", badge(data.state)]
        : [delegate, "is working"];
    case "task.ended":
      return ["The task of", delegate, "ended", badge(data.outcome ?? data.state), ...notRun(data.notRun)];
    case "task.step":
      return [
        delegate,
        data.status === "started" ? "started a step" : "finished a step",
        chips(data.kind),
        chips(entry.content?.name),
      ];
    case "task.resumed":
      return [delegate, "resumed its task"];
    case "task.gap":
      return ["The hub may have missed updates from", delegate];
    case "task.cancel_refused":
      return [delegate, "refused to cancel its task"];
    case "push.failed":
      return ["A webhook for the task of", delegate, "failed"];
    case "notification.failed":
      return [`A notification to ${data.destination} was not delivered`];
    case "approval.requested": {
      if (data.kind === "account") return [who(actor), "needs the account of", who(chain?.[0]), "at", who(target)];
      if (data.kind === "budget") return [who(actor), "asked", who(target), `for ${amountsText(data.budget)} more`];
      const groups = asList(data.gates).map((gate) => asText(asRecord(gate).group));
      const approvers = groups.length > 0 ? <b>{[...new Set(groups)].join(" and ")}</b> : who(target);
      return [who(actor), "needs the approval of", approvers];
    }
    case "approval.decided":
      return [who(actor), data.decision === "approve" ? "approved" : "denied", "the request"];
    case "approval.late_vote":
      return [who(actor), `voted to ${asText(data.decision)} the request, too late to change its outcome`];
    case "approval.settled":
      return ["The request is", badge(data.status)];
    case "budget.raised":
      return [who(actor), "let", who(target), `spend ${amountsText(data.budget)} more`, ...raisedLimits(data.raised)];
    case "usage.reported":
      return [who(actor), `reported using ${amountsText(data.usage)}`];
    case "question.asked":
      if (data.reopens) return ["Sending the answer failed, so", who(actor), "still waits for one from", who(target)];
      return [who(actor), data.rejects ? "rejected the answer, and again asked" : "asked", who(target)];
    case "question.late_answer":
      return [who(actor), "answered too late, so this was not sent to", delegate];
    case "question.passed":
      return [who(actor), "passed the question up to", who(target)];
    case "question.answered":
      return [who(asText(data.by)), "answered", delegate];
    case "question.withdrawn":
      return ["The question of", delegate, "was withdrawn"];
    case "message.posted":
      return [who(actor), "wrote"];
    case "mention.refused":
      return [
        "A message of",
        who(actor),
        "did not reach",
        data.name === undefined ? "an unknown name" : chips(data.name),
        chips(data.rule),
      ];
    case "mention.new_conversation":
      return ["A message of", who(actor), "started a new conversation with", who(asText(data.name))];
    case "note.posted":
      return [who(actor), data.kind === "context" ? "shared context" : `noted ${NOTES[asText(data.kind)]}`];
    case "token.issued":
      return token(entry);
    case "receipt.issued":
    case "receipt.received":
      return receipt(entry);
    case "peer.added":
      return [who(asText(data.peer)), "was named as a partner", chips(data.issuer)];
    case "peer.problem":
      return ["The agents of the partner", who(asText(data.peer)), "cannot be read"];
    case "peer.refused":
      return ["A request of", data.peer ? who(asText(data.peer)) : "an unknown hub", "was refused", chips(data.rule)];
    case "token.refused":
      return [who(actor), "was refused a token", target && "for", target && who(target)];
    case "request.refused":
      return ["A request", actor && "of", actor && who(actor), "was refused", chips(data.route)];
    case "resource.accessed":
    case "resource.refused":
      return access(entry);
    case "call.started":
    case "call.ended":
    case "call.interrupted":
    case "call.resolved":
    case "call.refused":
      return call(entry);
    case "account.connected":
      return [who(actor), "connected their account at", who(target)];
    case "account.disconnected":
      return ["The account of", who(asText(data.user)), "at", who(target), `was disconnected: ${asText(data.cause)}`];
    case "user.logged_out":
      return [who(target), `logged out at ${asText(data.provider)}`];
    case "user.unconfirmed":
      return [who(target), `could not be confirmed: ${asText(data.problem)}`];
    case "user.suspended":
      return [who(target), `lost their access: ${asText(data.cause)}`];
    case "user.reinstated":
      return [who(target), `was confirmed again by ${asText(data.provider)}`];
    case "room.changed":
      return roomChange(entry);
    case "policy.logged":
      return ["A log-only policy would have stopped a message from", who(actor)];
    case "content.erased":
      return [who(actor), `erased the content of ${counted(asList(data.entries).length, "entry", "entries")}`];
    default:
      return [who(actor), chips(visible(type)), target && who(target)];
  }
}

export function Headline({ entry }: { entry: Entry }): ReactNode {
  return [...words(entry).filter(Boolean).entries()].map(([place, word]) => <span key={place}>{word} </span>);
}
