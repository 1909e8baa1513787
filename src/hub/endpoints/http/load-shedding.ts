import type { FastifyInstance, FastifyRequest } from "fastify";
import type { Overload } from "../../platform/limits/overload.ts";

/** Which routes a limit may touch. Whatever ends authority is spared, so that a flood can always be stopped. */

const STOPPING = new Set([
  "POST /revoke",
  "POST /sign-out",
  ...[
    "POST delegations/:id/revoke",
    "POST delegations/:id/close",
    "POST delegations/:id/reports",
    "POST approvals/:id/decision",
    "POST approvals/:id/withdraw",
    "POST questions/:id/withdraw",
    "POST grants/:id/revoke",
    "POST keys/:id/revoke",
    "POST policies/reload",
    "POST stop",
    "DELETE api-keys/:id",
    "DELETE session",
    "DELETE rooms/:id/participants/:principal",
    ...["users", "agents", "resources"].flatMap((kind) => [`PATCH ${kind}/:id`, `DELETE ${kind}/:id`]),
  ].map((route) => route.replace(" ", " /api/v1/")),
]);

/** How endings reach verifiers and other hubs, and how running tasks are kept from being given up. */
const LIFELINES = new Set(["GET /api/v1/revocations", "POST /api/v1/leases", "POST /mesh/receipts"]);
/** Only the body tells a login or a cancel from the rest. These endpoints shed for themselves once they have read it. */
const SHED_AFTER_READING = new Set(["POST /token", "POST /mcp"]);
const MAX_SMALL_BYTES = 16 * 1024;
/** The gateway, too, sheds for itself. Health, keys and the console's files cost next to nothing. */
const SHED = /^\/(api|mesh|mcp|resources|token|introspect|device|register|authorize|sign-in)/;

const routeOf = ({ method, routeOptions }: FastifyRequest): string => `${method} ${routeOptions.url}`;

export const isStopping = (method: unknown, url: string | undefined): boolean => STOPPING.has(`${method} ${url}`);

export const isSmall = ({ headers }: FastifyRequest): boolean =>
  Number(headers["content-length"] ?? 0) <= MAX_SMALL_BYTES;

function isSpared(request: FastifyRequest): boolean {
  const route = routeOf(request);
  if (SHED_AFTER_READING.has(route)) return isSmall(request);
  return STOPPING.has(route) || LIFELINES.has(route) || !SHED.test(request.routeOptions.url ?? "");
}

/** Refuses requests while the node is overloaded, before they are authenticated or read. Each endpoint words the error. */
export function shedOverload(app: FastifyInstance, overload: Overload): void {
  app.addHook("onRequest", (request, _, done) => {
    const refusal = overload.refusal(request.method);
    done(refusal && !isSpared(request) ? refusal : undefined);
  });
}
