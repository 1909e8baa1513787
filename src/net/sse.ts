import type { ServerResponse } from "node:http";
import { createParser, type EventSourceParser } from "eventsource-parser";
import type { Expand, StreamedBody } from "./body.ts";

export interface ServerEvent {
  data: string;
  id?: string;
  event?: string;
}

/** A comment goes out after this much silence, so that a proxy does not take the stream for idle. */
export const KEEP_ALIVE_MS = 15_000;
/** @limit Requests: A stream's reader that takes nothing for {STALL_MS} is dropped. It can resume. */
const STALL_MS = 60_000;
const MAX_UNSENT = 8 * 1024;

/** Emitted on a response that has become an event stream. */
export const STREAMING: unique symbol = Symbol("streaming");

/** One for all, since making an error for each request shows in a profile. */
const CLOSED = new DOMException("the connection has closed", "AbortError");

/** A signal that aborts when the client goes away or the response ends. */
export function closeSignal(response: ServerResponse): AbortSignal {
  const closed = new AbortController();
  if (response.destroyed) closed.abort(CLOSED);
  else response.on("close", () => closed.abort(CLOSED));
  return closed.signal;
}

/** Waits until the reader takes more, or has gone. One that stalls is dropped. */
export function drained(response: ServerResponse): Promise<void> {
  return new Promise((resolve) => {
    const done = (): void => {
      clearTimeout(timer);
      response.off("drain", done).off("close", done);
      resolve();
    };
    const timer = setTimeout(() => response.destroy(), STALL_MS);
    response.on("drain", done).on("close", done);
  });
}

/** Writes a body as fast as its reader takes it, or until the reader has gone. */
export async function writeBody(response: ServerResponse, body: StreamedBody): Promise<void> {
  for await (const chunk of body) {
    if (response.destroyed) return;
    if (!response.write(chunk)) await drained(response);
  }
}

/** How a stream's items are written. `data` must be one line, as JSON is. */
interface Framing<Item> {
  eventOf(item: Item): ServerEvent;
  /** Whether nothing may follow this item. */
  isLast?(item: Item): boolean;
  /** The event that tells of an error. Without one the connection is broken, and the error is thrown. */
  eventOfError?(error: unknown): Promise<ServerEvent>;
  keepAliveMs?: number;
  expand?: Expand;
}

const textOf = ({ id, event, data }: ServerEvent): string =>
  `${id === undefined ? "" : `id: ${id}\n`}${event ? `event: ${event}\n` : ""}data: ${data}\n\n`;

function keepAlive(response: ServerResponse): void {
  if (!response.writableNeedDrain) response.write(":\n\n");
}

/**
 * Sends events until they end or the client leaves. The next is not asked for while the socket is full, so a slow
 * reader costs no memory.
 */
export async function sendEvents<Item>(
  response: ServerResponse,
  items: AsyncIterable<Item>,
  framing: Framing<Item>,
): Promise<void> {
  response.writeHead(200, {
    "content-type": "text/event-stream",
    "cache-control": "no-store",
    "x-accel-buffering": "no",
  });
  response.flushHeaders();
  response.emit(STREAMING);
  const keepingAlive = (): NodeJS.Timeout => setInterval(keepAlive, framing.keepAliveMs ?? KEEP_ALIVE_MS, response);
  let timer = keepingAlive();
  // Events that are ready together go in one write.
  let unsent = "";
  function flush(): void {
    if (unsent !== "" && !response.destroyed) response.write(unsent);
    unsent = "";
  }
  try {
    for await (const item of items) {
      if (response.destroyed) return;
      const text = textOf(framing.eventOf(item));
      const expanded = framing.expand?.(text);
      if (expanded) {
        flush();
        // Neither a comment nor an error may follow half of an event.
        clearInterval(timer);
        await writeBody(response, expanded).catch(() => response.destroy());
        timer = keepingAlive();
      } else {
        if (unsent === "") process.nextTick(flush);
        unsent += text;
      }
      if (unsent.length >= MAX_UNSENT) flush();
      if (response.writableNeedDrain && !response.destroyed) await drained(response);
      if (framing.isLast?.(item)) break;
    }
    flush();
    response.end();
  } catch (error) {
    flush();
    if (framing.eventOfError) return void response.end(textOf(await framing.eventOfError(error)));
    // A broken connection tells the client that the stream did not end by itself.
    response.destroy();
    throw error;
  } finally {
    clearInterval(timer);
  }
}

/**
 * The parser builds an error for each, which costs many times what a good line does.
 * @limit Gateway: An agent's event stream counts as broken after {MAX_UNKNOWN_LINES} lines that are no field of an
 * event.
 */
const MAX_UNKNOWN_LINES = 1_000;

const LINE_FEED = 0x0a;

/** Gives the events that each chunk of a stream completes. One of more than `maxLength` characters is an error. */
export function eventParser(
  maxLength: number,
  onRetry?: (ms: number) => void,
): (chunk: Uint8Array) => Generator<ServerEvent> {
  const ready: ServerEvent[] = [];
  let tooLong = false;
  let unknownLines = 0;
  let afterCarriageReturn = false;
  let hasBegun = false;
  // Between events these hold nothing, so a quiet stream does without them.
  let parser: EventSourceParser | undefined;
  let decoder: InstanceType<typeof TextDecoder> | undefined;
  function feed(chunk: Uint8Array): void {
    decoder ??= new TextDecoder("utf-8", { ignoreBOM: hasBegun });
    hasBegun = true;
    const text = decoder.decode(chunk, { stream: true });
    if (text === "") return;
    parser ??= createParser({
      maxBufferSize: maxLength,
      onEvent: (event) => ready.push(event),
      onRetry,
      onError: (error) => {
        tooLong ||= error.type === "max-buffer-size-exceeded";
        if (++unknownLines > MAX_UNKNOWN_LINES)
          throw new Error(`more than ${MAX_UNKNOWN_LINES} lines are not of an event stream`);
      },
    });
    // The parser holds back a line that ends in CR, in case LF follows. That would delay a finished event.
    const fresh = afterCarriageReturn && text.startsWith("\n") ? text.slice(1) : text;
    afterCarriageReturn = text.endsWith("\r");
    parser.feed(afterCarriageReturn ? `${fresh}\n` : fresh);
    if (chunk.at(-1) === LINE_FEED && (text.endsWith("\n\n") || text.endsWith("\n\r\n"))) parser = decoder = undefined;
  }
  return (chunk) => {
    feed(chunk);
    return upToTooLong(ready.splice(0), tooLong, maxLength);
  };
}

function* upToTooLong(events: ServerEvent[], nextIsTooLong: boolean, maxLength: number): Generator<ServerEvent> {
  const first = events.findIndex(({ data }) => data.length > maxLength);
  yield* first < 0 ? events : events.slice(0, first);
  if (first >= 0 || nextIsTooLong) throw new Error(`an event is longer than ${maxLength} characters`);
}

export async function* readEvents(body: AsyncIterable<Uint8Array>, maxLength: number): AsyncGenerator<ServerEvent> {
  const eventsIn = eventParser(maxLength);
  for await (const chunk of body) yield* eventsIn(chunk);
}
