import type { Tracer } from "@opentelemetry/api";
import type { Logger } from "pino";
import type { CurrentTls } from "../../net/tls-files.ts";
import type { Drain } from "../platform/cluster/drain.ts";
import type { Lease } from "../platform/cluster/lease.ts";
import type { Config, HubConfig } from "../platform/config/schema.ts";
import type { Keys } from "../platform/keys/index.ts";
import type { Limits } from "../platform/limits/index.ts";
import type { Metrics } from "../platform/monitoring/metrics.ts";
import type { Store } from "../platform/store/index.ts";
import type { CallsInFlight } from "./calls/in-flight.ts";
import type { McpState } from "./calls/mcp/state.ts";
import type { Replicas } from "./directory/replicas.ts";

export interface CardFetch {
  /** A digest of the settings under which it was begun. */
  source: string;
  startsAt: number;
  over: boolean;
  done: Promise<void>;
}

/** The long-lived parts of a running hub, which `server.ts` makes. A function names the ones it needs with `Uses`. */
export interface Services {
  /** As it was at the start. The principals in force are those in the store. */
  config: Config;
  /** Reads the config file again, if the settings came from one. */
  readConfig?: () => HubConfig;
  store: Store;
  keys: Keys;
  /** The hub's own certificate and key, and as `ca` the authorities of its clients. */
  tls: CurrentTls;
  limits: Limits;
  log: Logger;
  metrics: Metrics;
  /** Where spans are exported. */
  tracer?: Tracer;
  /** This process among those that share the store. */
  node: string;
  lease: Lease;
  /** The connected agents whose sockets this node holds. */
  replicas: Replicas;
  /** The proxied calls that this node is holding or making. */
  calls: CallsInFlight;
  /** This node's sessions with MCP servers. */
  mcp: McpState;
  /** The latest fetch of each agent's card at this node. */
  cardFetches: Map<string, CardFetch>;
  /** Aborts when the hub is told to stop. It then still serves, for `shutdown.delay`, but is not ready. */
  leaving: AbortSignal;
  /** Begins after `shutdown.delay`. It knows who waits at this node for an answer. */
  drain: Drain;
  /** Aborts when the drain is over, and the hub stops serving. */
  closing: AbortSignal;
}

export type Uses<Name extends keyof Services> = Pick<Services, Name>;
