import { A2AError, taskNotFound } from "../../../a2a/errors.ts";
import {
  ANSWERS_KEY,
  FROM_KEY,
  onlyLegateKeys,
  REJECTED_KEY,
  SCHEMA_KEY,
  SKILL_KEY,
  TO_KEY,
  WAITING_KEY,
  WORDING_KEY,
} from "../../../a2a/extension.ts";
import {
  type Message,
  type Metadata,
  type SendRequest,
  type SendResult,
  type StreamEvent,
  stateName,
  type Task,
  type TaskState,
  type TaskStatus,
} from "../../../a2a/model.ts";
import { type Numbered, type Operations, only } from "../../../a2a/operations.ts";
import { contentDigest } from "../../../authority/claims.ts";
import type { FederationTerms } from "../../../authority/federation.ts";
import { ID_PATTERN } from "../../../authority/ids.ts";
import { findDelegation } from "../../domain/delegation/delegations.ts";
import { type FederatedDelegation, type FederationKey, findFederated } from "../../domain/federation/federated.ts";
import { recordPeerRefusal } from "../../domain/federation/refusals.ts";
import type { Uses } from "../../domain/services.ts";
import { waitsForPerson } from "../../domain/tasks/approval-view.ts";
import { peerNamed } from "../../platform/config/peers.ts";

/** The grant has settled the scope, and a guest is in no room. */
const GUESTS_KEYS = [SKILL_KEY, WORDING_KEY, ANSWERS_KEY];

const noPush = (): never => {
  throw new A2AError("PUSH_NOTIFICATION_NOT_SUPPORTED", "another hub's caller cannot have push; subscribe instead");
};

const rethrow = (error: unknown): never => {
  throw redactError(error);
};

async function* redacted(events: AsyncIterable<Numbered>): AsyncGenerator<Numbered> {
  try {
    for await (const { id, event } of events) yield { id, event: redactEvent(event) };
  } catch (error) {
    rethrow(error);
  }
}

/** How a message goes beyond what home decided, if it does. That an answer has its question is checked with its task. */
function beyond(
  terms: FederationTerms,
  { taskId, parts, metadata }: Message,
): { rule: string; reason: string } | undefined {
  if (terms.skill !== undefined && (metadata?.[SKILL_KEY] ?? terms.skill) !== terms.skill)
    return { rule: "skill_differs", reason: "the handoff is for another skill" };
  const approved =
    terms.contentDigest === undefined ||
    (taskId === undefined ? contentDigest(parts) === terms.contentDigest : metadata?.[ANSWERS_KEY] !== undefined);
  return approved ? undefined : { rule: "content_differs", reason: "this is not the message that was approved" };
}

/** The operations for a caller from another hub: on the one task of its handoff, and with nothing of this hub's insides. */
export function guestOperations(
  context: Uses<"store" | "config" | "limits">,
  key: FederationKey,
  all: Operations,
): Operations {
  const { store, config } = context;
  const federated = async (): Promise<FederatedDelegation> => (await findFederated(store, key)) as FederatedDelegation;

  async function ownTask(): Promise<string | undefined> {
    const { delegation_id } = await federated();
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
    const refusal = beyond((await federated()).terms as FederationTerms, message);
    if (refusal) {
      await recordPeerRefusal(context, "gateway", { ...refusal, peer: peerNamed(config, key.peer), handoff: key.id });
      throw new A2AError("PERMISSION_DENIED", refusal.reason, { rule: refusal.rule });
    }
    return { ...request, message: { ...message, metadata: onlyLegateKeys(message.metadata, GUESTS_KEYS) } };
  }

  /** A first message that failed has still opened a task, whose state tells the caller's hub that it is over. */
  async function failedTask({ message }: SendRequest, error: unknown) {
    const id = error instanceof A2AError && message.taskId === undefined ? error.particulars.task : undefined;
    if (id === undefined) throw error;
    return { task: await all.GetTask({ id }) };
  }

  return {
    async SendMessage(request) {
      const result: SendResult = await all
        .SendMessage(await checked(request))
        .catch((error) => failedTask(request, error))
        .catch(rethrow);
      return result.task ? { task: redactTask(result.task) } : { message: redactMessage(result.message as Message) };
    },
    async SendStreamingMessage(request) {
      const failed = async (error: unknown) => only(await failedTask(request, error));
      return redacted(
        await all
          .SendStreamingMessage(await checked(request))
          .catch(failed)
          .catch(rethrow),
      );
    },
    SubscribeToTask: async (request) => redacted(await all.SubscribeToTask(await own(request)).catch(rethrow)),
    GetTask: async (request) => redactTask(await all.GetTask(await own(request)).catch(rethrow)),
    CancelTask: async (request) => redactTask(await all.CancelTask(await own(request)).catch(rethrow)),
    async ListTasks() {
      const id = await ownTask();
      const tasks = id === undefined ? [] : [{ ...redactTask(await all.GetTask({ id })), artifacts: undefined }];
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

/**
 * What another hub sees of a task: its state, and what its agent says. This hub's own words name its people, groups,
 * policies and addresses, so they stay here.
 */

const TOLD: Partial<Record<TaskState, string>> = {
  TASK_STATE_AUTH_REQUIRED: "waiting for a person at the partner's hub",
  TASK_STATE_REJECTED: "the partner's hub did not let the task through",
  TASK_STATE_UNSPECIFIED: "the partner's hub cannot learn the task's state",
};

/** The reasons for these hold nothing but the caller's own request. */
const PLAIN_RULES = [undefined, "replayed", "already_settled", "approval_pending", "content_differs", "skill_differs"];

const outward = (metadata: Metadata | undefined): Metadata | undefined =>
  onlyLegateKeys(metadata, [SCHEMA_KEY, REJECTED_KEY]);

const redactMessage = (message: Message): Message => ({ ...message, metadata: outward(message.metadata) });

function redactStatus(status: TaskStatus): TaskStatus {
  const { message } = status;
  if (!message) return status;
  const to = message.metadata?.[TO_KEY];
  // By the same test as puts the question in the room, or each hub would wait for the other.
  const forOurs = status.state === "TASK_STATE_INPUT_REQUIRED" && typeof to === "string" && ID_PATTERN.test(to);
  const mark = forOurs || waitsForPerson(status) ? { [WAITING_KEY]: true } : undefined;
  if (!forOurs && message.metadata?.[FROM_KEY] !== "hub") {
    const metadata = outward(message.metadata);
    return { ...status, message: { ...message, metadata: mark ? { ...metadata, ...mark } : metadata } };
  }
  const state = forOurs ? "TASK_STATE_AUTH_REQUIRED" : status.state;
  const { messageId, role, taskId, contextId } = message;
  const parts = [{ text: TOLD[state] ?? `the task is ${stateName(state)} at the partner's hub` }];
  return { ...status, state, message: { messageId, role, taskId, contextId, parts, metadata: mark } };
}

/** The history is left out, since it holds what people here were asked and what they answered. */
const redactTask = ({ history: _, ...task }: Task): Task => ({
  ...task,
  status: redactStatus(task.status),
  metadata: outward(task.metadata),
});

function redactEvent(event: StreamEvent): StreamEvent {
  const { task, message, statusUpdate, artifactUpdate } = event;
  if (task) return { task: redactTask(task) };
  if (message) return { message: redactMessage(message) };
  if (statusUpdate)
    return {
      statusUpdate: {
        ...statusUpdate,
        status: redactStatus(statusUpdate.status),
        metadata: outward(statusUpdate.metadata),
      },
    };
  return { artifactUpdate: artifactUpdate && { ...artifactUpdate, metadata: outward(artifactUpdate.metadata) } };
}

function redactError(error: unknown): unknown {
  if (!(error instanceof A2AError)) return error;
  const { reason, particulars } = error;
  const passing = reason === "UNAVAILABLE" || reason === "INTERNAL";
  if (!passing && !particulars.task && PLAIN_RULES.includes(particulars.rule)) return error;
  const text = passing ? "the partner's hub cannot reach its agent" : "the partner's hub refused this";
  const { rule, retryAfter, headers } = particulars;
  return new A2AError(reason, rule ? `${text} (${rule})` : text, { rule, ...(retryAfter && { retryAfter, headers }) });
}
