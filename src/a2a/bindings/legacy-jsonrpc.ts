import type { IncomingHttpHeaders } from "node:http";
import { z } from "zod";
import { isObject } from "../../net/json.ts";
import { legacyCard } from "../card/legacy.ts";
import type { AgentCard } from "../card/model.ts";
import { readLegacyAnswer } from "../legacy/answers.ts";
import { pushTarget, schemaSend } from "../legacy/requests.ts";
import { expectShape } from "../legacy/shape.ts";
import { legacyEvent, legacyPushConfig, legacySend, legacyTask } from "../legacy/write.ts";
import type {
  ListTasksRequest,
  PushConfig,
  PushConfigPage,
  SendRequest,
  StreamEvent,
  Task,
  TaskPage,
} from "../model.ts";
import type { Operation } from "../operations.ts";
import { pushConfigNotFound } from "../push.ts";
import { id, protoObject, readRequest } from "../schemas.ts";
import { properState } from "../variants.ts";
import type { Dialect, Exchange } from "./dialect.ts";
import { jsonRpcExchange, jsonRpcRequest, jsonRpcResult, methodNotFound } from "./jsonrpc.ts";
import { isGoClient } from "./parameters.ts";

/** JSON-RPC in A2A 0.3. Agents on 0.2 have the same methods. */

const GET_CONFIG = "tasks/pushNotificationConfig/get";

const oneConfig = protoObject({ id, pushNotificationConfigId: id }).transform((params) => ({
  taskId: params.id,
  id: params.pushNotificationConfigId,
}));
const allConfigs = protoObject({ id }).transform((params) => ({ taskId: params.id }));
/** A config without an id takes the task's, so that setting it again replaces it. */
const newConfig = protoObject({ taskId: id, pushNotificationConfig: pushTarget }).transform(
  ({ taskId, pushNotificationConfig: config }) => ({ ...config, taskId, id: config.id ?? taskId }),
);

/** `tasks/list` is not in 0.3. The Go SDK has it from 0.3.7 on, with the fields of 1.0 in snake case, and its own name for one. */
const listQuery = z.looseObject({}).transform(({ status, last_updated_after, ...query }) => ({
  statusTimestampAfter: last_updated_after,
  status: properState(status),
  ...query,
}));

/** Parameters with no schema here are the same as in 1.0. */
const METHODS: [method: string, operation: Operation, params?: z.ZodType][] = [
  ["message/send", "SendMessage", schemaSend],
  ["message/stream", "SendStreamingMessage", schemaSend],
  ["tasks/get", "GetTask"],
  ["tasks/list", "ListTasks", listQuery],
  ["tasks/cancel", "CancelTask"],
  ["tasks/resubscribe", "SubscribeToTask"],
  ["tasks/pushNotificationConfig/set", "CreateTaskPushNotificationConfig", newConfig],
  [GET_CONFIG, "GetTaskPushNotificationConfig", oneConfig],
  ["tasks/pushNotificationConfig/list", "ListTaskPushNotificationConfigs", allConfigs],
  ["tasks/pushNotificationConfig/delete", "DeleteTaskPushNotificationConfig", oneConfig],
  ["agent/getAuthenticatedExtendedCard", "GetExtendedAgentCard"],
];

function writeResult(operation: Operation, value: unknown): unknown {
  switch (operation) {
    case "GetTask":
    case "CancelTask":
      return legacyTask(value as Task);
    case "ListTasks": {
      const { tasks, nextPageToken, pageSize, totalSize } = value as TaskPage;
      const written = tasks.map((task) => legacyTask(task));
      return { tasks: written, next_page_token: nextPageToken, page_size: pageSize, total_size: totalSize };
    }
    case "CreateTaskPushNotificationConfig":
    case "GetTaskPushNotificationConfig":
      return legacyPushConfig(value as PushConfig, "schema");
    case "ListTaskPushNotificationConfigs":
      return (value as PushConfigPage).configs.map((config) => legacyPushConfig(config, "schema"));
    case "DeleteTaskPushNotificationConfig":
      return null;
    case "GetExtendedAgentCard":
      return legacyCard(value as AgentCard);
    default:
      return legacyEvent(value as StreamEvent, "schema");
  }
}

export function legacyJsonRpcExchange(body: unknown, headers: IncomingHttpHeaders = {}): Exchange {
  // 0.3 may ask for a task's config without naming one. It gets the first.
  let wantsFirst = false;
  function read(method: string, params: unknown): ReturnType<Exchange["read"]> {
    wantsFirst = method === GET_CONFIG && isObject(params) && params.pushNotificationConfigId == null;
    if (wantsFirst)
      return { operation: "ListTaskPushNotificationConfigs", params: () => readRequest(allConfigs, params) };
    const [, operation, schema] = METHODS.find(([name]) => name === method) ?? [];
    if (!operation) throw methodNotFound(method, "0.3");
    return { operation, params: () => (schema ? readRequest(schema, params ?? {}) : params) };
  }
  // The Go SDK of 0.3 cannot read an error whose data is a list.
  const envelope = jsonRpcExchange(body, read, isGoClient(headers) ? (details) => ({ details }) : undefined);
  return {
    ...envelope,
    result(operation, value) {
      const written = writeResult(operation, value);
      const result = wantsFirst ? (written as unknown[])[0] : written;
      if (result === undefined) throw pushConfigNotFound();
      return envelope.result(operation, result);
    },
  };
}

function writeParams(operation: Operation, params: object): object | undefined {
  const { taskId, id } = params as Partial<PushConfig>;
  switch (operation) {
    case "SendMessage":
    case "SendStreamingMessage":
      return legacySend(params as SendRequest, "schema");
    case "ListTasks": {
      const { contextId, pageSize, pageToken, historyLength, statusTimestampAfter } = params as ListTasksRequest;
      return {
        context_id: contextId,
        page_size: pageSize,
        page_token: pageToken,
        history_length: historyLength,
        last_updated_after: statusTimestampAfter,
      };
    }
    case "CreateTaskPushNotificationConfig":
      return legacyPushConfig(params as PushConfig, "schema");
    case "GetTaskPushNotificationConfig":
    case "ListTaskPushNotificationConfigs":
    case "DeleteTaskPushNotificationConfig":
      return { id: taskId, pushNotificationConfigId: id };
    case "GetExtendedAgentCard":
      return undefined;
    default:
      return params;
  }
}

export const legacyJsonRpcDialect: Dialect = {
  request(operation, { tenant: _, ...params }) {
    const [method] = METHODS.find(([, name]) => name === operation) as [string, Operation];
    return jsonRpcRequest(method, writeParams(operation, params));
  },
  result: (operation, status, body) =>
    readLegacyAnswer(operation, expectShape("schema", jsonRpcResult(status, body)), "schema"),
  isFinal: (body) => isObject(body) && isObject(body.result) && body.result.final === true,
};
