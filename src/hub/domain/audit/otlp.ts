import { ProtobufLogsSerializer } from "@opentelemetry/otlp-transformer";
import { resourceFromAttributes } from "@opentelemetry/resources";
import type { Format } from "./records.ts";

/** OTLP/HTTP logs. A record's body is JSON text, since OTLP's own values cannot hold every number exactly. */

type LogRecord = Parameters<typeof ProtobufLogsSerializer.serializeRequest>[0][number];

const SEVERITY = {
  info: { severityNumber: 9, severityText: "INFO" },
  warn: { severityNumber: 13, severityText: "WARN" },
};

const timeOf = (ms: number): [number, number] => [Math.floor(ms / 1000), (ms % 1000) * 1e6];

export const otlp: Format = {
  request({ url }, hub, { records, checkpoint }) {
    const common = {
      resource: resourceFromAttributes({ "service.name": "legate", "legate.hub": hub }),
      instrumentationScope: { name: "legate.audit" },
      hrTimeObserved: timeOf(Date.now()),
      droppedAttributesCount: 0,
    };
    const logs: LogRecord[] = records.map(({ entry, hash, json }) => {
      const { id, type, actor, target, room, delegation, data } = entry;
      const named = Object.entries({ id, type, actor, target, room, delegation, rule: data.rule });
      const attributes = named.flatMap(([name, value]) => (value == null ? [] : [[`legate.entry.${name}`, value]]));
      return {
        ...common,
        ...SEVERITY[type.endsWith("refused") ? "warn" : "info"],
        hrTime: timeOf(Date.parse(entry.at)),
        eventName: `legate.${type}`,
        body: json,
        attributes: { "log.record.uid": hash, ...Object.fromEntries(attributes) },
      };
    });
    if (checkpoint)
      logs.push({
        ...common,
        ...SEVERITY.info,
        hrTime: common.hrTimeObserved,
        eventName: "legate.checkpoint",
        body: JSON.stringify(checkpoint),
        attributes: { "legate.checkpoint.size": checkpoint.size },
      });
    const target = new URL(url);
    target.pathname = target.pathname.replace(/(\/v1\/logs)?\/*$/, "/v1/logs");
    const body = Buffer.from(ProtobufLogsSerializer.serializeRequest(logs) as Uint8Array);
    return { url: target.href, headers: { "content-type": "application/x-protobuf" }, body };
  },

  rejected(type, body) {
    if (body.length === 0) return 0;
    if (!/protobuf|json/.test(type)) throw new Error("the answer is not OTLP; check the sink's url");
    const { partialSuccess } = type.includes("json")
      ? JSON.parse(body.toString())
      : ProtobufLogsSerializer.deserializeResponse(body);
    return Math.max(0, Math.trunc(Number(partialSuccess?.rejectedLogRecords)) || 0);
  },
};
