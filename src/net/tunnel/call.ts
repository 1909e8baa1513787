import { type Frame, type Headers, TUNNEL_LIMITS } from "./frames.ts";

const { payloadBytes, windowBytes } = TUNNEL_LIMITS;
const NOTHING: Buffer = Buffer.alloc(0);

/** A call got no whole reply. */
export class CallError extends Error {
  override name = "CallError";
  /** False if the request cannot have reached the agent. */
  readonly maybeSent: boolean;

  constructor(message: string, maybeSent: boolean) {
    super(message);
    this.maybeSent = maybeSent;
  }
}

/** The tunnel closed under a call. */
export class TunnelClosed extends CallError {}

export interface Listener {
  reply?(status: number, headers: Headers): void;
  /** After false, the peer gets no more credit until `resume`. */
  data(bytes: Buffer): boolean;
  end(): void;
  /** What was written has gone, after `write` said to wait. */
  drain?(): void;
  /** The peer gave the call up, or the tunnel closed. */
  fail(error: CallError): void;
}

/** The side of a call that answers it. */
export type Callee = Pick<Call, "listener" | "reply" | "write" | "end" | "reset">;

/** One request and its reply. Each body has a window of its own, so a reader that stalls holds up no other call. */
export class Call {
  readonly id: number;
  listener: Listener | undefined;
  /** The whole of this side's body has been handed to the socket. */
  hasSentAll = false;
  readonly #send: (frame: Frame) => void;
  readonly #forget: () => void;
  /** A reply's head must come before its body. */
  #awaitsReply: boolean;
  #unsent: Buffer[] = [];
  #ending = false;
  #hasHeardAll = false;
  #over = false;
  #credit: number = windowBytes;
  /** Received, and not yet given back as credit. */
  #owed = 0;

  constructor(id: number, side: "caller" | "callee", send: (frame: Frame) => void, forget: () => void) {
    this.id = id;
    this.#awaitsReply = side === "caller";
    this.#send = send;
    this.#forget = forget;
  }

  reply(status: number, headers: Headers): void {
    if (!this.#over) this.#send({ kind: "reply", call: this.id, status, headers });
  }

  /** False asks the writer to wait for `drain`. */
  write(bytes: Buffer): boolean {
    if (bytes.length > 0) this.#unsent.push(bytes);
    this.#pump();
    return this.#unsent.length === 0;
  }

  end(bytes: Buffer = NOTHING): void {
    this.#ending = true;
    this.write(bytes);
  }

  resume(): void {
    if (this.#owed < windowBytes / 2 || this.#hasHeardAll || this.#over) return;
    this.#send({ kind: "credit", call: this.id, amount: this.#owed });
    this.#owed = 0;
  }

  /** Gives the call up. The listener hears no more. */
  reset(reason: string, maybeSent: boolean = true): void {
    if (this.#finish()) this.#send({ kind: "reset", call: this.id, reason: reason.slice(0, 500), maybeSent });
  }

  fail(error: CallError): void {
    if (this.#finish()) this.listener?.fail(error);
  }

  /** Returns how the frame breaks the protocol, if it does. */
  hear(frame: Frame): string | undefined {
    if (frame.kind === "reset") this.fail(new CallError(frame.reason.slice(0, 500), frame.maybeSent));
    else if (frame.kind === "credit") {
      this.#credit += frame.amount;
      if (this.#credit > windowBytes) return "credit beyond the window";
      const waiting = this.#unsent.length > 0;
      this.#pump();
      if (waiting && this.#unsent.length === 0) this.listener?.drain?.();
    } else if (frame.kind === "reply" && this.#awaitsReply) {
      this.#awaitsReply = false;
      this.listener?.reply?.(frame.status, frame.headers);
    } else if ("bytes" in frame && !this.#awaitsReply && !this.#hasHeardAll) {
      this.#owed += frame.bytes.length;
      if (this.#owed > windowBytes) return "data beyond the window";
      this.#hasHeardAll = frame.kind === "end";
      if (frame.bytes.length > 0 && this.listener?.data(frame.bytes)) this.resume();
      if (!this.#hasHeardAll || this.#over) return undefined;
      if (this.hasSentAll) this.#finish();
      this.listener?.end();
    } else return `a ${frame.kind} frame out of turn`;
    return undefined;
  }

  #pump(): void {
    while (!this.#over && !this.hasSentAll && (this.#unsent.length > 0 ? this.#credit > 0 : this.#ending)) {
      const next = this.#unsent.shift() ?? NOTHING;
      const bytes = next.subarray(0, Math.min(this.#credit, payloadBytes));
      if (bytes.length < next.length) this.#unsent.unshift(next.subarray(bytes.length));
      this.#credit -= bytes.length;
      this.hasSentAll = this.#ending && this.#unsent.length === 0;
      this.#send({ kind: this.hasSentAll ? "end" : "data", call: this.id, bytes });
    }
    if (this.hasSentAll && this.#hasHeardAll) this.#finish();
  }

  #finish(): boolean {
    if (this.#over) return false;
    this.#over = true;
    this.#unsent = [];
    this.#forget();
    return true;
  }
}
