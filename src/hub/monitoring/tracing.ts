import type { Tracer } from "@opentelemetry/api";
import type { Logger } from "pino";
import { z } from "zod";
import { httpUrl } from "../fields.ts";

const PROTOCOLS = ["http/protobuf", "http/json"] as const;
const SAMPLE_ERROR = "must be a number from 0 to 1";

export const tracing = z.strictObject({
  endpoint: httpUrl.optional(),
  protocol: z.enum(PROTOCOLS).optional(),
  headers: z
    .record(z.string().regex(/^[\w-]{1,64}$/), z.string().regex(/^[ -~]{1,4096}$/, "must be a header's value"))
    .optional(),
  sample: z
    .preprocess(
      (value) => (typeof value === "string" && value !== "" ? Number(value) : value),
      z.number({ error: SAMPLE_ERROR }).min(0, SAMPLE_ERROR).max(1, SAMPLE_ERROR),
    )
    .optional(),
});

export type TracingSettings = z.output<typeof tracing>;

export interface Tracing {
  tracer: Tracer;
  /** Sends the spans that are waiting, if the collector takes them soon. */
  close(): Promise<void>;
}

/** Tracing is on if the settings or the standard variables name a collector. Only then is the SDK loaded. */
export async function startTracing(
  settings: TracingSettings = {},
  node: string,
  log: Logger,
): Promise<Tracing | undefined> {
  const { env } = process;
  const named = settings.endpoint || env.OTEL_EXPORTER_OTLP_TRACES_ENDPOINT || env.OTEL_EXPORTER_OTLP_ENDPOINT;
  const exporters = env.OTEL_TRACES_EXPORTER?.split(",").map((name) => name.trim());
  const wanted = env.OTEL_TRACES_EXPORTER ? exporters?.includes("otlp") : named;
  if (!wanted || env.OTEL_SDK_DISABLED?.toLowerCase() === "true") return undefined;
  const asked = settings.protocol || env.OTEL_EXPORTER_OTLP_TRACES_PROTOCOL || env.OTEL_EXPORTER_OTLP_PROTOCOL;
  const protocol = PROTOCOLS.find((known) => known === (asked || "http/protobuf"));
  if (!protocol) {
    log.warn({ protocol: asked }, `tracing is off: the protocol must be ${PROTOCOLS.join(" or ")}`);
    return undefined;
  }
  return (await import("./otlp.ts")).exportSpans({ ...settings, protocol }, node, log);
}
