import { isNumber } from "../../authority/exact-json.ts";
import { isObject } from "../../net/json.ts";
import { A2AError, ERRORS, errorFrom, TRANSPORT_REASONS } from "../errors.ts";
import { expectShape } from "../legacy/shape.ts";
import type { PushConfig, PushConfigPage } from "../model.ts";
import { isOperation, type Operation } from "../operations.ts";
import type { Dialect, Exchange } from "./dialect.ts";

/** The JSON-RPC binding (§9). */

export function methodNotFound(method: string, version: string): A2AError {
  return new A2AError("METHOD_NOT_FOUND", `there is no method ${method.slice(0, 64)} in A2A ${version}`);
}

/** The .NET SDK keeps a draft of 1.0, in which this method is singular and a push config lies inside a wrapper. */
const DRAFT_LIST = "ListTaskPushNotificationConfig";

export function operationNamed(method: string): Operation | undefined {
  if (method === DRAFT_LIST) return "ListTaskPushNotificationConfigs";
  return isOperation(method) ? method : undefined;
}

const draftConfigIn = (method: unknown, params: unknown): object | undefined =>
  method === "CreateTaskPushNotificationConfig" && isObject(params) && isObject(params.config)
    ? { ...params.config, taskId: params.taskId, id: params.config.id || params.configId }
    : undefined;

/** Only a request in the draft's form is answered in it, since the Python and Java clients refuse unknown fields. */
function inFormOf({ method, params }: Record<string, unknown>, result: unknown): unknown {
  const wrapped = (config: PushConfig): object => ({ ...config, pushNotificationConfig: config });
  if (draftConfigIn(method, params)) return wrapped(result as PushConfig);
  const page = result as PushConfigPage;
  return method === DRAFT_LIST ? { ...page, configs: page.configs.map(wrapped) } : result;
}

function readMethod(method: string, params: unknown): ReturnType<Exchange["read"]> {
  const operation = operationNamed(method);
  if (!operation) throw methodNotFound(method, "1.0");
  return { operation, params: () => draftConfigIn(method, params) ?? params };
}

/** The envelope is the same in every version. `read` knows one version's methods, and `dataOf` writes an error's details. */
export function jsonRpcExchange(
  body: unknown,
  read: typeof readMethod = readMethod,
  dataOf: (details: object[]) => object = (details) => details,
): Exchange {
  const request = isObject(body) ? body : {};
  const validId = typeof request.id === "string" || isNumber(request.id);
  const id = validId ? request.id : null;
  return {
    contentType: "application/json",
    read() {
      const invalid = (fault: string): A2AError => new A2AError("INVALID_REQUEST", fault);
      if (!isObject(body)) throw invalid("the body must be one JSON-RPC request object");
      if (request.jsonrpc !== "2.0") throw invalid('jsonrpc: must be "2.0"');
      if (typeof request.method !== "string") throw invalid("method: must be a string");
      if (!validId && request.id != null) throw invalid("id: must be a string or a number");
      return read(request.method, request.params);
    },
    result: (_, result) => ({ jsonrpc: "2.0", id, result: inFormOf(request, result) }),
    error({ reason, message, details }) {
      const [code, , status] = ERRORS[reason];
      return {
        status: TRANSPORT_REASONS.includes(reason) ? status : 200,
        body: { jsonrpc: "2.0", id, error: { code, message, data: dataOf(details) } },
      };
    },
  };
}

export function jsonRpcRequest(method: string, params: unknown): ReturnType<Dialect["request"]> {
  return { method: "POST", path: "", body: { jsonrpc: "2.0", id: 1, method, params } };
}

export function jsonRpcResult(status: number, body: unknown): unknown {
  if (isObject(body) && isObject(body.error))
    throw errorFrom({ ...body.error, details: body.error.data, status }, "METHOD_NOT_FOUND");
  if (status < 300 && isObject(body) && "result" in body) return body.result;
  throw new A2AError(
    "INVALID_AGENT_RESPONSE",
    `the agent answered HTTP ${status} with JSON that is not a JSON-RPC response`,
  );
}

export const jsonRpcDialect: Dialect = {
  request: jsonRpcRequest,
  result: (_, status, body) => expectShape("1.0", jsonRpcResult(status, body)) ?? {},
};
