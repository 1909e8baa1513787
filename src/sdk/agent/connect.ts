import { randomUUID } from "node:crypto";
import type { Server } from "node:http";
import type { Socket } from "node:net";
import { duplexPair } from "node:stream";
import type { buildConnector } from "undici";
import { Forwarder } from "../connector/forward.ts";
import { type ConnectorEvent, type ConnectorOptions, stayConnected } from "../connector/index.ts";

export interface ConnectOptions {
  /** Default: a new name at each start, since the agent's tasks end with its process. */
  replica?: string;
  /** Told when the connection comes and goes. Default: trouble is written to standard error. */
  report?(event: ConnectorEvent): void;
}

/** Connections that never leave the process, so that the server needs no port. */
function inMemory(server: Server): buildConnector.connector {
  return (_, connected) => {
    const [near, far] = duplexPair();
    near.once("close", () => far.destroy());
    // An end, so that what was written before is still read.
    far.once("close", () => near.push(null));
    server.emit("connection", far);
    queueMicrotask(() => connected(null, near as Socket));
  };
}

/**
 * Serves the hub's calls over a connection that the agent opens. Resolves after the first try, with what ends it. A hub
 * that is away is waited for in the background, and one that refuses the agent rejects this.
 */
export async function dialOut(
  server: Server,
  url: string,
  { link }: Pick<ConnectorOptions, "link">,
  { replica = randomUUID(), report: given }: ConnectOptions,
): Promise<() => Promise<void>> {
  const stop = new AbortController();
  const tell = given ?? ((event) => "cause" in event && console.error(`${link.id} is not connected: ${event.cause}`));
  let tried = false;
  let running: Promise<void>;
  await new Promise<void>((resolve, reject) => {
    function report(event: ConnectorEvent): void {
      tried = true;
      resolve();
      tell(event);
    }
    const backend = new Forwarder({ url, connect: inMemory(server) });
    running = stayConnected({ link, backend, replica, signal: stop.signal, persistent: true, report }).catch(
      (error: Error) => (tried ? report({ event: "disconnected", cause: error.message, final: true }) : reject(error)),
    );
  });
  return () => {
    stop.abort();
    return running;
  };
}
