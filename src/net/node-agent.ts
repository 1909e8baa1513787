import { Agent as HttpAgent } from "node:http";
import { Agent as HttpsAgent } from "node:https";
import { buildConnector } from "undici";
import { throughProxy } from "./proxy.ts";

/** For a library that sends with Node's own HTTP client, which knows nothing of the proxy. */
export function proxyAgent(url: URL, tls: buildConnector.BuildOptions = {}): HttpAgent {
  const { protocol, host, hostname, port } = url;
  const connect = throughProxy(buildConnector(tls));
  const agent = new (protocol === "https:" ? HttpsAgent : HttpAgent)({ keepAlive: true });
  return Object.assign(agent, {
    createConnection: (_: unknown, callback: buildConnector.Callback) =>
      void connect({ protocol, host, hostname: hostname.replace(/^\[|\]$/g, ""), port }, callback),
  });
}
