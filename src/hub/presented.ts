import type { IncomingMessage } from "node:http";
import { clientCertificate, type Presented } from "../net/presented.ts";
import type { Config } from "./config.ts";

/** A request is known by the hub's configured URL, whatever its Host or forwarding headers say. */
export function presentedTo({ url, proxies }: Config, request: IncomingMessage): Presented {
  const { headers, method } = request;
  return { headers, method, urls: () => [url + request.url], certificate: () => clientCertificate(request, proxies) };
}
