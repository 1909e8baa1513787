import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { isDeepStrictEqual } from "node:util";
import { type Backoff, backoffMs } from "../../net/backoff.ts";
import { isObject } from "../../net/json.ts";
import { NetworkError } from "../../net/network-error.ts";
import { CallError } from "../../net/tunnel/call.ts";
import type { AgentInterface } from "../card/model.ts";
import { type A2AError, ERRORS, isRefusal } from "../errors.ts";
import { readJavaError } from "../java-errors.ts";
import { decodedOnce, decodeFiles } from "../legacy/requests.ts";
import { encodesTwice, isInDoubt, type RestForm } from "../legacy/shape.ts";
import { type Message, type Part, partsOf, type SendResult, type Task, type TaskPage } from "../model.ts";
import type { Operation } from "../operations.ts";
import { type Binding, type CallOptions, forSideCall } from "./call-options.ts";
import type { Dialect } from "./dialect.ts";
import { callHttp, streamHttp } from "./http-client.ts";
import { legacyRestDialect, legacyRestDialectIn } from "./legacy-rest.ts";

/**
 * Over REST in 0.3, the Python and Java SDKs each have a form of their own for parts. A card need not come from the SDK
 * that serves the calls. So when that matters, the agent is asked for a task that does not exist, and its SDK is known by
 * its answer. Where either the agent or its client stays unknown, they get each other's files as in a direct call.
 */

/** Undefined for an answer that is no SDK's, such as a proxy's. */
type AgentForm = RestForm | undefined;

function formIn(notFound: unknown): AgentForm {
  const { error, code } = Object(notFound);
  const info = Object(Object(error).details)[0];
  if (readJavaError(error)) return "java";
  // Python 1.x, which serves 0.3 too, is the only one to write empty metadata.
  if (info) return isDeepStrictEqual(info.metadata, {}) ? "python" : "proto";
  if (isDeepStrictEqual(notFound, { message: "Task not found" })) return "python";
  return (Object(error).code ?? code) === ERRORS.TASK_NOT_FOUND[0] ? "proto" : undefined;
}

const probe: Dialect = {
  request: legacyRestDialect.request,
  result(operation, status, body): AgentForm {
    // Python's words for an exception, such as one in its task store.
    if (status === 500 && Object(Object(body).error ?? body).message === "unknown exception") return "python";
    if (status === 404) return formIn(body);
    // This throws the agent's error, which shows whether it has heard the request.
    legacyRestDialect.result(operation, status, body);
    return undefined;
  },
};

/** Not by URL, since connected agents may share one. */
const known = new WeakMap<AgentInterface, AgentForm>();

/** @throws if the agent does not hear the question. */
async function formOf(endpoint: AgentInterface, options: CallOptions): Promise<AgentForm> {
  if (!known.has(endpoint)) {
    const own = { ...(await forSideCall(options)), onActivated: undefined, admit: undefined, release: undefined };
    const form = await callHttp(endpoint, probe, "GetTask", { id: randomUUID() }, own).catch((error: unknown) => {
      if (!isRefusal(error)) throw error;
    });
    known.set(endpoint, form as AgentForm);
  }
  return known.get(endpoint);
}

const differsByForm = ({ raw, url, filename, data, metadata }: Part): boolean =>
  !!raw ||
  (filename !== undefined && (raw ?? url) !== undefined) ||
  !!metadata ||
  (data !== undefined && !isObject(data));

const unlearned = (error: Error): string => `the agent could not be asked how it encodes files: ${error.message}`;

/** The dialect in which the agent reads this request. */
async function dialectFor(
  endpoint: AgentInterface,
  { message }: { message?: Message },
  options: CallOptions,
): Promise<Dialect> {
  if (options.quirks?.readsSchemaOverRest) return legacyRestDialectIn("schema");
  const { writerForm = "proto" } = options;
  if (isInDoubt(writerForm) || !message?.parts.some(differsByForm)) return legacyRestDialect;
  const notSent = (why: string) => new NetworkError(endpoint.url, new CallError(why, false));
  const form = await formOf(endpoint, options).catch((error: A2AError): AgentForm => {
    // Only a file would arrive wrong. Any other part that an agent cannot read, it refuses.
    if (!message.parts.some(({ raw }) => raw)) return undefined;
    throw error.reason === "UNAUTHENTICATED" ? error : notSent(unlearned(error));
  });
  const why = await options.whyNotSend?.();
  if (why) throw notSent(why);
  return legacyRestDialectIn(form ?? writerForm);
}

/** @limit Gateway: An agent whose answer over REST in 0.3 has a file is asked up to {QUESTIONS} times how it encodes files. */
const QUESTIONS = 5;
const BETWEEN_QUESTIONS: Backoff = { firstMs: 250, maxMs: 2_000 };

/** Makes each file among the parts of an answer hold what the agent meant. */
async function readFiles(endpoint: AgentInterface, parts: Part[], options: CallOptions): Promise<void> {
  const { readerForm = "proto" } = options;
  if (isInDoubt(readerForm) || known.get(endpoint) === "proto") return;
  if (!known.has(endpoint) && !parts.some(({ raw }) => raw && decodedOnce(raw) !== undefined)) return;
  for (let failures = 0; ; failures++) {
    try {
      return encodesTwice((await formOf(endpoint, options)) ?? readerForm) ? decodeFiles(parts) : undefined;
    } catch (error) {
      // The message has run, so this must not pass for a failure to send it.
      if (failures + 1 === QUESTIONS || options.signal?.aborted)
        throw new NetworkError(endpoint.url, new CallError(unlearned(error as Error), true));
    }
    await sleep(backoffMs(BETWEEN_QUESTIONS, failures), undefined, { signal: options.signal }).catch(() => {});
  }
}

function partsInAnswer(operation: Operation, answer: unknown): Part[] {
  if (operation === "SendMessage") return partsOf(answer as SendResult);
  if (operation === "ListTasks") return (answer as TaskPage).tasks.flatMap((task) => partsOf({ task }));
  return operation === "GetTask" || operation === "CancelTask" ? partsOf({ task: answer as Task }) : [];
}

/** @limit Gateway: An agent that is called over REST in 0.3 and has worked for {ASK_AFTER_MS} is asked then how it encodes files. */
const ASK_AFTER_MS = 2_000;

/** An agent that is stopping, or its connector, finishes a long call and then takes no question. */
function askIfSlow(endpoint: AgentInterface, params: object, options: CallOptions): NodeJS.Timeout | undefined {
  if (!("message" in params) || isInDoubt(options.readerForm) || options.quirks?.readsSchemaOverRest) return undefined;
  return setTimeout(() => formOf(endpoint, options).catch(() => {}), ASK_AFTER_MS);
}

export const overLegacyRest: Binding = {
  async call(endpoint, operation, params, options) {
    const dialect = await dialectFor(endpoint, params, options);
    const asking = askIfSlow(endpoint, params, options);
    const answer = await callHttp(endpoint, dialect, operation, params, options).finally(() => clearTimeout(asking));
    await readFiles(endpoint, partsInAnswer(operation, answer), options);
    return answer;
  },
  async *stream(endpoint, operation, params, options) {
    const dialect = await dialectFor(endpoint, params, options);
    const asking = askIfSlow(endpoint, params, options);
    try {
      for await (const numbered of streamHttp(endpoint, dialect, operation, params, options)) {
        await readFiles(endpoint, partsOf(numbered.event), options);
        yield numbered;
      }
    } finally {
      clearTimeout(asking);
    }
  },
};
