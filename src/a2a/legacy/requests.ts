import { z } from "zod";
import { isObject } from "../../net/json.ts";
import type { Metadata, Part, PushConfig, SendRequest } from "../model.ts";
import {
  A2A_LIMITS,
  authScheme,
  base64,
  headerValue,
  integer,
  messageFields,
  metadata,
  names,
  optionalId,
  protoObject,
  pushConfigFields,
  unlessEmpty,
} from "../schemas.ts";
import { WRAPPED_DATA } from "./write.ts";

/** From requests in A2A 0.3 to the 1.0 model. They are checked as 0.3, so that an error names the caller's own field. */

const text = z.string().optional();
const object = z.custom<Metadata>(isObject, "must be an object");
const holdsOne = (...values: unknown[]): boolean => values.filter((value) => value !== undefined).length === 1;

function dataPart(data: unknown, metadata: Metadata | undefined): Part {
  if (metadata?.[WRAPPED_DATA] !== true || !isObject(data) || !("value" in data)) return { data, metadata };
  const { [WRAPPED_DATA]: _, ...rest } = metadata;
  return { data: data.value, metadata: Object.keys(rest).length > 0 ? rest : undefined };
}

/** `kind` has a default in the Python SDK, whose writers may leave it out. Before 0.2 it was `type`. */
function withKind(part: unknown): unknown {
  if (!isObject(part)) return part;
  const kind = part.kind ?? part.type ?? ["text", "file", "data"].find((field) => part[field] != null);
  return { ...part, kind, metadata: part.metadata ?? undefined };
}

const schemaFile = protoObject({ bytes: base64.optional(), uri: text, name: text, mimeType: text }).refine(
  ({ bytes, uri }) => holdsOne(bytes, uri),
  "must hold exactly one of bytes and uri",
);

export const schemaPart = (data: z.ZodType): z.ZodType<Part> =>
  z
    .preprocess(
      withKind,
      z.discriminatedUnion(
        "kind",
        [
          z.object({ kind: z.literal("text"), text: z.string(), metadata }),
          z.object({ kind: z.literal("file"), file: schemaFile, metadata }),
          z.object({ kind: z.literal("data"), data, metadata }),
        ],
        "must be a part of kind text, file or data",
      ),
    )
    .transform((part) => {
      if (part.kind === "text") return { text: part.text, metadata: part.metadata };
      if (part.kind === "data") return dataPart(part.data, part.metadata);
      const { bytes: raw, uri: url, name: filename, mimeType: mediaType } = part.file;
      return { raw, url, filename, mediaType, metadata: part.metadata };
    });

export const protoPart: z.ZodType<Part> = protoObject({
  text,
  file: protoObject({ fileWithBytes: base64.optional(), fileWithUri: text, name: text, mimeType: text })
    .refine(
      (file) => holdsOne(file.fileWithBytes, file.fileWithUri),
      "must hold exactly one of fileWithBytes and fileWithUri",
    )
    .optional(),
  data: protoObject({ data: object.default({}) }).nullish(),
  metadata,
})
  .refine(
    ({ text, file, data }) => holdsOne(text, file, data ?? undefined),
    "must hold exactly one of text, file and data",
  )
  .transform(({ text, file, data, metadata }) => {
    if (data) return dataPart(data.data, metadata);
    if (!file) return { text, metadata };
    return { raw: file.fileWithBytes, url: file.fileWithUri, filename: file.name, mediaType: file.mimeType, metadata };
  });

/** The base64 that a file holds, if that is all that it holds. */
export function decodedOnce(raw: string): string | undefined {
  const text = Buffer.from(raw, "base64").toString("latin1");
  const found = base64.safeParse(text).data;
  // A word or a column of numbers has the same alphabet. But an encoder writes long lines, and no stray bits at the end.
  if (!found || /^.{0,59}[\r\n]+\S/.test(text)) return undefined;
  const end = found.slice(-(found.length % 4 || 4)).replace(/=+$/, "");
  return Buffer.from(end, "base64").toString("base64url") === end.replaceAll("+", "-").replaceAll("/", "_")
    ? found
    : undefined;
}

/** Reads parts from a writer that encodes files twice. One whose own code has left a file unencoded has it right already. */
export function decodeFiles(parts: Part[]): void {
  for (const part of parts) if (part.raw) part.raw = decodedOnce(part.raw) ?? part.raw;
}

const schemaRole = z.enum(["user", "agent"]).transform((role) => (role === "user" ? "ROLE_USER" : "ROLE_AGENT"));

/** 1.0 has one scheme where 0.3 had a list. */
export const pushTarget: z.ZodType<PushConfig> = protoObject({
  id: optionalId,
  url: pushConfigFields.url,
  token: pushConfigFields.token,
  authentication: unlessEmpty(
    protoObject({
      schemes: z.array(authScheme).min(1, "must name a scheme").max(A2A_LIMITS.listed),
      credentials: headerValue.optional(),
    }).transform(({ schemes, credentials }) => ({ scheme: schemes[0] as string, credentials })),
  ),
});

const partsOf = (part: z.ZodType<Part>) => z.array(part).min(1, "must have at least one part").max(A2A_LIMITS.parts);
const { parts: _, ...protoMessageFields } = messageFields;
const configurationFields = { acceptedOutputModes: names, historyLength: integer(0), blocking: z.boolean().optional() };

export const schemaSend: z.ZodType<SendRequest> = protoObject({
  message: protoObject({
    ...messageFields,
    kind: z.literal("message").optional(),
    role: schemaRole,
    parts: partsOf(schemaPart(object)),
  }).transform(({ kind: _, ...message }) => message),
  configuration: protoObject({ ...configurationFields, pushNotificationConfig: pushTarget.optional() })
    .transform(({ blocking, pushNotificationConfig, ...rest }) => ({
      ...rest,
      taskPushNotificationConfig: pushNotificationConfig,
      // The official SDKs block unless they are told not to.
      returnImmediately: blocking === false,
    }))
    .optional(),
  metadata,
});

export const protoSend: z.ZodType<SendRequest> = z.preprocess(
  // The field's name in a2a.proto is `request`, and its JSON name is `message`.
  (body) => (isObject(body) ? { message: body.request, ...body } : body),
  protoObject({
    message: protoObject({ ...protoMessageFields, content: partsOf(protoPart) }).transform(({ content, ...rest }) => ({
      ...rest,
      parts: content,
    })),
    configuration: protoObject({ ...configurationFields, pushNotification: pushTarget.optional() })
      // ProtoJSON leaves out false, and a `historyLength` of 0 means no limit.
      .transform(({ blocking, pushNotification, historyLength, acceptedOutputModes }) => ({
        acceptedOutputModes,
        historyLength: historyLength || undefined,
        taskPushNotificationConfig: pushNotification,
        returnImmediately: !blocking,
      }))
      .optional(),
    metadata,
  }),
);
