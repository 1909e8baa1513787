import { A2AError } from "../../a2a/errors.ts";
import { isSettled, isTerminal, type ListTasksRequest, type SendRequest, type TaskPage } from "../../a2a/model.ts";
import type { Call, Operations } from "../../a2a/operations.ts";
import {
  checkFollowUp,
  checkSubscribable,
  DEFAULT_PAGE_SIZE,
  endsSendStream,
  notCancelable,
  readPageToken,
  type TaskCursor,
  writePageToken,
} from "../../a2a/task-rules.ts";
import { type Caller, requireLive } from "./caller.ts";
import type { Run } from "./run.ts";
import type { Runs } from "./runs.ts";

function listPage(runs: Run[], request: ListTasksRequest): TaskPage {
  const { contextId, status, pageSize = DEFAULT_PAGE_SIZE, historyLength, includeArtifacts = false } = request;
  const since = Date.parse(request.statusTimestampAfter ?? "1970");
  const cursor = readPageToken(request.pageToken);
  const order = (a: TaskCursor, b: TaskCursor): number =>
    b.updatedAt - a.updatedAt || (a.id < b.id ? 1 : a.id > b.id ? -1 : 0);
  const matching = runs
    .map(({ log }) => ({ log, id: log.id, updatedAt: Date.parse(log.fold.status.timestamp as string) }))
    .filter(
      ({ log, updatedAt }) =>
        (contextId ?? log.contextId) === log.contextId && (status ?? log.state) === log.state && updatedAt >= since,
    )
    .sort(order);
  const rest = cursor ? matching.filter((task) => order(cursor, task) < 0) : matching;
  const page = rest.slice(0, pageSize);
  return {
    tasks: page.map(({ log }) => log.fold.view({ historyLength, artifacts: includeArtifacts })),
    nextPageToken: rest.length > pageSize ? writePageToken(page.at(-1) as TaskCursor) : "",
    pageSize,
    totalSize: matching.length,
  };
}

async function noPush(): Promise<never> {
  throw new A2AError(
    "PUSH_NOTIFICATION_NOT_SUPPORTED",
    "this agent sends no push notifications itself; call it through its hub",
  );
}

/** The A2A operations of a library agent, for one caller. */
export function operationsFor(runs: Runs, caller: Caller, call: Call): Operations {
  async function accept({ message, configuration }: SendRequest): Promise<Run> {
    if (configuration?.taskPushNotificationConfig) await noPush();
    if (message.taskId === undefined) return runs.open(caller, message);
    const run = runs.find(caller, message.taskId);
    checkFollowUp(message, run.log.contextId, run.log.state);
    requireLive(caller);
    throw new A2AError("UNSUPPORTED_OPERATION", "the task is not waiting for input");
  }

  return {
    async SendMessage(request) {
      const { log } = await accept(request);
      if (!request.configuration?.returnImmediately) await log.reaches(isSettled, call.signal);
      return { task: log.fold.view(request.configuration) };
    },
    SendStreamingMessage: async (request) =>
      (await accept(request)).log.follow(call.after, call.signal, endsSendStream),
    GetTask: async ({ id, historyLength }) => runs.find(caller, id).log.fold.view({ historyLength }),
    ListTasks: async (request) => listPage(runs.all(caller), request),
    async CancelTask({ id }) {
      const run = runs.find(caller, id);
      await run.end("TASK_STATE_CANCELED");
      if (run.log.state !== "TASK_STATE_CANCELED") throw notCancelable(run.log.state);
      return run.log.fold.view();
    },
    async SubscribeToTask({ id }) {
      const { log } = runs.find(caller, id);
      checkSubscribable(log.state, call.after);
      return log.follow(call.after, call.signal, isTerminal);
    },
    CreateTaskPushNotificationConfig: noPush,
    GetTaskPushNotificationConfig: noPush,
    ListTaskPushNotificationConfigs: noPush,
    DeleteTaskPushNotificationConfig: noPush,
    async GetExtendedAgentCard() {
      throw new A2AError("UNSUPPORTED_OPERATION", "this agent has no extended card");
    },
  };
}
