import { Readable } from "node:stream";
import type { FastifyReply } from "fastify";
import { z } from "zod";
import { enforce } from "../../domain/access/authorize.ts";
import { sinkStatuses } from "../../domain/audit/sinks.ts";
import { exportsFrom } from "../../domain/rooms/entries.ts";
import type { Uses } from "../../domain/services.ts";
import { eraseEntries, eraseRoom, MAX_ERASED } from "../../maintenance/erase.ts";
import { text } from "../../platform/config/fields.ts";
import { latestCheckpoint, proveConsistency } from "../../platform/journal/checkpoint.ts";
import { exportLimiter, exportText } from "../../platform/journal/export.ts";
import { seal } from "../../platform/journal/seal.ts";
import { type Api, idParams } from "./route.ts";

const tags = ["audit"];

function proofRoutes(api: Api, { store, keys }: Uses<"store" | "keys">): void {
  const latest = z.object({ checkpoint: z.string().describe("A JWS"), size: z.number(), root: z.string() });
  api.get(
    "/audit/checkpoint",
    { schema: { tags, summary: "Get the latest signed checkpoint", response: { 200: latest } } },
    () => latestCheckpoint(store, keys),
  );

  const size = z.coerce.number().int().min(0);
  const schema = {
    tags,
    summary: "Prove that the journal at size `to` extends the journal at size `from`",
    querystring: z.strictObject({ from: size, to: size }),
    response: { 200: z.object({ from: z.number(), to: z.number(), proof: z.array(z.string()) }) },
  };
  api.get("/audit/consistency", { schema }, ({ query: { from, to } }) => proveConsistency(store, from, to));
}

function exportRoutes(api: Api, context: Uses<"store" | "config" | "keys" | "log">): void {
  const { store, config, keys, log } = context;
  const admitExport = exportLimiter();

  async function send(reply: FastifyReply, room?: string): Promise<FastifyReply> {
    const sealed = await seal(store, keys);
    // After the seal, so that the check has seen all the work that the export holds.
    const part =
      room === undefined ? undefined : { room, since: await exportsFrom(context, room, reply.request.caller) };
    const release = admitExport(reply.request.caller.principal.id);
    const body = Readable.from(exportText(store, keys, sealed, part), { objectMode: false })
      .on("error", (error) => log.warn({ err: error }, "an export broke off"))
      .on("close", release);
    // A reader that has left or stalled must not keep its place.
    if (reply.raw.destroyed) body.destroy();
    reply.raw.setTimeout(60_000, () => reply.raw.destroy());
    return reply.type("application/jsonl; charset=utf-8").send(body);
  }

  api.get("/audit/export", { schema: { tags, summary: "Export the whole journal" } }, ({ caller }, reply) => {
    enforce(caller, "journal.read", config.audit);
    return send(reply);
  });
  api.get(
    "/rooms/:id/export",
    { schema: { tags, summary: "Export what the caller may read of a room, with proofs", params: idParams } },
    async ({ caller, params: { id: room } }, reply) => {
      await exportsFrom(context, room, caller);
      return send(reply, room);
    },
  );
}

function erasureRoutes(api: Api, context: Uses<"store" | "config">): void {
  const body = z
    .strictObject({
      room: text(128).optional(),
      entries: z.array(z.number().int().min(1)).min(1).max(MAX_ERASED).optional(),
      reason: text(1024).optional(),
    })
    .refine(({ room, entries }) => (room === undefined) !== (entries === undefined), "give either room or entries");
  const response = { 200: z.object({ erased: z.number(), records: z.array(z.number()) }) };
  api.post(
    "/audit/erasures",
    { schema: { tags, summary: "Erase the content of a room, or of single entries", body, response } },
    ({ caller, body: { room, entries = [], reason } }) => {
      enforce(caller, "hub.administer");
      const erasure = { by: caller.principal.id, reason };
      return room === undefined ? eraseEntries(context, entries, erasure) : eraseRoom(context, room, erasure);
    },
  );
}

const sinkView = z
  .object({
    id: z.string(),
    type: z.enum(["otlp", "http"]),
    content: z.boolean(),
    origin: z.string(),
    delivered: z.number().describe("The sink is sent the entries after this one"),
    deliveredAt: z.string().nullable(),
    checkpoint: z.number().nullable().describe("The size of the last checkpoint that it took"),
    lag: z.object({ entries: z.number(), seconds: z.number().describe("The age of the oldest entry that waits") }),
    failing: z.boolean().describe("The last request failed"),
    lastError: z.object({ message: z.string(), at: z.string() }).nullable(),
    rejected: z.number().describe("How many entries it has rejected in OTLP's partial successes"),
    shortened: z.number().describe("How many entries it took only without their content or data"),
  })
  .meta({ id: "Sink" });

function sinkRoutes(api: Api, context: Uses<"store" | "config">): void {
  const response = { 200: z.object({ items: z.array(sinkView), next: z.null() }) };
  const schema = { tags, summary: "List the sinks, with their lag and last error", response };
  api.get("/audit/sinks", { schema }, async ({ caller }) => {
    enforce(caller, "journal.read", context.config.audit);
    return { items: await sinkStatuses(context), next: null };
  });
}

export function auditRoutes(api: Api, context: Uses<"store" | "config" | "keys" | "log">): void {
  proofRoutes(api, context);
  exportRoutes(api, context);
  sinkRoutes(api, context);
  erasureRoutes(api, context);
}
