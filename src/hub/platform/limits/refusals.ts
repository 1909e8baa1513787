import type { Logger } from "pino";
import { append } from "../journal/append.ts";
import type { Store } from "../store/index.ts";
import { Buckets } from "./buckets.ts";
import { keyOf, type RateLimitKey } from "./key.ts";
import { Quota } from "./quota.ts";
import type { RateLimits } from "./settings.ts";

const MINUTE = 60_000;

/** A credential that proved nothing. No member holds text that the sender chose. */
export interface Failure {
  rule:
    | "wrong_secret"
    | "wrong_assertion"
    | "wrong_workload_token"
    | "wrong_certificate"
    | "invalid_api_key"
    | "invalid_logout_token"
    | "too_many_guesses";
  route: string;
  address: string;
  /** The principal that it named, if there is one of that name. */
  target?: string;
}

/** Every bound on recording refusals, so that a flood of them is no flood of journal entries or log lines. */
export class RefusalThrottle {
  readonly #quotas = {
    /** For each rate-limit key and rule together. */
    limited: new Quota(10 * MINUTE, 1),
    /** Anyone can fail to authenticate: in all, of one cause, and of that cause at one address. */
    failure: new Quota(10 * MINUTE, 60, 3, 1),
    /** Anyone can claim to be a hub: in all, and of one cause. */
    stranger: new Quota(MINUTE, 20, 1),
    /** Any of a peer's users has an old token, with its signature, to send again: of one peer, and of one cause. */
    peer: new Quota(MINUTE, 200, 5),
    /** An agent that flaps: its connections, disconnections and refused handshakes together. */
    connection: new Quota(10 * MINUTE, 20),
  };
  /** A principal's refusals are recorded at the rate that its requests are allowed. */
  readonly #principals = new Buckets();
  readonly #store: Store;
  readonly #log: Logger;
  readonly #rateOf: (key: RateLimitKey) => RateLimits;

  constructor(store: Store, log: Logger, rateOf: (key: RateLimitKey) => RateLimits) {
    this.#store = store;
    this.#log = log;
    this.#rateOf = rateOf;
    this.#quotas.failure.onExcess = (_, from, count) => {
      const data = { rule: "too_many_failures", count, since: new Date(from).toISOString() };
      log.warn(data, "more authentications failed than were recorded one by one");
      this.#journalFailure({ data });
    };
  }

  /** Counts a refusal, and says whether it gets an entry. Strangers share one `id`. */
  allows(kind: "principal" | "peer" | "stranger" | "connection", id: string, cause: string = ""): boolean {
    if (kind !== "principal") return this.#quotas[kind].take(id, cause);
    // Some routes are never limited, and their refusals must be.
    const { rate, burst } = this.#rateOf({ kind, id });
    if (this.#principals.take(id, rate, burst) === 0) return true;
    const reason = `${id} is refused so often that not every refusal is recorded`;
    this.recordLimited({ kind, id }, "too_many_refusals", reason);
    return false;
  }

  /** Says who is told how many of an agent's connections got no entry in a period. */
  onFlapping(listener: Quota["onExcess"]): void {
    this.#quotas.connection.onExcess = listener;
  }

  recordLimited(limitKey: RateLimitKey, rule: string, reason: string): void {
    // Addresses are many and prove nothing, so they share one line in the log, and get no entry.
    const key = `${limitKey.kind === "address" ? "" : keyOf(limitKey)} ${rule}`;
    if (!this.#quotas.limited.take(key)) return;
    this.#log.warn({ rule }, reason);
    if (limitKey.kind === "address") return;
    const actor = limitKey.kind === "principal" ? limitKey.id : undefined;
    this.#store
      .write((batch) => append(batch, { type: "request.refused", actor, data: { route: "any", rule, reason } }))
      .catch(() => this.#quotas.limited.end(key));
  }

  recordFailure({ rule, route, address, target }: Failure): void {
    if (!this.#quotas.failure.take("", `${rule} ${route} ${target ?? ""}`, address)) return;
    this.#log.warn({ rule, route, address, principal: target }, "an authentication failed");
    this.#journalFailure({ target, data: { rule, route }, content: { address } });
  }

  /** Records the counts of the periods that are over. */
  sweep(): void {
    for (const quota of Object.values(this.#quotas)) if (quota.onExcess) quota.sweep();
  }

  /** Records the counts so far, as the node stops. */
  close(): void {
    for (const quota of Object.values(this.#quotas)) quota.end();
  }

  /** No reply waits for this, since its delay would show which names exist. */
  #journalFailure(entry: Omit<Parameters<typeof append>[1], "type">): void {
    this.#store
      .write((batch) => append(batch, { type: "sign_in.refused", ...entry }))
      .catch((err: unknown) => this.#log.error({ err }, "a failed authentication could not be journaled"));
  }
}
