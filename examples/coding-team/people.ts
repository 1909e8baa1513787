import { execFile } from "node:child_process";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";
import { apiAs } from "../stage/api.ts";
import type { Login } from "../stage/stage.ts";
import type { Terminal } from "../stage/terminal.ts";
import { signedIn } from "./connectors.ts";

const POLL_MS = 200;

type Approval = { id: string; status: string; requester: string; request: { action?: string } | null };

export interface People {
  lead: Login;
  cli: string;
  /** Whether the script approves what is asked now. Otherwise a person decides. */
  isScripted(): boolean;
  /** Whether a person can answer in this terminal, as well as in the console. */
  keyboard: boolean;
  tell(who: string, text: string): void;
  /** Says what must be read even under --json. */
  alert(text: string): void;
}

/** Puts each approval to the lead, oldest first, until `signal` aborts. */
export async function attend(terminal: Terminal, people: People, signal: AbortSignal): Promise<void> {
  const { lead, cli, tell } = people;
  const api = apiAs(lead);
  // The terminal keeps its own line editing, so Ctrl-C stays a signal. A line that is typed ahead answers nothing.
  const keyboard = people.keyboard ? createInterface({ input: process.stdin, terminal: false, signal }) : undefined;
  const statusOf = async (id: string): Promise<string> => (await api<Approval>(`approvals/${id}`)).status;

  async function show(id: string): Promise<void> {
    const options = { env: signedIn(lead), maxBuffer: Number.POSITIVE_INFINITY, signal };
    const { stdout } = await promisify(execFile)(process.execPath, [cli, "approvals", "show", id], options);
    let inDiff = false;
    for (const line of stdout.trimEnd().replaceAll("\t", "    ").split("\n")) {
      if (!line.startsWith("│")) inDiff = /^diff \d+:$/.test(line);
      const colour = inDiff && (line.startsWith("│ +") ? "green" : line.startsWith("│ -") && "red");
      terminal.detail(colour ? [colour, line] : line);
    }
  }

  /** Gives the decision that was typed, or none if the approval was settled elsewhere. */
  async function ask({ id }: Approval, what: string): Promise<string | undefined> {
    const { url } = await api<{ url: string }>("sign-in-links", { next: "/inbox" });
    people.alert(`Decide on ${what} ${keyboard ? "here, or " : ""}in the console, as ${lead.id}: ${url}`);
    let decision: string | undefined;
    const hear = (line: string): void => {
      decision ??= /^y(es)?$/i.test(line.trim()) ? "approve" : "deny";
    };
    keyboard?.on("line", hear);
    if (keyboard) terminal.prompt(`Do you approve ${what}? [y/N]`);
    while (!decision && (await statusOf(id)) === "pending") await sleep(POLL_MS, undefined, { signal });
    keyboard?.off("line", hear);
    if (keyboard && !decision) terminal.line();
    return decision;
  }

  async function decide(approval: Approval): Promise<void> {
    const { id, requester, request } = approval;
    const what = requester === "planner" ? `the ${request?.action}` : `the ${requester}'s request`;
    const scripted = people.isScripted();
    if (requester !== "planner") tell(requester, "asks for permission");
    if (!terminal.isSilent) await show(id);
    const decision = scripted ? "approve" : await ask(approval, what);
    if (!decision) return tell("hub", `${what} is ${await statusOf(id)}`);
    tell(lead.id, `${decision === "approve" ? "approves" : "denies"} ${what}${scripted ? " (the script)" : ""}`);
    await api(`approvals/${id}/decision`, { decision }).catch(async (error) => {
      const status = await statusOf(id);
      if (status === "pending") throw error;
      tell("hub", `${what} was already ${status}`);
    });
  }

  for (; ; await sleep(POLL_MS, undefined, { signal })) {
    const oldest = (await api<{ items: Approval[] }>("approvals?status=pending")).items.at(-1);
    if (oldest) await decide(oldest);
  }
}
