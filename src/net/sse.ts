import type { ServerResponse } from "node:http";
import { createParser } from "eventsource-parser";

export interface ServerEvent {
  data: string;
  id?: string;
  event?: string;
}

/** A comment goes out after this much silence, so that a proxy does not take the stream for idle. */
export const KEEP_ALIVE_MS = 15_000;
/** A reader that takes nothing for this long is dropped. It can resume from the last event that it saw. */
const STALL_MS = 60_000;

/** Emitted on a response that has become an event stream. */
export const STREAMING: unique symbol = Symbol("streaming");

/** One for all, since making an error for each request shows in a profile. */
const CLOSED = new DOMException("the connection has closed", "AbortError");

/** A signal that aborts when the client goes away or the response ends. */
export function closeSignal(response: ServerResponse): AbortSignal {
  const closed = new AbortController();
  if (response.destroyed) closed.abort(CLOSED);
  else response.once("close", () => closed.abort(CLOSED));
  return closed.signal;
}

function drained(response: ServerResponse): Promise<void> {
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

/**
 * Sends events until they end or the client leaves. The next is not asked for while the socket is full, so a slow
 * reader costs no memory. `data` must be one line, as JSON is.
 */
export async function sendEvents(
  response: ServerResponse,
  events: AsyncIterable<ServerEvent>,
  keepAliveMs: number = KEEP_ALIVE_MS,
): Promise<void> {
  response.writeHead(200, {
    "content-type": "text/event-stream",
    "cache-control": "no-store",
    "x-accel-buffering": "no",
  });
  response.flushHeaders();
  response.emit(STREAMING);
  const keepAlive = setInterval(() => response.writableNeedDrain || response.write(":\n\n"), keepAliveMs);
  try {
    for await (const { id, event, data } of events) {
      if (response.destroyed) return;
      const room = response.write(
        `${id === undefined ? "" : `id: ${id}\n`}${event ? `event: ${event}\n` : ""}data: ${data}\n\n`,
      );
      if (!room) await drained(response);
    }
    response.end();
  } catch (error) {
    // A broken connection tells the client that the stream did not end by itself.
    response.destroy();
    throw error;
  } finally {
    clearInterval(keepAlive);
  }
}

/** The parser builds an error for each, which costs many times what a good line does. */
const MAX_UNKNOWN_LINES = 1_000;

/** Reads an event stream. An event of more than `maxLength` characters is an error. */
export async function* readEvents(body: AsyncIterable<Uint8Array>, maxLength: number): AsyncGenerator<ServerEvent> {
  const ready: ServerEvent[] = [];
  let tooLong = false;
  let unknownLines = 0;
  const parser = createParser({
    maxBufferSize: maxLength,
    onEvent: (event) => ready.push(event),
    onError: (error) => {
      tooLong ||= error.type === "max-buffer-size-exceeded";
      if (++unknownLines > MAX_UNKNOWN_LINES)
        throw new Error(`more than ${MAX_UNKNOWN_LINES} lines are not of an event stream`);
    },
  });
  const decoder = new TextDecoder();
  let afterCarriageReturn = false;
  for await (const chunk of body) {
    const text = decoder.decode(chunk, { stream: true });
    if (text === "") continue;
    // The parser holds back a line that ends in CR, in case LF follows. That would delay a finished event.
    const fresh = afterCarriageReturn && text.startsWith("\n") ? text.slice(1) : text;
    afterCarriageReturn = text.endsWith("\r");
    parser.feed(afterCarriageReturn ? `${fresh}\n` : fresh);
    for (const event of ready.splice(0)) {
      tooLong ||= event.data.length > maxLength;
      if (!tooLong) yield event;
    }
    if (tooLong) throw new Error(`an event is longer than ${maxLength} characters`);
  }
}
