import { type Command, Option } from "commander";
import type { AgentCard } from "../../a2a/card/model.ts";
import type { HubLink } from "../../sdk/hub-link.ts";
import { UsageError } from "../failure.ts";
import { notEmpty, readJsonFile, wholeNumber } from "../input.ts";
import { examples, fromNow, shorten, table } from "../layout.ts";
import { note, print, printJson } from "../output.ts";
import { type SignInOptions, signIn, withSignIn } from "../sign-in.ts";

const PAGE = 500;

/** The fields of the API's `Agent` that are shown. `--json` passes on all. */
interface Agent {
  id: string;
  disabled: boolean;
  url?: string;
  scope: string[];
  delegatesTo: string[];
  workload?: Workload;
  card: AgentCard | null;
  signature: string;
  health: { status: string; problems: string[]; checkedAt: string | null };
  presence?: {
    connected: boolean;
    replicas: { id: string; since: string }[];
    lastSeen: string | null;
  } | null;
  warnings: string[];
  gateway: string;
}

type Options = SignInOptions & { json?: boolean };
type Filters = { skill?: string; tag?: string; mediaType?: string; limit: number };

type Workload = { issuer: string; subject: string };

interface Settings {
  connect?: boolean;
  url?: string;
  card?: string;
  cardKeys?: string;
  requireSignature?: boolean;
  scope?: string[];
  delegatesTo?: string[];
  workload?: Workload;
  settings?: string;
}

const pathOf = (id: string): string => `agents/${encodeURIComponent(id)}`;
const stateOf = ({ disabled, health }: Agent): string => (disabled ? "disabled" : health.status);

export function presenceOf({ presence }: Pick<Agent, "presence">): string {
  if (!presence) return "";
  const { connected, replicas, lastSeen } = presence;
  if (connected) return `connected, ${replicas.length} ${replicas.length === 1 ? "replica" : "replicas"}`;
  return lastSeen ? `away, last seen ${fromNow(lastSeen)}` : "never connected";
}

async function list(words: string[], options: Options & Filters): Promise<void> {
  const hub = await signIn(options);
  const { skill, tag, mediaType, limit } = options;
  const agents: Agent[] = [];
  let cursor: string | null = "";
  while (cursor !== null && agents.length < limit) {
    const asked = {
      skill,
      tag,
      mediaType,
      q: words.join(" "),
      cursor,
      limit: `${Math.min(PAGE, limit - agents.length)}`,
    };
    const query = new URLSearchParams(Object.entries(asked).filter((entry): entry is [string, string] => !!entry[1]));
    const found: { items: Agent[]; next: string | null } = await hub.api("GET", `agents?${query}`);
    agents.push(...found.items);
    cursor = found.next;
  }
  if (options.json) return printJson(agents);
  if (agents.length === 0) return note("No agents were found.");
  const ifAnyConnects = (cell: string): string[] => (agents.some(({ presence }) => presence) ? [cell] : []);
  const rows = agents.map((agent) => [
    agent.id,
    stateOf(agent),
    ...ifAnyConnects(presenceOf(agent)),
    agent.signature,
    shorten(agent.card?.name ?? "", 32),
    shorten(agent.card?.skills.map(({ id }) => id).join(", ") ?? "", 60),
  ]);
  print(table([["ID", "HEALTH", ...ifAnyConnects("PRESENCE"), "SIGNATURE", "NAME", "SKILLS"], ...rows]));
  if (cursor !== null) note("There are more; raise --limit.");
}

function describe(agent: Agent & { secret?: string }, { json }: Options): void {
  if (json) {
    printJson(agent);
    return;
  }
  const { card, health } = agent;
  const rows = {
    Id: [agent.id],
    Name: [card?.name],
    Description: [shorten(card?.description ?? "", 400)],
    URL: [agent.url],
    Gateway: [agent.gateway],
    Health: [stateOf(agent) + (health.checkedAt ? `, checked ${fromNow(health.checkedAt)}` : "")],
    Presence: [presenceOf(agent)],
    Replica: agent.presence?.replicas.map(({ id, since }) => `${id}, connected ${fromNow(since)}`) ?? [],
    Problem: health.problems,
    Signature: [agent.signature],
    Scope: [agent.scope.join(" ") || "none, so it can be given no work"],
    "Delegates to": [agent.delegatesTo.join(" ")],
    Workload: [agent.workload && `${agent.workload.issuer}=${agent.workload.subject}`],
    Interface: card?.supportedInterfaces.map((at) => `${at.protocolBinding} ${at.protocolVersion} ${at.url}`) ?? [],
    Skill: card?.skills.map(({ id, description }) => shorten(`${id}: ${description}`, 120)) ?? [],
    Warning: agent.warnings,
    "Secret (shown once)": [agent.secret],
  };
  print(
    table(
      Object.entries(rows).flatMap(([label, values]) => values.flatMap((value) => (value ? [[label, value]] : []))),
    ),
  );
}

/** Secrets, such as `auth`, come only from a file: other users can read a command line. */
function definitionOf(options: Settings): object {
  const { url, connect, card, cardKeys, requireSignature, scope, delegatesTo, workload, settings } = options;
  const fromFile = (file: string | undefined): object | undefined =>
    file === undefined ? undefined : readJsonFile(file);
  const given = {
    url,
    connect,
    card: fromFile(card),
    cardKeys: fromFile(cardKeys),
    requireSignature,
    scope,
    delegatesTo,
    workload,
  };
  return {
    ...fromFile(settings),
    ...Object.fromEntries(Object.entries(given).filter(([, value]) => value !== undefined)),
  };
}

/** A new way to reach the agent takes the place of the others. */
function replacedBy({ url, card, connect }: Settings): object {
  if (connect) return { url: null, card: null };
  return { ...(url && { card: null }), ...((url || card) && { connect: null }) };
}

const get = (hub: HubLink, id: string): Promise<Agent> => hub.api<Agent>("GET", pathOf(id));

async function add(id: string, options: Options & Settings): Promise<void> {
  const definition = definitionOf(options);
  const hub = await signIn(options);
  const added = await hub.api<Agent & { secret?: string }>("POST", "agents", { ...definition, id });
  // The secret is shown only once, so a failure to read the card must not lose it.
  const unread = { card: null, warnings: [], health: { status: "unknown", problems: [], checkedAt: null } };
  describe({ ...added, ...(await get(hub, id).catch(() => unread)) }, options);
}

async function change(id: string, changes: object, options: Options): Promise<void> {
  if (Object.keys(changes).length === 0) throw new UsageError("name something to change; see --help");
  const hub = await signIn(options);
  await hub.api("PATCH", pathOf(id), changes);
  describe(await get(hub, id), options);
}

async function refresh(id: string, options: Options & { allowUnsigned?: boolean }): Promise<void> {
  const hub = await signIn(options);
  const agent = await hub.api<Agent>("POST", `${pathOf(id)}/refresh`, { allowUnsigned: options.allowUnsigned });
  describe(agent, options);
  if (agent.health.problems.length > 0) throw new Error(`no new card was adopted: ${agent.health.problems[0]}`);
}

async function remove(id: string, options: Options): Promise<void> {
  await (await signIn(options)).api("DELETE", pathOf(id));
  if (options.json) printJson({ id, removed: true });
  else print(`Removed ${id}, and revoked its delegations.`);
}

const withFilters = (command: Command): Command =>
  command
    .option("--skill <id>", "list only the agents with this skill", notEmpty)
    .option("--tag <tag>", "list only the agents with a skill of this tag", notEmpty)
    .option("--media-type <type>", "list only the agents that take or give this type", notEmpty)
    .option("--limit <count>", "the most agents to list", wholeNumber(1, 100_000), 100);

function workloadIn(text: string): Workload {
  const [, issuer, subject] = /^([^=]+)=(.+)$/.exec(text) ?? [];
  if (issuer && subject) return { issuer, subject };
  throw new UsageError("--workload takes ISSUER=SUBJECT, as in cluster=system:serviceaccount:agents:scanner");
}

const withSettings = (command: Command): Command =>
  command
    .addOption(
      new Option("--url <url>", "the agent's base URL, or the URL of its card").argParser(notEmpty).conflicts("card"),
    )
    .addOption(new Option("--connect", "the agent has no URL, and dials the hub").conflicts(["url", "card"]))
    .option("--card <file>", "the card of an agent that serves none", notEmpty)
    .option("--card-keys <file>", "a key set; one of its keys must have signed the card", notEmpty)
    .option("--require-signature", "adopt only a validly signed card")
    .option("--scope <scope...>", "the most that the agent may be handed")
    .option("--delegates-to <id...>", "the agents that this agent may hand work to")
    .option("--workload <issuer=subject>", "the workload whose platform's token signs the agent in", workloadIn)
    .option("--settings <file>", "any of an agent's keys, such as auth or pin, as JSON", notEmpty);

export function registerAgents(program: Command): void {
  const group = program
    .command("agents")
    .description("find, register and manage agents")
    .addHelpText("after", examples("legate agents list", "legate agents add --help"));
  const command = (name: string, description: string, example: string): Command =>
    withSignIn(group.command(name))
      .description(description)
      .option("--json", "print JSON")
      .addHelpText("after", examples(`legate agents ${name} ${example}`));
  const about = (name: string, description: string, example = ""): Command =>
    command(name, description, `scanner ${example}`.trim()).argument("<agent>", "the agent's id", notEmpty);

  withFilters(command("list", "list agents, with their health", "--tag security")).action((options) =>
    list([], options),
  );
  withFilters(command("search", "search the enabled agents, the best first", "security scan"))
    .argument("[words...]", "words to look for in their cards")
    .action(list);
  about("show", "show an agent and its card").action(async (id, options) =>
    describe(await get(await signIn(options), id), options),
  );
  withSettings(about("add", "register an agent", '--url http://127.0.0.1:7422 --scope "security-scan:*"')).action(add);
  withSettings(about("update", "change an agent's settings", "--url http://127.0.0.1:7500"))
    .option("--no-require-signature", "stop demanding a signature")
    .action((id, options) => change(id, { ...replacedBy(options), ...definitionOf(options) }, options));
  about("refresh", "fetch an agent's card now")
    .option("--allow-unsigned", "adopt the card even if it has lost its signature")
    .action(refresh);
  about("disable", "stop work going to an agent, and revoke its delegations").action((id, options) =>
    change(id, { disabled: true }, options),
  );
  about("enable", "let work go to an agent again").action((id, options) => change(id, { disabled: false }, options));
  about("remove", "remove an agent, and revoke its delegations").action(remove);
}
