import { z } from "zod";
import { isObject } from "../../net/json.ts";
import type { Part } from "../model.ts";
import type { Operation } from "../operations.ts";
import { protoObject, readResponse } from "../schemas.ts";
import { idOf, madeId } from "../variants.ts";
import { protoPart, pushTarget, schemaPart } from "./requests.ts";
import type { Form } from "./shape.ts";

/**
 * From what agents answer in A2A 0.3 or 0.2 to the 1.0 model. Only what the versions write differently is read here.
 * The rest passes through, and is then checked as any answer in 1.0 is.
 */

function answersWith(part: z.ZodType<Part>) {
  const parts = z.array(part).nullish();
  const message = z.looseObject({ parts, content: parts }).transform(({ content, ...rest }) => ({
    ...rest,
    messageId: rest.messageId ?? rest.message_id ?? idOf([content, rest.parts]),
    parts: content ?? rest.parts,
  }));
  const artifact = z.looseObject({ parts }).transform((given) => ({
    ...given,
    artifactId:
      given.artifactId ??
      given.artifact_id ??
      (given.index == null ? madeId([given.name, given.parts]) : idOf([given.name, given.index])),
  }));
  const status = z
    .looseObject({ message: message.nullish(), update: message.nullish() })
    // In a2a.proto the field is `update`, and its JSON name is `message`.
    .transform(({ update, ...given }) => ({ ...given, message: given.message ?? update }));
  return {
    task: z.looseObject({ status, artifacts: z.array(artifact).nullish(), history: z.array(message).nullish() }),
    message,
    statusUpdate: z.looseObject({ status }),
    artifactUpdate: z.looseObject({ artifact }),
  };
}

const ANSWERS = { schema: answersWith(schemaPart(z.unknown())), proto: answersWith(protoPart) };
type Field = keyof typeof ANSWERS.schema;

const KINDS = new Map<unknown, Field>([
  ["task", "task"],
  ["message", "message"],
  ["status-update", "statusUpdate"],
  ["artifact-update", "artifactUpdate"],
]);

function fieldOf(event: Record<string, unknown>): Field {
  const declared = KINDS.get(event.kind);
  if (declared) return declared;
  if (event.artifact) return "artifactUpdate";
  if (event.role) return "message";
  return (event.taskId ?? event.task_id) ? "statusUpdate" : "task";
}

const protoEvent = z.preprocess(
  // In a2a.proto the field is `msg`, and its JSON name is `message`.
  (event) => (isObject(event) && event.msg ? { message: event.msg } : event),
  protoObject(z.object(ANSWERS.proto).partial().shape),
);

function readEvent(event: unknown, form: Form): unknown {
  if (form === "proto") return readResponse(protoEvent, event);
  const field = isObject(event) ? fieldOf(event) : "task";
  return { [field]: readResponse<unknown>(ANSWERS.schema[field], event) };
}

const pushConfig = z
  .object({ taskId: z.string().optional(), name: z.string().optional(), pushNotificationConfig: pushTarget })
  .transform(({ taskId, name, pushNotificationConfig }) => ({
    ...pushNotificationConfig,
    taskId: taskId ?? name?.split("/")[1],
  }));
const pushConfigs = z.preprocess((list) => (isObject(list) ? (list.configs ?? []) : list), z.array(pushConfig));

const pageOf = (task: z.ZodType): z.ZodType =>
  z.preprocess(
    (list) => (Array.isArray(list) ? { tasks: list } : list),
    z.looseObject({ tasks: z.array(task).nullish() }),
  );

export function readLegacyAnswer(operation: Operation, answer: unknown, form: Form): unknown {
  switch (operation) {
    case "SendMessage":
    case "SendStreamingMessage":
    case "SubscribeToTask":
      return readEvent(answer, form);
    case "GetTask":
    case "CancelTask":
      return readResponse(ANSWERS[form].task, answer);
    case "ListTasks":
      return readResponse(pageOf(ANSWERS[form].task), answer);
    case "CreateTaskPushNotificationConfig":
    case "GetTaskPushNotificationConfig":
      return readResponse(pushConfig, answer);
    case "ListTaskPushNotificationConfigs":
      return { configs: readResponse(pushConfigs, answer) };
    case "DeleteTaskPushNotificationConfig":
      return {};
    default:
      // A card of any version is read by `readCard`.
      return answer;
  }
}
