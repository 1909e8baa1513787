import { setTimeout as sleep } from "node:timers/promises";
import { apiAs } from "../stage/api.ts";
import { prompter } from "../stage/people.ts";
import type { Login } from "../stage/stage.ts";
import type { Terminal } from "../stage/terminal.ts";

const POLL_MS = 200;

type Approval = { id: string; room: string; chain: string[]; scope: string[]; rootIntent: string };

interface Attending {
  officer: Login;
  scripted: boolean;
  tell(who: string, text: string): void;
}

/** Decides the first approval that Globex's hub asks for, and gives its room; nothing if `signal` aborts first. */
export async function attend(
  terminal: Terminal,
  { officer, scripted, tell }: Attending,
  signal: AbortSignal,
): Promise<string | undefined> {
  const api = apiAs(officer);
  for (; !signal.aborted; await sleep(POLL_MS)) {
    const [approval] = (await api<{ items: Approval[] }>("approvals?status=pending")).items;
    if (!approval) continue;
    const { id, room, chain, scope, rootIntent } = approval;
    tell("Globex: hub", `maps the scope to ${scope.join(" ")}, and holds the work for approval`);
    terminal.detail(["dim", `${chain.join(" -> ")}: "${rootIntent}"`]);
    const { agrees, how } = prompter(terminal, scripted, signal);
    const approves = await agrees(`As Globex's ${officer.id}, do you take this work?`);
    tell(`Globex: ${officer.id}`, `${approves ? "approves" : "denies"} it${how}`);
    await api(`approvals/${id}/decision`, { decision: approves ? "approve" : "deny" });
    return room;
  }
  return undefined;
}
