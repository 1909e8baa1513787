import { randomUUID } from "node:crypto";
import { type Call, CallError, type Callee, type Listener } from "../../net/tunnel/call.ts";
import { type Headers, KEPT_LIMITS, NOT_KEPT } from "../../net/tunnel/frames.ts";
import type { Request } from "../../net/tunnel/tunnel.ts";

/**
 * The reply to a message may be all that tells of its task. So the call to the agent goes on when the hub's connection
 * is lost, and the reply is kept until the hub, which may be another process by then, has stored it.
 */

/** @limit Connectors: A kept reply that the hub does not collect is dropped after {KEPT_MS}. */
export const KEPT_MS = 3_600_000;

interface Keeper {
  /** Whether so many more bytes may be kept. */
  reserve(bytes: number): boolean;
  /** The reply is no longer kept, and had reserved these. */
  onReleased(bytes: number): void;
}

/** What the agent's reply is written to. It passes the reply on to whichever call of the hub's asked for it last. */
class KeptReply implements Callee {
  listener: Listener | undefined;
  readonly #keeper: Keeper;
  #call: Call | undefined;
  #head: [status: number, headers: Headers] | undefined;
  /** Until it is released. */
  #chunks: Buffer[] | undefined = [];
  #bytes = 0;
  #hasRequest = false;
  #hasEnded = false;
  #expiry: NodeJS.Timeout | undefined;

  constructor(call: Call, keeper: Keeper) {
    this.#keeper = keeper;
    this.#attach(call, {
      data: (bytes) => this.listener?.data(bytes) ?? false,
      end: () => {
        this.#hasRequest = true;
        this.listener?.end();
      },
    });
  }

  /** The hub is waiting for it on a live call. */
  get isDue(): boolean {
    return this.#call !== undefined && this.#hasRequest && !this.#hasEnded;
  }

  reply(status: number, headers: Headers): void {
    this.#head = [status, headers];
    this.#call?.reply(status, headers);
  }

  write(bytes: Buffer): boolean {
    this.#keep(bytes);
    return this.#call?.write(bytes) ?? true;
  }

  end(bytes: Buffer = Buffer.alloc(0)): void {
    this.#hasEnded = true;
    this.#keep(bytes);
    this.#call?.end(bytes);
    this.#expireLater();
  }

  reset(reason: string, maybeSent?: boolean): void {
    this.#hasEnded = true;
    this.#call?.reset(reason, maybeSent);
    this.release();
  }

  /** Gives the reply from its start, and then as it goes on. */
  replayTo(call: Call): void {
    this.#call?.reset("another call has collected the reply");
    this.#attach(call, { data: () => true, end: () => {} });
    if (this.#head) call.reply(...this.#head);
    for (const bytes of this.#chunks ?? []) call.write(bytes);
    if (this.#hasEnded) call.end();
    else clearTimeout(this.#expiry);
    this.listener?.drain?.();
  }

  /** From here on it is a call like any other, which ends when nobody listens. */
  release(): void {
    if (!this.#chunks) return;
    this.#chunks = undefined;
    clearTimeout(this.#expiry);
    this.#keeper.onReleased(this.#bytes);
    if (!this.#call && !this.#hasEnded) this.listener?.fail(new CallError("the reply is no longer wanted", true));
  }

  #attach(call: Call, request: Pick<Listener, "data" | "end">): void {
    this.#call = call;
    call.listener = { ...request, drain: () => this.listener?.drain?.(), fail: (error) => this.#detach(error) };
  }

  #detach(error: CallError): void {
    this.#call = undefined;
    if (!this.#chunks) this.listener?.fail(error);
    else if (!this.#hasRequest) this.release();
    else {
      this.#expireLater();
      this.listener?.drain?.();
    }
  }

  #keep(bytes: Buffer): void {
    if (!this.#chunks) return;
    if (this.#keeper.reserve(bytes.length)) {
      this.#bytes += bytes.length;
      this.#chunks.push(bytes);
    } else this.release();
  }

  #expireLater(): void {
    clearTimeout(this.#expiry);
    if (this.#chunks) this.#expiry = setTimeout(() => this.release(), KEPT_MS).unref();
  }
}

/** The replies that one connector keeps, by the keys that the hub gave them. */
export class KeptReplies {
  /** Tells the hub this connector from another that has the same replica's name. */
  readonly id: string = randomUUID();
  readonly #replies = new Map<string, KeptReply>();
  #bytes = 0;

  get size(): number {
    return this.#replies.size;
  }

  keys(): Iterable<string> {
    return this.#replies.keys();
  }

  /** Whether the hub is waiting for one of them. */
  get areDue(): boolean {
    return [...this.#replies.values()].some(({ isDue }) => isDue);
  }

  /** Gives what the reply to a request is to be written to, or nothing if the request is not to be forwarded. */
  take({ keep, collect }: Request, call: Call): Callee | undefined {
    if (collect !== undefined) {
      const reply = this.#replies.get(collect);
      if (reply) reply.replayTo(call);
      else call.reset(NOT_KEPT);
      return undefined;
    }
    if (keep === undefined) return call;
    this.release(keep);
    if (this.#replies.size >= KEPT_LIMITS.replies) return call;
    const reply = new KeptReply(call, {
      reserve: (bytes) => {
        const fits = this.#bytes + bytes <= KEPT_LIMITS.bytes;
        if (fits) this.#bytes += bytes;
        return fits;
      },
      onReleased: (bytes) => {
        this.#bytes -= bytes;
        this.#replies.delete(keep);
      },
    });
    this.#replies.set(keep, reply);
    return reply;
  }

  release(key: string): void {
    this.#replies.get(key)?.release();
  }
}
