import type { Command } from "commander";
import { UsageError } from "../failure.ts";
import { notEmpty, readStandardInput } from "../input.ts";
import { examples, fromNow, table } from "../layout.ts";
import { note, oneLine, print, printJson } from "../output.ts";
import { type SignInOptions, signIn, withSignIn } from "../sign-in.ts";

/** The fields of the API's `Account` that are shown. `--json` passes on all. */
interface Account {
  resource: string;
  kind: "oauth" | "token";
  origin: string;
  help: string | null;
  connectedAt: string | null;
  url: string;
}

type Options = SignInOptions & { json?: boolean };

const pathOf = (resource: string): string => `accounts/${encodeURIComponent(resource)}`;

async function list(options: Options): Promise<void> {
  const { items } = await (await signIn(options)).api<{ items: Account[] }>("GET", "accounts");
  const rows = items.map(({ resource, kind, origin, connectedAt }) => [
    resource,
    kind,
    origin,
    connectedAt ? fromNow(connectedAt) : "no",
  ]);
  if (options.json) printJson(items);
  else if (rows.length === 0) note("No resource takes your own account.");
  else print(table([["RESOURCE", "KIND", "AT", "CONNECTED"], ...rows]));
}

async function connect(resource: string, options: Options): Promise<void> {
  const hub = await signIn(options);
  const { items } = await hub.api<{ items: Account[] }>("GET", "accounts");
  const account = items.find((one) => one.resource === resource);
  if (!account) throw new UsageError(`${resource} takes no account of yours; \`legate accounts\` lists those that do`);
  if (account.kind === "oauth") {
    if (options.json) return printJson(account);
    note(`Open this page, sign in as yourself, and connect ${resource} there.`);
    return print(oneLine(account.url));
  }
  // An argument would show in the list of processes, and typing would show on the screen.
  if (process.stdin.isTTY)
    throw new UsageError(`pipe the token to this command, or paste it at ${account.url}. ${account.help ?? ""}`.trim());
  const token = await readStandardInput("the token", 16 * 1024);
  const connected = await hub.api<Account>("PUT", pathOf(resource), { token });
  if (options.json) printJson(connected);
  else print(`Connected your account at ${resource}.`);
}

const UPSTREAM = {
  revoked: "Its provider has revoked the tokens.",
  unsupported: "The hub cannot revoke the token there, so revoke it in that service's settings.",
  failed: "Its provider could not be told, so revoke the token in that service's settings.",
};

async function disconnect(resource: string, options: Options): Promise<void> {
  const answer = await (await signIn(options)).api<{ upstream: keyof typeof UPSTREAM }>("DELETE", pathOf(resource));
  if (options.json) printJson(answer);
  else print(`Disconnected your account at ${resource}. ${UPSTREAM[answer.upstream]}`);
}

export function registerAccounts(program: Command): void {
  const group = program
    .command("accounts")
    .description("list, connect and disconnect your own accounts at resources")
    .addHelpText("after", examples("legate accounts list", "legate accounts connect git"));

  withSignIn(group.command("list", { isDefault: true }))
    .description("list the resources that take your own account")
    .option("--json", "print an array of accounts")
    .addHelpText("after", examples("legate accounts list"))
    .action(list);

  withSignIn(group.command("connect"))
    .description("connect your account with a token from standard input, or print a link for OAuth")
    .argument("<resource>", "its id", notEmpty)
    .option("--json", "print the account")
    .addHelpText("after", examples("legate accounts connect git", "legate accounts connect tickets < token.txt"))
    .action(connect);

  withSignIn(group.command("disconnect"))
    .description("delete your tokens, and revoke them where the provider allows")
    .argument("<resource>", "its id", notEmpty)
    .option("--json", "print {upstream}")
    .addHelpText("after", examples("legate accounts disconnect git"))
    .action(disconnect);
}
