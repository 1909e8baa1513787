import type { Tracer } from "@opentelemetry/api";
import type { Logger } from "pino";
import type { Config } from "./config.ts";
import type { Keys } from "./keys/index.ts";
import type { Limits } from "./limits/index.ts";
import type { Metrics } from "./monitoring/metrics.ts";
import type { Lease } from "./nodes.ts";
import type { Store } from "./store/index.ts";

/** What every part of a running hub works with. */
export interface Context {
  config: Config;
  store: Store;
  keys: Keys;
  limits: Limits;
  log: Logger;
  metrics: Metrics;
  /** Where spans are exported. */
  tracer?: Tracer;
  /** This process among those that share the store. */
  node: string;
  lease: Lease;
  /** Aborts when the hub is told to stop. It then still serves, for `shutdown.delay`, but is not ready. */
  leaving: AbortSignal;
  /** Aborts when the hub begins to shut down. */
  closing: AbortSignal;
}
