import { NOT_RUN_KEY, SKILL_KEY, scopeFor, TO_KEY } from "../a2a/extension.ts";
import { isTerminal, type Part, type SendResult, stateName, textOf } from "../a2a/model.ts";
import { requiredExtensions } from "../a2a/task-rules.ts";
import type { Budget } from "../authority/budget.ts";
import { budgetText } from "../authority/budget-text.ts";
import { writeExact } from "../authority/exact-json.ts";
import { type ConverseOptions, converse } from "../sdk/client/converse.ts";
import { delegator } from "../sdk/client/delegator.ts";
import type { Handoff, Question, Work } from "../sdk/client/index.ts";
import { wordingOf } from "../sdk/client/work.ts";
import type { Credentials } from "../sdk/credentials.ts";
import { HubLink, type Page } from "../sdk/hub-link.ts";
import { answerCommand, noteSchema, Prompts } from "./answers.ts";
import { note, print, printJson } from "./output.ts";
import { interruption, untilHangUp } from "./signals.ts";
import { warnOfUnits } from "./units.ts";
import { WorkWatch } from "./watch-work.ts";

/** Prompts in a terminal. Elsewhere it says how to answer, and leaves the question to the room. */
async function answerOrExplain(
  link: HubLink,
  handoff: Handoff,
  { schema, signal }: Question,
  prompt: () => Promise<unknown>,
): Promise<unknown> {
  noteSchema(schema);
  const answer = await prompt();
  if (answer !== undefined || signal.aborted) return answer;
  const open = await link
    .api<Page<{ id: string; delegation: string }>>("GET", `questions?status=open&room=${handoff.room}`)
    .catch(() => undefined);
  const id = open?.items.find(({ delegation }) => delegation === handoff.id)?.id ?? "ID";
  if (!signal.aborted) note(`Waiting for: ${answerCommand(id, schema)}`);
  return undefined;
}

interface Request {
  agent: string;
  text?: string;
  skill?: string;
  input?: object;
  scope?: string[];
  budget?: Budget;
  room?: string;
  context?: string;
}

/**
 * The gateway has its own names for an agent's contexts, so a conversation that began there must stay there. One that
 * began with a direct call is named after that delegation, and can go on either way.
 */
async function routeOf(link: HubLink, context: string | undefined): Promise<"gateway" | undefined> {
  if (context === undefined) return undefined;
  try {
    const { door } = await link.api<{ door: string }>("GET", `delegations/${encodeURIComponent(context)}`);
    return door === "token" ? undefined : "gateway";
  } catch {
    return "gateway";
  }
}

function partText({ text, data, url, raw = "", filename = "a file" }: Part): string {
  if (data !== undefined) return writeExact(data, undefined, 2);
  return text ?? url ?? `[${filename}, ${Buffer.byteLength(raw, "base64")} bytes: --json has its content]`;
}

function printResult({ task, message }: SendResult): void {
  const notRun = (task ?? message)?.metadata?.[NOT_RUN_KEY];
  for (const { agent, status } of Array.isArray(notRun) ? notRun : [])
    note(`The handoff to ${agent} never ran: its approval is ${status}. This result was made without it.`);
  const last = task?.status.state === "TASK_STATE_COMPLETED" ? task.status.message : message;
  for (const { parts } of task?.artifacts ?? (last ? [last] : [])) {
    // Streamed text arrives as parts that may break in the middle of a word.
    const pieces = parts.map((part) => (part.text === undefined ? `${partText(part)}\n` : part.text));
    print(pieces.join("").replace(/\n$/, ""));
  }
}

const shellWord = (text: string): string => (/^[\w.:@+-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`);

function noteHowToContinue({ agent, skill }: Request, { room }: Handoff, { task, message }: SendResult): void {
  const context = (task ?? message)?.contextId;
  if (!context) return;
  const options = Object.entries({ skill, room, context }).flatMap(([name, value]) =>
    value ? `--${name} ${shellWord(value)}` : [],
  );
  note(`To continue: legate send ${agent} ${options.join(" ")} "..."`);
}

/** Shows each change of the task once. A wait for someone is shown even where progress is not. */
function progressOf(json: boolean, prompts: Prompts): (state: string, text: string) => void {
  let told = "";
  return (state, text) => {
    const line = [state, text].filter(Boolean).join(": ");
    if (line !== told && (!json || state.endsWith("-required"))) prompts.interject(line);
    told = line;
  };
}

/** Follows the work to its outcome. However that goes, the delegation is over afterwards. */
async function follow(
  handoff: Handoff,
  work: Work,
  options: ConverseOptions & { signal: AbortSignal },
): Promise<SendResult> {
  const { signal } = options;
  const end = (): Promise<SendResult | undefined> =>
    handoff.cancel().then(
      (task) => ({ task }),
      () => handoff.close().then(() => undefined),
    );
  try {
    const result = await converse(handoff, work, options);
    if (result.task && !isTerminal(result.task.status.state)) await end();
    return result;
  } catch (error) {
    const outcome = await end().catch((cause: Error) => {
      const left = `delegation ${handoff.id} could not be closed (${cause.message})`;
      throw new Error(`${((signal.aborted ? signal.reason : error) as Error).message}, and ${left}`);
    });
    if (signal.aborted && outcome) return outcome;
    throw signal.aborted ? new Error("interrupted; the delegation is closed") : error;
  }
}

/** Hands a task to an agent and shows it: progress on standard error, the result on standard output. */
export async function runTask(credentials: Credentials, request: Request, json: boolean): Promise<void> {
  const { text, input, budget, room } = request;
  const link = new HubLink(credentials, { exactNumbers: true });
  const prompts = new Prompts();
  const watch = new WorkWatch(link, prompts, !json);
  const show = progressOf(json, prompts);
  const onWaiting = (reason: string, delegation?: string): (() => void) => {
    if (delegation) watch.start(delegation);
    show("auth-required", reason);
    return () => {};
  };
  const client = delegator(link, () => link.login.get(), onWaiting);
  const agent = await client.discover(request.agent);
  const { skills } = agent.card;
  const skill = request.skill ?? (skills.length === 1 ? skills[0]?.id : undefined);
  const scope = request.scope ?? (skill && scopeFor(agent.card, skill, { text, ...input }));
  const intent = wordingOf(skill ?? agent.id, text || (input ?? {}));
  await warnOfUnits(link, Object.keys(budget ?? {}));

  const extensions = requiredExtensions(agent.card.capabilities.extensions);
  const via = await routeOf(link, request.context);
  const [work, signal] = [{ skill, input, text }, interruption()];
  const handoff = await untilHangUp(signal, (signal) =>
    client.handoff(agent, { scope, budget, room, intent, work, via, extensions, signal }),
  ).catch(async (error: unknown) => {
    await watch.stop();
    throw error;
  });
  let introduced = json;
  function introduce(): void {
    if (handoff.id) watch.start(handoff.id, handoff.room);
    if (introduced || !handoff.id) return;
    const limited = budget ? ` and a budget of ${budgetText(budget)}` : "";
    note(`delegation ${handoff.id}, in room ${handoff.room}, with scope ${handoff.scope?.join(" ")}${limited}`);
    introduced = true;
  }
  introduce();
  // Only a direct handoff has its id by now. Naming the context after it lets a mention in the room continue it.
  const contextId = request.context ?? handoff.id;
  const result = await follow(
    handoff,
    { ...work, contextId },
    {
      signal,
      onEvent({ task, statusUpdate }) {
        introduce();
        const status = (task ?? statusUpdate)?.status;
        if (!status || isTerminal(status.state)) return;
        const to = status.message?.metadata?.[TO_KEY];
        show(stateName(status.state), textOf(status.message) + (typeof to === "string" ? ` (for ${to})` : ""));
      },
      onQuestion(question) {
        watch.shownElsewhere = question.text;
        return answerOrExplain(link, handoff, question, () => prompts.ask(agent.id, question));
      },
    },
  )
    .catch((error: Error) => {
      // The agent names the key of the message, which this command fills from an option.
      const [, skills] = error.message.split(`["${SKILL_KEY}"]: must name one of the skills: `);
      throw skills === undefined ? error : new Error(`choose a skill of ${agent.id} with --skill: ${skills}`);
    })
    .finally(() => watch.stop());

  const state = result.task ? stateName(result.task.status.state) : "completed";
  if (json) printJson({ delegation: handoff.id, room: handoff.room, scope: handoff.scope, state, ...result });
  else printResult(result);
  if (state === "completed" && !json) noteHowToContinue(request, handoff, result);
  if (state === "completed") return;
  const said = textOf(result.task?.status.message);
  throw new Error(`the task of ${agent.id} ${state === "failed" ? state : `is ${state}`}${said ? `: ${said}` : ""}`);
}
