import { type IncomingMessage, type Server, STATUS_CODES } from "node:http";
import type { Duplex } from "node:stream";
import { TLSSocket } from "node:tls";
import { Problem } from "../../problem.ts";
import { problemJson } from "../../send-problem.ts";

/** Node drops the headers past its own limit, and a request without them could be framed otherwise. */
const MAX_HEADERS = 500;

/**
 * Once a server listens for upgrades, Node gives it every request that offers one, such as the `h2c` of Java's client.
 * RFC 9110 §7.8 lets a server ignore the offer, so the request is read again without it.
 */
export function declineUpgrade(server: Server, request: IncomingMessage, socket: Duplex, head: Buffer): void {
  const { method, url, httpVersion, rawHeaders } = request;
  if (rawHeaders.length > 2 * MAX_HEADERS) {
    socket.on("error", () => socket.destroy());
    refuseUpgrade(socket, new Problem(431, "invalid_request", `the request has more than ${MAX_HEADERS} headers`));
    return;
  }
  const lines = rawHeaders.flatMap((name, at) =>
    at % 2 === 0 && name.toLowerCase() !== "upgrade" ? `${name}: ${rawHeaders[at + 1]}\r\n` : [],
  );
  const written = `${method} ${url} HTTP/${httpVersion}\r\n${lines.join("")}\r\n`;
  socket.unshift(Buffer.concat([Buffer.from(written, "latin1"), head]));
  server.emit(socket instanceof TLSSocket ? "secureConnection" : "connection", socket);
}

export function refuseUpgrade(socket: Duplex, problem: Problem, more: object = {}): void {
  const { status } = problem;
  const body = problemJson(problem);
  const headers = {
    ...more,
    ...problem.headers,
    "content-type": "application/problem+json",
    "content-length": Buffer.byteLength(body),
    connection: "close",
  };
  const lines = Object.entries(headers).map(([name, value]) => `${name}: ${value}\r\n`);
  socket.end(`HTTP/1.1 ${status} ${STATUS_CODES[status]}\r\n${lines.join("")}\r\n${body}`, () => socket.destroy());
}
