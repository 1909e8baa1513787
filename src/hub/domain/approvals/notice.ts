import { approvalTitle } from "../../../authority/approval-title.ts";
import { budgetText } from "../../../authority/budget-text.ts";
import { digest } from "../../../authority/claims.ts";
import { visible } from "../../../authority/visible.ts";
import { readEntry } from "../../platform/journal/read.ts";
import { findPrincipal } from "../directory/principals.ts";
import type { Uses } from "../services.ts";
import { type Approval, stepUpBehind } from "./approvals.ts";
import type { Notice } from "./channels/channel.ts";
import { type Destination, isPersonal } from "./destinations.ts";
import type { Waiting } from "./waiting.ts";

/** What each destination is told. */

/**
 * Even with every character escaped, a line fits in one of Slack's blocks.
 * @limit Delegations and policies: A line of a notification has at most {LINE_LENGTH} characters.
 */
const LINE_LENGTH = 300;

/** One short line, which hides nothing, and in which a mail program finds no URL that could pass for the hub's link. */
export function asLine(words: string): string {
  const shown = visible(words.replace(/\s+/g, " ").slice(0, 4 * LINE_LENGTH));
  const characters = [...shown.replace(/:(?=\/\/)|(?<=\bwww)\./gi, "[$&]").trim()];
  return characters.length > LINE_LENGTH ? `${characters.slice(0, LINE_LENGTH - 1).join("")}…` : characters.join("");
}

const textIn = (value: unknown): string | undefined => (typeof value === "string" && value !== "" ? value : undefined);

function titleOf(approval: Approval, stepUp: Approval | undefined): string {
  const { requester, budget } = approval;
  return budget ? `${requester} asks to spend ${budgetText(budget)} more` : approvalTitle({ ...approval, stepUp });
}

/** People choose their own names, so the id always stands beside one. */
const named = (id: string, name: string | undefined): string => (name === undefined ? id : `${id} (${name})`);

export async function noticeOf(
  { store, config }: Uses<"store" | "config">,
  waiting: Waiting,
  destination: Destination,
  recipient: string,
): Promise<Notice> {
  const { id, seq, approval, delegation, person } = waiting;
  const noun = approval ? "approval" : "question";
  const link = `${config.url}/inbox/${noun}s/${id}`;
  const messageId = `msg_${digest(`${id} ${recipient}`)}`;
  const common = { id: messageId, about: id, seq, link };

  // The others who read this destination may not be in the room, so they learn only whom it waits for.
  if (person && !isPersonal(destination) && !destination.allApprovals) {
    const title = asLine(`${approval ? "An approval" : "A question"} waits for ${named(person.id, person.name)}`);
    return { ...common, title, lines: [], event: { type: `${noun}.waiting`, id, user: person.id, link } };
  }

  const stepUp = approval && (await stepUpBehind(store, approval));
  const written = (await readEntry(store, stepUp?.seq ?? seq))?.content ?? {};
  const words = destination.content ? textIn(written.intent ?? written.reason ?? written.text) : undefined;
  const excerpt = words && asLine(words);
  const { chain } = delegation;
  const root = await findPrincipal(store, chain[0] as string);
  const deadline = approval && new Date(approval.deadline).toISOString();
  const facts = {
    For: named(chain[0] as string, root?.kind === "user" ? root.name : undefined),
    Action: approval?.kind === "action" ? textIn(written.action) : undefined,
    Operation: approval?.kind === "call" ? textIn(written.operation) : undefined,
    Scope: approval?.scope.join(" "),
    Needs: approval?.gates.map(({ quorum, group }) => `${quorum} of ${group}`).join(", "),
    Expires: deadline && `${deadline.slice(0, 16).replace("T", " ")} UTC`,
    "In the requester's words": words,
  };
  const lines = Object.entries(facts).flatMap(([name, value]) => (value ? asLine(`${name}: ${value}`) : []));
  if (!approval) return { ...common, title: asLine(`${chain.at(-1)} has a question for you`), lines };

  const { kind, requester, target, scope, budget, gates, room_id: room } = approval;
  const asked = { id, kind, requester, target, chain, scope, budget: budget ?? undefined, gates, room, deadline };
  const event = { type: "approval.requested", ...asked, url: `${config.url}/api/v1/approvals/${id}`, link, excerpt };
  return { ...common, title: asLine(titleOf(approval, stepUp)), lines, event };
}
