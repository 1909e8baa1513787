import { randomUUID } from "node:crypto";
import { z } from "zod";
import { BUDGET_KEY, ROOM_KEY, SCOPE_KEY, SHARE_KEY, SKILL_KEY } from "../../../a2a/extension.ts";
import { isSettled, isTerminal, type Message, type Metadata, stateName, textOf } from "../../../a2a/model.ts";
import { type Call, type Operation, perform, type ResultOf, refusalOf } from "../../../a2a/operations.ts";
import { cutText } from "../../../authority/cut-text.ts";
import { writeExact } from "../../../authority/exact-json.ts";
import { MAX_ANY_ID } from "../../../authority/ids.ts";
import { balanceOf } from "../../domain/budgets/balance.ts";
import { type Delegation, findDelegation } from "../../domain/delegation/delegations.ts";
import { describeQuestion, mayAnswer, openQuestions } from "../../domain/rooms/questions.ts";
import { filledWithin } from "../../domain/tasks/contents.ts";
import { foldOf } from "../../domain/tasks/events.ts";
import { refuseIfCutOff } from "../../domain/tasks/follow.ts";
import { bytesApart, type StoredPart } from "../../domain/tasks/parts.ts";
import { isUndelivered } from "../../domain/tasks/relay-state.ts";
import { answerOf, readTask, type TaskRow } from "../../domain/tasks/tasks.ts";
import { waitUntil } from "../../platform/cluster/long-poll.ts";
import { budget } from "../../platform/config/budgets.ts";
import { text } from "../../platform/config/fields.ts";
import { roomTopic } from "../../platform/journal/append.ts";
import { Allowance } from "../../platform/limits/bytes.ts";
import { keyOf } from "../../platform/limits/key.ts";
import { viewOfBalance } from "../api/amounts.ts";
import { gatewayService } from "../gateway/service.ts";
import { limitKeyOf } from "../http/admission.ts";
import { type Invocation, MAX_RESULT_LENGTH, tool, waitField } from "./tool.ts";

const agent = text(MAX_ANY_ID).describe("The agent's id");
const task = text(128).describe("The task's id");
const wait = waitField(10, "for the task to end or to ask something");
const said = {
  text: z.string().optional().describe("The message in words. Give text, input or both."),
  input: z.record(z.string(), z.unknown()).optional().describe("The message as data"),
  messageId: text(128).optional().describe("Your own id for the message, so that a retry is not carried out twice"),
  extensions: z.array(text(2048)).max(32).default([]).describe("The URIs of A2A extensions to use"),
};

/** To the gateway these tools are one more binding: it validates, decides and records as it does for the others. */
async function operate<Name extends Operation>(
  { context, relays, caller, headers, signal }: Invocation,
  id: string,
  name: Name,
  params: object,
  extensions: string[] = [],
): Promise<ResultOf<Name>> {
  const service = gatewayService(context, relays, id, caller);
  const call: Call = { headers, signal, extensions, version: "1.0", activated: [] };
  const operations = await service.open(call);
  try {
    return await perform(operations, name, params);
  } catch (error) {
    throw await refusalOf(service, name, error);
  } finally {
    service.served?.();
  }
}

/** Whether there is no use in the caller's waiting any longer. */
async function isCallersTurn({ context: { store }, caller }: Invocation, id: string): Promise<boolean> {
  const row = (await readTask(store, id)) as TaskRow;
  if (isTerminal(row.state) || row.relay === "done") return true;
  if (isUndelivered(row)) return false;
  const questions = await openQuestions(store, row.delegation_id);
  return (await Promise.all(questions.map((question) => mayAnswer(store, caller, question)))).includes(true);
}

/** As much of a status message's text as a result holds. A large one is read within `limits.bytesInFlight`. */
async function wordsOf({ context, caller, signal }: Invocation, id: string, message: Message): Promise<string> {
  const { store, limits } = context;
  const parts = message.parts.filter((part: StoredPart) => !part.stub || part.stub.field === "text");
  const [limitKey, bytes] = [limitKeyOf(caller), bytesApart(parts)];
  const allowance = new Allowance(limits.bytes, keyOf(limitKey));
  if (bytes > 0) await limits.admitBytes(allowance, limitKey, bytes, signal);
  const said = await filledWithin(store, id, [{ ...message, parts }], Infinity).finally(() => allowance.free());
  return cutText(textOf(said?.[0]), MAX_RESULT_LENGTH);
}

/** The task as it stands after the wait. Its owner has been checked. */
async function report(invocation: Invocation, id: string, seconds: number): Promise<object> {
  const { context, caller } = invocation;
  const { store } = context;
  const { agent_id, delegation_id } = (await readTask(store, id)) as TaskRow;
  const delegation = (await findDelegation(store, delegation_id)) as Delegation;
  const { room, scope } = delegation;
  await waitUntil(invocation, roomTopic(room), seconds, () => isCallersTurn(invocation, id));

  const row = (await readTask(store, id)) as TaskRow;
  if (seconds > 0) await refuseIfCutOff(context, caller.claims, row);
  const { status, artifacts: stored = [] } = (await foldOf(store, id, row.last_event)).view({ historyLength: 0 });
  const questions = await openQuestions(store, delegation_id);
  const artifacts = await filledWithin(store, id, stored, 3 * MAX_RESULT_LENGTH);
  const said = status.message && (await wordsOf(invocation, id, status.message));
  const balance = await balanceOf(store, delegation);
  const fits = artifacts && writeExact(artifacts).length <= MAX_RESULT_LENGTH;
  return {
    agent: agent_id,
    task: id,
    state: stateName(status.state),
    text: said || undefined,
    refusal: answerOf(row).error?.message,
    room,
    delegation: delegation_id,
    scope,
    ...(balance.left.size > 0 && viewOfBalance(balance)),
    questions: await Promise.all(questions.map((question) => describeQuestion(store, caller, question))),
    ...(fits ? { artifacts } : { omitted: `the artifacts are too large; get the task at /agents/${agent_id}/` }),
  };
}

async function send(
  invocation: Invocation,
  given: z.output<z.ZodObject<typeof said>> & { agent: string; task?: string; wait: number },
  metadata?: Metadata,
): Promise<object> {
  const { text, input, messageId = randomUUID() } = given;
  const parts = [...(text === undefined ? [] : [{ text }]), ...(input ? [{ data: input }] : [])];
  const request = {
    message: { messageId, taskId: given.task, role: "ROLE_USER", parts, metadata },
    configuration: { returnImmediately: true, historyLength: 0 },
  };
  const { task, message } = await operate(invocation, given.agent, "SendMessage", request, given.extensions);
  if (!task)
    return { agent: given.agent, state: "completed", text: textOf(message) || undefined, parts: message?.parts };
  // A wait for approval is told at once, since someone may have to be alerted.
  return report(invocation, task.id, isSettled(task.status.state) ? 0 : given.wait);
}

export const taskTools = {
  delegate: tool({
    description:
      "Hand a task to an agent, with some of your authority. If it has not ended when the wait is over, it goes on: " +
      "use follow_task.",
    input: z.strictObject({
      agent,
      ...said,
      skill: z.string().optional(),
      scope: z
        .array(z.string())
        .optional()
        .describe("Default: what a skill with `delegates` declares, or else all that you and the agent have in common"),
      budget: budget
        .optional()
        .describe('The most that the task and all below it may spend, by unit, such as {"usd": 50, "calls": 200}'),
      room: z.string().optional().describe("For a first handoff, a room that you are in. Default: a new one."),
      shareHistory: z.boolean().optional().describe("Let the agent read as much of the room's past as you can"),
      wait,
    }),
    run({ skill, scope, budget, room, shareHistory, ...given }, invocation) {
      const handoff = Object.entries({
        [SKILL_KEY]: skill,
        [SCOPE_KEY]: scope,
        [BUDGET_KEY]: budget,
        [ROOM_KEY]: room,
        [SHARE_KEY]: shareHistory ? "history" : undefined,
      }).filter(([, value]) => value !== undefined);
      return send(invocation, given, handoff.length > 0 ? Object.fromEntries(handoff) : undefined);
    },
  }),
  follow_task: tool({
    description: "Wait for a task of yours to end or to ask you something, and get its state, questions and results.",
    readOnly: true,
    input: z.strictObject({ agent, task, wait }),
    async run({ agent, task, wait }, invocation) {
      await operate(invocation, agent, "GetTask", { id: task, historyLength: 0 });
      return report(invocation, task, wait);
    },
  }),
  continue_task: tool({
    description:
      "Send a task of yours another message. If the task is input-required, that is its answer. " +
      "Policy judges the message anew.",
    input: z.strictObject({ agent, task, ...said, wait }),
    run: (given, invocation) => send(invocation, given),
  }),
  cancel_task: tool({
    description: "Cancel a task of yours. Its authority ends, and so does that of all work below it.",
    input: z.strictObject({ agent, task }),
    async run({ agent, task }, invocation) {
      await operate(invocation, agent, "CancelTask", { id: task });
      return report(invocation, task, 0);
    },
  }),
};
