import { fork } from "node:child_process";
import { type Command, Option } from "commander";
import { notEmpty, wholeNumber } from "../input.ts";
import { examples } from "../layout.ts";
import { standInFor } from "../signals.ts";
import { serverEnvironment } from "../stdio-server.ts";

/** Each is a folder of examples/, whose `run.ts` takes the options as JSON. */
const SCENARIOS = ["pr-review", "coding-team", "two-orgs", "tools"];

/** The options that only `coding-team` takes. */
const TEAM_OPTIONS = ["agent", "test", "request", "rounds", "testTimeout", "env", "approveAll"] as const;

interface DemoOptions {
  scenario: string;
  repo?: string;
  base?: string;
  head?: string;
  diff?: string;
  agent?: string;
  test?: string;
  request?: string;
  rounds?: number;
  testTimeout?: number;
  env?: string[];
  approveAll?: boolean;
  json?: boolean;
  once?: boolean;
  stay?: boolean;
}

type Misuse = (message: string) => never;

const flagOf = (option: string): string => `--${option.replace(/[A-Z]/g, "-$&").toLowerCase()}`;

function refuseOthersOptions(options: DemoOptions, misuse: Misuse): void {
  const owners: [readonly (keyof DemoOptions)[], string[]][] = [
    [["head", "diff"], ["pr-review"]],
    [TEAM_OPTIONS, ["coding-team"]],
    [
      ["repo", "base"],
      ["pr-review", "coding-team"],
    ],
  ];
  for (const [names, scenarios] of owners) {
    const given = names.find((name) => options[name] !== undefined);
    if (given && !scenarios.includes(options.scenario))
      misuse(`${flagOf(given)} is for the scenario ${scenarios.join(" or ")}`);
  }
}

/** The team's work. With no repository, it is the sample. */
async function jobOf(options: DemoOptions, misuse: Misuse): Promise<object> {
  const { repo, base, agent, test, request, rounds, testTimeout, env, approveAll } = options;
  if ((repo ?? base ?? agent ?? test ?? request ?? env) !== undefined) {
    const missing = (["repo", "agent", "test", "request"] as const).filter((name) => !options[name]?.trim());
    if (missing.length > 0)
      misuse(`--repo, --agent, --test and --request go together; add ${missing.map(flagOf).join(" and ")}`);
  }
  await serverEnvironment(env);
  return { repo, base, agent, test, request, rounds, testTimeout, env, approveAll };
}

function sourceOf({ repo, base, head, diff }: DemoOptions, misuse: Misuse): object | undefined {
  const git = Object.entries({ "--repo": repo, "--base": base, "--head": head });
  const missing = git.filter(([, value]) => !value).map(([flag]) => flag);
  if (git.every(([, value]) => value === undefined)) {
    if (diff === "") misuse("--diff needs a file");
    return diff === undefined ? undefined : { kind: "diff", file: diff };
  }
  if (diff !== undefined) misuse("give either --diff, or --repo with --base and --head, not both");
  if (missing.length > 0) misuse(`--repo, --base and --head go together; add ${missing.join(" and ")}`);
  return { kind: "git", repo, base, head };
}

async function demo(options: DemoOptions, command: Command): Promise<void> {
  const misuse: Misuse = (message) => command.error(`error: ${message}`, { exitCode: 2 });
  refuseOthersOptions(options, misuse);
  // A shell's <(…) names a descriptor of this process alone, so it is passed on as standard input.
  const descriptor = /^\/(?:dev|proc\/self)\/fd\/(\d+)$/.exec(options.diff ?? "")?.[1];
  const own =
    options.scenario === "coding-team"
      ? await jobOf(options, misuse)
      : { source: sourceOf(descriptor ? { ...options, diff: "/dev/stdin" } : options, misuse) };
  const runner = fork(
    new URL(`../../../examples/${options.scenario}/run.js`, import.meta.url),
    [JSON.stringify({ ...own, json: options.json, once: options.once, stay: options.stay, cli: process.argv[1] })],
    { stdio: [Number(descriptor ?? 0), "inherit", "inherit", "ipc"] },
  );
  await standInFor(runner);
}

export function registerDemo(program: Command): void {
  program
    .command("demo")
    .description("run an example: a hub and its agents, as processes on loopback")
    .addOption(new Option("--scenario <name>", "the example to run").choices(SCENARIOS).default("pr-review"))
    .option("--repo <dir>", "work on this git repository, not the sample")
    .option("--base <ref>", "with --repo: what the change starts from (for coding-team, default: HEAD)")
    .option("--head <ref>", "pr-review, with --repo: the change's last commit")
    .option("--diff <file>", "pr-review: review this unified diff, not the sample")
    .option("--agent <command>", "coding-team: the shell command that starts an Agent Client Protocol agent")
    .option("--test <command>", "coding-team: the shell command that runs the tests in a fresh checkout")
    .option("--request <text>", "coding-team: what the team is to do")
    .option("--rounds <count>", "coding-team: the most attempts at the change (default: 3)", wholeNumber(1, 20))
    .option(
      "--test-timeout <seconds>",
      "coding-team: stop the tests after this long (default: 600)",
      wholeNumber(1, 86_400),
    )
    .option(
      "--env <name[=value]>",
      "coding-team: give the agent this variable, such as its model's key (repeatable)",
      (value: string, earlier: string[] = []) => [...earlier, notEmpty(value)],
    )
    .option("--approve-all", "coding-team: a script approves the plan, the diff and all that the agent asks to do")
    .option("--once", "exit when the example ends; on a sample, a script answers for the people")
    .option("--json", "like --once, but print only the outcome and the chain, as JSON")
    .addOption(
      new Option("--stay", "keep the hub up and print the console's link, also without a terminal").conflicts([
        "once",
        "json",
      ]),
    )
    .addHelpText(
      "after",
      examples(
        "legate demo",
        "legate demo --repo . --base main --head HEAD --once",
        "legate demo --scenario coding-team",
        'legate demo --scenario coding-team --repo . --agent ./my-agent --test "make test" --request "Add --quiet"',
        "legate demo --scenario two-orgs",
        "legate demo --scenario tools",
      ),
    )
    .action(demo);
}
