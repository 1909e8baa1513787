import { chainOf } from "../authority/claims.ts";
import { MAX_TOKEN_LENGTH, type PublicKey, tokenChecker } from "../authority/token.ts";
import { isObject, parseJson } from "../net/json.ts";
import type { HubLink } from "../sdk/hub-link.ts";
import { chainText, fields, fromNow } from "./layout.ts";
import { print, printJson } from "./output.ts";

type Json = Record<string, unknown>;

interface Verdict {
  /** The configured hub signed it. */
  verified: boolean;
  /** Null if the hub was not asked, or did not answer. */
  active: boolean | null;
  status: string;
}

const unverified = (why: string): Verdict => ({
  verified: false,
  active: null,
  status: `UNVERIFIED: ${why}. Anyone could have written these claims.`,
});

function decode(token: string): { header: Json; claims: Json } {
  if (token.length > MAX_TOKEN_LENGTH) throw new Error(`the token is longer than ${MAX_TOKEN_LENGTH} characters`);
  if (!/^[\w-]+\.[\w-]+\.[\w-]*$/.test(token))
    throw new Error("the token is not a JWT, which is three base64url parts joined by dots");
  const part = (index: number, name: string): Json => {
    const parsed = parseJson(Buffer.from(token.split(".")[index] ?? "", "base64url").toString());
    if ("value" in parsed && isObject(parsed.value)) return parsed.value;
    throw new Error(`the token is not a JWT: its ${name} ${"fault" in parsed ? parsed.fault : "is not an object"}`);
  };
  return { header: part(0, "header"), claims: part(1, "payload") };
}

/** The claims are anyone's, so they may have any shape. */
function chainIn(claims: Json): string[] | null {
  if (Array.isArray(claims.act) && !claims.act.every(isObject)) return null;
  const chain = chainOf(claims as Parameters<typeof chainOf>[0]);
  return chain.every((id) => typeof id === "string") ? chain : null;
}

function timeOf(seconds: unknown): string | null {
  return typeof seconds === "number" ? new Date(seconds * 1000).toJSON() : null;
}

function textOf(claim: unknown): string | undefined {
  const word = (value: unknown): string => (typeof value === "string" ? value : JSON.stringify(value));
  return claim === undefined ? undefined : [claim].flat().map(word).join(", ");
}

/** Keys come from the configured hub, never from the token's issuer, and the hub is shown only its own tokens. */
async function ask(hub: HubLink, token: string): Promise<Verdict> {
  const { keys } = await hub.request<{ keys: PublicKey[] }>("/.well-known/jwks.json");
  const { fault, claims } = tokenChecker(hub.url, keys)(token);
  if (fault) return { verified: claims !== undefined, active: false, status: `INVALID: ${fault}` };
  const { active } = await hub.form<{ active: boolean }>("/introspect", { token });
  // RFC 7662 §4: the hub does not tell these two causes apart.
  const status = active
    ? `verified: signed by ${hub.url}, and active`
    : `INACTIVE: signed by ${hub.url}, but it has ended or does not concern ${hub.id}`;
  return { verified: true, active, status };
}

/** Shows a token. With a hub, it then fails unless the token is active. */
export async function inspectToken(token: string, hub: HubLink | undefined, json: boolean): Promise<void> {
  const { header, claims } = decode(token);
  const verdict = hub
    ? await ask(hub, token).catch((error: Error) => unverified(`the hub could not be asked (${error.message})`))
    : unverified("decoded offline, with no check of the signature");
  const chain = chainIn(claims);
  const expiresAt = timeOf(claims.exp);
  const expired = expiresAt !== null && Date.parse(expiresAt) <= Date.now();
  if (json) printJson({ ...verdict, chain, expiresAt, expired, header, claims });
  else {
    print(
      fields({
        Status: verdict.status,
        Kind: textOf(claims.kind),
        Chain: chain && chainText(chain),
        Scope: textOf(claims.scope),
        Audience: textOf(claims.aud),
        Issuer: textOf(claims.iss),
        "Issued to": textOf(claims.client_id),
        Delegation: textOf(claims.delegation_id),
        Room: textOf(claims.room),
        [expired ? "Expired" : "Expires"]: expiresAt ? `${expiresAt} (${fromNow(expiresAt)})` : "not stated",
      }),
    );
  }
  if (hub && !verdict.active) throw new Error(verdict.status);
}
