import { isTerminal, type StreamEvent, type Task, textOf } from "../src/a2a/model.ts";

/** An event under the number that it came with. */
export interface Seen {
  id: number;
  event: StreamEvent;
}

/** One request for work, and all that its client was told of it. */
export interface Sent {
  /** The message's id, which is also the first word of its text. */
  message: string;
  agent: string;
  /** How many chunks a completed task has. */
  chunks: number;
  /** The tasks that answers to this message named: one, unless the message was not delivered and ran again. */
  tasks: string[];
  /** The first of them, as the client first saw it over or, failing that, last saw it. */
  told?: Task;
  /** Whether its agent had it already when its approver was first about to decide. */
  receivedUndecided?: boolean;
  /** A direct call's delegation. */
  direct?: string;
  /** What one subscriber read, over all its connections. */
  stream?: Seen[];
  /** What the webhook was sent, in the order of arrival. */
  pushed?: Seen[];
  /** The task, and all its events, as the hub gave them once the faults were over. */
  final?: Task;
  replay?: Seen[];
}

/** A delegation in a tree that has a budget. */
export interface Budgeted {
  delegation: string;
  /** Its own limit, if it was given one. */
  cents?: number;
  /** In usd, as the hub gave it once the faults were over. */
  spent?: number;
}

/** What clients were told, what agents received, and the journal. `at` is a count of events in the harness, not a time. */
export interface History {
  sent: Sent[];
  answers: { task: string; message: string }[];
  decisions: { approval: string; decision: string }[];
  notes: { entry: number; text: string }[];
  /** Each token that was issued under `root`, at or below it. */
  grants: { root: string; askedAt: number }[];
  /** Revocations and cancels. */
  revocations: { delegation: string; acknowledgedAt: number }[];
  /** The entries that one reader of a room's feed was given, over all its connections. */
  feed: { room: string; entries: { id: number; type: string }[] };
  /** Signed heads of the log, fetched during the run. */
  checkpoints: string[];
  /** The id of each message on which an agent began work. */
  received: string[];
  /** Proxied calls that were answered with the resource's success, by their `key` argument. */
  paid: string[];
  /** The `key` of each call that reached the resource. */
  payments: string[];
  budgeted: Budgeted[];
  /** The roots that went on buying until they were refused a cent. */
  drained: string[];
  /** Each charged call that reached the resource, in usd. */
  purchases: { delegation: string; amount: number }[];
  /** Processes that ended unasked, and answers that no client should get. */
  surprises: string[];
  /** The lines of the export. */
  journal: string[];
  jwks: unknown;
}

export function emptyHistory(): History {
  return {
    sent: [],
    answers: [],
    decisions: [],
    notes: [],
    grants: [],
    revocations: [],
    feed: { room: "", entries: [] },
    checkpoints: [],
    received: [],
    paid: [],
    payments: [],
    budgeted: [],
    drained: [],
    purchases: [],
    surprises: [],
    journal: [],
    jwks: undefined,
  };
}

/** The hub has given up on a task in the unknown state when it says so in these words. */
export const isOver = ({ status }: Task): boolean =>
  isTerminal(status.state) || textOf(status.message).startsWith("the task's outcome is unknown");

export const chunksOf = (task: Task | undefined): unknown[] =>
  task?.artifacts?.flatMap(({ parts }) => parts.map(({ text }) => text)) ?? [];
