import { isObject } from "../../net/json.ts";
import { legacyCard } from "../card/legacy.ts";
import type { AgentCard } from "../card/model.ts";
import { A2AError, ERRORS, type Reason } from "../errors.ts";
import { readJavaError } from "../java-errors.ts";
import { readLegacyAnswer } from "../legacy/answers.ts";
import { decodeFiles, protoSend, pushTarget } from "../legacy/requests.ts";
import { encodesTwice, expectShape, type WrittenForm } from "../legacy/shape.ts";
import { legacyEvent, legacyPushConfig, legacySend, legacyTask } from "../legacy/write.ts";
import type { PushConfig, PushConfigPage, SendRequest, StreamEvent, Task, TaskPage } from "../model.ts";
import type { Operation } from "../operations.ts";
import { id, optionalId, protoObject, readRequest } from "../schemas.ts";
import type { Dialect, Exchange, HttpRequest } from "./dialect.ts";
import { restDialect, restFailure, restRoute, routeNotFound, textError } from "./rest.ts";

/** HTTP+JSON in A2A 0.3: the routes of 1.0 below /v1, but for the card's. */

const PREFIX = "/v1";
const CARD = `${PREFIX}/card`;

const bareConfig = protoObject({ taskId: id, configId: optionalId, pushNotificationConfig: pushTarget });
const wrappedConfig = protoObject({
  taskId: id,
  configId: optionalId,
  config: protoObject({ pushNotificationConfig: pushTarget }),
}).transform(({ config, ...rest }) => ({ ...rest, ...config }));

function readParams(operation: Operation, params: unknown, form: WrittenForm): unknown {
  if (operation === "SendMessage" || operation === "SendStreamingMessage") {
    const request = readRequest(protoSend, params);
    if (encodesTwice(form)) decodeFiles(request.message.parts);
    return request;
  }
  if (operation !== "CreateTaskPushNotificationConfig") return params;
  // a2a.proto makes the config the body, and so does the JavaScript client. The Python client sends the whole request.
  const {
    taskId,
    configId,
    pushNotificationConfig: config,
  } = isObject(params) && params.config ? readRequest(wrappedConfig, params) : readRequest(bareConfig, params);
  return { ...config, taskId, id: config.id ?? configId ?? taskId };
}

/** In ProtoJSON, 0.3 writes security as 1.0 does. */
function protoCard(card: AgentCard): object {
  return {
    ...legacyCard(card),
    securitySchemes: card.securitySchemes,
    security: card.securityRequirements,
    skills: card.skills.map(({ securityRequirements, ...skill }) => ({ ...skill, security: securityRequirements })),
  };
}

function writeResult(operation: Operation, value: unknown, form: WrittenForm): unknown {
  switch (operation) {
    case "GetTask":
    case "CancelTask":
      return legacyTask(value as Task, form);
    case "ListTasks":
      return (value as TaskPage).tasks.map((task) => legacyTask(task, form));
    case "CreateTaskPushNotificationConfig":
    case "GetTaskPushNotificationConfig":
      return legacyPushConfig(value as PushConfig, "proto");
    case "ListTaskPushNotificationConfigs": {
      const { configs, nextPageToken } = value as PushConfigPage;
      return { configs: configs.map((config) => legacyPushConfig(config, "proto")), nextPageToken };
    }
    case "DeleteTaskPushNotificationConfig":
      return {};
    case "GetExtendedAgentCard":
      return protoCard(value as AgentCard);
    default:
      return legacyEvent(value as StreamEvent, form);
  }
}

export function legacyRestExchange(request: HttpRequest, form: WrittenForm = "proto"): Exchange {
  return {
    contentType: "application/json",
    read() {
      const path = request.path === CARD ? "/extendedAgentCard" : request.path.slice(PREFIX.length);
      const found = request.path.startsWith(`${PREFIX}/`) && restRoute({ ...request, path });
      if (!found) throw routeNotFound(request, "0.3");
      return { operation: found.operation, params: () => readParams(found.operation, found.params(), form) };
    },
    result: (operation, value) => writeResult(operation, value, form),
    /** A JSON-RPC error object, which is what the official client reads. */
    error({ reason, message, details }) {
      const [code, , status] = ERRORS[reason];
      return { status: reason === "TASK_NOT_CANCELABLE" ? 409 : status, body: { code, message, data: details } };
    },
  };
}

function writeBody(operation: Operation, params: object, form: WrittenForm): object {
  if (operation === "SendMessage" || operation === "SendStreamingMessage")
    return legacySend(params as SendRequest, form);
  if (operation !== "CreateTaskPushNotificationConfig") return {};
  // The official servers read the whole request, whatever a2a.proto says.
  const config = params as PushConfig;
  return { parent: `tasks/${config.taskId}`, configId: config.id, config: legacyPushConfig(config, "proto") };
}

/** The Python SDK's errors have only a message, and their status says which they are. */
const PYTHON_STATUSES: Record<number, Reason> = {
  409: "TASK_NOT_CANCELABLE",
  415: "CONTENT_TYPE_NOT_SUPPORTED",
  501: "UNSUPPORTED_OPERATION",
};

const requestIn =
  (form: WrittenForm): Dialect["request"] =>
  (operation, { tenant: _, ...params }) => {
    if (operation === "ListTasks") return { method: "GET", path: `${PREFIX}/tasks` };
    if (operation === "GetExtendedAgentCard") return { method: "GET", path: CARD };
    const { method, path } = restDialect.request(operation, params);
    return { method, path: PREFIX + path, body: method === "POST" ? writeBody(operation, params, form) : undefined };
  };

export const legacyRestDialect: Dialect = {
  request: requestIn("proto"),
  result(operation, status, body) {
    const given = isObject(body) ? body : {};
    const named = readJavaError(given.error)?.reason ?? PYTHON_STATUSES[status];
    const code = named && typeof given.message === "string" ? ERRORS[named][0] : undefined;
    const isError = status >= 300 || typeof given.code === "number" || named !== undefined;
    const flat = isError ? { code, ...textError(status, body), ...given, details: given.data } : undefined;
    const failure = restFailure(operation, status, isObject(given.error) ? given.error : flat);
    // Only an event has an error under this status, and the Java SDK refuses a stream before it begins.
    if (failure && named && status === 200) failure.particulars.thrown = true;
    if (failure) throw failure;
    // The list of 0.3 is a bare array, with no filter and no pages.
    if (operation === "ListTasks") {
      if (!Array.isArray(body)) throw new A2AError("INVALID_AGENT_RESPONSE", "the list of tasks is not an array");
      return { tasks: body.map((task) => legacyRestDialect.result("GetTask", status, task)) };
    }
    // Some agents write over REST what they write over JSON-RPC.
    return readLegacyAnswer(operation, expectShape("proto", body), given.kind ? "schema" : "proto");
  },
  isFinal: (body) => isObject(body) && (isObject(body.statusUpdate) ? body.statusUpdate : body).final === true,
};

/** For an agent that reads another form than the specification's. */
export const legacyRestDialectIn = (form: WrittenForm): Dialect => ({ ...legacyRestDialect, request: requestIn(form) });
