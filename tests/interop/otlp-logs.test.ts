// Neither conda-forge nor Debian has an OpenTelemetry Collector, so the project's own protobuf classes read the logs.
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { createServer } from "node:http";
import { join } from "node:path";
import { buffer } from "node:stream/consumers";
import { expect, test, vi } from "vitest";
import { download, jwksOf, saved } from "../audit/journal.ts";
import { legate } from "../support/cli.ts";
import { closeAfter, testHub } from "../support/hub.ts";
import { conda } from "./programs.ts";

const DECODE = `
import base64, json, sys
from google.protobuf.json_format import MessageToDict
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
print(json.dumps([MessageToDict(ExportLogsServiceRequest.FromString(base64.b64decode(line))) for line in sys.stdin]))
`;

test("OpenTelemetry's protobuf definitions read an OTLP sink's entries and checkpoints", async () => {
  const python = join(await conda("opentelemetry-proto=1.45.1"), "python");
  const bodies = [];
  const server = createServer(async (request, response) => {
    bodies.push(await buffer(request));
    response.setHeader("content-type", "application/x-protobuf").end();
  }).listen(0, "127.0.0.1");
  await once(server, "listening");
  closeAfter({ close: () => server.close().closeAllConnections() });
  const url = `http://127.0.0.1:${server.address().port}`;
  const hub = await testHub({
    audit: { sinks: [{ id: "otel", type: "otlp", url, content: true, checkpoints: "0s" }] },
  });
  await hub.delegate(await hub.login("user"), "orchestrator", { intent: "Grüße, 世界 🌍" });
  await hub.delegate(await hub.login("user"), "nobody");
  const [entries, lead] = [await hub.entries(), await hub.login("lead")];
  await vi.waitFor(async () => {
    const { items } = (await hub.api(lead, "GET", "audit/sinks")).body;
    expect(items).toMatchObject([{ delivered: entries.length, checkpoint: entries.length }]);
  }, 30_000);

  const input = bodies.map((body) => body.toString("base64")).join("\n");
  const batches = JSON.parse(execFileSync(python, ["-c", DECODE], { input }).toString()).flatMap(
    (one) => one.resourceLogs,
  );
  expect(batches[0].resource.attributes).toContainEqual({ key: "legate.hub", value: { stringValue: hub.url } });
  const records = batches.flatMap(({ scopeLogs }) => scopeLogs[0].logRecords);
  const ofEntries = records.filter(({ eventName }) => eventName !== "legate.checkpoint");
  expect(ofEntries.map(({ body }) => JSON.parse(body.stringValue))).toMatchObject(entries);
  expect(ofEntries.at(-1)).toMatchObject({
    eventName: "legate.delegation.refused",
    severityNumber: "SEVERITY_NUMBER_WARN",
    timeUnixNano: `${Date.parse(entries.at(-1).at)}000000`,
    attributes: expect.arrayContaining([{ key: "legate.entry.id", value: { intValue: `${entries.length}` } }]),
  });
  const kept = saved(records.findLast(({ eventName }) => eventName === "legate.checkpoint").body.stringValue);
  const [journal, jwks] = [saved((await download(hub, "lead", "audit/export")).text), saved(await jwksOf(hub))];
  const { stdout } = await legate(["audit", "verify", journal, "--jwks", jwks, "--checkpoint", kept]);
  expect(stdout).toContain(`It extends the kept checkpoint of ${entries.length} entries.`);
});
