import type { FastifyInstance } from "fastify";
import { Counter, Gauge, Registry } from "prom-client";
import type { Context } from "./context.ts";
import { journalHead } from "./journal/read.ts";

/** What an operator's tools ask: is it alive, is it ready, and how is it doing. */
export function healthRoutes(app: FastifyInstance, { store, closing }: Context): void {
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
  app.get("/healthz", () => ({ status: "alive" }));
  app.get("/readyz", async (_, reply) => {
    try {
      closing.throwIfAborted();
      await journalHead(store);
      return { status: "ready" };
    } catch (error) {
      return reply.code(503).send({ status: "not ready", cause: (error as Error).message });
    }
  });
}
