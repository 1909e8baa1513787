import { isObject } from "../../net/json.ts";
import { TRANSPORT_REASONS } from "../errors.ts";
import { javaClassOf } from "../java-errors.ts";
import type { TaskPage } from "../model.ts";
import { isStreaming, type Operation } from "../operations.ts";
import type { Exchange } from "./dialect.ts";

/** What the client of the Java SDK needs beyond the specification. */

/** In 0.3 it writes a number or an id that was not given as 0 or as `null`. */
function withoutUnset(operation: Operation, params: unknown): unknown {
  if (!isObject(params)) return params;
  if (operation === "GetTask" && String(params.historyLength) === "0") return { ...params, historyLength: undefined };
  return params.id === "null" && params.taskId ? { ...params, id: params.taskId } : params;
}

export function forJavaClient(exchange: Exchange, isLegacy: boolean, isRest: boolean): Exchange {
  let streams = false;
  return {
    contentType: exchange.contentType,
    read() {
      const { operation, params } = exchange.read();
      streams = isStreaming(operation);
      return { operation, params: isLegacy ? () => withoutUnset(operation, params()) : params };
    },
    result(operation, value) {
      if (operation !== "ListTasks") return exchange.result(operation, value);
      // It refuses a page whose size is not the number of its tasks.
      const page = value as TaskPage;
      return exchange.result(operation, { ...page, pageSize: page.tasks.length });
    },
    error(error) {
      const { status, body } = exchange.error(error);
      if (!isLegacy || !isRest) return { status, body };
      // It reads a stream's error only as an event.
      const isEvent = streams && !TRANSPORT_REASONS.includes(error.reason);
      return { status: isEvent ? 200 : status, body: { ...(body as object), error: javaClassOf(error.reason) } };
    },
  };
}
