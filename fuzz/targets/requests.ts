import assert from "node:assert";
import type { Dialect, Exchange, HttpRequest } from "../../src/a2a/bindings/dialect.ts";
import { GRPC_METHODS } from "../../src/a2a/bindings/grpc-codec.ts";
import { jsonRpcDialect, jsonRpcExchange } from "../../src/a2a/bindings/jsonrpc.ts";
import { legacyJsonRpcDialect, legacyJsonRpcExchange } from "../../src/a2a/bindings/legacy-jsonrpc.ts";
import { legacyRestDialect, legacyRestExchange } from "../../src/a2a/bindings/legacy-rest.ts";
import { restDialect, restExchange } from "../../src/a2a/bindings/rest.ts";
import { A2AError } from "../../src/a2a/errors.ts";
import { type Operation, type Operations, perform } from "../../src/a2a/operations.ts";
import { isObject, MAX_JSON_DEPTH, parseJson } from "../../src/net/json.ts";
import { assertPlain, type Target } from "../campaign.ts";

type Params = Record<string, unknown>;

const push = {
  id: "p",
  url: "https://hooks.example/a",
  token: "t",
  authentication: { scheme: "Bearer", credentials: "c" },
};
const message = {
  messageId: "m",
  contextId: "c",
  taskId: "t",
  role: "ROLE_USER",
  parts: [
    { text: "Please", metadata: { a: 1 } },
    { data: { target: "pr-1" } },
    { raw: "AAEC", mediaType: "image/png", filename: "a.png" },
    { url: "https://files.example/a" },
  ],
  metadata: { "legate/scope": "scan:*" },
  extensions: ["urn:x"],
  referenceTaskIds: ["r"],
};
const configuration = { historyLength: 2, returnImmediately: true, acceptedOutputModes: ["text/plain"] };

const REQUESTS: [Operation, Params][] = [
  ["SendMessage", { message, configuration: { ...configuration, taskPushNotificationConfig: push } }],
  ["SendStreamingMessage", { message, metadata: { b: [null] } }],
  ["GetTask", { id: "t", historyLength: 1 }],
  ["CancelTask", { id: "t" }],
  ["SubscribeToTask", { id: "t" }],
  ["CreateTaskPushNotificationConfig", { ...push, taskId: "t" }],
  ["GetTaskPushNotificationConfig", { taskId: "t", id: "p" }],
  ["ListTaskPushNotificationConfigs", { taskId: "t" }],
  ["DeleteTaskPushNotificationConfig", { taskId: "t", id: "p" }],
];
const listing = { status: "TASK_STATE_WORKING", pageSize: 5, statusTimestampAfter: "2020-01-01T00:00:00Z" };
const CURRENT: typeof REQUESTS = [...REQUESTS, ["ListTasks", { ...listing, includeArtifacts: true, pageToken: "1.t" }]];

/** Operations that answer with the request as it was validated. */
const ECHO = new Proxy({}, { get: () => async (request: unknown) => request }) as Operations;

async function validated(operation: Operation, params: unknown): Promise<Params> {
  const request = await perform(ECHO, operation, params);
  assertPlain(request);
  return JSON.parse(JSON.stringify(request));
}

/** Undefined for the parser's own refusal. */
async function unlessRefused<T>(read: () => T | Promise<T>): Promise<T | undefined> {
  try {
    return await read();
  } catch (error) {
    if (error instanceof A2AError) return undefined;
    throw error;
  }
}

/** An input is `{method, path, body}`. What 1.0 can say, 0.3 may not, so there a round trip need only be taken. */
function overHttp(dialect: Dialect, exchangeOf: (request: HttpRequest) => Exchange, lossless: boolean): Target {
  function exchangeFor({ method, path, body }: Params): Exchange {
    const [below = "", search] = (typeof path === "string" ? path : "").split(/\?(.*)/s);
    return exchangeOf({ method: method as string, path: below, query: new URLSearchParams(search), body });
  }
  async function read(exchange: Exchange): Promise<[Operation, Params]> {
    const { operation, params } = exchange.read();
    return [operation, await validated(operation, params())];
  }
  return {
    samples: (lossless ? CURRENT : REQUESTS).map((request) => dialect.request(...request)),
    async check(input) {
      const parsed = parseJson(input.toString());
      if ("fault" in parsed || !isObject(parsed.value) || typeof parsed.value.method !== "string") return false;
      const exchange = exchangeFor(parsed.value);
      const first = await unlessRefused(() => read(exchange));
      assertPlain(exchange.error(new A2AError("INVALID_PARAMS", "refused")));
      if (!first) return false;
      const written = await unlessRefused(() => dialect.request(...first));
      if (!written) return true;
      const again = await read(exchangeFor(JSON.parse(JSON.stringify(written))));
      if (lossless) assert.deepEqual(again, first, "a request changes when it is passed on");
      return true;
    },
  };
}

export const jsonRpc = (): Target => overHttp(jsonRpcDialect, ({ body }) => jsonRpcExchange(body), true);
export const rest = (): Target => overHttp(restDialect, restExchange, true);
export const legacyJsonRpc = (): Target =>
  overHttp(legacyJsonRpcDialect, ({ body }) => legacyJsonRpcExchange(body), false);
export const legacyRest = (): Target => overHttp(legacyRestDialect, legacyRestExchange, false);

/** An input's first byte picks the method. */
export const grpc = (): Target => ({
  samples: CURRENT.map(([operation, params], at) =>
    Buffer.concat([Buffer.of(at), GRPC_METHODS[operation].request.write(params)]),
  ),
  async check(input) {
    const [operation] = CURRENT[input[0] ?? 0] ?? [];
    if (!operation) return false;
    const codec = GRPC_METHODS[operation].request;
    const read = codec.read(input.subarray(1), MAX_JSON_DEPTH);
    const first = "value" in read && (await unlessRefused(() => validated(operation, read.value)));
    if (!first) return false;
    const again = codec.read(codec.write(first), MAX_JSON_DEPTH);
    assert("value" in again, "a request that was taken cannot be written");
    assert.deepEqual(await validated(operation, again.value), first, "a request changes when it is passed on");
    return true;
  },
});
