import { encodedAgain } from "../../net/body.ts";
import { isObject } from "../../net/json.ts";
import {
  type Artifact,
  isSettled,
  type Message,
  type Part,
  type PushConfig,
  type SendRequest,
  type StatusUpdate,
  type StreamEvent,
  stateName,
  type Task,
  type TaskStatus,
} from "../model.ts";
import { encodesTwice, type WrittenForm } from "./shape.ts";

/** From the 1.0 model to A2A 0.3. A file name or media type on a text or data part has no place there. */

/** 0.3's data is always an object. The official SDKs wrap anything else as `value`, and set this in the metadata. */
export const WRAPPED_DATA = "data_part_compat";

function legacyPart(part: Part, form: WrittenForm): object {
  const { text, raw, url, data, mediaType: mimeType } = part;
  const { filename: name, metadata } = form === "java" ? ({} as Part) : part;
  const schema = form === "schema";
  if (text !== undefined) return schema ? { kind: "text", text, metadata } : { text, metadata };
  if (raw !== undefined || url !== undefined) {
    return schema
      ? { kind: "file", file: { bytes: raw, uri: url, name, mimeType }, metadata }
      : {
          file: {
            fileWithBytes: raw && encodesTwice(form) ? encodedAgain(raw) : raw,
            fileWithUri: url,
            name,
            mimeType,
          },
          metadata,
        };
  }
  const wrapped = isObject(data)
    ? { data, metadata }
    : { data: { value: data }, metadata: form === "java" ? undefined : { ...metadata, [WRAPPED_DATA]: true } };
  return schema ? { kind: "data", ...wrapped } : { data: { data: wrapped.data }, metadata: wrapped.metadata };
}

function legacyMessage({ role, parts, referenceTaskIds, ...rest }: Message, form: WrittenForm): object {
  const written = parts.map((part) => legacyPart(part, form));
  return form === "schema"
    ? { kind: "message", ...rest, role: role === "ROLE_USER" ? "user" : "agent", parts: written, referenceTaskIds }
    : { ...rest, role, content: written };
}

function legacyArtifact(artifact: Artifact, form: WrittenForm): object {
  return { ...artifact, parts: artifact.parts.map((part) => legacyPart(part, form)) };
}

function legacyStatus({ state, message, timestamp }: TaskStatus, form: WrittenForm): object {
  return {
    state: form === "schema" ? stateName(state) : state.replace("CANCELED", "CANCELLED"),
    message: message && legacyMessage(message, form),
    timestamp,
  };
}

export function legacyTask(task: Task, form: WrittenForm = "schema"): unknown {
  return {
    kind: form === "schema" ? "task" : undefined,
    ...task,
    contextId: task.contextId ?? "",
    status: legacyStatus(task.status, form),
    artifacts: task.artifacts?.map((artifact) => legacyArtifact(artifact, form)),
    history: task.history?.map((message) => legacyMessage(message, form)),
  };
}

export const isFinalUpdate = ({ final, status }: StatusUpdate): boolean => final ?? isSettled(status.state);

/** An event of a stream, or the result of a send. */
export function legacyEvent({ task, message, statusUpdate, artifactUpdate }: StreamEvent, form: WrittenForm): unknown {
  const schema = form === "schema";
  if (task) return schema ? legacyTask(task) : { task: legacyTask(task, form) };
  if (message) return schema ? legacyMessage(message, form) : { message: legacyMessage(message, form) };
  if (statusUpdate) {
    const { status, contextId = "" } = statusUpdate;
    const update = {
      ...statusUpdate,
      contextId,
      status: legacyStatus(status, form),
      final: isFinalUpdate(statusUpdate),
    };
    return schema ? { kind: "status-update", ...update } : { statusUpdate: update };
  }
  const { artifact, contextId = "" } = artifactUpdate as NonNullable<typeof artifactUpdate>;
  const update = { ...artifactUpdate, contextId, artifact: legacyArtifact(artifact, form) };
  return schema ? { kind: "artifact-update", ...update } : { artifactUpdate: update };
}

function legacyPushTarget({ id, url, token, authentication: auth }: PushConfig): object {
  return { id, url, token, authentication: auth && { schemes: [auth.scheme], credentials: auth.credentials } };
}

export function legacyPushConfig(config: PushConfig, form: WrittenForm): object {
  const { taskId, id = taskId } = config;
  const owner = form === "schema" ? { taskId } : { name: `tasks/${taskId}/pushNotificationConfigs/${id}` };
  return { ...owner, pushNotificationConfig: legacyPushTarget(config) };
}

export function legacySend({ message, configuration = {}, metadata }: SendRequest, form: WrittenForm): object {
  const {
    acceptedOutputModes = [],
    historyLength,
    returnImmediately,
    taskPushNotificationConfig: push,
  } = configuration;
  return {
    message: legacyMessage(message, form),
    // Agents differ on the default of `blocking`, and 0.2 requires `acceptedOutputModes`, so both are always sent.
    configuration: {
      acceptedOutputModes,
      historyLength,
      blocking: !returnImmediately,
      [form === "schema" ? "pushNotificationConfig" : "pushNotification"]: push && legacyPushTarget(push),
    },
    metadata,
  };
}
