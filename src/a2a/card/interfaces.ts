import type { AgentInterface } from "./model.ts";

/** What the gateway and a library agent serve at a base URL. The official client needs JSON-RPC's to end in a slash. */
export function interfacesAt(base: string, grpc?: { url: string; tenant?: string }): AgentInterface[] {
  const overHttp = (protocolVersion: string): AgentInterface[] => [
    { url: `${base}/`, protocolBinding: "JSONRPC", protocolVersion },
    { url: base, protocolBinding: "HTTP+JSON", protocolVersion },
  ];
  return [
    ...overHttp("1.0"),
    ...(grpc ? [{ ...grpc, protocolBinding: "GRPC", protocolVersion: "1.0" }] : []),
    ...overHttp("0.3"),
  ];
}
