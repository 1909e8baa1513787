import { type Dispatcher, util } from "undici";
import { joined, readChunks } from "./body.ts";
import { NetworkError } from "./network-error.ts";

/** The connection is not read from while this much waits for the reader. */
const MAX_UNREAD_BYTES = 64 * 1024;
/** A body that nobody wants is read this far, so that its connection can be used again. */
const MAX_DISCARDED_BYTES = 128 * 1024;
const GIVEN_UP = new Error("the reply was given up");

interface Waiter<T> {
  resolve(value: T): void;
  reject(error: unknown): void;
}

/**
 * The reply to an outbound request. Its body must be read to the end, discarded or closed. A failure is the signal's
 * reason if that has aborted, and otherwise a `NetworkError`.
 *
 * It takes undici's callbacks itself, since a stream for each reply would be a tenth of what an open relay costs. They
 * are the older ones, which Node 20's own dispatcher also calls.
 */
export class Reply implements Dispatcher.DispatchHandler {
  statusCode = 0;
  headers: Record<string, string | string[] | undefined> = {};
  /** Of the body, so far. */
  received = 0;
  readonly #url: string;
  readonly #signal: AbortSignal | undefined;
  #head: Waiter<Reply> | undefined;
  #reader: Waiter<IteratorResult<Buffer, undefined>> | undefined;
  #unread: Buffer[] = [];
  #unreadBytes = 0;
  #over = false;
  #failure: unknown;
  #abort: ((reason: Error) => void) | undefined;
  #resume: (() => void) | undefined;

  constructor(url: string, signal: AbortSignal | undefined, head: Waiter<Reply>) {
    this.#url = url;
    this.#signal = signal;
    this.#head = head;
    signal?.addEventListener("abort", this);
  }

  /** The whole body. One that passes `maxBytes` is `TooLarge` at once. */
  bytes(maxBytes: number): Promise<Buffer> {
    return readChunks(this, maxBytes);
  }

  discard(): Promise<unknown> {
    return this.bytes(MAX_DISCARDED_BYTES).catch(() => {});
  }

  [Symbol.asyncIterator](): this {
    return this;
  }

  /** All that has arrived. What came before a broken connection is given before the failure is. */
  next(): Promise<IteratorResult<Buffer, undefined>> {
    return new Promise((resolve, reject) => {
      this.#reader = { resolve, reject };
      const paused = this.#unreadBytes >= MAX_UNREAD_BYTES;
      this.#serve();
      if (paused && !this.#over) this.#resume?.();
    });
  }

  /** Hangs up, unless the body is complete. */
  async return(): Promise<IteratorResult<Buffer, undefined>> {
    this.#giveUp(GIVEN_UP);
    return { done: true, value: undefined };
  }

  /** Hangs up, and fails the reader with this cause. */
  breakOff(cause: Error): void {
    this.#giveUp(new NetworkError(this.#url, cause));
  }

  /** The signal has aborted. */
  handleEvent(): void {
    this.#giveUp(this.#signal?.reason);
  }

  onConnect(abort: (reason: Error) => void): void {
    if (this.#over) abort(GIVEN_UP);
    else this.#abort = abort;
  }

  onHeaders(statusCode: number, raw: Buffer[], resume: () => void): boolean {
    if (statusCode < 200) return true;
    this.statusCode = statusCode;
    this.headers = util.parseHeaders(raw);
    this.#resume = resume;
    this.#head?.resolve(this);
    this.#head = undefined;
    return true;
  }

  onData(chunk: Buffer): boolean {
    if (this.#over) return true;
    this.received += chunk.length;
    this.#unread.push(chunk);
    this.#unreadBytes += chunk.length;
    this.#serve();
    return this.#unreadBytes < MAX_UNREAD_BYTES;
  }

  onComplete(): void {
    this.#end(undefined);
  }

  onError(error: Error): void {
    if (!this.#over) this.#end(new NetworkError(this.#url, error));
  }

  #giveUp(reason: unknown): void {
    if (this.#over) return;
    this.#unread = [];
    this.#end(reason);
    this.#abort?.(GIVEN_UP);
  }

  #end(failure: unknown): void {
    if (this.#over) return;
    this.#over = true;
    this.#failure = failure;
    this.#signal?.removeEventListener("abort", this);
    this.#head?.reject(failure);
    this.#serve();
  }

  #serve(): void {
    const reader = this.#reader;
    if (!reader || (this.#unread.length === 0 && !this.#over)) return;
    this.#reader = undefined;
    if (this.#unread.length > 0) {
      reader.resolve({ done: false, value: joined(this.#unread) });
      this.#unread = [];
      this.#unreadBytes = 0;
    } else if (this.#failure === undefined) reader.resolve({ done: true, value: undefined });
    else reader.reject(this.#failure);
  }
}
