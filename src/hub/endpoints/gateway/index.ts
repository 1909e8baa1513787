import { A2AError } from "../../../a2a/errors.ts";
import { Connections } from "../../domain/directory/connections.ts";
import type { Services } from "../../domain/services.ts";
import { Relays } from "../../domain/tasks/relays.ts";
import type { Job } from "../../platform/cluster/scheduler.ts";
import { connectEndpoint, type Upgrade } from "../connect/upgrade.ts";
import { watchCalls } from "../http/observe.ts";
import { tlsOf } from "../http/request.ts";
import { admitUnread, gatewayService } from "./service.ts";

export interface Gateway {
  relays: Relays;
  jobs: Job[];
  /** Takes a connector's request to open its socket. */
  connect: Upgrade;
  close(): Promise<void>;
}

/** gRPC has one address for all agents, so a request's `tenant` names the agent. */
async function listenForGrpc(context: Services, relays: Relays): Promise<{ close(): Promise<void> } | undefined> {
  const { grpc } = context.config;
  if (!grpc) return undefined;
  const { serveGrpc } = await import("../../../a2a/bindings/grpc-server.ts");
  return serveGrpc(
    {
      ...grpc.listen,
      tls: tlsOf(context.config),
      certificate: context.tls,
      keepAliveMs: context.config.gateway.keepAlive,
      maxRequestBytes: context.config.gateway.maxRequestBytes,
      admit: (call, bytes, upload) => admitUnread(context, call, bytes, upload),
    },
    (tenant, early) => {
      const id = tenant || grpc.defaultAgent;
      if (!id) throw new A2AError("INVALID_PARAMS", "tenant: must be the id of an agent");
      return gatewayService(context, relays, id, undefined, early);
    },
    watchCalls(context),
  );
}

export async function startGateway(context: Services): Promise<Gateway> {
  const relays = new Relays(context);
  const connections = new Connections(context);
  const grpc = await listenForGrpc(context, relays);
  // Messages that are on their way get their answers first.
  const closeRelays = (): Promise<void> => relays.close().then(() => connections.close());
  return {
    relays,
    connect: connectEndpoint(context, connections),
    jobs: [...connections.jobs, ...relays.jobs],
    close: async () => void (await Promise.all([closeRelays(), grpc?.close()])),
  };
}
