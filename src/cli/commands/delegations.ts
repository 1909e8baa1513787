import { type Command, Option } from "commander";
import { budgetText, type GivenAmount, type Spending, spendingText } from "../../authority/budget-text.ts";
import { notEmpty, wholeNumber } from "../input.ts";
import { chainText, examples, fields, fromNow, shorten, table, tree } from "../layout.ts";
import { note, print, printJson } from "../output.ts";
import { type SignInOptions, signIn, withSignIn } from "../sign-in.ts";

const STATUSES = ["pending", "active", "closed", "revoked", "expired", "denied"];
const PAGE = 500;

/** The fields of the API's `Delegation` that are shown. `--json` passes on all. */
interface Delegation {
  id: string;
  parent: string | null;
  root: string;
  room: string;
  from: string;
  to: string;
  chain: string[];
  scope: string[];
  budget: Record<string, Spending>;
  budgetLeft: Record<string, GivenAmount>;
  intent: string;
  status: string;
  outcome: string | null;
  createdAt: string;
  expiresAt: string;
  endedAt: string | null;
}

type Branch = Delegation & { children: Branch[] };
type Options = SignInOptions & { json?: boolean };

const pathOf = (id: string): string => `delegations/${encodeURIComponent(id)}`;

const spentText = ({ budget }: Delegation): string =>
  Object.entries(budget)
    .map(([unit, spending]) => spendingText(unit, spending))
    .join(", ");

async function list(options: Options & { status?: string; room?: string; limit: number }): Promise<void> {
  const { status, room, limit } = options;
  const hub = await signIn(options);
  const query = { ...(status && { status }), ...(room && { room }), limit: String(Math.min(limit + 1, PAGE)) };
  const found: Delegation[] = [];
  for await (const delegation of hub.list<Delegation>("delegations", query)) if (found.push(delegation) > limit) break;
  const shown = found.slice(0, limit);
  const limited = shown.some(spentText);
  const rows = shown.map((one) => [
    one.id,
    one.status,
    fromNow(one.createdAt),
    chainText(one.chain),
    shorten(one.scope.join(" "), 40),
    ...(limited ? [spentText(one)] : []),
    shorten(one.intent, 40),
  ]);
  if (options.json) printJson(shown);
  else if (rows.length === 0) note("No delegations.");
  else print(table([["ID", "STATUS", "OPENED", "CHAIN", "SCOPE", ...(limited ? ["SPENT"] : []), "INTENT"], ...rows]));
  if (found.length > limit) note(`These are the newest ${limit}; raise --limit for more.`);
}

async function show(id: string, options: Options): Promise<void> {
  const hub = await signIn(options);
  const asked = await hub.api<Delegation & { rootIntent: string }>("GET", pathOf(id));
  const branches = new Map<string | null, Branch>();
  for await (const delegation of hub.list<Delegation>("delegations", { tree: asked.id, limit: String(PAGE) }))
    branches.set(delegation.id, { ...delegation, children: [] });
  for (const branch of [...branches.values()].reverse()) branches.get(branch.parent)?.children.push(branch);
  // The caller may not be allowed to see the whole way up to the root.
  let top = branches.get(asked.id) ?? { ...asked, children: [] };
  for (let above = branches.get(top.parent); above; above = branches.get(top.parent)) top = above;
  if (options.json) return printJson(top);

  const describe = (node: Branch): string[] => {
    const time = node.status === "active" ? `, expires ${fromNow(node.expiresAt)}` : "";
    const [spent, left] = [spentText(node), node.endedAt === null && budgetText(node.budgetLeft)];
    return [
      `${chainText([node.from, node.to])}  ${node.status}${time}  ${node.id}${node.id === asked.id ? "  *" : ""}`,
      `scope: ${node.scope.join(" ")}`,
      ...(spent ? [`spent: ${spent}`] : []),
      ...(left ? [`left: ${left}`] : []),
      ...(node.intent && node.parent ? [`intent: ${shorten(node.intent, 100)}`] : []),
    ];
  };
  print(`${fields({ Room: asked.room, Intent: shorten(asked.rootIntent, 400) })}\n\n${tree(top, describe)}`);
}

async function revoke(id: string, options: Options & { reason?: string }): Promise<void> {
  const hub = await signIn(options);
  const body = { reason: options.reason };
  const revoked = await hub.api<Delegation & { ended: string[] }>("POST", `${pathOf(id)}/revoke`, body);
  const below = revoked.ended.length - 1;
  if (options.json) printJson(revoked);
  else if (revoked.outcome)
    print(`Nothing was revoked: the task of ${revoked.id} had already ended as ${revoked.outcome}.`);
  else if (below < 0 || revoked.status !== "revoked") print(`${revoked.id} was ${revoked.status} already.`);
  else print(`Revoked ${revoked.id}${below > 0 ? `, and ${below} below it` : ""}.`);
}

export function registerDelegations(program: Command): void {
  const group = program
    .command("delegations")
    .description("list, show and revoke delegations")
    .addHelpText("after", examples("legate delegations list --status active", "legate delegations show ID"));

  withSignIn(group.command("list"))
    .description("list the delegations that you can see, newest first")
    .addOption(new Option("--status <status>", "list only the delegations in this status").choices(STATUSES))
    .option("--room <id>", "list only the delegations in this room", notEmpty)
    .option("--limit <count>", "the most delegations to list", wholeNumber(1, 100_000), 50)
    .option("--json", "print an array of delegations")
    .addHelpText("after", examples("legate delegations list --status active"))
    .action(list);

  withSignIn(group.command("show"))
    .description("show a delegation, marked with *, among the others of its request")
    .argument("<delegation>", "the delegation's id", notEmpty)
    .option("--json", "print the root delegation, with nested children")
    .addHelpText("after", examples("legate delegations show ID"))
    .action(show);

  withSignIn(group.command("revoke"))
    .description("end a delegation and everything below it")
    .argument("<delegation>", "the delegation's id", notEmpty)
    .option("--reason <text>", "the reason, which goes into the journal")
    .option("--json", "print the delegation, with the ids of all that were ended")
    .addHelpText("after", examples('legate delegations revoke ID --reason "wrong repository"'))
    .action(revoke);
}
