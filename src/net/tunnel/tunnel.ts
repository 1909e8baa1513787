import type { Writable } from "node:stream";
import type { WebSocket } from "ws";
import { Call, CallError, TunnelClosed } from "./call.ts";
import { CLOSE, type Frame, MAX_FRAME_BYTES, readFrame, TUNNEL_LIMITS, writeFrame } from "./frames.ts";

/** The options of `ws` for both ends. */
export const SOCKET_OPTIONS = { maxPayload: MAX_FRAME_BYTES, perMessageDeflate: false } as const;

const SILENT_BEATS = 2;
const GOODBYE_MS = 1_000;
/** More than the windows allow, so the peer is giving credit for what it has not read. */
const MAX_UNSENT_BYTES = TUNNEL_LIMITS.calls * (TUNNEL_LIMITS.windowBytes + MAX_FRAME_BYTES);

export type Request = Omit<Extract<Frame, { kind: "request" }>, "kind" | "call">;

interface Closing {
  code: number;
  reason: string;
}

/** Many calls over one WebSocket. The hub opens them, and the connector, which has `serve`, answers. */
export class Tunnel {
  readonly closed: Promise<Closing>;
  /** It takes no more calls. */
  isLeaving = false;
  readonly #socket: WebSocket;
  readonly #wire: Writable;
  readonly #serve: ((request: Request, call: Call) => void) | undefined;
  readonly #onRelease: ((key: string) => void) | undefined;
  readonly #calls = new Map<number, Call>();
  readonly #heartbeat: NodeJS.Timeout;
  #onClosed: ((closing: Closing) => void) | undefined;
  #lastCall = 0;
  #silentBeats = 0;
  #corked = false;

  constructor(
    socket: WebSocket,
    wire: Writable,
    heartbeatMs: number,
    serve?: (request: Request, call: Call) => void,
    onRelease?: (key: string) => void,
  ) {
    this.#socket = socket;
    this.#wire = wire;
    this.#serve = serve;
    this.#onRelease = onRelease;
    this.closed = new Promise((resolve) => {
      this.#onClosed = resolve;
    });
    this.#heartbeat = setInterval(() => {
      if (this.#silentBeats++ < SILENT_BEATS) socket.ping();
      else this.close(CLOSE.away, "heartbeats went unanswered");
    }, heartbeatMs);
    socket.on("pong", () => {
      this.#silentBeats = 0;
    });
    socket.on("ping", () => this.#checkBacklog());
    socket.on("message", (data: Buffer, isBinary) => {
      this.#silentBeats = 0;
      const frame = isBinary ? readFrame(data) : undefined;
      try {
        const violation = frame ? this.#hear(frame) : "a malformed frame";
        if (violation) this.close(CLOSE.violation, `the protocol was broken: ${violation}`);
      } catch (error) {
        // Thrown from here, it would end the process.
        this.close(CLOSE.violation, `a frame could not be handled: ${(error as Error).message}`);
      }
    });
    socket.on("error", ({ message }) => this.close(CLOSE.violation, `the protocol was broken: ${message}`));
    socket.on("close", (code, reason) => this.#end({ code, reason: reason.toString() || "the connection was lost" }));
  }

  get calls(): number {
    return this.#calls.size;
  }

  /** Throws a `CallError` if the call cannot be made. */
  open(request: Request): Call {
    if (this.isLeaving || this.#socket.readyState !== this.#socket.OPEN)
      throw new CallError("the connection is closing", false);
    if (this.calls >= TUNNEL_LIMITS.calls)
      throw new CallError(`the connection has ${TUNNEL_LIMITS.calls} calls already`, false);
    const frame = writeFrame({ kind: "request", call: this.#lastCall + 1, ...request });
    if (frame.length > MAX_FRAME_BYTES) throw new CallError("the request's headers are too large", false);
    this.#write(frame);
    return this.#add(this.#lastCall + 1, "caller");
  }

  /** Returns whether the tunnel was still open. */
  release(key: string): boolean {
    if (this.#onClosed) this.#send({ kind: "release", call: 0, key });
    return this.#onClosed !== undefined;
  }

  /** Takes no more calls, and closes once those under way have ended, or `withinMs` after `mustStay` last said so. */
  async leave(reason: string, withinMs: number, mustStay?: () => boolean): Promise<void> {
    this.isLeaving = true;
    if (this.#serve) this.#send({ kind: "leaving", call: 0 });
    let deadline = Date.now() + withinMs;
    // The first wait lets calls that crossed the notice be turned back, so that they are known not to have run.
    const timer = setInterval(() => {
      if (mustStay?.()) deadline = Date.now() + withinMs;
      if (this.calls === 0 || Date.now() > deadline) this.close(CLOSE.away, reason);
    }, 50);
    await this.closed;
    clearInterval(timer);
  }

  close(code: number, reason: string): void {
    if (!this.#onClosed) return;
    // A close frame has room for 123 bytes.
    this.#socket.close(code, reason.replace(/[^ -~]/g, "?").slice(0, 123));
    setTimeout(() => this.#socket.terminate(), GOODBYE_MS).unref();
    this.#end({ code, reason });
  }

  #end(closing: Closing): void {
    clearInterval(this.#heartbeat);
    this.isLeaving = true;
    this.#onClosed?.(closing);
    this.#onClosed = undefined;
    // A connector forwards a request only once it has the whole of it.
    for (const call of this.#calls.values())
      call.fail(new TunnelClosed(`its connection closed: ${closing.reason}`, call.hasSentAll));
  }

  #hear(frame: Frame): string | undefined {
    if (!this.#onClosed) return undefined;
    if (frame.kind === "leaving") {
      this.isLeaving = true;
      return undefined;
    }
    if (frame.kind === "release") return void this.#onRelease?.(frame.key);
    // Frames of a call that was given up may still be on their way.
    if (frame.kind !== "request") return this.#calls.get(frame.call)?.hear(frame);
    if (!this.#serve || frame.call <= this.#lastCall) return "a request out of turn";
    if (this.calls >= TUNNEL_LIMITS.calls) return `more than ${TUNNEL_LIMITS.calls} calls at once`;
    const call = this.#add(frame.call, "callee");
    if (this.isLeaving) call.reset("the connector is leaving", false);
    else this.#serve(frame, call);
    return undefined;
  }

  #add(id: number, side: "caller" | "callee"): Call {
    const call = new Call(id, side, this.#send, () => this.#calls.delete(id));
    this.#lastCall = id;
    this.#calls.set(id, call);
    return call;
  }

  readonly #send = (frame: Frame): void => this.#write(writeFrame(frame));

  /** The frames of one turn of the event loop share a system call. */
  #write(frame: Buffer): void {
    if (!this.#corked) {
      this.#corked = true;
      this.#wire.cork();
      setImmediate(() => {
        this.#corked = false;
        this.#wire.uncork();
        this.#checkBacklog();
      });
    }
    this.#socket.send(frame);
  }

  #checkBacklog(): void {
    if (this.#socket.bufferedAmount > MAX_UNSENT_BYTES) this.close(CLOSE.violation, "what is sent is not being read");
  }
}
