import { isObject } from "../../net/json.ts";
import { A2AError, ERRORS, errorFrom } from "../errors.ts";
import type { Operation } from "../operations.ts";
import type { Dialect, Exchange, HttpRequest } from "./dialect.ts";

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

export function restExchange({ method, path, query, body }: HttpRequest): Exchange {
  return {
    contentType: "application/a2a+json",
    read() {
      for (const route of MATCHERS) {
        const match = route.method === method && route.pattern.exec(path);
        if (!match) continue;
        if (body !== undefined && !isObject(body))
          throw new A2AError("INVALID_REQUEST", "the body must be a JSON object");
        const given = method === "POST" ? body : Object.fromEntries([...query].filter(([, value]) => value !== ""));
        return { operation: route.operation, params: { ...given, ...pathParams(match.groups) } };
      }
      throw new A2AError("METHOD_NOT_FOUND", `there is no A2A operation at ${method} ${path.slice(0, 200)}`);
    },
    result: (_, value) => value,
    error: restError,
  };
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
  result(_, status, body) {
    if (isObject(body) && isObject(body.error)) throw errorFrom({ ...body.error, status });
    if (status >= 300) throw errorFrom({ message: `the agent answered HTTP ${status}`, status });
    return body ?? {};
  },
};
