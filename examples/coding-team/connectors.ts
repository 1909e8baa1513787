import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import type { Login } from "../stage/stage.ts";
import { type Supervised, supervise } from "./processes.ts";

const STOP_MS = 5_000;

export interface CodingAgent {
  command: string;
  /** As `legate connect --env` takes them. */
  env: string[];
}

/** The environment in which the `legate` command acts as this principal, and as no other. */
export function signedIn({ hub, id, secret }: Login): NodeJS.ProcessEnv {
  const inherited = Object.entries(process.env).filter(([name]) => !name.startsWith("LEGATE_"));
  return { ...Object.fromEntries(inherited), LEGATE_HUB: hub, LEGATE_ID: id, LEGATE_SECRET: secret };
}

/** Puts the agent behind `legate connect`, for work in the folders below `cwd`. */
export function connect(cli: string, login: Login, agent: CodingAgent, cwd: string): Supervised {
  const options = ["--json", "--cwd", cwd, "--approvers", "leads", ...agent.env.map((entry) => `--env=${entry}`)];
  const command = [process.execPath, cli, "connect", ...options, "--", "/bin/sh", "-c", agent.command];
  return supervise(command, { cwd, env: signedIn(login) }, ["stderr"]);
}

const lastWords = ({ output }: Supervised): string => output().slice(-800).replace(/\s+/g, " ");

/** Rejects when the connector ends. */
export async function failureOf(connector: Supervised): Promise<never> {
  throw new Error(`legate connect ended with ${await connector.ended}: ${lastWords(connector)}`);
}

/** The connector tries the agent's command first, and ends if that fails. */
export function connected(connector: Supervised): Promise<void> {
  const advice = "It runs in another folder, so give --agent absolute paths, and name its variables with --env.";
  return new Promise((resolve, reject) => {
    createInterface(connector.child.stdout).on("line", (line) => line.includes('"event":"connected"') && resolve());
    void connector.ended.then(() => reject(new Error(`the agent cannot start (${lastWords(connector)}). ${advice}`)));
  });
}

/** Lets it end its agents first, so that none still writes to a worktree. */
export async function disconnect({ child, ended, kill }: Supervised): Promise<void> {
  child.kill("SIGTERM");
  await Promise.race([ended, sleep(STOP_MS)]);
  await kill();
}
