import { decodeJwt } from "jose";
import { afterEach, expect, test, vi } from "vitest";
import { callAgent } from "../../src/a2a/remote.ts";
import { connector, hubFor } from "../connect/parties.ts";
import { caller, hubOver, tokenOf } from "../gateway/caller.ts";
import { rpcHeaders, toolCall } from "../mcp/client.ts";
import { twoHubs } from "../mesh/hubs.ts";
import { serve } from "../support/agents.ts";
import { secretOf } from "../support/hub.ts";
import { completes, mockAgent, state } from "../support/mock-agent.ts";
import { governed, onAgent, policyFolder } from "../support/policies.ts";
import { freePort } from "../support/ports.ts";
import { collector, newTrace, traceIn } from "./collector.ts";

const SEND = "POST /agents/:id/*";
const [otlp, mock] = [await collector(), await mockAgent()];
const policies = policyFolder(onAgent("gated", '@approval("security")'));
const grpc = `127.0.0.1:${await freePort()}`;
const settings = { tracing: otlp.tracing, policies, outbound: { allow: ["127.0.0.1"] }, grpc: { listen: grpc } };
const hub = governed(await hubOver({ first: mock, second: mock, gated: mock }, settings), policies);
const untraced = await hubOver({ first: mock, second: mock });

afterEach(() => vi.stubEnv("OTEL_EXPORTER_OTLP_ENDPOINT", undefined));

test("a send, its relay and its push are one trace, with ids and no secret or content", async () => {
  const [trace, job, pushes] = [newTrace(), mock.job(completes), []];
  const url = await serve((request, response) => pushes.push(request) && response.end());
  const message = job.message({ parts: [{ text: "The merger" }] });
  const push = { taskPushNotificationConfig: { url, token: "push-token" } };
  const { task } = (await hub.to("first").send(message, push, { ...trace.headers, tracestate: "a=1" })).result;

  const spans = await otlp.trace(trace.id, SEND, "relay", "push");
  const [send, relay] = [SEND, "relay"].map((name) => spans.find((span) => span.name === name));
  expect([send.parentSpanId, relay.parentSpanId]).toEqual([trace.span, send.spanId]);
  expect(job.calls[0].headers).toMatchObject({ traceparent: `00-${trace.id}-${relay.spanId}-01`, tracestate: "a=1" });
  expect(traceIn(pushes[0])).toBe(trace.id);
  const ids = { "legate.task.id": task.id, "legate.delegation.id": task.metadata["legate/delegation"] };
  for (const span of spans) expect(span).toMatchObject({ attributes: ids, resource: { "service.name": "legate" } });
  expect(JSON.stringify(otlp.spans)).not.toMatch(/merger|push-token|eyJ|-secret-/);
});

test.each([
  ["exports", hub],
  ["does not export", untraced],
])("an agent that drops the header does not break the trace at a hub that %s", async (_, at) => {
  const [trace, upper, lower] = [newTrace(), mock.job(), mock.job(completes)];
  await at.to("first").send(upper.message(), { returnImmediately: true }, trace.headers);
  await expect.poll(() => upper.calls).toHaveLength(1);
  await caller(at, "second", tokenOf(upper.calls[0])).send(lower.message());
  const { access_token } = (await at.exchange(tokenOf(upper.calls[0]), { client: "first", audience: "vault" })).body;
  expect([upper.calls[0], lower.calls[0], { headers: decodeJwt(access_token) }].map(traceIn)).toEqual(
    Array(3).fill(trace.id),
  );
  if (at === hub) await otlp.trace(trace.id, SEND, SEND, "relay", "POST /token");
});

test("a hub that does not export starts no trace, and ignores a malformed one", async () => {
  const job = mock.job(completes);
  await untraced.to("first").send(job.message(), {}, { traceparent: "00-nonsense" });
  expect(job.calls[0].headers).not.toHaveProperty("traceparent");
  expect(decodeJwt(tokenOf(job.calls[0]))).not.toHaveProperty("traceparent");
});

test("sends that share a batch keep their own traces", async () => {
  const sends = Array.from({ length: 12 }, (_, nth) => [mock.job(completes), nth % 2 ? undefined : newTrace()]);
  await Promise.all(sends.map(([job, trace]) => untraced.to("first").send(job.message(), {}, trace?.headers)));
  for (const [{ calls }, trace] of sends)
    expect([calls[0], { headers: decodeJwt(tokenOf(calls[0])) }].map(traceIn)).toEqual([trace?.id, trace?.id]);
});

test("a trace that is not sampled is passed on and not exported", async () => {
  const [trace, later, job] = [newTrace("00"), newTrace(), mock.job(completes)];
  await hub.to("first").send(job.message(), {}, trace.headers);
  await hub.to("first").send(mock.job(completes).message(), {}, later.headers);
  await otlp.trace(later.id, SEND, "relay");
  expect(job.calls[0].headers.traceparent).toMatch(new RegExp(`^00-${trace.id}-.*-00$`));
  expect(await otlp.trace(trace.id)).toEqual([]);
});

test("the trace goes on after an approval and after a restart", async () => {
  const [trace, job] = [newTrace(), mock.job()];
  await hub.to("gated").send(job.message({ parts: [{ text: "Ship it" }] }), {}, trace.headers);
  await hub.decide((await hub.pending("Ship it")).id, "lead");
  await expect.poll(() => job.calls).toHaveLength(1);
  await hub.restart();
  await expect.poll(() => job.callsOf("SubscribeToTask")).toHaveLength(1);
  job.task.status("completed");
  expect(new Set(job.calls.map(traceIn))).toEqual(new Set([trace.id]));
  await otlp.trace(trace.id, SEND, "POST /api/v1/approvals/:id/decision", "relay", "relay");
});

test("gRPC, MCP and the token endpoint take the caller's trace", async () => {
  const [trace, token] = [newTrace(), await hub.login("user")];
  const [overGrpc, overMcp] = [mock.job(completes), mock.job(completes)];
  const endpoint = { url: `http://${grpc}`, protocolBinding: "GRPC", protocolVersion: "1.0", tenant: "first" };
  const headers = { authorization: `Bearer ${token}`, ...trace.headers };
  await callAgent(endpoint, "SendMessage", { message: overGrpc.message() }, { headers });
  mock.next = overMcp;
  const body = JSON.stringify(toolCall("delegate", { agent: "first", text: "Please" }));
  await (await fetch(`${hub.url}/mcp`, { method: "POST", headers: { ...rpcHeaders(token), ...headers }, body })).text();
  const form = new URLSearchParams({ grant_type: "delegation", delegate_to: "first" });
  const { access_token } = await (await fetch(`${hub.url}/token`, { method: "POST", headers, body: form })).json();
  expect([overGrpc.calls[0], overMcp.calls[0], { headers: decodeJwt(access_token) }].map(traceIn)).toEqual(
    Array(3).fill(trace.id),
  );
  await otlp.trace(trace.id, "A2AService/SendMessage", "POST /mcp", "POST /token");
});

test("the trace passes through a connector", async () => {
  const [at, trace, job] = [await hubFor({ inside: {} }), newTrace(), mock.job(completes)];
  await connector(at.as("inside"), mock.url);
  await at.untilReplicas("inside", 1);
  await at.to("inside").send(job.message(), {}, { ...trace.headers, tracestate: "a=1" });
  expect(traceIn(job.calls[0])).toBe(trace.id);
});

test("the trace crosses to a peer", async () => {
  const { tracing } = otlp;
  const hubs = await twoHubs({ acme: { tracing }, globex: { tracing } });
  const [trace, job] = [newTrace(), hubs.mock.job(completes)];
  await (await hubs.orchestrator()).send(job.message(), {}, trace.headers);
  expect(traceIn(job.calls[0])).toBe(trace.id);
  const spans = await otlp.trace(trace.id, SEND, "relay", "POST /token", SEND, "relay");
  expect(new Set(spans.map(({ resource }) => resource["service.instance.id"])).size).toBe(2);
});

test("the standard variable turns on export, in protobuf", async () => {
  const [own, trace] = [await collector(), newTrace()];
  vi.stubEnv("OTEL_EXPORTER_OTLP_ENDPOINT", own.url);
  const at = await hubOver({ first: mock }, { tracing: { headers: { "x-key": secretOf("collector") } } });
  await at.to("first").send(mock.job(completes).message(), {}, trace.headers);
  await expect
    .poll(() => own.requests.find(({ body }) => body.includes(Buffer.from(trace.id, "hex"))))
    .toMatchObject({
      url: "/v1/traces",
      headers: { "content-type": "application/x-protobuf", "x-key": secretOf("collector") },
    });
});

test("a collector that never answers holds up neither sends nor the shutdown", async () => {
  let asked = 0;
  const at = await hubOver({ first: mock }, { tracing: { endpoint: await serve(() => asked++) } });
  await expect.poll(() => asked).toBeGreaterThan(0);
  const { task } = (await at.to("first").send(mock.job(completes).message())).result;
  expect(task.status.state).toBe(state("completed"));
  await at.close();
});
