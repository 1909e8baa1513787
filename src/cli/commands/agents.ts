import { type Command, Option } from "commander";
import type { AgentCard } from "../../a2a/card/model.ts";
import { homeOf } from "../../authority/ids.ts";
import type { HubLink } from "../../sdk/hub-link.ts";
import { UsageError } from "../failure.ts";
import { notEmpty, readJsonFile, wholeNumber } from "../input.ts";
import { fromNow, shorten, table } from "../layout.ts";
import { note, print, printJson } from "../output.ts";
import { postOnce } from "../post-once.ts";
import {
  budgetsOf,
  definitionOf,
  type Options,
  type Principal,
  pathOf,
  principalGroup,
  type Settings,
  warnOfBudgets,
  whereDisabled,
  withSettings,
} from "../principals.ts";
import { signIn } from "../sign-in.ts";

const PAGE = 500;

/** The fields of the API's `Agent` that are shown. `--json` passes on all. */
interface Agent extends Principal {
  url?: string;
  ownScope?: string[];
  labels?: string[];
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

type Filters = { skill?: string; tag?: string; mediaType?: string; limit: number };

type Workload = { issuer: string; subject: string };

interface AgentSettings extends Settings {
  connect?: boolean;
  url?: string;
  card?: string;
  cardKeys?: string;
  requireSignature?: boolean;
  workload?: Workload;
}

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
    Disabled: [whereDisabled(agent)],
    Origin: [agent.origin],
    Presence: [presenceOf(agent)],
    Replica: agent.presence?.replicas.map(({ id, since }) => `${id}, connected ${fromNow(since)}`) ?? [],
    Problem: health.problems,
    Signature: [agent.signature],
    Scope: [agent.scope.join(" ") || "none, so it can be given no work"],
    "Delegates to": [agent.delegatesTo.join(" ")],
    Workload: [agent.workload && `${agent.workload.issuer}=${agent.workload.subject}`],
    "Own scope": [agent.ownScope?.join(" ")],
    Labels: [agent.labels?.join(" ")],
    Budgets: [budgetsOf(agent)],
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

function agentDefinition(options: AgentSettings): object {
  const { url, connect, card, cardKeys, requireSignature, workload } = options;
  const files = { card: card && readJsonFile(card), cardKeys: cardKeys && readJsonFile(cardKeys) };
  return definitionOf(options, { url, connect, requireSignature, workload, ...files });
}

/** A new way to reach the agent takes the place of the others. */
function replacedBy({ url, card, connect }: AgentSettings): object {
  if (connect) return { url: null, card: null };
  return { ...(url && { card: null }), ...((url || card) && { connect: null }) };
}

const get = (hub: HubLink, id: string): Promise<Agent> => hub.api<Agent>("GET", pathOf("agent", id));

/** Not a refusal, since agents can be registered in any order. */
async function warnOfUnknownDelegates(hub: HubLink, { delegatesTo }: Options & AgentSettings): Promise<void> {
  for (const id of (delegatesTo || []) as string[]) {
    if (id === "*" || homeOf(id).peer) continue;
    const isUnknown = await get(hub, id).then(
      () => false,
      ({ code }) => code === "not_found",
    );
    if (isUnknown)
      note(`warning: no agent is named ${id} yet; if that is a typo, correct it with \`legate agents edit\``);
  }
}

async function add(id: string, options: Options & AgentSettings): Promise<void> {
  const definition = agentDefinition(options);
  const hub = await signIn(options);
  const added = await postOnce<Agent & { secret?: string }>(hub, "agents", { ...definition, id });
  // The secret is shown only once, so a failure to read the card must not lose it.
  const unread = { card: null, warnings: [], health: { status: "unknown", problems: [], checkedAt: null } };
  describe({ ...added, ...(await get(hub, id).catch(() => unread)) }, options);
  await warnOfBudgets(hub, options);
  await warnOfUnknownDelegates(hub, options);
}

async function refresh(id: string, options: Options & { allowUnsigned?: boolean }): Promise<void> {
  const hub = await signIn(options);
  const agent = await hub.api<Agent>("POST", `${pathOf("agent", id)}/refresh`, {
    allowUnsigned: options.allowUnsigned,
  });
  describe(agent, options);
  if (agent.health.problems.length > 0) throw new Error(`${id} is not healthy: ${agent.health.problems[0]}`);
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

const withAgentSettings = (command: Command): Command =>
  withSettings(command, ["scope", "delegatesTo", "ownScope", "labels", "budgets"])
    .addOption(
      new Option("--url <url>", "the agent's base URL, or the URL of its card").argParser(notEmpty).conflicts("card"),
    )
    .addOption(
      new Option("--connect", "the agent has no URL, and reaches the hub through `legate connect`").conflicts([
        "url",
        "card",
      ]),
    )
    .option("--card <file>", "the card of an agent that serves none", notEmpty)
    .option("--card-keys <file>", "a JWKS file; one of its keys must have signed the card", notEmpty)
    .option("--require-signature", "accept the agent's card only if its signature is valid")
    .option("--workload <issuer=subject>", "the workload whose platform's token signs the agent in", workloadIn);

export function registerAgents(program: Command): void {
  const { command, about, change, addEndings } = principalGroup<Agent>(program, {
    kind: "agent",
    description: "find, register and manage agents",
    sample: "scanner",
    async show(hub, { id }, options) {
      describe(await get(hub, id), options);
      await warnOfUnknownDelegates(hub, options);
    },
  });

  withFilters(command("list", "list agents, with their health", "--tag security")).action((options) =>
    list([], options),
  );
  withFilters(command("search", "search the enabled agents, and list the best match first", "security scan"))
    .argument("[words...]", "words to look for in their cards")
    .action(list);
  about("show", "show an agent and its card").action(async (id, options) =>
    describe(await get(await signIn(options), id), options),
  );
  withAgentSettings(
    about("add", "register an agent", 'scanner --url http://127.0.0.1:7422 --scope "security-scan:*"'),
  ).action(add);
  withAgentSettings(about("edit", "change an agent's settings", "scanner --url http://127.0.0.1:7500"))
    .alias("update")
    .option("--no-require-signature", "stop demanding a signature")
    .action(
      async (id, options) => void (await change(id, { ...replacedBy(options), ...agentDefinition(options) }, options)),
    );
  about("refresh", "fetch an agent's card now")
    .option("--allow-unsigned", "accept the card even if it is no longer signed")
    .action(refresh);
  addEndings();
}
