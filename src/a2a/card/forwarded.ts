import type { AgentCard, AgentInterface } from "./model.ts";

/** Servers often name themselves by one of these, whichever they are called by. */
const THIS_MACHINE = ["localhost", "127.0.0.1", "[::1]", "0.0.0.0", "[::]"];

function isSameServer(a: URL, b: URL): boolean {
  const local = THIS_MACHINE.includes(a.hostname) && THIS_MACHINE.includes(b.hostname);
  return a.origin === b.origin || (local && a.protocol === b.protocol && a.port === b.port);
}

/** The interfaces that a connector forwards to: those over HTTP, on the card's own origin. Throws if there is none. */
export function forwardedInterfaces({ supportedInterfaces }: AgentCard, cardUrl: string): AgentInterface[] {
  const home = new URL(cardUrl);
  const overHttp = supportedInterfaces.filter(({ protocolBinding }) => protocolBinding !== "GRPC");
  const [first] = overHttp;
  if (!first) throw new Error("the card offers only gRPC, and a connector carries JSON-RPC and HTTP+JSON");
  const own = overHttp.filter(({ url }) => isSameServer(new URL(url), home));
  if (own.length > 0) return own;
  throw new Error(
    `the card at ${home.origin} names another origin, ${new URL(first.url).origin}, which is not followed`,
  );
}
