import { setTimeout as sleep } from "node:timers/promises";
import { importJWK, type JWK, type JWTVerifyGetKey, jwtVerify } from "jose";
import { LRUCache } from "lru-cache";
import { searchKeySet } from "../../a2a/card/key-set.ts";
import type { StreamEvent } from "../../a2a/model.ts";
import { SIGNATURE_HEADER, SIGNATURE_TYPE } from "../../a2a/push.ts";
import { JWKS_PATH } from "../../a2a/signer.ts";
import { digest } from "../../authority/claims.ts";
import { headerOf } from "../../net/http.ts";
import { LegateError } from "../error.ts";

interface PushReceiverOptions {
  /** Who sends: the hub's URL or, for a direct call, the agent's. */
  sender: string;
  /** The webhook's URL, exactly as the push config gives it. */
  url: string;
}

export interface PushNotification {
  task: string;
  /** It rises within a task. A notification that is delivered again has the same one. */
  id: number;
  event: StreamEvent;
}

export interface PushReceiver {
  /** Checks a request's signature against its exact body. Throws a `LegateError` with the code `invalid_signature`. */
  verify(headers: Headers | Record<string, string | string[] | undefined>, body: string): Promise<PushNotification>;
}

/** @limit Library and CLI: A push receiver keeps a sender's key for {KEYS.ttl}, and looks for new ones once in {COOLDOWN_MS}. */
const KEYS = { max: 1_000, ttl: 600_000 } as const;
const COOLDOWN_MS = 1_000;

/** Anyone can name an unknown key to a webhook, so searches run one at a time, with a pause between them. */
function keysAt(url: string): JWTVerifyGetKey {
  const known = new LRUCache<string, JWK>(KEYS);
  let searching: Promise<void> | undefined;
  let endedAt = Number.NEGATIVE_INFINITY;
  async function search(kid: string): Promise<void> {
    await sleep(Math.max(0, endedAt + COOLDOWN_MS - performance.now()));
    const found = await searchKeySet(url, kid);
    [searching, endedAt] = [undefined, performance.now()];
    if (typeof found === "string") throw new Error(found);
    for (const key of found) known.set(key.kid ?? "", key);
  }
  return async ({ kid = "", alg }) => {
    // The search that is under way may be for another key.
    if (!known.has(kid)) await searching;
    if (!known.has(kid)) {
      searching ??= search(kid);
      await searching;
    }
    const key = known.get(kid);
    if (!key) throw new Error("its key is not in the sender's key set");
    return importJWK(key, alg);
  };
}

export function createPushReceiver({ sender, url }: PushReceiverOptions): PushReceiver {
  const issuer = sender.replace(/\/+$/, "");
  const keys = keysAt(issuer + JWKS_PATH);
  const refuse = (cause: string): never => {
    throw new LegateError(
      "invalid_signature",
      `the notification is not from ${issuer} for this webhook: ${cause}`,
      401,
    );
  };
  return {
    async verify(headers, body) {
      const signature =
        (headers instanceof Headers ? headers.get(SIGNATURE_HEADER) : headerOf(headers, SIGNATURE_HEADER)) ??
        refuse("it has no signature");
      const expected = {
        issuer,
        audience: url,
        typ: SIGNATURE_TYPE,
        algorithms: ["ES256"],
        requiredClaims: ["exp", "sub"],
      };
      const { payload } = await jwtVerify(signature, keys, expected).catch((error: Error) => refuse(error.message));
      if (payload.body_digest !== digest(body)) refuse("its body was changed");
      return { task: payload.sub as string, id: payload.event as number, event: JSON.parse(body) };
    },
  };
}
