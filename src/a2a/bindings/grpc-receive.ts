import type { ServerHttp2Stream } from "node:http2";
import { type Metadata, ServerInterceptingCall, type ServerInterceptor, status } from "@grpc/grpc-js";
import { LARGE_BODY, type Transfer } from "../../net/body.ts";
import type { RemoteEnd } from "../../net/presented.ts";
import { A2AError } from "../errors.ts";
import type { Call } from "../operations.ts";
import { grpcStatus, headersIn } from "./grpc-codec.ts";

/** A gRPC handler runs only when its whole request is in, so what comes before that is bounded here. */

/** A flag that says whether the message is compressed, and its length. */
const PREFIX_BYTES = 5;
/** The most that deflate can shrink anything by. */
const MAX_RATIO = 1_032;

export interface Room {
  free(): void;
}

/** Resolves when a large request of up to this size may be read. */
export type Admit<Held> = (
  call: Pick<Call, "headers" | "peer" | "signal">,
  bytes: number,
  upload: Transfer,
) => Promise<Held>;

interface Options<Held> {
  timeoutMs: number;
  maxRequestBytes: number;
  admit?: Admit<Held>;
  peerNamed(name: string): RemoteEnd;
  /** Gets what `admit` gave, for the call's handler to free. */
  rooms: WeakMap<Metadata, Held>;
}

/** It must be the first interceptor: only the innermost call has the stream, and nothing else tells a message's size. */
export function receiving<Held extends Room>(options: Options<Held>): ServerInterceptor {
  const { timeoutMs, maxRequestBytes, admit, peerNamed, rooms } = options;
  return (_, call) => {
    const { stream } = call as unknown as { stream: ServerHttp2Stream };
    const upload: Transfer = { bytes: 0, isOver: false, refuse: (reason) => end(statusOf(reason)) };
    const late = { code: status.DEADLINE_EXCEEDED, details: `the request was not sent within ${timeoutMs / 1000} s` };
    const timer = setTimeout(() => end(late), timeoutMs).unref();
    let left: AbortController | undefined;
    let held: Held | undefined;
    let hasMessage = false;

    function onCancel(): void {
      if (upload.isOver) return;
      upload.isOver = true;
      clearTimeout(timer);
      left?.abort();
      held?.free();
      // Whatever else the caller sends is dropped unread.
      stream.removeAllListeners("data").removeAllListeners("readable").resume();
    }

    function end(refusal: Parameters<typeof call.sendStatus>[0]): void {
      if (upload.isOver) return;
      onCancel();
      call.sendStatus(refusal);
    }

    function onReceiveMetadata(metadata: Metadata, next: (metadata: Metadata) => void): void {
      let expected = PREFIX_BYTES;
      let prefix: Buffer | null = null;
      function count(chunk: Buffer): void {
        upload.bytes += chunk.length;
        if (upload.bytes > expected) end({ code: status.UNIMPLEMENTED, details: "a request is one message" });
      }
      function readOn(): void {
        stream.off("readable", onReadable).off("end", readOn);
        next(metadata);
      }
      // The stream does not flow while this listens. What it reads also reaches gRPC's own listener.
      function onReadable(): void {
        if (prefix) return;
        prefix = stream.read(PREFIX_BYTES);
        if (!prefix) return;
        const length = prefix.length === PREFIX_BYTES ? prefix.readUInt32BE(1) : 0;
        expected += length;
        // gRPC has refused it.
        if (length > maxRequestBytes) return void end({ code: status.RESOURCE_EXHAUSTED, details: "too large" });
        const bytes = Math.min(prefix[0] === 0 ? length : length * MAX_RATIO, maxRequestBytes);
        if (!admit || bytes <= LARGE_BODY) return void readOn();
        left = new AbortController();
        const asking = { headers: headersIn(metadata), peer: peerNamed(call.getPeer()), signal: left.signal };
        admit(asking, bytes, upload).then((room) => {
          if (upload.isOver) return room.free();
          held = room;
          rooms.set(metadata, room);
          readOn();
        }, upload.refuse);
      }
      stream.on("data", count).on("readable", onReadable).on("end", readOn);
    }

    function onReceiveMessage(message: Buffer, next: (message: Buffer) => void): void {
      hasMessage = true;
      next(message);
    }

    function onReceiveHalfClose(next: () => void): void {
      if (upload.isOver) return;
      if (!hasMessage) return void end({ code: status.UNIMPLEMENTED, details: "the request has no whole message" });
      upload.isOver = true;
      clearTimeout(timer);
      next();
    }

    const listener = { onReceiveMetadata, onReceiveMessage, onReceiveHalfClose, onCancel };
    return new ServerInterceptingCall(call, { start: (next) => next(listener) });
  };
}

const statusOf = (error: Error): ReturnType<typeof grpcStatus> =>
  grpcStatus(error instanceof A2AError ? error : new A2AError("INTERNAL", "the request could not be served"));
