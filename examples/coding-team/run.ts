import { mkdir } from "node:fs/promises";
import { join } from "node:path";
import { createClient } from "legate/client";
import { endingOf } from "../stage/ending.ts";
import { isScripted } from "../stage/people.ts";
import { perform, quoted } from "../stage/perform.ts";
import { longestChain, readRecord, showRecord } from "../stage/record.ts";
import { printable } from "../stage/terminal.ts";
import { connect, connected, disconnect, failureOf } from "./connectors.ts";
import { deliverer } from "./deliverer.ts";
import { git } from "./git.ts";
import { attend } from "./people.ts";
import { type Delivered, planner } from "./planner.ts";
import { commitAt, openRepository } from "./repository.ts";
import { Runs } from "./runs.ts";
import { createSample, SAMPLE } from "./sample.ts";

const POLICY = `@id("plan-first")
forbid (principal, action == Action::"delegate", resource == Agent::"implementer")
unless { context.tree.approved.contains({ by: "leads", agent: "planner", action: "plan" }) };

@id("diff-first")
forbid (principal, action == Action::"delegate", resource == Agent::"deliverer")
unless { context.tree.approved.contains({ by: "leads", agent: "planner", action: "diff" }) };`;

/** The one coding agent is registered once for each role, so that policy and the record can tell them apart. */
const ROLES = { architect: "code:read", implementer: "code:write", reviewer: "code:review" };
/** @limit Library and CLI: The coding team's `--request` has at most {MAX_REQUEST} characters. */
const MAX_REQUEST = 16_384;
const MAX_DETAILS = 20;

interface Job {
  repo?: string;
  base?: string;
  agent?: string;
  test?: string;
  request?: string;
  rounds?: number;
  testTimeout?: number;
  env?: string[];
  approveAll?: boolean;
}

await perform<Job>(async (stage, terminal, options) => {
  const { cli, repo, base = "HEAD", env = [], rounds = 3, testTimeout = 600, approveAll = false } = options;
  const { request, test, agent } = { ...SAMPLE, ...options };
  if (request.length > MAX_REQUEST)
    throw new Error(`--request has over ${MAX_REQUEST} characters; put the rest in a file`);
  const own = repo === undefined ? undefined : await openRepository(repo);
  if (own) await commitAt(own, base);

  const [user, lead] = [stage.login("user"), stage.login("lead")];
  const [asPlanner, asDeliverer] = [await stage.server("planner"), await stage.server("deliverer")];
  const roles = Object.entries(ROLES).map(([id, scope]) => ({ login: stage.login(id), scope: [scope] }));
  const registered = ({ id, url, secret }: typeof asPlanner) => ({ id, url, secret });
  const users = [
    { id: user.id, apiKey: user.secret, scope: ["code:*"], groups: ["admin"] },
    { id: lead.id, apiKey: lead.secret, groups: ["leads"] },
  ];
  const agents = [
    { ...registered(asPlanner), scope: ["code:*"], delegatesTo: [...Object.keys(ROLES), asDeliverer.id] },
    { ...registered(asDeliverer), scope: ["code:deliver"] },
    ...roles.map(({ login: { id, secret }, scope }) => ({ id, secret, scope, connect: true })),
  ];
  await stage.open({ users, agents }, POLICY);

  let step = 0;
  function tell(who: string, text: string, details?: string): void {
    terminal.step(++step, who, text);
    const lines = details ? details.replaceAll("\t", "    ").split(/\r?\n/) : [];
    if (lines.length > MAX_DETAILS) terminal.detail(["dim", "…"]);
    for (const line of lines.slice(-MAX_DETAILS)) terminal.detail(["dim", `│ ${line}`]);
  }
  const alert = (text: string): void => (options.json ? console.error(printable(text)) : terminal.detail(text));

  const repository = own ?? (await openRepository(await createSample(join(stage.folder, "repository"))));
  const folder = join(stage.folder, "runs");
  await mkdir(folder);
  const runs = new Runs({ repository, base, folder, alert });
  const connectors = roles.map(({ login }) => connect(cli, login, { command: agent, env }, folder));
  const over = new AbortController();
  stage.onClose = async () => {
    over.abort();
    await Promise.all(connectors.map(disconnect));
    await runs.close();
  };
  await Promise.all([
    ...connectors.map(connected),
    planner({ runs, test, testSeconds: testTimeout, rounds, jumpsAhead: !own, tell }).listen(asPlanner),
    deliverer(runs).listen(asDeliverer),
  ]);
  for (const connector of connectors) failureOf(connector).catch((error) => stage.fail(error));

  terminal.line(["bold", `A team of agents at work on ${repository.path}`]);
  terminal.heading("The policy");
  for (const line of POLICY.split("\n")) terminal.line(line && `  ${line}`);
  terminal.line();
  const scripted = approveAll || (!own && isScripted(options));
  if (scripted) terminal.line("The script answers as the lead, through the API.");

  // On the sample, the script answers for the first run alone.
  let isFirstRun = true;
  const keyboard = Boolean(process.stdin.isTTY && process.stdout.isTTY && !options.json);
  const people = { lead, cli, keyboard, tell, alert, isScripted: () => approveAll || (scripted && isFirstRun) };
  attend(terminal, people, over.signal).catch((error) => stage.fail(error));

  tell(user.id, `asks the planner: "${request}"`);
  const handoff = await createClient(user).handoff("planner", { via: "gateway", intent: request });
  const outcome = await handoff.send(request);
  isFirstRun = false;
  if (over.signal.aborted) return stage.failure;
  const { state, ending: said } = endingOf(outcome);
  const ending = said.replace(/\s*\n\s*/g, " ");
  const delivered = outcome.task?.artifacts?.at(-1)?.parts[0]?.data as Delivered | undefined;
  const room = handoff.room as string;
  // After a cancel or a revocation, the task ends before the run has wound up.
  await runs.close(room);

  const record = await readRecord(user, room);
  showRecord(terminal, record);
  terminal.heading(ending);
  if (delivered) {
    terminal.line(`  The change is on the branch ${delivered.branch}:`);
    terminal.line(`  git -C ${quoted(repository.path)} show ${delivered.branch}`);
  }
  const log = await git(repository.path, [
    "log",
    "-2",
    "--no-show-signature",
    "--format=%h %an: %s",
    delivered?.commit ?? (await commitAt(repository, base)),
  ]);
  const result = { state, chain: longestChain(record), ...delivered, commits: log.split("\n"), kept: runs.kept[0] };
  terminal.result({ ...result, answered_by: scripted ? "script" : "person" });
  // A person may deny the plan or the diff, and that is an ending like any other.
  if (state === "failed" || (scripted && state !== "completed")) throw new Error(ending);
  return {
    user,
    room,
    commands: [`legate send planner ${quoted(own ? "Your next request" : request)}`, "legate delegations list"],
  };
});
