import { A2AError, taskNotFound } from "../../a2a/errors.ts";
import { ANSWERS_KEY, SKILL_KEY, WORDING_KEY } from "../../a2a/extension.ts";
import type { SendRequest } from "../../a2a/model.ts";
import type { Numbered, Operations } from "../../a2a/operations.ts";
import { contentDigest } from "../../authority/claims.ts";
import type { Context } from "../context.ts";
import { type Crossing, type CrossingKey, findCrossing } from "../delegation/crossings.ts";
import { findDelegation } from "../delegation/delegations.ts";
import { veilError, veilEvent, veilTask } from "./veil.ts";

/** The grant has settled the scope, and a guest is in no room. */
const GUESTS_KEYS = [SKILL_KEY, WORDING_KEY, ANSWERS_KEY];

const noPush = (): never => {
  throw new A2AError("PUSH_NOTIFICATION_NOT_SUPPORTED", "another hub's caller cannot have push; subscribe instead");
};

async function* once(numbered: Numbered): AsyncGenerator<Numbered> {
  yield numbered;
}

async function* veiled(events: AsyncIterable<Numbered>): AsyncGenerator<Numbered> {
  for await (const { id, event } of events) yield { id, event: veilEvent(event) };
}

/** The operations for a caller from another hub: on the one task of its handoff, and with nothing of this hub's insides. */
export function guestOperations({ store }: Context, key: CrossingKey, all: Operations): Operations {
  const crossing = async (): Promise<Crossing> => (await findCrossing(store, key)) as Crossing;

  async function ownTask(): Promise<string | undefined> {
    const { delegation_id } = await crossing();
    return (delegation_id && (await findDelegation(store, delegation_id))?.task) ?? undefined;
  }

  async function own<Request extends { id: string }>(request: Request): Promise<Request> {
    if (request.id !== (await ownTask())) throw taskNotFound();
    return request;
  }

  async function checked(request: SendRequest): Promise<SendRequest> {
    const { message, configuration } = request;
    if (configuration?.taskPushNotificationConfig) noPush();
    if (message.taskId !== undefined) await own({ id: message.taskId });
    const approved = (await crossing()).terms?.contentDigest;
    const answers = message.taskId !== undefined && message.metadata?.[ANSWERS_KEY] !== undefined;
    if (
      approved !== undefined &&
      !answers &&
      (message.taskId !== undefined || contentDigest(message.parts) !== approved)
    )
      throw new A2AError("PERMISSION_DENIED", "this is not the message that was approved", { rule: "content_differs" });
    const kept = Object.entries(message.metadata ?? {}).filter(
      ([name]) => !name.startsWith("legate/") || GUESTS_KEYS.includes(name),
    );
    return { ...request, message: { ...message, metadata: Object.fromEntries(kept) } };
  }

  /** A first message that failed has still opened a task, whose state tells the caller's hub that it is over. */
  async function failedTask({ message }: SendRequest, error: unknown) {
    const id = error instanceof A2AError && message.taskId === undefined ? error.particulars.task : undefined;
    if (id === undefined) throw error;
    return { task: await all.GetTask({ id }) };
  }

  const rethrow = (error: unknown): never => {
    throw veilError(error);
  };

  return {
    async SendMessage(request) {
      const result = await all
        .SendMessage(await checked(request))
        .catch((error) => failedTask(request, error))
        .catch(rethrow);
      return result.task ? { task: veilTask(result.task) } : result;
    },
    async SendStreamingMessage(request) {
      const failed = async (error: unknown) => once({ event: await failedTask(request, error) });
      return veiled(
        await all
          .SendStreamingMessage(await checked(request))
          .catch(failed)
          .catch(rethrow),
      );
    },
    SubscribeToTask: async (request) => veiled(await all.SubscribeToTask(await own(request))),
    GetTask: async (request) => veilTask(await all.GetTask(await own(request))),
    CancelTask: async (request) => veilTask(await all.CancelTask(await own(request))),
    async ListTasks() {
      const id = await ownTask();
      const tasks = id === undefined ? [] : [{ ...veilTask(await all.GetTask({ id })), artifacts: undefined }];
      return { tasks, nextPageToken: "", pageSize: 1, totalSize: tasks.length };
    },
    CreateTaskPushNotificationConfig: async () => noPush(),
    GetTaskPushNotificationConfig: async () => noPush(),
    ListTaskPushNotificationConfigs: async () => noPush(),
    DeleteTaskPushNotificationConfig: async () => noPush(),
    async GetExtendedAgentCard() {
      throw new A2AError("UNSUPPORTED_OPERATION", "another hub's caller gets no extended card");
    },
  };
}
