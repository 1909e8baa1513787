import { fetch as undiciFetch } from "undici";
import { readChunks, TooLarge } from "../../net/body.ts";
import { outboundFetch, withDpopProof } from "../../net/http.ts";
import { parseJson } from "../../net/json.ts";
import { NetworkError } from "../../net/network-error.ts";
import { isProxied } from "../../net/proxy.ts";
import { LegateError, rethrow, withAdvice } from "../error.ts";
import type { HubLink } from "../hub-link.ts";
import type { OnWaiting } from "../polling.ts";
import { traceHeaders } from "../trace.ts";
import { unlessRefused, untilRun } from "./proxied.ts";
import { type Tool, ToolClient, type ToolOptions, type ToolResult } from "./tools.ts";

/** @limit Library and CLI: A resource's reply to `get` is at most {MAX_JSON_BYTES}. */
const MAX_JSON_BYTES = 64 * 1024 * 1024;
/** A step up that URL parsing leaves alone, but that some servers take: beside an encoded slash, or before `;`. */
const HIDDEN_STEP_UP = /(\/|%2f|%5c)(\.|%2e){2}($|[/;]|%2f|%5c)/i;

export interface ResourceOptions {
  /** Default: what the task's scope and the resource's ceiling have in common. */
  scope?: string;
  /** "handoff" presents the token that the task came with, to a resource that accepts those. Default: "held". */
  token?: "held" | "handoff";
}

/**
 * A protected API or MCP server, called with the task's authority. Where the hub serves it, a call waits for approval
 * or for the user's account, and a refusal is thrown as a `LegateError` whose `code` is its rule.
 */
export interface Resource {
  /** Like `fetch`, for a path below the resource's URL. Redirects are not followed. */
  fetch(path: string, init?: RequestInit): Promise<Response>;
  /** Gets JSON, of 64 MiB at most. Throws a `LegateError` for any status but success. */
  get<Body = unknown>(path: string): Promise<Body>;
  /** The tools of an MCP server. Through the hub, they are those that the task could call. */
  listTools(): Promise<Tool[]>;
  callTool(name: string, input?: Record<string, unknown>, options?: ToolOptions): Promise<ToolResult>;
}

interface Place {
  url: string;
  /** The hub serves it. */
  proxied: boolean;
  protocol?: string;
}

interface Caller {
  token(proxied: boolean): Promise<string>;
  /** Aborts when the task ends. */
  signal: AbortSignal;
  onWaiting: OnWaiting;
}

async function jsonOf(id: string, response: Response, signal: AbortSignal): Promise<unknown> {
  if (!response.body) return undefined;
  const bytes = await readChunks(response.body, MAX_JSON_BYTES).catch((error: Error) => {
    signal.throwIfAborted();
    if (error instanceof TooLarge) throw new LegateError("resource_failed", `${id} answered, but ${error.message}`);
    return rethrow(new NetworkError(response.url, error));
  });
  const parsed = parseJson(new TextDecoder().decode(bytes));
  if ("fault" in parsed) throw new LegateError("resource_failed", `the answer of ${id} ${parsed.fault}`);
  return parsed.value;
}

/** A stream could not be sent again, with a nonce or after an approval, and undici's `fetch` does not know Node's `FormData`. */
async function buffered(init: RequestInit): Promise<RequestInit> {
  if (!init.body || typeof init.body === "string") return init;
  const whole = new Response(init.body, { headers: init.headers });
  return { ...init, headers: whole.headers, body: await whole.arrayBuffer() };
}

async function placeOf(link: HubLink, id: string): Promise<Place> {
  const path = `resources/${encodeURIComponent(id)}`;
  const { url, protocol } = await link
    .api<{ url?: string; protocol?: string }>("GET", path)
    .catch((error: LegateError) => {
      if (error.code !== "not_found") throw error;
      const missing = new LegateError(
        error.code,
        `the hub has no resource ${id} that ${link.id} may see`,
        error.status,
      );
      throw withAdvice(missing, "find the id with `legate resources list`");
    });
  if (protocol) return { url: `${link.url}/${path}${protocol === "mcp" ? "/mcp" : ""}`, proxied: true, protocol };
  if (!url) throw new LegateError("unreachable", `${id} has no url at the hub; an admin must set one for the resource`);
  return { url, proxied: false };
}

export function resourceAt(link: HubLink, id: string, { token, signal, onWaiting }: Caller): Resource {
  let known: Place | undefined;
  let tools: ToolClient | undefined;
  // A signal of its own, since `fetch` leaves its listener on the one that it is given.
  const withTask = (own?: AbortSignal | null): AbortSignal => AbortSignal.any(own ? [signal, own] : [signal]);

  async function place(): Promise<Place> {
    known ??= await placeOf(link, id);
    return known;
  }

  async function locate(path: string): Promise<URL> {
    const base = new URL((await place()).url.replace(/\/*$/, "/"));
    const url = /^https?:/i.test(path) ? URL.parse(path) : new URL(`./${path.replace(/^\/+/, "")}`, base);
    // A path may come from a hostile prompt or a Link header. The token goes to its own resource only.
    if (!url || !`${url.origin}${url.pathname}/`.startsWith(base.href) || HIDDEN_STEP_UP.test(url.pathname))
      throw new LegateError("invalid_request", `that path leaves the resource ${id}; give a path below its URL`);
    return url;
  }

  async function send(path: string, init: RequestInit): Promise<Response> {
    const stop = withTask(init.signal);
    stop.throwIfAborted();
    const url = await locate(path);
    const { headers: credentials, dpop, dispatcher } = link.identity.present(await token((await place()).proxied));
    // Node's own fetch does not take this undici's dispatcher.
    const fetchWith = (dispatcher ? undiciFetch : outboundFetch) as typeof fetch;
    const request = dpop || dispatcher || isProxied(url) ? await buffered(init) : init;
    const headers = { ...traceHeaders(), ...Object.fromEntries(new Headers(request.headers)), ...credentials };
    const attempt = (more?: Record<string, string>): Promise<Response> =>
      fetchWith(url, {
        ...request,
        ...(dispatcher && ({ dispatcher } as object)),
        signal: stop,
        headers: { ...headers, ...more },
        redirect: "manual",
      }).catch((error: Error) =>
        rethrow(error.cause && !stop.aborted ? new NetworkError(url.href, error.cause) : error),
      );
    if (!dpop) return attempt();
    const method = (init.method ?? "GET").toUpperCase();
    return withDpopProof(dpop, method, url.href, async (proof) => {
      const answer = await attempt({ dpop: proof });
      const nonce = answer.headers.get("dpop-nonce");
      return { answer, status: answer.status, nonce, discard: () => answer.body?.cancel() };
    });
  }

  async function call(path: string, init: RequestInit = {}): Promise<Response> {
    signal.throwIfAborted();
    if (!(await place()).proxied) return send(path, init);
    const request = await buffered(init);
    return untilRun(async () => unlessRefused(await send(path, request)), withTask(init.signal), onWaiting);
  }

  async function mcp(): Promise<[ToolClient, Place]> {
    const found = await place();
    if (found.protocol === "http") throw new LegateError("invalid_request", `${id} is an HTTP API; call it with fetch`);
    // The client expects a 405 where there is no standing stream, so only a message's refusal is thrown.
    tools ??= new ToolClient(id, (url, init = {}) => (init.method === "POST" ? call : send)(String(url), init), signal);
    return [tools, found];
  }

  return {
    fetch: call,
    async listTools(): Promise<Tool[]> {
      const [client, { url }] = await mcp();
      return client.list(url);
    },
    async callTool(name, input = {}, { signal: own, onProgress } = {}): Promise<ToolResult> {
      const [[client, found], signal] = [await mcp(), withTask(own)];
      return untilRun(() => client.call(found, { name, arguments: input }, { signal, onProgress }), signal, onWaiting);
    },
    async get<Body>(path: string): Promise<Body> {
      const response = await call(path, { headers: { accept: "application/json" } });
      if (response.ok) return (await jsonOf(id, response, signal)) as Body;
      await response.body?.cancel();
      const challenge = response.headers.get("www-authenticate") ?? "";
      const [code, why] = [/error="([^"]*)"/, /error_description="([^"]*)"/].map(
        (pattern) => pattern.exec(challenge)?.[1],
      );
      throw new LegateError(
        code ?? "resource_failed",
        `${id} answered HTTP ${response.status}${why ? `: ${why}` : ""}`,
        response.status,
      );
    },
  };
}
