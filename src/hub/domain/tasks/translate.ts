import { randomUUID } from "node:crypto";
import { isDeepStrictEqual } from "node:util";
import { A2AError, STALLED } from "../../../a2a/errors.ts";
import {
  APPROVAL_KEY,
  FROM_KEY,
  INCOMPLETE_KEY,
  onlyLegateKeys,
  REJECTED_KEY,
  SCHEMA_KEY,
  TO_KEY,
  WAITING_KEY,
} from "../../../a2a/extension.ts";
import type { Fold } from "../../../a2a/fold.ts";
import {
  type Artifact,
  isSettled,
  isTerminal,
  type Message,
  type Metadata,
  type StreamEvent,
  stateOf,
  type Task,
  type TaskState,
  type TaskStatus,
} from "../../../a2a/model.ts";
import { writeExact } from "../../../authority/exact-json.ts";
import { beforeSlowStep } from "../../../net/pacing.ts";
import type { Allowance } from "../../platform/limits/bytes.ts";
import { type Approval, waitingText } from "../approvals/approvals.ts";
import type { Uses } from "../services.ts";
import { foldOf, type StoredEvent } from "./events.ts";
import { areSameParts, type Contents, detach, isSameField, isSlow, partsIn } from "./parts.ts";
import { OVERTAKEN, type Recorder } from "./record.ts";
import { isAwaitingApproval } from "./relay-state.ts";
import { type Answer, answerOf, type Ids, OUTCOME_UNKNOWN, sizeOf, TASK_LIMITS, taskIds } from "./tasks.ts";

/** Turns what an agent says of its task into events of the hub's task. Callers never see the agent's own ids. */

/** An agent cannot speak for the hub. It may only describe its question, or its wait. */
const agentsOwn = (metadata: Metadata | undefined): Metadata | undefined =>
  onlyLegateKeys(metadata, [SCHEMA_KEY, TO_KEY, REJECTED_KEY, WAITING_KEY]);

function ownMessage(ids: Partial<Ids>, { referenceTaskIds: _, ...message }: Message): Message {
  return Object.assign({}, message, {
    taskId: ids.taskId,
    contextId: ids.contextId,
    metadata: agentsOwn(message.metadata),
  });
}

export function statusEvent(ids: Ids, { state, message }: TaskStatus, metadata?: Metadata): StreamEvent {
  // Tasks are listed by this time, so it comes from one clock.
  const status = { state, message: message && ownMessage(ids, message), timestamp: new Date().toISOString() };
  return { statusUpdate: { taskId: ids.taskId, contextId: ids.contextId, status, metadata: agentsOwn(metadata) } };
}

/** A status that the hub itself gives the task, marked as such. */
export function hubStatus(ids: Ids, state: TaskState, text: string, facts?: Metadata): StreamEvent {
  const message: Message = {
    ...ids,
    messageId: randomUUID(),
    role: "ROLE_AGENT",
    parts: [{ text }],
    metadata: { [FROM_KEY]: "hub", ...facts },
  };
  return {
    statusUpdate: {
      taskId: ids.taskId,
      contextId: ids.contextId,
      status: { state, message, timestamp: new Date().toISOString() },
    },
  };
}

function updateEvent(ids: Ids, { statusUpdate, artifactUpdate }: StreamEvent): StreamEvent {
  if (statusUpdate) return statusEvent(ids, statusUpdate.status, statusUpdate.metadata);
  return {
    artifactUpdate:
      artifactUpdate && Object.assign({}, artifactUpdate, ids, { metadata: agentsOwn(artifactUpdate.metadata) }),
  };
}

function artifactChange(ids: Ids, known: Artifact | undefined, artifact: Artifact): StreamEvent[] {
  const whole = [{ artifactUpdate: { taskId: ids.taskId, contextId: ids.contextId, artifact } }];
  if (!known || !areSameParts(known.parts, artifact.parts.slice(0, known.parts.length))) return whole;
  const parts = artifact.parts.slice(known.parts.length);
  if (parts.length > 0) return [{ artifactUpdate: { ...ids, artifact: { ...artifact, parts }, append: true } }];
  const isRelabelled = (["name", "description", "metadata", "extensions"] as const).some(
    (field) => !isSameField(artifact[field], undefined) && !isSameField(artifact[field], known[field]),
  );
  return isRelabelled ? whole : [];
}

const isUnderWay = (state: TaskState): boolean => state === "TASK_STATE_SUBMITTED" || state === "TASK_STATE_WORKING";

/** The events that bring the stored task up to a snapshot of the agent's, repeating nothing. The status comes last. */
function changesTo(ids: Ids, stored: Fold, snapshot: Task): StoredEvent[] {
  const { status } = snapshot;
  const said = (snapshot.history ?? []).filter(
    ({ messageId }) => !stored.remembers(messageId) && messageId !== status.message?.messageId,
  );
  const metadata = agentsOwn(snapshot.metadata) ?? {};
  const known = stored.view({ historyLength: 0, artifacts: false }).metadata;
  // Some agents give the same status message a new id each time that they are asked.
  const unchanged =
    status.state === stored.status.state &&
    (!status.message || (!!stored.status.message && areSameParts(status.message.parts, stored.status.message.parts))) &&
    Object.entries(metadata).every(([key, value]) => isDeepStrictEqual(value, known?.[key]));
  // A task that still waits as it did must not be shown as working.
  const hasWorked = !unchanged || isUnderWay(status.state);
  return [
    ...said.map((message) => ({
      message: ownMessage(ids, message),
      isProgress: (hasWorked && message.role === "ROLE_AGENT") || undefined,
    })),
    ...(snapshot.artifacts ?? []).flatMap((artifact) =>
      artifactChange(ids, stored.artifact(artifact.artifactId), artifact),
    ),
    ...(unchanged ? [] : [statusEvent(ids, status, metadata)]),
  ];
}

/** Whether a snapshot shows that the agent got the latest message: it has that message, or asks something new. */
function showsArrival(stored: Fold, { history = [], status }: Task): boolean {
  const known = stored.view({ artifacts: false }).history ?? [];
  const sent = known.findLast(({ role }) => role === "ROLE_USER");
  if (history.some(({ messageId }) => messageId === sent?.messageId)) return true;
  const asked = status.state === "TASK_STATE_INPUT_REQUIRED" && status.message;
  return !!asked && !known.some(({ parts }) => areSameParts(parts, asked.parts));
}

export function waitingStatus(ids: Ids, approval: Approval): StreamEvent {
  return hubStatus(ids, "TASK_STATE_AUTH_REQUIRED", waitingText(approval), { [APPROVAL_KEY]: approval.id });
}

/** Those of the contents that these events refer to. The rest only repeat what the task has. */
function usedBy(events: StreamEvent[], contents: Contents): Contents {
  const used = new Set(events.flatMap(partsIn).map(({ stub }) => stub?.digest));
  return new Map([...contents].filter(([digest]) => used.has(digest)));
}

const GIVE_A_RESULT: TaskState[] = ["TASK_STATE_COMPLETED", "TASK_STATE_INPUT_REQUIRED"];

/** Takes in what an agent says of one task, whether by stream or by snapshot, and records what is new. */
export class Intake {
  readonly ids: Ids;
  /** The task's state, counting events that are not yet stored. */
  state: TaskState;
  remoteId: string | null;
  /** The hub has failed the task for its size or its form, while the agent is still at work. */
  abandoned = false;
  /** The turn's answer is "outcome unknown", which holds only until the agent shows what became of the task. */
  inDoubt: boolean;
  /** Set if some of the turn's stream went unheard. It is called as the turn's result is marked for that. */
  onIncomplete: (() => void) | undefined;
  /** A follow-up awaits approval. The task goes on showing that, unless the agent ends it. */
  readonly awaitsApproval: boolean;
  /** The doubt is whether the agent is still at work, and not whether it got the message. */
  #isStalled: boolean;
  readonly #context: Uses<"store" | "config">;
  readonly #allowance: Allowance;
  readonly #recorder: Recorder;
  /** The approval further down its chain that the task is shown as waiting for. */
  #gated: Approval | undefined;

  constructor(context: Uses<"store" | "config">, recorder: Recorder, allowance: Allowance) {
    const { row } = recorder;
    this.ids = taskIds(row);
    this.state = row.state;
    this.remoteId = row.remote_id;
    this.awaitsApproval = isAwaitingApproval(row);
    const { error } = answerOf(row);
    this.inDoubt = error?.message.startsWith(OUTCOME_UNKNOWN) ?? false;
    this.#isStalled = error?.rule === STALLED;
    this.#context = context;
    this.#allowance = allowance;
    this.#recorder = recorder;
  }

  /** The agent itself asks for credentials, and the task does not only wait for an approval further down. */
  get asksForCredentials(): boolean {
    return this.state === "TASK_STATE_AUTH_REQUIRED" && !this.#gated;
  }

  /** As the agent sees it: the task may be shown as waiting, for an approval further down. */
  get isAtWork(): boolean {
    return !isSettled(this.state) || (this.state === "TASK_STATE_AUTH_REQUIRED" && !!this.#gated);
  }

  /** Notes the agent's first answer to a message. From here on, a crash leads to following the task, not to sending again. */
  delivered({ task, message, statusUpdate, artifactUpdate }: StreamEvent, answer: Answer): void {
    const update = statusUpdate ?? artifactUpdate;
    const direct = this.remoteId === null && message;
    if (direct) this.#recorder.keep(detach(direct.parts));
    // An agent may carry on with a follow-up as a new task of its own.
    this.remoteId = task?.id ?? this.remoteId ?? update?.taskId ?? null;
    const reply = direct ? ownMessage({ contextId: this.ids.contextId }, direct) : undefined;
    if (reply && this.onIncomplete) reply.metadata = { ...reply.metadata, [INCOMPLETE_KEY]: true };
    this.#recorder.dispatch({ type: "answered" });
    this.#recorder.learn({
      remote_id: this.remoteId,
      remote_context_id: this.#recorder.row.remote_context_id ?? (task ?? update ?? message)?.contextId ?? null,
      answer: writeExact({ ...answer, message: reply }),
    });
  }

  /** Adds to the turn's answer, once the agent has given its first. */
  amendAnswer({ message, ...answer }: Answer): void {
    if (message) this.#recorder.keep(detach(message.parts));
    this.#recorder.learn({ answer: writeExact({ ...answer, message: message && ownMessage(this.ids, message) }) });
  }

  /** Tells whoever waits for the turn that its outcome is unknown, until the agent has news. */
  noteStall(why: string): void {
    [this.inDoubt, this.#isStalled] = [true, true];
    this.amendAnswer({ error: { reason: "INTERNAL", message: OUTCOME_UNKNOWN + why, rule: STALLED } });
  }

  /** Returns whether the event said anything new. With `keepStatus`, a snapshot's status is out of date and is passed over. */
  async take(event: StreamEvent, keepStatus: boolean = false): Promise<boolean> {
    const { task, message } = event;
    if (isSlow(partsIn(event))) await beforeSlowStep();
    const about = task?.id ?? (event.statusUpdate ?? event.artifactUpdate)?.taskId ?? this.remoteId;
    if (about !== this.remoteId) throw new A2AError("INVALID_AGENT_RESPONSE", "the agent answered about another task");

    // An agent that is waiting for a gated delegate may well say that it is working.
    const status = (task ?? event.statusUpdate)?.status;
    if (this.#gated && status && isUnderWay(status.state)) status.state = "TASK_STATE_AUTH_REQUIRED";

    const hidden = this.awaitsApproval && !(status && isTerminal(status.state));

    let events: StreamEvent[];
    let isKnown = status !== undefined && isTerminal(status.state);
    const stored =
      task &&
      (this.#recorder.fold ??
        (await foldOf(this.#context.store, this.ids.taskId, (await this.#recorder.flush()).last_event)));
    // Many agents repeat the whole history in each snapshot. Its files need no hashing to be known.
    for (const said of task?.history ?? []) if (stored?.remembers(said.messageId)) said.parts = [];
    const contents = detach(partsIn(event));
    if (task && stored) {
      isKnown ||= this.inDoubt && !this.#isStalled && showsArrival(stored, task);
      events = changesTo(
        this.ids,
        stored,
        keepStatus || hidden ? { ...task, status: stored.status, metadata: undefined } : task,
      );
    } else if (hidden && (message || status)) {
      const said = message ?? status?.message;
      events = said ? [{ message: ownMessage(this.ids, said) }] : [];
    } else if (message) {
      // A direct reply is the whole outcome. Within a task, a message leaves the state as it is.
      events = [
        statusEvent(this.ids, { state: this.remoteId === null ? "TASK_STATE_COMPLETED" : this.state, message }),
      ];
    } else events = [updateEvent(this.ids, event)];
    // For the sender of the follow-up, if it streams.
    if (this.awaitsApproval && !hidden) events.unshift(hubStatus(this.ids, "TASK_STATE_WORKING", OVERTAKEN.message));
    if (this.inDoubt && (isKnown || (this.#isStalled && events.length > 0))) {
      [this.inDoubt, this.#isStalled] = [false, false];
      this.amendAnswer({});
    }
    if (contents.size > 0) this.#recorder.keep(usedBy(events, contents));
    this.#record(events);

    const row = this.#recorder.isBehind || this.#allowance.isHeld ? await this.#recorder.flush() : this.#recorder.row;
    this.#allowance.free();
    const { maxTaskBytes, maxAnswerBytes } = this.#context.config.gateway;
    const maxBytes = maxTaskBytes + maxAnswerBytes;
    if (
      (row.last_event > TASK_LIMITS.events || row.bytes > TASK_LIMITS.bytes || sizeOf(row) > maxBytes) &&
      !isTerminal(this.state)
    ) {
      this.abandoned = true;
      this.setStatus(
        "TASK_STATE_FAILED",
        `the task is larger than the hub keeps: ${TASK_LIMITS.events} events, ${TASK_LIMITS.bytes} bytes of small parts, or ${maxBytes} bytes in all`,
      );
    }
    return events.length > 0;
  }

  /** A gate anywhere below shows as auth-required on this task, whether or not its agent passes that on. */
  showGate(approval: Approval | undefined): void {
    if (this.#recorder.hasFailed || this.awaitsApproval) return;
    if (approval && isUnderWay(this.state)) this.#record([waitingStatus(this.ids, approval)]);
    else if (!approval && this.#gated && this.state === "TASK_STATE_AUTH_REQUIRED")
      this.setStatus("TASK_STATE_WORKING", "the wait for approval is over");
    this.#gated = approval;
  }

  /** The hub's own word on the task's state. */
  setStatus(state: TaskState, text: string): void {
    this.#record([hubStatus(this.ids, state, text)]);
  }

  /** While a gate below holds the task, its status names the approval, whoever wrote the words. */
  #nameGate(status: TaskStatus): void {
    if (!this.#gated || status.state !== "TASK_STATE_AUTH_REQUIRED") return;
    const { message = waitingStatus(this.ids, this.#gated).statusUpdate?.status.message as Message } = status;
    status.message = { ...message, metadata: { [APPROVAL_KEY]: this.#gated.id, ...message.metadata } };
  }

  #record(events: StreamEvent[]): void {
    if (events.length === 0 || isTerminal(this.state)) return;
    for (const { statusUpdate } of events) if (statusUpdate) this.#nameGate(statusUpdate.status);
    const { statusUpdate: last } = events.at(-1) as StreamEvent;
    if (this.onIncomplete && last && GIVE_A_RESULT.includes(last.status.state)) {
      last.metadata = { ...last.metadata, [INCOMPLETE_KEY]: true };
      this.onIncomplete();
      this.onIncomplete = undefined;
    }
    this.state = stateOf(events.at(-1) as StreamEvent) ?? this.state;
    this.#recorder.add(events);
  }
}
