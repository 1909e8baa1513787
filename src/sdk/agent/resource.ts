import { NetworkError } from "../../net/http.ts";
import { LegateError, rethrow } from "../error.ts";
import type { HubLink } from "../hub-link.ts";

export interface ResourceOptions {
  /** Default: what the task's scope and the resource's ceiling have in common. */
  scope?: string;
  /** "handoff" shows the token that the task came with, to a resource that accepts those. Default: "held". */
  token?: "held" | "handoff";
}

/** A protected API, called with the task's authority. */
export interface Resource {
  /** Like `fetch`, for a path below the resource's URL. Redirects are not followed. */
  fetch(path: string, init?: RequestInit): Promise<Response>;
  /** Gets JSON. Throws a `LegateError` for any status but success. */
  get<Body = unknown>(path: string): Promise<Body>;
}

export function resourceAt(link: HubLink, id: string, token: () => Promise<string>, signal: AbortSignal): Resource {
  let base: URL | undefined;

  async function locate(path: string): Promise<URL> {
    if (!base) {
      const { url } = await link.api<{ url?: string }>("GET", `resources/${encodeURIComponent(id)}`);
      if (!url) throw new LegateError("unreachable", `${id} has no url at the hub`);
      base = new URL(url.replace(/\/*$/, "/"));
    }
    const url = /^https?:/i.test(path) ? new URL(path) : new URL(`./${path.replace(/^\/+/, "")}`, base);
    // A path may come from a hostile prompt or a Link header. The token goes to its own resource only.
    if (!`${url.origin}${url.pathname}/`.startsWith(base.href))
      throw new LegateError("invalid_request", `that path leaves the resource ${id}`);
    return url;
  }

  async function call(path: string, init: RequestInit = {}): Promise<Response> {
    const headers = new Headers(init.headers);
    headers.set("authorization", `Bearer ${await token()}`);
    const url = await locate(path);
    return fetch(url, { signal, ...init, headers, redirect: "manual" }).catch((error: Error) =>
      rethrow(error.cause && !signal.aborted ? new NetworkError(url.href, error.cause) : error),
    );
  }

  return {
    fetch: call,
    async get<Body>(path: string): Promise<Body> {
      const response = await call(path, { headers: { accept: "application/json" } });
      if (response.ok) return (await response.json()) as Body;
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
