import { setTimeout as sleep } from "node:timers/promises";
import { apiAs } from "../stage/api.ts";
import { prompter } from "../stage/people.ts";
import type { Login } from "../stage/stage.ts";
import type { Terminal } from "../stage/terminal.ts";
import { plan } from "./plan.ts";

const POLL_MS = 200;
const DEFAULT_MESSAGE = "Fix the failing tests";

type Approval = { id: string; chain: string[]; rootIntent: string; request: { content: unknown } };
type Question = { id: string; chain: string[]; text: string };

export interface People {
  lead: Login;
  user: Login;
  /** Whether the script answers for them. Otherwise whoever is at the terminal does. */
  scripted: boolean;
  tell(who: string, text: string): void;
}

/** Decides approvals as the lead and answers questions as the user, through the API, until `signal` aborts. */
export async function attend(
  terminal: Terminal,
  { lead, user, scripted, tell }: People,
  signal: AbortSignal,
): Promise<void> {
  const [asLead, asUser] = [apiAs(lead), apiAs(user)];
  const { prompt, agrees, how } = prompter(terminal, scripted, signal);

  async function decide({ id, chain, rootIntent, request }: Approval): Promise<void> {
    terminal.detail(["dim", `${chain.join(" -> ")} asks, for "${rootIntent}":`]);
    for (const { file, before, after, why } of plan.parse(request.content).edits) {
      terminal.detail(`${file}: ${why}`);
      terminal.detail(["red", `- ${before}`]);
      terminal.detail(["green", `+ ${after}`]);
    }
    const approves = await agrees(`As ${lead.id}, do you approve this plan?`);
    tell(lead.id, `${approves ? "approves" : "denies"} the plan${how}`);
    await asLead(`approvals/${id}/decision`, { decision: approves ? "approve" : "deny" });
  }

  async function reply({ id, chain, text }: Question): Promise<void> {
    tell(chain.at(-1) as string, `asks ${user.id}: ${text}`);
    const answer = (await prompt(`As ${user.id}, your answer [${DEFAULT_MESSAGE}]:`, "")) || DEFAULT_MESSAGE;
    tell(user.id, `answers "${answer}"${how}`);
    await asUser(`questions/${id}/answer`, { answer });
  }

  for (; !signal.aborted; await sleep(POLL_MS)) {
    for (const approval of (await asLead<{ items: Approval[] }>("approvals?status=pending")).items)
      await decide(approval);
    const open = `questions?status=open&to=${user.id}`;
    for (const question of (await asUser<{ items: Question[] }>(open)).items) await reply(question);
  }
}
