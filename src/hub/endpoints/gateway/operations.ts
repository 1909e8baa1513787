import { signedCard } from "../../../a2a/card/serve.ts";
import { A2AError } from "../../../a2a/errors.ts";
import { isTerminal, type SendRequest, type SendResult, type StreamEvent, type Task } from "../../../a2a/model.ts";
import type { Call, Operations } from "../../../a2a/operations.ts";
import { pushConfigNotFound, pushConfigPage } from "../../../a2a/push.ts";
import { checkSubscribable, endsSendStream } from "../../../a2a/task-rules.ts";
import type { Caller } from "../../domain/access/caller.ts";
import type { Agent } from "../../domain/directory/principal.ts";
import type { Services } from "../../domain/services.ts";
import { type Accepted, accept } from "../../domain/tasks/accept.ts";
import type { ApprovalView } from "../../domain/tasks/approval-view.ts";
import { foldOf, statusOf } from "../../domain/tasks/events.ts";
import { follow, RECHECK_MS, refuseIfCutOff, waitFor } from "../../domain/tasks/follow.ts";
import { cancelTask, extendedCardFor, listTasks } from "../../domain/tasks/operations.ts";
import { addPushConfig, pushConfigsOf, removePushConfig } from "../../domain/tasks/push-configs.ts";
import { isUndelivered } from "../../domain/tasks/relay-state.ts";
import type { Relays } from "../../domain/tasks/relays.ts";
import { type Answer, answerOf, isAtRest, type TaskRow, taskFor } from "../../domain/tasks/tasks.ts";
import type { Sql } from "../../platform/store/index.ts";
import { gatewayCard } from "./card.ts";
import { largeEventsOf, type Memory, withContents, withinLine } from "./contents.ts";

/** How long the agent's first answer is waited for, in case it is a refusal or a direct reply, before the task is shown. */
const FIRST_ANSWER_MS = { immediate: 250, stream: 2_000 };

const isAnswered = (row: TaskRow): boolean => !isUndelivered(row);

/** The A2A operations on one agent, for one caller. `blockOn` is told of a task that the caller stays to wait for. */
export function operationsFor(
  context: Services,
  relays: Relays,
  agent: Agent,
  caller: Caller,
  call: Call,
  blockOn: (task: string) => void,
  memory: Memory,
  approvals?: ApprovalView,
): Operations {
  const { store, config, keys } = context;
  const { authority: by, claims } = caller;
  const toRead = async (id: string): Promise<TaskRow> => (await taskFor(store, caller, "task.read", agent.id, id)).row;
  const toChange = (id: string, sql: Sql = store) => taskFor(sql, caller, "task.change", agent.id, id);
  const shown = (task: string, event: StreamEvent) => withContents(context, call, memory, task, event);
  const whole = async (task: Task): Promise<Task> => (await shown(task.id, { task })).task as Task;
  const view = async (row: TaskRow, historyLength?: number): Promise<Task> =>
    whole((await foldOf(store, row.id, row.last_event)).view({ historyLength }));
  const eventOf = (task: string) => largeEventsOf(context, call, memory, task);

  async function send(request: SendRequest, streamed: boolean = false): Promise<Accepted> {
    const accepted = await accept(context, relays, {
      caller,
      agent,
      request,
      call,
      streamed,
      approvalsAsWork: !!approvals,
    }).finally(memory.free);
    if (streamed || !request.configuration?.returnImmediately) blockOn(accepted.task);
    return accepted;
  }

  /** Throws the agent's refusal of this turn. */
  function answerTo({ turn }: Accepted, row: TaskRow): Answer {
    const answer = row.turn === turn ? answerOf(row) : {};
    if (answer.error)
      throw new A2AError(answer.error.reason, answer.error.message, { rule: answer.error.rule, task: row.id });
    call.activated = answer.activated ?? [];
    return answer;
  }

  const looksLikeWork = async (row: TaskRow): Promise<boolean> =>
    row.state === "TASK_STATE_AUTH_REQUIRED" && !answerOf(row).error && !!approvals?.hides(await statusOf(store, row));

  async function SendMessage(request: SendRequest): Promise<SendResult> {
    const checkedAt = Date.now();
    const accepted = await send(request);
    const { returnImmediately, historyLength } = request.configuration ?? {};
    const relayed = returnImmediately ? undefined : await accepted.rest;
    const [test, withinMs] = returnImmediately ? [isAnswered, FIRST_ANSWER_MS.immediate] : [isAtRest];
    let row = relayed?.row ?? (await waitFor(context, accepted.task, call.signal, test, withinMs));
    while (!returnImmediately && (await looksLikeWork(row)) && !call.signal.aborted) {
      call.keepOpen?.();
      const seen = row.last_event;
      row = await waitFor(context, row.id, call.signal, (next) => next.last_event > seen && isAtRest(next));
    }
    if (Date.now() - checkedAt >= RECHECK_MS) await refuseIfCutOff(context, claims, row);
    const { message } = answerTo(accepted, row);
    if (message) return shown(row.id, { message }) as Promise<SendResult>;
    return { task: await (relayed?.fold ? whole(relayed.fold.view({ historyLength })) : view(row, historyLength)) };
  }

  return {
    SendMessage,
    GetExtendedAgentCard: async () =>
      signedCard(
        gatewayCard(config, agent.id, await extendedCardFor(context, caller, agent), call.headers),
        keys.signer,
        call.headers,
      ),
    async SendStreamingMessage(request) {
      const accepted = await send(request, true);
      const row = await waitFor(context, accepted.task, call.signal, isAnswered, FIRST_ANSWER_MS.stream);
      const [{ message }, large] = [answerTo(accepted, row), eventOf(row.id)];
      // A message that closes a task comes in that task's last status, after its other events.
      if (message && !message.taskId && call.after === undefined) return large({ event: { message } });
      const start =
        call.after === undefined
          ? { after: accepted.turn, snapshot: { historyLength: request.configuration?.historyLength } }
          : { after: Math.min(call.after, row.last_event) };
      return follow(context, {
        id: row.id,
        ...start,
        isLast: endsSendStream,
        isSend: true,
        isLegacy: call.version === "0.3",
        large: (numbered) => large(withinLine(call, numbered)),
        claims,
        signal: call.signal,
      });
    },
    async SubscribeToTask({ id }) {
      const row = await toRead(id);
      checkSubscribable(row.state, call.after);
      const start =
        call.after === undefined
          ? { after: row.last_event, snapshot: {} }
          : { after: Math.min(call.after, row.last_event) };
      return follow(context, { id, ...start, isLast: isTerminal, claims, signal: call.signal, large: eventOf(id) });
    },
    GetTask: async ({ id, historyLength }) => view(await toRead(id), historyLength),
    async ListTasks(request) {
      const page = await listTasks(store, caller, agent.id, request, approvals);
      const tasks: Task[] = [];
      for (const task of page.tasks) tasks.push(await whole(task));
      return { ...page, tasks };
    },
    CancelTask: async ({ id }) => view(await cancelTask(context, caller, agent.id, id, call.signal)),
    CreateTaskPushNotificationConfig: (given) =>
      store.write(async (batch) => {
        const { row } = await toChange(given.taskId, batch);
        return addPushConfig(
          batch,
          context,
          by,
          row,
          given,
          { version: call.version, approvalsAsWork: !!approvals, headers: call.headers },
          row.last_event,
        );
      }),
    async GetTaskPushNotificationConfig({ taskId, id }) {
      const configs = await pushConfigsOf(store, context, (await toChange(taskId)).row.id);
      return configs.find((found) => found.id === id) ?? Promise.reject(pushConfigNotFound());
    },
    ListTaskPushNotificationConfigs: async (request) =>
      pushConfigPage(await pushConfigsOf(store, context, (await toChange(request.taskId)).row.id), request),
    async DeleteTaskPushNotificationConfig({ taskId, id }) {
      await toChange(taskId);
      await store.write((batch) => removePushConfig(batch, taskId, id));
      return {};
    },
  };
}
