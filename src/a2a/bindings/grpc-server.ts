import { once } from "node:events";
import type { Socket } from "node:net";
import { createServer, type TLSSocket, type TlsOptions } from "node:tls";
import {
  Metadata,
  Server,
  ServerCredentials,
  type ServerUnaryCall,
  type ServerWritableStream,
  type StatusObject,
  type sendUnaryData,
} from "@grpc/grpc-js";
import { LARGE_BODY } from "../../net/body.ts";
import { MAX_JSON_DEPTH } from "../../net/json.ts";
import type { RemoteEnd } from "../../net/presented.ts";
import { KEEP_ALIVE_MS } from "../../net/sse.ts";
import { type CurrentTls, serveCurrent } from "../../net/tls-files.ts";
import { A2AError } from "../errors.ts";
import {
  type Call,
  dropMessage,
  isStreaming,
  type Numbered,
  type Operation,
  perform,
  refusalOf,
  type Service,
} from "../operations.ts";
import { A2A_LIMITS } from "../schemas.ts";
import { asBytes, GRPC_METHODS, grpcStatus, headersIn } from "./grpc-codec.ts";
import { type Admit, type Room, receiving } from "./grpc-receive.ts";
import { extensionsIn, versionNamed } from "./parameters.ts";

/** Serving the gRPC binding (§10), in A2A 1.0. */

/** @limit Gateway: One gRPC connection carries {MAX_CALLS_PER_CONNECTION} calls at once. */
const MAX_CALLS_PER_CONNECTION = 1_000;
/**
 * A caller has this long to send its request, to answer a ping, and to take an event.
 * @limit Gateway: A gRPC connection that does not answer a ping within {STALL_MS} is closed.
 */
const STALL_MS = 60_000;
/** How long `close` lets the last statuses go out. */
const CLOSE_MS = 250;

type Stream = ServerWritableStream<Buffer, Buffer>;
type Incoming = ServerUnaryCall<Buffer, Buffer> | Stream;

/** The next event is not asked for while the caller's window is full, so a slow reader costs no memory. */
async function writeEvents(
  stream: Stream,
  operation: Operation,
  events: AsyncIterable<Numbered>,
  left: AbortController,
): Promise<void> {
  for await (const { event } of events) {
    if (left.signal.aborted) return;
    if (stream.write(GRPC_METHODS[operation].response.write(event))) continue;
    const timer = setTimeout(() => left.abort(new A2AError("UNAVAILABLE", "the stream was not being read")), STALL_MS);
    await once(stream, "drain", { signal: left.signal }).finally(() => clearTimeout(timer));
  }
}

/** Carries out one call, and gives its result or the error to end it with. */
async function serve(
  serviceFor: (tenant: string) => Service,
  operation: Operation,
  incoming: Incoming,
  peer: RemoteEnd,
  left: AbortController,
): Promise<Buffer | A2AError | undefined> {
  const { request, response } = GRPC_METHODS[operation];
  let service: Service | undefined;
  let opened = false;
  function read(): { tenant?: string } {
    const found = request.read(incoming.request, MAX_JSON_DEPTH);
    if ("fault" in found) throw new A2AError("PARSE_ERROR", `the request ${found.fault}`);
    return found.value as { tenant?: string };
  }
  try {
    // The tenant is in the message, so here it is read before the service is known.
    // A large one is read again in its turn, so that it waits outside the heap.
    const isLarge = incoming.request.length > LARGE_BODY;
    const first = read();
    if (isLarge) dropMessage(first);
    service = serviceFor(first.tenant ?? "");
    const headers = headersIn(incoming.metadata);
    const call: Call = {
      headers,
      peer,
      version: "1.0",
      extensions: extensionsIn(headers),
      activated: [],
      signal: left.signal,
      breakOff: (error) => left.abort(error),
      peek: async () => operation,
    };
    const operations = await service.open(call);
    // The method's path is one that only 1.0 has, so the version may go unsaid.
    const asked = headers["a2a-version"];
    if (asked && versionNamed(asked) !== "1.0")
      throw new A2AError(
        "VERSION_NOT_SUPPORTED",
        `A2A-Version ${asked.slice(0, 20)} is not supported over gRPC; use 1.0`,
      );
    if (isLarge) await service.admit?.(incoming.request.length, call);
    opened = true;
    const params = isLarge ? read() : first;
    const performing = perform(operations, operation, params);
    dropMessage(params);
    const result = await performing;
    const metadata = new Metadata();
    if (call.activated.length > 0) metadata.set("a2a-extensions", call.activated.join(","));
    if (!left.signal.aborted) incoming.sendMetadata(metadata);
    if (!isStreaming(operation)) return response.write(result);
    await writeEvents(incoming as Stream, operation, result as AsyncIterable<Numbered>, left);
    return undefined;
  } catch (error) {
    if (service && (error instanceof A2AError || !left.signal.aborted))
      return refusalOf(service, opened ? operation : undefined, error);
    return error instanceof A2AError ? error : new A2AError("INTERNAL", "the request could not be served");
  } finally {
    service?.served?.();
  }
}

/** Runs each call, for whoever measures them. */
export type AroundCall = (
  operation: Operation,
  headers: Call["headers"],
  call: () => ReturnType<typeof serve>,
) => ReturnType<typeof serve>;

interface Address {
  host: string;
  port: number;
}

/**
 * gRPC's own TLS exposes a client's certificate only if an authority vouches for it, and a pinned one has none. So the
 * handshake is done here, and `peers` has each connection under the name that gRPC gives its calls.
 */
async function listenWithTls(
  server: Server,
  { host, port }: Address,
  tls: TlsOptions,
  certificate: CurrentTls | undefined,
  peers: Map<string, TLSSocket>,
): Promise<() => void> {
  const injector = server.createConnectionInjector(ServerCredentials.createInsecure());
  const listener = createServer({ ...tls, ALPNProtocols: ["h2"], noDelay: true }, (socket) => {
    const name = `${socket.remoteAddress}:${socket.remotePort}`;
    socket.on("error", () => socket.destroy());
    // One source can reach two of this host's addresses, and must not get the other connection's certificate.
    if (peers.has(name)) return void socket.destroy();
    peers.set(name, socket);
    socket.once("close", () => peers.delete(name));
    injector.injectConnection(socket);
  });
  if (certificate) serveCurrent(listener, certificate);
  const sockets = new Set<Socket>();
  listener.on("connection", (socket: Socket) => sockets.add(socket.once("close", () => sockets.delete(socket))));
  await once(listener.listen(port, host), "listening");
  return () => {
    listener.close();
    for (const socket of sockets) socket.destroy();
  };
}

export async function serveGrpc<Held extends Room>(
  {
    host,
    port,
    tls,
    certificate,
    keepAliveMs = KEEP_ALIVE_MS,
    maxRequestBytes = A2A_LIMITS.bodyBytes,
    admit,
  }: Address & {
    tls?: TlsOptions;
    certificate?: CurrentTls;
    keepAliveMs?: number;
    maxRequestBytes?: number;
    admit?: Admit<Held>;
  },
  serviceFor: (tenant: string, held?: Held) => Service,
  around?: AroundCall,
): Promise<{ close(): Promise<void> }> {
  const peers = new Map<string, TLSSocket>();
  const peerNamed = (name: string): RemoteEnd => peers.get(name) ?? { remoteAddress: name.replace(/:\d+$/, "") };
  const rooms = new WeakMap<Metadata, Held>();
  const server = new Server({
    "grpc.max_receive_message_length": maxRequestBytes,
    "grpc.max_concurrent_streams": MAX_CALLS_PER_CONNECTION,
    "grpc.keepalive_time_ms": keepAliveMs,
    "grpc.keepalive_timeout_ms": STALL_MS,
    "grpc.enable_channelz": 0,
    interceptors: [receiving({ timeoutMs: STALL_MS, maxRequestBytes, admit, peerNamed, rooms })],
  });
  const open = new Set<AbortController>();

  async function handle(
    operation: Operation,
    incoming: Incoming,
    end: (failure: StatusObject | null, result?: Buffer) => void,
  ): Promise<void> {
    const left = new AbortController();
    const finish = (outcome: Buffer | A2AError | undefined): void => {
      if (!open.delete(left)) return;
      if (outcome instanceof A2AError) end(grpcStatus(outcome));
      else end(null, outcome);
    };
    open.add(left);
    left.signal.addEventListener("abort", () =>
      left.signal.reason instanceof A2AError ? finish(left.signal.reason) : open.delete(left),
    );
    incoming.once("cancelled", () => left.abort());
    const peer = peerNamed(incoming.getPeer());
    const held = rooms.get(incoming.metadata);
    // It was compressed, and might have been large.
    if (incoming.request.length <= LARGE_BODY) held?.free();
    const call = () => serve((tenant) => serviceFor(tenant, held), operation, incoming, peer, left);
    finish(await (around ? around(operation, headersIn(incoming.metadata), call) : call()));
    held?.free();
    left.abort();
  }

  for (const operation of Object.keys(GRPC_METHODS) as Operation[]) {
    const { path } = GRPC_METHODS[operation];
    const unary = (call: Incoming, end: sendUnaryData<Buffer>): void => void handle(operation, call, end);
    const streaming = (stream: Stream): void =>
      void handle(operation, stream, (failure) => (failure ? stream.emit("error", failure) : stream.end()));
    if (isStreaming(operation)) server.register(path, streaming, asBytes, asBytes, "serverStream");
    else server.register(path, unary, asBytes, asBytes, "unary");
  }

  const address = `${host.includes(":") ? `[${host}]` : host}:${port}`;
  const listening = tls
    ? listenWithTls(server, { host, port }, tls, certificate, peers)
    : new Promise<undefined>((resolve, reject) =>
        server.bindAsync(address, ServerCredentials.createInsecure(), (error) =>
          error ? reject(error) : resolve(undefined),
        ),
      );
  const stopListening = await listening.catch((error: Error) => {
    throw new Error(`cannot listen for gRPC on ${address}: ${error.message}`);
  });
  return {
    async close() {
      for (const left of open) left.abort(new A2AError("UNAVAILABLE", "the server is shutting down"));
      await new Promise<void>((resolve) => {
        const timer = setTimeout(resolve, CLOSE_MS);
        server.tryShutdown(() => resolve(clearTimeout(timer)));
      });
      server.forceShutdown();
      stopListening?.();
    },
  };
}
