import type { Service } from "../operations.ts";

export async function serveGrpc(_address: { host: string; port: number }, _serviceFor: (tenant: string) => Service): Promise<{ close(): Promise<void> }> {
  throw new Error("gRPC is not built yet");
}
