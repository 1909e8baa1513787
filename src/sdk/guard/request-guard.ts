import type { X509Certificate } from "node:crypto";
import type { IncomingMessage } from "node:http";
import { type Span, SpanKind } from "@opentelemetry/api";
import { PROOF_ALGORITHMS } from "../../authority/dpop.ts";
import { excess, scopesFault } from "../../authority/scope.ts";
import { ANY_ORIGIN } from "../../net/cors.ts";
import { challengeHeaders } from "../../net/possession.ts";
import { clientCertificate, type Presented, type Proxies } from "../../net/presented.ts";
import { HubLink } from "../hub-link.ts";
import { startSpan, traceOf } from "../trace.ts";
import { Reporter } from "./reporter.ts";
import { type Access, type Refusal, Verifier, type VerifierOptions } from "./verifier.ts";

export interface GuardOptions extends Omit<VerifierOptions, "agentCredentials"> {
  /** This resource's public URL, for its metadata. Default: its `url` at the hub. */
  url?: string;
}

/** As much of a request as a guard looks at. */
export interface GuardedRequest {
  authorization: string | null | undefined;
  method: string;
  /** It goes into the journal, without its query. */
  path: string;
  /** The `DPoP` header. */
  dpop?: string | null;
  /** The header of W3C Trace Context. */
  traceparent?: string | null;
  /** The client's certificate, for tokens that are bound to one. */
  certificate?: X509Certificate;
}

/** One request. Its `headers` are an object of its own. */
export type IncomingRequest = Presented & { method: string; path: string; span?: Span };

/** A reply that is ready to send. */
export interface Answer {
  status: number;
  headers: Record<string, string>;
  body: object;
}

/** Either the access, or the refusal to send. */
export type Checked = { access: Access; refusal?: undefined } | { access?: undefined; refusal: Answer };

const METADATA_PATH = "/.well-known/oauth-protected-resource";

export function scopeRefusal(access: Access, needed: string[]): Refusal | undefined {
  const fault = scopesFault(needed);
  if (fault)
    return { status: 400, error: "invalid_request", reason: `the request does not map to a scope: ${fault}`, access };
  const missing = excess(access.scope, needed);
  if (missing.length === 0) return undefined;
  const reason = `the token lacks the scope ${missing.join(" ")}; the task must be handed that scope`;
  return { status: 403, error: "insufficient_scope", reason, access };
}

/** The check that every adapter shares: the token, the scope, and the report. */
export class RequestGuard {
  readonly link: HubLink;
  readonly verifier: Verifier;
  readonly #reporter: Reporter;
  readonly #url: string | undefined;
  readonly #proxies: Proxies | undefined;
  /** A request that passes two guards is one request, and its proof is not a replay. */
  readonly #fetches = new WeakMap<Request, IncomingRequest>();

  constructor(options: GuardOptions) {
    this.link = new HubLink(options);
    this.verifier = new Verifier(this.link, options.maxFeedAgeMs);
    this.#reporter = new Reporter(this.link);
    this.#url = options.url;
    this.#proxies = options.proxies;
  }

  from({ authorization, dpop, traceparent, method, path, certificate }: GuardedRequest): IncomingRequest {
    const headers = {
      authorization: authorization ?? undefined,
      dpop: dpop ?? undefined,
      traceparent: traceparent ?? undefined,
    };
    return { headers, method, path, urls: () => this.#urlsOf(path), certificate: () => certificate };
  }

  fromNode(request: IncomingMessage & { originalUrl?: string }): IncomingRequest {
    const { headers, method = "GET", originalUrl, url = "/" } = request;
    const path = originalUrl ?? url;
    return {
      headers,
      method,
      path,
      urls: () => this.#urlsOf(path),
      certificate: () => clientCertificate(request, this.#proxies),
    };
  }

  fromFetch(request: Request): IncomingRequest {
    const { headers, method, url } = request;
    const [authorization, dpop, traceparent] = ["authorization", "dpop", "traceparent"].map((name) =>
      headers.get(name),
    );
    const incoming =
      this.#fetches.get(request) ??
      this.from({ authorization, dpop, traceparent, method, path: new URL(url).pathname });
    if (dpop !== null) this.#fetches.set(request, incoming);
    return incoming;
  }

  /** A proof is for this resource's own URL, whatever the Host header says. A proxy may have stripped its path. */
  #urlsOf(path: string): string[] {
    const base = this.#url ?? this.verifier.self?.url;
    return base ? [new URL(base).origin + path, base.replace(/\/+$/, "") + path] : [];
  }

  /** `objection` is an adapter's own reason to refuse a valid token. */
  async check(incoming: IncomingRequest, scope: string | string[], objection?: Refusal): Promise<Checked> {
    const { method, path } = incoming;
    const needed = typeof scope === "string" ? [scope] : scope;
    const verdict = await this.verifier.verify(incoming);
    let refusal = verdict.reason === undefined ? (objection ?? scopeRefusal(verdict.access, needed)) : verdict;
    if (verdict.access && this.verifier.self?.kind === "resource") {
      const query = path.indexOf("?");
      const recorded = path.slice(0, query < 0 ? 1024 : Math.min(query, 1024));
      const reported = this.#reporter.add(
        verdict.access,
        method,
        recorded,
        refusal && scopesFault(needed) ? [] : needed,
        refusal?.reason,
      );
      if (!reported)
        refusal ??= {
          status: 503,
          error: "temporarily_unavailable",
          reason: "too many accesses are waiting to be put on record; check that this resource can reach the hub",
        };
    }
    const trace = traceOf(incoming.headers, verdict.reason === undefined ? verdict.claims : undefined);
    if (trace) {
      incoming.span = startSpan("guard", SpanKind.INTERNAL, trace, {
        "legate.resource.id": this.link.id,
        "legate.delegation.id": verdict.access?.delegation,
        "error.type": refusal && (refusal.error ?? "unauthorized"),
      });
      incoming.span.end();
    }
    return refusal ? { refusal: await this.answer(refusal, needed) } : { access: verdict.access as Access };
  }

  /** RFC 6750 §3, with the pointer to the metadata of RFC 9728 §5.1. */
  async answer({ status, error, reason, unproved }: Refusal, needed: string[] = []): Promise<Answer> {
    const body = { error: error ?? "unauthorized", error_description: reason };
    if (status === 503) return { status, headers: { "retry-after": "1" }, body };
    const url = await this.#publicUrl();
    const headers = challengeHeaders(
      {
        realm: this.link.id,
        error,
        error_description: error && reason,
        scope: needed.length > 0 && !scopesFault(needed) ? needed.join(" ") : undefined,
        resource_metadata: url && new URL(url).origin + METADATA_PATH + new URL(url).pathname.replace(/\/$/, ""),
      },
      unproved,
    );
    return { status, headers, body };
  }

  isMetadataRequest({ method, path }: IncomingRequest): boolean {
    return (
      (method === "GET" || method === "OPTIONS") &&
      path.startsWith(METADATA_PATH) &&
      /^($|[/?])/.test(path.slice(METADATA_PATH.length))
    );
  }

  /** RFC 9728 §2. */
  async metadata(): Promise<Answer> {
    const resource = await this.#publicUrl();
    if (!resource)
      return this.answer({
        status: 503,
        error: "temporarily_unavailable",
        reason: "this resource's url is not known yet; give it a url at the hub, or pass url to createGuard",
      });
    const body = {
      resource,
      authorization_servers: [this.link.url],
      bearer_methods_supported: ["header"],
      dpop_signing_alg_values_supported: PROOF_ALGORITHMS,
      scopes_supported: this.verifier.self?.scope,
    };
    return { status: 200, headers: { ...ANY_ORIGIN }, body };
  }

  async close(): Promise<void> {
    this.verifier.close();
    await this.#reporter.close();
  }

  async #publicUrl(): Promise<string | undefined> {
    if (!this.#url) await this.verifier.contact();
    return this.#url ?? this.verifier.self?.url;
  }
}
