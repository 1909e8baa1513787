import * as sdk from "@a2a-js/sdk";
import { decodeErrorInfo, decodeStatus } from "@a2a-js/sdk/errors/grpc";
import { A2AService } from "@a2a-js/sdk/server/grpc";
import { BinaryReader, BinaryWriter, WireType } from "@bufbuild/protobuf/wire";
import { Metadata, type MethodDefinition, type StatusObject, status } from "@grpc/grpc-js";
import { decimalOf, type Numeral, replaceNumerals } from "../../authority/exact-json.ts";
import { isObject, MAX_JSON_VALUES, parseJson, valuesPast } from "../../net/json.ts";
import { type A2AError, ERRORS } from "../errors.ts";
import type { Operation } from "../operations.ts";

/** Between the 1.0 model and the bytes of the gRPC binding (§10), over the official SDK's generated code. */

interface JsonCodec {
  fromJSON(json: unknown): unknown;
  toJSON(message: never): unknown;
}

const EMPTY: JsonCodec = { fromJSON: () => ({}), toJSON: () => ({}) };

const MESSAGES: Record<Operation, [request: JsonCodec, response: JsonCodec]> = {
  SendMessage: [sdk.SendMessageRequest, sdk.SendMessageResponse],
  SendStreamingMessage: [sdk.SendMessageRequest, sdk.StreamResponse],
  GetTask: [sdk.GetTaskRequest, sdk.Task],
  ListTasks: [sdk.ListTasksRequest, sdk.ListTasksResponse],
  CancelTask: [sdk.CancelTaskRequest, sdk.Task],
  SubscribeToTask: [sdk.SubscribeToTaskRequest, sdk.StreamResponse],
  CreateTaskPushNotificationConfig: [sdk.TaskPushNotificationConfig, sdk.TaskPushNotificationConfig],
  GetTaskPushNotificationConfig: [sdk.GetTaskPushNotificationConfigRequest, sdk.TaskPushNotificationConfig],
  ListTaskPushNotificationConfigs: [
    sdk.ListTaskPushNotificationConfigsRequest,
    sdk.ListTaskPushNotificationConfigsResponse,
  ],
  DeleteTaskPushNotificationConfig: [sdk.DeleteTaskPushNotificationConfigRequest, EMPTY],
  GetExtendedAgentCard: [sdk.GetExtendedAgentCardRequest, sdk.AgentCard],
};

const NESTING = ["payload", "value", "message", "status", "artifact", "artifacts", "history", "tasks"];

/** The SDK's `fromJSON` loses a data part that holds null, and its encoder throws on a timestamp that is not one. */
function normalized(message: unknown): unknown {
  if (Array.isArray(message)) message.forEach(normalized);
  if (!isObject(message)) return message;
  if (Array.isArray(message.parts)) for (const part of message.parts) part.content ??= { $case: "data", value: null };
  if (typeof message.timestamp === "string" && Number.isNaN(Date.parse(message.timestamp)))
    message.timestamp = undefined;
  for (const field of NESTING) normalized(message[field]);
  return message;
}

/**
 * A `Struct` has only doubles, so other numbers go as text, as ProtoJSON sends a 64-bit integer. A fraction that is a
 * double's own longer spelling, such as C's 0.10000000000000001, loses nothing as a number.
 */
function inStruct({ digits: numeral }: Numeral): number | string {
  const { digits, power } = decimalOf(numeral);
  const double = Number(numeral);
  const isDouble = power < 0 && digits.length <= 100 && decimalOf(double.toPrecision(digits.length)).digits === digits;
  return isDouble ? double : numeral;
}

interface Codec {
  write(json: unknown): Buffer;
  read(bytes: Buffer, maxDepth: number, maxValues?: number): ReturnType<typeof parseJson>;
}

/** The tags and lengths that the wire has for one value, at most: that is a text as a member of a `Struct`. */
const READS_PER_VALUE = 8;

/** Stops the decoder in a message that must have too many values, before it has built them all. */
class BoundedReader extends BinaryReader {
  readsLeft: number;

  constructor(bytes: Buffer, maxValues: number) {
    super(bytes);
    this.readsLeft = maxValues * READS_PER_VALUE;
    const read = this.uint32;
    this.uint32 = () => {
      if (--this.readsLeft < 0) throw new Error("too many values");
      return read.call(this);
    };
  }
}

function codec(json: JsonCodec, encode: (message: unknown) => Buffer, decode: (bytes: Buffer) => unknown): Codec {
  return {
    write: (value) => encode(normalized(json.fromJSON(replaceNumerals(value, inStruct)))),
    read(bytes, maxDepth, maxValues = MAX_JSON_VALUES) {
      const reader = new BoundedReader(bytes, maxValues);
      try {
        // The generated decoders take a reader in place of bytes.
        // Through text, so that the result is what JSON could have held, at the same limit of depth.
        return parseJson(JSON.stringify(json.toJSON(decode(reader as never) as never)), maxDepth, maxValues);
      } catch (error) {
        if (reader.readsLeft < 0) return { fault: valuesPast(maxValues) };
        const overflow = error instanceof RangeError && error.message.includes("call stack");
        return { fault: overflow ? `is nested more than ${maxDepth} levels deep` : "is not a valid protobuf message" };
      }
    },
  };
}

export const GRPC_METHODS = Object.fromEntries(
  (Object.values(A2AService) as MethodDefinition<unknown, unknown>[]).map((method) => {
    const operation = method.path.split("/").at(-1) as Operation;
    const [asked, answered] = MESSAGES[operation];
    const request = codec(asked, method.requestSerialize, method.requestDeserialize);
    const response = codec(answered, method.responseSerialize, method.responseDeserialize);
    return [operation, { path: method.path, request, response }];
  }),
) as Record<Operation, { path: string; request: Codec; response: Codec }>;

/** grpc-js is given bytes as they are, so that a message that cannot be read gets an A2A error. */
export const asBytes = (bytes: Buffer): Buffer => bytes;

const DETAILS = "grpc-status-details-bin";
const TYPE = "type.googleapis.com/google.rpc.";

type Fields = [number: number, value: string | Fields][];

function writeFields(fields: Fields, writer: BinaryWriter): BinaryWriter {
  for (const [number, value] of fields) {
    writer.tag(number, WireType.LengthDelimited);
    if (typeof value === "string") writer.string(value);
    else writeFields(value, writer.fork()).join();
  }
  return writer;
}

/** Clients refuse trailers of more than 8 KiB, and grpc-js throws on half a surrogate pair. */
const clipped = (text: string, bytes: number): string => Buffer.from(text).toString("utf8", 0, bytes);

/** A google.rpc.Status with ErrorInfo and BadRequest (§10.6). The SDK has no writer for the second. */
export function grpcStatus({
  reason,
  message,
  particulars: { rule, task, replica, shortfall, violations, headers },
}: A2AError): StatusObject {
  const code = status[ERRORS[reason][1]];
  const details = clipped(message, 800);
  const pair = (number: number, first: string, second: string | Fields): Fields[number] => [
    number,
    [
      [1, first],
      [2, second],
    ],
  ];
  const info: Fields = [
    [1, reason],
    [2, "a2a-protocol.org"],
  ];
  if (rule) info.push(pair(3, "rule", rule));
  if (task) info.push(pair(3, "taskId", task));
  if (replica) info.push(pair(3, "replica", replica));
  for (const [name, value] of Object.entries(shortfall ?? {})) info.push(pair(3, name, value));
  const fields: Fields = [[2, details], pair(3, `${TYPE}ErrorInfo`, info)];
  const wrong = violations?.map(({ field, description }) => pair(1, clipped(field, 100), clipped(description, 120)));
  if (wrong) fields.push(pair(3, `${TYPE}BadRequest`, wrong));
  const metadata = new Metadata();
  metadata.set(
    DETAILS,
    Buffer.from(writeFields(fields, new BinaryWriter().tag(1, WireType.Varint).int32(code)).finish()),
  );
  for (const [name, value] of Object.entries(headers ?? {})) metadata.set(name, value);
  return { code, details, metadata };
}

/** The ErrorInfo details of a status, as far as they can be read. */
export function errorInfoIn(metadata: Metadata | undefined): { reason: string }[] {
  const [bytes] = metadata?.get(DETAILS) ?? [];
  if (!Buffer.isBuffer(bytes)) return [];
  try {
    const found = decodeStatus(bytes).details.filter(({ typeUrl }) => typeUrl === `${TYPE}ErrorInfo`);
    return found.map(({ value }) => decodeErrorInfo(value));
  } catch {
    return [];
  }
}

/** Metadata as HTTP would give it. Binary values are left out. */
export function headersIn(metadata: Metadata): Record<string, string> {
  const text = Object.entries(metadata.toJSON()).filter(([name]) => !name.endsWith("-bin"));
  return Object.fromEntries(text.map(([name, values]) => [name, values.join(", ")]));
}
