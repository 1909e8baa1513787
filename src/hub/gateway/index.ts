import { A2AError } from "../../a2a/errors.ts";
import type { Context } from "../context.ts";
import { APPROVALS } from "../delegation/approvals.ts";
import { ENDINGS } from "../delegation/end.ts";
import type { Job } from "../jobs.ts";
import { watchCalls } from "../monitoring/requests.ts";
import { ORPHANS } from "../nodes.ts";
import { tlsOf } from "../presented.ts";
import { Connections } from "./connect/connections.ts";
import { connectDoor, type Upgrade } from "./connect/door.ts";
import { errandJob } from "./connect/errands.ts";
import { PUSH_DUE } from "./events.ts";
import { Outbox } from "./outbox.ts";
import { Relays } from "./relays.ts";
import { gatewayService } from "./service.ts";

export { declineUpgrade } from "./connect/upgrades.ts";
export { gatewayRoutes } from "./routes.ts";

export interface Gateway {
  relays: Relays;
  jobs: Job[];
  /** Takes a connector's request to open its socket. */
  connect: Upgrade;
  close(): Promise<void>;
}

/** gRPC has one address for all agents, so a request's `tenant` names the agent. */
async function listenForGrpc(context: Context, relays: Relays): Promise<{ close(): Promise<void> } | undefined> {
  const { grpc } = context.config;
  if (!grpc) return undefined;
  const { serveGrpc } = await import("../../a2a/bindings/grpc-server.ts");
  return serveGrpc(
    { ...grpc.listen, tls: tlsOf(context.config), keepAliveMs: context.config.gateway.keepAlive },
    (tenant) => {
      const id = tenant || grpc.defaultAgent;
      if (!id) throw new A2AError("INVALID_PARAMS", "tenant: must be the id of an agent");
      return gatewayService(context, relays, id);
    },
    watchCalls(context),
  );
}

export async function startGateway(context: Context): Promise<Gateway> {
  const relays = new Relays(context);
  const outbox = new Outbox(context);
  const connections = new Connections(context);
  const grpc = await listenForGrpc(context, relays);
  // Messages that are on their way get their answers first.
  const closeRelays = (): Promise<void> => relays.close().then(() => connections.close());
  return {
    relays,
    connect: connectDoor(context, connections),
    jobs: [
      ...connections.jobs,
      errandJob(context),
      { topic: ORPHANS, everyMs: 1_000, run: () => relays.adopt() },
      { topic: ENDINGS, everyMs: 1_000, run: () => relays.cancelEnded() },
      // For a task that went idle, or changed hands, just as its delegation ended.
      { topic: "open tasks", everyMs: 2_000, run: () => relays.cancelEnded(true) },
      { topic: APPROVALS, everyMs: 1_000, run: () => relays.followApprovals() },
      { topic: PUSH_DUE, everyMs: 250, run: () => outbox.deliverDue() },
    ],
    close: async () => void (await Promise.all([closeRelays(), outbox.close(), grpc?.close()])),
  };
}
