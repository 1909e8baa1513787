import type { Command } from "commander";
import { notEmpty } from "../input.ts";
import { examples, fromNow, shorten, table } from "../layout.ts";
import { note, print, printJson } from "../output.ts";
import { type SignInOptions, signIn, withSignIn } from "../sign-in.ts";

/** The fields of the API's `Grant` that are shown. `--json` passes on all. */
interface Grant {
  id: string;
  kind: string;
  client: string;
  scope: string[];
  budgets: { unit: string; limit: number; per: string; spent?: number }[];
  expiresAt: string;
}

type Options = SignInOptions & { json?: boolean };

function budgetText({ unit, limit, per, spent }: Grant["budgets"][number]): string {
  if (per === "request") return `${limit} ${unit} per run`;
  return `${spent} of ${limit} ${unit} ${per === "grant" ? "in all" : `per ${per}`}`;
}

async function list(user: string | undefined, options: Options): Promise<void> {
  const found: Grant[] = [];
  for await (const grant of (await signIn(options)).list<Grant>("grants", user ? { user } : {})) found.push(grant);
  const rows = found.map(({ id, kind, client, scope, budgets, expiresAt }) => [
    id,
    kind,
    shorten(client, 30),
    shorten(scope.join(" "), 40),
    fromNow(expiresAt),
    budgets.map(budgetText).join(", "),
  ]);
  if (options.json) printJson(found);
  else if (rows.length === 0) note("No grants.");
  else print(table([["ID", "KIND", "TO", "SCOPE", "EXPIRES", "BUDGETS"], ...rows]));
}

async function revoke(id: string, options: Options): Promise<void> {
  const hub = await signIn(options);
  const grant = await hub.api<Grant & { endedWork: number }>("POST", `grants/${encodeURIComponent(id)}/revoke`);
  const { endedWork } = grant;
  if (options.json) printJson(grant);
  else if (endedWork === 0) print(`Revoked ${grant.id}. No work was under way with it.`);
  else print(`Revoked ${grant.id}, and ended ${endedWork} ${endedWork === 1 ? "piece" : "pieces"} of work under it.`);
}

export function registerGrants(program: Command): void {
  const group = program
    .command("grants")
    .description("list and revoke what you have granted to agents and programs")
    .addHelpText("after", examples("legate grants list"));

  withSignIn(group.command("list"))
    .description("list live grants, with what has been spent of their budgets")
    .argument("[user]", "the user whose grants an admin wants to see (default: you)", notEmpty)
    .option("--json", "print an array of grants")
    .addHelpText("after", examples("legate grants list"))
    .action(list);

  withSignIn(group.command("revoke"))
    .description("revoke a grant, and end every run and other work under it")
    .argument("<grant>", "the grant's id", notEmpty)
    .option("--json", "print the grant")
    .addHelpText("after", examples("legate grants revoke ID"))
    .action(revoke);
}
