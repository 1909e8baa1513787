import { z } from "zod";
import { templateFault } from "../../../authority/scope-template.ts";
import { argumentOf, charge, timeSpan } from "./budgets.ts";
import { flag, listOf, text } from "./fields.ts";

/** The parts of a resource's definition that make the hub serve it. */

/** @limit Tool servers: A resource has at most {MAX_OPERATIONS} operations. */
const MAX_OPERATIONS = 2_000;

/** A method, then a path whose segments are literal, `{name}` or, as the last, `{name*}`. */
const ROUTE =
  /^(GET|HEAD|POST|PUT|PATCH|DELETE) (?=\/)(\/([^/{}?#\s]*\{[^/{}*\s]+\})?[^/{}?#\s]*)*(\/\{[^/{}*\s]+\*\})?$/;

const template = text(1024).superRefine((given, context) => {
  const fault = templateFault(given);
  if (fault) context.addIssue(fault);
});

const operation = z.strictObject({
  scope: z
    .union([template, z.array(template).min(1).max(16)], "must be a scope template, or a list of 1 to 16")
    .optional()
    .describe(
      "The scope that a call needs, as a template over its arguments, or a list of those. By default it is `<resource>:<operation>`.",
    ),
  charge: charge
    .optional()
    .describe('What a call costs in each unit: a fixed price, or an argument in braces, as in `{ usd: "{amount}" }`.'),
  idempotentFor: timeSpan
    .optional()
    .describe(
      "For an HTTP API that runs a repeated `Idempotency-Key` only once: a time for which it surely remembers a key, such as `12h`. A repeat within that time is not charged its price again.",
    ),
  route: text(1024)
    .regex(ROUTE, "must be a method and a path, such as GET /repos/{owner}/files/{path*}")
    .optional()
    .describe("For an HTTP API, the method and the path below `url`."),
  description: text(4096).optional().describe("What the operation does, for approvers."),
  input: z
    .record(z.string(), z.unknown())
    .optional()
    .describe("For an HTTP API, a JSON Schema of the arguments: those of the path, the query and the body together."),
  query: listOf(text(128).min(1), 256)
    .optional()
    .describe("For an HTTP API, the query parameters that may be given. Without it, only a GET or HEAD may have any."),
  rawBody: flag
    .optional()
    .describe("For an HTTP API, passes the body on unread, as for an upload. Policies then cannot see into it."),
  encodedSlashes: flag
    .optional()
    .describe("For an HTTP API that does not route by `%2F` or `%5C`, lets a `{name}` of the route hold them."),
});

export type OperationSettings = z.output<typeof operation>;

export const proxyFields = {
  protocol: z
    .enum(["mcp", "http"])
    .optional()
    .describe("Makes the hub serve the resource, at `/resources/<id>/mcp` or below `/resources/<id>/`."),
  connect: flag.optional().describe("The MCP server runs under `legate connect`, and has no `url`."),
  operations: z
    .record(
      z.string().regex(/^[\w.\-/]{1,128}$/, "must be 1 to 128 letters, digits or . _ - /"),
      operation.nullable().transform((given) => given ?? {}),
    )
    .refine((all) => Object.keys(all).length <= MAX_OPERATIONS, `must have at most ${MAX_OPERATIONS} operations`)
    .optional()
    .describe("The tools or routes that exist for callers, by name."),
  headers: listOf(z.string().regex(/^[\w-]{1,128}$/, "must be a header's name"), 64)
    .optional()
    .describe("For an HTTP API, more request headers to pass on. Policies cannot see them."),
};

type Proxied = z.output<z.ZodObject<typeof proxyFields>> & { url?: string; auth?: object; acceptsHandoff: boolean };

/** These would let a caller replace the hub's credential, or make the resource read another request than was judged. */
const NEVER_PASSED =
  /^(authorization|cookie|host|dpop|x-api-key|baggage|range|te|upgrade|expect|connection|accept-encoding|transfer-encoding|(content|legate|proxy)-.*|.*method.*)$/i;

export function checkProxied(resource: Proxied, context: z.RefinementCtx): void {
  const { protocol, connect, url, operations = {}, headers = [] } = resource;
  const fault = (message: string, ...path: string[]): void => context.addIssue({ code: "custom", path, message });
  if (protocol === undefined) {
    for (const key of ["connect", "operations", "headers", "auth"] as const)
      if (resource[key]) fault("needs protocol: mcp or protocol: http", key);
    return;
  }
  if (resource.acceptsHandoff) fault("cannot go with protocol: the hub checks each call itself", "acceptsHandoff");
  if (connect && (protocol !== "mcp" || url || resource.auth))
    fault("is for an MCP server with no url and no auth; give the server its secrets where it runs", "connect");
  if (!connect && url === undefined) fault("is required, so that the hub knows where to send calls", "url");
  for (const name of headers) if (NEVER_PASSED.test(name)) fault(`cannot pass ${name} on`, "headers");
  const routes = new Map<string, string>();
  for (const [name, settings] of Object.entries(operations)) {
    for (const key of ["route", "input", "query", "rawBody", "encodedSlashes", "idempotentFor"] as const)
      if (protocol === "mcp" && settings[key]) fault("is only for protocol: http", "operations", name, key);
    if (protocol === "mcp") continue;
    // Many servers let a form in the body override the query.
    for (const argument of settings.rawBody ? Object.values(settings.charge ?? {}).map(argumentOf) : [])
      if (argument !== undefined && !settings.route?.includes(`{${argument}}`))
        fault(
          `cannot go with a charge by ${argument}, which an unread body could override`,
          "operations",
          name,
          "rawBody",
        );
    const shape = settings.route?.replace(/\{[^}*]+/g, "{");
    if (shape === undefined) fault("is required, such as GET /orders/{id}", "operations", name, "route");
    else if (routes.has(shape)) fault(`is also the route of ${routes.get(shape)}`, "operations", name, "route");
    else routes.set(shape, name);
  }
}
