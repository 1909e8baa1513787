import { randomBytes } from "node:crypto";
import { writeFileSync } from "node:fs";
import { fileURLToPath } from "node:url";
import type { HubConfig } from "../../src/hub/index.ts";
import { type Credentials, HubLink } from "../../src/sdk/hub-link.ts";
import { freePort, type Server, type Stage } from "./stage.ts";

const CLI = new URL("../../src/cli/main.js", import.meta.url);

const POLICIES = fileURLToPath(new URL("../../../bench/policies", import.meta.url));

export const SCOPE = "security-scan:pr-123";

export interface BenchHub extends Server {
  url: string;
  as(id: string): Credentials;
  loginToken(): Promise<string>;
  /** Runs `legate connect` beside an agent, which is then the agent `connected`. */
  connect(agent: string): Promise<Server>;
  /** Delegates from the user down through `agents`, and gives the last one's held token. */
  heldToken(agents: string[], audience?: string): Promise<string>;
}

/** `legate serve` on SQLite, with the cast of the reference flow and ten policies. */
export async function serveHub(stage: Stage, specialistUrl?: string): Promise<BenchHub> {
  const url = `http://127.0.0.1:${await freePort()}`;
  const salt = randomBytes(24).toString("base64url");
  const secretOf = (id: string): string => `${id}-${salt}`;
  const scope = ["security-scan:*"];
  const config: HubConfig = {
    url,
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
    },
    users: [{ id: "user", apiKey: secretOf("user"), scope }],
    agents: [
      { id: "orchestrator", secret: secretOf("orchestrator"), scope, delegatesTo: ["specialist"] },
      { id: "specialist", url: specialistUrl, secret: secretOf("specialist"), scope },
      { id: "connected", connect: true, secret: secretOf("connected"), scope },
    ],
    resources: [{ id: "repos", secret: secretOf("repos"), scope }],
  };
  writeFileSync(stage.file("legate.yaml"), JSON.stringify(config));
  const server = await stage.start(CLI, ["serve", "--config", stage.file("legate.yaml")]);
  const as = (id: string): Credentials => ({ hub: url, id, secret: secretOf(id) });

  async function heldToken(agents: string[], audience?: string): Promise<string> {
    let holder = new HubLink(as("user"));
    let token = await holder.login.get();
    for (const agent of agents) {
      const handoff = await holder.exchange(token, { audience: agent, scope: SCOPE, intent: "Review PR #123" });
      holder = new HubLink(as(agent));
      token = (await holder.exchange(handoff.access_token)).access_token;
    }
    return audience ? (await holder.exchange(token, { audience })).access_token : token;
  }
  const connect = (agent: string): Promise<Server> =>
    stage.start(CLI, ["connect", agent, "--config", stage.file("legate.yaml"), "--as", "connected"]);
  return { ...server, url, as, connect, heldToken, loginToken: () => new HubLink(as("user")).login.get() };
}
