import { Readable } from "node:stream";
import { Dispatcher } from "undici";
import { type Call, CallError, TunnelClosed } from "./call.ts";
import { type Headers, NOT_KEPT } from "./frames.ts";
import type { Tunnel } from "./tunnel.ts";

/** A request whose reply the connector keeps until it is released, so that it outlasts the tunnel and the hub's process. */
export interface Keeping {
  key: string;
  /** The request has been sent before, so only its reply is asked for. */
  collects: boolean;
  /** Set once the head of a reply has come. */
  hasReply?: true;
  /** Why the tunnel gave no whole reply, once that has happened. */
  failure?: CallError;
}

/** Whether the tunnel closed while the connector may have had the request. */
export const isCutOff = ({ failure }: Keeping): boolean => failure instanceof TunnelClosed && failure.maybeSent;

/** Whether the connector that was asked for a reply does not have it. */
export const isNotKept = ({ failure }: Keeping): boolean => failure?.message === NOT_KEPT;

/** Sends requests through a tunnel. It dials nothing: a URL's origin is dropped, so the peer is never told a host. */
export class TunnelDispatcher extends Dispatcher {
  readonly #peer: string;
  readonly #tunnel: () => Tunnel;
  readonly #keeping: Keeping | undefined;

  /** `tunnel` throws a `CallError` if there is none. */
  constructor(peer: string, tunnel: () => Tunnel, keeping?: Keeping) {
    super();
    this.#peer = peer;
    this.#tunnel = tunnel;
    this.#keeping = keeping;
  }

  override dispatch(options: Dispatcher.DispatchOptions, handler: Dispatcher.DispatchHandler): boolean {
    const keeping = this.#keeping;
    const { method, path, headers, headersTimeout } = options;
    const body = keeping?.collects ? undefined : options.body;
    let call: Call | undefined;
    let silence: NodeJS.Timeout | undefined;
    let paused = false;
    let over = false;
    const source = body instanceof Readable ? body : undefined;
    const stop = (error: Error = new Error("the call was given up")): void => {
      if (over) return;
      over = true;
      clearTimeout(silence);
      source?.destroy();
      call?.reset("the call was given up");
      handler.onError?.(error);
    };
    const fail = (error: CallError): void => {
      if (keeping) keeping.failure = error;
      const Kind = error instanceof TunnelClosed ? TunnelClosed : CallError;
      stop(new Kind(`no reply from ${this.#peer}: ${error.message}`, error.maybeSent));
    };
    const resume = (): void => {
      if (paused && !over) silence?.refresh();
      paused = false;
      call?.resume();
    };

    handler.onConnect?.(stop);
    if (over) return true;
    try {
      // The connector counts the body itself.
      const { "content-length": _, ...others } = (headers ?? {}) as Headers;
      call = this.#tunnel().open(
        keeping?.collects
          ? { method: "GET", path: "", headers: {}, collect: keeping.key }
          : { method, path, headers: source ? others : ((headers ?? {}) as Headers), keep: keeping?.key },
      );
    } catch (error) {
      fail(error as CallError);
      return true;
    }
    if (headersTimeout)
      silence = setTimeout(
        () => paused || fail(new CallError(`it was silent for ${headersTimeout / 1000} s`, true)),
        headersTimeout,
      );
    call.listener = {
      reply(status, given) {
        if (keeping) keeping.hasReply = true;
        silence?.refresh();
        const raw = Object.entries(given).flatMap((pair) => pair.map((text) => Buffer.from(text, "latin1")));
        handler.onHeaders?.(status, raw, resume, "");
      },
      data(bytes) {
        silence?.refresh();
        paused = handler.onData?.(bytes) === false;
        return !paused;
      },
      end() {
        over = true;
        clearTimeout(silence);
        source?.destroy();
        call?.reset("the reply came before the request had ended");
        handler.onComplete?.([]);
      },
      drain: () => source?.resume(),
      fail,
    };
    source
      ?.on("data", (bytes: Buffer) => call.write(bytes) || source.pause())
      .on("end", () => call.end())
      .on("error", stop);
    if (!source) call.end(Buffer.from((body as Buffer | undefined) ?? ""));
    return true;
  }
}
