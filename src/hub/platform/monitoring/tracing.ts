import { readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import type { Tracer } from "@opentelemetry/api";
import type { SpanExporter } from "@opentelemetry/sdk-trace-base";
import type { Logger } from "pino";
import { z } from "zod";
import { proxyAgent } from "../../../net/node-agent.ts";
import { isProxied } from "../../../net/proxy.ts";
import { httpUrl } from "../config/fields.ts";

const PROTOCOLS = ["http/protobuf", "http/json"] as const;
const SAMPLE_ERROR = "must be a number from 0 to 1";

export const tracing = z.strictObject({
  endpoint: httpUrl.optional().describe("The URL of an OTLP/HTTP collector. The hub adds `/v1/traces`."),
  protocol: z.enum(PROTOCOLS).optional().describe("The encoding. The default is `http/protobuf`."),
  headers: z
    .record(z.string().regex(/^[\w-]{1,64}$/), z.string().regex(/^[ -~]{1,4096}$/, "must be a header's value"))
    .optional()
    .describe("Headers to send to the collector."),
  sample: z
    .preprocess(
      (value: number | string) => (typeof value === "string" && value !== "" ? Number(value) : value),
      z.number({ error: SAMPLE_ERROR }).min(0, SAMPLE_ERROR).max(1, SAMPLE_ERROR),
    )
    .optional()
    .describe("The share of the traces that start at the hub which are kept. The default is 1."),
});

export type TracingSettings = z.output<typeof tracing>;

export interface Tracing {
  tracer: Tracer;
  /** Sends the spans that are waiting, if the collector takes them soon. */
  close(): Promise<void>;
}

const LAST_EXPORT_MS = 1_000;

/** Undefined without a proxy. An agent of the hub's replaces the exporter's, so it reads the same variables. */
function agentFor(url: string | undefined): (() => ReturnType<typeof proxyAgent>) | undefined {
  const otlp = (name: string): string | undefined =>
    process.env[`OTEL_EXPORTER_OTLP_TRACES_${name}`] || process.env[`OTEL_EXPORTER_OTLP_${name}`];
  const collector = URL.parse(url ?? otlp("ENDPOINT") ?? "");
  if (!collector || !isProxied(collector)) return undefined;
  const [ca, cert, key] = ["CERTIFICATE", "CLIENT_CERTIFICATE", "CLIENT_KEY"]
    .map(otlp)
    .map((file) => (file ? readFileSync(file) : undefined));
  return () => proxyAgent(collector, { ca, cert, key });
}

/** The provider is the hub's own, not the process's, so a program that embeds a hub keeps its SDK as it set it up. */
async function exportSpans(
  { endpoint, protocol, headers, sample }: TracingSettings,
  node: string,
  log: Logger,
): Promise<Tracing> {
  const { defaultResource, detectResources, envDetector, resourceFromAttributes } = await import(
    "@opentelemetry/resources"
  );
  const { BasicTracerProvider, BatchSpanProcessor, ParentBasedSampler, TraceIdRatioBasedSampler } = await import(
    "@opentelemetry/sdk-trace-base"
  );
  const { OTLPTraceExporter } = await (protocol === "http/json"
    ? import("@opentelemetry/exporter-trace-otlp-http")
    : import("@opentelemetry/exporter-trace-otlp-proto"));
  const url = endpoint?.replace(/(\/v1\/traces)?\/*$/, "/v1/traces");
  const otlp = new OTLPTraceExporter({ url, headers, httpAgentOptions: agentFor(url) });
  const exporter: SpanExporter = {
    export: (spans, done) =>
      otlp.export(spans, (result) => {
        if (result.error) log.warn({ err: result.error }, "spans could not be exported");
        done(result);
      }),
    shutdown: () => otlp.shutdown(),
  };
  const provider = new BasicTracerProvider({
    resource: defaultResource()
      .merge(resourceFromAttributes({ "service.name": "legate", "service.instance.id": node }))
      .merge(detectResources({ detectors: [envDetector] })),
    ...(sample !== undefined && { sampler: new ParentBasedSampler({ root: new TraceIdRatioBasedSampler(sample) }) }),
    spanProcessors: [new BatchSpanProcessor(exporter)],
  });
  return {
    tracer: provider.getTracer("legate"),
    close: () => Promise.race([provider.shutdown().catch(() => {}), sleep(LAST_EXPORT_MS, undefined, { ref: false })]),
  };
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
  return exportSpans({ ...settings, protocol }, node, log);
}
