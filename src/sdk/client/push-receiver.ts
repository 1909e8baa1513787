import { createRemoteJWKSet, customFetch, jwtVerify } from "jose";
import type { StreamEvent } from "../../a2a/model.ts";
import { SIGNATURE_HEADER, SIGNATURE_TYPE } from "../../a2a/push.ts";
import { JWKS_PATH } from "../../a2a/signer.ts";
import { digest } from "../../authority/claims.ts";
import { headerOf, outboundFetch } from "../../net/http.ts";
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

export function createPushReceiver({ sender, url }: PushReceiverOptions): PushReceiver {
  const issuer = sender.replace(/\/+$/, "");
  const keys = createRemoteJWKSet(new URL(issuer + JWKS_PATH), {
    cooldownDuration: 1_000,
    [customFetch]: outboundFetch,
  });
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
