import { excess, scopesFault } from "../../authority/scope.ts";
import { bearerChallenge } from "../../net/challenge.ts";
import { HubLink } from "../hub-link.ts";
import { Reporter } from "./reporter.ts";
import { type Access, type Refusal, Verifier, type VerifierOptions } from "./verifier.ts";

export interface GuardOptions extends VerifierOptions {
  /** This resource's public URL, for its metadata. Default: its `url` at the hub. */
  url?: string;
}

/** As much of a request as a guard looks at. */
export interface GuardedRequest {
  authorization: string | null | undefined;
  method: string;
  /** It goes into the journal, without its query. */
  path: string;
}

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
  return { status: 403, error: "insufficient_scope", reason: `the token lacks the scope ${missing.join(" ")}`, access };
}

/** The judgement that every adapter shares: the token, the scope, and the report. */
export class Checkpoint {
  readonly link: HubLink;
  readonly verifier: Verifier;
  readonly #reporter: Reporter;
  readonly #url: string | undefined;

  constructor(options: GuardOptions) {
    this.link = new HubLink(options);
    this.verifier = new Verifier(this.link, options.maxFeedAgeMs);
    this.#reporter = new Reporter(this.link);
    this.#url = options.url;
  }

  /** `objection` is an adapter's own reason to refuse a valid token. */
  async check(
    { authorization, method, path }: GuardedRequest,
    scope: string | string[],
    objection?: Refusal,
  ): Promise<Checked> {
    const needed = typeof scope === "string" ? [scope] : scope;
    const verdict = await this.verifier.verify(authorization);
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
          reason: "too many accesses are waiting to be put on record",
        };
    }
    return refusal ? { refusal: await this.answer(refusal, needed) } : { access: verdict.access as Access };
  }

  /** RFC 6750 §3, with the pointer to the metadata of RFC 9728 §5.1. */
  async answer({ status, error, reason }: Refusal, needed: string[] = []): Promise<Answer> {
    const body = { error: error ?? "unauthorized", error_description: reason };
    if (status === 503) return { status, headers: { "retry-after": "1" }, body };
    const url = await this.#publicUrl();
    const challenge = bearerChallenge({
      realm: this.link.id,
      error,
      error_description: error && reason,
      scope: needed.length > 0 && !scopesFault(needed) ? needed.join(" ") : undefined,
      resource_metadata: url && new URL(url).origin + METADATA_PATH + new URL(url).pathname.replace(/\/$/, ""),
    });
    return { status, headers: { "www-authenticate": challenge }, body };
  }

  isMetadataRequest({ method, path }: Omit<GuardedRequest, "authorization">): boolean {
    return method === "GET" && path.startsWith(METADATA_PATH) && /^($|[/?])/.test(path.slice(METADATA_PATH.length));
  }

  /** RFC 9728 §2. */
  async metadata(): Promise<Answer> {
    const resource = await this.#publicUrl();
    if (!resource)
      return this.answer({
        status: 503,
        error: "temporarily_unavailable",
        reason: "this resource's url is not known yet",
      });
    const body = {
      resource,
      authorization_servers: [this.link.url],
      bearer_methods_supported: ["header"],
      scopes_supported: this.verifier.self?.scope,
    };
    return { status: 200, headers: {}, body };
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
