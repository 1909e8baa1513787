import { setTimeout as sleep } from "node:timers/promises";
import { whenAborted } from "../../net/abort.ts";
import { type Backoff, backoffMs } from "../../net/backoff.ts";
import type { Call } from "../../net/tunnel/call.ts";
import { CLOSE, REPLICA_PATTERN } from "../../net/tunnel/frames.ts";
import type { Request } from "../../net/tunnel/tunnel.ts";
import { isTransient, LegateError } from "../error.ts";
import type { HubLink } from "../hub-link.ts";
import { dial } from "./dial.ts";
import type { KeptReplies } from "./kept-replies.ts";

const BACKOFF: Backoff = { firstMs: 100, maxMs: 10_000 };
/** A connection that lasted this long was no flap, so the backoff starts anew. */
const STEADY_MS = 10_000;
/** Well within the time for which the hub goes on asking for a reply that another connector has not kept. */
const BACKOFF_WITH_REPLIES: Backoff = { firstMs: 100, maxMs: 1_000 };
/**
 * @limit Connectors: A connector that is stopped stays up to {DRAIN_MS} until the hub has the first answer to each
 * message, or {UNASKED_MS} while the hub is away or does not ask for them. Other calls then get {LEAVE_MS}.
 */
const DRAIN_MS = 600_000;
const UNASKED_MS = 120_000;
const LEAVE_MS = 3_000;
const STOPPED = { code: CLOSE.away, reason: "the connector was stopped" };

export type ConnectorEvent =
  | { event: "connected" }
  | { event: "disconnected" | "waiting"; cause: string }
  /** It will not dial again. */
  | { event: "disconnected"; cause: string; final: true };

/** What the hub's calls are passed to: an agent, or a stdio MCP server. */
export interface Backend {
  /** Resolves, with the URL of its card or its endpoint, if it can take calls. */
  ready(signal: AbortSignal): Promise<string>;
  serve(request: Request, call: Call): void;
  kept?: KeptReplies;
  /** Told when it cannot be reached. */
  onDown?: ((cause: string) => void) | undefined;
  close(): Promise<void>;
}

export interface ConnectorOptions {
  link: HubLink;
  backend: Backend;
  /** Tasks stay with the replica that took them, so it names whatever holds the agent's tasks. */
  replica: string;
  signal: AbortSignal;
  /** Once it has been connected, a refusal is waited out too, since an operator may lift it. */
  persistent?: boolean;
  /** Default: `UNASKED_MS`. */
  unaskedMs?: number;
  report(event: ConnectorEvent): void;
}

/** Whether the hub knows this principal as an agent or as a resource. It waits for a hub that is away, until `signal` aborts. */
export async function kindAtHub({
  link,
  signal,
  report,
}: Pick<ConnectorOptions, "link" | "signal" | "report">): Promise<string | undefined> {
  let lastCause: string | undefined;
  for (let failures = 0; !signal.aborted; failures++) {
    try {
      return (await link.api<{ kind: string }>("GET", "me", undefined, signal)).kind;
    } catch (error) {
      if (signal.aborted) break;
      if (!isTransient(error)) throw error;
      const { message: cause } = error as LegateError;
      if (cause !== lastCause) report({ event: "waiting", cause });
      lastCause = cause;
    }
    await sleep(backoffMs(BACKOFF, failures), undefined, { signal }).catch(() => {});
  }
  return undefined;
}

/** Gives a check of whether a connector that is leaving must stay for the replies that it keeps. Its times run from the first check. */
function stayFor({ backend: { kept }, unaskedMs = UNASKED_MS }: ConnectorOptions): () => boolean {
  let began: number | undefined;
  let askedAt: number | undefined;
  return () => {
    const now = performance.now();
    began ??= now;
    if (askedAt === undefined || kept?.areDue) askedAt = now;
    return !!kept?.size && now - began < DRAIN_MS && now - askedAt <= unaskedMs;
  };
}

/** Resolves, with the cause, when the connection has ended. */
async function connection(options: ConnectorOptions, cardUrl: string, mustStay: () => boolean): Promise<string> {
  const { link, backend, replica, signal, report } = options;
  const tunnel = await dial({ link, replica, cardUrl, backend });
  const stop = (): void => void tunnel.leave(STOPPED, LEAVE_MS, mustStay);
  backend.onDown = (reason) => void (tunnel.isLeaving || tunnel.leave({ code: CLOSE.away, reason }, LEAVE_MS));
  const forget = whenAborted(signal, stop);
  if (signal.aborted) stop();
  else report({ event: "connected" });
  const { code, reason } = await tunnel.closed;
  forget();
  // Dialling again would only throw the other one out in turn.
  if (code === CLOSE.replaced || tunnel.isReplaced)
    throw new LegateError(
      "replaced",
      `another connector has taken over as ${replica}; each replica needs its own name`,
    );
  return reason;
}

/** A connector that has lost the hub as it leaves comes back for the sake of its replies, and takes no other call. */
async function handOverReplies(options: ConnectorOptions, cardUrl: string, mustStay: () => boolean): Promise<void> {
  const { link, backend, replica, report } = options;
  if (mustStay()) report({ event: "waiting", cause: "the hub has yet to collect the agent's answers" });
  for (let tries = 0; mustStay(); tries++) {
    await sleep(backoffMs(BACKOFF_WITH_REPLIES, tries));
    try {
      await (await dial({ link, replica, cardUrl, backend, isLeaving: true })).leave(STOPPED, LEAVE_MS, mustStay);
    } catch (error) {
      if (!isTransient(error) && (error as LegateError).code !== "not_a_hub") return;
    }
  }
}

/**
 * Keeps an agent or a resource connected to its hub until `signal` aborts.
 * @throws LegateError for a refusal that trying again cannot lift.
 */
export async function stayConnected(options: ConnectorOptions): Promise<void> {
  const { backend, replica, signal, persistent, report } = options;
  if (!REPLICA_PATTERN.test(replica))
    throw new LegateError("not_configured", "replica must be 1 to 64 letters, digits or . _ -");
  const mustStay = stayFor(options);
  let cardUrl: string | undefined;
  let hasConnected = false;
  let lastCause: string | undefined;
  try {
    for (let failures = 0; !signal.aborted; failures++) {
      const began = performance.now();
      try {
        // A replica whose agent is down must not take work from the others.
        cardUrl = await backend.ready(signal);
        const cause = await connection(options, cardUrl, mustStay);
        hasConnected = true;
        lastCause = undefined;
        if (performance.now() - began > STEADY_MS) failures = 0;
        if (!signal.aborted) report({ event: "disconnected", cause });
      } catch (error) {
        if (signal.aborted) return;
        const { code, message: cause } = error as LegateError;
        // While a hub restarts, a proxy in front may answer anything in its place.
        const mayPass = hasConnected && (code === "not_a_hub" || (persistent && code !== "replaced"));
        if (!isTransient(error) && !mayPass) throw error;
        if (cause !== lastCause) report({ event: "waiting", cause });
        lastCause = cause;
      }
      const backoff = backend.kept?.size ? BACKOFF_WITH_REPLIES : BACKOFF;
      await sleep(backoffMs(backoff, failures), undefined, { signal }).catch(() => {});
    }
  } finally {
    if (cardUrl !== undefined) await handOverReplies(options, cardUrl, mustStay);
    await backend.close();
  }
}
