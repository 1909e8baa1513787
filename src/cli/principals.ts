import { type Command, InvalidArgumentError, Option } from "commander";
import { writeExact } from "../authority/exact-json.ts";
import type { HubLink } from "../sdk/hub-link.ts";
import { UsageError } from "./failure.ts";
import { notEmpty, readJsonFile } from "./input.ts";
import { examples } from "./layout.ts";
import { print, printJson } from "./output.ts";
import { type SignInOptions, signIn, withSignIn } from "./sign-in.ts";
import { warnOfUnits } from "./units.ts";

/** What `legate users`, `legate agents` and `legate resources` share. */

type Kind = "user" | "agent" | "resource";

export type Options = SignInOptions & { json?: boolean };

interface PrincipalBudget {
  unit: string;
  limit: string;
  per: string;
}

/** The fields that the API gives for a principal of any kind. */
export interface Principal {
  id: string;
  origin: string;
  disabled: boolean;
  disabledBy?: ("config" | "api")[];
  scope: string[];
  budgets?: PrincipalBudget[];
}

export const pathOf = (kind: Kind, id: string): string => `${kind}s/${encodeURIComponent(id)}`;

export const stateOf = ({ disabled }: Principal): string => (disabled ? "disabled" : "enabled");

export const whereDisabled = ({ disabledBy = [] }: Principal): string =>
  disabledBy.map((by) => (by === "config" ? "in the config file" : "by an admin")).join(", and ");

export const budgetsOf = ({ budgets = [] }: Principal): string =>
  budgets.map(({ unit, limit, per }) => `${unit}=${limit}/${per}`).join(" ");

export async function listAll<P extends Principal>(kind: Kind, options: Options): Promise<P[]> {
  const found: P[] = [];
  for await (const principal of (await signIn(options)).list<P>(`${kind}s`)) found.push(principal);
  return found;
}

/** An option's parser. The hub checks the three parts. */
function budgetsOption(value: string, earlier: PrincipalBudget[] | false = []): PrincipalBudget[] {
  const [, unit, limit, per] = /^([^=/]+)=([^=/]+)\/([^=/]+)$/.exec(value) ?? [];
  if (!unit || !limit || !per) throw new InvalidArgumentError("It must be like usd=500/request or calls=10000/1d.");
  return [...(earlier || []), { unit, limit, per }];
}

/** The options that set a list, by the key of that list. Each replaces the whole list. */
const LISTS = {
  scope: ["--scope <scope...>", "the most authority that it can ever be given"],
  groups: ["--groups <group...>", "the groups that policies and approvals see; admin manages the hub"],
  ownScope: ["--own-scope <scope...>", "the scopes that the agent may use when it starts work with no user behind it"],
  delegatesTo: ["--delegates-to <id...>", "the agents that this agent may hand work to"],
  labels: ["--labels <label...>", "labels that policies can test"],
  budgets: ["--budgets <unit=limit/per...>", "limits on spending, such as usd=500/request or calls=10000/1d"],
} as const;

type List = keyof typeof LISTS;

/** `false` empties a list. */
export type Settings = { [Key in List]?: unknown[] | false } & { settings?: string };

/** Adds the options that set these lists, and `--settings`. An `edit` can also empty each list. */
export function withSettings(command: Command, lists: List[]): Command {
  for (const key of lists) {
    const option = new Option(LISTS[key][0], LISTS[key][1]);
    command.addOption(key === "budgets" ? option.argParser(budgetsOption) : option);
    if (command.name() === "edit")
      command.option(`--no-${option.name()}`, `empty the list that --${option.name()} sets`);
  }
  return command.option(
    "--settings <file>",
    'a JSON file with any other config keys, such as {"auth": {"bearer": "…"}} for an agent',
    notEmpty,
  );
}

/** Taken as it stands, a reference to a variable would become the secret. */
function readSettings(file: string): object {
  const settings = readJsonFile(file);
  const [reference] = /\$\{[A-Za-z_][^}"]*\}/.exec(writeExact(settings)) ?? [];
  if (reference)
    throw new Error(`${file} holds ${reference}, which only the config file expands; write the value itself`);
  return settings;
}

/** The keys that the options set. Secrets come only from a file: other users can read a command line. */
export function definitionOf(options: Settings, more: object = {}): object {
  const lists = (Object.keys(LISTS) as List[]).map((key) => [key, options[key] === false ? [] : options[key]]);
  const given = [...lists, ...Object.entries(more)].filter(([, value]) => value !== undefined);
  return { ...(options.settings && readSettings(options.settings)), ...Object.fromEntries(given) };
}

export const warnOfBudgets = (hub: HubLink, { budgets }: Options & Settings): Promise<void> =>
  warnOfUnits(hub, [...new Set(((budgets || []) as PrincipalBudget[]).map(({ unit }) => unit))]);

/** Prints a principal that has just been changed. */
type Show<P> = (hub: HubLink, principal: P, options: Options) => void | Promise<void>;

interface Group<P> {
  group: Command;
  /** Adds a subcommand that talks to the hub. */
  command(name: string, description: string, ...shown: string[]): Command;
  /** The same, for one principal. */
  about(name: string, description: string, ...shown: string[]): Command;
  /** Sends a change, and prints the principal. */
  change(id: string, changes: object, options: Options): Promise<P>;
  /** Adds `disable`, `enable` and `remove`. */
  addEndings(): void;
}

/** Adds the command for one kind of principal. `sample` is the id in its examples. */
export function principalGroup<P extends Principal>(
  program: Command,
  { kind, description, sample, show }: { kind: Kind; description: string; sample: string; show: Show<P> },
): Group<P> {
  const group = program
    .command(`${kind}s`)
    .description(description)
    .addHelpText("after", examples(`legate ${kind}s list`, `legate ${kind}s add --help`));
  const command: Group<P>["command"] = (name, description, ...shown) =>
    withSignIn(group.command(name))
      .description(description)
      .option("--json", "print JSON")
      .addHelpText("after", examples(...shown.map((example) => `legate ${kind}s ${name} ${example}`.trim())));
  const about: Group<P>["about"] = (name, description, ...shown) =>
    command(name, description, ...(shown.length > 0 ? shown : [sample])).argument(
      `<${kind}>`,
      `the ${kind}'s id`,
      notEmpty,
    );

  async function change(id: string, changes: object, options: Options): Promise<P> {
    if (Object.keys(changes).length === 0) throw new UsageError("name something to change; see --help");
    const hub = await signIn(options);
    const changed = await hub.api<P>("PATCH", pathOf(kind, id), changes);
    await show(hub, changed, options);
    await warnOfBudgets(hub, options);
    return changed;
  }

  function addEndings(): void {
    const ends = kind === "resource" ? "stop the calls to it" : "revoke its delegations";
    about("disable", `disable one ${kind}, wherever it is defined, and ${ends}`).action(async (id, options) => {
      await change(id, { disabled: true }, options);
    });
    about("enable", `enable one ${kind} that an admin has disabled`).action(async (id, options) => {
      if ((await change(id, { disabled: false }, options)).disabled)
        throw new Error(`${id} is still disabled in the config file; edit that, and run \`legate reload\``);
    });
    about("remove", `remove one ${kind}, and ${ends}`).action(async (id, options: Options) => {
      await (await signIn(options)).api("DELETE", pathOf(kind, id));
      if (options.json) printJson({ id, removed: true });
      else print(kind === "resource" ? `Removed ${id}.` : `Removed ${id}, and revoked its delegations.`);
    });
  }
  return { group, command, about, change, addEndings };
}
