import type { Command } from "commander";
import { UsageError } from "../failure.ts";
import { readStandardInput } from "../input.ts";
import { fields, shorten, table } from "../layout.ts";
import { note, print, printJson } from "../output.ts";
import { postOnce } from "../post-once.ts";
import {
  budgetsOf,
  definitionOf,
  listAll,
  type Options,
  type Principal,
  pathOf,
  principalGroup,
  type Settings,
  stateOf,
  warnOfBudgets,
  whereDisabled,
  withSettings,
} from "../principals.ts";
import { signIn } from "../sign-in.ts";
import { registerUserChecks } from "./user-checks.ts";

/** The fields of the API's user that are shown. `--json` passes on all. */
type User = Principal & { groups: string[]; name?: string; email?: string; apiKey?: string };

type UserSettings = Options & Settings & { name?: string; email?: string; passwordStdin?: boolean; password?: boolean };

const MAX_PASSWORD_BYTES = 4096;

async function list(options: Options): Promise<void> {
  const users = await listAll<User>("user", options);
  if (options.json) return printJson(users);
  if (users.length === 0) return note("No users were found.");
  const rows = users.map((user) => [
    user.id,
    stateOf(user),
    user.origin,
    shorten(user.groups.join(" "), 40),
    shorten(user.scope.join(" "), 60),
  ]);
  print(table([["ID", "STATE", "ORIGIN", "GROUPS", "SCOPE"], ...rows]));
}

function describe(user: User, { json }: Options): void {
  const shown = {
    Id: user.id,
    Name: user.name,
    Email: user.email,
    State: stateOf(user),
    Disabled: whereDisabled(user),
    Origin: user.origin,
    Groups: user.groups.join(" "),
    Scope: user.scope.join(" ") || "none, so this user can start no work",
    Budgets: budgetsOf(user),
    "API key (shown once)": user.apiKey,
  };
  if (json) printJson(user);
  else print(fields(shown));
}

/** Null removes the password, and undefined leaves it. */
async function passwordOf({ passwordStdin, password }: UserSettings): Promise<string | null | undefined> {
  if (!passwordStdin) return password === false ? null : undefined;
  if (password === false) throw new UsageError("give only one of --password-stdin and --no-password");
  if (process.stdin.isTTY) throw new UsageError("a terminal would show the password; send it from a pipe or a file");
  return (await readStandardInput("the password", MAX_PASSWORD_BYTES)).replace(/\r?\n$/, "");
}

const userDefinition = async (options: UserSettings): Promise<object> =>
  definitionOf(options, { name: options.name, email: options.email, password: await passwordOf(options) });

const withUserSettings = (command: Command): Command =>
  withSettings(command, ["scope", "groups", "budgets"])
    .option("--name <name>", "the name that people see")
    .option("--email <address>", "where their notifications go")
    .option("--password-stdin", "read a password, for signing in with a browser, from standard input");

export function registerUsers(program: Command): void {
  const { group, command, about, change, addEndings } = principalGroup<User>(program, {
    kind: "user",
    description: "add and manage the people who hand out work and approve it",
    sample: "analyst",
    show: (_, user, options) => describe(user, options),
  });

  command("list", "list users", "").action(list);
  about("show", "show a user").action(async (id, options) =>
    describe(await (await signIn(options)).api<User>("GET", pathOf("user", id)), options),
  );
  withUserSettings(
    about(
      "add",
      "add a user; one with no password is given an API key",
      'analyst --scope "reports:*" --groups finance',
    ),
  ).action(async (id, options) => {
    const definition = { ...(await userDefinition(options)), id };
    const hub = await signIn(options);
    describe(await postOnce<User>(hub, "users", definition), options);
    await warnOfBudgets(hub, options);
  });
  withUserSettings(
    about(
      "edit",
      "change a user's settings",
      "analyst --budgets usd=500/month",
      "analyst --password-stdin < password.txt",
    ),
  )
    .option("--no-password", "remove the password")
    .action(async (id, options) => void (await change(id, await userDefinition(options), options)));
  addEndings();
  registerUserChecks(group);
}
