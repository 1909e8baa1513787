import { fetchCard } from "../../a2a/card/fetch.ts";
import type { AgentCard } from "../../a2a/card/model.ts";
import type { Context } from "../context.ts";
import type { Agent } from "./principal.ts";

export async function cardOf(_context: Context, agent: Agent): Promise<{ card: AgentCard } | { fault: string }> {
  return fetchCard(agent.url ?? "").catch((error: Error) => ({ fault: error.message }));
}

export async function reportProblem(_context: Context, _agent: string, _problem: string): Promise<void> {}
