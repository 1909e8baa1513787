import type { IncomingHttpHeaders } from "node:http";
import { isObject } from "../../net/json.ts";
import { A2AError, ERRORS, errorFrom } from "../errors.ts";
import { expectShape } from "../legacy/shape.ts";
import type { Operation } from "../operations.ts";
import type { Dialect, Exchange, HttpRequest } from "./dialect.ts";
import { isGoClient } from "./parameters.ts";

/** The HTTP+JSON binding (§11). */

type Route = [operation: Operation, method: "GET" | "POST" | "DELETE", template: string];

const CONFIGS = "/tasks/{taskId}/pushNotificationConfigs";

const ROUTES: Route[] = [
  ["SendMessage", "POST", "/message:send"],
  ["SendStreamingMessage", "POST", "/message:stream"],
  ["CancelTask", "POST", "/tasks/{id}:cancel"],
  // The specification says POST and a2a.proto says GET.
  ["SubscribeToTask", "POST", "/tasks/{id}:subscribe"],
  ["SubscribeToTask", "GET", "/tasks/{id}:subscribe"],
  ["GetTask", "GET", "/tasks/{id}"],
  ["ListTasks", "GET", "/tasks"],
  ["CreateTaskPushNotificationConfig", "POST", CONFIGS],
  ["ListTaskPushNotificationConfigs", "GET", CONFIGS],
  ["GetTaskPushNotificationConfig", "GET", `${CONFIGS}/{id}`],
  ["DeleteTaskPushNotificationConfig", "DELETE", `${CONFIGS}/{id}`],
  ["GetExtendedAgentCard", "GET", "/extendedAgentCard"],
];

const PLACEHOLDER = /\{(\w+)\}/g;

const MATCHERS = ROUTES.map(([operation, method, template]) => ({
  operation,
  method,
  pattern: new RegExp(`^${template.replace(PLACEHOLDER, "(?<$1>[^/]+)")}/?$`),
}));

function pathParams(groups: Record<string, string> = {}): Record<string, string> {
  try {
    return Object.fromEntries(Object.entries(groups).map(([name, value]) => [name, decodeURIComponent(value)]));
  } catch {
    throw new A2AError("INVALID_REQUEST", "the path is not validly percent-encoded");
  }
}

/** A google.rpc.Status (§11.6). */
export function restError({ reason, message, details }: A2AError): { status: number; body: unknown } {
  const [, name, status] = ERRORS[reason];
  return { status, body: { error: { code: status, status: name, message, details } } };
}

/** The operation at a path, with the parameters from the path, and from the body or the query. */
export function restRoute({ method, path, query, body }: HttpRequest): ReturnType<Exchange["read"]> | undefined {
  for (const route of MATCHERS) {
    const match = route.method === method && route.pattern.exec(path);
    if (!match) continue;
    const params = (): object => {
      // The Go SDK cancels with the body `null`.
      if (body != null && !isObject(body)) throw new A2AError("INVALID_REQUEST", "the body must be a JSON object");
      const given = method === "POST" ? body : Object.fromEntries([...query].filter(([, value]) => value !== ""));
      return { ...given, ...pathParams(match.groups) };
    };
    return { operation: route.operation, params };
  }
  return undefined;
}

export function routeNotFound({ method, path }: HttpRequest, version: string): A2AError {
  return new A2AError("METHOD_NOT_FOUND", `there is no A2A ${version} operation at ${method} ${path.slice(0, 200)}`);
}

export function restExchange(request: HttpRequest, headers: IncomingHttpHeaders = {}): Exchange {
  return {
    // The Go SDK takes an error of any other type for "server error".
    contentType: isGoClient(headers) ? "application/json" : "application/a2a+json",
    read() {
      // Every route may have a tenant before it. The base URL has already named the agent, so it decides nothing.
      const found = restRoute(request) ?? restRoute({ ...request, path: request.path.replace(/^\/[^/]+/, "") });
      if (!found) throw routeNotFound(request, "1.0");
      return found;
    },
    result: (_, value) => value,
    error: restError,
  };
}

/** The error in an answer, if it is one. A 404 that gives no reason is about a task only if the path named one. */
export function restFailure(
  operation: Operation,
  status: number,
  error: Record<string, unknown> | undefined,
): A2AError | undefined {
  if (!error && status < 300) return undefined;
  const namesTask = ROUTES.some(([name, , template]) => name === operation && template.includes("{"));
  return errorFrom(
    { message: `the agent answered HTTP ${status}`, ...error, status },
    namesTask ? "TASK_NOT_FOUND" : "METHOD_NOT_FOUND",
  );
}

/** The .NET SDK's errors are only text: the `detail` of a problem, the whole body, or the `error` of an event. */
export function textError(status: number, body: unknown): { message: string } | undefined {
  const sent = isObject(body) ? (body.error ?? (status >= 400 ? body.detail : undefined)) : status >= 400 && body;
  return typeof sent === "string" ? { message: sent } : undefined;
}

export const restDialect: Dialect = {
  request(operation, { tenant, ...params }) {
    const [, method, template] = ROUTES.find(([name]) => name === operation) as Route;
    const below = template.replace(PLACEHOLDER, (_, name: string) => {
      const value = encodeURIComponent(String(params[name]));
      delete params[name];
      return value;
    });
    const path = tenant ? `/${encodeURIComponent(String(tenant))}${below}` : below;
    if (method === "POST") return { method, path, body: params };
    const given = Object.entries(params).filter(([, value]) => value !== undefined);
    const query = new URLSearchParams(given.map(([name, value]): [string, string] => [name, String(value)])).toString();
    return { method, path: query ? `${path}?${query}` : path };
  },
  result(operation, status, body) {
    const error = isObject(body) && isObject(body.error) ? body.error : textError(status, body);
    const failure = restFailure(operation, status, error);
    if (failure) throw failure;
    return expectShape("1.0", body) ?? {};
  },
};
