import type { IncomingHttpHeaders, IncomingMessage } from "node:http";
import type { z } from "zod";
import type { Expand, Transfer } from "../net/body.ts";
import { isObject } from "../net/json.ts";
import type { RemoteEnd } from "../net/presented.ts";
import type { AgentCard } from "./card/model.ts";
import { A2AError } from "./errors.ts";
import type { ClientForm } from "./legacy/shape.ts";
import type {
  ListTasksRequest,
  Metadata,
  PushConfig,
  PushConfigPage,
  SendRequest,
  SendResult,
  StreamEvent,
  Task,
  TaskPage,
} from "./model.ts";
import {
  id,
  integer,
  listTasksRequest,
  metadata,
  optionalId,
  protoObject,
  pushConfigFields,
  readRequest,
  sendRequest,
} from "./schemas.ts";

/** An event with its position in the task's history, by which a broken stream is resumed. */
export interface Numbered {
  event: StreamEvent;
  id?: number;
  /** An agent in 0.3 has not marked this event as the last of its stream. */
  goesOn?: boolean;
  /** Of an event in 0.3: whether its lines end in CRLF, as those of the Python SDK do, and of no other official one. */
  fromPython?: boolean;
}

/** It resolves once the request is accepted, so that a refusal is an ordinary error and not a broken stream. */
export type EventStream = Promise<AsyncIterable<Numbered>>;

export async function* only(event: StreamEvent): AsyncGenerator<Numbered> {
  yield { event };
}

/** The eleven operations of A2A 1.0 (§3.1), for one authenticated caller. */
export interface Operations {
  SendMessage(request: SendRequest): Promise<SendResult>;
  SendStreamingMessage(request: SendRequest): EventStream;
  GetTask(request: { id: string; historyLength?: number }): Promise<Task>;
  ListTasks(request: ListTasksRequest): Promise<TaskPage>;
  CancelTask(request: { id: string; metadata?: Metadata }): Promise<Task>;
  SubscribeToTask(request: { id: string }): EventStream;
  CreateTaskPushNotificationConfig(request: PushConfig & { taskId: string }): Promise<PushConfig>;
  GetTaskPushNotificationConfig(request: { taskId: string; id: string }): Promise<PushConfig>;
  ListTaskPushNotificationConfigs(request: {
    taskId: string;
    pageSize?: number;
    pageToken?: string;
  }): Promise<PushConfigPage>;
  DeleteTaskPushNotificationConfig(request: { taskId: string; id: string }): Promise<object>;
  GetExtendedAgentCard(request: object): Promise<AgentCard>;
}

export type Operation = keyof Operations;
export type StreamingOperation = "SendStreamingMessage" | "SubscribeToTask";
export type RequestOf<Name extends Operation> = Parameters<Operations[Name]>[0];
export type ResultOf<Name extends Operation> = Awaited<ReturnType<Operations[Name]>>;

const REQUESTS: { [Name in Operation]: z.ZodType<RequestOf<Name>> } = {
  SendMessage: sendRequest,
  SendStreamingMessage: sendRequest,
  GetTask: protoObject({ id, historyLength: integer(0) }),
  ListTasks: listTasksRequest,
  CancelTask: protoObject({ id, metadata }),
  SubscribeToTask: protoObject({ id }),
  CreateTaskPushNotificationConfig: protoObject({ ...pushConfigFields, taskId: id }),
  GetTaskPushNotificationConfig: protoObject({ taskId: id, id }),
  ListTaskPushNotificationConfigs: protoObject({ taskId: id, pageSize: integer(0), pageToken: optionalId }),
  DeleteTaskPushNotificationConfig: protoObject({ taskId: id, id }),
  GetExtendedAgentCard: protoObject({}),
};

export function isOperation(name: string): name is Operation {
  return Object.hasOwn(REQUESTS, name);
}

export function isStreaming(name: Operation): name is StreamingOperation {
  return name === "SendStreamingMessage" || name === "SubscribeToTask";
}

/** One request, apart from its binding. */
export interface Call {
  /** HTTP headers or gRPC metadata, by lower-case name. */
  headers: IncomingHttpHeaders;
  /** The request, if it came over HTTP. */
  http?: IncomingMessage;
  /** The connection, if it came over gRPC. */
  peer?: RemoteEnd;
  /** The version of A2A that the caller speaks. */
  version: "1.0" | "0.3";
  /** Set if the caller speaks REST in 0.3. */
  clientForm?: ClientForm;
  /** The extensions that the caller asked for. */
  extensions: string[];
  /** The extensions that were applied. The service sets this before it answers. */
  activated: string[];
  /** The last event that the caller saw, if it is resuming a stream. */
  after?: number;
  /** Which operation it is, before it is authenticated, if that can be told from a small body. */
  peek?(): Promise<Operation | undefined>;
  /** Keeps a reply over HTTP that may be long in coming from looking dead to the caller and to proxies. */
  keepOpen?(): void;
  /** Ends a gRPC call with this error, whatever it is waiting for. */
  breakOff?(error: Error): void;
  /** Aborts when the caller has gone. */
  readonly signal: AbortSignal;
}

/** The gateway for one agent, or a library agent. */
export interface Service {
  /** Authenticates a call, before its body is read. */
  open(call: Call): Promise<Operations>;
  /** What the caller is told of an error that is not an `A2AError`. The service logs the rest. */
  explain(error: unknown): A2AError;
  /** Told of an operation that was refused, before the caller is. */
  refused?(operation: Operation, error: A2AError): Promise<void>;
  /** Told when the call is over, however it went. */
  served?(): void;
  keepAliveMs?: number;
  /** Default: `A2A_LIMITS.bodyBytes`. */
  maxRequestBytes?: number;
  /** Resolves when a large request of up to this size may be read. */
  admit?(bytes: number, call: Call, upload?: Transfer): Promise<void>;
  /** For replies over HTTP. */
  expand?: Expand;
}

export function asA2AError(service: Service, error: unknown): A2AError {
  return error instanceof A2AError ? error : service.explain(error);
}

/** The error to answer with, once the service has been told of the refusal. */
export async function refusalOf(service: Service, operation: Operation | undefined, error: unknown): Promise<A2AError> {
  if (!(error instanceof A2AError)) return service.explain(error);
  try {
    if (operation) await service.refused?.(operation, error);
    return error;
  } catch (failure) {
    return asA2AError(service, failure);
  }
}

/** Validates a request and carries it out. */
export function perform<Name extends Operation>(
  operations: Operations,
  name: Name,
  params: unknown,
): Promise<ResultOf<Name>> {
  const request = readRequest(REQUESTS[name], params ?? {});
  return (operations[name] as (request: RequestOf<Name>) => Promise<ResultOf<Name>>)(request);
}

/** The operation has its own copy of the message. The body lives until the reply ends, and must not keep a file. */
export function dropMessage(body: unknown): void {
  const params = isObject(body) && (body.params ?? body);
  if (!isObject(params) || !isObject(params.message)) return;
  const parts = params.message.parts ?? params.message.content;
  if (Array.isArray(parts)) parts.length = 0;
  params.message = undefined;
}
