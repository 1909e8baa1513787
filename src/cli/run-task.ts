import { scopeFor } from "../a2a/extension.ts";
import { Fold } from "../a2a/fold.ts";
import { isTerminal, type Part, type SendResult, stateName, textOf } from "../a2a/model.ts";
import { createClient, type Handoff, type Work } from "../sdk/client/index.ts";
import { wordingOf } from "../sdk/client/work.ts";
import type { Credentials } from "../sdk/hub-link.ts";
import { interruption } from "./interrupt.ts";
import { note, print, printJson } from "./output.ts";

interface Request {
  agent: string;
  text?: string;
  skill?: string;
  input?: object;
  scope?: string[];
  room?: string;
}

function partText({ text, data, url, raw = "", filename = "a file" }: Part): string {
  if (data !== undefined) return JSON.stringify(data, undefined, 2);
  return text ?? url ?? `[${filename}, ${Buffer.byteLength(raw, "base64")} bytes: --json has its content]`;
}

function printResult({ task, message }: SendResult): void {
  const last = task?.status.state === "TASK_STATE_COMPLETED" ? task.status.message : message;
  for (const { parts } of task?.artifacts ?? (last ? [last] : [])) {
    // Streamed text arrives as parts that may break in the middle of a word.
    const pieces = parts.map((part) => (part.text === undefined ? `${partText(part)}\n` : part.text));
    print(pieces.join("").replace(/\n$/, ""));
  }
}

/** Follows the work to its outcome. However that goes, the delegation is over afterwards. */
async function follow(handoff: Handoff, work: Work, signal: AbortSignal, tell: typeof note): Promise<SendResult> {
  const end = (): Promise<SendResult | undefined> =>
    handoff.cancel().then(
      (task) => ({ task }),
      () => handoff.close().then(() => undefined),
    );
  let fold: Fold | undefined;
  let told = "";
  try {
    for await (const event of handoff.stream(work, { signal })) {
      if (event.message && !fold) return { message: event.message };
      if (!fold) tell(`delegation ${handoff.id}, in room ${handoff.room}, with scope ${handoff.scope?.join(" ")}`);
      if (event.task) fold = new Fold(event.task);
      else fold?.apply(event);
      if (!fold || isTerminal(fold.status.state)) continue;
      const line = [stateName(fold.status.state), textOf(fold.status.message)].filter(Boolean).join(": ");
      if (line !== told) tell(line);
      told = line;
    }
  } catch (error) {
    const outcome = await end().catch((cause: Error) => {
      const left = `delegation ${handoff.id} could not be closed (${cause.message})`;
      throw new Error(`${((signal.aborted ? signal.reason : error) as Error).message}, and ${left}`);
    });
    if (signal.aborted && outcome) return outcome;
    throw signal.aborted ? new Error("interrupted; the delegation is closed") : error;
  }
  // A task that asks for input would wait for ever, since only this handoff can answer it.
  if (fold && !isTerminal(fold.status.state)) await end();
  return { task: fold?.view() };
}

/** Hands a task to an agent and shows it: progress on standard error, the result on standard output. */
export async function runTask(credentials: Credentials, request: Request, json: boolean): Promise<void> {
  const { text, input, room } = request;
  const client = createClient(credentials);
  const agent = await client.discover(request.agent);
  const { skills } = agent.card;
  const skill = request.skill ?? (skills.length === 1 ? skills[0]?.id : undefined);
  const scope = request.scope ?? (skill && scopeFor(agent.card, skill, { text, ...input }));
  const intent = wordingOf(skill ?? agent.id, text || (input ?? {}));

  const signal = interruption();
  const handoff = await client.handoff(agent, { scope, room, intent });
  const tell = json ? () => {} : note;
  const result = await follow(handoff, { skill, input, text }, signal, tell);

  const state = result.task ? stateName(result.task.status.state) : "completed";
  if (json) printJson({ delegation: handoff.id, room: handoff.room, scope: handoff.scope, state, ...result });
  else printResult(result);
  if (state === "completed") return;
  const said = textOf(result.task?.status.message);
  const outcome =
    state === "input-required" ? "asked for input, so it was canceled" : state === "failed" ? state : `is ${state}`;
  throw new Error(`the task of ${agent.id} ${outcome}${said ? `: ${said}` : ""}`);
}
