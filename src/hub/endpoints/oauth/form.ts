import type { FastifyRequest } from "fastify";
import { type Budget, readBudget } from "../../../authority/budget.ts";
import { scopesFault, splitScopes } from "../../../authority/scope.ts";
import { parseExactJson } from "../../../net/json.ts";
import { OAuthError } from "../../domain/credentials/oauth-error.ts";
import { MAX_INTENT_LENGTH } from "../../domain/delegation/delegations.ts";
import type { DelegateRequest } from "../../domain/delegation/request.ts";
import { budgets, type PrincipalBudget } from "../../platform/config/budgets.ts";

/** @limit Delegations and policies: `wait_lease` is at most {MAX_WAIT_LEASE_SECONDS}. */
const MAX_WAIT_LEASE_SECONDS = 3_600;

/** In a garbled form, a name may be part of a secret. */
const named = (name: string): string => (/^[a-z_]{1,24}$/.test(name) ? name : "a parameter");

/** OpenID Connect Core §5.4. Beside `openid`, these ask for facts about the user and for no authority. */
const CLAIM_SCOPES = ["profile", "email", "address", "phone"];

/** The parameters of a request to an OAuth endpoint. */
export class Form {
  readonly #values = new Map<string, string>();
  /** What is wrong with the form as a whole. It waits until the client is known, so that it can be put on record. */
  readonly fault: OAuthError | undefined;

  /** With `only`, other parameters are ignored, whatever is wrong with them. */
  constructor(body: string, only?: string[]) {
    for (const [name, value] of new URLSearchParams(body)) {
      // RFC 6749 §3.2: an empty parameter counts as omitted, and none may be repeated.
      if (value === "" || (only && !only.includes(name))) continue;
      if (this.#values.has(name)) {
        const code = name === "audience" || name === "resource" ? "invalid_target" : "invalid_request";
        this.fault ??= new OAuthError(code, `${named(name)} is given more than once`);
      } else if (value.includes("\0")) {
        this.fault ??= new OAuthError("invalid_request", `${named(name)} holds a NUL character`);
      } else {
        this.#values.set(name, value);
      }
    }
  }

  get(name: string): string | undefined {
    return this.#values.get(name);
  }

  require(name: string): string {
    const value = this.get(name);
    if (value === undefined) throw new OAuthError("invalid_request", `${name} is required`);
    return value;
  }

  scope(): string[] | undefined {
    const text = this.get("scope");
    if (text === undefined) return undefined;
    const scopes = splitScopes(text);
    const fault = scopes.length === 0 ? "scope holds only spaces" : scopesFault(scopes);
    if (fault) throw new OAuthError("invalid_scope", fault);
    return scopes;
  }

  /** The scope of a sign-in. Clients add OpenID Connect's scopes by habit, and RFC 6749 §3.3 lets the hub ignore them. */
  signInScope(): string[] | undefined {
    const asked = this.scope() ?? [];
    const ignored = ["openid", "offline_access", ...(asked.includes("openid") ? CLAIM_SCOPES : [])];
    const scope = asked.filter((one) => !ignored.includes(one));
    return scope.length > 0 ? scope : undefined;
  }

  budget(): Budget | undefined {
    const text = this.get("budget");
    if (text === undefined) return undefined;
    const parsed = parseExactJson(text);
    const budget = "fault" in parsed ? `${parsed.fault}; write it as {"usd": 50}` : readBudget(parsed.value);
    if (typeof budget === "string") throw new OAuthError("invalid_request", `budget ${budget}`);
    return budget;
  }

  /** A consent's budgets, in the shape of a principal's. */
  budgets(): PrincipalBudget[] | undefined {
    const text = this.get("budgets");
    if (text === undefined) return undefined;
    const parsed = parseExactJson(text);
    const read = budgets.safeParse("fault" in parsed ? undefined : parsed.value);
    if (read.success) return read.data;
    const [issue] = read.error.issues;
    const fault = issue?.path.length
      ? `.${issue.path.join(".")}: ${issue.message}`
      : ` must be a JSON list such as [{"unit": "usd", "limit": 50, "per": "1d"}]: ${issue?.message}`;
    throw new OAuthError("invalid_request", `budgets${fault.slice(0, 256)}`);
  }

  /** For a request that opens no delegation. To ignore a budget would leave its sender taking the token for limited. */
  refuseBudget(): void {
    if (this.get("budget") === undefined) return;
    throw new OAuthError(
      "invalid_request",
      "budget limits a new delegation, and this request opens none; give it in the request that hands work to an agent",
    );
  }

  /** What any grant that opens a delegation may say about it. */
  handoff(): Pick<DelegateRequest, "intent" | "skill" | "content" | "room" | "share" | "ttl" | "budget"> {
    const [intent, ttl] = [this.get("intent"), this.get("delegation_ttl")];
    if (intent && intent.length > MAX_INTENT_LENGTH) {
      throw new OAuthError("invalid_request", `intent is longer than ${MAX_INTENT_LENGTH} characters`);
    }
    if (ttl !== undefined && !/^[1-9]\d{0,9}$/.test(ttl)) {
      throw new OAuthError("invalid_request", "delegation_ttl must be a positive whole number of seconds");
    }
    const [skill, share, declared] = [this.get("skill"), this.get("share"), this.get("content")];
    if (skill && skill.length > 128) throw new OAuthError("invalid_request", "skill is longer than 128 characters");
    if (skill && /\p{Cc}/u.test(skill)) throw new OAuthError("invalid_request", "skill holds a control character");
    if (share !== undefined && share !== "history") throw new OAuthError("invalid_request", "share must be history");
    const content = declared === undefined ? { value: undefined } : parseExactJson(declared);
    if ("fault" in content) throw new OAuthError("invalid_request", `content ${content.fault}`);
    return {
      intent,
      skill,
      content: content.value,
      share: share !== undefined,
      room: this.get("room"),
      budget: this.budget(),
      ttl: ttl === undefined ? undefined : Number(ttl) * 1000,
    };
  }

  /** In milliseconds. */
  waitLease(): number | undefined {
    const seconds = this.get("wait_lease");
    if (seconds === undefined) return undefined;
    if (/^[1-9]\d{0,3}$/.test(seconds) && Number(seconds) <= MAX_WAIT_LEASE_SECONDS) return Number(seconds) * 1000;
    throw new OAuthError(
      "invalid_request",
      `wait_lease must be a whole number of seconds from 1 to ${MAX_WAIT_LEASE_SECONDS}`,
    );
  }
}

export const formOf = ({ body }: FastifyRequest, only?: string[]): Form =>
  new Form((body as string | undefined) ?? "", only);
