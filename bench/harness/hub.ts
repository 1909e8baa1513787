import { randomBytes } from "node:crypto";
import { cpSync, writeFileSync } from "node:fs";
import { fileURLToPath } from "node:url";
import type { HubConfig } from "../../src/hub/index.ts";
import type { PrincipalBudget } from "../../src/hub/platform/config/budgets.ts";
import type { Credentials } from "../../src/sdk/credentials.ts";
import { HubLink } from "../../src/sdk/hub-link.ts";
import { freePort } from "../../tests/support/ports.ts";
import { sum } from "./figures.ts";
import type { Server, Stage } from "./stage.ts";
import { CEILING } from "./work.ts";

const CLI = new URL("../../src/cli/main.js", import.meta.url);

const POLICIES = fileURLToPath(new URL("../../../bench/policies", import.meta.url));

/** Holds each handoff to the agent `gated` for an approval. */
export const GATE = '@id("gate") @approval("security") forbid (principal, action, resource == Agent::"gated");';

/** A folder with the ten policies and one more. */
export function policiesWith(stage: Stage, policy: string): string {
  const folder = stage.file("policies");
  cpSync(POLICIES, folder, { recursive: true });
  writeFileSync(`${folder}/more.cedar`, policy);
  return folder;
}

const SALT = randomBytes(24).toString("base64url");

export interface BenchHub extends Server {
  /** Where this node listens. */
  url: string;
  config: HubConfig;
  as(id: string): Credentials;
  loginToken(): Promise<string>;
  /** The value of `legate_NAME`, summed over its labels. */
  metric(name: string): Promise<number>;
  /** Runs `legate connect` beside an agent, which is then the agent `connected`. */
  connect(agent: string): Promise<Server>;
  /** Delegates from the user down through `agents`, and gives the last one's held token. `budget` is the root's. */
  heldToken(agents: string[], audience?: string, scope?: string, budget?: object): Promise<string>;
}

/** `legate serve`, by default on SQLite, with ten policies, the cast of the reference flow and any `more`. */
export async function serveHub(
  stage: Stage,
  specialistUrl?: string,
  settings: Partial<HubConfig> = {},
  more: { users: string[]; agents: string[]; nodeFlags?: string[]; budgets?: PrincipalBudget[] } = {
    users: [],
    agents: [],
  },
): Promise<BenchHub> {
  const url = `http://${settings.listen ?? `127.0.0.1:${await freePort()}`}`;
  const file = stage.file(`${new URL(url).port}.yaml`);
  const secretOf = (id: string): string => `${id}-${SALT}`;
  const scope = [CEILING];
  const config: HubConfig = {
    url,
    database: stage.file("legate.db"),
    policies: POLICIES,
    // One parent makes every grant of the token benchmark, and one principal all the load.
    limits: {
      fanOut: 1e9,
      tree: 1e9,
      rate: 1e9,
      burst: 1e9,
      concurrency: 1e9,
      streams: 1e9,
      tasksPerAgent: 1e9,
      tasksPerOwner: 1e9,
      // A busy machine is to give slow figures, not refusals.
      overload: { writeAge: "1h", loopDelay: "1h" },
    },
    // Some benchmarks leave tasks at work for ever, which a drain would wait for.
    shutdown: { timeout: "0s" },
    users: [
      ...["user", ...more.users].map((id) => ({ id, apiKey: secretOf(id), scope, budgets: more.budgets })),
      { id: "lead", apiKey: secretOf("lead"), groups: ["admin", "security"] },
    ],
    agents: [
      { id: "orchestrator", secret: secretOf("orchestrator"), scope, delegatesTo: ["specialist"] },
      { id: "specialist", url: specialistUrl, secret: secretOf("specialist"), scope },
      { id: "connected", connect: true, secret: secretOf("connected"), scope },
      ...more.agents.map((id) => ({ id, url: specialistUrl, secret: secretOf(id), scope })),
    ],
    resources: [{ id: "repos", secret: secretOf("repos"), scope }],
    ...settings,
  };
  writeFileSync(file, JSON.stringify(config));
  const server = await stage.start(CLI, ["serve", "--config", file], more.nodeFlags);
  const as = (id: string): Credentials => ({ hub: url, id, secret: secretOf(id) });

  async function heldToken(
    agents: string[],
    audience?: string,
    scope: string = CEILING,
    budget?: object,
  ): Promise<string> {
    let holder = new HubLink(as("user"));
    let token = await holder.login.get();
    for (const agent of agents) {
      const limits = budget && agent === agents[0] ? { budget: JSON.stringify(budget) } : undefined;
      const handoff = await holder.exchange(token, {
        audience: agent,
        scope,
        intent: "Review the open PRs",
        ...limits,
      });
      holder = new HubLink(as(agent));
      token = (await holder.exchange(handoff.access_token)).access_token;
    }
    return audience ? (await holder.exchange(token, { audience })).access_token : token;
  }
  const connect = (agent: string): Promise<Server> =>
    stage.start(CLI, ["connect", agent, "--config", file, "--as", "connected"]);
  async function metric(name: string): Promise<number> {
    const text = await (await fetch(`${url}/metrics`)).text();
    if (!text.includes(`# TYPE legate_${name} `)) throw new Error(`the hub has no metric legate_${name}`);
    return sum(
      [...text.matchAll(new RegExp(`^legate_${name}(?:{.*})? (.*)$`, "gm"))].map(([, value]) => Number(value)),
    );
  }
  return {
    ...server,
    url,
    config,
    as,
    metric,
    connect,
    heldToken,
    loginToken: () => new HubLink(as("user")).login.get(),
  };
}
