import { trace } from "@opentelemetry/api";
import { OTLPTraceExporter } from "@opentelemetry/exporter-trace-otlp-http";
import { BasicTracerProvider, BatchSpanProcessor } from "@opentelemetry/sdk-trace-base";
import { expect, test } from "vitest";
import { traceHeaders } from "../../src/sdk/trace.ts";
import { testAgents } from "../support/agents.ts";
import { closeAfter } from "../support/hub.ts";
import { collector, traceIn } from "./collector.ts";

const otlp = await collector();
const world = await testAgents({ tracing: otlp.tracing });

/** Runs the reference flow, and gives the trace that each agent was in. */
async function review(via) {
  const seen = [];
  const note = () => seen.push(traceIn({ headers: traceHeaders() ?? {} }));
  const { target } = world.job({
    orchestrator: (task, target) => note() && task.delegate("security-scan", { target }, { via }),
    specialist: (task, target) => note() && task.resource("repos").get(`pulls/${target}`),
  });
  await world.client().delegate("review", { target }, { via });
  return seen;
}

test.each(["direct", "gateway"])("with no SDK, %s calls stay in the trace that the hub began", async (via) => {
  const [upper, lower] = await review(via);
  expect(upper).toMatch(/^[0-9a-f]{32}$/);
  expect([lower, traceIn({ headers: world.requests.at(-1) })]).toEqual([upper, upper]);
});

test("with an SDK, the client, both agents, the hub and the guard make one tree of spans", async () => {
  const exporter = new OTLPTraceExporter({ url: `${otlp.url}/v1/traces` });
  const provider = new BasicTracerProvider({ spanProcessors: [new BatchSpanProcessor(exporter)] });
  trace.setGlobalTracerProvider(provider);
  closeAfter({ close: () => provider.shutdown().then(() => trace.disable()) });
  for (const via of ["direct", "gateway"]) {
    const [id] = await review(via);
    const names = ["delegate", "delegate", "skill review", "skill security-scan", "guard", "POST /token"];
    const above = (spans, { name, parentSpanId } = { name: "missing", parentSpanId: undefined }) =>
      parentSpanId
        ? [
            ...above(
              spans,
              spans.find(({ spanId }) => spanId === parentSpanId),
            ),
            name,
          ]
        : [name];
    const hop = via === "direct" ? ["delegate"] : ["delegate", "POST /agents/:id/*", "relay"];
    const spans = await otlp.trace(id, ...names, ...hop.slice(1), ...hop.slice(1));
    const guard = spans.find(({ name }) => name === "guard");
    expect(above(spans, guard)).toEqual([...hop, "skill review", ...hop, "skill security-scan", "guard"]);
    expect(guard.attributes["legate.delegation.id"]).toBeDefined();
  }
});
