import { createHash, randomUUID } from "node:crypto";
import { calculateJwkThumbprint, exportJWK, generateKeyPair, SignJWT } from "jose";
import { defineAgent } from "legate/agent";
import { z } from "zod";
import { closeAfter } from "../support/hub.ts";

export const EXCHANGE = {
  grant_type: "urn:ietf:params:oauth:grant-type:token-exchange",
  subject_token_type: "urn:ietf:params:oauth:token-type:access_token",
};

/** A DPoP key that owes nothing to the library. `claims` and `header` spoil a proof. */
export async function dpopKey() {
  const pair = await generateKeyPair("ES256");
  const jwk = await exportJWK(pair.publicKey);
  return {
    pair,
    jwk,
    jkt: await calculateJwkThumbprint(jwk),
    prove: ({ token, header, signWith = pair.privateKey, ...claims }) =>
      new SignJWT({
        jti: randomUUID(),
        iat: Math.floor(Date.now() / 1000),
        ath: token && createHash("sha256").update(token).digest("base64url"),
        ...claims,
      })
        .setProtectedHeader({ alg: "ES256", typ: "dpop+jwt", jwk, ...header })
        .sign(signWith),
  };
}

/** The same JWT with `alg: none`. */
export function unsigned(jwt) {
  const [header, payload] = jwt.split(".");
  const changed = { ...JSON.parse(Buffer.from(header, "base64url")), alg: "none" };
  return `${Buffer.from(JSON.stringify(changed)).toString("base64url")}.${payload}.`;
}

/** A library agent with the one skill `<id>-work`, which passes the job to `next` or, at the end, reads `repos`. */
export async function linkOfChain(id, next, options) {
  const skill = {
    description: `The work of ${id}`,
    input: z.object({ target: z.string(), via: z.string() }),
    scope: "security-scan:{target}",
    run: (input, task) =>
      next ? task.delegate(`${next}-work`, input, { to: next, via: input.via }) : task.resource("repos").get("files"),
  };
  return closeAfter(await defineAgent({ name: id, skills: { [`${id}-work`]: skill } }).listen(options));
}
