import { type Command, Option } from "commander";
import { LAPSED } from "../../authority/approval-text.ts";
import { budgetText, type GivenAmount } from "../../authority/budget-text.ts";
import { writeExact } from "../../authority/exact-json.ts";
import { visible } from "../../authority/visible.ts";
import { notEmpty, wholeNumber } from "../input.ts";
import { chainText, examples, fields, fromNow, shorten, table } from "../layout.ts";
import { note, print, printJson } from "../output.ts";
import { postOnce } from "../post-once.ts";
import { type SignInOptions, signIn, withSignIn } from "../sign-in.ts";

const STATUSES = ["pending", "approved", "denied", "expired", "withdrawn", "all"];

const COVERS: Record<string, string> = {
  call: "this one call, with exactly these arguments",
  access: "any number of calls within the scope, with any arguments, until the task ends",
  budget: "raising the limits of this task, and of those above it, until it can spend that much more",
};

export interface Gate {
  policy: string;
  group: string;
  quorum: number;
}

interface Vote {
  by: string;
  decision: string;
  comment: string | null;
}

/** The fields of the API's `Approval` that are shown. `--json` passes on all. */
interface Approval {
  id: string;
  kind: string;
  status: string;
  reason: string | null;
  requester: string;
  user: string;
  target: string;
  chain: string[];
  scope: string[];
  budget: Record<string, GivenAmount> | null;
  handoffBudget?: Record<string, GivenAmount>;
  charge?: Record<string, GivenAmount>;
  room: string;
  rootIntent: string;
  request: Record<string, unknown> | null;
  gates: Gate[];
  tally: (Gate & { approvals: number })[];
  votes: (Vote & { lapsed: string | null })[];
  lateVotes: Vote[];
  stepUp: { chain: string[]; reason: string | null } | null;
  gate: { approval: string; status: string; reason: string | null; groups: string[] } | null;
  uncollected: boolean;
  deadline: string;
}

type Options = SignInOptions & { json?: boolean };

const pathOf = (id: string): string => `approvals/${encodeURIComponent(id)}`;

function whatText({ kind, requester, target, budget, stepUp }: Approval): string {
  if (stepUp) return `more scope for ${target}`;
  if (kind === "action") return `${kind} ${requester}`;
  return budget ? `${kind}: ${budgetText(budget)} more` : `${kind} ${target}`;
}

export function gatesText(gates: Gate[]): string {
  return gates.map(({ policy, group, quorum }) => `${quorum} of ${group} (${policy})`).join(" and ");
}

const tallyText = ({ tally }: Approval): string =>
  tally.map(({ approvals, quorum, group }) => `${approvals} of the ${quorum} needed from ${group}`).join(", and ");

/** A step-up that the user granted stands as its gate does. */
function outcomeText({ status, reason, gate }: Approval): string {
  if (gate?.status === "pending")
    return `${reason}, and still waiting for ${gate.groups.join(" and ")} (approval ${gate.approval})`;
  return `${gate?.status ?? status}: ${gate?.reason ?? reason}`;
}

async function list(options: Options & { status: string; room?: string; limit: number }): Promise<void> {
  const { status, room, limit } = options;
  const hub = await signIn(options);
  const query = { ...(status !== "all" && { status }), ...(room && { room }) };
  const found: Approval[] = [];
  for await (const approval of hub.list<Approval>("approvals", query)) if (found.push(approval) > limit) break;
  const shown = found.slice(0, limit);
  const rows = shown.map((approval) => [
    approval.id,
    approval.gate?.status === "pending" ? "at a gate" : (approval.gate?.status ?? approval.status),
    whatText(approval),
    chainText(approval.chain),
    approval.status === "pending" ? fromNow(approval.deadline) : "",
    shorten(approval.rootIntent, 40),
  ]);
  if (options.json) printJson(shown);
  else if (rows.length === 0) note(status === "all" ? "No approvals." : `No ${status} approvals.`);
  else print(table([["ID", "STATUS", "WHAT", "CHAIN", "DEADLINE", "INTENT"], ...rows]));
  if (found.length > limit) note(`These are the newest ${limit}; raise --limit for more.`);
}

/** The request as JSON, and then its diffs and longer texts, behind a margin so that no line poses as the hub's. */
async function requestText(request: unknown): Promise<string[]> {
  const { diffLines, liftPassages } = await import("../../authority/diff-text.ts");
  const { rest, passages } = liftPassages(request);
  const shown = passages.map(({ label, kind, text }) => {
    const lines = kind === "diff" ? diffLines(text).map((line) => line.text) : text.split("\n").map(visible);
    return [`${label}:`, ...lines.map((line) => `│ ${line}`)].join("\n");
  });
  return [writeExact(rest, undefined, 2), ...shown];
}

async function show(id: string, options: Options): Promise<void> {
  const approval = await (await signIn(options)).api<Approval>("GET", pathOf(id));
  if (options.json) return printJson(approval);
  const { kind, status, request, votes, lateVotes, stepUp } = approval;
  const facts = fields({
    Status: status === "pending" ? `pending, until ${approval.deadline}` : outcomeText(approval),
    Ran: approval.uncollected ? "no: the program that asked has not come back for it" : null,
    What: whatText(approval),
    "Asked by": `${stepUp ? approval.target : approval.requester}, for ${approval.user}`,
    Chain: chainText(stepUp?.chain ?? approval.chain),
    Scope: approval.scope.join(" "),
    Budget: approval.handoffBudget && budgetText(approval.handoffBudget),
    Price: approval.charge && budgetText(approval.charge),
    Needs:
      kind === "account"
        ? `${approval.user} to run \`legate accounts connect ${approval.target}\``
        : gatesText(approval.gates) || `the approval of ${approval.user}`,
    Approvals: votes.length > 0 ? tallyText(approval) || null : null,
    Room: approval.room,
    Intent: approval.rootIntent,
    Covers: COVERS[kind] ?? null,
    Warning:
      kind === "handoff" && !stepUp && request?.content === null
        ? "no content was declared, so any could be sent"
        : null,
  });
  const cast = table([
    ...votes.map(({ by, decision, comment, lapsed }) => [
      by,
      lapsed ? `${decision} (${LAPSED[lapsed]})` : decision,
      comment ?? "",
    ]),
    ...lateVotes.map(({ by, decision, comment }) => [by, `${decision} (came too late)`, comment ?? ""]),
  ]);
  // Never cut short: the approver must see all that they approve.
  print(
    [facts, ...(await requestText(stepUp ? { reason: stepUp.reason } : request)), cast].filter(Boolean).join("\n\n"),
  );
}

async function decide(decision: string, id: string, options: Options & { comment?: string }): Promise<void> {
  const hub = await signIn(options);
  const approval = await postOnce<Approval>(hub, `${pathOf(id)}/decision`, { decision, comment: options.comment });
  if (options.json) printJson(approval);
  else if (approval.status === "pending")
    print(`Recorded. It is still pending, and needs ${gatesText(approval.gates)}. It has ${tallyText(approval)}.`);
  else print(`${approval.id} is ${outcomeText(approval)}`);
}

export function registerApprovals(program: Command): void {
  const group = program
    .command("approvals")
    .description("list, show and decide approvals")
    .addHelpText("after", examples("legate approvals list", "legate approvals approve ID"));

  withSignIn(group.command("list", { isDefault: true }))
    .description("list the approvals that you can see, newest first")
    .addOption(
      new Option("--status <status>", "list only the approvals in this status").choices(STATUSES).default("pending"),
    )
    .option("--room <id>", "list only the approvals in this room", notEmpty)
    .option("--limit <count>", "the most approvals to list", wholeNumber(1, 100_000), 50)
    .option("--json", "print an array of approvals")
    .addHelpText("after", examples("legate approvals list --status all"))
    .action(list);

  withSignIn(group.command("show"))
    .description("show what an approval is for, who asks for it, and for whom")
    .argument("<approval>", "the approval's id", notEmpty)
    .option("--json", "print the approval")
    .addHelpText("after", examples("legate approvals show ID"))
    .action(show);

  for (const decision of ["approve", "deny"]) {
    withSignIn(group.command(decision))
      .description(`${decision} a request that waits for you or for one of your groups`)
      .argument("<approval>", "the approval's id", notEmpty)
      .option("--comment <text>", "a comment, which goes into the room and the journal")
      .option("--json", "print the approval")
      .addHelpText("after", examples(`legate approvals ${decision} ID --comment "see ticket 4711"`))
      .action((id, options) => decide(decision, id, options));
  }
}
