import type { FastifyInstance } from "fastify";
import { Counter, Gauge, Registry } from "prom-client";
import type { Context } from "../context.ts";
import { journalHead } from "../journal/read.ts";

export function metricsRoute(app: FastifyInstance, { store }: Context): void {
  const registry = new Registry();
  const requests = new Counter({
    name: "legate_requests_total",
    help: "HTTP requests answered",
    labelNames: ["route", "status"],
    registers: [registry],
  });
  new Gauge({
    name: "legate_journal_entries",
    help: "Entries in the journal",
    registers: [registry],
    async collect() {
      this.set(await journalHead(store).catch(() => Number.NaN));
    },
  });
  app.addHook("onResponse", (request, reply, done) => {
    requests.inc({ route: request.routeOptions.url ?? "unknown", status: reply.statusCode });
    done();
  });

  app.get("/metrics", async (_, reply) => reply.type(registry.contentType).send(await registry.metrics()));
}
