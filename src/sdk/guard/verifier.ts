import { setTimeout as sleep } from "node:timers/promises";
import { audiencesOf, chainOf, type DelegationClaims } from "../../authority/claims.ts";
import { FEED_HEARTBEAT_MS, type FeedMessage } from "../../authority/feed.ts";
import { splitScopes } from "../../authority/scope.ts";
import { type PublicKey, type TokenChecker, tokenChecker } from "../../authority/token.ts";
import { type Backoff, backoffMs } from "../../net/backoff.ts";
import { checkPossession, type PresentedToken, tokenIn, type Unproved } from "../../net/possession.ts";
import type { Presented, Proxies } from "../../net/presented.ts";
import type { Credentials } from "../credentials.ts";
import { LegateError } from "../error.ts";
import type { HubLink } from "../hub-link.ts";
import { ReplayCache } from "./replay-cache.ts";
import { Revocations } from "./revocations.ts";

export interface VerifierOptions extends Credentials {
  /** After this long without word from the hub's revocation feed, every request is refused. Default 10,000; at least 2,000. */
  maxFeedAgeMs?: number;
  /** The proxies that terminate TLS in front. A client certificate in a header counts only from these. */
  proxies?: Proxies;
}

/** What a token that was accepted stands for. */
export interface Access {
  /** The user first, the agent that is acting last. */
  readonly chain: readonly string[];
  readonly scope: readonly string[];
  /** "held": only the last agent could have presented it. "handoff": its delegator could have, too. */
  readonly kind: "handoff" | "held";
  readonly delegation: string;
  readonly room: string;
  /** SHA-256 of the user's original request, in base64url. */
  readonly intentDigest: string;
  /** The one skill that the handoff is for, if it names one. */
  readonly skill?: string;
  /** The token is the gateway's, which has already decided what its caller may do to a task. */
  readonly relayed?: true;
}

export interface Refusal {
  status: 400 | 401 | 403 | 503;
  /** RFC 6750 §3.1. A request with no token gets none. */
  error?: "invalid_request" | "invalid_token" | "insufficient_scope" | "temporarily_unavailable" | Unproved["error"];
  unproved?: Unproved;
  reason: string;
  /** Set if the token is the hub's own, so that the refusal can be put on record. */
  access?: Access;
  /** The status of the token's delegation, if nothing is wrong but that it has ended. */
  ended?: string;
}

type Verdict = { access: Access; token: string; claims: DelegationClaims; reason?: undefined } | Refusal;

const FIRST_CONTACT_MS = 3_000;
const FEED_BACKOFF: Backoff = { firstMs: 20, maxMs: 1_000 };

const invalid = (reason: string, access?: Access): Refusal => ({ status: 401, error: "invalid_token", reason, access });
const unavailable = (reason: string): Refusal => ({ status: 503, error: "temporarily_unavailable", reason });

/** Checks tokens locally, against the hub's keys and its revocation feed. */
export class Verifier {
  /** This principal as the hub has it, once the hub has been reached. */
  self: { kind: string; url?: string; scope: string[]; binding?: string } | undefined;
  readonly #link: HubLink;
  readonly #maxFeedAgeMs: number;
  readonly #stop = new AbortController();
  readonly #revocations = new Revocations();
  readonly #accesses = new WeakMap<DelegationClaims, Access>();
  readonly #watchers = new Map<string, { claims: DelegationClaims; onEnd(status: string): void }>();
  readonly #contact: Promise<unknown>;
  readonly #replays = new ReplayCache();
  /** One request may pass several guards, and its proof is consumed only once. */
  readonly #consumedBy = new WeakMap<object, string>();
  /** Set while the feed is naming the delegations of a mass revocation. */
  #revoking: { named: Promise<boolean>; release(): void } | undefined;
  #keyIds = "";
  #checkToken: TokenChecker | undefined;
  #lastMessageAt = -Infinity;
  #feedError = "the hub has not answered yet";

  constructor(link: HubLink, maxFeedAgeMs: number = 10_000) {
    if (!(maxFeedAgeMs >= 2 * FEED_HEARTBEAT_MS))
      throw new LegateError("not_configured", `maxFeedAgeMs must be at least ${2 * FEED_HEARTBEAT_MS}`);
    this.#link = link;
    this.#maxFeedAgeMs = maxFeedAgeMs;
    const firstMessage = new Promise<void>((resolve) => void this.#follow(resolve));
    this.#contact = Promise.race([firstMessage, sleep(FIRST_CONTACT_MS, undefined, { ref: false })]);
  }

  /** Resolves once the feed has been heard, or the first wait for it is over. */
  async contact(): Promise<void> {
    await this.#contact;
  }

  async verify(presented: Presented): Promise<Verdict> {
    const credential = tokenIn(presented, true);
    if (!credential) return { status: 401, reason: "the request has no token; send a token as Authorization: Bearer" };
    const { token } = credential;
    if (this.#lastMessageAt < 0) await this.#contact;
    if (!this.#checkToken || performance.now() - this.#lastMessageAt > this.#maxFeedAgeMs) return this.#feedLost();
    const check = this.#checkToken(token);
    const { claims } = check;
    if (!claims) return invalid(check.fault as string);
    const { id, url } = this.#link;
    const wrongAudience = (why: string): string =>
      `wrong audience: ${why}; get one by token exchange at ${url}/token with audience=${id}`;
    if (claims.kind === "login" || claims.kind === "guest")
      return invalid(wrongAudience(`a ${claims.kind} token is good only at the hub`));
    const access = this.#accessOf(claims);
    if (check.fault !== undefined) return invalid(check.fault, access);
    if (!audiencesOf(claims).includes(id)) return invalid(wrongAudience(`the token is not for ${id}`), access);
    if (this.self?.kind === "agent" && access.chain.at(-1) !== id)
      return invalid(`the token's delegate is not ${id}; make a handoff to ${id}, and send its token`, access);

    if (!claims.cnf && this.self?.binding)
      return invalid(`${id} accepts only bound tokens; prove a key with DPoP or a client certificate`, access);
    const unproved =
      (claims.cnf || credential.scheme === "DPoP") && (await this.#checkKey(claims, credential, presented, access));
    if (unproved) return unproved;

    if (this.#revoking && this.endingOf(claims) === undefined && !(await this.#revoking.named)) return this.#feedLost();
    const status = this.#revocations.statusOf(claims) ?? (await this.#introspect(token, claims));
    if (typeof status !== "string") return status;
    if (status !== "active") return { ...invalid(`the delegation has ended: it is ${status}`, access), ended: status };
    return { access, token, claims };
  }

  /** How the token's delegation has ended, if the feed has said that it has. */
  endingOf(claims: DelegationClaims): string | undefined {
    const status = this.#revocations.statusOf(claims);
    return status === "active" ? undefined : status;
  }

  /** Calls `onEnd` when the token's delegation ends. Returns a function that stops watching. */
  watch(claims: DelegationClaims, onEnd: (status: string) => void): () => void {
    const status = this.endingOf(claims);
    if (status === undefined) this.#watchers.set(claims.delegation_id, { claims, onEnd });
    else queueMicrotask(() => onEnd(status));
    return () => void this.#watchers.delete(claims.delegation_id);
  }

  close(): void {
    this.#stop.abort();
    this.#lastMessageAt = -Infinity;
    this.#feedError = "it was closed";
  }

  #feedLost(): Refusal {
    return unavailable(
      `the hub's revocation feed is lost, so no token can be trusted (${this.#feedError}); try again once the hub can be reached`,
    );
  }

  /** Checks wait for the feed to be complete again, for as long as it may be silent. */
  #holdChecks(): void {
    if (this.#revoking) return;
    let release = (): void => {};
    const named = new Promise<boolean>((resolve) => {
      const { signal } = this.#stop;
      const settle = (complete: boolean): void => {
        clearTimeout(timer);
        signal.removeEventListener("abort", giveUp);
        resolve(complete);
      };
      const giveUp = (): void => settle(false);
      const timer = setTimeout(giveUp, this.#maxFeedAgeMs).unref();
      signal.addEventListener("abort", giveUp);
      release = () => settle(true);
    });
    this.#revoking = { named, release };
  }

  async #checkKey(
    claims: DelegationClaims,
    credential: PresentedToken,
    presented: Presented,
    access: Access,
  ): Promise<Refusal | undefined> {
    const checked = await checkPossession(claims.cnf, credential, presented, this.#replays.nonces);
    // Being asked for a nonce is part of any first request, and is no refusal to put on record.
    const refuse = (unproved: Unproved): Refusal => ({
      status: 401,
      ...unproved,
      unproved,
      access: unproved.nonce ? undefined : access,
    });
    if ("error" in checked) return refuse(checked);
    const { proof } = checked;
    if (!proof || this.#consumedBy.get(presented.headers) === proof.jti) return undefined;
    const use = this.#replays.consume(claims.client_id, proof);
    if (use === "full") return unavailable("too many DPoP proofs are being remembered");
    if (use === "replayed")
      return refuse({ error: "invalid_dpop_proof", reason: "the DPoP proof has been used before", dpop: true });
    this.#consumedBy.set(presented.headers, proof.jti);
    return undefined;
  }

  #accessOf(claims: DelegationClaims): Access {
    let access = this.#accesses.get(claims);
    if (!access) {
      // Requests that present the same token share this, so a handler must not be able to change it.
      access = Object.freeze({
        chain: Object.freeze(chainOf(claims)),
        scope: Object.freeze(splitScopes(claims.scope)),
        kind: claims.kind,
        delegation: claims.delegation_id,
        room: claims.room,
        intentDigest: claims.intent_digest,
        ...(claims.skill !== undefined && { skill: claims.skill }),
        ...(claims.relayed && { relayed: claims.relayed }),
      });
      this.#accesses.set(claims, access);
    }
    return access;
  }

  async #introspect(token: string, claims: DelegationClaims): Promise<string | Refusal> {
    const askedAt = Date.now();
    try {
      const { active } = await this.#link.form<{ active: boolean }>("/introspect", { token });
      if (!active) return "no longer active";
      this.#revocations.confirm(claims.delegation_id, askedAt);
      return this.#revocations.statusOf(claims) ?? "active";
    } catch (error) {
      return unavailable(`the hub cannot confirm the token: ${(error as Error).message}`);
    }
  }

  async #askSelf(): Promise<void> {
    this.self = await this.#link.api("GET", "me", undefined, this.#stop.signal);
  }

  async #follow(onMessage: () => void): Promise<void> {
    const { signal } = this.#stop;
    for (let failures = 0; !signal.aborted; failures++) {
      try {
        const asking = this.#askSelf();
        // The hub may limit or shed this request, as it does not the feed. So only the first answer is waited for.
        await (this.self ? void asking.catch(() => {}) : asking);
        let caughtUp = false;
        for await (const { data } of this.#link.events("revocations", signal, 3 * FEED_HEARTBEAT_MS)) {
          const message: FeedMessage = JSON.parse(data);
          await this.#apply(message);
          if (message.completeSince === undefined || signal.aborted) continue;
          this.#lastMessageAt = performance.now();
          if (!caughtUp) await this.#recheckWatched();
          caughtUp = true;
          failures = 0;
          onMessage();
        }
        this.#feedError = "the hub closed the feed";
      } catch (error) {
        if (!signal.aborted) this.#feedError = (error as Error).message;
      }
      await sleep(backoffMs(FEED_BACKOFF, failures), undefined, { signal }).catch(() => {});
    }
  }

  async #apply(message: FeedMessage): Promise<void> {
    this.#revocations.apply(message);
    if (message.revoking) this.#holdChecks();
    else if (message.completeSince !== undefined) {
      this.#revoking?.release();
      this.#revoking = undefined;
    }
    for (const { id, status } of message.ended) this.#watchers.get(id)?.onEnd(status);
    if (message.keys.join() === this.#keyIds) return;
    const { keys } = await this.#link.request<{ keys: PublicKey[] }>("/.well-known/jwks.json");
    // The set also has retired keys, for old checkpoints.
    const live = message.keys.flatMap((id) => keys.filter(({ kid }) => kid === id));
    this.#checkToken = tokenChecker(this.#link.url, live);
    // Another node may have answered, which has yet to learn of a new key. The next message then tries again.
    this.#keyIds = live.map(({ kid }) => kid).join();
  }

  /** A delegation may have ended during an outage longer than the feed's backlog. */
  async #recheckWatched(): Promise<void> {
    for (const [id, { claims, onEnd }] of this.#watchers) {
      if (this.#revocations.statusOf(claims) !== undefined) continue;
      const askedAt = Date.now();
      const { status } = await this.#link
        .api<{ status: string }>("GET", `delegations/${id}`)
        .catch((error: LegateError) => {
          if (error.status === 404) return { status: "not on record" };
          throw error;
        });
      if (status === "active") this.#revocations.confirm(id, askedAt);
      else onEnd(status);
    }
  }
}

/** A task's owner: the root principal and the caller, so that two users of one orchestrator never meet. */
export function ownerOf({ chain }: Pick<Access, "chain">): string {
  return `${chain[0]}/${chain.at(-2)}`;
}
