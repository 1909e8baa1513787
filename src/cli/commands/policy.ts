import { existsSync } from "node:fs";
import { type Command, InvalidArgumentError } from "commander";
import type { Reloaded } from "../../hub/index.ts";
import type { Config } from "../../hub/platform/config/schema.ts";
import { isObject, parseExactJson } from "../../net/json.ts";
import { complain, UsageError } from "../failure.ts";
import { budgetOption, notEmpty } from "../input.ts";
import { chainText, examples, table } from "../layout.ts";
import { note, print, printJson } from "../output.ts";
import { describeReload, NOT_RELOADED } from "../reloaded.ts";
import { DEFAULT_CONFIG, type SignInOptions, signIn, withSignIn } from "../sign-in.ts";
import { type Gate, gatesText } from "./approvals.ts";

type Options = SignInOptions & { json?: boolean };

interface Policy {
  id: string;
  file: string;
  line: number;
  gate?: Gate;
  logOnly?: true;
}

interface Hop {
  from: string;
  to: string;
  outcome: "allow" | "wait" | "deny";
  scope: string[];
  reason?: string;
  gates: Gate[];
  logOnly?: { policy: string; would: keyof typeof WOULD }[];
}

const WOULD = { deny: "would forbid it", wait: "would hold it for approval", fail: "would fail, and so refuse it" };

function effectOf({ gate, logOnly }: Policy): string {
  if (logOnly) return `log only: would ${gate ? `need ${gatesText([gate])}` : "forbid"}`;
  return gate ? `needs ${gatesText([gate])}` : "forbids";
}

function printSet(policies: Policy[], warnings: string[], verdict: string): void {
  for (const warning of warnings) note(`warning: ${warning}`);
  const rows = policies.map((policy) => [policy.id, `${policy.file}:${policy.line}`, effectOf(policy)]);
  if (rows.length > 0) print(table(rows));
  print(`${rows.length} ${rows.length === 1 ? "policy is" : "policies are"} ${verdict}.`);
}

async function readConfig(file: string): Promise<Config> {
  if (!existsSync(file)) throw new UsageError(`there is no ${file}; name a folder or a file of policies`);
  const { loadConfig } = await import("../../hub/platform/config/file.ts");
  return (await import("../../hub/platform/config/schema.ts")).configOf(loadConfig(file));
}

async function check(
  path: string | undefined,
  { config: file, json }: { config: string; json?: boolean },
  command: Command,
): Promise<void> {
  const { checkPolicies } = await import("../../hub/maintenance/policy-check.ts");
  // Policies can be checked where there is no config, or none of the secrets that it refers to.
  const optional = path !== undefined && command.getOptionValueSource("config") === "default";
  const config = await readConfig(file).catch((error: Error) => {
    if (!optional) throw error;
    note(`Names are not checked without a config: ${existsSync(file) ? error.message : "give one with --config"}`);
    return undefined;
  });
  const folder = path ?? config?.policies;
  if (folder === undefined) throw new UsageError(`${file} has no policies key; name a folder or a file`);
  const loaded = await checkPolicies(folder, config, note);
  const faults = "faults" in loaded ? loaded.faults : [];
  const [policies, warnings] = "set" in loaded ? [loaded.set.policies, loaded.warnings] : [[], []];
  if (faults.length > 0) process.exitCode = 1;
  if (json) printJson({ valid: faults.length === 0, policies, warnings, faults });
  else if (faults.length === 0) printSet(policies, warnings, "valid");
  else for (const fault of faults) complain(fault);
}

async function schema({ config: file }: { config: string }, command: Command): Promise<void> {
  const { knownOperations, policySchema } = await import("../../hub/maintenance/policy-check.ts");
  const config = await readConfig(file).catch((error: Error) => {
    if (command.getOptionValueSource("config") !== "default") throw error;
    if (existsSync(file)) note(`Operations are not listed without a config: ${error.message}`);
    return undefined;
  });
  print(policySchema(config ? await knownOperations(config, note) : []).trimEnd());
}

function jsonObject(text: string): object {
  const parsed = parseExactJson(text);
  if ("value" in parsed && isObject(parsed.value)) return parsed.value;
  throw new InvalidArgumentError(`It must be a JSON object, such as '{"amount": 900}'.`);
}

async function explain(
  chain: string[],
  options: Options & {
    scope?: string[];
    skill?: string;
    room?: string;
    operation?: string;
    input?: object;
    budget?: Record<string, string>;
  },
): Promise<void> {
  if (chain.length < 2) throw new UsageError("name a chain: who starts it, then at least one agent");
  const { scope, skill, room, operation, input } = options;
  if (input && operation === undefined) throw new UsageError("--input needs --operation");
  const hub = await signIn(options);
  const answer = await hub.api<{ outcome: Hop["outcome"]; hops: Hop[] }>("POST", "policies/explain", {
    chain,
    scope,
    skill,
    room,
    operation,
    input,
    budget: options.budget,
  });
  if (answer.outcome === "deny") process.exitCode = 1;
  if (options.json) return printJson(answer);
  const why = ({ outcome, reason, gates, scope }: Hop): string =>
    reason ?? (outcome === "wait" ? `needs ${gatesText(gates)}` : `scope: ${scope.join(" ")}`);
  print(table(answer.hops.map((hop) => [chainText([hop.from, hop.to]), hop.outcome, why(hop)])));
  for (const { from, to, logOnly = [] } of answer.hops)
    for (const { policy, would } of logOnly)
      print(table([[chainText([from, to]), "log only", `${policy} ${WOULD[would]}`]]));
}

async function list(options: Options): Promise<void> {
  const set = await (await signIn(options)).api<{ items: Policy[]; warnings: string[] }>("GET", "policies");
  if (options.json) printJson(set);
  else printSet(set.items, set.warnings, "in force");
}

async function reload(options: Options): Promise<void> {
  const hub = await signIn(options);
  try {
    const set = await hub.api<Reloaded & { items: Policy[] }>("POST", "policies/reload");
    if (options.json) return printJson(set);
    printSet(set.items, set.warnings, "in force");
    print(`\n${describeReload(set)}`);
  } catch (error) {
    const { code, message } = error as Error & { code?: string };
    if (code !== "policy_error" && code !== "config_error") throw error;
    for (const fault of message.split("\n")) complain(fault);
    throw new Error(`${NOT_RELOADED}; correct the faults above, and reload again`);
  }
}

export function registerPolicy(program: Command): void {
  const group = program
    .command("policy")
    .description("check, list, explain and reload policies")
    .addHelpText("after", examples("legate policy check", "legate policy explain admin assistant"));

  group
    .command("check")
    .description("validate policies, and their names against the config, with no hub")
    .argument("[path]", "a folder or a file (default: the config's folder)", notEmpty)
    .option("-c, --config <file>", "the hub's config", notEmpty, DEFAULT_CONFIG)
    .option("--json", "print {valid, policies, warnings, faults}")
    .addHelpText("after", examples("legate policy check ./policies"))
    .action(check);

  group
    .command("schema")
    .description("print the Cedar schema that policies are validated against, with each operation")
    .option("-c, --config <file>", "the hub's config", notEmpty, DEFAULT_CONFIG)
    .addHelpText("after", examples("legate policy schema > legate.cedarschema"))
    .action(schema);

  withSignIn(group.command("list"))
    .description("list the policies in force, and what each does")
    .option("--json", "print the set in force")
    .addHelpText("after", examples("legate policy list"))
    .action(list);

  withSignIn(group.command("explain"))
    .description("say whether a chain would be allowed, and why; exits 1 if it would be denied")
    .argument("<chain...>", "the id of whoever starts the work, then each agent in turn, and perhaps a resource")
    .option("--scope <scope...>", "the scope that every hop asks for (default: all that each can get)")
    .option("--skill <id>", "the skill asked of the last agent", notEmpty)
    .option("--room <id>", "the room that the work would start in", notEmpty)
    .option(
      "--operation <name>",
      "explain a call of this operation; --scope is then the scope of the last agent",
      notEmpty,
    )
    .option("--input <json>", "the arguments of that call", jsonObject)
    .option(
      "--budget <unit=amount>",
      "the budget that the work is given, such as usd=50; repeat it for more units",
      budgetOption,
    )
    .option("--json", "print {outcome, hops}")
    .addHelpText("after", examples("legate policy explain requester orchestrator deployer --scope deploy:prod"))
    .action(explain);

  for (const [parent, example] of [
    [group, "legate policy reload"],
    [program, "legate reload"],
  ] as const)
    withSignIn(parent.command("reload"))
      .description("apply changes to the policies, and to the users, agents and resources in the config")
      .option("--json", "print the set in force, and what changed")
      .addHelpText("after", examples(example))
      .action(reload);
}
