/** A2A 1.0 as it is written in JSON (a2a.proto, by the ProtoJSON rules). Every binding and version is read into this. */

export type Metadata = Record<string, unknown>;

export const TASK_STATES = [
  "TASK_STATE_UNSPECIFIED",
  "TASK_STATE_SUBMITTED",
  "TASK_STATE_WORKING",
  "TASK_STATE_COMPLETED",
  "TASK_STATE_FAILED",
  "TASK_STATE_CANCELED",
  "TASK_STATE_INPUT_REQUIRED",
  "TASK_STATE_REJECTED",
  "TASK_STATE_AUTH_REQUIRED",
] as const;

export type TaskState = (typeof TASK_STATES)[number];

/** Holds exactly one of `text`, `raw` (base64), `url` and `data`. */
export interface Part {
  text?: string;
  raw?: string;
  url?: string;
  data?: unknown;
  filename?: string;
  mediaType?: string;
  metadata?: Metadata;
}

export interface Message {
  messageId: string;
  role: "ROLE_USER" | "ROLE_AGENT";
  parts: Part[];
  contextId?: string;
  taskId?: string;
  metadata?: Metadata;
  extensions?: string[];
  referenceTaskIds?: string[];
}

export interface Artifact {
  artifactId: string;
  parts: Part[];
  name?: string;
  description?: string;
  metadata?: Metadata;
  extensions?: string[];
}

export interface TaskStatus {
  state: TaskState;
  message?: Message;
  timestamp?: string;
}

export interface Task {
  id: string;
  contextId?: string;
  status: TaskStatus;
  artifacts?: Artifact[];
  history?: Message[];
  metadata?: Metadata;
}

export interface StatusUpdate {
  taskId: string;
  contextId?: string;
  status: TaskStatus;
  metadata?: Metadata;
  /**
   * Only on its way to a caller in 0.3: the stream goes on after this `auth-required`.
   * @internal
   */
  final?: false;
}

export interface ArtifactUpdate {
  taskId: string;
  contextId?: string;
  artifact: Artifact;
  append?: boolean;
  lastChunk?: boolean;
  metadata?: Metadata;
}

/** One event of a stream. Exactly one field is set. */
export interface StreamEvent {
  task?: Task;
  message?: Message;
  statusUpdate?: StatusUpdate;
  artifactUpdate?: ArtifactUpdate;
}

/** Every part of an event. */
export function partsOf({ task, message, statusUpdate, artifactUpdate }: StreamEvent): Part[] {
  if (!task) return (message ?? statusUpdate?.status.message ?? artifactUpdate?.artifact)?.parts ?? [];
  return [task.status.message, ...(task.history ?? []), ...(task.artifacts ?? [])].flatMap((one) => one?.parts ?? []);
}

/** Exactly one field is set. */
export type SendResult = Pick<StreamEvent, "task" | "message">;

export interface PushConfig {
  id?: string;
  taskId?: string;
  url: string;
  token?: string;
  authentication?: { scheme: string; credentials?: string };
}

export interface SendRequest {
  message: Message;
  configuration?: {
    acceptedOutputModes?: string[];
    taskPushNotificationConfig?: PushConfig;
    historyLength?: number;
    returnImmediately?: boolean;
  };
  metadata?: Metadata;
}

export interface ListTasksRequest {
  contextId?: string;
  status?: TaskState;
  pageSize?: number;
  pageToken?: string;
  historyLength?: number;
  statusTimestampAfter?: string;
  includeArtifacts?: boolean;
}

export interface TaskPage {
  tasks: Task[];
  nextPageToken: string;
  pageSize: number;
  totalSize: number;
}

export interface PushConfigPage {
  configs: PushConfig[];
  nextPageToken: string;
}

const TERMINAL: TaskState[] = [
  "TASK_STATE_COMPLETED",
  "TASK_STATE_FAILED",
  "TASK_STATE_CANCELED",
  "TASK_STATE_REJECTED",
];

export function isTerminal(state: TaskState): boolean {
  return TERMINAL.includes(state);
}

/** Terminal, or waiting for someone: where a blocking send returns (§3.2.2). */
export function isSettled(state: TaskState): boolean {
  return isTerminal(state) || state === "TASK_STATE_INPUT_REQUIRED" || state === "TASK_STATE_AUTH_REQUIRED";
}

/** A state as people read it: "input-required". */
export function stateName(state: TaskState): string {
  return state === "TASK_STATE_UNSPECIFIED"
    ? "unknown"
    : state.slice("TASK_STATE_".length).toLowerCase().replace("_", "-");
}

export function stateOf(event: StreamEvent): TaskState | undefined {
  return (event.task ?? event.statusUpdate)?.status.state;
}

export function textOf(holder: { parts: Part[] } | undefined, separator: string = "\n"): string {
  return (holder?.parts ?? []).flatMap((part) => part.text ?? []).join(separator);
}

/** What a message gives as an answer: its data, or else its text. */
export function answerIn(message: Message): unknown {
  return message.parts.findLast((part) => part.data !== undefined)?.data ?? textOf(message);
}
