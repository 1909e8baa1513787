import { v7 as uuid } from "uuid";
import type { AgentCard } from "../../../a2a/card/model.ts";
import { A2AError } from "../../../a2a/errors.ts";
import {
  ANSWERS_KEY,
  BUDGET_KEY,
  DELEGATION_KEY,
  extensionOf,
  INCOMPLETE_KEY,
  ROOM_KEY,
  resumes,
  SCOPE_KEY,
} from "../../../a2a/extension.ts";
import { Fold } from "../../../a2a/fold.ts";
import {
  answerIn,
  isSettled,
  type Message,
  type SendRequest,
  type StreamEvent,
  type Task,
} from "../../../a2a/model.ts";
import type { Call } from "../../../a2a/operations.ts";
import {
  checkAnswers,
  checkBudgetPlace,
  checkExtensions,
  checkFollowUp,
  endsSendStream,
} from "../../../a2a/task-rules.ts";
import { writeExact } from "../../../authority/exact-json.ts";
import { STEP_MESSAGE } from "../../../authority/steps.ts";
import { beforeSlowStep, paced } from "../../../net/pacing.ts";
import { excerpt } from "../../platform/journal/append.ts";
import type { Batch, Loading } from "../../platform/store/index.ts";
import { type Caller, ownerOf } from "../access/caller.ts";
import { findGrant } from "../credentials/find-grant.ts";
import { decide, loadDecision } from "../delegation/decide.ts";
import { type Delegation, findDelegation } from "../delegation/delegations.ts";
import type { Allow, Wait } from "../delegation/request.ts";
import { type Denial, parentEnded } from "../delegation/rules.ts";
import type { Agent } from "../directory/principal.ts";
import { updateFederated } from "../federation/federated.ts";
import { openQuestion, recordAnswer, whyNotAnswerable } from "../rooms/questions.ts";
import type { Services, Uses } from "../services.ts";
import { announceRepeats, isResumable, markResumable } from "./attempts.ts";
import { type MessageContent, requestContent } from "./entry-content.ts";
import { addEvents, statusOf } from "./events.ts";
import { recordStep } from "./lifecycle.ts";
import { callersOwn, handoffIn, type RemoteIds, remoteIdsFor, requestFor } from "./messages.ts";
import { bytesApart, type Contents, claimParts, dropLoose, isSlow, storeParts, stubsFor } from "./parts.ts";
import { addPushConfig } from "./push-configs.ts";
import { recordMessage, type SettledTask } from "./record.ts";
import { INITIAL, isAwaitingApproval, isUndelivered, transition } from "./relay-state.ts";
import type { Relays } from "./relays.ts";
import { earlierOpening, earlierRequest, insertRequest, type RetryKey, retryKey } from "./retries.ts";
import {
  type Account,
  accountOf,
  answerOf,
  countTasks,
  deniedError,
  type Ids,
  insertTask,
  limitError,
  type Outgoing,
  readTask,
  saveTask,
  sizeOf,
  TASK_LIMITS,
  type TaskRow,
  taskFor,
  taskIds,
} from "./tasks.ts";
import { statusEvent, waitingStatus } from "./translate.ts";
import { upstreamOf } from "./upstream.ts";

/** Shares the write that stores a message, and undoes that by throwing. */
export type OnStored = (batch: Batch) => Promise<void>;

/** One message to an agent, from an authenticated caller. */
interface Sending {
  caller: Caller;
  agent: Agent;
  request: SendRequest;
  call: Pick<Call, "extensions" | "version" | "clientForm">;
  /** The caller is an agent, whose webhook is told of a wait for approval as work in progress. */
  approvalsAsWork?: boolean;
  /** The caller asked for a stream. */
  streamed?: boolean;
  /** The question that the message answers, where someone in the room gives the answer for the task's owner. */
  question?: string;
  onStored?: OnStored;
}

/** All that costs as much as a message is long, worked out before the lock is taken. */
interface Prepared {
  task: string;
  /** With stubs for its large parts. */
  message: Message;
  contents: Contents;
  /** The parts, if an entry can hold them. */
  excerpt: MessageContent;
}

function prepare(given: Message): Prepared {
  const contents: Contents = new Map();
  const parts = stubsFor(given.parts, contents);
  return {
    task: given.taskId ?? uuid(),
    message: contents.size > 0 ? { ...given, parts } : given,
    contents,
    excerpt: requestContent(given.parts, parts),
  };
}

/** A message that is on disk: its task, and the number of the event with which its turn begins. */
export interface Accepted {
  task: string;
  turn: number;
  /** Where this node relays the turn: the task once it is at rest, or nothing if the relay stops before. */
  rest?: Promise<SettledTask | undefined>;
}

/** A message that the decision has not denied: its task as it was before, and the events that begin its turn. */
interface Admitted {
  decision: Allow | Wait;
  before: TaskRow;
  events: StreamEvent[];
  remote: RemoteIds;
}

/**
 * Takes a message: the decision, the task and the intent to send it share one transaction. The relay starts once that
 * is on disk, and goes on whether or not the caller stays. Large parts of the request are then replaced by their stubs,
 * so that a caller who waits keeps no file in memory.
 * @throws A2AError if it is refused.
 */
export async function accept(context: Services, relays: Relays, sending: Sending): Promise<Accepted> {
  const { caller, agent, request, call } = sending;
  const { federated } = caller.authority;
  const { message, configuration } = request;
  const account = accountOf(caller, agent.id);
  checkBudgetPlace(request, "gateway");

  // 1. Find how to reach the agent.
  const upstream = await upstreamOf(context, agent);
  checkExtensions(upstream.card.capabilities.extensions, call.extensions);

  // 2. Reserve a slot for a new task. Another hub sends again whatever it is in doubt about, so its retries are always known.
  const slow = isSlow(message.parts);
  if (slow) await beforeSlowStep();
  const knowsRetries = federated || agent.deduplicate || message.messageId.startsWith(STEP_MESSAGE);
  const key = knowsRetries ? await retryKey(caller, account, message) : undefined;
  const digest = key?.digest ?? null;
  const opening =
    message.taskId === undefined ? await remoteIdsFor(context.store, context.keys, caller, agent, message) : undefined;
  if (slow) await beforeSlowStep();
  const handoff = message.taskId === undefined ? handoffIn(message, upstream.card) : undefined;
  const prepared = await paced(() => prepare(message));
  const { contents } = prepared;
  // Nothing is stored under a task that is not the caller's.
  if (contents.size > 0 && !handoff && sending.question === undefined)
    await taskFor(context.store, caller, "task.send", agent.id, prepared.task);
  const freeSlot = message.taskId === undefined ? await reserveSlot(context, caller, account, key) : undefined;

  const { term } = context.lease;
  const write = () =>
    context.store.write(
      async (batch): Promise<Accepted | Denial | (Admitted & { row: TaskRow })> => {
        // 3. A retry gets the turn that its message began before.
        const earlier =
          key &&
          ((await earlierRequest(batch, caller, key)) ??
            (federated && (await earlierOpening(batch, federated, key.digest))));
        if (earlier) return { task: earlier.task_id, turn: earlier.turn };

        // 4. Put the message to the decision.
        const admitted = await (handoff
          ? admitFirst(batch, context, sending, prepared, handoff, opening as RemoteIds)
          : admitFollowUp(batch, context, sending, prepared));
        if ("outcome" in admitted) return admitted;

        // 5. Store the turn, with what will tell its retries, and the caller's webhook.
        const row = await storeTurn(batch, context.node, sending, prepared, admitted, digest, upstream.card);
        const { id, turn } = row;
        if (key) insertRequest(batch, { digest: key.digest, parent_id: key.parent_id, task_id: id, turn });
        if (federated && message.taskId === undefined) await updateFederated(batch, federated, { opening: digest });
        const push = configuration?.taskPushNotificationConfig;
        // A client that sends its config with every turn gets each event once.
        if (push)
          await addPushConfig(
            batch,
            context,
            caller.authority,
            row,
            { ...push, id: push.id ?? id },
            { version: call.version, approvalsAsWork: sending.approvalsAsWork },
            turn - 1,
          );
        if (sending.onStored) await sending.onStored(batch);
        return Object.assign(admitted, { row });
      },
      (rows) => loadSending(rows, context, sending, key),
    );
  const result = await (contents.size > 0 ? afterParts(context, prepared, write) : write()).finally(freeSlot);
  if (contents.size > 0) message.parts.splice(0, Infinity, ...prepared.message.parts);
  if ("outcome" in result) throw deniedError(result);
  if ("task" in result) return result;

  // 6. Start the relay. While the message awaits approval, it only follows an agent that is at work.
  const { decision, events, row } = result;
  if (decision.outcome === "wait") {
    if (row.node !== null) void relays.start(decision.delegation, row, { upstream, term });
    return { task: row.id, turn: row.turn };
  }
  const fold = events[0]?.task && new Fold(events[0].task);
  return { task: row.id, turn: row.turn, rest: relays.start(decision.delegation, row, { upstream, term, fold }) };
}

/** Stores a message's large parts, and then the message. A refusal or a retry claims none, so they are deleted again. */
async function afterParts<T extends object>(
  { store }: Uses<"store">,
  { task, contents }: Prepared,
  write: () => Promise<T>,
): Promise<T> {
  let isClaimed = false;
  try {
    await storeParts(store, task, contents);
    const result = await write();
    isClaimed = "row" in result;
    return result;
  } finally {
    // A stored message must get its relay at once, or it would be adopted. The sweep deletes what this cannot.
    if (!isClaimed) await Promise.allSettled([...contents.keys()].map((digest) => dropLoose(store, task, digest)));
  }
}

/**
 * Keeps a slot for a new task while it is being stored, and returns what frees it. Its relay then holds its own.
 * @throws A2AError if there is none. A retry needs none, since its task is there already.
 */
async function reserveSlot(
  { limits, store, drain }: Uses<"limits" | "store" | "drain">,
  caller: Caller,
  { agent, owner }: Account,
  key: RetryKey | undefined,
): Promise<() => void> {
  const { principal, federated } = caller.authority;
  const limitKey = federated
    ? ({ kind: "peer", id: federated.peer } as const)
    : ({ kind: "principal", id: principal } as const);
  const refusal = drain.refusal(caller.authority) ?? limits.noRoomForTask(agent, owner, limitKey);
  if (refusal && !(key && (await earlierRequest(store, caller, key)))) throw limitError(refusal);
  return limits.holdTask(agent, owner);
}

/** What taking the message looks up. */
function loadSending(
  rows: Loading,
  { config }: Uses<"config">,
  { caller, agent, request: { message } }: Sending,
  key: RetryKey | undefined,
): Promise<unknown> {
  const { authority: by, principal } = caller;
  async function followUp(id: string): Promise<unknown> {
    const delegation = (await readTask(rows, id))?.delegation_id;
    return (
      delegation &&
      Promise.all([
        openQuestion(rows, delegation),
        loadDecision(rows, config, { action: "continue", by: { ...by, delegation } }),
      ])
    );
  }
  const room = message.metadata?.[ROOM_KEY];
  return Promise.all([
    key && earlierRequest(rows, caller, key),
    message.taskId === undefined
      ? Promise.all([
          countTasks(rows, accountOf(caller, agent.id)),
          loadDecision(
            rows,
            config,
            {
              action: "delegate",
              by,
              to: agent.id,
              room: typeof room === "string" ? room : undefined,
              budget: message.metadata?.[BUDGET_KEY],
            },
            principal,
          ),
        ])
      : followUp(message.taskId),
  ]);
}

/** All that the agent would get from the caller. */
const shown = ({ request: { message, metadata, configuration }, call: { extensions } }: Sending): object => ({
  message,
  metadata,
  acceptedOutputModes: configuration?.acceptedOutputModes,
  extensions: extensions.length > 0 ? extensions : undefined,
});

const inHistory = (message: Message, ids: Ids): Message =>
  Object.assign({}, message, ids, { metadata: callersOwn(message.metadata) });

/** A first message is a handoff, which opens a delegation and a task. */
async function admitFirst(
  batch: Batch,
  { config }: Uses<"config">,
  sending: Sending,
  { task: id, message }: Prepared,
  handoff: ReturnType<typeof handoffIn>,
  remote: RemoteIds,
): Promise<Admitted | Denial> {
  const { caller, agent } = sending;
  const contextId = message.contextId ?? uuid();
  const decision = await decide(batch, config, {
    action: "delegate",
    endpoint: "gateway",
    by: caller.authority,
    to: agent.id,
    task: id,
    content: shown(sending),
    ...handoff,
  });
  if (decision.outcome === "deny") return decision;
  const { delegation } = decision;

  const task: Task = {
    id,
    contextId,
    status: { state: "TASK_STATE_SUBMITTED", timestamp: new Date(batch.now).toISOString() },
    history: [inHistory(message, { taskId: id, contextId })],
    metadata: { [DELEGATION_KEY]: delegation.id, [ROOM_KEY]: delegation.room, [SCOPE_KEY]: delegation.scope },
  };
  const before: TaskRow = {
    id,
    context_id: contextId,
    agent_id: agent.id,
    owner: ownerOf(caller),
    delegation_id: delegation.id,
    state: task.status.state,
    updated_at: batch.now,
    last_event: 0,
    bytes: 0,
    part_bytes: 0,
    turn: 0,
    turn_digest: null,
    answer: null,
    remote_id: null,
    remote_context_id: remote.contextId ?? null,
    replica: null,
    cancel: null,
    has_push: 0,
    client_form: sending.call.clientForm ?? null,
    request_seq: null,
    credential_id: null,
    ...INITIAL,
  };
  return { decision, before, events: [{ task }], remote };
}

const unsupported = (why: string, rule?: string): A2AError => new A2AError("UNSUPPORTED_OPERATION", why, { rule });

/** A message is refused while its agent still has room to answer, so that no caller's message fails a task. */
function checkSize(row: TaskRow, message: Message, maxTaskBytes: number): void {
  const { length } = writeExact(message);
  const isFull = row.last_event > TASK_LIMITS.events * 0.75 || row.bytes + length > TASK_LIMITS.bytes * 0.75;
  if (!isFull && sizeOf(row) + length + bytesApart(message.parts) <= maxTaskBytes) return;
  const why =
    "the message would make the task larger than the hub keeps; the task is as it was, so send less or start a new one";
  throw new A2AError("TOO_LARGE", why, { rule: "task_too_large" });
}

/** Every follow-up is put to policy. One that answers the agent's own question must also come from someone who was asked. */
async function admitFollowUp(
  batch: Batch,
  { keys, config }: Uses<"keys" | "config">,
  sending: Sending,
  { task: id, message }: Prepared,
): Promise<Admitted | Denial> {
  const { caller, agent, question: expected } = sending;
  // Someone who answers by a question's id need not own the task.
  const before =
    expected === undefined
      ? (await taskFor(batch, caller, "task.send", agent.id, id)).row
      : ((await readTask(batch, id)) as TaskRow);
  checkFollowUp(message, before.context_id, before.state);
  if (isAwaitingApproval(before))
    throw unsupported("the task is waiting for approval, which no message can give", "approval_pending");
  const delegation = (await findDelegation(batch, before.delegation_id)) as Delegation;
  const ended = parentEnded(delegation);
  if (ended) throw unsupported(`the task takes no more messages: ${ended.reason}`, ended.rule);
  if (message.metadata?.[ANSWERS_KEY] !== undefined) checkAnswers(message, await statusOf(batch, before));
  if (isUndelivered(before)) throw unsupported("the task's last message has not reached the agent yet");
  checkSize(before, message, config.gateway.maxTaskBytes);

  const question = await openQuestion(batch, delegation.id);
  if (expected !== undefined && question?.id !== expected)
    throw unsupported("the question is no longer open", "already_settled");
  const refusal = question && whyNotAnswerable(caller, question, delegation);
  if (refusal) throw unsupported(refusal.message, refusal.rule);

  // A guest's token is for this one task, and states no scope.
  const scope = caller.authority.federated ? delegation.scope : caller.authority.scope;
  const by = { ...caller.authority, scope, delegation: delegation.id };
  const decision = await decide(batch, config, {
    action: "continue",
    by,
    content: shown(sending),
    answers: !!question,
  });
  if (decision.outcome === "deny") return decision;
  if (question) await recordAnswer(batch, question, by.principal, "hub", excerpt(answerIn(sending.request.message)));

  const ids = taskIds(before);
  const submitted = statusEvent(ids, { state: "TASK_STATE_SUBMITTED" });
  if (submitted.statusUpdate && cutsStream(before)) submitted.statusUpdate.metadata = { [INCOMPLETE_KEY]: true };
  const events = [{ message: inHistory(message, ids) }, submitted];
  return { decision, before, events, remote: await remoteIdsFor(batch, keys, caller, agent, message, before) };
}

/** A follow-up's relay takes the place of one that is hearing the agent's stream, which may hold more than its stored task. */
function cutsStream(before: TaskRow): boolean {
  const { streamed, leftOpen } = answerOf(before);
  return !!streamed && !leftOpen && !endsSendStream(before.state);
}

/** Stores the message with the request that the agent is to get: on its way under this node's relay, or awaiting approval. */
async function storeTurn(
  batch: Batch,
  node: string,
  { caller, agent, request, streamed, call: { extensions, clientForm } }: Sending,
  { task, message, contents, excerpt }: Prepared,
  { decision, before, events, remote }: Admitted,
  digest: string | null,
  card: AgentCard,
): Promise<TaskRow> {
  const { delegation } = decision;
  const isFirst = before.turn === 0;
  const approval = decision.outcome === "wait" ? decision.approval : undefined;
  const forAgent: Outgoing = {
    request: await requestFor(batch, delegation, { ...request, message }, remote),
    extensions,
  };
  const resumable = isFirst
    ? resumes(card, delegation.skill ?? undefined)
    : extensionOf(card) !== undefined && (await isResumable(batch, task));
  if (isFirst && resumable) announceRepeats(forAgent.request);
  if (request.configuration?.returnImmediately) forAgent.immediate = true;
  if (streamed) forAgent.streamed = true;
  if (clientForm) forAgent.clientForm = clientForm;
  // A first message ends with its delegation.
  const credential = isFirst ? undefined : caller.authority.credential;
  if (credential?.type === "grant") forAgent.until = (await findGrant(batch, credential.id))?.ends_at ?? batch.now;
  const outgoing = writeExact(forAgent);
  const begun = transition(
    {
      ...before,
      turn: before.last_event + events.length,
      turn_digest: digest,
      answer: null,
      credential_id: credential?.id ?? null,
    },
    approval
      ? { type: "gated", node: before.relay === "sent" ? node : null, outgoing, approval: approval.id }
      : { type: "accepted", node, outgoing },
  );
  if (contents.size > 0) await claimParts(batch, task, contents);
  const added = await addEvents(
    batch,
    begun,
    approval ? [...events, waitingStatus(taskIds(before), approval)] : events,
  );
  if (isFirst && resumable) markResumable(batch, task);
  // No other relay may send this message, unless this one queues it again. It stores `outgoing` if it does.
  await (isFirst ? insertTask : saveTask)(
    batch,
    approval || agent.idempotent || resumable ? added : { ...added, outgoing: null },
  );
  const recorded = excerpt.preview ? { ...excerpt, event: before.last_event + 1 } : excerpt;
  const row = await recordMessage(batch, delegation, added, caller.authority.principal, recorded);
  // The relay before is fenced off, along with whatever the agent was just telling it.
  if (!isFirst && (!isSettled(before.state) || cutsStream(before))) {
    const text = "a message was sent while the agent was at work";
    const content = { text: cutsStream(before) ? `${text}, so the result may be incomplete` : text };
    await recordStep(batch, delegation, "gap", { target: row.agent_id, data: { task: row.id }, content });
  }
  return row;
}
