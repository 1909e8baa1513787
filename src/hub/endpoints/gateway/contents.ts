import { isGoClient, isJavaClient } from "../../../a2a/bindings/parameters.ts";
import { A2AError } from "../../../a2a/errors.ts";
import type { StreamEvent, Task } from "../../../a2a/model.ts";
import type { Call, Numbered } from "../../../a2a/operations.ts";
import { writeExact } from "../../../authority/exact-json.ts";
import type { Transfer } from "../../../net/body.ts";
import type { Caller } from "../../domain/access/caller.ts";
import type { Uses } from "../../domain/services.ts";
import { filled, trimmed, withPlaceholders } from "../../domain/tasks/contents.ts";
import { bytesApart, partsIn } from "../../domain/tasks/parts.ts";
import { limitError } from "../../domain/tasks/tasks.ts";
import { Allowance } from "../../platform/limits/bytes.ts";
import { keyOf } from "../../platform/limits/key.ts";
import { Problem } from "../../platform/problem.ts";
import { limitKeyOf } from "../http/admission.ts";

/** A call's place in `limits.bytesInFlight`. */
export interface Memory {
  take(bytes: number, call: Pick<Call, "signal">, upload?: Transfer): Promise<void>;
  free(): void;
}

/** `callerOf` is asked only when a body turns out large, by which time the caller is known. */
export function memoryFor({ limits }: Uses<"limits">, callerOf: () => Caller): Memory {
  let allowance: Allowance | undefined;
  let watched: Transfer | undefined;
  return {
    async take(bytes, { signal }, upload) {
      const limitKey = limitKeyOf(callerOf());
      allowance ??= new Allowance(limits.bytes, keyOf(limitKey));
      await limits.admitBytes(allowance, limitKey, bytes, signal).catch((error: unknown) => {
        throw error instanceof Problem ? limitError(error) : error;
      });
      if (!upload) return;
      watched = upload;
      limits.watchPace(limitKey, upload, (problem) => upload.refuse(limitError(problem)));
    },
    free() {
      if (watched) watched.isOver = true;
      allowance?.free();
    },
  };
}

/** A stored event for a reply. Over HTTP its large parts are read as the reply is written; gRPC needs them in memory. */
export async function withContents(
  { store, config }: Uses<"store" | "config">,
  call: Call,
  memory: Memory,
  task: string,
  stored: StreamEvent,
): Promise<StreamEvent> {
  if (call.http) return withPlaceholders(task, stored);
  const { maxAnswerBytes } = config.gateway;
  const event = trimmed(stored, maxAnswerBytes);
  const bytes = bytesApart(partsIn(event));
  if (bytes === 0) return event;
  if (bytes > maxAnswerBytes)
    throw new A2AError("TOO_LARGE", `the task's files have more than ${maxAnswerBytes} bytes; get it over HTTP`);
  await memory.take(bytes, call, {
    bytes: 0,
    opaqueBytes: bytes,
    isOver: false,
    refuse: (why) => call.breakOff?.(why),
  });
  return filled(store, task, event);
}

async function* whileSent(
  memory: Memory,
  id: number | undefined,
  read: () => Promise<StreamEvent>,
): AsyncGenerator<Numbered> {
  yield { id, event: await read() };
  memory.free();
}

/** Gives a stream's event with its contents, and frees their memory once it has been sent. */
export function largeEventsOf(
  context: Uses<"store" | "config">,
  call: Call,
  memory: Memory,
  task: string,
): (stored: Numbered) => AsyncGenerator<Numbered> {
  return ({ id, event }) => whileSent(memory, id, () => withContents(context, call, memory, task, event));
}

/** @limit Gateway: The Go SDK reads no event over 10 MiB, so the task that opens its send's stream has at most {GO_BYTES}. */
const GO_BYTES = 8 * 1024 * 1024;
/** @limit Gateway: The Java SDK of 1.x reads no event over 64 KiB, so for it that task has at most {JAVA_BYTES}. */
const JAVA_BYTES = 56 * 1024;

/** Leaves out of a task, as far as its caller's client needs, what that caller has sent or been given before. */
export function withinLine({ headers, version }: Call, numbered: Numbered): Numbered {
  const maxBytes = isGoClient(headers) ? GO_BYTES : isJavaClient(headers) && version === "1.0" && JAVA_BYTES;
  if (!maxBytes || !numbered.event.task) return numbered;
  const { history, artifacts, ...bare } = numbered.event.task;
  const fits = (task: Task): boolean => writeExact(task).length + bytesApart(partsIn({ task })) <= maxBytes;
  const histories = [history, history?.slice(-1), undefined];
  const choices = [artifacts, undefined].flatMap((artifacts) =>
    histories.map((history) => ({ ...bare, artifacts, history })),
  );
  return { id: numbered.id, event: { task: choices.find(fits) ?? bare } };
}
