import {
  type ChannelOptions,
  Client,
  connectivityState,
  credentials,
  Metadata,
  type ServiceError,
  status,
} from "@grpc/grpc-js";
import { LRUCache } from "lru-cache";
import { whenAborted } from "../../net/abort.ts";
import { LARGE_BODY, type Transfer } from "../../net/body.ts";
import { MAX_ANSWER_VALUES } from "../../net/json.ts";
import { NetworkError } from "../../net/network-error.ts";
import { type OutboundProxy, proxyFor } from "../../net/proxy.ts";
import { grpcAddress } from "../card/endpoints.ts";
import type { AgentInterface } from "../card/model.ts";
import { A2AError, AnswerTooLarge, ERRORS, errorFrom, type Reason } from "../errors.ts";
import type { Operation } from "../operations.ts";
import { ANSWER_DEPTH, type CallOptions, DEFAULT_SILENCE_MS, MAX_ANSWER_BYTES } from "./call-options.ts";
import { asBytes, errorInfoIn, GRPC_METHODS, headersIn } from "./grpc-codec.ts";
import { extensionsIn } from "./parameters.ts";

/** Calling an agent over gRPC. Answers are in 1.0 form, and not yet validated. */

const CONNECT_MS = 10_000;

/** An idle channel does not keep the process alive, and closing one lets its calls finish. */
const clients = new LRUCache<string, Client>({ max: 1_000, dispose: (client) => client.close() });

const notSent = (origin: string, message: string): NetworkError =>
  new NetworkError(origin, { syscall: "connect", message });

function addressOf(url: string, tls: CallOptions["tls"]): { origin: string; target: string; secure: boolean } {
  const address = grpcAddress(url);
  if (!address) throw notSent("http://agent.invalid", "its gRPC address is not host:port");
  const secure = address.secure || tls !== undefined;
  const authority = `${address.hostname}:${address.port}`;
  // Named outright, so that a card cannot pick another resolver, such as `unix:`.
  return { origin: `${secure ? "https" : "http"}://${authority}`, target: `dns:${authority}`, secure };
}

interface Route {
  target: string;
  options?: ChannelOptions;
}

/** The library's own reading of the variables knows only lower case, and would send loopback to the proxy. */
function routeTo(origin: string, target: string): Route {
  let proxy: OutboundProxy | undefined;
  try {
    proxy = proxyFor(new URL(origin));
  } catch (error) {
    throw new NetworkError(origin, error);
  }
  if (!proxy) return { target };
  const { protocol, hostname, port } = new URL(proxy.origin);
  if (protocol !== "http:") throw notSent(origin, `gRPC needs an http:// proxy, and ${proxy.origin} is not one`);
  return {
    target: `dns:${hostname}:${port || 80}`,
    options: {
      "grpc.http_connect_target": target,
      "grpc.default_authority": target.slice("dns:".length),
      ...(proxy.credentials && { "grpc.http_connect_creds": proxy.credentials }),
    },
  };
}

function newClient(
  { target, options }: Route,
  secure: boolean,
  maxBytes: number,
  { ca, key, cert }: CallOptions["tls"] = {},
): Client {
  const pem = (text?: string): Buffer | null => (text ? Buffer.from(text) : null);
  return new Client(
    target,
    secure ? credentials.createSsl(pem(ca), pem(key), pem(cert)) : credentials.createInsecure(),
    {
      "grpc.max_receive_message_length": maxBytes,
      // Whether to send again is the caller's decision.
      "grpc.enable_retries": 0,
      "grpc.service_config_disable_resolution": 1,
      "grpc.use_local_subchannel_pool": 1,
      "grpc.enable_http_proxy": 0,
      "grpc.enable_channelz": 0,
      ...options,
    },
  );
}

async function isConnected(client: Client, deadline: number, signal: AbortSignal | undefined): Promise<boolean> {
  const channel = client.getChannel();
  for (;;) {
    signal?.throwIfAborted();
    const state = channel.getConnectivityState(true);
    if (state === connectivityState.READY) return true;
    if (state === connectivityState.TRANSIENT_FAILURE || state === connectivityState.SHUTDOWN || Date.now() >= deadline)
      return false;
    let forget: (() => void) | undefined;
    await new Promise<unknown>((resolve) => {
      forget = signal && whenAborted(signal, () => resolve(undefined));
      channel.watchConnectivityState(state, deadline, resolve);
    });
    forget?.();
  }
}

/** No call starts before its channel is connected, so a failure here is known to have sent nothing. */
async function prepare(
  endpoint: AgentInterface,
  options: CallOptions,
): Promise<{ origin: string; client: Client; metadata: Metadata }> {
  const { tls, signal, extensions = [], maxAnswerBytes = MAX_ANSWER_BYTES } = options;
  const { origin, target, secure } = addressOf(endpoint.url, tls);
  const route = routeTo(origin, target);
  const key = JSON.stringify([origin, tls, maxAnswerBytes]);
  const metadata = new Metadata();
  let client = options.newConnection ? undefined : clients.get(key);
  try {
    for (const [name, value] of Object.entries({ ...options.query, ...options.headers, "a2a-version": "1.0" }))
      metadata.set(name, value);
    if (extensions.length > 0) metadata.set("a2a-extensions", extensions.join(","));
    client ??= newClient(route, secure, maxAnswerBytes, tls);
  } catch {
    // The library's own message quotes the value, which may be a credential.
    throw notSent(origin, "a header or the TLS settings cannot be used with gRPC");
  }
  if (!options.newConnection) clients.set(key, client);
  let connected = false;
  try {
    connected = await isConnected(client, Date.now() + Math.min(options.timeoutMs || CONNECT_MS, CONNECT_MS), signal);
  } finally {
    if (options.newConnection && (!connected || signal?.aborted)) client.close();
  }
  if (connected) return { origin, client, metadata };
  // A channel that failed would refuse calls until its backoff ends, even if the agent is back.
  if (clients.peek(key) === client) clients.delete(key);
  throw notSent(
    origin,
    `no gRPC connection could be made${secure ? " over TLS" : ""}${route.options ? " through the proxy" : ""}`,
  );
}

const BY_STATUS: Partial<Record<status, Reason>> = {
  [status.INVALID_ARGUMENT]: "INVALID_PARAMS",
  [status.NOT_FOUND]: "TASK_NOT_FOUND",
  [status.PERMISSION_DENIED]: "PERMISSION_DENIED",
  [status.UNAUTHENTICATED]: "UNAUTHENTICATED",
  [status.UNIMPLEMENTED]: "METHOD_NOT_FOUND",
  [status.FAILED_PRECONDITION]: "UNSUPPORTED_OPERATION",
};
const BROKEN = [status.UNAVAILABLE, status.CANCELLED, status.DEADLINE_EXCEEDED];

function failureOf(
  origin: string,
  operation: Operation,
  maxBytes: number,
  { code, details = "", metadata }: ServiceError,
): Error {
  const message = details.slice(0, 1000);
  const info = errorInfoIn(metadata).filter(({ reason }) => Object.hasOwn(ERRORS, reason));
  if (info.length > 0) return errorFrom({ message, details: info });
  if (BROKEN.includes(code) || message.includes("RST_STREAM")) return new NetworkError(origin, { message });
  if (code === status.RESOURCE_EXHAUSTED && /^received message/i.test(message)) {
    // Both ends word it alike, and only the limit tells whose it was.
    return message.includes(String(maxBytes)) ? new AnswerTooLarge(maxBytes) : new A2AError("TOO_LARGE", message);
  }
  if (code === status.FAILED_PRECONDITION && operation === "CancelTask")
    return new A2AError("TASK_NOT_CANCELABLE", message);
  return new A2AError(BY_STATUS[code] ?? "INTERNAL", message || status[code]);
}

export function streamGrpc(
  endpoint: AgentInterface,
  operation: Operation,
  params: object,
  options: CallOptions,
): AsyncGenerator<{ event: unknown }> {
  return (options.onSending && operation.startsWith("Send") ? watched : exchange)(endpoint, operation, params, options);
}

/** A call whose watcher can break it off until its request has gone. */
async function* watched(
  endpoint: AgentInterface,
  operation: Operation,
  params: object,
  options: CallOptions,
): AsyncGenerator<{ event: unknown }> {
  const { signal, onSending } = options;
  signal?.throwIfAborted();
  const line = new AbortController();
  const forget = signal && whenAborted(signal, () => line.abort(signal.reason));
  const { origin } = addressOf(endpoint.url, options.tls);
  const transfer: Transfer = {
    bytes: 0,
    isOver: false,
    refuse: (cause) => line.abort(new NetworkError(origin, cause)),
  };
  const onSent = onSending?.(transfer);
  function finish(): void {
    if (!transfer.isOver) onSent?.();
    transfer.isOver = true;
  }
  try {
    yield* exchange(endpoint, operation, params, { ...options, signal: line.signal }, finish);
  } finally {
    forget?.();
    finish();
  }
}

/** On the wire, a unary call is a stream of one message each way. */
async function* exchange(
  endpoint: AgentInterface,
  operation: Operation,
  params: object,
  options: CallOptions,
  onSent?: () => void,
): AsyncGenerator<{ event: unknown }> {
  const { signal, timeoutMs = DEFAULT_SILENCE_MS, maxAnswerBytes = MAX_ANSWER_BYTES } = options;
  const { path, request, response } = GRPC_METHODS[operation];
  const { origin, client, metadata } = await prepare(endpoint, options);
  signal?.throwIfAborted();
  let message: Buffer | undefined = request.write({ ...params, tenant: endpoint.tenant });
  // Only this kind of call tells when its request has been written.
  const call = client.makeBidiStreamRequest(path, asBytes, asBytes, metadata);
  call.write(message, onSent);
  call.end();
  message = undefined;
  call.on("metadata", (received: Metadata) => {
    const activated = extensionsIn(headersIn(received));
    if (activated.length > 0) options.onActivated?.(activated);
  });
  // The error is kept until the messages before it have been read. Left to the iterator, it would discard them.
  let failure: ServiceError | undefined;
  let wake = (): void => {};
  let ended = false;
  call.on("error", (error: ServiceError) => {
    failure = error;
  });
  call
    .on("readable", () => wake())
    .on("status", () => {
      ended = true;
      wake();
    });
  const forget = signal && whenAborted(signal, () => call.cancel());
  try {
    for (;;) {
      signal?.throwIfAborted();
      const bytes: Buffer | null = call.read();
      if (bytes !== null) {
        if (bytes.length > LARGE_BODY) await options.admit?.(bytes.length);
        const read = response.read(bytes, ANSWER_DEPTH, options.maxValues ?? MAX_ANSWER_VALUES);
        if ("fault" in read) throw new A2AError("INVALID_AGENT_RESPONSE", `the agent's answer ${read.fault}`);
        yield { event: read.value };
      } else if (ended) {
        if (failure) throw failureOf(origin, operation, maxAnswerBytes, failure);
        return;
      } else {
        let timer: NodeJS.Timeout | undefined;
        await new Promise<void>((resolve, reject) => {
          wake = resolve;
          if (timeoutMs > 0)
            timer = setTimeout(
              () => reject(new NetworkError(origin, { message: `silent for ${timeoutMs} ms` })),
              timeoutMs,
            );
        });
        clearTimeout(timer);
      }
    }
  } finally {
    forget?.();
    if (!ended) call.cancel();
    if (options.newConnection) client.close();
  }
}

export async function callGrpc(
  endpoint: AgentInterface,
  operation: Operation,
  params: object,
  options: CallOptions,
): Promise<unknown> {
  let answer: unknown;
  for await (const { event } of streamGrpc(endpoint, operation, params, options)) {
    if (answer !== undefined) throw new A2AError("INVALID_AGENT_RESPONSE", "the agent answered more than once");
    answer = event;
  }
  return answer;
}
