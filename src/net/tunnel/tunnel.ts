import type { Writable } from "node:stream";
import type { WebSocket } from "ws";
import { Call, CallError, TunnelClosed } from "./call.ts";
import { CLOSE, type Frame, KEPT_LIMITS, MAX_FRAME_BYTES, readFrame, TUNNEL_LIMITS, writeFrame } from "./frames.ts";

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

/** The connector's end of a tunnel. */
export interface Server {
  serve(request: Request, call: Call): void;
  kept?: { keys(): Iterable<string>; release(key: string): void };
}

/** Many calls over one WebSocket. The hub opens them, and the connector, which is its `server`, answers. */
export class Tunnel {
  readonly closed: Promise<Closing>;
  /** It takes no more calls, but for those that collect a reply. */
  isLeaving = false;
  /** At the connector's end: the hub has told it to leave, since another has taken its name. */
  isReplaced = false;
  /** At the hub's end, the keys of the replies that the connector may be keeping. */
  readonly kept: Set<string> = new Set();
  readonly #socket: WebSocket;
  readonly #wire: Writable;
  readonly #server: Server | undefined;
  readonly #calls = new Map<number, Call>();
  readonly #keys = new WeakMap<Call, string>();
  readonly #heartbeat: NodeJS.Timeout;
  #onClosed: ((closing: Closing) => void) | undefined;
  #lastCall = 0;
  #silentBeats = 0;
  #corked = false;

  constructor(socket: WebSocket, wire: Writable, heartbeatMs: number, server?: Server) {
    this.#socket = socket;
    this.#wire = wire;
    this.#server = server;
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
    if ((this.isLeaving && !request.collect) || this.#socket.readyState !== this.#socket.OPEN)
      throw new CallError("the connection is closing", false);
    if (this.calls >= TUNNEL_LIMITS.calls)
      throw new CallError(`the connection has ${TUNNEL_LIMITS.calls} calls already`, false);
    const frame = writeFrame({ kind: "request", call: this.#lastCall + 1, ...request });
    if (frame.length > MAX_FRAME_BYTES) throw new CallError("the request's headers are too large", false);
    this.#write(frame);
    const call = this.#add(this.#lastCall + 1, "caller");
    if (request.keep) {
      this.#noteKept(request.keep);
      this.#keys.set(call, request.keep);
    }
    return call;
  }

  /** Returns whether the tunnel was still open. */
  release(key: string): boolean {
    this.kept.delete(key);
    if (this.#onClosed) this.#send({ kind: "release", call: 0, key });
    return this.#onClosed !== undefined;
  }

  /** Takes no more calls. Once `mustStay` no longer says so, it closes when those under way have ended, or after `withinMs`. */
  async leave({ code, reason }: Closing, withinMs: number, mustStay?: () => boolean): Promise<void> {
    this.isLeaving = true;
    for (const key of this.#server?.kept?.keys() ?? []) this.#send({ kind: "kept", call: 0, key });
    this.#send({ kind: "leaving", call: 0 });
    let deadline = Date.now() + withinMs;
    // The first wait lets calls that crossed the notice be turned back, so that they are known not to have run.
    const timer = setInterval(() => {
      if (mustStay?.()) deadline = Date.now() + withinMs;
      else if (this.calls === 0 || Date.now() > deadline) this.close(code, reason);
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
      this.isReplaced = this.#server !== undefined;
      return undefined;
    }
    if (frame.kind === "release") return void this.#server?.kept?.release(frame.key);
    if (frame.kind === "kept") return void this.#noteKept(frame.key);
    if (frame.kind === "reset" && !frame.maybeSent) this.#noteTurnedBack(frame.call);
    // Frames of a call that was given up may still be on their way.
    if (frame.kind !== "request") return this.#calls.get(frame.call)?.hear(frame);
    if (!this.#server || frame.call <= this.#lastCall) return "a request out of turn";
    if (this.calls >= TUNNEL_LIMITS.calls) return `more than ${TUNNEL_LIMITS.calls} calls at once`;
    const call = this.#add(frame.call, "callee");
    if (this.isLeaving && !frame.collect) call.reset("the connector is leaving", false);
    else this.#server.serve(frame, call);
    return undefined;
  }

  #noteKept(key: string): void {
    if (this.kept.size < KEPT_LIMITS.replies) this.kept.add(key);
  }

  /** The message may go again under the same key, to a connector that then has the only reply. */
  #noteTurnedBack(id: number): void {
    const call = this.#calls.get(id);
    const key = call && this.#keys.get(call);
    if (key) this.kept.delete(key);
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
