import { randomUUID } from "node:crypto";
import type { IncomingMessage, ServerResponse } from "node:http";
import { readJson, sendJson } from "../../a2a/bindings/http-server.ts";
import { restError } from "../../a2a/bindings/rest.ts";
import type { AgentCard } from "../../a2a/card/model.ts";
import { A2AError, invalidParams } from "../../a2a/errors.ts";
import { RESUMABLE_KEY } from "../../a2a/extension.ts";
import {
  isSettled,
  isTerminal,
  type ListTasksRequest,
  type Message,
  type SendRequest,
  type Task,
  type TaskPage,
} from "../../a2a/model.ts";
import { asA2AError, type Call, type Numbered, type Operations, only, type Service } from "../../a2a/operations.ts";
import { pushConfigNotFound, pushConfigPage } from "../../a2a/push.ts";
import {
  checkBudgetPlace,
  checkExtensions,
  checkFollowUp,
  checkSubscribable,
  DEFAULT_PAGE_SIZE,
  endsSendStream,
  notCancelable,
  readPageToken,
  type TaskCursor,
  writePageToken,
} from "../../a2a/task-rules.ts";
import { isObject, withPlainNumbers } from "../../net/json.ts";
import { closeSignal } from "../../net/sse.ts";
import { messageFor, outputOf } from "../client/work.ts";
import { LegateError } from "../error.ts";
import { type Caller, requireLive, requireLiveOrClosed, requireOpener } from "./caller.ts";
import { checkMediaTypes, type Definition } from "./definition.ts";
import type { Run } from "./run.ts";
import type { Runs } from "./runs.ts";
import type { Webhooks } from "./webhooks.ts";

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

/** What a listening agent is made of. */
interface Parts {
  definition: Definition;
  runs: Runs;
  webhooks: Webhooks;
  extendedCard(call: Call): Promise<AgentCard>;
}

/** The A2A operations of a library agent, for one caller. */
export function operationsFor(
  { definition, runs, webhooks, extendedCard }: Parts,
  caller: Caller,
  call: Call,
): Operations {
  async function continueTask(message: Message, id: string): Promise<Run> {
    await runs.resume(caller, id);
    const run = runs.findOwn(caller, id);
    if (run.log.fold.remembers(message.messageId) && (run.steps || definition.deduplicate !== false)) return run;
    if (run.steps?.hasTaken(message.messageId)) return run;
    // The gateway follows the task after this, and so learns why it could not be resumed.
    if (run.steps && isTerminal(run.log.state)) return run;
    checkFollowUp(message, run.log.contextId, run.log.state);
    requireLive(caller);
    await run.answer(withPlainNumbers(message));
    return run;
  }

  async function accept(request: SendRequest): Promise<Run> {
    const { message, configuration } = request;
    checkBudgetPlace(request, "direct");
    checkExtensions(definition.extensions, call.extensions);
    checkMediaTypes(definition, message);
    call.activated = call.extensions.filter((asked) => definition.extensions?.some(({ uri }) => uri === asked));
    const push = configuration?.taskPushNotificationConfig;
    if (push) webhooks.check(push);
    const run =
      message.taskId === undefined
        ? await runs.open(caller, message, {
            extensions: call.activated,
            mayRepeat: request.metadata?.[RESUMABLE_KEY] === true,
          })
        : await continueTask(message, message.taskId);
    if (message.taskId === undefined) await runs.resume(caller, run.log.id);
    const isRetry = webhooks.of(run.log).some(({ url }) => url === push?.url);
    if (push && !isRetry) {
      requireOpener(caller, run.assignment.access);
      requireLiveOrClosed(caller);
      webhooks.add(run.log, push, call, message.taskId === undefined ? 0 : run.log.length - 1);
    }
    return run;
  }

  async function settled(run: Run): Promise<void> {
    await run.log.reaches(isSettled, call.signal);
    runs.requireStillReader(caller, run);
  }

  async function* whileReader(run: Run, events: AsyncIterable<Numbered>): AsyncGenerator<Numbered> {
    for await (const event of events) {
      runs.requireStillReader(caller, run);
      yield event;
    }
  }

  /** The result of a skill that answers with a message, if it completed. */
  async function directReply(run: Run): Promise<Message | undefined> {
    const { log, replies } = run;
    if (!replies) return undefined;
    await settled(run);
    const parts =
      log.state === "TASK_STATE_COMPLETED"
        ? log.fold.view().artifacts?.flatMap((artifact) => artifact.parts)
        : undefined;
    return parts && { messageId: randomUUID(), role: "ROLE_AGENT", contextId: log.contextId, parts };
  }

  /** A resumable task whose delegation has ended is not resumed, and a replica that runs it stops by itself. */
  const canceled = (id: string): Task => ({ id, contextId: id, status: { state: "TASK_STATE_CANCELED" } });

  return {
    async SendMessage(request) {
      const run = await accept(request);
      const message = request.message.taskId === undefined ? await directReply(run) : undefined;
      if (message) return { message };
      if (!request.configuration?.returnImmediately) await settled(run);
      return { task: run.log.fold.view(request.configuration) };
    },
    async SendStreamingMessage(request) {
      const run = await accept(request);
      const message = request.message.taskId === undefined ? await directReply(run) : undefined;
      return message ? only({ message }) : whileReader(run, run.log.follow(call.after, call.signal, endsSendStream));
    },
    async GetTask({ id, historyLength }) {
      await runs.resume(caller, id);
      return runs.isElsewhere(caller, id) ? canceled(id) : runs.find(caller, id).log.fold.view({ historyLength });
    },
    ListTasks: async (request) => listPage(runs.all(caller), request),
    async CancelTask({ id }) {
      if (runs.isElsewhere(caller, id)) return canceled(id);
      await runs.resume(caller, id);
      const run = runs.findOwn(caller, id);
      await run.end("TASK_STATE_CANCELED");
      if (run.log.state !== "TASK_STATE_CANCELED") throw notCancelable(run.log.state);
      return run.log.fold.view();
    },
    async SubscribeToTask({ id }) {
      await runs.resume(caller, id);
      const run = runs.find(caller, id);
      checkSubscribable(run.log.state, call.after);
      return whileReader(run, run.log.follow(call.after, call.signal, isTerminal));
    },
    async CreateTaskPushNotificationConfig(config) {
      const { log } = runs.findOwn(caller, config.taskId);
      requireLiveOrClosed(caller);
      return webhooks.add(log, config, call, log.length);
    },
    // A config holds its webhook's credentials, which a reader of the task has no claim to.
    async GetTaskPushNotificationConfig({ taskId, id }) {
      return (
        webhooks.of(runs.findOwn(caller, taskId).log).find((config) => config.id === id) ??
        Promise.reject(pushConfigNotFound())
      );
    },
    ListTaskPushNotificationConfigs: async (request) =>
      pushConfigPage(webhooks.of(runs.findOwn(caller, request.taskId).log), request),
    async DeleteTaskPushNotificationConfig({ taskId, id }) {
      webhooks.remove(runs.findOwn(caller, taskId).log, id);
      return {};
    },
    async GetExtendedAgentCard() {
      requireLive(caller);
      const card = await extendedCard(call);
      if (!card.capabilities.extendedAgentCard)
        throw new A2AError("UNSUPPORTED_OPERATION", "this agent has no extended card");
      return card;
    },
  };
}

/** `POST /invoke` with `{ task: <skill id>, ...input }` runs the skill as an ordinary task, and answers with its data. */
export async function serveInvoke(
  { service, identify, runs }: { service: Service; identify(request: IncomingMessage): Promise<Caller>; runs: Runs },
  request: IncomingMessage,
  response: ServerResponse,
): Promise<void> {
  try {
    const caller = await identify(request);
    const body = await readJson(request);
    if (!isObject(body) || typeof body.task !== "string")
      throw invalidParams({ field: "task", description: "must be the id of a skill" });
    const { task: skill, ...input } = body;
    // The same body under the same delegation is a retry, and under another it is new work.
    const { log } = await runs.open(
      caller,
      messageFor({ skill, input, messageId: `invoke-${caller.access.delegation}` }),
      { cannotAsk: true },
    );
    response.setHeader("legate-task", log.id);
    await log.reaches(isTerminal, closeSignal(response));
    sendJson(response, 200, outputOf(caller.access.chain.at(-1) as string, { task: log.fold.view() }) ?? null);
  } catch (thrown) {
    if (response.destroyed) return;
    const error =
      thrown instanceof LegateError
        ? new A2AError("INTERNAL", thrown.message, { rule: thrown.code })
        : asA2AError(service, thrown);
    const { status, body } = restError(error);
    sendJson(response, status, body, error.particulars.headers);
  }
}
