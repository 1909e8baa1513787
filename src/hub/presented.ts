import type { IncomingMessage } from "node:http";
import type { TlsOptions } from "node:tls";
import { clientCertificate, type Presented } from "../net/presented.ts";
import type { Config } from "./config.ts";

/**
 * How the hub's listeners serve TLS, if they do. A client certificate is never demanded: whether one counts is judged
 * with each request. It is asked for only where there is a use for it, since a browser may then prompt for one.
 */
export function tlsOf({ tls, users, agents, resources }: Config): TlsOptions | undefined {
  const { cert, key, clientCa, clientCertificates } = tls;
  const used = [...users, ...agents, ...resources].some((one) => one.certificate || one.binding === "mtls");
  const requestCert = clientCertificates ?? (clientCa !== undefined || used);
  return cert === undefined ? undefined : { cert, key, requestCert, rejectUnauthorized: false };
}

/** A request is known by the hub's configured URL, whatever its Host or forwarding headers say. */
export function presentedTo({ url, proxies }: Config, request: IncomingMessage): Presented {
  const { headers, method } = request;
  return { headers, method, urls: () => [url + request.url], certificate: () => clientCertificate(request, proxies) };
}
