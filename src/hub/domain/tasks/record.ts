import { setTimeout as sleep } from "node:timers/promises";
import { type ListedArtifacts, MAX_REPORTED_TEXT } from "../../../a2a/abridge.ts";
import type { Reason } from "../../../a2a/errors.ts";
import { FROM_KEY, NOT_RUN_KEY, type Rejection, rejectionIn, SCHEMA_KEY, TO_KEY } from "../../../a2a/extension.ts";
import type { Fold } from "../../../a2a/fold.ts";
import {
  type Artifact,
  isTerminal,
  type Message,
  type Metadata,
  type StreamEvent,
  stateName,
  textOf,
} from "../../../a2a/model.ts";
import { cutText } from "../../../authority/cut-text.ts";
import { writeExact } from "../../../authority/exact-json.ts";
import { ID_PATTERN, isForeign } from "../../../authority/ids.ts";
import { isObject } from "../../../net/json.ts";
import { excerpt } from "../../platform/journal/append.ts";
import type { Entry } from "../../platform/journal/entry.ts";
import { readEntry } from "../../platform/journal/read.ts";
import { redact, redactSaid } from "../../platform/journal/redact.ts";
import { type Batch, type Finder, StoreError } from "../../platform/store/index.ts";
import { notRunBelow } from "../approvals/not-run.ts";
import { type Delegation, under } from "../delegation/delegations.ts";
import { unendedFrom } from "../delegation/end.ts";
import { type Asked, withdrawQuestion } from "../rooms/questions.ts";
import type { Uses } from "../services.ts";
import { isResumable } from "./attempts.ts";
import { artifactsContent, filledForEntry, type MessageContent, messageContent, textTypeOf } from "./entry-content.ts";
import { addEvents, foldOf, statusOf } from "./events.ts";
import { askForInput, endTask, recordStep } from "./lifecycle.ts";
import { bytesApart, type Contents, claimParts, storeParts } from "./parts.ts";
import { isAwaitingApproval, type RelayEvent, transition } from "./relay-state.ts";
import { type Answer, answerOf, isAtRest, OUTCOME_UNKNOWN, readTask, saveTask, type TaskRow } from "./tasks.ts";

/** How a gateway task's changes reach the store and the journal. */

/** The answer to a follow-up whose task ended before its approval was settled. */
export const OVERTAKEN = {
  reason: "UNSUPPORTED_OPERATION",
  message: "the message was not sent: the task ended while it was waiting for approval",
} as const;

const isOver = ({ state, relay }: TaskRow): boolean => isTerminal(state) || relay === "done";
const sentAs = ({ turn }: TaskRow): "started" | "continued" => (turn === 1 ? "started" : "continued");

/** Records a caller's message, which the stored `row` has as its turn. One that awaits approval is only a request. */
export async function recordMessage(
  batch: Batch,
  delegation: Delegation,
  row: TaskRow,
  actor: string,
  content: MessageContent,
): Promise<TaskRow> {
  const waits = isAwaitingApproval(row);
  const seq = await recordStep(batch, delegation, waits ? "requested" : sentAs(row), {
    actor,
    target: row.agent_id,
    data: row.turn === 1 ? { task: row.id, skill: delegation.skill } : { task: row.id },
    content,
  });
  return waits ? saveTask(batch, { ...row, request_seq: seq }) : row;
}

/**
 * Records what has become of a requested message, once that is known: a relay is about to send it, or none ever will.
 * It shares the transaction that lets the relay send, so no agent gets a message that is not on record as sent.
 */
async function settleRequest(
  batch: Batch,
  delegation: Delegation,
  row: TaskRow,
  request: number,
  text: string | undefined,
): Promise<TaskRow> {
  const [over, target] = [isOver(row), row.agent_id];
  if (!over && (isAwaitingApproval(row) || row.relay === "queued")) return row;
  if (!over && row.relay === "sending") {
    const { actor, data, content } = (await readEntry(batch, request)) as Entry;
    await recordStep(batch, delegation, sentAs(row), { actor, target, data: { ...data, request }, content });
  } else {
    const data = { task: row.id, request, state: over && row.turn === 1 ? stateName(row.state) : undefined };
    await recordStep(batch, delegation, "not_sent", { target, data, content: text ? { text } : null });
  }
  return { ...row, request_seq: null };
}

/** The errors with which an agent finds fault with a message itself. */
const REJECTS: Reason[] = ["INVALID_PARAMS", "INVALID_REQUEST", "CONTENT_TYPE_NOT_SUPPORTED", "TOO_LARGE"];

/**
 * After an answer that ended in an error, the agent's task goes on showing the same question. That is how an agent that
 * does not know Legate rejects an answer. After any other error, the answer was not delivered, or may not have been.
 */
function failureOfAnswer(row: TaskRow, asking: Message | undefined): Pick<Asked, "rejected" | "undelivered"> {
  const { error } = answerOf(row);
  if (!asking || !error) return {};
  const isRejection = REJECTS.includes(error.reason) && !error.message.startsWith(OUTCOME_UNKNOWN);
  return { [isRejection ? "rejected" : "undelivered"]: { question: asking.messageId, reason: error.message } };
}

/** Any agent's input-required is a question in the room. */
function questionIn(row: TaskRow, message: Message | undefined, said: MessageContent | undefined): Asked {
  const agent = row.agent_id;
  const { [SCHEMA_KEY]: schema, [TO_KEY]: to } = message?.metadata ?? {};
  const failed = failureOfAnswer(row, message);
  const masked = (given: Rejection | undefined): Rejection | undefined =>
    given && { ...given, reason: cutText(redact(given.reason, agent), MAX_REPORTED_TEXT) };
  return {
    text: said?.text ?? "The agent needs more input.",
    message: said,
    messageId: message?.messageId,
    // The same status may still carry the rejection of an answer before the one that failed.
    rejected: masked(failed.rejected ?? (failed.undelivered ? undefined : rejectionIn(message?.metadata))),
    undelivered: masked(failed.undelivered),
    schema: isObject(schema) ? excerpt(redactSaid(agent, schema)) : undefined,
    // A name from another hub is nobody here.
    to: typeof to === "string" && ID_PATTERN.test(to) && !isForeign(agent) ? to : undefined,
  };
}

/** That a task is at work goes without saying, unless it was waiting. A gate below is told by the hub and by the agent alike. */
async function isNews(
  batch: Batch,
  before: TaskRow,
  state: TaskRow["state"],
  said: MessageContent | undefined,
): Promise<boolean> {
  const waited = before.state === "TASK_STATE_AUTH_REQUIRED";
  if (said === undefined) return state !== before.state && (waited || state !== "TASK_STATE_WORKING");
  if (!waited || state !== before.state || said.parts || said.preview) return true;
  return redact(textOf((await statusOf(batch, before)).message), before.agent_id) !== said.text;
}

/** Adds the hub's own word to a result, which is a task or else the agent's direct reply. */
function withMetadata(row: TaskRow, last: { metadata?: Metadata }, known: Fold | undefined, added: Metadata): TaskRow {
  last.metadata = { ...last.metadata, ...added };
  known?.annotate(added);
  const { message, ...answer } = answerOf(row);
  if (!message) return row;
  return {
    ...row,
    answer: writeExact({ ...answer, message: { ...message, metadata: { ...message.metadata, ...added } } }),
  };
}

/** What a relay learns of the agent's side of a task. */
type Learned = Partial<Pick<TaskRow, "answer" | "remote_id" | "remote_context_id" | "replica" | "cancel">>;

interface Update {
  relayEvents: RelayEvent[];
  events: StreamEvent[];
  learned?: Learned;
}

/** What an update needs beside its events. It is read before the write, so that no task is folded under the lock. */
interface Known {
  /** The task with the update's events. */
  fold?: Fold;
  /** For the entry of its end. */
  artifacts?: ListedArtifacts;
  /** Its last status message, if that has large parts, with what an entry can hold of them. */
  message?: Message;
}

const artifactsOf = (fold: Fold): Artifact[] => fold.view({ historyLength: 0 }).artifacts ?? [];
const lastStatusIn = (events: StreamEvent[]) => events.findLast((event) => event.statusUpdate)?.statusUpdate?.status;

/** Of the statuses in one write, the last is journaled. A wait or the end must not hide the progress that led to it. */
function overtakenProgress(events: StreamEvent[]): number {
  const place = events.findLastIndex(({ statusUpdate }) => {
    const { state, message } = statusUpdate?.status ?? {};
    return state === "TASK_STATE_WORKING" && message && message.metadata?.[FROM_KEY] !== "hub";
  });
  return place === events.findLastIndex((event) => event.statusUpdate) ? -1 : place;
}

const hasLargeParts = (message: Message | undefined): message is Message => bytesApart(message?.parts ?? []) > 0;
const ends = ({ events, relayEvents }: Update): boolean =>
  events.some(({ statusUpdate }) => statusUpdate && isTerminal(statusUpdate.status.state)) ||
  relayEvents.some(({ type }) => type === "ended");

/**
 * Moves a stored task on: its relay, its events, its journal entries and, when it is over, the end of its delegation,
 * all in one transaction. The end of a task that an agent has answered needs `known`.
 */
export async function advance(
  batch: Batch,
  delegation: Delegation,
  stored: TaskRow,
  { relayEvents, events, learned }: Update,
  known: Known = {},
): Promise<TaskRow> {
  let row = relayEvents.reduce<TaskRow>(transition, { ...stored, ...learned });
  const completion = events.find((event) => event.statusUpdate?.status.state === "TASK_STATE_COMPLETED")?.statusUpdate;
  const notRun = completion && (await notRunBelow(batch, delegation));
  if (completion && notRun?.length) row = withMetadata(row, completion, known.fold, { [NOT_RUN_KEY]: notRun });
  row = await addEvents(batch, row, events);
  const status = lastStatusIn(events);
  const textType = await textTypeOf(batch, delegation);
  const saidIn = (place: number, message = events[place]?.statusUpdate?.status.message) =>
    messageContent(row.agent_id, message, stored.last_event + place + 1, textType);
  const said = saidIn(
    events.findLastIndex((event) => event.statusUpdate),
    known.message,
  );
  const text = said?.text;
  const request = row.request_seq ?? undefined;
  // The sender of a follow-up must not take the task's result for the answer to it.
  const overtaken = isAwaitingApproval(row) && isOver(row);
  if (overtaken) row = { ...row, answer: JSON.stringify({ error: OVERTAKEN } satisfies Answer) };
  if (request !== undefined)
    row = await settleRequest(
      batch,
      delegation,
      row,
      request,
      overtaken ? OVERTAKEN.message : (text ?? answerOf(row).error?.message),
    );
  const byHub = status?.message?.metadata?.[FROM_KEY] === "hub";
  const witness = { actor: byHub ? undefined : delegation.to };
  const data = { task: row.id, state: stateName(row.state) };

  const progress = request === undefined && saidIn(overtakenProgress(events));
  if (progress)
    await recordStep(batch, delegation, "progress", {
      actor: delegation.to,
      data: { task: row.id, state: "working" },
      content: progress,
    });

  if (isOver(row)) {
    // A resumable skill says so of a step that was cut short.
    const isUnknown =
      text?.startsWith(OUTCOME_UNKNOWN) &&
      (byHub || (row.state === "TASK_STATE_FAILED" && (await isResumable(batch, row.id))));
    await endTask(batch, delegation, witness, {
      ...data,
      outcome: isUnknown ? "unknown" : undefined,
      content: Object.assign({}, said, known.artifacts ?? { artifacts: [] }, { textType }),
      notRun,
      neverStarted: request !== undefined && row.turn === 1,
    });
    if (row.relay !== "done") row = transition(row, { type: "ended" });
  } else if (status?.state === "TASK_STATE_INPUT_REQUIRED") {
    await askForInput(batch, under(delegation), "input-required", questionIn(row, status.message, said));
  } else if (status) {
    if (stored.state === "TASK_STATE_INPUT_REQUIRED") await withdrawQuestion(batch, delegation.id, { aside: 0 });
    if (request === undefined && (await isNews(batch, stored, row.state, said)))
      await recordStep(batch, delegation, "progress", { ...witness, data, content: said ?? null });
  }
  return saveTask(batch, row);
}

const MAX_WAITING_EVENTS = 256;
/** Events may be large, so a slow store must stop the reading before their number does. */
const MAX_WAIT_MS = 100;
const RETRY_MS = 500;
/** A relay keeps its task in memory up to this size, so that a short one is never read back. */
const MAX_FOLD_BYTES = 8 * 1024;

/** Another relay has the task now, so this one must stop. */
export class Fenced extends Error {
  override name = "Fenced";
}

/** A task that is at rest, with its events folded if they are at hand. */
export interface SettledTask {
  row: TaskRow;
  fold?: Fold;
}

type Also = (batch: Batch) => Promise<unknown>;

interface Waiting extends Required<Update> {
  also: Also[];
  contents?: Contents;
  since: number;
}

/** A relay's writes, in order. Events that arrive during a write share the next one. Each write checks the lease. */
export class Recorder {
  /** The task as it was last stored. */
  row: TaskRow;
  /** The task with every event that was added, for as long as it is small. */
  fold: Fold | undefined;
  /** If not, `fold` is let go after the next write, as that of a large task is. */
  keepsFold = true;
  /** The task once it is stored at rest, or nothing if the relay finishes before. */
  readonly rest: Promise<SettledTask | undefined>;
  #onRest: (rest: SettledTask | undefined) => void = () => {};
  onFailed: (() => void) | undefined;
  readonly #context: Uses<"store" | "closing" | "log">;
  readonly #delegation: Delegation;
  #waiting: Waiting | undefined;
  #writes: Promise<void> = Promise.resolve();
  #failure: unknown;

  constructor(context: Uses<"store" | "closing" | "log">, delegation: Delegation, row: TaskRow, fold?: Fold) {
    this.fold = fold;
    this.#context = context;
    this.#delegation = delegation;
    this.row = row;
    this.rest = new Promise((resolve) => {
      this.#onRest = resolve;
    });
  }

  finish(): void {
    this.#onRest(undefined);
  }

  get hasFailed(): boolean {
    return this.#failure !== undefined;
  }

  /** So much is waiting that the agent should not be read from until it is stored. */
  get isBehind(): boolean {
    if (!this.#waiting) return false;
    return this.#waiting.events.length >= MAX_WAITING_EVENTS || Date.now() - this.#waiting.since > MAX_WAIT_MS;
  }

  add(events: StreamEvent[]): void {
    const waiting = this.#nextWrite();
    for (const event of events) {
      waiting.events.push(event);
      this.fold?.apply(event);
    }
  }

  /** Has the next write store these large parts first. */
  keep(contents: Contents): void {
    if (contents.size === 0) return;
    const waiting = this.#nextWrite();
    waiting.contents = new Map([...(waiting.contents ?? []), ...contents]);
  }

  /** Has the next write put the relay's state through `transition`. */
  dispatch(event: RelayEvent): void {
    this.#nextWrite().relayEvents.push(event);
  }

  learn(learned: Learned): void {
    Object.assign(this.#nextWrite().learned, learned);
  }

  /** Has the next write do this too. */
  also(change: Also): void {
    this.#nextWrite().also.push(change);
  }

  /** What the update needs, unless the store must be read or written first. */
  #atHand(update: Waiting): Known | undefined {
    if (update.contents || hasLargeParts(lastStatusIn(update.events)?.message)) return undefined;
    const { fold } = this;
    if (!ends(update)) return { fold };
    const artifacts = fold && artifactsOf(fold);
    if (!artifacts || artifacts.some(({ parts }) => bytesApart(parts) > 0)) return undefined;
    return { fold, artifacts: artifactsContent(this.row.agent_id, artifacts) };
  }

  /** Stores the update's large parts and reads what it needs, outside its write. */
  async #prepare(update: Waiting): Promise<Known> {
    const { store } = this.#context;
    const { id, last_event, agent_id } = this.row;
    if (update.contents) await storeParts(store, id, update.contents);
    const known: Known = {};
    const message = lastStatusIn(update.events)?.message;
    if (hasLargeParts(message)) [known.message] = await filledForEntry(store, id, agent_id, [message]);
    if (!ends(update)) return known;
    if (!this.fold) {
      const fold = await foldOf(store, id, last_event);
      for (const event of [...update.events, ...(this.#waiting?.events ?? [])]) fold.apply(event);
      this.fold = fold;
    }
    const artifacts = await filledForEntry(store, id, agent_id, artifactsOf(this.fold));
    return { ...known, fold: this.fold, artifacts: artifactsContent(agent_id, artifacts) };
  }

  #nextWrite(): Waiting {
    if (this.#failure) throw this.#failure;
    if (!this.#waiting) {
      this.#waiting = { relayEvents: [], events: [], learned: {}, also: [], since: Date.now() };
      this.#writes = this.#writes
        .then(() => this.#write())
        .catch((error: unknown) => {
          this.#failure = error;
          this.onFailed?.();
        });
    }
    return this.#waiting;
  }

  /** Resolves when everything that was added is on disk. */
  async flush(): Promise<TaskRow> {
    await this.#writes;
    if (this.#failure) throw this.#failure;
    return this.row;
  }

  async #write(): Promise<void> {
    const { store, closing, log } = this.#context;
    const { id, epoch, last_event } = this.row;
    let taken: Waiting | undefined;
    const next = (): Waiting => (taken ?? this.#waiting) as Waiting;
    const take = (): Waiting => {
      if (!taken) [taken, this.#waiting] = [this.#waiting, undefined];
      return next();
    };
    const load = (rows: Finder): Promise<unknown> =>
      Promise.all([
        readTask(rows, id),
        ...(ends(next()) ? [unendedFrom(rows, this.#delegation.id), notRunBelow(rows, this.#delegation)] : []),
      ]);
    while (!this.#failure) {
      try {
        const prepared =
          (taken || next().contents || !this.fold) && !this.#atHand(next()) && (await this.#prepare(take()));
        const row = await store.write(async (batch) => {
          // Taken only now, so that all that arrived while the batch was forming goes with it.
          const update = take();
          const known = prepared || this.#atHand(update);
          if (!known) return "unprepared";
          // All in the row but the fence and `has_push` changes only under the lease.
          const stored = await readTask(batch, id);
          if (stored?.epoch !== epoch || stored.last_event !== last_event || stored.relay === "done") return undefined;
          for (const also of update.also) await also(batch);
          if (update.contents) await claimParts(batch, id, update.contents);
          // Not from the stored relay state, which a try that was committed but never acknowledged has moved already.
          // Such a try has also put the request on record as sent, which must not happen twice.
          const { has_push, request_seq } = stored;
          return advance(batch, this.#delegation, { ...this.row, has_push, request_seq }, update, known);
        }, load);
        if (row === "unprepared") continue;
        if (!row) throw new Fenced();
        this.row = row;
        if (isAtRest(row)) this.#onRest({ row, fold: row.relay === "done" ? this.fold : undefined });
        if (!this.keepsFold || row.bytes > MAX_FOLD_BYTES) this.fold = undefined;
        return;
      } catch (error) {
        if (!(error instanceof StoreError) || closing.aborted) throw error;
        log.warn({ err: error, task: id, delegation: this.#delegation.id }, "a task's events cannot be stored yet");
        await sleep(RETRY_MS);
      }
    }
  }
}
