import { CallError, TunnelClosed } from "./tunnel/call.ts";

const NEVER_CONNECTED = new Set([
  "ECONNREFUSED",
  "ENOTFOUND",
  "EAI_AGAIN",
  "EHOSTUNREACH",
  "ENETUNREACH",
  "UND_ERR_CONNECT_TIMEOUT",
  "UND_ERR_INVALID_ARG",
  "ADDRESS_REFUSED",
  "PROXY_FAILED",
]);
const TLS_FAILURE = /^(ERR_TLS_|CERT_|DEPTH_ZERO_|SELF_SIGNED_|UNABLE_TO_)/;
/** OpenSSL's words for an answer in plain text. */
const NOT_TLS = /SSL routines:.*(wrong version number|packet length too long)/;

/** A request got no whole reply. The message names the origin only, since a path or query may hold a secret. */
export class NetworkError extends Error {
  override name = "NetworkError";
  /** False if the request cannot have reached the other side. */
  readonly maybeSent: boolean;
  /** A connector's connection was lost, which says nothing of the other side. */
  readonly lostTunnel: boolean;

  constructor(url: string, cause: unknown) {
    const { code = "", message, syscall } = cause as NodeJS.ErrnoException;
    const tunnelled = cause instanceof CallError;
    const why = NOT_TLS.test(message) ? "the server there does not speak TLS" : message || code;
    super(tunnelled ? message : `no reply from ${new URL(url).origin}: ${why}`);
    this.lostTunnel = cause instanceof TunnelClosed;
    // A connection that was open reports a lost route with the same codes as one that never opened.
    const wasOpen = syscall === "read" || syscall === "write";
    this.maybeSent = tunnelled
      ? cause.maybeSent
      : wasOpen || !(syscall === "connect" || NEVER_CONNECTED.has(code) || TLS_FAILURE.test(code));
  }
}
