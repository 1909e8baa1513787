import { z } from "zod";
import { isObject } from "../net/json.ts";
import { invalidParams, UnreadableAnswer } from "./errors.ts";
import {
  type Artifact,
  type ListTasksRequest,
  type Message,
  type Part,
  type PushConfig,
  type SendRequest,
  type StreamEvent,
  TASK_STATES,
  type Task,
} from "./model.ts";
import { Numbering, properMap, properPart, properRole, properState, properTimestamp, withId } from "./variants.ts";

/**
 * @limit Gateway: An A2A request is by default at most {A2A_LIMITS.bodyBytes}, with {A2A_LIMITS.parts} parts, ids of
 * {A2A_LIMITS.idLength} characters, and {A2A_LIMITS.listed} items in any other list.
 * @limit Gateway: A page of `ListTasks` has at most {A2A_LIMITS.pageSize} tasks.
 */
export const A2A_LIMITS = {
  /** Holds a file of 25 MiB, in base64. */
  bodyBytes: 36 * 1024 * 1024,
  idLength: 256,
  parts: 1_000,
  listed: 100,
  pageSize: 100,
} as const;

/** ProtoJSON readers take a field under its proto name too, and null as unset. Unknown fields are dropped (§5.7). */
function protoFields(value: unknown): unknown {
  if (!isObject(value)) return value;
  const plain = (key: string): boolean => !key.includes("_") && (value[key] !== null || key === "data");
  if (Object.keys(value).every(plain)) return value;
  const kept = Object.entries(value).filter(([key, field]) => field !== null || key === "data");
  return Object.fromEntries(
    kept.map(([key, field]) => [key.replace(/_(\w)/g, (_, letter: string) => letter.toUpperCase()), field]),
  );
}

export const protoObject = <Shape extends z.ZodRawShape>(shape: Shape) => z.preprocess(protoFields, z.object(shape));

/** An enum, by name or by number. */
const protoEnum = <const Names extends readonly string[]>(all: readonly string[], allowed: Names) =>
  z.preprocess((value) => (typeof value === "number" ? all[value] : value), z.enum(allowed));

/** Numbers and booleans come as text in a query string, and ProtoJSON allows a number as text anywhere. */
export const integer = (min: number, max: number = 2 ** 31 - 1) =>
  z
    .preprocess(
      (value) => (typeof value === "string" && /^-?\d+$/.test(value) ? Number(value) : value),
      z.int().min(min).max(max),
    )
    .optional();
const flag = z
  .preprocess((value) => (value === "true" ? true : value === "false" ? false : value), z.boolean())
  .optional();

const anyId = z
  .string()
  .max(A2A_LIMITS.idLength)
  .regex(/^[^\p{Cc}\p{Surrogate}]*$/u, "must not hold control characters");
export const id = anyId.min(1, "must not be empty");
export const optionalId = anyId.transform((value) => value || undefined).optional();

export const metadata = z.custom<Record<string, unknown>>(isObject, "must be an object").optional();
export const names = z.array(z.string().max(2048)).max(A2A_LIMITS.listed).optional();
const state = protoEnum(TASK_STATES, TASK_STATES);

/** MIME encoders break base64 into lines, and end it with a newline. */
export const base64 = z
  .string()
  .overwrite((text) => (text.includes("\n") || text.includes("\r") ? text.replace(/[\r\n]+/g, "") : text).trim())
  .regex(/^[\w+/-]*={0,2}$/, "must be base64");

const part: z.ZodType<Part> = protoObject({
  text: z.string().optional(),
  raw: base64.optional(),
  url: z.string().optional(),
  data: z.unknown().optional(),
  filename: z.string().optional(),
  mediaType: z.string().optional(),
  metadata,
})
  // Some writers put null in every field that is not set.
  .transform(({ data, ...rest }) =>
    data === undefined || (data === null && (rest.text ?? rest.raw ?? rest.url) !== undefined)
      ? rest
      : { ...rest, data },
  )
  .refine(
    (value: Part) =>
      [value.text, value.raw, value.url, value.data].filter((content) => content !== undefined).length === 1,
    "must hold exactly one of text, raw, url and data",
  );

const parts = z.array(part).max(A2A_LIMITS.parts);

export const messageFields = {
  messageId: id,
  role: protoEnum(["ROLE_UNSPECIFIED", "ROLE_USER", "ROLE_AGENT"], ["ROLE_USER", "ROLE_AGENT"]),
  parts: parts.min(1, "must have at least one part"),
  contextId: optionalId,
  taskId: optionalId,
  metadata,
  extensions: names,
  referenceTaskIds: z.array(id).max(A2A_LIMITS.listed).optional(),
};

/** In what agents send, an empty list may be left out, as ProtoJSON writers do. */
const sentParts = z.array(z.preprocess(properPart, part)).default([]);
const sentMetadata = z.preprocess(properMap, metadata).optional();
const identified = <Shape extends z.ZodRawShape>(field: string, shape: Shape) =>
  z.preprocess((value) => withId(protoFields(value), field), z.object(shape));

const agentMessage: z.ZodType<Message> = identified("messageId", {
  ...messageFields,
  role: z.preprocess(properRole, messageFields.role).default("ROLE_AGENT"),
  parts: sentParts,
  metadata: sentMetadata,
});

const artifact: z.ZodType<Artifact> = identified("artifactId", {
  artifactId: id,
  parts: sentParts,
  name: z.string().optional(),
  description: z.string().optional(),
  metadata: sentMetadata,
  extensions: names,
});

const status = protoObject({
  state: z.preprocess(properState, state).default("TASK_STATE_UNSPECIFIED"),
  message: agentMessage.optional(),
  timestamp: z.unknown().transform(properTimestamp).optional(),
});

/** The .NET SDK of 0.3 lists every artifact that it is given, whatever its id. */
function toldApart(artifacts: Artifact[]): Artifact[] {
  const numbering = artifacts.length > 1 && new Numbering();
  if (numbering) for (const one of artifacts) one.artifactId = numbering.next(one.artifactId);
  return artifacts;
}

export const task: z.ZodType<Task> = protoObject({
  id,
  contextId: optionalId,
  status,
  artifacts: z.array(artifact).transform(toldApart).optional(),
  history: z.array(agentMessage).optional(),
  metadata: sentMetadata,
});

export const streamEvent: z.ZodType<StreamEvent> = protoObject({
  task: task.optional(),
  message: agentMessage.optional(),
  statusUpdate: protoObject({ taskId: id, contextId: optionalId, status, metadata: sentMetadata }).optional(),
  artifactUpdate: protoObject({
    taskId: id,
    contextId: optionalId,
    artifact,
    append: flag,
    lastChunk: flag,
    metadata: sentMetadata,
  }).optional(),
}).refine(
  (event) => Object.keys(event).length === 1,
  "must hold exactly one of task, message, statusUpdate and artifactUpdate",
);

export const headerValue = z
  .string()
  .max(4096)
  .regex(/^[\x20-\x7e]*$/, "must be printable ASCII");

export const authScheme = z
  .string()
  .regex(/^[\w!#$%&'*+.^`|~-]{1,64}$/, "must be an HTTP authentication scheme, such as Bearer");

/** Some SDKs write a message that is not set as one whose fields are all empty. */
export const unlessEmpty = <Schema extends z.ZodType>(schema: Schema) =>
  z
    .preprocess((value) => {
      const isEmpty = (field: unknown): boolean =>
        field === null || field === "" || (Array.isArray(field) && !field.length);
      return isObject(value) && Object.values(value).every(isEmpty) ? undefined : value;
    }, schema.optional())
    .optional();

export const pushConfigFields = {
  id: optionalId,
  taskId: optionalId,
  url: z.url({ protocol: /^https?$/, error: "must be an http or https URL" }).max(2048),
  token: headerValue.optional(),
  authentication: unlessEmpty(protoObject({ scheme: authScheme, credentials: headerValue.optional() })),
};

export const pushConfig: z.ZodType<PushConfig> = protoObject(pushConfigFields);

export const sendRequest: z.ZodType<SendRequest> = protoObject({
  message: protoObject(messageFields),
  configuration: protoObject({
    acceptedOutputModes: names,
    taskPushNotificationConfig: pushConfig.optional(),
    // The .NET SDK's name for it.
    pushNotificationConfig: pushConfig.optional(),
    historyLength: integer(0),
    returnImmediately: flag,
  })
    .transform(({ pushNotificationConfig: config, ...rest }) =>
      config ? { taskPushNotificationConfig: config, ...rest } : rest,
    )
    .optional(),
  metadata,
});

export const listTasksRequest: z.ZodType<ListTasksRequest> = protoObject({
  contextId: optionalId,
  status: state.transform((value) => (value === "TASK_STATE_UNSPECIFIED" ? undefined : value)).optional(),
  pageSize: integer(1, A2A_LIMITS.pageSize),
  pageToken: optionalId,
  historyLength: integer(0),
  statusTimestampAfter: z.iso.datetime({ offset: true }).optional(),
  includeArtifacts: flag,
});

function violations(error: z.ZodError, whole: string): { field: string; description: string }[] {
  return error.issues.slice(0, 10).map((issue) => ({
    field: z.core.toDotPath(issue.path) || whole,
    description: issue.message.endsWith("received undefined") ? "is required" : issue.message,
  }));
}

const compiled = new WeakMap<z.ZodType, z.ZodType>();

/** A schema is compiled at its first use, since every chunk of a stream passes through one. */
function parse<T>(schema: z.ZodType<T>, value: unknown): z.ZodSafeParseResult<T> {
  if (!compiled.has(schema)) compiled.set(schema, z.compile(schema));
  return (compiled.get(schema) as z.ZodType<T>).safeParse(value);
}

/** Reads a caller's request, or throws an error that names each wrong field. */
export function readRequest<T>(schema: z.ZodType<T>, value: unknown): T {
  const result = parse(schema, value);
  if (!result.success) throw invalidParams(...violations(result.error, "params"));
  return result.data;
}

/** Reads an agent's answer, or throws an error that names each wrong field. */
export function readResponse<T>(schema: z.ZodType<T>, value: unknown): T {
  const result = parse(schema, value);
  if (result.success) return result.data;
  const { message } = invalidParams(...violations(result.error, "result"));
  throw new UnreadableAnswer(`is not valid A2A: ${message}`);
}
