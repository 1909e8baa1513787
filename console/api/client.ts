import createClient from "openapi-fetch";
import { parseExact, writeExact } from "../../src/authority/exact-json.ts";
import { answered, keyFor } from "./idempotency.ts";
import type { components, paths } from "./schema.d.ts";

/** The console's one way to the hub: its public API, typed from its OpenAPI document. */

export type Schemas = components["schemas"];
export type Entry = Schemas["Entry"];

/** The hub's path, with no slash at its end. */
export const BASE_PATH: string = new URL(document.baseURI).pathname.replace(/\/$/, "");

/** For links to downloads, and for event streams. */
export const apiUrl = (path: string): string => `${BASE_PATH}/api/v1/${path}`;

/** A refusal by the hub, or with status 0 no answer at all. */
export class ApiError extends Error {
  override name = "ApiError";
  readonly status: number;
  readonly rule: string | undefined;

  constructor(status: number, message: string, rule?: string) {
    super(message);
    this.status = status;
    this.rule = rule;
  }
}

/** Asking again may help. */
export const isTransient = (error: unknown): boolean =>
  !(error instanceof ApiError) || error.status === 0 || error.status === 429 || error.status >= 500;

/** In place of the hub's words for `wrong_csrf`, which are for a programmer. */
const REPLACED = "the session was replaced in another tab, so nothing was done. Try again";

let csrf = "";

export function rememberCsrf(token: string): void {
  csrf = token;
}

const UNREACHABLE = "the hub cannot be reached";
const UNANSWERED =
  "the hub did not answer, so this may or may not have been done. It is safe to try again: it will not be done twice";

/** Gives a response only if it is a success. Anything else is thrown as an `ApiError`. */
export async function send(request: Request): Promise<Response> {
  const response = await fetch(request).catch((error: unknown) => {
    throw request.signal.aborted ? error : new ApiError(0, UNREACHABLE);
  });
  if (response.ok) return response;
  const { rule, detail } = await response.json().catch(() => ({}));
  throw new ApiError(response.status, rule === "wrong_csrf" ? REPLACED : (detail ?? `HTTP ${response.status}`), rule);
}

/** Long numbers keep their digits. The client calls `json()` only on a response whose length is stated. */
async function sendExact(request: Request): Promise<Response> {
  const response = await send(request);
  const bytes = await response.arrayBuffer().catch((error: unknown) => {
    throw request.signal.aborted ? error : new ApiError(0, UNREACHABLE);
  });
  const { status } = response;
  const headers = new Headers(response.headers);
  headers.set("content-length", String(bytes.byteLength));
  return Object.assign(new Response(bytes.byteLength > 0 ? bytes : null, { status, headers }), {
    json: async () => parseExact(new TextDecoder().decode(bytes)),
  });
}

/** A reply with no rule is a proxy's, and a failure of the hub may have come after the change. */
const leavesInDoubt = ({ rule }: ApiError): boolean => [undefined, "internal", "store_unavailable"].includes(rule);

/** The hub did not get as far as the key, so an earlier try may still have been carried out. */
const turnedAway = ({ status, rule }: ApiError): boolean =>
  [401, 429, 503].includes(status) || rule === "wrong_csrf" || rule === "request_in_progress";

/** After this error, the write may or may not have been carried out, and the same request finds out which. */
export const isOutcomeUnknown = (error: unknown): boolean =>
  !(error instanceof ApiError) || (leavesInDoubt(error) && isTransient(error)) || turnedAway(error);

/** The hub had carried this write out before, and has only repeated its reply. */
export const isReplayed = ({ headers }: Response): boolean => headers.has("idempotent-replayed");

/** Every write goes under a key, which the same request uses again until its outcome is known. */
async function sendWrite(request: Request): Promise<Response> {
  const key = await keyFor(request);
  request.headers.set("idempotency-key", `"${key}"`);
  try {
    const response = await sendExact(request);
    answered(key, request);
    return response;
  } catch (error) {
    if (!(error instanceof ApiError)) throw error;
    if (leavesInDoubt(error) && isTransient(error))
      throw new ApiError(
        error.status,
        error.rule ? `${error.message}. It is safe to try again` : UNANSWERED,
        error.rule,
      );
    if (!turnedAway(error)) answered(key);
    throw error;
  }
}

/** These are POSTs only because they take a body. They change nothing. */
const ONLY_READS = /\/(preview|explain)$/;

function sendCall(request: Request): Promise<Response> {
  if (request.method === "GET") return sendExact(request);
  request.headers.set("legate-csrf", csrf);
  const onlyReads = request.method === "POST" && ONLY_READS.test(new URL(request.url).pathname);
  return onlyReads ? sendExact(request) : sendWrite(request);
}

export const api = createClient<paths>({
  baseUrl: location.origin + BASE_PATH,
  fetch: sendCall,
  bodySerializer: (value) => writeExact(value),
});

/** The body of a call's answer. */
export async function body<Data>(call: Promise<{ data?: Data }>): Promise<Data> {
  return (await call).data as Data;
}

/** The options of a call whose path has one `{id}`. */
export const at = (id: string): { params: { path: { id: string } } } => ({ params: { path: { id } } });
