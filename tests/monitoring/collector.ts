import { randomBytes } from "node:crypto";
import { buffer } from "node:stream/consumers";
import { expect, vi } from "vitest";
import { serve } from "../support/agents.ts";

const flat = (attributes) => Object.fromEntries(attributes.map(({ key, value }) => [key, Object.values(value)[0]]));

/** An OTLP/HTTP collector on loopback. It keeps every request, and reads the spans of those in JSON. */
export async function collector() {
  vi.stubEnv("OTEL_BSP_SCHEDULE_DELAY", "20");
  const [requests, spans] = [[], []];
  const url = await serve(async (request, response) => {
    const body = await buffer(request);
    requests.push({ url: request.url, headers: request.headers, body });
    if (request.headers["content-type"] === "application/json")
      for (const { resource, scopeSpans } of JSON.parse(body).resourceSpans)
        for (const span of scopeSpans.flatMap((scope) => scope.spans))
          spans.push({ ...span, attributes: flat(span.attributes), resource: flat(resource.attributes) });
    response.end();
  });
  const inTrace = (id) => spans.filter(({ traceId }) => traceId === id);
  return {
    url,
    requests,
    spans,
    tracing: { endpoint: url, protocol: "http/json" },
    /** A trace's spans, once it has one for each of these names. */
    async trace(id, ...names) {
      const missing = () => {
        const arrived = inTrace(id).map(({ name }) => name);
        return names.filter((name) => !arrived.includes(name) || !arrived.splice(arrived.indexOf(name), 1));
      };
      await expect.poll(missing).toEqual([]);
      return inTrace(id);
    },
  };
}

export function newTrace(flags = "01") {
  const [id, span] = [randomBytes(16).toString("hex"), randomBytes(8).toString("hex")];
  return { id, span, headers: { traceparent: `00-${id}-${span}-${flags}` } };
}

export const traceIn = ({ headers }) => headers.traceparent?.split("-")[1];
